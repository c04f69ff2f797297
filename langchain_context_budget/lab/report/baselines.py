"""The eight baselines, for one session or pooled over many.

A share is of all the input tokens of all calls, so an item counts each time it is sent. A baseline
that needs items is None for an event log, and leaves logs out where inputs are mixed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean, median

from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.events import RecallEvent, RefusalEvent, RepeatEvent, UsageEvent
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.lab.inputs import CATEGORIES, Session
from langchain_context_budget.lab.inputs.event_log import usage_in
from langchain_context_budget.lab.inputs.session import UNKNOWN
from langchain_context_budget.lab.report.growth import Growth, growth_of, pooled
from langchain_context_budget.lab.report.item_totals import ItemTotal


@dataclass(frozen=True, slots=True)
class InputPerCall:
    total: int
    mean: float
    median: float
    peak: int


@dataclass(frozen=True, slots=True)
class Composition:
    categories: dict[str, int]
    sources: dict[str, int] | None

    @property
    def known(self) -> bool:
        """False if the input has nothing but totals."""
        return any(self.categories[name] for name in CATEGORIES)


@dataclass(frozen=True, slots=True)
class Repetition:
    within_request: float
    overlapping_reads: int
    across_calls: float


@dataclass(frozen=True, slots=True)
class StablePrefix:
    share: float | None
    server_cached: float | None
    """None if no call reports a cache read or write."""


@dataclass(frozen=True, slots=True)
class ToolDefinitions:
    per_call: float
    share: float
    offered: int | None
    never_called: dict[str, int] | None
    """Tokens sent for each, over all calls."""


@dataclass(frozen=True, slots=True)
class ToolOutput:
    share: float
    added_per_call: float
    share_of_growth: float | None
    by_tool: dict[str, int] | None


@dataclass(frozen=True, slots=True)
class FilesAndRetrieval:
    files: float
    retrieval: float
    guessed: float
    """The part of the two that rests on a guess from the call, not on a tag."""


@dataclass(frozen=True, slots=True)
class EstimatorError:
    calls: int
    median: float
    worst: float


@dataclass(frozen=True, slots=True)
class Fetches:
    recalls: int
    repeats: int
    """Recalls made again, and calls of the agent's own tools for a result that had been left out."""


@dataclass(frozen=True, slots=True)
class Baselines:
    sessions: int
    calls: int
    compactions: int
    input_per_call: InputPerCall
    composition: Composition
    repetition: Repetition | None
    growth: Growth
    stable_prefix: StablePrefix
    tool_definitions: ToolDefinitions
    tool_output: ToolOutput
    files_and_retrieval: FilesAndRetrieval | None
    user_typed: float | None
    estimator_error: EstimatorError | None
    cost: float | None
    fetches: Fetches
    refusals: int | None
    """Requests that the budget refused to send. Only events record them."""


