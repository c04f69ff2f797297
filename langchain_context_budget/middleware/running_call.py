"""Takes one call through the engine: prepare, send, resend on overflow, report."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NoReturn, TypeVar

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.adapters.async_bridge import off_the_loop
from langchain_context_budget.adapters.formats.usage import read_usage, window_exhausted
from langchain_context_budget.adapters.models.run_context import (
    current_origin,
    stream_writer,
)
from langchain_context_budget.adapters.providers.overflow import read_overflow
from langchain_context_budget.core.call import Call
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.events import Event
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.request import Origin, Overflow, Request, Target, Usage
from langchain_context_budget.core.spend.caps import Caps, SpendLimitError
from langchain_context_budget.core.spend.ledger import Ledger, Tab
from langchain_context_budget.core.state.stamp import Stamp, Totals, stamped
from langchain_context_budget.core.state.store import ReplyStore, StampStore
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.spending import Watched, last_message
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
    ) -> None:
        """Without a `tab`, the call belongs to no run and no cap applies."""
        where = (origin or current_origin())._replace(labels={**runner.settings.labels})
        if take := intercept.get():
            take(runner, request, target, where)
        self._runner, self._model = runner, target.name
        self._tab = tab or Tab(Ledger(), Caps(), enforce=False)
        self._tab.ledger.open((store or ReplyStore(History(request.messages))).bills())
        self._outer = enclosing.get()
        self.watched = Watched()
        self._refused = False
        self._begin = partial(runner.call, request, target, where, store, aside)
        self._sinks, self._stream = runner.sinks, stream_writer()
        self._enforces = runner.settings.mode == "enforce"
        self._span = runner.sinks.open_span(target, where)
        self._call: Call | None = None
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
        if self._sinks.records:
            await off_the_loop(self._record)

    @property
    def events(self) -> Sequence[Event]:
        return self._call.reporter.events if self._call else []

    def close(self, error: BaseException | None = None) -> None:
        """For callers whose call does not begin and end in one block."""
        self._report(error)
        self._record()

    def prepare(self, overflow: Overflow | None = None) -> Request:
        """Callers that cannot send, and only watch, stop at this."""
        request = self._prepare(overflow)
        self._deliver()
        return request

    def send(self, send: Callable[[Request], _T]) -> _T:
        with self._enclosing():
            request = self._prepare(None)
            while True:
                self._admit()
                try:
                    with self._sinks.sending(self.events, self._span):
                        return send(request)
                except Exception as error:
                    request = self._prepare(self._overflow_in(error))

    async def asend(self, send: Callable[[Request], Awaitable[_T]]) -> _T:
        with self._enclosing():
            request = await off_the_loop(partial(self._prepare, None))
            while True:
                # Back on the loop, because that is where an async caller expects `on_event`.
                self._admit()
                try:
                    with self._sinks.sending(self.events, self._span):
                        return await send(request)
                except Exception as error:
                    request = await off_the_loop(partial(self._prepare, self._overflow_in(error)))

    def finish(
        self,
        reply: BaseMessage | None,
        usage: Usage | None = None,
        totals: Totals | None = None,
        later: Sequence[Usage] = (),
    ) -> Stamp:
        """The stamp for the reply. `usage` defaults to what the reply itself reports.

        `totals` are the session's, if other calls have added to them since this one began. `later` is the
        usage of further replies that will be billed with this one.
        """
        assert self._call
        if totals:
            self._call.reporter.totals = totals
        self._reply = reply
        exhausted = False
        if isinstance(reply, AIMessage):
            usage, exhausted = usage or read_usage(reply), window_exhausted(reply)
        self.watched.settle([*self._tab.receipts, usage, *later])
        return self._call.finish(reply, usage, exhausted=exhausted, whole=not self.left_early)

    def finish_turn(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The messages with their replies stamped. Middleware further in may have continued a paused turn."""
        assert self._call
        result, reporter = [*messages], self._call.reporter
        replies = {n: message for n, message in enumerate(messages) if isinstance(message, AIMessage)}
        first = min(replies, default=0)
        later = {n: usage for n, reply in replies.items() if n > first and (usage := read_usage(reply))}
        stamp = self.finish(replies.get(first), later=[*later.values()])
        if replies:
            result[first] = stamped(replies[first], stamp)
        for n, usage in later.items():
            reporter.usage(usage, self._prices, reported=True, purpose="continuation")
            result[n] = stamped(replies[n], stamp.continued(n - first, **reporter.spending()))
        return result

    def last_message(self, error: SpendLimitError) -> AIMessage:
        """Raises the error again, unless the run is to end cleanly."""
        if self._runner.settings.on_spend_limit == "raise":
            raise error
        return last_message(self._tab.ledger)

    @property
    def _prices(self) -> Prices:
        return self._runner.config_for(self._model).prices

    @contextmanager
    def _enclosing(self) -> Iterator[None]:
        token = enclosing.set(self)
        try:
            yield
        finally:
            enclosing.reset(token)

    def _admit(self) -> None:
        assert self._call
        try:
            self._call.reporter.reserve(self._prices)
        except SpendLimitError as error:
            self._refused = True
            self._call.reporter.refusal(error, self._delivered)
            raise
        self._deliver()

    def _prepare(self, overflow: Overflow | None) -> Request:
        # Begun here, not in the constructor, since finding the window may ask a server.
        self._call = self._call or self._begin()
        self._call.reporter.tab = self._tab
        self._sinks.make_folder()
        return self._call.on_overflow(overflow) if overflow else self._call.prepare()

    def _overflow_in(self, error: Exception) -> Overflow:
        """Raises the error again, unless a smaller request can answer it."""
        if not (self._enforces and (overflow := read_overflow(error))):
            raise error
        return overflow

    def _deliver(self) -> None:
        events = self.events[self._delivered :]
        self._delivered += len(events)
        for event in events:
            self._sinks.emit(event, self._stream, self._span)

    def _report(self, error: BaseException | None) -> None:
        self._tab.close()
        self.watched.settle(self._tab.receipts)
        if self._outer:
            self._outer._tab.paid_inside += self._tab.receipts
        self._deliver()
        if self._span:
            self._sinks.close_span(self._span, self._reply, error)

    def _record(self) -> None:
        sent = None if self._refused else self._call
        if self._sinks.records and sent and (finished := sent.finished(self._reply)):
            self._sinks.record(finished)
