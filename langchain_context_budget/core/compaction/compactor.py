"""Makes a new plan. The policy only chooses; fit and validity are settled here."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.meter import RECENT_SHARE, Measurement
from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.directives import directives
from langchain_context_budget.core.compaction.journal.choice import Choice
from langchain_context_budget.core.compaction.journal.notes import Notebook, UselessNotesError
from langchain_context_budget.core.compaction.journal.old_steps import Old
from langchain_context_budget.core.compaction.policy import Compaction, CompactionSettings, Selection, Writer
from langchain_context_budget.core.compaction.ranking import Ranked
from langchain_context_budget.core.compaction.required import Cuttable, fit_required
from langchain_context_budget.core.conversation.steps import Step, pinned
from langchain_context_budget.core.errors import env_name
from langchain_context_budget.core.state.plan import Plan, ShownStep

FALLBACK = "excerpts"
# After a very large newest step, older ones still get this share of their usual fill.
BESIDE_NEWEST = 0.66
# Notes and instructions may exceed `compact_to` by STRETCH, but take at most MOST_SHARE of the free room.
MOST_SHARE, STRETCH = 0.8, 0.2
# A rendered journal may exceed its estimated size by this share before a smaller one is chosen.
TOLERANCE = 0.2
# An exact count can show that a compaction was too shallow; the next try starts from that count.
TRIES = 3


@dataclass(frozen=True, slots=True)
class CompactionResult:
    """The request under the new plan, and which policy chose it."""

    measured: Measurement
    policy: str
    fallback: str | None = None
    fallback_at: str | None = None


class _Base(NamedTuple):
    """A request with the pins and the recent steps, and the room that it leaves for older ones."""

    plan: Plan
    measured: Measurement
    recent: Sequence[Step]
    room: int
    most: float


@dataclass(frozen=True, slots=True)
class Compactor:
    """Fits the required steps, adds the recent ones, and lets the policy fill the room that is left."""

    candidates: Candidates
    settings: CompactionSettings
    notebook: Notebook
    writer: Callable[[Any], Writer]
    ceiling: float = inf
    """The size of which `compact_to` is a share, if that is less than the budget."""
    is_asked: bool = False

    def compact(
        self, measured: Measurement, recount: Callable[[Measurement], Measurement]
    ) -> CompactionResult:
        limits, previous = self.candidates.limits, measured.view.plan
        for _ in range(TRIES if self.candidates.steps else 0):
            result = self._replan(previous, slides=bool(previous and previous.slides and not self.is_asked))
            if not (measured := recount(result.measured)).exceeded_limit(limits):
                return replace(result, measured=measured)
        raise BudgetExceededError(
            f"the request needs {measured.total:,} tokens and a margin of {measured.margin:,} with nothing "
            f"left to trim, but {limits.explain()}. Shorten the system prompt or raise "
            f"{env_name('window')}.{measured.estimate_hint(limits)}"
        )

    def _replan(self, previous: Plan | None, slides: bool) -> CompactionResult:
        candidates, settings, notes = self.candidates, self.settings, self.notebook.notes
        pins, name = pinned(candidates.steps, settings.pin_first), settings.policy.name
        required, measured = fit_required(candidates, pins)
        if not (slides or self.is_asked) and (extended := self._extend(previous, required)):
            return CompactionResult(extended, name)
        # Notes stay with the plan even while there is no room to show them.
        base = self._add_recent(
            replace(required, slides=slides, notes=notes, hidden_notes=len(notes)), measured, pins
        )
        held = {kept.position for kept in base.plan.kept}
        if not (old := tuple(step for step in candidates.steps if step.position not in held)):
            return CompactionResult(base.measured, name)
        compaction = Compaction(
            old=old,
            recent=tuple(base.recent),
            pinned=tuple(pins),
            room=base.room,
            count=candidates.meter.count,
            summary="\n".join(note.text for note in notes) or None,
            summary_end=notes[-1].end if notes else 0,
            writer=self.writer,
            in_force_tools=settings.in_force_tools,
            focus=settings.focus,
        )
        error: Exception | None
        try:
            # A requested compaction never slides, since the next call would then undo it.
            if (selection := settings.policy.select(compaction)).slide and not (slides or self.is_asked):
                return self._replan(previous, slides=True)
            fill = self._journal if selection.journal or required.details else self._ranking
            measured, error = fill(base, compaction, selection, previous), self.notebook.error
        except Exception as failure:
            measured, error = self._journal(base, compaction, Selection(journal=True), previous), failure
        if error:
            # Only the class and the place are reported, since an error's text can quote the conversation.
            return CompactionResult(measured, FALLBACK, f"{name}:{type(error).__name__}", _place_of(error))
        return CompactionResult(measured, name)

    def _journal(
        self, base: _Base, compaction: Compaction, selection: Selection, previous: Plan | None
    ) -> Measurement:
        notebook, old = self.notebook, Old(self.candidates, compaction, previous)
        used = notebook.within(base.most)[1] + notebook.usual_tokens * bool(selection.writer)
        first = Choice(old, base.room - used, base.most - used, selection.share)
        if selection.writer:
            notebook.take(selection.writer, first, compaction.pinned, compaction.focus)
        total = min(first.tokens + notebook.within(base.most)[1], base.most)

        def draft(room: float) -> Plan:
            (hidden, tokens), choice = notebook.within(room), first
            if first.tokens + tokens > room:
                choice = Choice(old, room - tokens, room - tokens, selection.share)
                if selection.writer:
                    notebook.owe(choice)
            return replace(
                choice.plan(base.plan), notes=notebook.notes, hidden_notes=hidden, owed=notebook.owed
            )

        target = base.measured.total + max(base.room, total) * (1 + TOLERANCE)
        if (measured := self.candidates.fit(draft, total, base.measured, target)[1]) is base.measured:
            # No journal fits beside this step. The notes are paid for, and a later plan can show them.
            notes = notebook.notes
            return self.candidates.measure(
                replace(base.plan, notes=notes, hidden_notes=len(notes), owed=notebook.owed)
            )
        return measured

    def _ranking(
        self, base: _Base, compaction: Compaction, selection: Selection, _: Plan | None
    ) -> Measurement:
        plan, least = replace(base.plan, notes=(), hidden_notes=0), base.measured
        if summary := selection.summary:
            if not isinstance(summary, str) or compaction.count(summary) > compaction.room:
                raise UselessNotesError
            starts = (
                step.position for step in self.candidates.steps if step.position == selection.summary_end
            )
            end = next(starts, base.recent[0].position)
            plan = replace(plan, notes=(self.notebook.note(summary, 0, end, self.candidates.journal.length),))
            if (least := self.candidates.measure(plan)).exceeded_limit(self.candidates.limits):
                raise UselessNotesError
        target = base.measured.total + min(selection.share, 1) * compaction.room
        ranked = Ranked(self.candidates, compaction, selection, target - least.total)
        target = max(target, least.total + min(2 * ranked.needed, base.most))
        return self.candidates.fit(lambda room: plan.plus(ranked.within(room)), ranked.tokens, least, target)[
            1
        ]

    def _extend(self, previous: Plan | None, required: Plan) -> Measurement | None:
        """Where only the newest step is over its zone, cutting it is enough and the cache survives."""
        candidates, limits = self.candidates, self.candidates.limits
        if required.details or not required.kept[-1].form or limits.recent is None:
            return None
        before = previous or Plan()
        shown = [step for step in candidates.steps if step.position >= before.end]
        if not shown or any(
            n > min(limits.budget, self.ceiling) for n in accumulate(s.tokens for s in shown[:-1])
        ):
            return None
        draft = before.plus([*candidates.kept(shown), required.kept[-1]])
        # The server's count is shared out over a request, so the same cut can weigh more in this one.
        if candidates.measure(draft).exceeded_limit(limits) == "recent_zone":
            newest = Cuttable(shown[-1:], candidates, digest=True)
            draft = draft.plus(newest.within(newest.most(draft)))
        measured = candidates.measure(draft, previous)
        return None if measured.exceeded_limit(limits) else measured

    def _add_recent(self, required: Plan, measured: Measurement, pins: Sequence[Step]) -> _Base:
        """Adds what the provider acts on and the recent steps, and works out the room for the policy."""
        candidates, steps, limits = self.candidates, self.candidates.steps, self.candidates.limits
        if required.details:
            left = int(self.settings.compact_to * (limits.budget - measured.margin - measured.total))
            return _Base(required, measured, steps[-1:], left, left)
        free: float = min(
            limits.budget - measured.margin - measured.total, limits.historical or limits.budget
        )
        if acted_on := directives(candidates, [*pins, steps[-1]], free):
            count, measured = candidates.fit(
                lambda n: required.plus(acted_on[: int(n)]), len(acted_on), measured
            )
            required = required.plus(acted_on[: int(count)])
        fill = 1.0 if required.slides else self.settings.compact_to
        newest = _tokens_from(measured, steps[-1].position)
        most, held = limits.budget - measured.margin, measured.total - newest
        span = max(min(most, self.ceiling) - held, 1)
        free = min(most - measured.total, span)
        target = max(held + fill * span, measured.total + BESIDE_NEWEST * fill * free)
        # Zones shrink in step, or the recent one would leave the policy no room.
        zone_fill, older = fill * span / max(most - held, 1), held - measured.fixed
        historical = limits.historical and older + zone_fill * max(limits.historical - older, 0)
        if limits.recent is not None:
            share = zone_fill * limits.recent
        else:
            share = target - measured.fixed - historical if historical else RECENT_SHARE * (target - held)

        @cache
        def recent(room: float) -> Sequence[Step]:
            count = 1
            while count < len(steps) and (room := room - steps[-count - 1].tokens) >= 0:
                count += 1
            return steps[-count:]

        def draft(room: float) -> Plan:
            return required.plus(ShownStep(step.position) for step in recent(room)[:-1] if step not in pins)

        wanted = 0 if required.slides else min(share - newest, target - measured.total)
        taken, wider = candidates.fit(
            draft, wanted, candidates.measure(required) if required.notes else measured
        )
        room, hard = (
            target - wider.total,
            min(MOST_SHARE * free, (fill + STRETCH) * span) - (wider.total - measured.total),
        )
        if historical and limits.historical:
            before = wider.total - wider.fixed - _tokens_from(wider, recent(taken)[0].position)
            room, hard = min(room, historical - before), min(hard, MOST_SHARE * limits.historical - before)
        room = max(room, 0)
        return _Base(
            draft(taken), wider, recent(taken), int(room), room if self.is_asked else max(hard, room)
        )


def _tokens_from(measured: Measurement, position: int) -> int:
    return sum(measured.message_tokens[measured.view.positions.index(position) :])


def _place_of(error: Exception) -> str:
    """The deepest line that is the user's own, if there is one."""
    frames, package = traceback.extract_tb(error.__traceback__), str(Path(__file__).parents[2])
    own = [f for f in frames if not f.filename.startswith(package) and "site-packages" not in f.filename]
    frame = (own or frames)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}"
