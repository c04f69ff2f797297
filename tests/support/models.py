"""A scripted chat model that behaves like a server: it counts, reports usage and refuses."""

import json
import re
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables.config import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

# Unlike the estimator on purpose: six letters, three digits or two marks to a token.
TOKEN = re.compile(r" ?[A-Za-z]{1,6}|\d{1,3}|\s+| ?[!-/:-@\[-`{-~]{1,2}|.", re.DOTALL)


def tokens(text):
    return len(TOKEN.findall(text))


def count(messages, tools=()):
    total = sum(tokens(json.dumps(tool)) for tool in tools)
    for message in messages:
        calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", [])]
        total += 4 + tokens(message.text) + sum(8 + tokens(json.dumps(c, ensure_ascii=False)) for c in calls)
    return total


class ScriptedModel(BaseChatModel):
    """`script` is a list of replies, or a function from the request's messages to one.

    A reply is a message, a string, or an exception to raise. After the list ends it says "Done.".
    """

    script: Any = Field(default_factory=list)
    model_name: str = "scripted"
    max_tokens: int | None = None
    limit: int | None = None
    """Requests of more tokens than this are refused."""
    refusal: Any = lambda total, limit: ContextOverflowError(
        f"prompt is too long: {total} tokens > {limit} maximum"
    )
    report: Any = lambda total: total
    """From the true count to the one reported, or to None for no usage."""
    requests: list = Field(default_factory=list)
    """The messages of each request that was answered; `tools_seen` and `counts` go with it."""
    tools_seen: list = Field(default_factory=list)
    counts: list = Field(default_factory=list)
    refused: list = Field(default_factory=list)
    """The count of each request that was refused."""

    notes: Any = "Notes so far."
    """The reply to a request for notes, or a function from its messages to one. It is None for a model that
    only takes notes, and answers from its script."""
    asked_for_notes: list = Field(default_factory=list)
    """The messages of each request for notes; the next two go with it."""
    tools_for_notes: list = Field(default_factory=list)
    counts_for_notes: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _answer(self, messages, tools):
        total = count(messages, tools)
        if self.limit and total > self.limit:
            self.refused.append(total)
            raise self.refusal(total, self.limit)
        aside = self.notes is not None and "nostream" in ensure_config().get("tags", ())
        if aside:
            self.asked_for_notes.append(list(messages))
            self.tools_for_notes.append(list(tools))
            self.counts_for_notes.append(total)
            reply = self.notes(messages) if callable(self.notes) else self.notes
        elif callable(self.script):
            reply = self.script(messages)
        else:
            reply = self.script.pop(0) if self.script else "Done."
        if isinstance(reply, BaseException):
            raise reply
        if not aside:
            self.requests.append(list(messages))
            self.tools_seen.append(list(tools))
            self.counts.append(total)
        reply = AIMessage(reply) if isinstance(reply, str) else reply.model_copy()
        if reply.usage_metadata is None and (read := self.report(total)) is not None:
            written = count([reply]) - 3
            reply.usage_metadata = {
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            }
        return reply

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, tools))])

    def _stream(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        reply = self._answer(messages, tools)
        words = (
            re.findall(r"\s*\S+|\s+", reply.content) if isinstance(reply.content, str) else [reply.content]
        )
        for word in words:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        calls = [{**c, "args": json.dumps(c["args"]), "index": n} for n, c in enumerate(reply.tool_calls)]
        last = AIMessageChunk("", tool_call_chunks=calls, usage_metadata=reply.usage_metadata)
        yield ChatGenerationChunk(message=last)
