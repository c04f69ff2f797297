"""The callback that meters a graph without touching it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Unpack
from uuid import UUID

from cachetools import LRUCache, TTLCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from langchain_context_budget.adapters.formats.langchain_requests import request_from_input
from langchain_context_budget.adapters.formats.usage import read_legacy_usage, service_tier_in
from langchain_context_budget.adapters.models.run_context import current_origin
from langchain_context_budget.adapters.models.targets import traced_target
from langchain_context_budget.adapters.models.wrappers import BUDGETED_TYPE
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.request import Origin
from langchain_context_budget.core.spend.caps import Caps
from langchain_context_budget.core.state.stamp import Stamp, Totals
from langchain_context_budget.core.state.store import ListStore, ThreadState
from langchain_context_budget.middleware.attempts import reply_in
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import RunningCall, enclosing
from langchain_context_budget.settings import Options, Settings, settings_from

KEPT_SESSIONS = 4_096
KEPT_NODES = 64


class _Numbered(ListStore):
    """One node's stamps, under the step number and the totals of the whole session."""

    def __init__(self, node: ListStore, step: int, totals: Totals, bill: Totals) -> None:
        super().__init__(node.entries)
        self._step, self._totals, self._bill = step, totals, bill

    def bills(self) -> list[Totals]:
        return [self._bill]

    def load(self, model: str, basis: str) -> ThreadState:
        return replace(super().load(model, basis), step=self._step, totals=self._totals)


class Tally:
    """What the callback remembers of a session, since it cannot stamp replies.

    Steps and totals are the session's. Calibration is by node, as each may hold its own conversation.
    """

    def __init__(self) -> None:
        # Reentrant, because `on_event` runs under it and may call a model.
        self.lock = threading.RLock()
        self.totals = self._bill = Totals()
        self._steps = 0
        self._stores: LRUCache[str | None, ListStore] = LRUCache(KEPT_NODES)

    def next_call(self, node: str | None) -> ListStore:
        """Takes the next step number at once, so that parallel calls never share one."""
        with self.lock:
            self._steps += 1
            return _Numbered(
                self._stores.setdefault(node, ListStore()), self._steps - 1, self.totals, self._bill
            )

    def record(self, node: str | None, stamp: Stamp) -> None:
        with self.lock:
            self.totals, self._bill = stamp.totals, max(self._bill, stamp.bill or stamp.totals)
            self._stores.setdefault(node, ListStore()).record(stamp)


class Tallies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tallies: LRUCache[str, Tally] = LRUCache(KEPT_SESSIONS)

    def of(self, origin: Origin) -> Tally:
        """Without a thread id, a session is one run of the graph."""
        with self._lock:
            return self._tallies.setdefault(origin.session_id or origin.trace_id, Tally())


# A run that is killed or dropped never reports its end.
OPEN_CALLS = 1_024
OPEN_SECONDS = 3_600


class _Open(NamedTuple):
    running: RunningCall
    tally: Tally
    node: str | None
    budgeted: RunningCall | None
    """The call that this one is within, which bills it."""


class ContextMeterCallback(BaseCallbackHandler):
    """Meters every chat model call of the runs that it is given to, and changes none.

    Beside the middleware or `with_budget`, it reports their calls too, but adds them to no bill.

    Takes `Settings`, or its fields as keywords. One serves any number of threads and runs at once.
    """

    def __init__(self, settings: Settings | None = None, /, **options: Unpack[Options]) -> None:
        if options.get("mode") == "enforce":
            raise ConfigurationError(
                "A callback cannot change a request, so it cannot enforce a budget. Use "
                "ContextBudgetMiddleware or with_budget for that, or leave out mode."
            )
        for name in options.keys() & {*Caps._fields, "per_run"}:
            raise ConfigurationError(
                f"A callback only watches, so it takes no {name}. Give that to ContextBudgetMiddleware or "
                "with_budget. The calls that the callback adds count towards their caps."
            )
        given = settings_from(settings, options)
        self.settings = given if given.mode == "off" else given.model_copy(update={"mode": "observe"})
        self._runner = Runner(self.settings)
        self._tallies = Tallies()
        self._open: TTLCache[UUID, _Open] = TTLCache(OPEN_CALLS, OPEN_SECONDS)
        self._lock = threading.Lock()

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        keywords = (kwargs.get("options") or {}) | (kwargs.get("invocation_params") or {})
        if self.settings.mode == "off" or keywords.get("_type") == BUDGETED_TYPE:
            return
        config = {"metadata": metadata}
        origin, budgeted = current_origin(config), enclosing.get()
        tab, tally = self._runner.tab(config, budgeted.ledger if budgeted else None), self._tallies.of(origin)
        tab.key, tab.is_paid = run_id, budgeted is not None
        target = traced_target(serialized or {}, metadata or {}, self.settings)
        target = replace(target, service_tier=service_tier_in(keywords))
        if not budgeted:
            self._runner.check_price(target.name, tab)
        # LangChain starts one run for each conversation of a batch.
        request = request_from_input(messages[0], keywords)
        sinks = self._runner.sinks.beside(budgeted.sinks) if budgeted else self._runner.sinks
        store = tally.next_call(origin.node)
        running = RunningCall(
            self._runner, request, target, origin, store, tab=tab, sinks=sinks, sees_requests=False
        )
        self._prepare(running)
        sinks.mark_run(run_id, running.events)
        with self._lock:
            self._open[run_id] = _Open(running, tally, origin.node, budgeted)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        reply = reply_in(response)

        def finish(call: _Open) -> None:
            usage = read_legacy_usage(reply, response.llm_output)
            # Reported under the lock too, so that the last event of parallel calls has the whole total.
            with call.tally.lock, call.running:
                call.tally.record(call.node, call.running.finish(reply, usage, call.tally.totals))

        self._end(run_id, finish)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, lambda call: call.running.close(error))

    def _prepare(self, running: RunningCall) -> None:
        running.prepare()

    def _end(self, run_id: UUID, end: Callable[[_Open], None]) -> None:
        with self._lock:
            call = self._open.pop(run_id, None)
        if call is None:
            return
        # Mark the run again, because a tracer that is called after us had not opened it when the call
        # started.
        call.running.sinks.mark_run(run_id, call.running.events)
        if call.budgeted:
            # Wait for the budget to bill this call, so that the event's run totals include it.
            call.budgeted.when_closed(lambda: end(call))
        else:
            end(call)
