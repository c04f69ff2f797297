"""The model that drives the demo when there is no server. It knows only what its requests show."""

import json
import re
from collections import deque
from collections.abc import Generator, Sequence
from itertools import count, takewhile
from textwrap import shorten
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from pydantic import PrivateAttr

from langchain_context_budget.adapters.formats.langchain_requests import schema_of
from langchain_context_budget.core.compaction.journal.notes import AUTOMATIC
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.recall.matches import full_text
from langchain_context_budget.core.request import tool_name

READS = 16
NOTED_CHARACTERS = 40
# A toy tokenizer, which the meter has to learn as it would any other.
_TOKEN = re.compile(r" ?[A-Za-z]{1,8}|\d{1,3}|\s+| ?[!-/:-@\[-`{-~]{1,2}|.", re.DOTALL)
_FRAMING_TOKENS = 4
_NEXT_PAGE = re.compile(r"\(more on page (\d+)\)\Z")

_Script = Generator[AIMessage, Sequence[BaseMessage], None]
"""Yields a reply, and is sent the next request."""


class ScriptedReader(BaseChatModel):
    """It reports usage as a server with a prefix cache would."""

    model_name: str = "scripted"
    _script: _Script | None = PrivateAttr(None)
    _previous: list[str] = PrivateAttr(default_factory=list)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[schema_of(tool) for tool in tools])

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        tools = kwargs.get("tools") or []
        if messages[-1].text.startswith(AUTOMATIC):
            reply = _notes(messages)
        elif self._script is None:
            self._script = _script(can_recall=RECALL_TOOL in map(tool_name, tools))
            reply = next(self._script)
        else:
            reply = self._script.send(messages)
        texts = [json.dumps(tools), *map(full_text, messages)]
        same = takewhile(lambda pair: pair[0] == pair[1], zip(texts, self._previous, strict=False))
        read, written, self._previous = sum(map(_tokens, texts)), _tokens(full_text(reply)), texts
        reply.usage_metadata = UsageMetadata(
            input_tokens=read,
            output_tokens=written,
            total_tokens=read + written,
            input_token_details={"cache_read": sum(_tokens(text) for text, _ in same)},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _notes(request: Sequence[BaseMessage]) -> AIMessage:
    """The first words of each file that the request holds."""
    calls = (call for message in request if isinstance(message, AIMessage) for call in message.tool_calls)
    paths = {call["id"]: call["args"]["path"] for call in calls if [*call["args"]] == ["path"]}
    results = (message for message in request if isinstance(message, ToolMessage))
    texts = {paths[result.tool_call_id]: result.text for result in results if result.tool_call_id in paths}
    lines = (f"{path}: {shorten(text, NOTED_CHARACTERS, placeholder=' ...')}" for path, text in texts.items())
    return AIMessage("\n".join(lines) or "Nothing to keep.")


def _script(can_recall: bool) -> _Script:
    numbers = count(1)

    def call(tool: str, **arguments: Any) -> AIMessage:
        return AIMessage("", tool_calls=[{"id": f"call_{next(numbers)}", "name": tool, "args": arguments}])

    request = yield call("list_files")
    waiting = deque((name, 1) for name in request[-1].text.splitlines())
    read: list[tuple[str, str]] = []
    while waiting and len(read) < READS:
        name, page = waiting.popleft()
        request = yield call("read_file", path=name, **({"page": page} if page > 1 else {}))
        read.append((name, request[-1].text))
        if more := _NEXT_PAGE.search(request[-1].text):
            waiting.append((name, int(more[1])))

    name, text = read[0]
    if not any(text in message.text for message in request):
        if not can_recall:
            yield AIMessage(f"{name} has left my context, and I have no tool to recall it.")
        # The first file is message 5, after the task, the listing, its result and the call to read.
        request = yield call(RECALL_TOOL, ref="5")
        text = request[-1].text.partition("\n")[2]
    opening = text.strip().partition("\n")[0].strip()
    yield AIMessage(f"The first file, {name}, begins: {opening[:100]}")


def _tokens(text: str) -> int:
    return len(_TOKEN.findall(text)) + _FRAMING_TOKENS
