"""Gathers the values that were given, from keywords, the environment and a `.env` file."""

import difflib
import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from langchain_context_budget.core.errors import ConfigurationError, env_name
from langchain_context_budget.settings.env_file import PREFIX, read_env_file


def gather(
    known: Collection[str], keywords: Mapping[str, Any], env_file: str | Path | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """By setting: the value that wins, and where it came from."""
    for name in keywords.keys() - known:
        raise ConfigurationError(f"{name} is not a setting. Did you mean {_nearest(name, known)}?")
    stored = {} if env_file is None else read_env_file(Path(env_file))
    exported = {
        name.upper(): (value, "environment")
        for name in os.environ
        if name.upper().startswith(PREFIX) and (value := os.environ[name])
    }
    values, origins = {}, {}
    for name, (value, place) in (stored | exported).items():
        setting = name.removeprefix(PREFIX).lower()
        if setting not in known:
            hint = f"Did you mean {env_name(_nearest(setting, known))}?"
            warnings.warn(f"{name} ({place}) is not a setting and is ignored. {hint}", stacklevel=3)
        elif value.strip():
            values[setting], origins[setting] = value.strip(), place
    given = {name: value for name, value in keywords.items() if value is not None}
    return values | given, origins | dict.fromkeys(given, "keyword")


def _nearest(name: str, known: Collection[str]) -> str:
    return difflib.get_close_matches(name, list(known), n=1, cutoff=0)[0]
