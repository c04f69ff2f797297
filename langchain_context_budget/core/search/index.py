"""The searchable form of a history. It is cached in blocks of messages, as numbers only."""

import threading
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from cachetools import LRUCache

from langchain_context_budget.core.conversation.exchanges import step_around
from langchain_context_budget.core.conversation.fingerprints import BLOCK, signature
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.marks import RECALL_KEY
from langchain_context_budget.core.conversation.parts import Part, Passage, calls_of, parts_of
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.search.bm25 import Matches, Postings
from langchain_context_budget.core.search.terms import Numbers, passages_of, terms_of

CACHED_BYTES = 128_000_000
# The bytes are meant for long threads, and the tiny blocks of short, finished ones must not take them all.
MOST_BLOCKS = 8_000

_T = TypeVar("_T")
_blocks: LRUCache[Hashable, tuple[Any, int]] = LRUCache(CACHED_BYTES, getsizeof=lambda entry: entry[1])
_lock = threading.Lock()


class Source(IntEnum):
    """What a passage is part of."""

    WORDS, ARGUMENT, RESULT = range(3)

    @classmethod
    def of(cls, part: Part) -> "Source":
        return cls.RESULT if part.role == "tool" else cls.ARGUMENT if part.call else cls.WORDS


class Corpus(NamedTuple):
    """Passages in the order of the history."""

    spans: Numbers
    """A row of position, slot, start and end for each."""
    sources: Numbers
    """A `Source` for each."""
    blocks: Sequence[Postings]

    def match(self, query: str) -> Matches:
        return Matches(self.blocks, terms_of(query))

    def steps(self) -> Numbers:
        """Each passage's step, by number. A call and its results are one."""
        begins = (np.diff(self.spans[:, 0], prepend=-1) > 0) & (self.sources != Source.RESULT)
        return np.cumsum(begins)


class Index:
    """The messages of a history before `end`. Each view of them is built when it is first asked for."""

    def __init__(self, history: History, end: int, whole: bool = False) -> None:
        """Unless it is `whole`, a huge text is searched only at its ends."""
        self.history, self._end, self._whole = history, end, whole
        self._steps: dict[int, Step] = {}

    @cached_property
    def everything(self) -> Corpus:
        blocks = [
            _cached((self._whole, key), partial(self._passages, key[0])) for key in self._signatures.items()
        ]
        rows = np.concatenate([np.empty((0, 5), np.int64), *(rows for rows, _ in blocks)])
        return Corpus(rows[:, :4], rows[:, 4], [postings for _, postings in blocks])

    def passage(self, span: Sequence[int]) -> Passage | None:
        """None in a message that is never sent, such as a result without a call."""
        position, slot, start, end = map(int, span)
        parts = (p for p in self.step_of(position).parts if (p.position, p.slot) == (position, slot))
        return next((part.passage(start, end) for part in parts), None)

    def step_of(self, position: int) -> Step:
        if position not in self._steps:
            self._steps[position] = step_around(self.history, position)
        return self._steps[position]

    def _passages(self, positions: range) -> tuple[tuple[Numbers, Postings], int]:
        parts = (
            p for at in positions if not is_recall(self.history, at) for p in parts_of(self.history[at], at)
        )
        found = {part: passages_of(part.text, self._whole) for part in parts if part.kind != "media"}
        rows = [(p.position, p.slot, *at, Source.of(p)) for p, own in found.items() for at in own.offsets]
        postings = Postings.of([*found.values()])
        size = 2 * postings.terms.nbytes + 48 * len(rows)
        return (np.array(rows, np.int64).reshape(-1, 5), postings), size

    @cached_property
    def _signatures(self) -> dict[range, int]:
        # The newest messages come in small blocks, since the last one is built again on every call.
        settled = max(self._end - 4, 0) // BLOCK * BLOCK
        starts = [*range(0, settled, BLOCK), *range(settled, self._end, BLOCK // 8), self._end]
        blocks = starmap(range, pairwise(starts))
        return {b: signature(self.history.at(b), ("name", "tool_calls")) for b in blocks}


def is_recall(history: History, position: int) -> bool:
    """Whether this is a call of the recall tool or its result, which only copies what is here already."""
    message = history[position]
    names = [call["name"] for call in calls_of(message)] if not message.content else []
    return (
        message.name == RECALL_TOOL or RECALL_KEY in message.response_metadata or set(names) == {RECALL_TOOL}
    )


def _cached(key: Hashable, build: Callable[[], tuple[_T, int]]) -> _T:
    with _lock:
        entry = _blocks.get(key)
    if entry is None:
        value, size = build()
        entry = value, min(max(1_000 + size, CACHED_BYTES // MOST_BLOCKS), CACHED_BYTES)
        with _lock:
            _blocks[key] = entry
    return cast(_T, entry[0])
