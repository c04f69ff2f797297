"""Chooses the thread and the call, rebuilds the request, and says what could not be told."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain_context_budget.adapters.capture.fates import shown_notes
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.state.short_form import STAMP_FORMAT
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.lab.explain.explanation import Explanation, ModelNotes
from langchain_context_budget.lab.explain.find import Trail, holds
from langchain_context_budget.lab.explain.remedies import compactions_of
from langchain_context_budget.lab.explain.rows import rows_of
from langchain_context_budget.lab.inputs import Conversation, load_conversations, load_thread
from langchain_context_budget.lab.inputs.threads.doubts import NO_RECORD, doubt_of
from langchain_context_budget.lab.inputs.threads.session import session_from_thread
from langchain_context_budget.lab.inputs.threads.thread import confirms_system, stamps_of, view_at
from langchain_context_budget.lab.wording import counted, listed

_NOT_REBUILT = (
    "The request cannot be rebuilt: messages were added or removed, since the call or by other middleware "
    "before it, or its plan was not stored. Try the state from just after the call."
)


def explain(
    source: Any, *, thread: str | None = None, call: int | None = None, find: str | None = None
) -> Explanation:
    """One model call of a stored thread: by default the last call, from 1, of the newest thread.

    `source` is a checkpointer's file or URL, a saved conversation, a graph's state or a list of messages.
    `find` follows a text through the calls up to this one.
    """
    if find is not None and not find.strip():
        raise InputError("The text to find is empty. Give a few words as they stood in the conversation.")
    stored, notes = (load_thread(source, thread), []) if thread else _newest(source, find)
    stamps = stamps_of(stored)
    # As in a report, the replies from before the budget was added are calls too.
    first = min(stamps, default=len(stored.messages))
    calls = [*(position for position in stored.replies() if position < first), *stamps]
    if not 0 < (number := len(calls) if call is None else call) <= len(calls):
        remedy = "Give a call from 1 up to that." if calls else "Give a thread with a reply in it."
        raise InputError(f"{stored.name} has {counted(len(calls), 'answered model call')}. {remedy}")

    position = calls[number - 1]
    stamp = stamps.get(position)
    view = view_at(stored, position, stamp) if stamp else None
    doubt = doubt_of(stamp, view, stamps.values()) if stamp and view else None if stamp else NO_RECORD
    shown = view.messages if view else None if stamp else stored.messages[:position]
    system = stored.system if not stamp or confirms_system(stamp, stored) else []
    rebuilt = [*system, *shown] if shown is not None and (not doubt or doubt.shows_text) else []
    session = session_from_thread(replace(stored, messages=stored.messages[: position + 1]))
    figures = session.calls[-1]
    findings = [
        f"{stored.name}, call {number:,} of {len(calls):,}: {figures.tokens:,} tokens, "
        + ("by the server's count." if figures.reported else "estimated.")
    ]
    if trail := Trail(stored, stamps, calls[:number], find) if find else None:
        findings += trail.lines()
    else:
        findings += compactions_of(stamp) if stamp else ()
        findings += (
            [f"Unconfirmed: this is how the stored messages would be sent, but {doubt.brief}."]
            if doubt
            else []
        )
    doubts = dict.fromkeys([*(trail.doubts if trail else ()), *filter(None, [doubt])])
    notes += [
        *stored.notes,
        *(one.note for one in doubts),
        *[_NOT_REBUILT] * (shown is None),
        *_limits(stamp),
    ]
    return Explanation(
        stored.name,
        number,
        rebuilt if view and not doubt else None,
        [*rows_of(session, rebuilt)] if shown else [],
        trail.calls("visible") if trail else None,
        findings,
        notes,
        trail.calls("unconfirmed") if trail else (),
        [ModelNotes(note.start, note.end, note.text) for note in shown_notes(view)] if view else (),
    )


def _newest(source: Any, find: str | None) -> tuple[Conversation, list[str]]:
    found = load_conversations(source)
    likely = [one for one in found if one.replies()] or found
    holding = [one for one in likely if find and any(holds(message, find) for message in one.messages)]
    last = (likely := holding or likely)[-1]
    # A thread's own conversation comes before those of its subgraphs.
    chosen = next((one for one in likely if last.thread and one.thread == last.thread), last)
    others = [one.name for one in reversed(likely) if one is not chosen]
    which = "last with the text" if holding else "last"
    return chosen, [
        f"No thread was named, so this is the {which}. Others: {listed(others)}."
    ] if others else []


def _limits(stamp: Stamp | None) -> Iterator[str]:
    if stamp and stamp.format < STAMP_FORMAT:
        yield "An older release wrote this reply. Middleware listed after the budget may go unnoticed."
    yield "A thread does not hold the system prompt, the tool definitions or what a template adds to a call."
    yield "Nor does it hold a failed attempt, or what a gateway or the provider changed."
    yield "A message's tokens are its estimated share of the request's."
