"""Counts the agent's recalls, and how often it fetches again what a compaction left out."""

import re
from collections.abc import Iterator
from typing import Any

from langchain_context_budget.core.budget.meter import Measurement
from langchain_context_budget.core.conversation.exchanges import step_around
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.outcomes import SHORT_RESULT
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.conversation.steps import steps_from
from langchain_context_budget.core.events import Event, RecallEvent, RepeatEvent, ThrashingEvent
from langchain_context_budget.core.recall.answer import ALL
from langchain_context_budget.core.state.stamp import Fetches, read_stamp
from langchain_context_budget.core.state.store import ReplyStore

# An agent thrashes once it has fetched one thing this many times, and has this many repeats in all.
# A single second look is ordinary work.
THRASHING = 3
_COUNT = re.compile(r"\d+ of (\d+) matches")
_KINDS = ("fields", "pattern", "query")


def fetches(history: History) -> Fetches:
    """The counts of a stored thread."""
    stamps = (read_stamp(data) for _, data in ReplyStore(history).newest_first())
    return next((stamp.fetches or Fetches() for stamp in stamps if stamp), Fetches())


def new_fetches(
    history: History, measured: Measurement, seen: int, before: Fetches, keys: dict[str, Any]
) -> tuple[Fetches, list[Event]]:
    """The counts with the results from position `seen` on, and their events."""
    events = [*_events(history, measured, seen, keys)]
    repeats = [event for event in events if isinstance(event, RepeatEvent)]
    counts = Fetches(
        before.recalls + len(events) - len(repeats), before.repeats + len(repeats), before.thrashing
    )
    if not counts.thrashing and counts.repeats >= THRASHING and any(e.times >= THRASHING for e in repeats):
        return counts._replace(thrashing=True), [*events, ThrashingEvent(**keys, repeats=counts.repeats)]
    return counts, events


def _events(history: History, measured: Measurement, seen: int, keys: dict[str, Any]) -> Iterator[Event]:
    view, plan = measured.view, measured.view.plan
    if not 0 < seen <= len(history):
        # In a thread that we have not metered before, report only the newest step.
        seen = step_around(history, len(history) - 1).position if len(history) else 0
    results = (part for step in steps_from(history, seen, len) for part in step.parts if part.role == "tool")
    for at, call in {part.position: part.call for part in results if part.call}.items():
        message, is_recall = history[at], call["name"] == RECALL_TOOL
        tokens = measured.message_tokens[view.positions.index(at)] if at in view.positions else 0
        if is_recall:
            yield RecallEvent(**keys, **_figures(call["args"], message.text), tokens=tokens)
        if not plan or len(text := message.text) <= SHORT_RESULT:
            continue
        if is_recall:
            # A recalled page's end depends on the room, so compare pages by their beginnings.
            copies = [
                n
                for n in history.where("name", RECALL_TOOL, seen)
                if history[n].text.startswith(text[:SHORT_RESULT])
            ]
        else:
            copies = history.where("content", message.content, seen)
        if (
            copies
            and role_of(history[copies[-1]]) == "tool"
            and not any(view.is_whole(n, history) for n in reversed(copies))
        ):
            kind: Any = "recall" if is_recall else "reread"
            yield RepeatEvent(
                **keys, kind=kind, tool=call["name"] or "", times=len(copies) + 1, tokens=tokens
            )


def _figures(args: Any, text: str) -> dict[str, Any]:
    """From the call and the answer's own last line, since a plain loop's results have no mark."""
    args = args if isinstance(args, dict) else {}
    kind = next(
        (kind for kind in _KINDS if args.get(kind)), "range" if "-" in str(args.get("ref")) else "ref"
    )
    count = _COUNT.search(closing := text.rpartition("\n")[2])
    matches = int(count[1]) if count else text.count("\n[#") + text.startswith("[#")
    return {"kind": kind, "matches": matches, "complete": closing.endswith(f"{ALL}]")}
