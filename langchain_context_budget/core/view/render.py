"""Applies a plan to the history."""

from dataclasses import dataclass, replace
from math import inf
from typing import cast

import numpy as np

from langchain_context_budget.core.conversation.fingerprints import fingerprint
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.conversation.server_state import is_compaction
from langchain_context_budget.core.conversation.steps import Cost, step_at, steps_from
from langchain_context_budget.core.digests import digest
from langchain_context_budget.core.estimator.message_features import features_of
from langchain_context_budget.core.request import Rules
from langchain_context_budget.core.state.plan import LAYOUT, Lookup, Plan
from langchain_context_budget.core.view.builder import ViewBuilder
from langchain_context_budget.core.view.cache import Progress, RenderCache
from langchain_context_budget.core.view.journal import Journal
from langchain_context_budget.core.view.view import View

# A history with over SURELY_OVER characters for each token of the budget cannot fit, so only every SAMPLE-th
# message is measured, if that gives LEAST_SAMPLES. SAMPLE is a prime, since calls and results alternate.
SAMPLE, LEAST_SAMPLES, SURELY_OVER = 13, 60, 16
# What a message costs beside its text.
FRAME_CHARACTERS = 30


@dataclass(frozen=True, slots=True)
class Renderer:
    """Turns one history, under any plan, into a view."""

    history: History
    rules: Rules
    recall: bool
    by_source: bool
    """Whether later middleware may treat a message by its role and name, as a redactor does."""
    cost: Cost

    def untouched(self) -> View:
        """The history as it is, broken or not."""
        view = View()
        for position, message in enumerate(self.history.since(0)):
            view.add(message, position, features_of(message, self.rules))
        view.recent_starts = [n for n, is_result in enumerate(view.is_result) if not is_result]
        return view

    def render(self, plan: Plan | None, budget: float = inf) -> View:
        """The view under a stored plan, or the whole history, mended, if that plan no longer holds."""
        return (plan and self._resume(plan)) or self._sampled(budget) or cast(View, self._resume(None))

    def _sampled(self, budget: float) -> View | None:
        """A history that is sure to be compacted is never sent, so its size is worked out from a sample."""
        messages = self.history.since(0)
        if len(messages) < SAMPLE * LEAST_SAMPLES:
            return None
        sizes = (
            np.array([len(m.content) if isinstance(m.content, str) else 0 for m in messages])
            + FRAME_CHARACTERS
        )
        if sizes.sum() < SURELY_OVER * budget or any(map(is_compaction, messages)):
            return None
        sample = [features_of(message, self.rules).vector for message in messages[::SAMPLE]]
        results = [role_of(message) == "tool" for message in messages]
        view = View(None, [*messages], [*range(len(messages))], [0] * len(messages), results)
        view.recent_starts = [n for n, is_result in enumerate(results) if not is_result]
        view.stacked = np.outer(sizes, np.sum(sample, axis=0) / sizes[::SAMPLE].sum())
        return view

    def apply(self, plan: Plan, journal: Journal | None = None) -> View:
        """The view under a new plan, which gains its check."""
        builder, check = self._planned(replace(plan, recall=self.recall, by_source=self.by_source), journal)
        builder.view.plan = replace(cast(Plan, builder.view.plan), check=check)
        return builder.finish(steps_from(self.history, builder.reached, self.cost))

    def with_lookup(self, plan: Plan, lookup: Lookup) -> View:
        plan = replace(plan, lookups=(*plan.lookups, lookup))
        return self.render(plan) if lookup.before >= plan.end else self.apply(plan)

    def _resume(self, plan: Plan | None) -> View | None:
        """Goes on from the cached view. None if the history is not the one that the plan was made for."""
        if not len(history := self.history):
            return None if plan else View()
        # Without a plan, threads are told apart by how they open. A clash costs only time.
        thread = replace(plan, lookups=()) if plan else history[0].id or digest(history[0].content)
        cache = RenderCache((self.rules, self.recall, self.by_source, thread), history)
        if progress := cache.resume(plan):
            builder = self._builder(progress)
        elif plan is None:
            builder = self._builder(Progress(View()))
        elif self._suits(plan) and (planned := self._planned(plan))[1] == plan.check:
            builder = planned[0]
        else:
            return None
        steps = steps_from(history, builder.reached, self.cost)
        # A new user message stays out of the cache, since a lookup may yet come before it, or an edit.
        last = [steps.pop()] if steps and steps[-1].role == "human" else []
        for step in steps:
            builder.show(step)
        cache.save(Progress(builder.view, builder.reached, builder.separator), builder.sent, builder.quoted)
        return builder.finish(last)

    def _suits(self, plan: Plan) -> bool:
        is_ours = (plan.layout, plan.recall, plan.by_source) == (LAYOUT, self.recall, self.by_source)
        return is_ours and plan.lines_up_with(self.history)

    def _builder(self, start: Progress, journal: Journal | None = None) -> ViewBuilder:
        length = (start.view.plan and start.view.plan.made_at) or len(self.history)
        return ViewBuilder(journal or Journal(self.history, length, self.cost), self.rules, start)

    def _planned(self, plan: Plan, journal: Journal | None = None) -> tuple[ViewBuilder, int]:
        """The builder at the plan's end, and a fingerprint of the messages that it has read."""
        builder = self._builder(Progress(View(plan)), journal)
        for position, form, spans in plan.kept:
            step = journal.step_at(position) if journal else step_at(self.history, position, self.cost)
            builder.show(step, form, spans)
        builder.reach(plan.end)
        # The last hidden message is checked too: deleting a hidden one may shift nothing that is shown.
        builder.sent += [plan.end - 1] if plan.end else []
        return builder, fingerprint(self.history.at(sorted({*builder.sent, *builder.quoted})))
