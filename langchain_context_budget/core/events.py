"""What the library reports. Events hold numbers and names, never content."""

from dataclasses import dataclass, field
from typing import Any, Literal

EVENT_FORMAT = 1


@dataclass(frozen=True)
class Zones:
    """Tokens in each zone. The first three sum to the request."""

    system: int
    recent: int
    historical: int
    response_buffer: int


@dataclass(frozen=True, kw_only=True)
class Event:
    """The keys that every event has. `str(event)` is its line for people."""

    operation: str = field(init=False)
    session_id: str | None
    """The thread id."""
    trace_id: str
    """One run of the graph."""
    step: int
    """The model call's number in the session, from 1."""
    model: str
    node: str | None
    """The graph node, after the subgraphs that hold it: `research/model`."""
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    """The user's own, from the `labels` setting."""

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON-safe data."""
        # Several times quicker than asdict(self), and this runs on every call.
        fields = {"operation": self.operation, **vars(self), "labels": {**self.labels}}
        return fields | {name: {**vars(value)} for name, value in fields.items() if type(value) is Zones}

    def __str__(self) -> str:
        own = {k: v for k, v in vars(self).items() if k not in Event.__annotations__ and v is not None}
        return " ".join([f"{self.operation} step={self.step}", *(f"{k}={v}" for k, v in own.items())])


@dataclass(frozen=True, kw_only=True)
class MeterEvent(Event):
    """The request that is about to be sent."""

    operation: Literal["context_meter"] = field(default="context_meter", init=False)
    budget: int | None
    """Tokens allowed for input. None only when observing a model whose window is unknown."""
    total: int
    margin: int
    fraction: float | None
    system: int
    tools: int
    history: int
    tool_outputs: int
    zones: Zones
    messages: int
    counter: str
    """`estimate`, `calibrated`, `server` or `custom`."""
    counter_error: str | None = None
    """The class of the error, if an exact count was wanted and failed."""

    def __str__(self) -> str:
        share = f" of {self.budget:,} ({self.fraction:.0%})" if self.budget else ""
        failure = f" (exact count failed: {self.counter_error})" if self.counter_error else ""
        return (
            f"context_meter step={self.step} {self.total:,} +{self.margin:,}{share} "
            f"system={self.system:,} tools={self.tools:,} history={self.history:,} "
            f"tool_outputs={self.tool_outputs:,} counter={self.counter}{failure}"
        )


@dataclass(frozen=True, kw_only=True)
class CompactionEvent(Event):
    """The plan changed."""

    operation: Literal["compaction"] = field(default="compaction", init=False)
    policy: str
    reason: str
    """`window`, `recent_zone`, `historical_zone`, `refused`, `requested`, `lookup`, `plan_rebuilt`, `slide`,
    `compact_at`, `cheapest` or `price_step`."""
    tokens_before: int
    tokens_after: int
    messages_before: int
    messages_after: int
    zones_before: Zones
    zones_after: Zones
    evicted: int
    """Stored messages of which the request now shows nothing."""
    shortened: int
    """Stored messages of which it shows a part."""
    summarized: bool
    cache_forfeited: int
    """Tokens of the previous request that are no longer a prefix of this one."""
    fallback: str | None = None
    """Why another policy stood in for the configured one."""
    fallback_at: str | None = None
    """The file and line at which the configured one failed."""

    def __str__(self) -> str:
        fallback = f" fallback={self.fallback}" if self.fallback else ""
        return (
            f"compaction step={self.step} policy={self.policy} {self.tokens_before:,} -> "
            f"{self.tokens_after:,} tokens, {self.messages_before:,} -> {self.messages_after:,} messages "
            f"(recent {self.zones_after.recent:,}, historical {self.zones_after.historical:,}) "
            f"reason={self.reason}{fallback}"
        )


@dataclass(frozen=True, kw_only=True)
class LookupEvent(Event):
    """Left-out passages that match the user's new message were put before it."""

    operation: Literal["lookup"] = field(default="lookup", init=False)
    passages: int
    messages: int
    """The stored messages that they come from."""
    tokens: int
    ranking: str
    """`bm25` or `bm25+embeddings`."""
    embeddings_error: str | None = None
    """The class of the error, if the embeddings failed."""

    def __str__(self) -> str:
        failure = f" (embeddings failed: {self.embeddings_error})" if self.embeddings_error else ""
        return (
            f"lookup step={self.step} +{self.tokens:,} tokens, {self.passages:,} passages of "
            f"{self.messages:,} messages ranking={self.ranking}{failure}"
        )


