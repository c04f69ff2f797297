"""Turns a choice of steps and passages into a plan, and measures the request that it gives."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf

from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.conversation.exchanges import is_output
from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.core.conversation.steps import Step, in_reach
from langchain_context_budget.core.digests import short_digest
from langchain_context_budget.core.search.prerequisites import Item
from langchain_context_budget.core.state.plan import Form, Plan, ShownStep, Span, joined
from langchain_context_budget.core.view.journal import Journal
from langchain_context_budget.core.view.render import Renderer

# When a draft is too large, its room shrinks by the excess and then by the next of these factors.
STEPS_DOWN = (0.99, 0.96, 0.85, 0.6, 0.3, 0.0)


class Candidates:
    """Reads the history once, and measures the request that each draft of a plan gives."""

    def __init__(self, renderer: Renderer, meter: Meter, limits: Limits) -> None:
        self.renderer, self.meter, self.limits = renderer, meter, limits
        self.journal = Journal(renderer.history, len(renderer.history), renderer.cost)
        self.steps = in_reach(self.journal.steps)

    def step_of(self, item: Item) -> Step:
        return self.journal.step_at(item.position if isinstance(item, Step) else item.part.position)

    def kept(self, items: Iterable[Item], merge: bool = False) -> list[ShownStep]:
        whole, spans = set(), defaultdict(list)
        for item in items:
            if isinstance(item, Step):
                whole.add(self.step_of(item))
            else:
                spans[self.step_of(item)].append(Span.of(item))
        return [
            *(ShownStep(step.position) for step in whole),
            *(self._partly(step, joined(own), merge) for step, own in spans.items() if step not in whole),
        ]

    def measure(self, draft: Plan, extends: Plan | None = None) -> Measurement:
        """A plan that `extends` another edits only the newest step, and so keeps the other's id."""
        kept, length = draft.kept, self.journal.length
        end = _start_of_run(kept, self.steps, length)
        # A newest step that is cut is still recent, and so are the whole steps before it.
        recent = min(end, _start_of_run(kept[:-1], self.steps[:-1], self.steps[-1].position))
        shown = tuple(step for step in kept if step.position < end)
        plan = replace(draft, kept=shown, end=end, recent=recent, details=draft.details[:end])
        if extends:
            plan = replace(plan, id=extends.id, made_at=extends.made_at)
        else:
            plan = replace(
                plan, id=short_digest((length, plan.steps(), plan.details, len(plan.notes))), made_at=length
            )
        return self.meter.measure(self.renderer.apply(plan, None if extends else self.journal))

    def fits(self, draft: Plan) -> bool:
        return not self.measure(draft).exceeded_limit(self.limits)

    def fit(
        self, draft: Callable[[float], Plan], room: float, least: Measurement, target: float = inf
    ) -> tuple[float, Measurement]:
        """Measures the draft, and shrinks `room` until it fits. `least` is the request for a room of 0."""
        for step_down in STEPS_DOWN:
            measured = self.measure(draft(room))
            excess = max(self._excess(measured), measured.total - target)
            if excess <= 0 or (not step_down and not measured.exceeded_limit(self.limits)):
                return room, measured
            room *= step_down * max(1 - excess / max(measured.total - least.total, 1), 0)
        return 0, least

    def _excess(self, measured: Measurement) -> int:
        limits, zones = self.limits, measured.zones(self.limits)
        over = [(zones.recent, limits.recent), (zones.historical, limits.historical)]
        return max(
            used - cap for used, cap in [(measured.total + measured.margin, limits.budget), *over] if cap
        )

    def _partly(self, step: Step, spans: tuple[Span, ...], merge: bool) -> ShownStep:
        history, at = self.renderer.history, step.position
        if merge and (calls_of(step.messages[0]) or is_output(history, at) or is_output(history, at + 1)):
            return ShownStep(at, Form.MERGED, spans)
        if spans == tuple(Span.of(part.passage()) for part in step.parts):
            return ShownStep(at)
        return ShownStep(at, Form.IN_PLACE, spans)


def _start_of_run(kept: Sequence[ShownStep], steps: Sequence[Step], end: int) -> int:
    """Where the unbroken run of whole steps that closes the request begins."""
    for shown, step in zip(reversed(kept), reversed(steps), strict=False):
        if shown != ShownStep(step.position):
            break
        end = step.position
    return end
