"""Meters every model call of a LangGraph agent and keeps it inside a token budget.

The layers share one package, since top-level modules named `middleware` or `adapters` would shadow users'.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_context_budget.adapters.delta_state import DeltaState as DeltaState
    from langchain_context_budget.adapters.telemetry.status import context_status as context_status
    from langchain_context_budget.adapters.telemetry.terminal import budget_bar as budget_bar
    from langchain_context_budget.core.budget.exceeded import BudgetExceededError as BudgetExceededError
    from langchain_context_budget.core.compaction.asked import request_compaction as request_compaction
    from langchain_context_budget.core.conversation.marks import pin as pin
    from langchain_context_budget.core.conversation.marks import tag as tag
    from langchain_context_budget.core.conversation.marks import trimmable as trimmable
    from langchain_context_budget.core.errors import ConfigurationError as ConfigurationError
    from langchain_context_budget.core.errors import ContextBudgetError as ContextBudgetError
    from langchain_context_budget.core.errors import InputError as InputError
    from langchain_context_budget.core.events import Event as Event
    from langchain_context_budget.core.spend.caps import SpendLimitError as SpendLimitError
    from langchain_context_budget.lab.check import assert_fits as assert_fits
    from langchain_context_budget.lab.compare import compare as compare
    from langchain_context_budget.lab.explain import explain as explain
    from langchain_context_budget.middleware.agent import ContextBudgetMiddleware as ContextBudgetMiddleware
    from langchain_context_budget.middleware.callback import ContextMeterCallback as ContextMeterCallback
    from langchain_context_budget.middleware.model import with_budget as with_budget
    from langchain_context_budget.middleware.openai_loop import ContextBudget as ContextBudget
    from langchain_context_budget.middleware.recall import recall_tool as recall_tool
    from langchain_context_budget.settings import Settings as Settings
    from langchain_context_budget.settings.per_run import Run as Run

# Names are imported on first use, so that the command line starts without LangGraph.
_HOMES = {
    "BudgetExceededError": "core.budget.exceeded",
    "ConfigurationError": "core.errors",
    "ContextBudget": "middleware.openai_loop",
    "ContextBudgetError": "core.errors",
    "ContextBudgetMiddleware": "middleware.agent",
    "ContextMeterCallback": "middleware.callback",
    "DeltaState": "adapters.delta_state",
    "Event": "core.events",
    "InputError": "core.errors",
    "Run": "settings.per_run",
    "Settings": "settings",
    "SpendLimitError": "core.spend.caps",
    "assert_fits": "lab.check",
    "budget_bar": "adapters.telemetry.terminal",
    "compare": "lab.compare",
    "context_status": "adapters.telemetry.status",
    "explain": "lab.explain",
    "pin": "core.conversation.marks",
    "recall_tool": "middleware.recall",
    "request_compaction": "core.compaction.asked",
    "tag": "core.conversation.marks",
    "trimmable": "core.conversation.marks",
    "with_budget": "middleware.model",
}

if not TYPE_CHECKING:
    # Hidden from type checkers, which would otherwise accept any name.
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
