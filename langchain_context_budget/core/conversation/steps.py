"""Groups messages into steps, the units that are kept or dropped together, and mends broken ones."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langchain_context_budget.core.conversation.calls import (
    answer_ids,
    calls_of,
    opened_blocks,
    stand_in_result,
    without_answers,
)
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import NOT_RUN, own_id
from langchain_context_budget.core.conversation.marks import PIN_KEY
from langchain_context_budget.core.conversation.parts import Part, parts_of, role_of
from langchain_context_budget.core.conversation.server_state import (
    earlier_server_calls,
    is_compaction,
    server_calls,
)

Cost = Callable[[Sequence[BaseMessage]], int]


class PairedMessages:
    """What the engine knows of a step. A base class keeps these names out of the public `Step`."""

    def __init__(self, position: int, stored: Sequence[BaseMessage], cost: Cost) -> None:
        self.position = position
        """Where its first message stands in the conversation, from 0."""
        self.role = role_of(stored[0])
        """`human`, `ai` or `system`."""
        self.messages = stored
        self._cost = cost
        self.end = position + len(stored)
        self.positions: Sequence[int | None] = range(position, self.end)
        """One for each message; None for a result that we wrote."""
        self.repairs: Counter[str] | None = None
        calls = calls_of(stored[0])
        # The usual step is whole: each call is followed by its own plain result.
        answers = [vars(m).get("tool_call_id", 0) if isinstance(m.content, str) else 0 for m in stored[1:]]
        if answers != [call["id"] for call in calls] or self.role == "tool":
            self._pair(calls)

    def _pair(self, calls: list[Any]) -> None:
        # Kimi and llama.cpp reuse call ids, so results pair only with the calls of their own step.
        first, stored = int(self.role != "tool"), self.messages
        asked = [call["id"] or "" for call in calls]
        answered = [answer_ids(message) for message in stored[first:]]
        if [key for keys in answered for key in keys] == asked:
            return
        waiting, repairs = Counter(asked), Counter[str]()
        kept = dict(enumerate(stored[:first]))
        # A block that we cannot read may be a call, so a result that names it stays.
        unread = {fields.get(key) for _, fields in opened_blocks(stored[0]) for key in ("id", "call_id")}
        for n in sorted(range(first, len(stored)), key=lambda n: getattr(stored[n], "status", "") == "error"):
            extra = []
            for key in answered[n - first]:
                if waiting[key] > 0:
                    waiting[key] -= 1
                elif key in asked or not (first and key in unread):
                    repairs["duplicate_results" if key in asked else "orphan_results"] += 1
                    extra.append(key)
            if message := without_answers(stored[n], extra):
                kept[n] = message
        paired: list[tuple[int | None, BaseMessage]] = [(self.position + n, kept[n]) for n in sorted(kept)]
        missing = self._missing(calls, waiting) if all(answered) else []
        repairs["missing_results"] = len(missing)
        # Results come before any words of the user's, which a message of result blocks may end with.
        at = next((n for n in range(first, len(paired)) if paired[n][1].type != "tool"), len(paired))
        paired[at:at] = [(None, message) for message in missing]
        self.positions, self.messages = [n for n, _ in paired], [message for _, message in paired]
        self.repairs = +repairs or None

    def _missing(self, calls: list[Any], waiting: Counter[str]) -> list[BaseMessage]:
        by_id = {call["id"] or "": call for call in calls}
        return [
            ToolMessage(
                content,
                tool_call_id=key,
                name=by_id[key]["name"],
                status="error",
                id=own_id(self.position, n),
            )
            for n, key in enumerate(waiting.elements())
            if (content := stand_in_result(self.messages[0], by_id[key], NOT_RUN))
        ]


class Step(PairedMessages):
    """A user message, or an assistant message with exactly one result for each of its calls."""

    @cached_property
    def tokens(self) -> int:
        """What the step costs when it is shown whole."""
        return self._cost(self.messages)

    @cached_property
    def parts(self) -> Sequence[Part]:
        # Parallel calls may share an id or have none, and then their results come in the same order.
        waiting: dict[str, deque[Any]] = defaultdict(deque)
        for call in calls_of(self.messages[0]) if self.messages else ():
            waiting[call["id"] or ""].append(call)
        parts: list[Part] = []
        for n, (position, message) in enumerate(zip(self.positions, self.messages, strict=True)):
            answered = [waiting[key].popleft() for key in answer_ids(message) if waiting[key]] if n else ()
            parts += () if position is None else parts_of(message, position, answered)
        return parts

    @property
    def text(self) -> str:
        """All its parts, a line apart."""
        return "\n".join(part.text for part in self.parts)


def steps_from(history: History, position: int, cost: Cost) -> list[Step]:
    """The steps from this position on. Results before any other message make a step of no messages."""
    messages = history.since(position)
    starts = [n for n, message in enumerate(messages) if n == 0 or role_of(message) != "tool"]
    ends = [*starts[1:], len(messages)]
    return [Step(position + a, messages[a:b], cost) for a, b in zip(starts, ends, strict=False)]


def step_at(history: History, position: int, cost: Cost) -> Step:
    stored = [history[position]]
    for later in range(position + 1, len(history)):
        if role_of(message := history[later]) != "tool":
            break
        stored.append(message)
    return Step(position, stored, cost)


def in_reach(steps: list[Step]) -> list[Step]:
    """The steps that the server reads: those from its own last summary on."""
    return steps[max((n for n, step in enumerate(steps) if is_compaction(step.messages[0])), default=0) :]


def pinned(steps: Sequence[Step], pin_first: bool) -> list[Step]:
    """The current user message, the first if asked, what the user pinned, and what the server needs."""
    said = [step for step in steps if step.role == "human"]
    always = {*said[-1:], *(said[:1] if pin_first else ()), *_unfinished(steps)}
    if len(said) > 1 and said[-1] is steps[-1]:
        # A template's closing line, such as a date, looks like a request, so an open one before it stays.
        since = (step for step in steps if step.position > said[-2].position and step.role == "ai")
        always.update(said[-2:-1] if all(calls_of(step.messages[0]) for step in since) else ())
    for step in reversed(steps):
        # In Anthropic's own format, the user's latest words may share a message with results.
        if step.role == "human" or (_has_user_message(step) and any(p.role == "human" for p in step.parts)):
            always.add(step)
            break
    always.update(step for step in steps[:1] if is_compaction(step.messages[0]))
    return [
        step
        for step in steps
        if step in always or any(message.response_metadata.get(PIN_KEY) for message in step.messages)
    ]


def _has_user_message(step: Step) -> bool:
    return any(message.type == "human" for message in step.messages)


def _unfinished(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps back to where the server began the calls that the newest one goes on with."""
    waiting = earlier_server_calls(steps[-1].messages[0]) if steps else set()
    for step in reversed(steps[:-1]):
        if not waiting or step.role == "human":
            return
        yield step
        waiting -= server_calls(step.messages[0])
