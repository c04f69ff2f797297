"""What a choice needs to know of the old steps: their entries, and what each form of each costs."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import accumulate, takewhile, tee

from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.journal.in_force import in_force, may_be_in_force
from langchain_context_budget.core.compaction.journal.words import is_taken_up
from langchain_context_budget.core.compaction.policy import Compaction
from langchain_context_budget.core.conversation.entries import Entry
from langchain_context_budget.core.conversation.exchanges import is_output
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.outcomes import SHORT_RESULT, ending
from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.results.digester import Digest
from langchain_context_budget.core.results.shapes import shape_of
from langchain_context_budget.core.search.corrections import Corrections
from langchain_context_budget.core.search.prerequisites import SHORT_REPLY
from langchain_context_budget.core.state.plan import Detail, Plan
from langchain_context_budget.core.view.journal import digesters_for

# Rows get about this much room each, which bounds how far back the steps are read.
ROW_TOKENS = 60
LEAST_ROWS, MOST_TURNS = 40, 1_000
# Talk is read back further in a larger room, by one message for so many tokens.
TALK_TOKENS = 8
# A digest is tried for this many characters of results for each token of room.
DIGESTED_CHARACTERS = 12
# This many short entries of each role are counted. Later ones are priced at the same tokens a character.
COUNTED = 40


class Old:
    """The old steps as entries, with what each form of each costs. It serves every try at one compaction."""

    def __init__(self, candidates: Candidates, compaction: Compaction, previous: Plan | None) -> None:
        self.journal, self.compaction, self.previous = candidates.journal, compaction, previous or Plan()
        self._steps, self._real = candidates.steps, {step.position for step in self.previous.kept}
        turns = [step for step in self._steps if step.role == "human" and not self._is_work(step)]
        self.said = "\n".join(step.text for step in (*turns[:1], *turns[1:][-MOST_TURNS:]))
        old = set(compaction.old)
        everything = self.journal.entries(self._near(old))
        self.entries = [entry for entry in everything if entry.step in old]
        self.in_force = [
            e
            for e in in_force(everything, compaction.in_force_tools, self.said, self.journal.later.effect)
            if e.step in old
        ]
        self._rates: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
        self.results = [entry for entry in reversed(self.entries) if entry.call]
        self.long = [entry for entry in self.results if entry.is_long and not entry.failed]
        alike: dict[str, list[Entry]] = {}
        self.copies: dict[Entry, list[Entry]] = {}
        """For each long result, all the results with the same text, in order."""
        for entry in everything:
            if entry.call and entry.is_long:
                # A recalled page's end depends on the room, so compare pages by their beginnings.
                key = entry.text[:SHORT_RESULT] if entry.call["name"] == RECALL_TOOL else entry.text
                self.copies[entry] = alike.setdefault(key, [])
                self.copies[entry].append(entry)
        self.needs = cache(self._needs)
        self.cost: Callable[[Entry, str], int] = cache(self._cost)

    def _near(self, old: set[Step]) -> list[Step]:
        """The steps that could get a row or better. The rest of a long history is folded unread."""
        previous, tools, near = self.previous, self.compaction.in_force_tools, []
        rows, owed = LEAST_ROWS + self.compaction.room // ROW_TOKENS, range(*previous.owed or (0, 0))
        left = {"talk": MOST_TURNS + self.compaction.room // TALK_TOKENS, "short": 2 * rows, "long": rows}
        for step in reversed(self._steps):
            at, last = step.position, vars(step.messages[-1])
            is_short = isinstance(last["content"], str) and len(last["content"]) <= SHORT_RESULT
            kind = (
                "talk"
                if len(step.messages) == 1
                else "short"
                if is_short or last.get("status") == "error"
                else "long"
            )
            was_shown = (
                at >= previous.end or at in self._real or previous.details[at : step.end].strip(Detail.FOLDED)
            )
            # A long result that has been folded stays so. What the last request showed may need notes.
            has_room = left[kind] > 0 and (
                was_shown or kind != "long" or (owed.start < step.end and at < owed.stop)
            )
            if step not in old or has_room or (was_shown and previous.id):
                left[kind] -= 1
            elif not any(may_be_in_force(call, tools, self.said) for call in calls_of(step.messages[0])):
                continue
            near.append(step)
        return near[::-1]

    def _is_work(self, step: Step) -> bool:
        return len(step.messages) > 1 or is_output(self.journal.history, step.position + (step.role == "ai"))

    def was(self, entry: Entry) -> str:
        """How the last request showed it."""
        is_real = entry.position >= self.previous.end or entry.step.position in self._real
        return Detail.WHOLE if is_real else self.previous.detail(entry.position)

    @cached_property
    def digests(self) -> dict[Entry, tuple[Digest, object, int]]:
        """Newest first, each with its digester and the cost of the header that it shares."""
        shown = (
            e for e in self.long if self.was(e) in (Detail.DIGEST, Detail.WHOLE) and not self.is_stale(e)
        )
        left = DIGESTED_CHARACTERS * max(self.compaction.room, 5_000)
        entries, sizes = tee(shown)
        totals = accumulate(min(len(entry.text), 20_000) for entry in sizes)
        near = [entry for entry, _ in zip(entries, takewhile(left.__gt__, totals), strict=False)]
        digesters, count = digesters_for(reversed(near)), cache(self.compaction.count)
        return {e: (d.digest(shape_of(e.text)), d, count(d.header)) for e in near if (d := digesters.get(e))}

    def is_stale(self, entry: Entry) -> bool:
        """Whether a later call changed what it read, or returned the very same."""
        is_copy = self.copies.get(entry, [entry])[-1] is not entry
        return is_copy or bool(entry.call and self.journal.later.changed(entry.call, entry.position))

    def _needs(self, entry: Entry) -> list[Entry]:
        """The entries to show with this one, so that it does not look unanswered or up to date."""
        journal = self.journal
        if entry.call:
            newer = journal.later.repeated(entry.call, entry.position)
            return (
                [e for e in journal.entries([journal.step_at(newer)]) if e.position == newer] if newer else []
            )
        if entry.step not in self.replies:
            # The agent's words lead up to its calls, which would seem open without their outcomes.
            return [own for own in journal.entries([entry.step]) if own.call and self._has_outcome(own)]
        # A short reply, such as "yes", makes no sense without what it answers.
        asked = (
            [journal.step_at(entry.position - 1)] if entry.position and len(entry.text) <= SHORT_REPLY else []
        )
        return [e for e in journal.entries([*asked, *self.replies[entry.step]]) if not e.call]

    def _has_outcome(self, result: Entry) -> bool:
        """Whether a row would say more of how the call ended than the count of folded calls does."""
        is_plain_read = result.is_long and result.call and not self.journal.later.effect(result.call).writes
        return not is_plain_read or result.failed or bool(ending(result.text, False))

    @cached_property
    def replies(self) -> dict[Step, list[Step]]:
        """Each request with its closing reply, if it has one. Newest first."""
        replies, reply, works = {}, list[Step](), False
        for step in reversed(self._steps):
            if self._is_work(step):
                works = True
            elif step.role == "human":
                replies[step], reply, works = reply, [], False
            elif step.role == "ai" and not (reply or works):
                reply = [step]
        return replies

    def beside_pins(self) -> Iterator[list[Entry]]:
        """What the pinned messages and the oldest recent one need, and the words that may correct a pin."""
        journal, corrections = self.journal, Corrections(self.journal.history)
        yield journal.entries([*self.compaction.pinned, *self.compaction.recent[:1]])
        for part in (part for step in self.compaction.pinned if step.role == "human" for part in step.parts):
            yield from (
                journal.entries([journal.step_at(own.part.position)])
                for own in corrections.of(part.passage())
            )

    def is_remarked(self, entry: Entry, shown: Callable[[Entry], bool]) -> bool:
        """Whether the agent's next words, which stay, say what it took from this result."""
        journal, at = self.journal, entry.step
        reply = journal.entries(journal.between(at.end, at.end + 1))
        before = journal.entries([journal.step_at(at.position - 1)]) if at.position else []
        known = "\n".join([self.said[-2_000:], *(e.text for e in before if e.call)])
        return is_taken_up(entry, [e for e in reply if e.call or shown(e)], known)

    def _cost(self, entry: Entry, detail: str) -> int:
        if detail == Detail.FOLDED:
            return 0
        digest = self.digests[entry][0] if detail == Detail.DIGEST else None
        text = self.journal.text(entry, detail, digest) if digest else self.journal.text(entry, detail)
        counted, tokens, characters = rate = self._rates[entry.role]
        if counted >= COUNTED and len(text) < 2 * SHORT_RESULT:
            return round(len(text) * tokens / characters)
        cost = self.compaction.count(text) + 1
        if len(text) < 2 * SHORT_RESULT:
            rate[:] = counted + 1, tokens + cost, characters + len(text)
        return cost
