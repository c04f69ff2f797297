"""The steps of a call that change its request, each of which is reported."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_context_budget.core.budget.call_limits import CallLimits
from langchain_context_budget.core.budget.exact import ExactCounts
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.compaction.asked import Asked
from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.compactor import CompactionResult, Compactor
from langchain_context_budget.core.compaction.images import fewer_images
from langchain_context_budget.core.compaction.journal.notes import Notebook
from langchain_context_budget.core.compaction.policy import CompactionSettings, Writer
from langchain_context_budget.core.compaction.previous import Previous, previous_request
from langchain_context_budget.core.compaction.required import fit_required
from langchain_context_budget.core.compaction.working_size import WorkingSize, working_size
from langchain_context_budget.core.config import Config
from langchain_context_budget.core.conversation.steps import pinned
from langchain_context_budget.core.prompt.prompt import Prompt
from langchain_context_budget.core.reporter import Reporter
from langchain_context_budget.core.request import Request
from langchain_context_budget.core.search.lookup import look_up
from langchain_context_budget.core.state.plan import Plan
from langchain_context_budget.core.state.store import ThreadState
from langchain_context_budget.core.view.render import Renderer

MakeWriter = Callable[[Meter, Limits, Reporter, Request, Previous | None, Any], Writer]
"""Gives a policy the writer for a chat model, or for the agent's own if that is None."""


@dataclass
class Fitter:
    """Fits the request of one `Call` to the limits in force. An observer has none."""

    prompt: Prompt
    renderer: Renderer
    meter: Meter
    exact: ExactCounts
    limits: CallLimits
    config: Config
    state: ThreadState
    reporter: Reporter
    make_writer: MakeWriter
    notes: Plan
    """The stored plan's notes that are still valid, even if the plan itself is not."""

    def trim(self, measured: Measurement) -> Measurement:
        """Lets documents in the prompt give way."""
        if self.prompt.trim(measured, self.meter, self.limits.current):
            return self._recount(self.meter.measure(measured.view))
        return measured

    def compact(self, before: Measurement, reason: str, refused: Measurement | None = None) -> Measurement:
        result = self._compacted(before, self.config.compaction, refused, self.working_size(before).tokens)
        return self._report(before, result, reason)

    def working_size(self, measured: Measurement) -> WorkingSize:
        config, limits = self.config, self.limits.current
        fill = config.compaction.compact_to
        return working_size(config.compact_at, measured, limits, config.prices, self.state.totals, fill)

    def compact_as_asked(self, before: Measurement, asked: Asked) -> Measurement:
        """The request comes out smaller, with its lookup too, or else stays as it is."""
        settings, limits = self.config.compaction, self.limits.current
        settings = replace(settings, compact_to=asked.to or settings.compact_to, focus=asked.keep)
        result = self._compacted(before, settings, None, before.total, is_asked=True)
        if result.measured.total >= before.total and not before.exceeded_limit(limits):
            return self.look_up(before, may_compact=False)
        limits = replace(limits, input_limit=min(limits.budget, before.total))
        return self.look_up(self._report(before, result, "requested"), may_compact=False, limits=limits)

    def drop_images(self, refused: Measurement, limit: int | None) -> Measurement:
        return self._report(refused, fewer_images(self._candidates(), refused, limit), "refused")

    def look_up(self, measured: Measurement, may_compact: bool, limits: Limits | None = None) -> Measurement:
        """Puts left-out passages that match a new user message before it."""
        search = partial(
            look_up, self.renderer, self.meter, limits or self.limits.current, self.config.lookup
        )
        found = None if self.limits.is_set_aside else search(measured)
        if found and found.needs_room and may_compact:
            found = search(measured := self.compact(measured, "lookup"))
        if not found or not found.tokens:
            return measured
        self.reporter.lookup(found)
        return found.measured

    def _compacted(
        self,
        before: Measurement,
        settings: CompactionSettings,
        refused: Measurement | None,
        ceiling: float,
        is_asked: bool = False,
    ) -> CompactionResult:
        limits, request = self.limits.current, self.prompt.request(before.view)
        previous = None if refused else previous_request(request, before, self.meter, limits, self.state.last)
        writer = partial(self.make_writer, self.meter, limits, self.reporter, request, previous)
        candidates, plan = self._candidates(), before.view.plan
        notebook = Notebook(candidates, plan or self.notes, bool(plan), request.secrets[0])
        try:
            return Compactor(candidates, settings, notebook, writer, ceiling, is_asked).compact(
                before, self._recount
            )
        except BudgetExceededError:
            # What was learnt may be wrong, so only the settings or the server can refuse the call.
            self.limits.set_aside()
            if not (smallest := self._smallest(refused)):
                raise
            return CompactionResult(smallest, settings.policy.name)

    def _smallest(self, refused: Measurement | None) -> Measurement | None:
        """The pinned steps and the newest one, by the thread's calibration or else by a new thread's."""
        settings, limits = self.config.compaction, self.limits.current
        for _ in range(2):
            if not (candidates := self._candidates()).steps:
                break
            with suppress(BudgetExceededError):
                _, measured = fit_required(candidates, pinned(candidates.steps, settings.pin_first))
                if refused and measured.sample.vector.sum() >= refused.sample.vector.sum():
                    break
                if not (measured := self._recount(measured)).exceeded_limit(limits):
                    return measured
            self.meter.forget()
        return None

    def _candidates(self) -> Candidates:
        return Candidates(self.renderer, self.meter, self.limits.current)

    def _recount(self, measured: Measurement) -> Measurement:
        return self.exact.settle(measured, self.limits.current, True)

    def _report(self, before: Measurement, result: CompactionResult, reason: str) -> Measurement:
        length = len(self.prompt.history)
        self.reporter.compaction(before, result, self.limits.current, reason, length, self.state.last)
        return result.measured
