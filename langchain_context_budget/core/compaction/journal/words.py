"""Judges words without knowing their language: which are unusual, and whether a reply took up a result."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, pstdev

from langchain_context_budget.core.conversation.entries import Entry
from langchain_context_budget.core.conversation.labels import called
from langchain_context_budget.core.search.terms import UNSPACED_SCRIPTS, terms_of

# A term is rare if at most this many of the user's messages have it.
RARE = 3
# A message stands out if its share of rare terms is this many times the usual.
STANDS_OUT = 3
# Only so much of each text is read.
MOST_CHARACTERS = 20_000
# A reply stands in for notes if it repeats this many of a result's terms. Figures and ids count twice.
TAKEN_UP = 4
# Long words, figures, and pairs of characters in scripts without spaces.
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]{{2}}|\d[\d.,]*\d|\w{{4,}}")


def unusual_first(said: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Each message that stands out, with the later ones that share a rare term and so may correct it."""
    terms = {entry: set(terms_of(entry.text[:MOST_CHARACTERS])) for entry in said}
    times = Counter(term for own in terms.values() for term in own)
    rare = {entry: {term for term in own if times[term] <= RARE} for entry, own in terms.items()}
    scores = {entry: len(rare[entry]) / (len(own) + 2) for entry, own in terms.items()}
    usual = fmean(values := [*scores.values()] or [0])
    # Where every message has an id or a figure of its own, none could reach a multiple of the usual.
    least = min(STANDS_OUT * usual, usual + STANDS_OUT * pstdev(values))
    for entry in sorted(rare, key=lambda entry: (-scores[entry], -entry.position)):
        if scores[entry] <= least:
            return
        yield [
            entry,
            *(e for e in rare if e.position > entry.position and not rare[e].isdisjoint(rare[entry])),
        ]


def is_taken_up(result: Entry, reply: Sequence[Entry], known: str) -> bool:
    """Whether the reply says what the agent took from the result. "Let me open the next one" does not.

    `known` is text whose terms prove nothing, such as the task and the result before.
    """
    if not (words := " ".join(entry.text for entry in reply if entry.role == "ai" and not entry.call)):
        return False
    calls = (called(entry.call) for entry in (result, *reply) if entry.call)
    known = " ".join([known[:MOST_CHARACTERS], *calls]).lower()
    text, own = result.text[:MOST_CHARACTERS].lower(), set(_WORD.findall(words[:1_000].lower()))
    return sum(1 + (not word.isalpha()) for word in own if word not in known and word in text) >= TAKEN_UP
