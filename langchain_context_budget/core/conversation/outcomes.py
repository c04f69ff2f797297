"""Finds the lines that say how a tool call ended."""

import re
import threading

from cachetools import FIFOCache, cached

from langchain_context_budget.core.conversation import vocabulary as words
from langchain_context_budget.core.conversation.parts import Part, Passage
from langchain_context_budget.core.conversation.steps import Step

# A result this short, such as an id or a confirmation, costs about as much as a description of it.
SHORT_RESULT = 280
OUTCOME_CHARACTERS = 200
# A long result says how it ended near one of its ends.
_EDGE = 1_000
_LIST = re.compile(r"\[\s*\{")
_OPENING = re.compile(rf"(?:{words.ENVELOPE}\n){{0,6}}")
_CLOSING = re.compile(rf"(?:\n{words.ENVELOPE}){{0,6}}\Z")


def has_failed(step: Step, position: int) -> bool:
    """Whether the message is marked as an error, as LangChain marks a call that raised or was rejected."""
    # Not `getattr`, which is slow on a pydantic model that lacks the field.
    return vars(step.messages[step.positions.index(position)]).get("status") == "error"


def outcome(step: Step, result: Part) -> list[Passage]:
    """A short result whole, else the lines that say how it ended, else an empty passage."""
    start, end = body_of(result.text)
    is_short = end - start <= SHORT_RESULT
    found = [(start, end)] if is_short else ending(result.text, has_failed(step, result.position))
    return [Passage(result, *offsets) for offsets in found or [(0, 0)]]


def body_of(text: str) -> tuple[int, int]:
    """Where a result begins and ends inside a harness's envelope."""
    start = opening.end() if (opening := _OPENING.match(text)) else 0
    closing = _CLOSING.search(text, max(start - 1, len(text) - 40)) if text[-1:] in ">0 \t\n" else None
    return start, max(closing.start(), start) if closing else len(text)


def reports_failure(text: str) -> bool:
    """Going by its opening and its last line."""
    ends = f"{text[:OUTCOME_CHARACTERS]}\n" + text[-OUTCOME_CHARACTERS:].rstrip().rpartition("\n")[2]
    if not (failure := _hints_at_failure(ends) and words.FAILURE.search(ends)):
        return False
    # In a long list, a record's own error says nothing of the call.
    is_in_a_record = failure.start() < OUTCOME_CHARACTERS and _LIST.search(ends, 0, failure.start())
    return not (is_in_a_record and len(text) > _EDGE)


@cached(FIFOCache(20_000), key=lambda text, failed: (hash(text), len(text), failed), lock=threading.Lock())
def ending(text: str, failed: bool) -> list[tuple[int, int]]:
    """The lines near either end that report a failure or a verdict."""
    start, end = body_of(text)
    tail, marks = max(end - _EDGE, start), []
    if _hints_at_failure(text[start : start + OUTCOME_CHARACTERS]):
        marks += [*words.FAILURE.finditer(text, start, start + OUTCOME_CHARACTERS)][:1]
    if _hints_at_failure(text[tail:]) and (failures := [*words.FAILURE.finditer(text, tail)]):
        # unittest ends in a count of failures, which does not say what failed.
        marks += failures[-2 if text.startswith("FAILED (", failures[-1].start()) else -1 :]
    marks += [*words.VERDICT.finditer(text, max(end - OUTCOME_CHARACTERS, start))][-1:]
    lines = [line_around(text, *mark.span()) for mark in marks]
    # An exit code alone says that the call failed, but not why.
    if len(marks) == 1 and marks[0].start() < start + 20 and words.EXIT_CODE.match(text, marks[0].start()):
        lines.append(line_around(text, end - 1, end - 1))
    return sorted({*lines, *([line_around(text, start, start + 1)] if failed else ())})


def _hints_at_failure(text: str) -> bool:
    text = text.lower()
    return "code>" in text or any(map(text.__contains__, words.FAILURE_HINTS))


def line_around(text: str, start: int, end: int) -> tuple[int, int]:
    earliest = max(start - OUTCOME_CHARACTERS // 2, 0)
    start = (
        text.rfind("\n", earliest, end - 1) + 1
        or (earliest and text.find(" ", earliest, start) + 1)
        or earliest
    )
    most = min(start + OUTCOME_CHARACTERS, len(text))
    return start, text.find("\n", end, most) + 1 or most
