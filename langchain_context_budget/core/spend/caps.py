"""The caps on spending, and the error for a call that would pass one."""

from math import inf
from typing import NamedTuple

from langchain_core.exceptions import ModelError

from langchain_context_budget.core.errors import ContextBudgetError, env_name


class Caps(NamedTuple):
    """Each under the name of its setting."""

    max_run_tokens: float = inf
    max_run_cost: float = inf
    max_session_cost: float = inf


class CapReading(NamedTuple):
    """Where spending stands against one cap, in that cap's unit."""

    cap: str
    limit: float
    spent: float
    requested: float

    def __str__(self) -> str:
        form = ",.0f" if self.cap == "max_run_tokens" else ",.6g"
        more = f", and the next call's input takes {self.requested:{form}}" if self.requested else ""
        return f"{self.spent:{form}} of {self.cap}={self.limit:{form}} is spent or in flight{more}"


class SpendLimitError(ContextBudgetError, ModelError):
    """A call was not sent, because its input would pass a cap.

    `cap` names the setting. `limit`, `spent` (calls in flight included) and `requested` are in its unit. As a
    `ModelError`, it is passed on by retry middleware, which would otherwise put its text in a reply.
    """

    def __init__(self, reading: CapReading) -> None:
        super().__init__(reading)
        self.cap, self.limit, self.spent, self.requested = reading

    def __str__(self) -> str:
        remedy = f"Raise {self.cap} where you set it (in code or as {env_name(self.cap)})"
        return f"{self.args[0]}, so the run is stopped. {remedy} to go on with this thread."
