"""The settings, and their validation at construction."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, field_validator

from langchain_context_budget.core.budget.limits import Size, SizeSettings
from langchain_context_budget.core.errors import ConfigurationError, env_name
from langchain_context_budget.core.prices import HOUR_WRITE_FACTOR, WRITE_FACTOR, Prices
from langchain_context_budget.core.spend.caps import Caps
from langchain_context_budget.settings.plugins import find_policy, load_callable, load_embeddings
from langchain_context_budget.settings.sources import gather
from langchain_context_budget.settings.values import (
    AtLimit,
    Buffer,
    CompactAt,
    Flag,
    Fraction,
    Labels,
    Lookup,
    Mode,
    Names,
    Price,
    Recall,
    Tokens,
    Zone,
    folded,
    json_like,
)

COUNTERS = ("estimate", "near_limit", "server")


class ModelSettings(BaseModel):
    """The settings that can differ by model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    window: Tokens | None = Field(
        None,
        description="Tokens, input and output together. Unset: asked of a llama.cpp or vLLM server, else "
        "the model's profile, else an error.",
    )
    input_limit: Tokens | None = Field(
        None, description="A limit on input alone. Unset: the profile's `max_input_tokens`, if it has one."
    )
    response_buffer: Buffer | None = Field(
        None, description="Kept free for the reply. Unset: the request's output cap, else 10% of the window."
    )
    system_zone: Zone | None = Field(
        None,
        description="Cap on the system prompt, tool schemas and response schema. They are never trimmed, so "
        "exceeding it is an error. Unset: what they need.",
    )
    recent_zone: Zone | None = Field(
        None, description="Cap on the newest steps, which are sent verbatim. Unset: a share of what is left."
    )
    historical_zone: Zone | None = Field(
        None, description="Cap on everything older, pins and labels included. Unset: the rest."
    )
    compact_at: CompactAt | None = Field(
        None,
        description="Compact before the budget is full, to cut the bill: at a size, or at the moment that is "
        "`cheapest` at your prices. A large newest step or pin may pass it. Unset: when the budget is full.",
    )
    input_price: Price = Field(0, description="Per million input tokens.")
    output_price: Price = Field(0, description="Per million output tokens.")
    cache_read_price: Price | None = Field(
        None, description="Per million tokens read from the cache. Unset: the input price."
    )
    cache_write_price: Price | None = Field(
        None, description="Per million tokens written to the cache. Unset: 1.25 times the input price."
    )
    cache_write_1h_price: Price | None = Field(
        None, description="Per million tokens written to the cache for an hour. Unset: twice the input price."
    )
    long_context_above: Tokens | None = Field(
        None, description="A request of more input tokens than this is billed, whole, by the next two."
    )
    long_context_input_factor: Price = Field(1, description="Multiplies its input and cache prices.")
    long_context_output_factor: Price = Field(1, description="Multiplies its output price.")
    service_tier_factors: Annotated[dict[str, Price], json_like('{"flex": 0.5}')] = Field(
        default_factory=dict,
        description="Multiplies every price, by the tier that the reply names. As a variable, JSON: "
        '`{"flex": 0.5}`.',
    )


