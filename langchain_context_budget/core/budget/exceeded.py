"""The error for a request that cannot fit. It is apart from the others, which load without LangChain."""

from langchain_core.exceptions import ModelError

from langchain_context_budget.core.errors import ContextBudgetError


class BudgetExceededError(ContextBudgetError, ModelError):
    """A request cannot be made to fit.

    As a `ModelError`, it is passed on by retry middleware, which would otherwise end the run with its text as
    the reply. It is not a `ContextOverflowError`, because other middleware answers that with a retry.
    """
