"""Counts what an agent fetched again because a compaction had taken it away."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langchain_context_budget.core.conversation.parts import calls_of

# A shorter result, such as "ok", recurs without anything having been forgotten.
_LEAST_CHARACTERS = 400


class Refetches:
    """Follows one conversation through the stretches between its compactions."""

    def __init__(self) -> None:
        self._calls: dict[int, set[str]] = {}

    def in_stretch(self, messages: Sequence[BaseMessage]) -> Counter[str]:
        """By tool, the calls that got the same result as a like call that only an earlier stretch holds."""
        found, held = Counter[str](), set[int]()
        for tool, call, key in _results(messages):
            earlier = self._calls.setdefault(key, set())
            if earlier and call not in earlier and key not in held:
                found[tool] += 1
            earlier.add(call)
            held.add(key)
        return found


def _results(messages: Iterable[BaseMessage]) -> Iterator[tuple[str, str, int]]:
    """Each one's tool, the id of its call, and a hash of the call and the text."""
    calls: dict[object, Any] = {}
    for message in messages:
        calls |= {call["id"]: call for call in calls_of(message)}
        if isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            asked, text = json.dumps(call["args"], sort_keys=True, default=str), str(message.text)
            if len(text) >= _LEAST_CHARACTERS:
                yield str(call["name"]), message.tool_call_id, hash((call["name"], asked, text))
