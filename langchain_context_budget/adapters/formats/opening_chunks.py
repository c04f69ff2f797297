"""Tells the chunks that only open a stream from those that hold part of the reply."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessageChunk

# These say which block or speaker comes next, and nothing of what it holds.
_FRAMING = {"type", "index", "id", "role", "phase"}


def only_opens(chunk: Any) -> bool:
    """For a LangChain chunk or one of the `openai` SDK. A server may still refuse the request after it."""
    if isinstance(chunk, AIMessageChunk):
        blocks = chunk.content if isinstance(chunk.content, list) else [chunk.content]
        return not (chunk.tool_call_chunks or any(map(_holds_anything, [*blocks, chunk.additional_kwargs])))
    choices = getattr(chunk, "choices", None)
    return isinstance(choices, list) and not any(_holds_anything(dict(c.delta or ())) for c in choices)


def _holds_anything(part: object) -> bool:
    if isinstance(part, Mapping):
        return any(value for key, value in part.items() if key not in _FRAMING)
    return bool(part)
