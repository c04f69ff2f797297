"""What must be shown with a step or a passage, so that a request does not mislead.

A request comes with its closing reply, a short reply with what it replies to, a call with its outcome, a
passage with its heading, and anything outdated with what replaced it.
"""

from collections.abc import Callable, Iterator

from langchain_context_budget.core.conversation import exchanges
from langchain_context_budget.core.conversation.effects import LaterCalls, effect_of
from langchain_context_budget.core.conversation.headings import Headings
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.outcomes import outcome
from langchain_context_budget.core.conversation.parts import Part, Passage, role_of
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.conversation.text import closing, opening
from langchain_context_budget.core.search.corrections import Corrections
from langchain_context_budget.core.search.terms import MOST_CHARACTERS

Item = Step | Passage

# A reply is short up to SHORT_REPLY characters, or up to SHORT_ANSWER if it follows a question.
SHORT_REPLY, SHORT_ANSWER = 24, 80
MOST_DEPTH = 12


class Prerequisites:
    """Serves one compaction or one lookup."""

    def __init__(self, history: History, step_of: Callable[[int], Step], in_turns: bool) -> None:
        """`in_turns` is for text that keeps its place and role, where it must follow its own request."""
        self._history, self._step_of, self._in_turns = history, step_of, in_turns
        self._later = LaterCalls(history, len(history))
        self._corrections = Corrections(history)
        self._known: dict[Item, list[Item]] = {}
        self._of_steps: dict[Step, list[Passage]] = {}
        self._exchange: tuple[int | None, int] = (None, -1)

    def of(self, item: Item, corrected: bool = False) -> list[Item]:
        """The item first, then what it needs, then what those need. Only its own corrections may follow."""
        said = [part.passage() for part in item.parts] if isinstance(item, Step) else [item]
        later = (self._corrections.of(own) for own in said if corrected and own.part.role == "human")
        # Each passage is taken from the step that the caller knows, so that it equals the caller's own.
        level = [item, *(self._own(passage) for passages in later for passage in passages)]
        found = dict.fromkeys(level)
        for _ in range(MOST_DEPTH):
            self._known |= {own: [*self._needs(own)] for own in level if own not in self._known}
            if not (level := [need for own in level for need in self._known[own] if need not in found]):
                break
            found.update(dict.fromkeys(level))
        return list(found)

    def _own(self, passage: Passage) -> Passage:
        where = passage.part.position, passage.part.slot
        part = next(part for part in self._step_of(where[0]).parts if (part.position, part.slot) == where)
        return passage._replace(part=part)

    def _needs(self, item: Item) -> Iterator[Item]:
        step = item if isinstance(item, Step) else self._step_of(item.part.position)
        if step not in self._of_steps:
            self._of_steps[step] = [*self._of_step(step)]
        yield from self._of_steps[step]
        for part, start, end in [p.passage() for p in step.parts] if isinstance(item, Step) else [item]:
            if 0 < start < end and len(part.text) <= MOST_CHARACTERS:
                yield from (part.passage(*offsets) for offsets in Headings(part.text).above(start))
            if part.role == "tool" and start < end:
                yield from self._newer_result(part, whole=item is step)

    def _of_step(self, step: Step) -> Iterator[Passage]:
        history, at = self._history, step.position
        if exchanges.is_request(history, at):
            if (reply := exchanges.closing_reply(history, at)) is not None:
                yield from self._opening(reply)
            if at and role_of(history[at - 1]) == "ai":
                asked = "?" in history[at - 1].text[-200:]
                if len(step.text) <= (SHORT_ANSWER if asked else SHORT_REPLY) and "?" not in step.text:
                    yield from (closing(part) for part in self._texts(at - 1)[-1:])
            return
        if self._in_turns and step.role != "system" and (request := self._request_before(at)) is not None:
            yield from self._opening(request)
        if exchanges.is_output(history, at + 1):
            yield from (part.passage(0, 0) for part in self._texts(at + 1)[:1])

    def _request_before(self, at: int) -> int | None:
        """Remembers the last answer, since thousands of steps can lie in one exchange."""
        request, known = self._exchange
        if not (request or 0) < at <= known:
            self._exchange = (request := exchanges.request_before(self._history, at)), at
        return request

    def _newer_result(self, result: Part, whole: bool) -> Iterator[Item]:
        if not (result.call and (at := self._later.repeated(result.call, result.position))):
            return
        newer, key = self._step_of(at), effect_of(result.call).key
        yield from [newer] if whole else ()
        for part in () if whole else newer.parts:
            if part.role == "tool" and part.call and effect_of(part.call).key == key:
                yield from outcome(newer, part)
                yield from _changes(result, part)

    def _texts(self, at: int) -> list[Part]:
        return [part for part in self._step_of(at).parts if part.kind == "text" and part.position == at]

    def _opening(self, at: int) -> list[Passage]:
        return [opening(part) for part in self._texts(at)[:1] or self._step_of(at).parts[:1]]


def _changes(old: Part, new: Part) -> Iterator[Passage]:
    """The first few lines of a newer result that the older one lacks."""
    known, start, left = set(old.text[:MOST_CHARACTERS].split("\n")), 0, 4
    for line in new.text[:MOST_CHARACTERS].split("\n"):
        if line.strip() and line not in known:
            yield new.passage(start, start + min(len(line) + 1, 200))
            if not (left := left - 1):
                return
        start += len(line) + 1
