"""Keeps the bill whole where others spend inside a tool, and where a cap stops the run."""

from dataclasses import replace
from typing import Any, Self

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.types import Command

from langchain_context_budget.adapters.models.runs import calling_ledger
from langchain_context_budget.core.spend.caps import SpendLimitError
from langchain_context_budget.core.spend.ledger import Ledger, Tab
from langchain_context_budget.core.state.stamp import with_bill

# The message has no figures, since an operator's customers should not see its costs.
STOPPED = "I stopped here because the spending limit was reached."


def last_message(ledger: Ledger) -> AIMessage:
    """The reply with which a run ends cleanly."""
    return with_bill(AIMessage(STOPPED, response_metadata={"finish_reason": "spend_limit"}), ledger.issue())


class ToolSpending:
    """Entered around a tool, which may run a subagent. Set `result` inside, and return `billed()` after.

    What the tool spent is stored on its result, since the run may end or pause before the next reply.
    """

    def __init__(self, call: ToolCall, tab: Tab) -> None:
        """The tab has brought the agent's caps to the run, which may have been resumed at this tool."""
        self._call, self._ledger = call, tab.ledger
        self._before = self._ledger.spent
        self.result: Any = None

    def __enter__(self) -> Self:
        self._token = calling_ledger.set(self._ledger)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        calling_ledger.reset(self._token)
        # Raised from here, it would leave the call unanswered and the bill unsaved. The agent's next call
        # meets the same refusal.
        if stopped := isinstance(error, SpendLimitError):
            call = self._call
            self.result = ToolMessage(STOPPED, tool_call_id=call["id"], name=call["name"], status="error")
        return stopped

    def billed(self) -> Any:
        return self.result if self._ledger.spent == self._before else self._with_bill(self.result)

    def _with_bill(self, result: Any) -> Any:
        if isinstance(result, list):
            return [*map(self._with_bill, result)]
        if isinstance(result, Command) and isinstance(result.update, dict) and "messages" in result.update:
            messages = self._with_bill(result.update["messages"])
            return replace(result, update={**result.update, "messages": messages})
        if isinstance(result, ToolMessage) and result.tool_call_id == self._call["id"]:
            return with_bill(result, self._ledger.issue())
        return result
