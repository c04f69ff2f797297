"""Finds the calls that do not extend the previous request, and why."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from langchain_context_budget.adapters.capture.record import Item
from langchain_context_budget.lab.inputs import Session

_PLACES = {
    "system_prompt": "the system prompt",
    "project_instructions": "the project instructions",
    "response_schema": "the response schema",
    "user": "a user message",
}


@dataclass(frozen=True, slots=True)
class CacheBreak:
    call: int
    kind: str
    cause: str
    """Words that can open a sentence ending in `broke the cache`."""
    forfeited: float


def breaks_in(session: Session) -> Iterator[CacheBreak]:
    for number, (previous, call) in enumerate(pairwise(session.calls), 2):
        before, now = previous.contents, call.contents
        if before is None or now is None or now.reused >= before.length:
            continue
        old, new = ([session.items[row] for row in one.rows[now.reused :]] for one in (before, now))
        in_history = old[0].category not in ("system", "tools")
        if previous.model != call.model:
            kind, cause = "model", "A change of model"
        elif call.opens and in_history:
            continue
        elif call.compacted and in_history:
            kind, cause = "compaction", "Compaction"
        else:
            kind, cause = _cause(old, new)
        yield CacheBreak(number, kind, cause, float(before.tokens[now.reused :].sum()))


def _cause(old: list[Item], new: list[Item]) -> tuple[str, str]:
    """`old` and `new` are the two requests from the first item in which they differ."""
    first = old[0]
    place = (
        f"the definition of {first.tool}" if first.type == "tool_definition" else _PLACES.get(first.source)
    )
    place = place or "an earlier message"
    for kind, article in (("timestamp", "A"), ("identifier", "An")):
        blanked = first.masked.get(kind)
        if blanked and any(i.masked.get(kind) == blanked and i.identity != first.identity for i in new):
            return kind, f"{article} {kind} in {place}"
    had, has = ([item.tool for item in items if item.type == "tool_definition"] for items in (old, new))
    if had != has:
        return "tools", f"A change in the {'order of the' if set(had) == set(has) else 'set of'} tools"
    if first.category in ("system", "tools"):
        return "edit", f"A change to {place}"
    return "history", "Rewriting or dropping earlier messages"
