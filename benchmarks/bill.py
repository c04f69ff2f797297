"""Prices every model call of a run alike, whatever middleware made it."""

import json
from itertools import takewhile

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks.scripted import SIDE

CACHE_READ, CACHE_WRITE, OUTPUT = 0.1, 1.25, 5


def written(message):
    calls = [(call["name"], call["args"]) for call in getattr(message, "tool_calls", [])]
    return f"{message.type}\n{message.text}\n{json.dumps(calls, ensure_ascii=False)}"


def shared_length(parts, earlier):
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(parts, earlier, strict=False))
    return sum(len(part) for part, _ in pairs)


class Bill(BaseCallbackHandler):
    """The cost in plain input tokens, from the server's counts.

    The cache is modelled, so that providers compare: the leading messages that a request shares with an
    earlier one are read from it, and the rest is written to it.
    """

    raise_error = True

    def __init__(self):
        self.input_cost = self.output_cost = 0.0
        self.calls = self.side_calls = self.sent = self.largest = 0
        self._requests, self._started = [], {}

    @property
    def cost(self):
        return self.input_cost + self.output_cost

    def on_chat_model_start(self, serialized, messages, *, run_id, tags=None, **kwargs):
        tools = kwargs["invocation_params"].get("tools") or []
        self._started[run_id] = [str(tools), *map(written, messages[0])], SIDE in (tags or ())

    def on_llm_end(self, response, *, run_id, **kwargs):
        (parts, side), reply = self._started.pop(run_id), response.generations[0][0].message
        usage = reply.usage_metadata or {
            "input_tokens": count_tokens_approximately(parts),
            "output_tokens": count_tokens_approximately([reply]),
        }
        shared = max((shared_length(parts, earlier) for earlier in self._requests), default=0)
        read, cached = usage["input_tokens"], shared / sum(map(len, parts))
        self._requests.append(parts)
        self.input_cost += read * (cached * CACHE_READ + (1 - cached) * CACHE_WRITE)
        self.output_cost += usage["output_tokens"] * OUTPUT
        self.calls += not side
        self.side_calls += side
        self.sent += read
        self.largest = max(self.largest, read)
