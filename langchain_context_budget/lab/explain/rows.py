"""Marks each stored message of one call, from the figures that the report shows for it."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.capture.record import Item, Omitted
from langchain_context_budget.lab.explain.explanation import Row
from langchain_context_budget.lab.inputs import CallSummary, Session
from langchain_context_budget.lab.report.item_totals import item_name

_SIZE_ONLY = {"system": "system prompt (size only)", "tools": "tool definitions (size only)"}
_NOTHING_OMITTED = Omitted(quoted=[], looked_up=[], summarized=0, unsent=[])


def rows_of(session: Session, request: Sequence[BaseMessage]) -> Iterator[Row]:
    """The session's last request in order, with each message that it lacks where that would stand.

    `request` has the messages of the last items, as far back as their text is to be shown.
    """
    call, whole = session.calls[-1], _last_seen_whole(session)
    sent, omitted = _sent(session, call), call.omitted or _NOTHING_OMITTED
    held, fates = {item.position for item, _ in sent}, omitted.by_position()

    def absent(start: int) -> Iterator[Row]:
        for at in takewhile(lambda at: at not in held, range(start, call.stored or 0)):
            item, size = whole.get(at, (None, None))
            fate: str = fates.get(at, "left out")
            if fate != "whole" and at in omitted.looked_up:
                fate, within = "looked up", "lookup"
            elif fate in ("whole", "digest", "shortened"):
                within = "journal" if omitted.journal else "excerpts"
            else:
                within = "notes" if any(note.start <= at < note.end for note in omitted.notes) else ""
            yield Row(item_name(item) if item else f"message {at + 1}", at, fate, size, 0, None, within)

    first = next((item for item, _ in sent if item.position is not None or item.source == "library"), None)
    for (item, tokens), message in zip(sent, [*[None] * (len(sent) - len(request)), *request], strict=True):
        if item is first:
            yield from absent(0)
            first = None
        if (at := item.position) is not None:
            fate: str = fates.get(at, "whole")
            fate = "looked up" if fate != "whole" and at in omitted.looked_up else fate
            yield Row(item_name(item), at, fate, whole.get(at, (None, None))[1], tokens, message)
            yield from absent(at + 1)
        elif tokens or message:
            name = item_name(item) if item.bytes else _SIZE_ONLY[item.category]
            yield Row(name, None, "added" if item.source == "library" else "", None, tokens, message)


def _sent(session: Session, call: CallSummary) -> list[tuple[Item, int]]:
    pairs = zip(call.contents.rows, call.contents.tokens, strict=True) if call.contents else ()
    return [(session.items[row], round(tokens)) for row, tokens in pairs]


def _last_seen_whole(session: Session) -> dict[int | None, tuple[Item, int]]:
    known: dict[int | None, tuple[Item, int]] = {}
    # The last request of a run holds all that the others do.
    last_calls = {run[-1][0] for _, run in session.runs()}
    for number, call in enumerate(session.calls, 1):
        known |= {item.position: (item, item.tokens) for item in call.omitted.unsent} if call.omitted else {}
        sent = _sent(session, call) if number in last_calls else []
        known |= {item.position: (item, size) for item, size in sent if not item.shortened}
    return known