def baselines_of(
    sessions: Sequence[Session], entries: Sequence[ItemTotal], prices: Callable[[str], Prices]
) -> Baselines:
    calls = [call for session in sessions for call in session.calls]
    sizes = [call.tokens for call in calls]
    categories: dict[str, int] = {name: sum(call.categories[name] for call in calls) for name in CATEGORIES}
    # Shares and growth by category leave out the calls of which only a total is known.
    total, divided = sum(categories.values()) or 1, sum(UNKNOWN not in call.categories for call in calls) or 1
    if unknown := sum(call.categories.get(UNKNOWN, 0) for call in calls):
        categories[UNKNOWN] = unknown
    growth = pooled([growth_of(session.calls) for session in sessions])
    grown, output_grown = sum(growth.by_category.values()), growth.by_category["tool_outputs"]
    errors = [abs(call.error) for call in calls if call.error is not None]
    used = [call.usage for call in calls if call.reported]
    cached = any(usage.cache_read_tokens or usage.cache_write_tokens for usage in used)

    events = [event for session in sessions for event in session.events]
    contents = [call.contents for call in calls if call.contents]
    itemised = sum(entry.sent for entry in entries)
    outputs = [entry for entry in entries if entry.is_result]
    definitions = [entry for entry in entries if entry.item.type == "tool_definition"]
    called = {name for session in sessions for name in session.called}
    # A provider runs its built-in tools itself, so no reply shows them as calls.
    unused = (e for e in definitions if e.item.tool not in called and e.item.source == "tool_definition")

    return Baselines(
        sessions=len(sessions),
        calls=len(calls),
        compactions=sum(call.compacted for call in calls),
        input_per_call=InputPerCall(sum(sizes), mean(sizes), median(sizes), max(sizes)),
        composition=Composition(categories, _sent_by(entries, lambda e: e.item.source) if itemised else None),
        repetition=Repetition(
            within_request=sum(entry.sent * entry.item.repeated for entry in entries) / itemised,
            overlapping_reads=len({(id(e.session), e.item.identity) for e in entries if e.overlaps}),
            across_calls=sum(one.resent for one in contents) / itemised,
        )
        if itemised
        else None,
        growth=growth,
        stable_prefix=StablePrefix(
            sum(one.prefix for one in contents) / itemised if itemised else None,
            sum(u.cache_read_tokens for u in used) / max(sum(u.input_tokens for u in used), 1)
            if cached
            else None,
        ),
        tool_definitions=ToolDefinitions(
            per_call=categories["tools"] / divided,
            share=categories["tools"] / total,
            offered=len({entry.item.tool for entry in definitions}) if itemised else None,
            never_called=_sent_by(unused, lambda e: e.item.tool or "") if itemised else None,
        ),
        tool_output=ToolOutput(
            share=categories["tool_outputs"] / total,
            added_per_call=output_grown / max(growth.increments, 1),
            share_of_growth=output_grown / grown if grown > 0 else None,
            by_tool=_sent_by(outputs, lambda e: e.item.tool or "unnamed tools") if itemised else None,
        ),
        files_and_retrieval=_files_and_retrieval(entries, itemised) if itemised else None,
        user_typed=sum(e.sent for e in entries if e.item.source == "user") / itemised if itemised else None,
        estimator_error=EstimatorError(len(errors), median(errors), max(errors)) if errors else None,
        cost=sum(_cost(session, prices) for session in sessions) or None,
        fetches=fetches_of(sessions),
        refusals=sum(isinstance(event, RefusalEvent) for event in events) if events else None,
    )


def fetches_of(sessions: Sequence[Session]) -> Fetches:
    # A capture holds both the agent's calls of the recall tool and the events for them.
    recalls = sum(
        max(one.called[RECALL_TOOL], sum(isinstance(event, RecallEvent) for event in one.events))
        for one in sessions
    )
    logged = sum(isinstance(event, RepeatEvent) for one in sessions for event in one.events)
    return Fetches(recalls, logged + sum(one.repeats for one in sessions))


def _sent_by(entries: Iterable[ItemTotal], key: Callable[[ItemTotal], str]) -> dict[str, int]:
    sums: dict[str, float] = defaultdict(float)
    for entry in entries:
        sums[key(entry)] += entry.sent
    return {name: round(sent) for name, sent in sorted(sums.items(), key=lambda pair: -pair[1])}


def _files_and_retrieval(entries: Sequence[ItemTotal], itemised: float) -> FilesAndRetrieval:
    tagged = _sent_by(entries, lambda entry: entry.item.source)
    guessed = _sent_by(
        (e for e in entries if e.item.source == "tool_output"), lambda e: e.item.looks_like or ""
    )
    kinds = ("file", "retrieved_document")
    files, retrieval = ((tagged.get(kind, 0) + guessed.get(kind, 0)) / itemised for kind in kinds)
    return FilesAndRetrieval(files, retrieval, sum(guessed.get(kind, 0) for kind in kinds) / itemised)


def _cost(session: Session, prices: Callable[[str], Prices]) -> float:
    """At today's prices where they are set, and else as recorded. Summaries are billed too."""
    if not session.events:
        return (
            sum(prices(call.model).bill(call.usage).total for call in session.calls) or session.recorded_cost
        )
    usages = (event for event in session.events if isinstance(event, UsageEvent))
    return sum(prices(event.model).bill(usage_in(event)).total or event.cost for event in usages)
