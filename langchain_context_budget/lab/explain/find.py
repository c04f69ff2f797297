"""Follows a text through a thread's requests: where it came in, what showed it, and what removed it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.adapters.capture.fates import shown_notes
from langchain_context_budget.core.conversation.exchanges import is_request, step_around
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.marks import PIN_KEY
from langchain_context_budget.core.conversation.parts import parts_of, role_of
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.explain.remedies import Loss
from langchain_context_budget.lab.inputs import Conversation
from langchain_context_budget.lab.inputs.threads.doubts import NO_RECORD, Doubt, doubt_of, has_sealed_notes
from langchain_context_budget.lab.inputs.threads.thread import confirms_system, omitted_in, view_at
from langchain_context_budget.lab.wording import listed


class _State(NamedTuple):
    """What one call showed of the text."""

    kind: Literal["not yet", "visible", "unconfirmed", "hidden", "unknown"]
    words: str = ""


def holds(message: BaseMessage, text: str) -> bool:
    """Letter case and spacing are ignored."""
    pattern = re.compile(r"\s+".join(map(re.escape, text.split())), re.IGNORECASE)
    return any(pattern.search(part.text) for part in parts_of(message))


class Trail:
    """A text in the calls whose replies stand at these positions."""

    def __init__(self, thread: Conversation, stamps: Mapping[int, Stamp], calls: Sequence[int], text: str):
        self._thread, self._stamps, self._calls, self._text = thread, stamps, calls, text
        self._holders = [at for at, message in enumerate(thread.messages) if holds(message, text)]
        self._in_prompt = any(holds(message, text) for message in thread.system)
        self.doubts: dict[Doubt, None] = {}
        """Those that bear on some call's answer, in order."""
        self._states = [*map(self._state, calls)]

    def calls(self, kind: str) -> list[int]:
        return [number for number, state in enumerate(self._states, 1) if state.kind == kind]

    def lines(self) -> Iterator[str]:
        yield self._origin()
        latest, before = None, ""
        for state, group in groupby(range(len(self._calls)), self._states.__getitem__):
            first, last = (run := [*group])[0], run[-1]
            if state.words:
                yield f"  Call{f's {first + 1} to' if last > first else ''} {last + 1}: {state.words}."
            if state.kind == "hidden" and before not in ("unknown", "hidden"):
                latest = first, (loss := self._loss(self._calls[first]))
                yield from (f"    {line}" for line in loss.cause())
            before = state.kind
        if latest:
            later = zip(self._calls[latest[0] :], self._states[latest[0] :], strict=True)
            missed = any(s.kind == "hidden" and is_request(self._thread.messages, at - 1) for at, s in later)
            yield from ("", "To keep it", *(f"- {remedy}" for remedy in latest[1].remedies(missed)))

    def _origin(self) -> str:
        if self._in_prompt:
            return "The text is in a stored system message."
        if not self._holders:
            found = self.calls("visible") or self.calls("unconfirmed")
            rest = "notes or a label had it" if found else "a prompt may have had it"
            return f"The text is in no stored message, but {rest}. Try fewer words, exactly as they stood."
        first, *later = self._holders
        following = (f"before call {n}" for n, at in enumerate(self._calls, 1) if at > first)
        call = next(following, f"after call {len(self._calls)} was sent")
        again = f" It is also in: {listed([f'message {at + 1}' for at in later])}." if later else ""
        role, tool = role_of(self._thread.messages[first]), self._tool(first)
        speaker = f"a result of {tool}" if tool else {"human": "the user", "ai": "the model"}.get(role, role)
        return f"The text came in with message {first + 1}, from {speaker}, {call}.{again}"

    def _tool(self, position: int) -> str | None:
        parts = step_around(History(self._thread.messages), position).parts
        answered = (part.call["name"] for part in parts if part.position == position and part.call)
        return next(answered, None) if role_of(self._thread.messages[position]) == "tool" else None

    def _state(self, position: int) -> _State:
        arrived = self._in_prompt or (bool(self._holders) and self._holders[0] < position)
        if not (stamp := self._stamps.get(position)):
            return self._found("the history", NO_RECORD) if arrived else _State("not yet")
        if not (view := view_at(self._thread, position, stamp)):
            unknown = _State("unknown", "unknown, since the request cannot be rebuilt")
            return unknown if arrived else _State("not yet")
        doubt = doubt_of(stamp, view, self._stamps.values())
        if self._in_prompt and not doubt and confirms_system(stamp, self._thread):
            return self._found("the system message", None)
        if place := self._place(view):
            return self._found(place, doubt)
        if self._in_prompt:
            return _State("unconfirmed", "unconfirmed, since the record does not confirm the system message")
        if doubt and has_sealed_notes(view):
            self.doubts[doubt] = None
            words = "not visible, unless in the notes, which cannot be opened"
            return _State("hidden", words) if arrived else _State("not yet")
        return _State("hidden", "not visible") if arrived else _State("not yet")

    def _found(self, place: str, doubt: Doubt | None) -> _State:
        if not doubt:
            return _State("visible", f"visible in {place}")
        self.doubts[doubt] = None
        return _State("unconfirmed", f"unconfirmed. It would be in {place}, but {doubt.brief}")

    def _place(self, view: View) -> str | None:
        # A shortened message may carry the journal, and a recall's answer need not be stored.
        likely = {None, *self._holders, *view.shortened}
        showing = [
            (at, message)
            for at, message in zip(view.positions, view.messages, strict=True)
            if (at in likely or message.name == RECALL_TOOL) and holds(message, self._text)
        ]
        if not showing:
            return None
        for at, _ in showing:
            if at is not None and at not in view.quoted and (at in self._holders or at not in view.shortened):
                return f"message {at + 1}{', shortened' if at in view.shortened else ''}"
        if any(holds(AIMessage(note.text), self._text) for note in shown_notes(view)):
            return "the model's notes"
        if "-lookup" in str(showing[0][1].id):
            return "a lookup"
        return "the journal" if view.plan and view.plan.details else "the excerpts"

    def _loss(self, position: int) -> Loss:
        messages, stamp = self._thread.messages, self._stamps[position]
        at, view = max(at for at in self._holders if at < position), view_at(self._thread, position, stamp)
        assert view
        fates = omitted_in(self._thread, view).by_position()
        return Loss(
            stamp,
            view,
            at,
            fates.get(at, "whole" if at in view.positions else "left out"),
            tool := self._tool(at),
            sum(len(messages[n].text) for n in range(at, len(messages)) if tool and self._tool(n) == tool),
            is_new=at >= step_around(History(messages), position - 1).position,
            is_pinned=bool(messages[at].response_metadata.get(PIN_KEY)),
        )
