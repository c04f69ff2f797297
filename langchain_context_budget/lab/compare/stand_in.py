"""Stands in for the agent's model where a policy asks it for notes, so that a replay pays for them."""

import re
from collections.abc import Callable, Sequence
from math import ceil

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.core.compaction.journal.notes import WORDS_A_TOKEN
from langchain_context_budget.core.compaction.working_size import NOTE_TOKENS
from langchain_context_budget.core.request import Request, Usage
from langchain_context_budget.lab.compare.recording import Recording

_WORD_LIMIT = re.compile(r"at most (\d+)\.$")
_FILLER, _SAMPLE = "The notes of a model would stand here. ", 20


class StandIn:
    """Its notes say nothing, and are as long as the request allows, so that their cost is not understated."""

    def __init__(self, recording: Recording, usage_of: Callable[[Request], Usage]) -> None:
        self._recording, self._usage_of = recording, usage_of
        self.requests = 0

    def append(self, request: Request) -> AIMessage:
        """Answers a request that has the agent's prompt and tools, and ends in the instruction."""
        limit = _WORD_LIMIT.search(request.messages[-1].text)
        tokens = int(limit[1]) / WORDS_A_TOKEN if limit else NOTE_TOKENS
        text = _FILLER * ceil(tokens * _SAMPLE / max(self._tokens(_FILLER * _SAMPLE), 1))
        usage, written = self._usage_of(request), self._tokens(text)
        self.requests += 1
        return AIMessage(
            text,
            usage_metadata={
                "input_tokens": usage.input_tokens,
                "output_tokens": written,
                "total_tokens": usage.input_tokens + written,
                "input_token_details": {
                    "cache_read": usage.cache_read_tokens,
                    "cache_creation": usage.cache_write_tokens,
                },
            },
        )

    def ask(self, messages: Sequence[BaseMessage]) -> AIMessage:
        return self.append(Request([], messages))

    def _tokens(self, text: str) -> int:
        full, empty = (self._recording.count(Request([], [AIMessage(one)])).total for one in (text, ""))
        return full - empty