class Settings(ModelSettings):
    """Keywords beat `CONTEXT_BUDGET_*` variables, which beat the `env_file` if one is given."""

    model_config = ConfigDict(validate_default=True)

    models: Annotated[dict[str, ModelSettings], json_like('{"small": {"window": "8k"}}')] = Field(
        default_factory=dict,
        description="Overrides of the sizes and prices above by model name. As a variable, JSON: "
        '`{"small-model": {"window": "8k"}}`.',
    )
    max_run_tokens: Tokens | None = Field(
        None, description="Cap on the input and output tokens of one run, subagents included."
    )
    max_run_cost: Price | None = Field(None, description="Cap on the cost of one run, subagents included.")
    max_session_cost: Price | None = Field(None, description="Cap on a thread's whole bill.")
    on_spend_limit: AtLimit = Field(
        "raise", description="At a cap, `raise` a `SpendLimitError` or `end` the run with a last message."
    )
    per_run: Any = Field(
        None, description="A function that gives a run its own settings, or a `module:attribute` path to one."
    )
    mode: Mode = Field(
        "enforce", description="`enforce`; `observe`, which meters and leaves the request alone; or `off`."
    )
    policy: Any = Field(
        "summarize", description="A policy's name, a `module:attribute` path or, as a keyword, a policy."
    )
    compact_to: Fraction = Field(
        0.4,
        description="How full a compaction leaves the room that remains after the system zone and pins.",
    )
    pin_first: Flag = Field(True, description="Keep the session's first user message in every request.")
    in_force_tools: Names = Field(
        (),
        description="Tools whose results are instructions, and stay whole. As a variable, comma-separated.",
    )
    lookup: Lookup = Field(
        "on",
        description="Show left-out passages that match a new user message: `on`, `off`, or the most that one "
        "lookup may take. `on` is 25% of the window, from 2,500 to 4,000 tokens, and at most 55% of "
        "the room.",
    )
    lookup_embeddings: Any = Field(
        None, description="LangChain `Embeddings` to fuse with BM25, or a `module:attribute` path to them."
    )
    recall: Recall = Field(
        "auto", description="Offer the recall tool: `auto` if the request has other tools, `on` or `off`."
    )
    counter: Any = Field(
        "estimate",
        description="`estimate`; `near_limit` to ask the server when the limit lies inside the margin; "
        "`server` to ask on every call; or your own function, as a keyword or a `module:attribute` path.",
    )
    counter_url: str | None = Field(
        None, description="An OpenAI-compatible base URL to count at. Unset: the model's own."
    )
    counter_timeout: float = Field(
        5, gt=0, allow_inf_nan=False, description="Seconds to wait for a count before using the estimate."
    )
    calibration_file: Path | None = Field(
        None, description="A file written by `context-budget calibrate`, for new threads to start from."
    )
    spike_threshold: Fraction = Field(
        0.25, description="The share of the budget that one source must add in one call to be a spike."
    )
    labels: Labels = Field(
        default_factory=dict,
        description="Your own labels for events, spans and metrics. `per_run` adds to them. As a variable, "
        'JSON: `{"service": "support"}`.',
    )
    log_file: Path | None = Field(None, description="Also append events here, as JSON Lines.")
    otel: Flag = Field(False, description="Emit OpenTelemetry spans and metrics. Needs the `otel` extra.")
    capture_dir: Path | None = Field(None, description="Record the shape of every request in this folder.")
    capture_content: Flag = Field(False, description="Also store the content of captured requests.")
    on_event: Callable[[Any], object] | None = Field(
        None, description="Called with each event. A keyword only."
    )

    _origins: dict[str, str] = PrivateAttr(default_factory=dict)

    def __init__(self, *, env_file: str | Path | None = None, **keywords: Any) -> None:
        values, origins = gather(type(self).model_fields, keywords, env_file)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise ConfigurationError(_explain(error, values, origins)) from None
        self._origins = origins
        self._check_sizes()
        self._check_prices()

    @field_validator("per_run")
    @classmethod
    def _known_function(cls, value: Any) -> Any:
        return value if value is None else load_callable(value, "use a function or a module:attribute path")

    @field_validator("policy")
    @classmethod
    def _known_policy(cls, value: Any) -> Any:
        value = value if ":" in str(value) else folded(value)
        find_policy(value)
        return value

    @field_validator("counter")
    @classmethod
    def _known_counter(cls, value: Any) -> Any:
        if folded(value) in COUNTERS:
            return folded(value)
        return load_callable(value, f"use {', '.join(COUNTERS)}, a function or a module:attribute path")

    @field_validator("lookup_embeddings")
    @classmethod
    def _known_embeddings(cls, value: Any) -> Any:
        return value and load_embeddings(value)

    def _check_sizes(self) -> None:
        for model in ("", *self.models):
            sizes = sizes_for(self, model)
            try:
                sizes.check(sizes.window)
            except ConfigurationError as error:
                where = f"For {model} in {env_name('models')}: " if model else ""
                raise ConfigurationError(where + str(error)) from None

    def _check_prices(self) -> None:
        prices = {model: prices_for(self, model) for model in ("", *self.models)}
        for cap in ("max_run_cost", "max_session_cost"):
            if getattr(self, cap) is not None and not any(p.input or p.output for p in prices.values()):
                raise ConfigurationError(
                    f"{env_name(cap)} is set, but no price is, so nothing would count towards it. Set "
                    f"{env_name('input_price')} and {env_name('output_price')}, or use "
                    f"{env_name('max_run_tokens')}."
                )
        cheapest = [model for model in prices if _value(self, model, "compact_at") == "cheapest"]
        # Prices may be given by model alone, and then a model without one is refused when it is called.
        if cheapest and not any(prices[model].input for model in cheapest):
            raise _cheapest_needs_prices(cheapest[0])
        for own in prices.values():
            factors = own.long_context_input_factor, own.long_context_output_factor
            if own.long_context_above is None and factors != (1, 1):
                raise ConfigurationError(
                    f"A long-context factor needs a threshold. Set {env_name('long_context_above')}."
                )


