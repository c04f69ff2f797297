"""Cuts texts to their head and tail so that they share an allowance fairly."""

import re
from collections.abc import Sequence
from itertools import accumulate, islice

from langchain_context_budget.core.conversation.headings import Headings
from langchain_context_budget.core.conversation.outcomes import line_around
from langchain_context_budget.core.conversation.parts import Part, Passage
from langchain_context_budget.core.conversation.vocabulary import ALARMS, FAILURE

# A cut result keeps at least this much of its head, which is enough to tell what it was.
LEAST_CHARACTERS = 48
HEAD_SHARE = 0.6
HEADING_REACH = 20_000
# How many error lines are kept from the middle of a result, and how many characters are searched for them.
MOST_ALARMS, ALARM_REACH = 5, 2_000_000
_ALARM = re.compile("|".join(f"{word}|{word.title()}|{word.upper()}" for word in ALARMS))


def fair_level(sizes: Sequence[int], allowance: float) -> float:
    """The cap at which the sizes sum to the allowance; what a small one does not need goes to the rest."""
    for n, size in enumerate(sorted(sizes)):
        level = allowance / (len(sizes) - n)
        if size > level:
            return max(level, 0)
        allowance -= size
    return float("inf")


def truncate_fairly(sizes: dict[Part, int], allowance: int) -> list[Passage]:
    """Passages of these parts, given with their tokens, that come to about the allowance."""
    texts = {part: size for part, size in sizes.items() if part.kind != "media"}
    reserved = min(sum(texts.values()), allowance // 2)
    passages = []
    for part, size in sizes.items():
        # Media cannot be cut, so blocks are kept in order while they leave the texts their half.
        if part.kind == "media" and size <= allowance - reserved:
            passages.append(part.passage())
            allowance -= size
    level = fair_level(list(texts.values()), allowance)
    for part, size in texts.items():
        passages += [part.passage()] if size <= level else head_and_tail(part, len(part.text) * level / size)
    return passages


def head_and_tail(part: Part, characters: float) -> list[Passage]:
    text = part.text
    head = max(int(characters * HEAD_SHARE), LEAST_CHARACTERS)
    tail = len(text) - max(int(characters) - head, 0)
    # Whole lines read better, unless they would waste much of the room.
    head = text.rfind("\n", max(head * 4 // 5, LEAST_CHARACTERS), head) + 1 or head
    tail = text.find("\n", tail, tail + (len(text) - tail) // 5) + 1 or tail
    # Without its own heading, the tail would seem to stand under the head's.
    above = Headings(text[max(tail - HEADING_REACH, 0) : tail + 1]) if tail < len(text) else Headings("")
    shift = max(tail - HEADING_REACH, 0)
    headings = [part.passage(shift + a, shift + b) for a, b in above.above(tail - shift)]
    alarms = [part.passage(*line) for line in _alarms(text, head, tail)] if part.role == "tool" else []
    # Errors in the middle are shown as far as they take no more than a quarter of the room.
    fitting = [
        line
        for line, n in zip(alarms, accumulate(p.end - p.start for p in alarms), strict=True)
        if 4 * n < characters
    ]
    head = max(head - sum(p.end - p.start for p in fitting), LEAST_CHARACTERS)
    return [part.passage(0, head), *fitting, *headings, part.passage(tail)]


def _alarms(text: str, start: int, end: int) -> list[tuple[int, int]]:
    found = islice(_ALARM.finditer(text, start, min(end, start + ALARM_REACH)), 200)
    lines = dict.fromkeys(line_around(text, *hit.span()) for hit in found)
    return [line for line in lines if FAILURE.search(text, *line)][:MOST_ALARMS]
