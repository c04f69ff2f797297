"""Ranks passages with BM25. The index comes in blocks, so that a growing history reuses the old ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langchain_context_budget.core.search.terms import Numbers, Passages, terms_of, with_terms

Scores = NDArray[np.float64]

K1, B = 1.2, 0.6
MOST_QUERY_TERMS = 96


class Postings(NamedTuple):
    """Every occurrence of a term in a block of passages, sorted by term."""

    terms: Numbers
    owners: Numbers
    lengths: Numbers

    @classmethod
    def of(cls, texts: Sequence[Passages]) -> "Postings":
        firsts = np.cumsum([0, *(len(text.offsets) for text in texts)])
        terms = np.concatenate([np.empty(0, np.int64), *(text.terms for text in texts)])
        owners = np.concatenate(
            [terms[:0], *(t.owners + first for t, first in zip(texts, firsts, strict=False))]
        )
        order = np.argsort(terms)
        return cls(terms[order], owners[order], np.bincount(owners, minlength=firsts[-1]))


class Matches:
    """Which passages hold which terms of a query."""

    def __init__(self, blocks: Sequence[Postings], query: Sequence[int]) -> None:
        distinct = [*dict.fromkeys(query)]
        # A long message says what it wants at its start or its end.
        half = MOST_QUERY_TERMS // 2
        self.terms = wanted = np.array(distinct[:half] + distinct[half:][-half:], np.int64)
        lengths = np.concatenate([wanted[:0], *(block.lengths for block in blocks)])
        self.size, pairs, first = len(lengths), [wanted[:0]], 0
        for block in blocks:
            lows = block.terms.searchsorted(wanted)
            counts = block.terms.searchsorted(wanted, "right") - lows
            which = np.repeat(np.arange(len(wanted)), counts)
            found = np.arange(len(which)) + (lows - counts.cumsum() + counts)[which]
            pairs.append(which * self.size + block.owners[found] + first)
            first += len(block.lengths)
        held, times = np.unique(np.concatenate(pairs), return_counts=True)
        self._term, self._passage = np.divmod(held, max(self.size, 1))
        self.frequency = np.bincount(self._term, minlength=len(wanted))
        """How many passages hold each term."""
        self.idf = _idf(self.frequency, self.size)
        self._saturated = _saturated(times, lengths[self._passage] * self.size / max(lengths.sum(), 1))

    def scores(self) -> Scores:
        return np.bincount(self._passage, self.idf[self._term] * self._saturated, self.size).astype(float)

    def scores_of(self, groups: Numbers) -> Scores:
        """For each passage, the score of its group as one text, in which a passage holds a term once."""
        lengths = np.bincount(groups)
        held, times = np.unique(self._term * len(lengths) + groups[self._passage], return_counts=True)
        term, group = np.divmod(held, len(lengths))
        weights = _idf(np.bincount(term), len(lengths))[term] * _saturated(
            times, lengths[group] / lengths.mean()
        )
        return np.bincount(group, weights, len(lengths)).astype(float)[groups]

    def held(self, weights: Scores) -> Scores:
        """For each passage, the sum of the weights of the terms that it holds."""
        return np.bincount(self._passage, weights[self._term], self.size).astype(float)


def scores(texts: Sequence[str], query: str) -> list[float]:
    """Each text is taken whole."""
    block = Postings.of([with_terms(text, [(0, len(text))]) for text in texts])
    return list(Matches([block], terms_of(query)).scores().tolist())


def _idf(frequency: Numbers, size: int) -> Scores:
    return np.asarray(np.log(1 + (size - frequency + 0.5) / (frequency + 0.5)), float)


def _saturated(times: Numbers, relative_length: Scores) -> Scores:
    return times * (K1 + 1) / (times + K1 * (1 - B + B * relative_length))
