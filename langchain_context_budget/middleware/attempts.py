"""Bills every request that a budgeted call sets off, and not only the one whose reply it returns.

Middleware further in may retry, fall back to another model or call one of its own. LangChain tells this
handler of each such request, so each is checked against the caps before it goes, and is on the bill after.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from langchain_context_budget.adapters.formats.usage import read_legacy_usage, read_usage
from langchain_context_budget.adapters.models.wrappers import BUDGETED_TYPE
from langchain_context_budget.adapters.providers.failures import times_read
from langchain_context_budget.core.call import Call
from langchain_context_budget.core.errors import ConfigurationError, env_name
from langchain_context_budget.core.events import UsageEvent
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.request import Request, Target, Usage
from langchain_context_budget.core.state.stamp import Totals
from langchain_context_budget.middleware.runner import Runner

watching: ContextVar["Attempts | None"] = ContextVar("context_budget_attempts", default=None)
register_configure_hook(watching, inheritable=False)


class UnpricedModelError(ConfigurationError, ModelError):
    """A call would count for nothing towards a cost cap. As a `ModelError`, it is not retried."""


@dataclass
class _Attempt:
    model: str
    tokens: int
    """An estimate of its input."""
    is_open: bool = True
    is_answered: bool = False
    usage: Usage | None = None
    """What the server reported."""
    reads: int = 1
    written: int = 0
    chunks: list[AIMessage] = field(default_factory=list)
    """Those of its stream that gave a count of the input."""

    @property
    def used(self) -> Usage:
        return self.usage or Usage(self.tokens * self.reads, self.written)


class Attempts(BaseCallbackHandler):
    """The requests of one call that are not billed yet."""

    raise_error = run_inline = True

    def __init__(self, runner: Runner, target: Target, sees_requests: bool) -> None:
        self._runner, self._target, self._sees_requests = runner, target, sees_requests
        self._unbilled: dict[UUID, _Attempt] = {}
        self._events_seen = 0
        self._sums: dict[Usage | None, Usage | None] = {}
        self.call: Call
        self.is_sending = False
        """False while the request is prepared, when the model calls are a policy's."""

    @property
    def has_answer(self) -> bool:
        return any(attempt.is_answered for attempt in self._unbilled.values())

    def prices(self, model: str) -> Prices:
        """Raises `UnpricedModelError`, and again for the rest of the run, since others may catch it."""
        tab = self.call.reporter.tab
        self._runner.check_price(model, tab)
        if unpriced := tab.ledger.unpriced:
            raise UnpricedModelError(
                f"A cost cap is set, but {unpriced!r} has no price. Give input_price and output_price, for "
                f"all models or under exactly that name in {env_name('models')}. For a free model, give 0."
            )
        return self._runner.config_for(model).prices

    def believed(self, usage: Usage | None) -> Usage | None:
        """A reply's usage, less what LangChain added up from a server that repeats it in every chunk."""
        return self._sums.get(usage, usage)

    def pay_for_count(self, request: Request, send: Callable[[], Usage | None]) -> Usage | None:
        """Makes a completion whose only use is the size that it reports."""
        reporter, prices, meter = self.call.reporter, self.prices(self._target.name), self.call.meter
        reporter.reserve(prices, tokens := meter.fixed_cost() + meter.cost(request.messages))
        try:
            usage = send()
        except Exception as error:
            if not times_read(error):
                reporter.release()
            raise
        reporter.usage(usage or Usage(tokens, 1), prices, reported=bool(usage), purpose="count")
        return usage

    def settle(self, kept: Sequence[Usage | None] = ()) -> list[str]:
        """Bills all but the replies with these usages, which the caller bills. Gives the model of each."""
        self._forget_notes()
        attempts, self._unbilled = [*self._unbilled.values()], {}
        models = []
        for usage in kept:
            # If no request has this usage, middleware has rebuilt the reply, and it belongs to the last
            # request.
            same = [attempt for attempt in attempts if attempt.usage == self.believed(usage)] or attempts
            models.append(same[-1].model if same else self._target.name)
            attempts = [attempt for attempt in attempts if attempt is not same[-1]]
        for attempt in attempts:
            if attempt.reads:
                self.call.reporter.usage(
                    attempt.used,
                    self._runner.config_for(attempt.model).prices,
                    reported=attempt.usage is not None,
                    purpose="discarded" if attempt.is_answered else "failed",
                    model=attempt.model,
                )
        return models

    def fail(self, error: BaseException | None) -> None:
        """Bills the requests that gave the call no reply."""
        reporter = self.call.reporter
        if not self._sees_requests:
            reporter.settle(times_read(error) if error else 1)
        elif self.is_sending:
            # A reservation that no request took up means that middleware further in failed before sending.
            reporter.unsettled = None
        reporter.settle()
        self.settle()

    def discard(self, reply: AIMessage) -> None:
        """Bills a reply that is of no use."""
        reporter, usage = self.call.reporter, read_usage(reply)
        if not self._sees_requests:
            used = usage or Usage(self.call.sent.total, self.call.meter.cost([reply]))
            reporter.usage(used, self.prices(self._target.name), reported=bool(usage), purpose="discarded")
        self.settle()
        reporter.release()

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if (kwargs.get("invocation_params") or {}).get("_type") == BUDGETED_TYPE:
            return
        reporter, model = self.call.reporter, self._model_named((metadata or {}).get("ls_model_name"))
        prices = self.prices(model)
        self._forget_notes()
        if self.is_sending:
            tokens = self.call.sent.total
        else:
            tokens = reporter.unsettled[0] if reporter.unsettled else self.call.meter.cost(messages[0])
        if self._unbilled or model != self._target.name or not reporter.unsettled:
            reporter.unsettled = None
            reporter.tab.reserve(Totals(tokens, cost=prices.most_for_input(tokens)), self._held())
        reporter.unsettled = None
        self._unbilled[run_id] = _Attempt(model, tokens)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        usage = getattr(getattr(chunk, "message", None), "usage_metadata", None)
        if usage and usage.get("input_tokens") and (attempt := self._unbilled.get(run_id)):
            attempt.chunks = [*attempt.chunks[:1], chunk.message]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if not (attempt := self._unbilled.get(run_id)):
            return
        reply = reply_in(response)
        usage = read_legacy_usage(reply, response.llm_output) or (read_usage(reply) if reply else None)
        counts = [chunk.usage_metadata["input_tokens"] for chunk in attempt.chunks if chunk.usage_metadata]
        if reply and len(counts) > 1 and counts[0] == counts[1]:
            last_given = reply.model_copy(update={"usage_metadata": attempt.chunks[-1].usage_metadata})
            self._sums[usage] = read_usage(last_given)
        attempt.is_open, attempt.is_answered, attempt.usage = False, True, self.believed(usage)
        attempt.written = self.call.meter.cost([reply]) if reply and not usage else 0
        # A chat model that wraps another reports the same reply again.
        *_, (last_id, last) = self._unbilled.items()
        if last is not attempt and last.is_answered and attempt.usage in (None, last.usage):
            attempt.usage = self._unbilled.pop(last_id).usage

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if attempt := self._unbilled.get(run_id):
            part = reply_in(kwargs["response"]) if kwargs.get("response") else None
            attempt.written = self.call.meter.cost([part]) if part and part.content else 0
            attempt.is_open, attempt.reads = False, max(times_read(error), bool(attempt.written))

    def _forget_notes(self) -> None:
        """The writer of notes bills the reply that it gets, which is the last one before its event."""
        events, seen = self.call.reporter.events, self._events_seen
        self._events_seen = len(events)
        for event in events[seen:]:
            answered = [key for key, attempt in self._unbilled.items() if attempt.is_answered]
            if answered and isinstance(event, UsageEvent) and event.purpose == "summary":
                del self._unbilled[answered[-1]]

    def _model_named(self, name: object) -> str:
        """The name under which the settings know the model that callbacks are told of by this one."""
        target = self._target
        if not isinstance(name, str) or name == target.name or name == target.traced_name():
            return target.name
        # A model that another model wraps is billed at the wrapper's price, unless it has its own.
        wrappers = [attempt.model for attempt in self._unbilled.values() if attempt.is_open]
        return wrappers[-1] if wrappers and not self._runner.has_price(name) else name

    def _held(self) -> Totals:
        held = Totals()
        for attempt in self._unbilled.values():
            used, prices = attempt.used, self._runner.config_for(attempt.model).prices
            held = held.plus(Totals(used.input_tokens, used.output_tokens, cost=prices.bill(used).total))
        return held


def reply_in(response: LLMResult) -> AIMessage | None:
    reply = next((getattr(g, "message", None) for choices in response.generations for g in choices), None)
    return reply if isinstance(reply, AIMessage) else None
