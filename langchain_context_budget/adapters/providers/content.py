"""Any provider: only plain text and plain tool calls are safe to edit.

Everything else is signed, encrypted, or tied to its neighbours by an id or by offsets into the text.
"""

from collections.abc import Mapping

from langchain_core.messages import AIMessage

_CALLS = ("tool_use", "tool_call")
_SIGNATURES = ("signature", "thought_signature", "thoughtSignature", "item_id", "toolset_name")


def holds_more_than_text_and_calls(message: AIMessage) -> bool:
    return isinstance(message.content, list) and not all(map(_plain, message.content))


def is_cache_marker(block: Mapping[str, object]) -> bool:
    """Bedrock marks the end of a cached prefix with a block of its own."""
    inner = block.get("value")
    return "cachePoint" in block or (isinstance(inner, Mapping) and "cachePoint" in inner)


def _plain(block: object) -> bool:
    if not isinstance(block, Mapping):
        return isinstance(block, str)
    extras = block.get("extras")
    places = (block, extras) if isinstance(extras, Mapping) else (block,)
    if any(place.get(key) for place in places for key in _SIGNATURES):
        return False
    # A call made by server-side code has a `caller`, which `tool_calls` lacks, so the block must be kept.
    if any("tool_id" in (place.get("caller") or ()) for place in places):
        return False
    if block.get("type") != "text":
        return block.get("type") in _CALLS or is_cache_marker(block)
    # LangChain's own ids start with "lc_" and are never sent.
    has_item_id = not str(block.get("id") or "lc_").startswith("lc_")
    return not (has_item_id or block.get("annotations") or block.get("citations"))
