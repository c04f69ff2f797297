"""Takes one recording through the engine, call by call, standing in for the server."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import BaseMessage, HumanMessage

from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.adapters.telemetry.sinks import Sinks
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.compaction.policy import Policy
from langchain_context_budget.core.events import CompactionEvent, Event, UsageEvent
from langchain_context_budget.core.request import Request, Usage
from langchain_context_budget.core.state.stamp import stamped
from langchain_context_budget.lab.compare.counter import RequestCount
from langchain_context_budget.lab.compare.evidence import Evidence
from langchain_context_budget.lab.compare.recording import Recording
from langchain_context_budget.lab.compare.retention import Material
from langchain_context_budget.lab.compare.setup import ORIGIN, Setup
from langchain_context_budget.lab.compare.stand_in import StandIn
from langchain_context_budget.lab.inputs.event_log import usage_in
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import RunningCall
from langchain_context_budget.settings import Settings


@dataclass
class RowTotals:
    """The sums of one policy at one window."""

    sums: Counter[str] = field(default_factory=Counter)
    cost: float = 0
    untrimmed_cost: float = 0
    """Of the same calls, so that a call that failed saves nothing."""
    notes_cost: float = 0
    """The part of `cost` that went on requests for notes."""
    seconds: float = 0
    refusal: str | None = None
    """Why the first call that could not be made to fit could not."""
    fallbacks: Counter[str] = field(default_factory=Counter)


class _Collector(Sinks):
    """Keeps a replay's events out of the user's logs, where they would pass for real calls."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.events: list[Event] = []

    def emit(self, event: Event, stream: object, span: object = None) -> None:
        self.events.append(event)


class _Server:
    """Counts, refuses what is over the budget, and caches the previous request."""

    def __init__(self, recording: Recording, budget: int) -> None:
        self._recording, self._budget = recording, budget
        self._previous: RequestCount | None = None
        self.seconds = 0.0

    def __call__(self, request: Request) -> tuple[Request, Usage]:
        count = self._count(request)
        if count.total > self._budget:
            raise ContextOverflowError(f"prompt is too long: {count.total} tokens > {self._budget} maximum")
        usage, self._previous = self._usage(count), count
        return request, usage

    def aside(self, request: Request) -> Usage:
        """A request for notes reads the cache, and leaves the agent's last request in it."""
        count = self._count(request)
        # Tools come first in a request, so one that lacks them shares nothing.
        return self._usage(count) if request.tools == self._recording.offered else _usage(count.total, 0)

    def _count(self, request: Request) -> RequestCount:
        started = time.perf_counter()
        count = self._recording.count(request)
        self.seconds += time.perf_counter() - started
        return count

    def _usage(self, count: RequestCount) -> Usage:
        return _usage(count.total, self._previous.shared_with(count) if self._previous else 0)


class Replay:
    """Replays one recording under any policy and window, and adds the figures to a row's totals."""

    def __init__(
        self, setup: Setup, recording: Recording, advance: Callable[[], object] = lambda: None
    ) -> None:
        self._setup, self._recording, self._advance = setup, recording, advance
        self._prices, self._target = setup.prices(recording.model), named_target(recording.model)
        self._retention, self._evidence = recording.retention(), Evidence()
        self.needs: dict[int, Material] = {}
        """Of every call from the first that any row had to trim or refuse."""

    def untrimmed(self, window: int, totals: RowTotals) -> None:
        recording, budget = self._recording, self._setup.limits(self._recording, window).budget
        for _, usage in _untrimmed(recording):
            fit = usage.input_tokens <= budget
            totals.sums.update(calls=1, fit=fit, sent=usage.input_tokens, cached=usage.cache_read_tokens)
            totals.cost += self._prices.bill(usage).total
        totals.untrimmed_cost = totals.cost
        if questions := recording.questions:
            for kind, end in (("unasked", recording.calls[-1]), ("asked", len(recording.messages))):
                totals.sums[kind] += self._evidence.answerable(questions, recording.untrimmed(end))

    def run(
        self, policy: Policy, window: int, totals: RowTotals, keep: Collection[int] = ()
    ) -> dict[int, Request]:
        """Returns the requests at the positions in `keep`."""
        setup, recording = self._setup, self._recording
        settings = setup.settings_for(recording, policy, window)
        collector, server = _Collector(settings), _Server(recording, setup.limits(recording, window).budget)
        runner, events, history = Runner(settings, collector), collector.events, list(recording.messages)
        kept, trimming, writer = {}, False, StandIn(recording, server.aside)
        for position, untrimmed in _untrimmed(recording):
            started, request = time.perf_counter(), Request([], [])
            try:
                with self._call(runner, history[:position], writer) as running:
                    request, usage = running.send(server)
                    history[position] = stamped(history[position], running.finish(history[position], usage))
            except BudgetExceededError as error:
                totals.refusal, trimming = totals.refusal or str(error), True
            else:
                totals.sums.update(fit=1, sent=usage.input_tokens, cached=usage.cache_read_tokens)
                totals.cost += self._prices.bill(usage).total
                totals.untrimmed_cost += self._prices.bill(untrimmed).total
                if position in keep:
                    kept[position] = request
            totals.seconds += time.perf_counter() - started
            if trimming := trimming or any(isinstance(event, CompactionEvent) for event in events):
                self.needs[position] = self._retention.needs[position]
                lost = self._retention.lost(position, request.messages)
                totals.sums.update(names_lost=len(lost.names), quotes_lost=len(lost.quotes))
            totals.sums["calls"] += 1
            while events:
                _note(events.pop(), setup, totals)
            self._advance()
        totals.seconds -= server.seconds
        totals.sums["stand_ins"] += writer.requests
        totals.sums["unasked"] += self._evidence.answerable(recording.questions, request)
        # Each question follows the same stamped history. These calls enter no figure but `asked`.
        for question in recording.questions:
            asked = [*history, HumanMessage(question.question)]
            with suppress(BudgetExceededError), self._call(runner, asked, writer) as running:
                totals.sums["asked"] += self._evidence.answerable([question], running.send(server)[0])
            self._advance()
        recording.counter.forget()
        return kept

    def _call(self, runner: Runner, history: list[BaseMessage], writer: StandIn) -> RunningCall:
        whole = Request(self._recording.system, history, self._recording.offered)
        return RunningCall(runner, whole, replace(self._target, ask=writer.ask), ORIGIN, aside=writer.append)


def _note(event: Event, setup: Setup, totals: RowTotals) -> None:
    if isinstance(event, CompactionEvent):
        totals.sums.update(compactions=1)
        totals.fallbacks.update([event.fallback.rpartition(":")[2]] if event.fallback else [])
    elif isinstance(event, UsageEvent) and event.purpose == "summary":
        usage = usage_in(event)
        totals.sums.update(sent=usage.input_tokens, cached=usage.cache_read_tokens)
        cost = setup.prices(event.model).bill(usage).total
        totals.cost, totals.notes_cost = totals.cost + cost, totals.notes_cost + cost


def _untrimmed(recording: Recording) -> Iterator[tuple[int, Usage]]:
    previous = 0
    for position, size in recording.sizes.items():
        yield position, _usage(size, min(previous, size))
        previous = size


def _usage(total: int, cached: int) -> Usage:
    # The replies are the recorded ones under every policy, so their cost is left out.
    return Usage(total, 0, cached, total - cached, prompt_tokens=total)
