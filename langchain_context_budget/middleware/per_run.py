"""Asks `per_run` once for each run, and keeps what is made of its answer."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar
from uuid import UUID

from cachetools import LRUCache

from langchain_context_budget.adapters.async_bridge import wait_for
from langchain_context_budget.adapters.models.run_context import current_config, current_run, current_runtime
from langchain_context_budget.settings.per_run import Run

_T = TypeVar("_T")

KEPT_RUNS = 1_024
# LangGraph changes these from one call of a run to the next.
_STEP_KEYS = ("__", "checkpoint_", "langgraph_")


class PerRun(Generic[_T]):
    """The operator's function, with what `make` made of its recent answers."""

    def __init__(self, function: Callable[[Run], Any], make: Callable[[Any], _T]) -> None:
        self._function, self._make = function, make
        self._made: LRUCache[object, tuple[_T, object]] = LRUCache(KEPT_RUNS)
        self._lock = threading.Lock()

    def current(self, config: Mapping[str, Any] | None) -> _T:
        config, runtime = current_config(config), current_runtime(config)
        context = runtime.context if runtime else None
        # One run may serve several tenants, each through a subgraph or a call with its own config.
        items = [*(config.get("configurable") or {}).items(), *(config.get("metadata") or {}).items()]
        given = [(name, value) for name, value in items if not str(name).startswith(_STEP_KEYS)]
        # Objects are compared by identity, since a tool may change a list in the config during the run.
        own = frozenset((name, _identity(value)) for name, value in given)
        key = current_run(config).id, id(context), own
        with self._lock:
            entry = self._made.get(key)
        if entry is None:
            made = self._make(wait_for(self._function(Run(config, context))))
            with self._lock:
                # The entry keeps the objects alive, so that the ids in its key cannot be reused.
                entry = self._made.setdefault(key, (made, (context, given)))
        return entry[0]


def _identity(value: object) -> object:
    return (type(value), value) if isinstance(value, str | int | float | UUID) else id(value)
