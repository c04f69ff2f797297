"""The limits of a model that writes notes."""

from langchain_context_budget.core.budget.call_limits import CallLimits
from langchain_context_budget.core.budget.limits import Limits


class LimitSources(CallLimits):
    """`CallLimits`, under the names that the writer uses."""

    def limits(self) -> Limits:
        return self.current
