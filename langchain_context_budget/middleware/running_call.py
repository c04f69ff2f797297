"""Takes one call through the engine: prepare, send, resend if it did not fit, report."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_context_budget.adapters.async_bridge import off_the_loop
from langchain_context_budget.adapters.finished_call import finished_call
from langchain_context_budget.adapters.formats.usage import read_usage, window_exhausted
from langchain_context_budget.adapters.models.run_context import current_origin, stream_writer
from langchain_context_budget.adapters.models.runs import open_ledger
from langchain_context_budget.adapters.models.tuning import refuses_stream_options, tuned
from langchain_context_budget.adapters.providers.overflow import read_overflow
from langchain_context_budget.adapters.telemetry.sinks import Sinks
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.call import Call
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.events import Event
from langchain_context_budget.core.request import Origin, Overflow, Request, Target, Usage
from langchain_context_budget.core.spend.caps import Caps, SpendLimitError
from langchain_context_budget.core.spend.ledger import Ledger, Tab
from langchain_context_budget.core.state.stamp import Stamp, Totals, stamped
from langchain_context_budget.core.state.store import StampStore
from langchain_context_budget.middleware.attempts import Attempts, UnpricedModelError, watching
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.setbacks import as_error, may_be_cut, setback_in
from langchain_context_budget.middleware.spending import last_message
from langchain_context_budget.middleware.writer import Aside

_T = TypeVar("_T")

intercept: ContextVar[Callable[[Runner, Request, Target, Origin], NoReturn] | None] = ContextVar(
    "intercept", default=None
)
"""Set by `context-budget check`, which takes a call as it arrives and ends the run there."""
enclosing: ContextVar["RunningCall | None"] = ContextVar("enclosing", default=None)
"""The budgeted call that is preparing or sending."""


class RunningCall:
    """The I/O around one `Call`. Use it as a context manager, sync or async, around `send` and `finish`."""

    def __init__(
        self,
        runner: Runner,
        request: Request,
        target: Target,
        origin: Origin | None = None,
        store: StampStore | None = None,
        aside: Aside | None = None,
        tab: Tab | None = None,
        *,
        sinks: Sinks | None = None,
        sees_requests: bool = True,
    ) -> None:
        """Without a `tab`, the call belongs to no run and no cap applies.

        `sees_requests` says that it is sent through a LangChain model, whose callbacks tell of each request.
        """
        where = (origin or current_origin())._replace(labels={**runner.settings.labels})
        if take := intercept.get():
            take(runner, request, target, where)
        self._runner, self._target = runner, target
        self._tab = tab or Tab(Ledger(), Caps(), enforce=False)
        self.ledger = self._tab.ledger
        if not store:
            open_ledger(self.ledger, History(request.messages))
        elif not self._tab.is_paid:
            self.ledger.open(store.bills())
        self._attempts = attempts = Attempts(runner, target, sees_requests)
        if count := target.count:
            target = replace(target, count=lambda sent: count(sent, partial(attempts.pay_for_count, sent)))
        self._begin = partial(runner.call, request, target, where, store, aside)
        self.sinks, self._stream = sinks or runner.sinks, stream_writer()
        self._enforces = runner.settings.mode == "enforce"
        self._span = self.sinks.open_span(target, where)
        self._outer: RunningCall | None = None
        self._answered_by: RunningCall | None = None
        """A budgeted call within this one, such as a fallback's, that has billed its reply."""
        self._when_closed: list[Callable[[], None]] | None = []
        self._refused = self._dropped_stream_options = False
        self._call: Call | None = None
        self._request: Request | None = None
        self._reply: BaseMessage | None = None
        self._delivered = 0
        self.left_early = False
        """Set if the reader of a stream leaves before its end, where the usage would have come."""

    def __enter__(self) -> "RunningCall":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close(error)

    async def __aenter__(self) -> "RunningCall":
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._report(error)
        if self.sinks.records:
            await off_the_loop(self._record)

    @property
    def events(self) -> Sequence[Event]:
        return self._call.reporter.events if self._call else []

    def close(self, error: BaseException | None = None) -> None:
        """For callers whose call does not begin and end in one block."""
        self._report(error)
        self._record()

    def when_closed(self, then: Callable[[], None]) -> None:
        if self._when_closed is None:
            then()
        else:
            self._when_closed.append(then)

    def prepare(self, reserves: bool = False) -> Request:
        """Callers that cannot send, and only watch, stop at this. If it `reserves`, a cap can refuse it."""
        request, call = self._prepare(None), self._attempts.call
        if reserves:
            call.reporter.reserve(self._attempts.prices(self._target.name), call.sent.total)
        call.reporter.unsettled = call.sent.total, self._runner.config_for(self._target.name).prices
        self._deliver()
        return request

    def tuned(self, model: Any, request: Request, config: RunnableConfig | None = None) -> Any:
        """The model to send this request to, which may be a policy's."""
        call, settings = self._attempts.call, self._runner.settings
        if request is self._request:
            cap = call.output_cap(call.sent.total + call.sent.margin)
            return tuned(model, settings, config, output_cap=cap, extends=call.extends)
        return tuned(
            model, settings, config, output_cap=call.output_cap(call.limits.budget if call.limits else 0)
        )

    def send(
        self, send: Callable[[Request], _T], reply_in: Callable[[_T], AIMessage | None] | None = None
    ) -> _T:
        """`reply_in` finds the reply in what `send` returns, so that it can be checked."""
        with self._enclosing():
            request = self._prepare(None)
            while True:
                self._admit()
                try:
                    with self.sinks.sending(self.events, self._span):
                        result = send(request)
                except Exception as error:
                    request = self._prepare(overflow) if (overflow := self._overflow_in(error)) else request
                    continue
                if not (overflow := self._setback(reply_in(result) if reply_in else None)):
                    return result
                request = self._prepare(overflow)

    async def asend(
        self,
        send: Callable[[Request], Awaitable[_T]],
        reply_in: Callable[[_T], AIMessage | None] | None = None,
    ) -> _T:
        with self._enclosing():
            request = await off_the_loop(partial(self._prepare, None))
            while True:
                # Back on the loop, because that is where an async caller expects `on_event`.
                self._admit()
                try:
                    with self.sinks.sending(self.events, self._span):
                        result = await send(request)
                except Exception as error:
                    if overflow := self._overflow_in(error):
                        request = await off_the_loop(partial(self._prepare, overflow))
                    continue
                if not (overflow := await self._asetback(reply_in(result) if reply_in else None)):
                    return result
                request = await off_the_loop(partial(self._prepare, overflow))

    def check_stream(self, reply: AIMessage | None) -> None:
        """Raises where `send` would ask again, which is too late for a reply that its reader has seen."""
        if overflow := self._setback(reply):
            raise as_error(overflow)

    async def acheck_stream(self, reply: AIMessage | None) -> None:
        if overflow := await self._asetback(reply):
            raise as_error(overflow)

    def finish(
        self,
        reply: BaseMessage | None,
        usage: Usage | None = None,
        totals: Totals | None = None,
    ) -> Stamp:
        """The stamp for the reply. `usage` defaults to what the reply itself reports.

        `totals` are the session's, if other calls have added to them since this one began.
        """
        if totals:
            self._attempts.call.reporter.totals = totals
        usage = usage or (read_usage(reply) if isinstance(reply, AIMessage) else None)
        return self._finish(reply, usage, self._models_of([usage])[0])

    def finish_turn(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The messages with their replies stamped. Middleware further in may have continued a paused turn."""
        result, reporter = [*messages], self._attempts.call.reporter
        replies = {n: message for n, message in enumerate(messages) if isinstance(message, AIMessage)}
        first = min(replies, default=0)
        later = {n: usage for n, reply in replies.items() if n > first and (usage := read_usage(reply))}
        opening = read_usage(replies[first]) if replies else None
        model, *models = self._models_of([opening, *later.values()])
        stamp = self._finish(replies.get(first), opening, model)
        if replies:
            result[first] = stamped(replies[first], stamp)
        for (n, usage), model in zip(later.items(), models, strict=True):
            prices = self._runner.config_for(model).prices
            reporter.usage(
                self._attempts.believed(usage) or usage,
                prices,
                reported=True,
                purpose="continuation",
                model=model,
            )
            result[n] = stamped(replies[n], stamp.continued(n - first, **reporter.spending()))
        return result

    def last_message(self, error: SpendLimitError) -> AIMessage:
        """Raises the error again, unless the run is to end cleanly."""
        if self._runner.settings.on_spend_limit == "raise":
            raise error
        return last_message(self.ledger)

    @contextmanager
    def _enclosing(self) -> Iterator[None]:
        if (outer := enclosing.get()) and outer._attempts.is_sending:
            # This call reserves and bills the request that the outer one was about to send.
            self._outer = outer
            outer._attempts.call.reporter.release()
        tokens = enclosing.set(self), watching.set(self._attempts)
        try:
            yield
        finally:
            enclosing.reset(tokens[0])
            watching.reset(tokens[1])

    def _prepare(self, overflow: Overflow | None) -> Request:
        if self._call is None:
            # Begun here, not in the constructor, since finding the window may ask a server.
            self._call = self._attempts.call = self._begin()
            self._call.reporter.tab = self._tab
        self._attempts.is_sending = False
        self.sinks.make_folder()
        self._request = self._call.on_overflow(overflow) if overflow else self._call.prepare()
        return self._request

    def _admit(self) -> None:
        attempts, call = self._attempts, self._attempts.call
        call.reporter.settle()
        attempts.settle()
        call.reporter.reserve(attempts.prices(self._target.name), call.sent.total)
        attempts.is_sending = True
        self._deliver()

    def _overflow_in(self, error: Exception) -> Overflow | None:
        """Raises the error again, unless a smaller request can answer it. None if the same one can."""
        self._attempts.fail(error)
        if self._enforces and not self._dropped_stream_options and refuses_stream_options(error):
            self._dropped_stream_options = True
            return None
        if not (self._enforces and (overflow := read_overflow(error))):
            raise error
        return overflow

    def _setback(self, reply: AIMessage | None) -> Overflow | None:
        """What shows that the reply is of no use. Such a reply is billed here."""
        call = self._attempts.call
        if not (reply and self._enforces and (overflow := setback_in(reply, call, self._target))):
            return None
        self._attempts.discard(reply)
        return overflow

    async def _asetback(self, reply: AIMessage | None) -> Overflow | None:
        if reply and self._enforces and may_be_cut(reply, self._attempts.call, self._target):
            return await off_the_loop(partial(self._setback, reply))
        return self._setback(reply)

    def _models_of(self, usages: Sequence[Usage | None]) -> list[str]:
        """The model that gave each reply. Every other request is billed here."""
        if not (inner := self._answered_by) or self._attempts.has_answer:
            return self._attempts.settle(usages)
        self._attempts.settle()
        self._deliver()
        self._tab.is_paid, self.sinks = True, self.sinks.beside(inner.sinks)
        return [inner._target.name] * len(usages)

    def _finish(self, reply: BaseMessage | None, usage: Usage | None, model: str) -> Stamp:
        self._reply, usage = reply, self._attempts.believed(usage)
        if self._outer:
            self._outer._answered_by = self
        other = None if model == self._target.name else (model, self._runner.config_for(model).prices)
        exhausted = isinstance(reply, AIMessage) and window_exhausted(reply)
        return self._attempts.call.finish(
            reply, usage, exhausted=exhausted, whole=not self.left_early, other=other
        )

    def _deliver(self) -> None:
        events = self.events[self._delivered :]
        self._delivered += len(events)
        for event in events:
            self.sinks.emit(event, self._stream, self._span)
            if more := self._runner.more_sinks:
                more.emit(event, None)

    def _report(self, error: BaseException | None) -> None:
        if call := self._call:
            self._attempts.fail(error)
            self._refused = isinstance(error, SpendLimitError | UnpricedModelError)
            if error and (self._refused or isinstance(error, BudgetExceededError)):
                budget = call.limits.budget if call.limits else None
                call.reporter.refusal(error, self._delivered, call.needed, budget)
        self._tab.release(for_good=True)
        self._deliver()
        if self._span:
            self.sinks.close_span(self._span, self._reply, error)
        waiting, self._when_closed = self._when_closed or [], None
        for then in waiting:
            then()

    def _record(self) -> None:
        sent = None if self._refused else self._call
        if self.sinks.records and sent and (finished := finished_call(sent, self._reply)):
            self.sinks.record(finished)
