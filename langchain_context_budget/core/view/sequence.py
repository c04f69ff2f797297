"""Appends messages to a view in an order that every provider accepts."""

from collections import Counter
from math import inf
from typing import cast

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.marks import quotes_user
from langchain_context_budget.core.conversation.parts import role_of, with_texts
from langchain_context_budget.core.conversation.server_state import is_compaction, without_split_calls
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.estimator.message_features import features_of
from langchain_context_budget.core.request import Rules
from langchain_context_budget.core.state.stamp import STAMP_KEY, plan_id_of
from langchain_context_budget.core.view.cache import Progress
from langchain_context_budget.core.view.excerpts import Texts


class MessageSequence:
    """A view that grows from left to right, by stored steps and by messages that we write."""

    def __init__(self, history: History, rules: Rules, start: Progress) -> None:
        self._history, self._rules, self._plan = history, rules, start.view.plan
        self.view = start.view
        self.sent: list[int] = []
        """The positions of the stored messages that have a place of their own."""
        self.reached = start.reached
        """The position after the last step that is laid out."""
        self.separator = start.separator
        """Set where the next message did not follow the last one in the history: the line to put between."""

    @property
    def last_role(self) -> str | None:
        return role_of(self.view.messages[-1]) if self.view.messages else None

    def send(self, step: Step, texts: Texts) -> None:
        self.sent += range(step.position, step.end)
        self.reached = step.end
        if step.repairs:
            self.view.repairs[step.position] = step.repairs.copy()
        recalled = []
        for n, (position, message) in enumerate(zip(step.positions, step.messages, strict=True)):
            if n == 0:
                message = self._current(message, step.position) if step.role == "ai" else message
                if self.separator or not self.view.messages:
                    self._join(message)
                if not self._plan or step.position >= self._plan.recent:
                    self.view.recent_starts.append(len(self.view.messages))
            if position in texts:
                message = with_texts(message, texts[position])
                self.view.shortened.add(position)
            if n and quotes_user(message):
                recalled.append(HumanMessage(message.content, name=message.name, id=f"{message.id}-words"))
                update = {"content": labels.SEE_NEXT_MESSAGE, "name": labels.RECALL_TOOL}
                message = message.model_copy(update=update)
            self._append(message, position)
        self.separator = labels.CONTINUED if step.repairs or recalled else None
        for message in recalled:
            self.write(message)

    def write(self, message: BaseMessage) -> None:
        self._join(message)
        self._append(message, None)

    def write_recall(self, start: int, end: int, text: str, key: str, name: str | None = None) -> None:
        """A call of the recall tool that the model never made, with this text as its result."""
        call_id = self._rules.call_id(labels.RECALL_TOOL, len(self.view.messages))
        call = {"id": call_id, "name": labels.RECALL_TOOL, "args": {"ref": labels.references(start, end)}}
        # A model that reasons before each call refuses a call without reasoning.
        reasons = any("reasoning_content" in m.additional_kwargs for m in self.view.messages[-4:])
        beside = {"reasoning_content": labels.LOOK_UP} if reasons and not self._rules.synthetic_calls else {}
        self.write(AIMessage("", tool_calls=[call], id=f"{key}-call", additional_kwargs=beside))
        self._append(ToolMessage(text, tool_call_id=call_id, name=name or labels.RECALL_TOOL, id=key), None)

    def open(self) -> None:
        self._append(HumanMessage(labels.OPENING, id=labels.own_id(0, "opening")), None)
        if self._plan is None:
            self.view.repairs[0] = self.view.repairs.get(0, Counter()) + Counter(missing_opening=1)

    def _current(self, message: BaseMessage, position: int) -> BaseMessage:
        """A reply less what holds only beside the messages that it was written after."""
        plan, written_under = self._plan, plan_id_of(message)
        # A plain loop's replies carry no stamp.
        if plan and STAMP_KEY not in message.response_metadata and position >= (plan.made_at or inf):
            written_under = plan.id
        if written_under != (plan.id if plan else None):
            message = self._rules.strip_stale_reasoning(cast(AIMessage, message))
        return without_split_calls(message, position, self._history, plan.sends) if plan else message

    def _join(self, message: BaseMessage) -> None:
        """Puts a line before this message if it may not follow the last one."""
        role = role_of(message)
        if not self.view.messages:
            if role == "human" or is_compaction(message):
                return
            self.open()
        # Unmarked, two user messages with a gap between them would read as one.
        marks_gap = self._plan is not None and self.separator != labels.CONTINUED
        same_speaker = self.last_role == role and (role == "ai" or marks_gap)
        while same_speaker or self._rules.separates(self.view.messages[-1], message):
            speaker = HumanMessage if self.last_role == "ai" else AIMessage
            key, same_speaker = labels.own_id(len(self.view.messages), "seam"), False
            self._append(speaker(self.separator or labels.CONTINUED, id=key), None)

    def _append(self, message: BaseMessage, position: int | None) -> None:
        self.view.add(message, position, features_of(message, self._rules))
