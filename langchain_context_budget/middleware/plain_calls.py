"""Holds a run's caps over model calls that a tool makes with no budget of their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from langchain_core.tracers.context import register_configure_hook

from langchain_context_budget.core.spend.ledger import Tab
from langchain_context_budget.middleware.callback import ContextMeterCallback
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import RunningCall, enclosing


class _Capper(ContextMeterCallback):
    """Bills each such call, and refuses it if it would pass a cap."""

    raise_error = True

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner.settings)
        self._runner.sinks = runner.sinks

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        if not enclosing.get():
            super().on_chat_model_start(*args, **kwargs)

    def _prepare(self, running: RunningCall) -> None:
        try:
            running.prepare(reserves=True)
        except Exception as refusal:
            running.close(refusal)
            raise


_capper_for = lru_cache(maxsize=64)(_Capper)
_capper: ContextVar[_Capper | None] = ContextVar("context_budget_capper", default=None)
# A callback of the user's already bills these calls, and would report each one a second time.
register_configure_hook(_capper, inheritable=False, handle_class=ContextMeterCallback)


@contextmanager
def plain_calls_capped(runner: Runner, tab: Tab) -> Iterator[None]:
    token = _capper.set(_capper_for(runner) if tab.is_capped else None)
    try:
        yield
    finally:
        _capper.reset(token)
