"""The settings as keywords of an entry point, spelt out for editors and type checkers."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.settings.settings import Settings


class Options(TypedDict, total=False):
    window: int | str | None
    input_limit: int | str | None
    response_buffer: int | str | None
    system_zone: int | str | None
    recent_zone: int | str | None
    historical_zone: int | str | None
    compact_at: int | str | None
    input_price: float
    output_price: float
    cache_read_price: float | None
    cache_write_price: float | None
    cache_write_1h_price: float | None
    long_context_above: int | str | None
    long_context_input_factor: float
    long_context_output_factor: float
    service_tier_factors: Mapping[str, float]
    models: Mapping[str, Mapping[str, Any]]
    max_run_tokens: int | str | None
    max_run_cost: float | None
    max_session_cost: float | None
    on_spend_limit: Literal["raise", "end"]
    per_run: str | Callable[..., Any] | None
    mode: Literal["enforce", "observe", "off"]
    policy: str | Callable[..., Any]
    compact_to: float | str
    pin_first: bool
    in_force_tools: Collection[str]
    lookup: bool | int | str
    lookup_embeddings: Any
    recall: Literal["auto", "on", "off"] | bool
    counter: str | Callable[..., int]
    counter_url: str | None
    counter_timeout: float
    calibration_file: str | Path | None
    spike_threshold: float | str
    labels: Mapping[str, object]
    log_file: str | Path | None
    otel: bool
    capture_dir: str | Path | None
    capture_content: bool
    on_event: Callable[[Any], object] | None
    env_file: str | Path | None


def settings_from(settings: Settings | None, options: Options) -> Settings:
    """An entry point takes ready settings or keywords; keywords beside settings override them."""
    if settings is None:
        return Settings(**options)
    if not isinstance(settings, Settings):
        raise ConfigurationError(
            f"Expected Settings, not {type(settings).__name__}. Give settings as keywords: window=8000."
        )
    given: dict[str, Any] = {name: getattr(settings, name) for name in settings.model_fields_set}
    return Settings(**{**given, **options}) if options else settings
