"""What `per_run` is given, and the settings that its answer makes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.spend.caps import Caps
from langchain_context_budget.settings.options import settings_from
from langchain_context_budget.settings.settings import ModelSettings, Settings

OVERRIDABLE = {
    *ModelSettings.model_fields,
    *Caps._fields,
    *("models", "on_spend_limit", "mode", "policy", "compact_to", "pin_first", "in_force_tools", "lookup"),
    "labels",
}


@dataclass(frozen=True, slots=True)
class Run:
    """What `per_run` knows of a run."""

    config: Mapping[str, Any]
    """Its `RunnableConfig`. A client can write to `configurable`."""
    context: Any
    """LangGraph's runtime context, or None."""


def overridden(settings: Settings, overrides: object) -> Settings:
    if not isinstance(overrides, Mapping):
        raise ConfigurationError(
            f"per_run returned a {type(overrides).__name__}. Return None, or settings: {{'window': '32k'}}."
        )
    for name in overrides.keys() & {*Settings.model_fields, "env_file"} - OVERRIDABLE:
        raise ConfigurationError(
            f"per_run returned {name}, which is the same for every run. Give it at construction. A run can "
            "have its own sizes, prices, caps, policy, mode and labels."
        )
    given: Any = {str(name): value for name, value in overrides.items() if value is not None}
    if isinstance(given.get("labels"), Mapping):
        given["labels"] = {**settings.labels, **given["labels"]}
    try:
        return settings_from(settings, given)
    except ConfigurationError as error:
        raise ConfigurationError(f"In what per_run returned: {error}") from None