def sizes_for(settings: Settings, model: str) -> SizeSettings:
    return SizeSettings(**{field.name: _value(settings, model, field.name) for field in fields(SizeSettings)})


def prices_for(settings: Settings, model: str) -> Prices:
    by_model = {name: _own_prices(settings, name) for name in ("", *settings.models)}
    return replace(by_model.get(model, by_model[""]), by_model=by_model)


def _own_prices(settings: Settings, model: str) -> Prices:
    value = partial(_value, settings, model)
    plain, read, write, hour = (
        value(f"{name}_price") for name in ("input", "cache_read", "cache_write", "cache_write_1h")
    )
    return Prices(
        input=plain,
        output=value("output_price"),
        cache_read=plain if read is None else read,
        cache_write=plain * WRITE_FACTOR if write is None else write,
        cache_write_1h=max(plain * HOUR_WRITE_FACTOR, write or 0) if hour is None else hour,
        dearest_given=max(plain, write or 0, hour or 0),
        **{f.name: value(f.name) for f in fields(Prices) if f.name in ModelSettings.model_fields},
    )


def compact_at_for(settings: Settings, model: str) -> Size | None:
    """Tokens, a share of the window, `cheapest` or None. `cheapest` is refused for a model with no price."""
    size: Size | None = _value(settings, model, "compact_at")
    if size == "cheapest" and not prices_for(settings, model).input:
        raise _cheapest_needs_prices(model)
    return size


def caps_of(settings: Settings) -> Caps:
    return Caps(**{name: cap for name in Caps._fields if (cap := getattr(settings, name)) is not None})


def origin_of(settings: Settings, name: str) -> str:
    """Where a setting came from: `keyword`, `environment`, a file and line, or `default`."""
    return settings._origins.get(name, "default")


def _value(settings: Settings, model: str, name: str) -> Any:
    override = settings.models.get(model)
    return getattr(override if override and name in override.model_fields_set else settings, name)


def _cheapest_needs_prices(model: str) -> ConfigurationError:
    return ConfigurationError(
        f"{env_name('compact_at')}=cheapest needs the prices of {model or 'the model'}. Set "
        f"{env_name('input_price')} and {env_name('output_price')}, and for a prompt cache "
        f"{env_name('cache_read_price')} and {env_name('cache_write_price')}. Or give a size, such as 120k."
    )


def _explain(error: ValidationError, values: dict[str, Any], origins: dict[str, str]) -> str:
    problems = []
    for problem in error.errors():
        name, *inside = map(str, problem["loc"])
        where = f" at {'.'.join(inside)}" if inside else ""
        cause = problem["msg"].removeprefix("Value error, ")
        shown = problem["input"] if inside else values.get(name, problem["input"])
        origin = origins.get(name, "environment")
        problems.append(f"{env_name(name)}={shown!r}{where} ({origin}): {cause[0].lower()}{cause[1:]}.")
    return " ".join(problems)
