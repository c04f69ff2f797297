"""The least that every request shows: the pinned steps and the newest one, cut only if they must be."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import accumulate

from langchain_core.messages import HumanMessage

from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.documents import truncate_documents_first
from langchain_context_budget.core.conversation.parts import Part, blocks_of, calls_of
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.errors import env_name
from langchain_context_budget.core.state.plan import Detail, Form, Plan, ShownStep
from langchain_context_budget.core.view.excerpts import digested

# A result that has to be cut anyway gives this share of its room to what came before it, so that one
# huge result does not blank the agent's memory.
MEMORY_SHARE = 0.35
# Pins that are cut anyway take only this share of their room, so that the cut lasts for some calls.
CUT_PINS_SHARE = 0.64
# What the journal takes for a stretch of steps when it only says what they held.
LEAST_JOURNAL_TOKENS = 140


class Cuttable:
    """Steps that share one allowance. With `digest`, a table or a log becomes a digest before any cut."""

    def __init__(self, steps: Sequence[Step], candidates: Candidates, digest: bool = False) -> None:
        self._candidates, meter = candidates, candidates.meter
        self._steps = [digested(step, candidates.renderer.recall) if digest else step for step in steps]
        self._digested = {
            own.position for own, step in zip(self._steps, steps, strict=True) if own is not step
        }
        self._sizes = {part: _size(step, part, meter) for step in self._steps for part in step.parts}
        self.tokens = sum(self._sizes.values())

    def within(self, allowance: float) -> list[ShownStep]:
        if allowance >= self.tokens and not self._digested:
            return self._candidates.kept(self._steps)
        # An empty passage shows a step all of whose parts are left out.
        present = [part.passage(0, 0) for part in self._sizes]
        empty = [step for step in self._steps if not step.parts]
        cut = truncate_documents_first(self._steps, self._sizes, int(allowance), self._candidates.meter.count)
        kept = self._candidates.kept([*empty, *present, *cut])
        return [k._replace(form=Form.DIGESTED) if k.position in self._digested else k for k in kept]

    def most(self, draft: Plan) -> float:
        """The largest allowance with which the draft fits."""
        candidates, limits = self._candidates, self._candidates.limits
        least = candidates.measure(draft.plus(self.within(0)))
        room = min(self.tokens, limits.budget)
        return candidates.fit(lambda allowance: draft.plus(self.within(allowance)), room, least)[0]


def fit_required(candidates: Candidates, pins: Sequence[Step]) -> tuple[Plan, Measurement]:
    """Leaves room to account for the steps in between, unless the required ones could then not be sent."""
    steps, limits = candidates.steps, candidates.limits
    pins = [step for step in pins if step is not steps[-1]]
    ends = [steps[0].position, *(step.end for step in pins)]
    gaps = sum(end < step.position for end, step in zip(ends, [*pins, steps[-1]], strict=True))
    (tighter := copy(candidates)).limits = replace(
        limits, input_limit=max(limits.budget - gaps * LEAST_JOURNAL_TOKENS, 1)
    )
    draft = Plan().plus(candidates.kept([*pins, steps[-1]]))
    if not (measured := candidates.measure(draft)).exceeded_limit(tighter.limits) or (
        gaps and candidates.fits(_folded(draft, candidates))
    ):
        return draft, measured
    with suppress(BudgetExceededError):
        return _cut(tighter, draft, pins)
    return _cut(candidates, draft, pins) if measured.exceeded_limit(limits) else (draft, measured)


def _folded(draft: Plan, candidates: Candidates) -> Plan:
    return replace(draft, details=Detail.FOLDED * candidates.journal.length)


def _cut(candidates: Candidates, draft: Plan, pins: Sequence[Step]) -> tuple[Plan, Measurement]:
    newest, limits = candidates.steps[-1], candidates.limits
    last = Cuttable([newest], candidates)
    if not candidates.fits(draft.plus(last.within(0))):
        if len(calls_of(newest.messages[0])) > 1 and (listed := _as_journal(candidates, pins, last)):
            return listed
        draft = _cut_pins(candidates, draft, Cuttable(pins, candidates), last)
    if (allowance := last.most(draft)) < last.tokens:
        last = Cuttable([newest], candidates, digest=True)
        allowance = last.most(draft)
    if allowance < last.tokens:
        # Older steps get their share, less the room that is free already, as under a recent zone.
        measured, wanted = candidates.measure(draft.plus(last.within(allowance))), allowance * MEMORY_SHARE
        older = accumulate(step.tokens for step in reversed(candidates.steps[:-1]) if step not in pins)
        needed = next((wanted for tokens in older if tokens > wanted), None) or sum(
            step.tokens for step in candidates.steps[:-1] if step not in pins
        )
        allowance -= max(needed - (limits.budget - measured.total - measured.margin), 0)
    if (measured := candidates.measure(cut := draft.plus(last.within(allowance)))).exceeded_limit(limits):
        measured = candidates.measure(cut := draft.plus(last.within(0)))
    return cut, measured


def _as_journal(
    candidates: Candidates, pins: Sequence[Step], last: Cuttable
) -> tuple[Plan, Measurement] | None:
    """Parallel calls may not fit even with empty results, and then the journal takes them.

    None if the pins have to be cut either way, and the calls then fit as they are.
    """
    draft = _folded(Plan().plus(candidates.kept(pins)), candidates)
    if not candidates.fits(draft):
        cut = Cuttable(pins, candidates)
        if candidates.fits(Plan().plus([*cut.within(0), *last.within(0)])):
            return None
        draft = _cut_pins(candidates, draft, cut, Cuttable([], candidates))
    return draft, candidates.measure(draft)


def _cut_pins(candidates: Candidates, draft: Plan, pins: Cuttable, last: Cuttable) -> Plan:
    least = draft.plus([*pins.within(0), *last.within(0)])
    if (measured := candidates.measure(least)).exceeded_limit(candidates.limits):
        raise _error(measured, candidates)
    # The newest step gets up to half of the room first.
    room = candidates.limits.budget - measured.total
    most = pins.most(least.plus(last.within(min(last.most(least), room // 2))))
    shorter = least.plus(pins.within(most if most >= pins.tokens else most * CUT_PINS_SHARE))
    return shorter if candidates.fits(shorter) else least


def _error(least: Measurement, candidates: Candidates) -> BudgetExceededError:
    limits = candidates.limits
    zone, zones = least.exceeded_limit(limits), least.zones(limits)
    if zone == "window":
        return BudgetExceededError(
            f"the pinned messages and the newest step need {least.total - least.fixed:,} tokens even "
            f"when cut short, beside {least.fixed:,} for the system prompt and tools and a margin of "
            f"{least.margin:,}, but {limits.explain()}. Pin fewer messages, bind fewer tools or "
            f"raise {env_name('window')}.{least.estimate_hint(limits)}"
        )
    what, need, cap = (
        ("the newest step needs", zones.recent, limits.recent)
        if zone == "recent_zone"
        else ("the pinned messages need", zones.historical, limits.historical)
    )
    return BudgetExceededError(
        f"{what} {need:,} tokens even when cut short, but {env_name(zone or '')} is {cap:,}. Raise it."
    )


def _size(step: Step, part: Part, meter: Meter) -> int:
    if part.kind != "media":
        return max(meter.count(part.text), 1)
    block = blocks_of(step.messages[step.positions.index(part.position)])[part.slot]
    return meter.cost([HumanMessage([block])])
