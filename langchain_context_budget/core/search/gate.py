"""Decides whether a user message refers to something that was left out, and so deserves a lookup."""

import re
from itertools import chain
from math import log

import numpy as np
from numpy.typing import NDArray

from langchain_context_budget.core.conversation.vocabulary import ASKS
from langchain_context_budget.core.search.ranking import QUERY_CHARACTERS, Ranking
from langchain_context_budget.core.search.terms import NAME, UNSPACED, terms_of

# Coverage is the share of a message's terms, weighed by rarity, that one left-out passage holds. A message
# of several sentences shares some words with the past by chance, so each sentence raises what it needs.
COVERAGE, COVERAGE_A_SENTENCE, MOST_COVERAGE = 0.15, 0.22, 0.7
# The coverage that a question or order inside a longer message needs for a small lookup, and for a full one.
ASKING_COVERAGE, STRONG_COVERAGE = 0.35, 0.7
SMALL = 0.3
# The weight of a term that the history lacks. It is lower for character pairs, which often span two words.
UNKNOWN_WORD, UNKNOWN_PAIR = 0.5, 0.1
# Terms in over COMMON of the passages are ignored. A match must weigh LEAST_RARITY of a term that is unique.
COMMON, LEAST_RARITY = 0.3, 0.4
# There is no lookup if the message matches visible text this many times better than left-out text.
IN_HAND = 1.8
# An identifier in at most RARE_NAME passages is a match. So is an embedding STANDOUT sigmas above the mean.
RARE_NAME, STANDOUT = 6, 4.5

# In a chat with notes, a message may have FEW_SENTENCES at most, and needs a term in at most RARE passages.
FEW_SENTENCES, RARE = 3, 2
# Not a date or a time, which many messages carry.
_IDENTIFIER = re.compile(r"[^\W\d][_\d]|[a-z][A-Z]|\w-\d|\d{5}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")


def share_deserved(message: str, ranking: Ranking, has_notes: bool) -> float:
    """The share of a full lookup to spend: 0, `SMALL` or 1."""
    matches, hidden = ranking.matches, ranking.scores > 0
    if not hidden.any():
        return 0
    unknown = np.where(matches.terms & UNSPACED, UNKNOWN_PAIR, UNKNOWN_WORD)
    weights = matches.idf * np.where(matches.frequency > 0, 1, unknown)
    weights[matches.frequency > max(COMMON * matches.size, RARE_NAME)] = 0

    def coverage(among: NDArray[np.bool_] | bool) -> float:
        held = matches.held(weights * among)[hidden].max()
        return float(held / (weights * among).sum()) if held > LEAST_RARITY * log(matches.size + 1) else 0

    # "Thanks." and "How about you?" say nothing to search for.
    sentences = {text: terms for text in _sentences(message) if len(terms := terms_of(text)) > 1}
    asking = [terms for text, terms in sentences.items() if ASKS.search(text)]
    asked = max(
        (coverage(np.isin(matches.terms, terms)) for terms in asking[:2] + asking[2:][-2:]), default=0
    )
    # A question and its follow-up are as plain as one sentence.
    is_plain = len(sentences) < 2 or len(sentences) == len(asking) == 2
    needed = min(COVERAGE + (0 if is_plain else COVERAGE_A_SENTENCE * (len(sentences) - 1)), MOST_COVERAGE)
    scores = matches.scores()
    in_hand = scores[~hidden].max(initial=0) > IN_HAND * scores[hidden].max()
    names = ((matches.terms & NAME) > 0) & (matches.frequency <= RARE_NAME)
    is_found = not in_hand and (
        coverage(True) > needed or asked > ASKING_COVERAGE or (ranking.standout or 0) > STANDOUT
    )
    if has_notes and not ((length := len(_sentences(message.strip()))) == 1 and asks(message)):
        # Notes are enough for small talk, so a question among other words has to name something rare.
        among = np.isin(matches.terms, [*chain(*asking)])
        is_found &= (
            length <= FEW_SENTENCES
            and asked > STRONG_COVERAGE
            and bool(matches.held((among & (matches.frequency <= RARE)).astype(float))[hidden].any())
        )
        names &= bool(_IDENTIFIER.search(message))
    if is_found:
        return 1 if is_plain or asked > STRONG_COVERAGE else SMALL
    return SMALL if matches.held(names.astype(float))[hidden].any() else 0


def asks(message: str) -> bool:
    """Whether it holds a question or an order."""
    return any(map(ASKS.search, _sentences(message)))


def _sentences(message: str) -> list[str]:
    ends = message if len(message) <= QUERY_CHARACTERS else f"{message[:500]}\n{message[-500:]}"
    return _SENTENCE_END.split(ends)
