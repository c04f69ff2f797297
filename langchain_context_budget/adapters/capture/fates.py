"""Tells in what form a request shows each stored message, for captures, reports and `explain`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.capture.record import Fate, Noted, Omitted
from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.entries import Entry, entries_of
from langchain_context_budget.core.conversation.exchanges import step_around
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import argument_text, arguments_of, parts_of
from langchain_context_budget.core.results.shapes import shape_of
from langchain_context_budget.core.state.notes import Note
from langchain_context_budget.core.state.plan import Detail, Plan
from langchain_context_budget.core.view.view import View

_WITH_TEXT = ("whole", "digest", "shortened")


def shown_notes(view: View) -> Sequence[Note]:
    return view.plan.notes[view.plan.hidden_notes :] if view.plan else ()


def omitted_from(view: View, sent: Sequence[BaseMessage], stored: Sequence[BaseMessage]) -> Omitted:
    """`sent` has a message for each of the view's positions, and `stored` is the whole history."""
    plan, history, notes = view.plan or Plan(), History(stored), shown_notes(view)
    own = {at: message for at, message in zip(view.positions, sent, strict=True) if at is not None}
    with_text = {span.position for kept in plan.kept for span in kept.spans if span.start < span.end}
    listed = _listed(view, history, with_text)
    fates = {at: fate for at, fate in listed.items() if at not in own}
    for at in view.shortened & own.keys():
        fate = _in_place(at, history[at], own[at], at in with_text)
        # A real result may carry the journal, or its own entry, in place of its text.
        fates[at] = listed[at] if at in view.quoted and fate != "whole" else fate
    if plan.details:
        # The journal does not cover the messages before a provider's own compaction block.
        first = view.positions[0] if view.positions and view.positions[0] is not None else 0
        bounds = [first - 1, *sorted(at for at in {*own, *fates} if first <= at < plan.end), plan.end]
        gaps = [(a + 1, b) for a, b in pairwise(bounds) if b > a + 1]
    else:
        gaps = []
    return Omitted(
        quoted=sorted(at for at, fate in fates.items() if at not in own and fate in _WITH_TEXT),
        looked_up=sorted(view.looked_up),
        summarized=notes[-1].end if notes else 0,
        unsent=[],
        fates=_runs(fates, gaps),
        journal=bool(plan.details),
        notes=[Noted(start=note.start, end=note.end) for note in notes],
    )


def _in_place(at: int, stored: BaseMessage, sent: BaseMessage, has_text: bool) -> Fate:
    shown = "\n".join(part.text for part in parts_of(sent))
    if all(part.text in shown for part in parts_of(stored)):
        return "whole"
    if shown.startswith(labels.too_large(at, "", recall=False).removesuffix("]")):
        return "digest"
    return "shortened" if has_text or stored.type == "ai" else "left out"


def _listed(view: View, history: History, with_text: set[int]) -> dict[int, Fate]:
    """For the messages of which a journal, or a ranking policy's excerpts, list anything."""
    plan = view.plan or Plan()
    absent: Fate = "folded" if plan.details else "left out"
    # A call that a reply writes out as text is listed with the next message, which is another step.
    near = {at + offset for at in view.quoted for offset in (-1, 0, 1) if 0 <= at + offset < plan.end}
    steps = {(step := step_around(history, at)).position: step for at in near}
    pieces: dict[int, set[Fate]] = defaultdict(set)
    for entry in (entry for step in steps.values() if step.messages for entry in entries_of(step, history)):
        is_listed = entry.position in view.quoted
        for at, fate in _pieces(entry, plan, with_text):
            pieces[at].add(fate if is_listed else absent)
    return {at: _overall(own) for at, own in pieces.items() if own != {absent}}


def _pieces(entry: Entry, plan: Plan, with_text: set[int]) -> Iterator[tuple[int, Fate]]:
    """The form of the entry's text and, for a result, of the call in its label."""
    detail = plan.detail(entry.position) if plan.details else Detail.ROW
    if not plan.details and entry.position in with_text:
        yield entry.position, "shortened"
    elif detail == Detail.WHOLE or not entry.is_long:
        yield entry.position, "shortened" if entry.has_media else "whole"
    elif not entry.call:
        # The row for what somebody said quotes its start and its end.
        yield entry.position, "shortened"
    else:
        is_digest = detail == Detail.DIGEST and shape_of(entry.text).kind != "text"
        yield entry.position, "digest" if is_digest else "row"
    if entry.call:
        longest = max(map(len, map(argument_text, arguments_of(entry.call).values())), default=0)
        is_whole = detail == Detail.WHOLE or longest <= labels.HINT_CHARACTERS
        caller = entry.step.position if entry.step.role == "ai" else entry.position - 1
        yield caller, "whole" if is_whole else "shortened"


def _overall(pieces: set[Fate]) -> Fate:
    if len(pieces) == 1:
        return next(iter(pieces))
    return "shortened" if pieces.intersection(_WITH_TEXT) else "row"


def _runs(fates: Mapping[int, Fate], folded: Sequence[tuple[int, int]]) -> list[tuple[int, int, Fate]]:
    stretches: list[tuple[int, int, Fate]] = [(start, end, "folded") for start, end in folded]
    runs: list[tuple[int, int, Fate]] = []
    for start, end, fate in sorted([*stretches, *((at, at + 1, fate) for at, fate in fates.items())]):
        joins = bool(runs) and runs[-1][1:] == (start, fate)
        runs.append((runs.pop()[0] if joins else start, end, fate))
    return runs
