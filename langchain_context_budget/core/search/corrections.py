"""Finds the later words of the user that may revise earlier ones. It goes by rare terms, in any language."""

from collections import defaultdict
from functools import cached_property

from langchain_context_budget.core.conversation.exchanges import is_request
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import Passage, parts_of
from langchain_context_budget.core.search.terms import passages_of, terms_of

# A term is rare if at most this many of the user's passages have it.
RARE = 4
# Only this many of the newest messages are read.
MOST_MESSAGES = 1_000


class Corrections:
    """Serves one compaction or one lookup."""

    def __init__(self, history: History) -> None:
        self._history = history

    def of(self, said: Passage) -> list[Passage]:
        """The later passage that shares the most rare terms with this one, and the newest that shares any."""
        part, start, end = said
        if not is_request(self._history, part.position):
            return []
        found = (
            self._passages.get(term, ()) for term in set(terms_of(part.text[start : min(end, start + 2_000)]))
        )
        later = [p for own in found if len(own) <= RARE for p in own if p.part.position > part.position]
        later.sort(key=lambda passage: (-passage.part.position, -passage.start))
        return [*dict.fromkeys([max(later, key=later.count), later[0]])] if later else []

    @cached_property
    def _passages(self) -> dict[int, list[Passage]]:
        history, by_term = self._history, defaultdict(list)
        # The newest message is the question, or is shown in any case.
        for at in range(max(len(history) - MOST_MESSAGES, 0), len(history) - 1):
            for part in parts_of(history[at], at) if is_request(history, at) else ():
                offsets, terms, owners = passages_of(part.text, False)
                for term, owner in set(zip(terms.tolist(), owners.tolist(), strict=True)):
                    by_term[term].append(Passage(part, *offsets[owner]))
        return by_term
