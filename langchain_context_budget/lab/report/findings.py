"""Says in plain words what is worth changing, and how."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.events import (
    CompactionEvent,
    OverflowRetryEvent,
    RefusalEvent,
    RepairEvent,
    SpikeEvent,
    ThrashingEvent,
    UsageEvent,
)
from langchain_context_budget.lab.inputs import Session
from langchain_context_budget.lab.report.baselines import Baselines, fetches_of
from langchain_context_budget.lab.report.cache_breaks import CacheBreak, breaks_in
from langchain_context_budget.lab.report.item_totals import ItemTotal, item_name
from langchain_context_budget.lab.wording import counted, listed, spaced

_BREAK_REMEDIES = {
    "timestamp": "Round it to the day, or move it into the newest user message and leave it there.",
    "identifier": "Keep per-call ids out of the prompt, or move them into the newest user message.",
    "tools": "Bind the same tools in the same order on every call.",
    "edit": "Keep it fixed, and append what changes to the conversation instead.",
    "history": "Only append to the history, and trim it rarely and in batches.",
    "model": "Each model has its own cache, so keep a session on one model where you can.",
    "compaction": "Lower CONTEXT_BUDGET_COMPACT_TO or raise the window, and avoid the sliding_window policy.",
}
_WARNINGS = {
    "no_usage": ("The server reported no usage", "When streaming, set stream_usage=True on the model."),
    "implausible_usage": ("The server's usage was not believable", "Check any proxy in front of the model."),
    "truncated_input": (
        "The server cut the input short",
        "Set CONTEXT_BUDGET_WINDOW to the window it serves.",
    ),
    "hidden_prompt": (
        "The server counts a prompt that was not sent",
        "Check any gateway, and middleware listed after this one.",
    ),
    "smallest_request": (
        "Earlier counts or overflows left room for nothing",
        "If it recurs, check CONTEXT_BUDGET_WINDOW against the server.",
    ),
    "window_exhausted": ("The reply ran out of window", "Raise CONTEXT_BUDGET_RESPONSE_BUFFER."),
}
# Providers cache no prefix shorter than about this.
_CACHEABLE_TOKENS = 1_024
_LARGE_TOKENS = 2_000
_LEAST_REPEATS = 3
_MORE_ROOM = (
    "Raise CONTEXT_BUDGET_WINDOW or CONTEXT_BUDGET_COMPACT_AT, or have the tools return less at a time."
)
_PAGE_IT = "Have the tool page or filter its output."


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    text: str
    remedy: str
    tokens: int = 0
    """The input tokens at stake over all calls, where they can be told."""


def findings_of(
    sessions: Sequence[Session], entries: Sequence[ItemTotal], baselines: Baselines
) -> list[Finding]:
    """Failures first, then waste by size, then the rest."""
    waste = [
        *_cache_breaks(sessions, baselines),
        *_items(entries, baselines),
        *_spikes(sessions),
        *_tools(baselines),
    ]
    ranked = sorted(waste, key=lambda finding: -finding.tokens)
    return [*_failures(sessions, baselines), *_thrashing(sessions), *ranked, *_trends(sessions, baselines)]


def _failures(sessions: Sequence[Session], baselines: Baselines) -> Iterator[Finding]:
    calls = [call for session in sessions for call in session.calls]
    if over := [call.tokens - call.budget for call in calls if call.budget and call.tokens > call.budget]:
        yield Finding(
            "over_budget",
            f"{len(over):,} of {counted(len(calls), 'call')} went over the budget, "
            f"by up to {max(over):,} tokens.",
            "Run ContextBudgetMiddleware in enforce mode; "
            "`context-budget compare` shows what each policy keeps.",
            sum(over),
        )
    events = [event for session in sessions for event in session.events]
    if refusals := sum(isinstance(event, OverflowRetryEvent) for event in events):
        yield Finding(
            "refused",
            f"The server refused {counted(refusals, 'request')} as too large.",
            "Set CONTEXT_BUDGET_WINDOW to the window it serves, or CONTEXT_BUDGET_COUNTER to near_limit.",
        )
    if errors := Counter(event.error for event in events if isinstance(event, RefusalEvent)):
        yield Finding(
            "refusal",
            f"{counted(errors.total(), 'request')} ended in an error and no reply ({listed(errors)}).",
            "The error's text names the limit and the setting that raises it.",
        )
    if repairs := sum(isinstance(event, RepairEvent) for event in events):
        yield Finding(
            "repaired",
            f"The history was broken and had to be mended on {counted(repairs, 'call')}.",
            "Store exactly one result after each tool call, also when a run is cancelled.",
        )
    if fallbacks := [event for event in events if isinstance(event, CompactionEvent) and event.fallback]:
        yield Finding(
            "fallback",
            f"Another policy had to stand in on {counted(len(fallbacks), 'compaction')} "
            f"({listed(dict.fromkeys(str(event.fallback) for event in fallbacks))}).",
            "Check the configured policy, and the model that it calls if it has one.",
        )
    for warning, count in Counter(e.warning for e in events if isinstance(e, UsageEvent)).items():
        if warning in _WARNINGS:
            what, remedy = _WARNINGS[warning]
            yield Finding(warning, f"{what} on {count:,} of {counted(baselines.calls, 'call')}.", remedy)


def _thrashing(sessions: Sequence[Session]) -> Iterator[Finding]:
    runs: dict[object, list[Session]] = defaultdict(list)
    for one in sessions:
        runs[one.lineage].append(one)
    if stuck := [one for run in runs.values() if _thrashes(run) for one in run]:
        repeats, calls = fetches_of(stuck).repeats, sum(len(one.calls) for one in stuck)
        yield Finding(
            "thrashing",
            f"The agent is thrashing: {counted(repeats, 'time')} in {counted(calls, 'call')} it "
            "fetched again what a compaction had left out.",
            f"{_MORE_ROOM} Keep the summarize policy, under which the model takes notes.",
        )
    calls, recalls = sum(len(one.calls) for one in sessions), fetches_of(sessions).recalls
    if not stuck and recalls > max(calls / 3, _LEAST_REPEATS):
        yield Finding(
            "frequent_recall",
            f"The agent made {counted(recalls, 'recall')} in {counted(calls, 'call')}, so compactions "
            "leave out much that it needs.",
            _MORE_ROOM,
        )
    # Only event logs need this. For other inputs, the `cache_compaction` finding reports the same.
    logs = [one for one in sessions if one.kind == "event log" and not _thrashes([one])]
    compacted = [call.compacted for one in logs for call in one.calls]
    if sum(compacted) > max(len(compacted) / 4, 2):
        yield Finding(
            "frequent_compaction",
            f"{sum(compacted):,} of {counted(len(compacted), 'call')} needed a compaction, which leaves the "
            "agent little room to work in and breaks the cache.",
            _MORE_ROOM,
        )


def _thrashes(run: Sequence[Session]) -> bool:
    if any(one.thrashing or any(isinstance(e, ThrashingEvent) for e in one.events) for one in run):
        return True
    return fetches_of(run).repeats >= max(_LEAST_REPEATS, sum(len(one.calls) for one in run) / 10)


def _cache_breaks(sessions: Sequence[Session], baselines: Baselines) -> Iterator[Finding]:
    by_cause: dict[tuple[str, str], list[CacheBreak]] = defaultdict(list)
    for found in (found for session in sessions for found in breaks_in(session)):
        by_cause[found.kind, found.cause].append(found)
    for (kind, cause), breaks in by_cause.items():
        # An occasional compaction is the price of fitting, not a fault.
        if kind != "compaction" or len(breaks) > max(baselines.calls / 4, 2):
            lost = round(sum(found.forfeited for found in breaks))
            text = (
                f"{cause} broke the cache on {len(breaks):,} of {counted(baselines.calls, 'call')}, "
                f"forfeiting {lost:,} tokens."
            )
            yield Finding(f"cache_{kind}", text, _BREAK_REMEDIES[kind], lost)


def _items(entries: Sequence[ItemTotal], baselines: Baselines) -> Iterator[Finding]:
    def named(entry: ItemTotal) -> str:
        return item_name(entry.item) + (f" in {entry.session.name}" if baselines.sessions > 1 else "")

    overlaps = [entry for entry in entries if entry.overlaps]
    if overlaps and baselines.repetition:
        worst = max(overlaps, key=lambda entry: entry.tokens * entry.item.repeated)
        holder = worst.session.items[worst.item.repeat_of or 0]
        count, share = baselines.repetition.overlapping_reads, round(worst.item.repeated * 20) * 5
        part = "nearly all" if share == 100 else f"about {share}%"
        yield Finding(
            "overlapping_read",
            f"{counted(count, 'tool result')} mostly repeated what the request already held. "
            f"{'The largest' if count > 1 else 'It'} ({named(worst)}) repeats {part} of its text, "
            f"chiefly from {item_name(holder)}.",
            "Have the tool return only the lines not yet shown, or a note that nothing changed.",
            round(sum(entry.sent * entry.item.repeated for entry in overlaps)),
        )
    largest = max((entry for entry in entries if entry.is_result), key=lambda e: e.tokens, default=None)
    if largest and largest.tokens >= max(_LARGE_TOKENS, max(c.tokens for c in largest.session.calls) / 5):
        # An item gets a new entry when what it repeats leaves the request.
        same = [
            e for e in entries if e.session is largest.session and e.item.identity == largest.item.identity
        ]
        yield Finding(
            "large_result",
            f"One result ({named(largest)}) has {largest.tokens:,.0f} tokens and was sent on "
            f"{counted(sum(entry.calls for entry in same), 'call')}.",
            _PAGE_IT,
            round(sum(entry.sent for entry in same)),
        )


def _spikes(sessions: Sequence[Session]) -> Iterator[Finding]:
    """All that an event log can tell of large results."""
    events = (event for session in sessions if session.kind == "event log" for event in session.events)
    if spikes := [event for event in events if isinstance(event, SpikeEvent) and event.tool]:
        worst = max(spikes, key=lambda spike: spike.tokens)
        yield Finding(
            "spike",
            f"Tool output jumped on {counted(len(spikes), 'call')}, by up to {worst.tokens:,} tokens "
            f"({worst.fraction:.0%} of the budget) after {worst.tool}.",
            _PAGE_IT,
            sum(spike.tokens for spike in spikes),
        )


def _tools(baselines: Baselines) -> Iterator[Finding]:
    tools = baselines.tool_definitions
    # An unused recall tool is no waste. It is offered from the first call, since adding it would break the
    # cache.
    unused = {name: sent for name, sent in (tools.never_called or {}).items() if name != RECALL_TOOL}
    if unused:
        sent = sum(unused.values())
        yield Finding(
            "unused_tool",
            f"{sent:,} tokens went on defining {counted(len(unused), 'tool')} that the model never called: "
            f"{listed(unused)}.",
            "If these sessions are typical, unbind what is not needed or give it to a subagent.",
            sent,
        )
    if tools.share >= 0.25 and tools.per_call >= 1_000:
        yield Finding(
            "tool_definitions",
            f"Tool definitions are {tools.share:.0%} of all input, {tools.per_call:,.0f} tokens a call.",
            "Shorten their descriptions, and keep them fixed so that they are read from the cache.",
            baselines.composition.categories["tools"],
        )


def _trends(sessions: Sequence[Session], baselines: Baselines) -> Iterator[Finding]:
    growth, output, error = baselines.growth, baselines.tool_output, baselines.estimator_error
    if output.share >= 0.4 and (output.share_of_growth or 0) >= 0.5 and not baselines.compactions:
        yield Finding(
            "tool_output",
            f"Tool output is {output.share:.0%} of all input and {output.share_of_growth:.0%} of its growth, "
            "and none of it is ever compacted.",
            "Set a window, so that old output is cut to excerpts. `context-budget compare` shows the saving.",
        )
    if growth.driver and growth.label in ("accelerating", "step change") and len(sessions) == 1:
        what = f"jumped at call {growth.at_call}" if growth.at_call else "grow faster as the session goes on"
        yield Finding(
            "growth",
            f"Requests {what}, driven by {spaced(growth.driver)}.",
            "Open those calls in the --html report to see which items came in.",
        )
    prefix = baselines.stable_prefix
    cacheable = (prefix.share or 0) * baselines.input_per_call.mean >= _CACHEABLE_TOKENS
    # A saved conversation often leaves the cache figures out.
    told = all(s.kind == "capture" and all(call.reported for call in s.calls) for s in sessions)
    if told and cacheable and (prefix.server_cached or 0) < (prefix.share or 0) / 2:
        yield Finding(
            "cache_unused",
            f"{prefix.share:.0%} of input is a stable prefix, but the server reports reading "
            f"{prefix.server_cached or 0:.0%} from its cache.",
            "Turn on the provider's prompt caching, and list that middleware after this one.",
        )
    if error and error.calls >= 5 and error.median > 0.05:
        yield Finding(
            "estimator_error",
            f"The estimate is typically {error.median:.0%} off the server's count.",
            "List this middleware after any that adds prompt text, or run `context-budget calibrate`.",
        )
