"""A conversation made ready for replay, with all that is the same for every policy worked out once."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.formats.langchain_requests import schema_of
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.core.request import Request, tool_name
from langchain_context_budget.core.state.stamp import STAMP_KEY
from langchain_context_budget.lab.compare.counter import ReplayCounter, RequestCount
from langchain_context_budget.lab.compare.retention import Retention
from langchain_context_budget.lab.inputs import Conversation
from langchain_context_budget.lab.inputs.left_out import LeftOut
from langchain_context_budget.middleware.recall import recall_tool
from langchain_context_budget.settings import Settings

_NO_PROMPT = LeftOut("call", "whose prompt was not saved")


class Recording:
    """One conversation as the replay, the agreement check and the demo need it."""

    def __init__(self, conversation: Conversation, settings: Settings) -> None:
        self.model, self.system = conversation.model or "", conversation.system
        self.window, self.reserve = conversation.window, conversation.reserve
        self.name, self.questions = conversation.name, conversation.questions
        self.messages = [_unstamped(message) for message in conversation.messages]
        replies = conversation.replies()
        self.calls = [position for position in replies if position]
        """The position of each reply that was a call of this conversation, and not one that it took over."""
        self.left_out = {**conversation.left_out, _NO_PROMPT: int(0 in replies)}
        saved = [tool for tool in conversation.tools if tool_name(tool) != RECALL_TOOL]
        # Policies treat an agent without tools differently, so tools that were not saved need stand-ins.
        self.tools = saved or _stand_ins(self.messages)
        self.tools_missing = bool(self.tools and not saved)
        recall = settings.recall == "on" or (settings.recall == "auto" and self.tools)
        self.offered = [*self.tools, *([schema_of(recall_tool())] if recall else [])]
        """The tools as the middleware would send them."""
        self.counter = ReplayCounter(replace(conversation, tools=self.tools), settings)
        self.sizes = self.counter.prefixes(self.system, self.messages, self.tools, self.calls)

    def retention(self) -> Retention:
        standing = [json.dumps(self.tools), *(str(message.text) for message in self.system)]
        return Retention(standing, self.messages, self.calls)

    def untrimmed(self, position: int) -> Request:
        return Request(self.system, self.messages[:position], self.tools)

    def count(self, request: Request) -> RequestCount:
        return self.counter.count([*request.system, *request.messages], request.tools)


def _unstamped(message: BaseMessage) -> BaseMessage:
    if STAMP_KEY not in message.response_metadata:
        return message
    metadata = {key: value for key, value in message.response_metadata.items() if key != STAMP_KEY}
    return message.model_copy(update={"response_metadata": metadata})


def _stand_ins(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    names = {call["name"] for message in messages for call in calls_of(message) if call["name"]}
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}
        for name in sorted(names - {RECALL_TOOL})
    ]
