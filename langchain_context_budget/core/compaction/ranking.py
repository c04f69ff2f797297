"""Takes the front of a policy's ranking that fits the room, whatever the ranking holds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.policy import Compaction, Selection
from langchain_context_budget.core.conversation.labels import HINT_CHARACTERS
from langchain_context_budget.core.conversation.outcomes import outcome
from langchain_context_budget.core.conversation.parts import Passage
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.search.prerequisites import Item, Prerequisites
from langchain_context_budget.core.state.plan import ShownStep

# The tokens of the marker at a gap, and of the framing and label of each message in a shortened step.
GAP_TOKENS, MESSAGE_TOKENS = 3, 16
# The plan is checkpointed, so a passage counts as at least this many tokens, however short it is.
LEAST_TOKENS = 12


class Ranked:
    """A ranking, read as far as the room reaches. Each item comes with its prerequisites."""

    def __init__(
        self, candidates: Candidates, compaction: Compaction, selection: Selection, room: float
    ) -> None:
        self._candidates, self._compaction, self._merge = candidates, compaction, selection.merge
        self._old, self._seen, self._spent = set(compaction.old), set[Item](), Counter[Step]()
        self._prerequisites = Prerequisites(candidates.renderer.history, candidates.journal.step_at, True)
        # What the pins and the recent steps need comes first, and may use the headroom too.
        self._needed = self._unseen([*compaction.pinned, *compaction.recent[:1]])
        self._groups: list[tuple[int, list[Item]]] = []
        self.tokens = self.needed = sum(map(self._cost, self._needed))
        for group in self._read(selection.keep):
            if (tokens := self.tokens + sum(map(self._cost, group))) > room:
                break
            self.tokens = tokens
            self._groups.append((tokens, group))

    def within(self, room: float) -> list[ShownStep]:
        groups = (group for tokens, group in self._groups if tokens <= room)
        return self._candidates.kept(chain(self._needed if room else (), *groups), self._merge)

    def _read(self, ranking: Iterable[object]) -> Iterator[list[Item]]:
        # A ranking may be endless.
        for item in islice(ranking, 100 * (len(self._old) + self._candidates.limits.budget)):
            if not isinstance(item, Step | Passage):
                raise TypeError("a policy yields steps and passages")
            own = item if isinstance(item, Step) else item.part.passage(item.start, item.end)
            if own not in self._seen and self._candidates.step_of(own) in self._old:
                yield self._unseen([own])

    def _unseen(self, items: Iterable[Item]) -> list[Item]:
        step_of = self._candidates.step_of
        needed = [need for item in items for need in self._prerequisites.of(item, corrected=True)]
        for step in dict.fromkeys(step_of(item) for item in needed if isinstance(item, Passage)):
            needed += [
                p
                for own in step.parts
                if (own.role, own.kind) == ("tool", "text")
                for p in outcome(step, own)
            ]
        new = [
            item for item in dict.fromkeys(needed) if item not in self._seen and step_of(item) in self._old
        ]
        self._seen.update(new)
        return new

    def _cost(self, item: Item) -> int:
        """What the item adds to that which is shown of its step already."""
        step, count = self._candidates.step_of(item), self._compaction.count
        cost = step.tokens + GAP_TOKENS
        if isinstance(item, Passage) and (item.part.kind != "media" or not item.end):
            part, start, end = item
            is_shown_anyway = part.kind == "argument" and len(part.text) <= HINT_CHARACTERS
            cost = (
                0
                if is_shown_anyway or start == end
                else max(count(part.text[start:end]) + GAP_TOKENS, LEAST_TOKENS)
            )
            if step not in self._spent:
                short = " ".join(
                    p.text for p in step.parts if p.kind == "argument" and len(p.text) <= HINT_CHARACTERS
                )
                cost += MESSAGE_TOKENS * len(step.messages) + count(short)
        cost = min(cost, step.tokens + GAP_TOKENS - self._spent[step])
        self._spent[step] += cost
        return cost
