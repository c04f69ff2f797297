"""Chooses how the journal shows each old step, by adding up what each form costs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from math import inf

from langchain_context_budget.core.compaction.journal.old_steps import Old
from langchain_context_budget.core.compaction.journal.words import unusual_first
from langchain_context_budget.core.conversation.entries import Entry
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.state.plan import Detail, Plan, ShownStep
from langchain_context_budget.core.view.builder import FEW_STEPS

# What is in force and what was just recalled may each take this share of all the room that there is.
IN_FORCE_SHARE, RECALLED_SHARE = 0.5, 0.4
# A recall is fresh for this many messages.
FRESH = 16
# However much instructions and recalls take, other entries get at least this share of the usual room.
LEAST_SHARE = 0.4
# Shares of the remaining room for each kind of entry. Room that one kind does not use goes to the next.
ALL_USER_WORDS, UNUSUAL_WORDS, LATEST_WORDS = 0.9, 0.6, 0.2
SHORT_ROWS, EXCHANGES, AGENT_WORDS, LONG_ROWS = 0.3, 0.4, 0.4, 0.5
# Rows and digests that outgrow their room fall back to this share of it, so that several compactions in a
# row leave the journal's beginning as it is, and the prompt cache keeps it.
FALL_BACK = 0.5
MOST_BREAKS = 4
# A message of the journal costs this much beside its entries.
FRAME_TOKENS = 45
# After this many entries that do not fit, older entries are not tried.
MOST_MISFITS = 12
# No text has more characters to a token than this, so a longer one need not be counted to be refused.
MOST_CHARACTERS_A_TOKEN = 12

_RANK = {detail: n for n, detail in enumerate(Detail)}


class Choice:
    """One greedy pass. `room` is the aim, and `most` the limit for instructions and fresh recalls."""

    def __init__(self, old: Old, room: float, most: float, share: float) -> None:
        self._old, self._steps = old, set(old.compaction.old)
        self._details: dict[int, Detail] = {}
        self._real: set[Step] = set()
        self.tokens = FRAME_TOKENS * (1 + len(old.previous.breaks))
        self._limit = most
        self._take(old.beside_pins(), Detail.WHOLE, most)
        self._take(([entry] for entry in old.in_force), Detail.WHOLE, IN_FORCE_SHARE * most)
        self._take(([entry] for entry in self._fetched_again()), Detail.WHOLE, RECALLED_SHARE * most)
        exchanges = [[request, *reply] for request, reply in old.replies.items()]
        short = [[entry] for entry in old.results if not entry.is_long or entry.failed]
        # Calls with short results are mostly acts, which the agent must not repeat.
        self._take([[entry for [entry] in short]], Detail.ROW, SHORT_ROWS * most)
        self._most, self._limit = most, min(max(room, self.tokens + LEAST_SHARE * room), most)
        left, talk = self._limit - self.tokens, [entry for entry in old.entries if not entry.call]
        said, own = [e for e in talk if e.role == "human"], [e for e in reversed(talk) if e.role != "human"]
        talk_room = left
        if not self._take([said[::-1]], Detail.WHOLE, ALL_USER_WORDS * left):
            # Not all the user's words fit, so this is a long chat. Limit its talk, to leave room free.
            talk_room = share**2 * left
            self._take(unusual_first(said), Detail.WHOLE, UNUSUAL_WORDS * left)
            self._take(([entry] for entry in reversed(said)), Detail.WHOLE, LATEST_WORDS * talk_room)
        self._take(short, Detail.ROW, SHORT_ROWS * left, misfits=0)
        self._take_steps(exchanges, EXCHANGES * talk_room)
        # A closing reply is shown with its request or not at all.
        closing = {step for reply in old.replies.values() for step in reply}
        # Words that a note covers give way first. A late note on others would put old facts after newer ones.
        remarks = sorted(
            (e for e in own if e.step not in closing), key=lambda e: old.previous.has_notes_on(e.position)
        )
        self._take(([entry] for entry in remarks), Detail.WHOLE, AGENT_WORDS * left)
        self._take_newest([e for e in old.long if old.was(e) != Detail.FOLDED], Detail.ROW, LONG_ROWS * left)
        self._take(([entry] for entry in remarks), Detail.WHOLE, inf)
        self._take(short, Detail.ROW, inf, misfits=0)
        if self._take([talk[::-1]], Detail.WHOLE, inf):
            self._take_steps(exchanges, inf)
        self._take(
            ([entry] for entry in reversed(said) if len(entry.text) > left),
            Detail.ROW,
            LATEST_WORDS * talk_room,
        )
        self._take_digests()
        # Free room lets the agent work, so whole steps fill only a share of it.
        still_shown = takewhile(lambda step: step.position >= old.previous.end, reversed(old.compaction.old))
        self._take_steps(
            ([step] for step in still_shown),
            share * min(room, talk_room + room - left) - self.tokens,
            misfits=0,
        )

    def plan(self, base: Plan) -> Plan:
        letters = [Detail.FOLDED] * self._old.journal.length
        for position, detail in self._details.items():
            letters[position] = detail
        worded = {entry.position for entry in self._old.entries}
        for entry in self._old.results:
            # Details are stored as runs of letters, so a reply without text copies its result's letter.
            if (at := entry.step.position) not in worded:
                letters[at] = letters[at + 1]
        plan = replace(base, details="".join(letters)).plus(ShownStep(step.position) for step in self._real)
        previous = self._old.previous
        changed = (e.position for e in self._old.entries if self._detail(e) != self._old.was(e))
        same = min(next(changed, previous.end), previous.end) if previous.details else 0
        breaks = sorted(at for at in {*previous.breaks, previous.end} if 0 < at <= same)
        # A journal that lists nothing has no room for more messages, and nothing in them worth caching.
        return replace(plan, breaks=tuple(breaks) if self._details and len(breaks) <= MOST_BREAKS else ())

    def needing_notes(self, is_due: Callable[[Entry], bool]) -> Iterator[Entry]:
        """Newest first, the entries whose substance the request will not hold in any form."""
        old = self._old
        for entry in reversed(old.entries):
            if self._holds(entry, self._detail(entry)) or not is_due(entry):
                continue
            is_thrashing = old.copies.get(entry, [])[1:][-1:] == [entry]
            if (
                not entry.call
                or is_thrashing
                or not (old.is_stale(entry) or old.is_remarked(entry, self._is_whole))
            ):
                yield entry

    def gaps(self, leaving: Sequence[Entry], start: int, room: float) -> list[Entry]:
        """What else a note on these must cover from `start` on, since one with gaps reads as complete.

        That is the agent's own words, and the same tools' other results unless their digests pass `room`.
        """
        old, tools, known = self._old, {e.call["name"] for e in leaving if e.call}, set(leaving)
        between = (e for e in old.entries if start <= e.position < leaving[-1].position)
        held = [entry for entry in between if entry not in known and self.was_held(entry)]
        results = [
            e for e in held if e.call and e.call["name"] in tools and e.is_long and not old.is_stale(e)
        ]
        digests = [entry for entry in results if self._detail(entry) == Detail.DIGEST]
        are_small = sum(old.cost(entry, Detail.DIGEST) for entry in digests) <= room
        return [
            *(entry for entry in held if not entry.call and entry.role == "ai"),
            *(entry for entry in results if not self._holds(entry, self._detail(entry))),
            *(e for e in digests if are_small and self._holds(e, Detail.DIGEST)),
        ]

    def give_up(self, entries: Iterable[Entry]) -> None:
        """Lowers the digests among these to rows, now that a note covers them."""
        for entry in entries:
            if self._detail(entry) == Detail.DIGEST:
                self.tokens -= self._old.cost(entry, Detail.DIGEST) - self._old.cost(entry, Detail.ROW)
                self._details[entry.position] = Detail.ROW

    def keep(self, entries: Sequence[Entry], room: float) -> bool:
        """Shows the entries whole after all, if that takes no more than this."""
        self._limit = self._most
        return not any(entry.has_media for entry in entries) and self._take([entries], Detail.WHOLE, room)

    def was_held(self, entry: Entry) -> bool:
        return self._holds(entry, self._old.was(entry))

    def _holds(self, entry: Entry, detail: str) -> bool:
        if detail == Detail.DIGEST and entry in self._old.digests:
            return self._old.digests[entry][0].is_complete and len(self._old.copies[entry]) == 1
        return detail == Detail.WHOLE or (detail == Detail.ROW and not entry.is_long)

    def _is_whole(self, entry: Entry) -> bool:
        return self._detail(entry) == Detail.WHOLE

    def _detail(self, entry: Entry) -> Detail:
        is_real = entry.step in self._real or entry.step not in self._steps
        return Detail.WHOLE if is_real else self._details.get(entry.position, Detail.FOLDED)

    def _fetched_again(self) -> Iterator[Entry]:
        """What the agent has just recalled or read a second time. If hidden, it would be fetched again."""
        old = self._old
        since = min(old.previous.made_at or inf, old.journal.length - FRESH)
        for entry in takewhile(lambda entry: entry.position >= since, old.long):
            was_left_out = any(old.was(copy) != Detail.WHOLE for copy in old.copies[entry][:-1])
            if entry.call and (entry.call["name"] == RECALL_TOOL or was_left_out) and not old.is_stale(entry):
                yield entry

    def _raised(self, entries: Iterable[Entry], detail: Detail) -> Iterator[tuple[Entry, Detail]]:
        """What changes if these are shown in this detail, with what they need."""
        for entry in entries:
            wanted = [(entry, detail), *((need, Detail.ROW) for need in self._old.needs(entry))]
            yield from ((e, own) for e, own in wanted if _RANK[self._detail(e)] < _RANK[own])

    def _afford(self, changes: Iterable[tuple[Entry, Detail]], limit: float, extra: int = 0) -> bool:
        """Makes the changes if they fit the limit together. Counting stops as soon as they do not."""
        made, cost, left = dict[Entry, Detail](), self._old.cost, limit - self.tokens
        for entry, detail in changes:
            if _RANK[now := made.get(entry) or self._detail(entry)] < _RANK[detail]:
                if detail == Detail.WHOLE and len(entry.text) > MOST_CHARACTERS_A_TOKEN * max(left, 100):
                    return False
                made[entry] = detail
                if (extra := extra + cost(entry, detail) - cost(entry, now)) > left:
                    return False
        if extra > max(left, 0):
            return False
        self.tokens += extra
        self._details |= {entry.position: detail for entry, detail in made.items()}
        return True

    def _take(
        self, groups: Iterable[Sequence[Entry]], detail: Detail, room: float, misfits: int = MOST_MISFITS
    ) -> bool:
        """Raises each group that fits to this detail. Returns whether all did."""
        limit, missed = min(self.tokens + room, self._limit), 0
        for group in groups:
            if not self._afford(self._raised(group, detail), limit) and (missed := missed + 1) > misfits:
                break
        return not missed

    def _take_newest(self, entries: Sequence[Entry], detail: Detail, room: float) -> None:
        room = min(room, self._limit - self.tokens)
        if not self._take([entries], detail, room):
            self._take(([entry] for entry in entries), detail, FALL_BACK * room, misfits=0)

    def _take_digests(self) -> None:
        old, room = self._old, self._limit - self.tokens
        # Skip a digest that alone exceeds the room, so that it does not push out the others.
        digests = {e: own for e, own in old.digests.items() if own[2] + old.cost(e, Detail.DIGEST) <= room}
        headers = {digester: tokens for _, digester, tokens in digests.values()}
        self._limit -= (reserved := min(sum(headers.values()), room / 3))
        self._take_newest([*digests], Detail.DIGEST, inf)
        self._limit += reserved
        self.tokens += sum(
            headers[d] for d in {digests[e][1] for e in digests if self._detail(e) == Detail.DIGEST}
        )

    def _take_steps(self, groups: Iterable[Sequence[Step]], room: float, misfits: int = 2) -> None:
        """Keeps each group of steps that fits as real messages, outside the journal."""
        limit, old = min(self.tokens + room, self._limit), self._old
        for group in groups:
            new = [step for step in group if step in self._steps and step not in self._real]
            entries = old.journal.entries(new)
            # A few calls between a request and its reply get a row each. More share one journal message.
            work = old.journal.between(group[0].end, group[-1].position) if new else []
            rows = [*entries, *(old.journal.entries(work) if len(work) <= FEW_STEPS else ())]
            changes = (change for change in self._raised(rows, Detail.ROW) if change[0].step not in new)
            extra = sum(step.tokens for step in new) - sum(old.cost(e, self._detail(e)) for e in entries)
            if self._afford(changes, limit, extra + FRAME_TOKENS * bool(work)):
                self._real.update(new)
            elif (misfits := misfits - 1) < 0:
                return
