"""Counts what an agent fetched again because a compaction had taken it away."""

import json
from collections.abc import Container, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langchain_context_budget.core.conversation.parts import calls_of

# A shorter result, such as "ok", recurs without anything having been forgotten.
_LEAST_CHARACTERS = 400


class Refetches:
    """Follows one conversation through the stretches between its compactions."""

    def __init__(self) -> None:
        self._earlier: set[int] = set()

    def in_stretch(self, messages: Sequence[BaseMessage], carried: Container[int] = ()) -> int:
        """How many calls got the same result as a like call that only an earlier stretch holds."""
        found, held = 0, set[int]()
        for position, key in _results(messages):
            found += key in self._earlier and key not in held and position not in carried
            held.add(key)
        self._earlier |= held
        return found


def _results(messages: Sequence[BaseMessage]) -> Iterator[tuple[int, int]]:
    """For each, the position of its call, and a hash of the call and the text."""
    calls: dict[object, tuple[int, Any]] = {}
    for position, message in enumerate(messages):
        calls |= {call["id"]: (position, call) for call in calls_of(message)}
        if isinstance(message, ToolMessage) and message.tool_call_id in calls:
            (at, call), text = calls[message.tool_call_id], str(message.text)
            if len(text) >= _LEAST_CHARACTERS:
                asked = json.dumps(call["args"], sort_keys=True, default=str)
                yield at, hash((call["name"], asked, text))