@dataclass(frozen=True, kw_only=True)
class UsageEvent(Event):
    """What a call used and cost. `input_tokens` includes the cached ones."""

    operation: Literal["usage"] = field(default="usage", init=False)
    purpose: Literal["reply", "summary", "continuation", "count", "failed", "discarded"]
    """`count` only counted tokens, `failed` broke or was cancelled, and no agent got a `discarded` reply."""
    reported: bool
    """False if the server gave no believable usage, so that these figures are estimates."""
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    estimate_error: float | None
    """The meter's `total` over the server's count, less 1."""
    input_cost: float
    """For input that was neither read from the cache nor written to it."""
    output_cost: float
    cache_cost: float
    cost: float
    session_input_tokens: int
    session_output_tokens: int
    session_cache_read_tokens: int
    session_cost: float
    warning: str | None = None
    """Names what was odd about the call. Each is also logged once, with its remedy."""
    cache_write_1h_tokens: int = 0
    service_tier: str | None = None
    from_cache: bool = False
    """Whether LangChain's cache gave the reply, which then uses and costs nothing."""
    agent: str | None = None
    """The `name` of the agent that made the call."""
    run_input_tokens: int = 0
    run_output_tokens: int = 0
    run_cache_read_tokens: int = 0
    run_cost: float = 0.0
    """These four cover every call under the top-level invocation."""
    thread_input_tokens: int = 0
    thread_output_tokens: int = 0
    thread_cache_read_tokens: int = 0
    thread_cost: float = 0.0
    """These four are the thread's whole bill, subagents included."""

    def __str__(self) -> str:
        notes = [
            "" if self.purpose == "reply" else f" purpose={self.purpose}",
            "" if self.reported else " (estimated)",
            " (from LangChain's cache)" if self.from_cache else "",
            "" if self.estimate_error is None else f" error={self.estimate_error:+.1%}",
            f" cost={self.cost:.4f} session_cost={self.session_cost:.4f}" if self.session_cost else "",
            f" thread_cost={self.thread_cost:.4f}" if self.thread_cost > self.session_cost else "",
            f" agent={self.agent!r}" if self.agent else "",
            f" warning={self.warning}" if self.warning else "",
        ]
        return (
            f"usage step={self.step} input={self.input_tokens:,} cached={self.cache_read_tokens:,} "
            f"output={self.output_tokens:,}{''.join(notes)}"
        )


@dataclass(frozen=True, kw_only=True)
class SpendLimitEvent(Event):
    """Spending has reached 80% of a cap, or a call was refused because it would pass one."""

    operation: Literal["spend_limit"] = field(default="spend_limit", init=False)
    cap: str
    """The setting. The three figures are in its unit."""
    limit: float
    spent: float
    """Calls in flight included."""
    requested: float
    """What the refused call's input would have taken."""
    refused: bool

    def __str__(self) -> str:
        outcome = "refused a call" if self.refused else "is near"
        return f"spend_limit step={self.step} {self.cap} {outcome}: {self.spent:,.10g} of {self.limit:,.10g}"


@dataclass(frozen=True, kw_only=True)
class SpikeEvent(Event):
    """One source grew by a large share of the budget since the previous call."""

    operation: Literal["context_spike"] = field(default="context_spike", init=False)
    source: str
    """`system`, `tools`, `history` or `tool_outputs`."""
    tokens: int
    fraction: float
    tool: str | None
    """The tool with the largest new result, if the source is `tool_outputs`."""

    def __str__(self) -> str:
        tool = f" tool={self.tool!r}" if self.tool else ""
        return (
            f"context_spike step={self.step} source={self.source}{tool} "
            f"+{self.tokens:,} tokens ({self.fraction:.0%} of the budget)"
        )


@dataclass(frozen=True, kw_only=True)
class OverflowRetryEvent(Event):
    """The server refused a request as too large, and a smaller one follows."""

    operation: Literal["overflow_retry"] = field(default="overflow_retry", init=False)
    attempt: int
    estimated_tokens: int
    reported_tokens: int | None
    reported_limit: int | None
    budget: int
    """The budget for the next attempt."""

    def __str__(self) -> str:
        return (
            f"overflow_retry step={self.step} attempt={self.attempt} the server refused "
            f"{self.reported_tokens or self.estimated_tokens:,} tokens; the budget is now {self.budget:,}"
        )


@dataclass(frozen=True, kw_only=True)
class TrimEvent(Event):
    """Trimmable documents, or text that a template or middleware added, gave way."""

    operation: Literal["trim"] = field(default="trim", init=False)
    documents: int
    """How many were left out, each whole."""
    frame_cut: bool
    """Whether messages that were added around the history lost their middles."""


@dataclass(frozen=True, kw_only=True)
class RepairEvent(Event):
    """Broken input was mended in the request. The stored history is as it was."""

    operation: Literal["repair"] = field(default="repair", init=False)
    orphan_results: int
    duplicate_results: int
    missing_results: int
    missing_opening: bool
    """Whether a user line had to be put first."""


@dataclass(frozen=True, kw_only=True)
class RecallEvent(Event):
    """The agent read left-out messages back with the recall tool."""

    operation: Literal["recall"] = field(default="recall", init=False)
    kind: Literal["ref", "range", "pattern", "fields", "query"]
    matches: int
    tokens: int
    complete: bool
    """False if more matched than the result had room for."""


@dataclass(frozen=True, kw_only=True)
class RepeatEvent(Event):
    """The agent again recalled, or read with its own tool, something that was left out."""

    operation: Literal["repeat"] = field(default="repeat", init=False)
    kind: Literal["recall", "reread"]
    tool: str
    times: int
    tokens: int


@dataclass(frozen=True, kw_only=True)
class ThrashingEvent(Event):
    """The agent keeps fetching what compactions leave out. A thread has one at most."""

    operation: Literal["thrashing"] = field(default="thrashing", init=False)
    repeats: int


@dataclass(frozen=True, kw_only=True)
class RefusalEvent(Event):
    """A request was refused, and the caller got an error."""

    operation: Literal["refusal"] = field(default="refusal", init=False)
    error: str
    """The error's class."""
    needed: int | None = None
    budget: int | None = None
    """These two are in tokens, and None where they are not known."""
