"""Ranks a history's passages against a query, for lookup and for the recall tool alike."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from langchain_context_budget.core.background import in_background
from langchain_context_budget.core.conversation.parts import parts_of
from langchain_context_budget.core.search.bm25 import Matches, Scores
from langchain_context_budget.core.search.index import Index, Source

# An answer tends to follow the passage that names its subject. So these shares of a passage's score are
# added to the two passages before it, to itself, and to the two after it.
LENT = (0.2, 0.3, 1.0, 0.6, 0.25)
# A query's words are often spread over a call and its result, so a passage gains from its step's score.
STEP_SHARE = 0.4
# What someone said sums up more than as many lines of a tool's output.
WORDS_WEIGHT = 1.4
EMBEDDINGS_SHARE = 0.5
# Only this many of the newest passages are embedded, which bounds the cost of a thread's first lookup.
MOST_EMBEDDED = 5_000
CACHED_BYTES = 128_000_000
QUERY_CHARACTERS = 2_000
# A model call waits for its lookup, and embeddings clients set no timeout of their own.
WAIT_SECONDS = 10
# After a timeout, lookups go without embeddings for this long, or until the late answer comes.
PAUSE_SECONDS = 60


class Embedder:
    """LangChain `Embeddings`, with a time limit and a bounded cache of vectors."""

    def __init__(self, embeddings: Any) -> None:
        self._embeddings = embeddings
        self._vectors: LRUCache[int, NDArray[np.float32]] = LRUCache(CACHED_BYTES, lambda v: 200 + v.nbytes)
        self._lock = threading.Lock()
        self._paused_until = 0.0

    def similarities(self, query: str, texts: Sequence[str]) -> Scores:
        """Raises TimeoutError. The work then goes on, so that a later lookup finds its vectors cached."""
        if time.monotonic() < self._paused_until:
            raise TimeoutError
        work = partial(copy_context().run, self._compare, query, texts)
        outcome: Future[Scores] = in_background(work, "context-budget-embeddings")
        try:
            return outcome.result(WAIT_SECONDS)
        except TimeoutError:
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            outcome.add_done_callback(lambda _: setattr(self, "_paused_until", 0.0))
            raise

    def _compare(self, query: str, texts: Sequence[str]) -> Scores:
        with self._lock:
            vectors = {text: self._vectors.get(hash(text)) for text in texts}
        if new := [text for text, vector in vectors.items() if vector is None]:
            made = dict(zip(new, map(_unit, self._embeddings.embed_documents(new)), strict=True))
            with self._lock:
                self._vectors.update({hash(text): vector for text, vector in made.items()})
            vectors |= made
        found = np.array([vectors[text] for text in texts]) @ _unit(self._embeddings.embed_query(query))
        return np.asarray(found, float)


@cached(LRUCache(8), key=id, lock=threading.Lock())
def embedder_for(embeddings: Any) -> Embedder | None:
    """One for each object, so that every model and the recall tool share its vectors."""
    return None if embeddings is None else Embedder(embeddings)


class Ranking(NamedTuple):
    """A score for each passage of `Index.everything`. Those that were not offered score 0."""

    scores: Scores
    matches: Matches
    standout: float | None = None
    """How far the most similar passage is above the rest, in standard deviations, if embeddings took part."""
    error: str | None = None


def rank(
    index: Index, query: str, offered: Callable[[Any], NDArray[np.bool_]], embedder: Embedder | None
) -> Ranking:
    """`offered` takes the passages' positions and says which of them may be chosen."""
    corpus = index.everything
    spans, matches = corpus.spans, corpus.match(query)
    own, standout, error = matches.scores(), None, None
    allowed = offered(spans[:, 0])
    if not allowed.any():
        return Ranking(own * 0, matches)
    # Squared, so that a run of weak matches does not add up to more than one good one.
    own = (own / (own[allowed].max() or 1)) ** 2
    if embedder:
        newest = np.flatnonzero(allowed)[-MOST_EMBEDDED:]
        try:
            similar = embedder.similarities(query[:QUERY_CHARACTERS], _texts(index, spans[newest].tolist()))
        except Exception as failure:
            error = type(failure).__name__
        else:
            above = np.maximum(similar - similar.mean(), 0)
            standout = float(above.max() / (similar.std() or 1))
            own *= 1 - EMBEDDINGS_SHARE
            own[newest] += EMBEDDINGS_SHARE * (above / (above.max() or 1)) ** 2
    of_step = matches.scores_of(corpus.steps())
    scores = np.convolve(own, LENT)[2:-2] + STEP_SHARE * of_step / (of_step[allowed].max() or 1)
    scores[corpus.sources == Source.WORDS] *= WORDS_WEIGHT
    return Ranking(scores * allowed, matches, standout, error)


def _texts(index: Index, spans: Sequence[Sequence[int]]) -> list[str]:
    positions = {span[0] for span in spans}
    texts = {(at, part.slot): part.text for at in positions for part in parts_of(index.history[at])}
    return [texts[position, slot][start:end] for position, slot, start, end in spans]


def _unit(vector: Sequence[float]) -> NDArray[np.float32]:
    array = np.asarray(vector, np.float32)
    if not np.isfinite(array).all():
        raise ValueError("an embedding is not finite")
    return array / np.float32(np.linalg.norm(array) or 1)
