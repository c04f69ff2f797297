"""Follows a text through a thread's requests: where it came in, what removed it, and what would keep it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.core.conversation.exchanges import is_request, step_around
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.marks import PIN_KEY
from langchain_context_budget.core.conversation.parts import parts_of, role_of
from langchain_context_budget.core.state.plan import LAYOUT
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.inputs import Conversation
from langchain_context_budget.lab.inputs.thread import view_at
from langchain_context_budget.lab.wording import REASONS, listed

_HIDDEN, _UNKNOWN = "not visible", "unknown, since the request cannot be rebuilt"
_HONOUR_IN_FORCE = ("excerpts", "summarize")


def holds(message: BaseMessage, text: str) -> bool:
    """Letter case and spacing are ignored."""
    pattern = re.compile(r"\s+".join(map(re.escape, text.split())), re.IGNORECASE)
    return any(pattern.search(part.text) for part in parts_of(message))


def compactions_of(stamp: Stamp) -> Iterator[str]:
    for one in stamp.compactions or ():
        yield (
            f"Compacted from {one.tokens_before:,} to {one.tokens_after:,} tokens, and from "
            f"{one.messages_before:,} to {one.messages_after:,} messages. "
            f"Policy: {one.policy}. Reason: {REASONS.get(one.reason, one.reason)}."
        )


class Trail:
    """A text in the calls whose replies stand at these positions."""

    def __init__(self, thread: Conversation, stamps: Mapping[int, Stamp], calls: Sequence[int], text: str):
        self._thread, self._stamps, self._calls, self._text = thread, stamps, calls, text
        self._holders = [at for at, message in enumerate(thread.messages) if holds(message, text)]
        self._in_prompt = any(holds(message, text) for message in thread.system)
        self._states = [*map(self._state, calls)]
        self.visible_in = [n for n, state in enumerate(self._states, 1) if state.startswith("visible")]

    def lines(self) -> Iterator[str]:
        yield self._origin()
        loss, before = None, ""
        for state, group in groupby(range(len(self._calls)), self._states.__getitem__):
            first, last = (run := [*group])[0], run[-1]
            if state:
                yield f"  Call{f's {first + 1} to' if last > first else ''} {last + 1}: {state}."
            if state == _HIDDEN and before != _UNKNOWN:
                loss = self._calls[first]
                yield from (f"    {line}" for line in self._cause(first))
            before = state
        if loss is not None and self._holders and self._holders[0] < loss:
            yield from ("", "To keep it", *(f"- {remedy}" for remedy in self._remedies(loss)))

    def _origin(self) -> str:
        if self._in_prompt:
            return "The text is in a stored system message."
        if not self._holders:
            rest = "a summary or a label had it" if self.visible_in else "a prompt may have had it"
            return f"The text is in no stored message, but {rest}. Try fewer words, exactly as they stood."
        first, *later = self._holders
        following = (f"before call {n}" for n, at in enumerate(self._calls, 1) if at > first)
        call = next(following, f"after call {len(self._calls)} was sent")
        again = f" It is also in: {listed([f'message {at + 1}' for at in later])}." if later else ""
        role, tool = self._source(first)
        speaker = f"a result of {tool}" if tool else {"human": "the user", "ai": "the model"}.get(role, role)
        return f"The text came in with message {first + 1}, from {speaker}, {call}.{again}"

    def _source(self, position: int) -> tuple[str, str | None]:
        parts = step_around(History(self._thread.messages), position).parts
        answered = (part.call["name"] for part in parts if part.position == position and part.call)
        role = role_of(self._thread.messages[position])
        return role, next(answered, None) if role == "tool" else None

    def _view(self, position: int) -> View | None:
        return view_at(self._thread, position, self._stamps[position])

    def _state(self, position: int) -> str:
        """Empty before the text came in."""
        arrived = bool(self._holders) and self._holders[0] < position
        if self._in_prompt or (arrived and position not in self._stamps):
            return "visible" if position in self._stamps else "visible, if the whole history was sent"
        if not (position in self._stamps and (view := self._view(position))):
            return _UNKNOWN if arrived else ""
        shown = zip(view.positions, view.messages, strict=True)
        # A shortened message may carry the excerpts of others.
        likely = {None, *self._holders, *view.shortened}
        showing = [(at, message) for at, message in shown if at in likely and holds(message, self._text)]
        if stored := [at for at, _ in showing if at is not None and at in self._holders]:
            return f"visible in message {stored[0] + 1}{', shortened' if stored[0] in view.shortened else ''}"
        if view.plan and any(holds(AIMessage(note.text), self._text) for note in view.plan.notes):
            return "visible in the summary"
        if showing:
            return f"visible in {'a lookup' if str(showing[0][1].id).count('-lookup') else 'the excerpts'}"
        return _HIDDEN if arrived else ""

    def _last_holder(self, position: int) -> int:
        return max(at for at in self._holders if at < position)

    def _cut_on_arrival(self, position: int) -> bool:
        newest = step_around(History(self._thread.messages), position - 1)
        return self._last_holder(position) >= newest.position

    def _cause(self, index: int) -> Iterator[str]:
        position = self._calls[index]
        stamp, view, at = self._stamps[position], self._view(position), self._last_holder(position)
        assert view
        if stamp.compactions:
            yield from compactions_of(stamp)
        elif stamp.plan:
            yield "A compaction removed it. The release that wrote this reply did not record why."
        else:
            yield "Nothing was compacted here. The call followed an earlier plan, or the history was mended."
        if self._cut_on_arrival(position) and at in view.shortened:
            yield f"Message {at + 1} did not fit when it arrived, and this part was cut."
        elif at in view.shortened | view.quoted | view.looked_up:
            yield f"Other parts of message {at + 1} were kept."
        else:
            summarized = view.plan and any(note.start <= at < note.end for note in view.plan.notes)
            yield f"Message {at + 1} was left out{', and the summary lacks the text' if summarized else ''}."

    def _remedies(self, position: int) -> Iterator[str]:
        """For the latest loss, and only those that can bear on it."""
        messages, at, view = self._thread.messages, self._last_holder(position), self._view(position)
        plan, made = view.plan if view else None, self._stamps[position].compactions
        policy, reason = (made[-1].policy, made[-1].reason) if made else ("", "")
        limit = reason if reason.endswith("_zone") else "window"
        if self._cut_on_arrival(position) or messages[at].response_metadata.get(PIN_KEY):
            yield f"Make the message smaller, or raise `{limit}`. No pin or policy keeps what does not fit."
        else:
            if tool := self._source(at)[1]:
                needs = "" if policy in _HONOUR_IN_FORCE else ", under the policy `excerpts` or `summarize`"
                yield f'`in_force_tools=["{tool}"]` keeps that tool\'s newest results whole{needs}.'
            yield "`pin(message)`, as the message enters the thread, keeps it in every request."
            if reason == "requested":
                yield "`request_compaction` takes `keep`, to say what matters, and a higher `to` leaves more."
            elif not (plan and plan.slides):
                yield f"A higher `compact_to`, or a larger `{limit}`, leaves more after each compaction."
            if policy != "summarize":
                yield '`policy="summarize"` has a model take notes first. They may keep its sense.'
        asked = (n for n in self._calls if n >= position and is_request(messages, n - 1))
        if any(self._states[self._calls.index(n)] == _HIDDEN for n in asked) and not (plan and plan.slides):
            yield (
                "`lookup` did not bring it back for a later user message. It must be on, and the message "
                "must share words with the text, unless `lookup_embeddings` is set."
            )
        if plan and plan.recall and plan.layout == LAYOUT:
            yield f'The model could have called {RECALL_TOOL}(ref="{at + 1}"). Your prompt can say when to.'
        else:
            yield f'With `recall="on"` the model can read it again, by {RECALL_TOOL}(ref="{at + 1}").'
