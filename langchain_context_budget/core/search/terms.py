"""Turns a text into passages and their terms, as numbers that are the same in every process."""

import re
import threading
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache, cached
from numpy.typing import NDArray
from Stemmer import Stemmer
from xxhash import xxh3_64_intdigest

from langchain_context_budget.core.conversation.text import split

Numbers = NDArray[np.int64]

# Of a longer text only the two ends are read, so that one huge result does not set the time.
MOST_CHARACTERS = 200_000
CACHED_BYTES = 64_000_000

NAME, UNSPACED = 1, 2
"""Flags in a term's number: an identifier or figure, and two characters of a script without spaces."""

UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[^\W{UNSPACED_SCRIPTS}]+|[{UNSPACED_SCRIPTS}]+")
_ASCII_WORD = re.compile(r"\w+", re.ASCII)
_IS_UNSPACED, _IS_NAME = re.compile(f"[{UNSPACED_SCRIPTS}]"), re.compile(r"[\d_]|.[A-Z]")
_NAME_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been being but by can could d did do does for from
    had has have he her here hers him his how i if in into is it its just let ll m me my of ok okay on or our
    out please re s she so some such t than thank thanks that the their them then there these they this those
    to too up us ve very was we were what when where which while who whom whose why will with would yes you
    your""".split()  # noqa: SIM905
)
_stemmer, _stemming = Stemmer("english"), threading.Lock()


class Passages(NamedTuple):
    """A text's passages as offsets, and all their terms in order, each with the passage that it is in."""

    offsets: list[tuple[int, int]]
    terms: Numbers
    owners: Numbers


def terms_of(text: str) -> list[int]:
    # Text inside JSON spells its line breaks out, which would join an "n" to the next word.
    words = (_ASCII_WORD if text.isascii() else _WORD).findall(text.replace("\\n", " "))
    return [*chain.from_iterable(map(_terms_of_word, words))]


def with_terms(text: str, offsets: Iterable[tuple[int, int]]) -> Passages:
    offsets = list(offsets)
    found = [terms_of(text[start:end]) for start, end in offsets]
    owners = np.repeat(np.arange(len(found)), [len(own) for own in found])
    return Passages(offsets, np.fromiter(chain.from_iterable(found), np.int64), owners)


@cached(
    FIFOCache(CACHED_BYTES, getsizeof=lambda found: 600 + 2 * found.terms.nbytes + 120 * len(found.offsets)),
    key=lambda text, whole: (hash(text), len(text), whole and len(text) > MOST_CHARACTERS),
    lock=threading.Lock(),
)
def passages_of(text: str, whole: bool) -> Passages:
    half = MOST_CHARACTERS // 2
    ends = (
        [(0, len(text))]
        if whole or len(text) <= MOST_CHARACTERS
        else [(0, half), (len(text) - half, len(text))]
    )
    return with_terms(text, chain.from_iterable(split(text, *end) for end in ends))


@lru_cache(maxsize=65_536)
def _terms_of_word(word: str) -> tuple[int, ...]:
    if _IS_UNSPACED.match(word):
        return tuple(_number(word[n : n + 2], UNSPACED) for n in range(max(len(word) - 1, 1)))
    if word.lower() in _STOP_WORDS:
        return ()
    if len(word) <= 2 or not _IS_NAME.search(word):
        return (_stem(word),)
    # `get_order_id` is found by its whole name and by its words.
    parts = [part for part in _NAME_PARTS.findall(word[:80]) if len(part) > 2 and not word.isdigit()]
    return (_number(word.lower(), NAME), *(_number(p, NAME) if p.isdigit() else _stem(p) for p in parts))


def _stem(word: str) -> int:
    with _stemming:
        return _number(_stemmer.stemWord(word[:80].lower()), 0)


def _number(term: str, flags: int) -> int:
    return (xxh3_64_intdigest(term.encode()) >> 4) << 2 | flags
