"""OpenTelemetry metrics, made from events. No attribute names a thread, a run, a node or a tool."""

from collections.abc import Mapping
from importlib.metadata import version

from opentelemetry import metrics

from langchain_context_budget.adapters.telemetry.tracing import Scalar
from langchain_context_budget.core.events import Event, MeterEvent, UsageEvent

# The GenAI conventions' buckets for tokens: the powers of four up to 67 million.
_TOKEN_BUCKETS = [4**n for n in range(14)]
# Past 1 only in `observe` mode, where a request over the budget is still sent.
_SHARE_BUCKETS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1, 1.5, 2]

# A proxy, so the application may set its provider later.
_meter = metrics.get_meter("langchain_context_budget", version("langchain-context-budget"))

# The next three are keyed by the field of `UsageEvent` that each records.
_REPORTED = {
    field: _meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}", text)
    for field, name, text in [
        ("input_tokens", "input_tokens", "Input tokens, cached ones included."),
        ("output_tokens", "output_tokens", "Output tokens."),
        ("cache_read_tokens", "cache_read.input_tokens", "Input tokens read from the prompt cache."),
        ("cache_write_tokens", "cache_write.input_tokens", "Input tokens written to the prompt cache."),
    ]
}
_PER_CALL = {
    f"{side}_tokens": _meter.create_histogram(
        f"gen_ai.client.inference.operation.{side}_tokens",
        "{token}",
        f"The {side} tokens of one call.",
        explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
    )
    for side in ("input", "output")
}
_ESTIMATED = {
    f"{side}_tokens": _meter.create_counter(
        f"context_budget.estimated.{side}_tokens", "{token}", f"The {side} tokens that no server reported."
    )
    for side in ("input", "output")
}
_COST = _meter.create_counter("context_budget.cost", description="In the currency of your prices.")
_UTILIZATION = _meter.create_histogram(
    "context_budget.utilization",
    "1",
    "The share of the budget that a request takes.",
    explicit_bucket_boundaries_advisory=_SHARE_BUCKETS,
)
# By operation: its counter, and the fields of its event that have few enough values to be attributes.
_COUNTED = {
    operation: (_meter.create_counter(f"context_budget.{name}", "{event}", text), fields)
    for operation, name, fields, text in [
        ("compaction", "compactions", ["policy", "reason"], "Compactions."),
        ("recall", "recalls", ["kind", "complete"], "Calls of the recall tool."),
        ("repeat", "repeats", ["kind"], "Repeated recalls and re-reads of what was left out."),
        ("thrashing", "thrashing", [], "Threads whose agent began to thrash."),
        ("overflow_retry", "overflows", [], "Requests that a server refused as too large."),
        ("refusal", "refusals", ["error"], "Requests that ended in one of our errors."),
        ("spend_limit", "spend_limits", ["cap", "refused"], "Caps that were nearly spent or refused a call."),
    ]
}


def record(event: Event, provider: str) -> None:
    shared = {**event.labels, "gen_ai.provider.name": provider, "gen_ai.request.model": event.model}
    if isinstance(event, UsageEvent):
        _record_usage(event, {**shared, "gen_ai.operation.name": "chat"})
    elif isinstance(event, MeterEvent) and event.fraction is not None:
        _UTILIZATION.record(event.fraction, shared)
    elif event.operation in _COUNTED:
        counter, fields = _COUNTED[event.operation]
        counter.add(1, shared | {f"context_budget.{field}": getattr(event, field) for field in fields})


def _record_usage(event: UsageEvent, shared: Mapping[str, Scalar]) -> None:
    if event.from_cache:
        return
    attributes = {**shared, "context_budget.purpose": event.purpose}
    if event.cost:
        _COST.add(event.cost, attributes)
    # The conventions' names are for what a server reported, so estimates go under ours.
    for field, counter in (_REPORTED if event.reported else _ESTIMATED).items():
        if tokens := getattr(event, field):
            counter.add(tokens, attributes | {"gen_ai.token.modality": "unknown"})
    if event.reported:
        for field, histogram in _PER_CALL.items():
            histogram.record(getattr(event, field), attributes)
