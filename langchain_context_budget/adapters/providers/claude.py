"""Claude: a thinking block is valid only while everything before it is unchanged.

After any edit, newer models answer 400 "bound to a different conversation" to the blocks that were
written before it. Removing them altogether is allowed; shortening one never is.
"""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langchain_context_budget.adapters.providers.provider import Provider

# Anthropic refuses an assistant message with nothing in it.
_NOTHING_LEFT = "(thinking omitted)"
_CLAUDE_HOSTS = ("anthropic", "bedrock", "bedrock_converse")
# These providers' reasoning blocks have the same names as Claude's, but must be sent back.
_OTHER_THINKERS = re.compile(r"google_(?:genai|vertexai)|gemini|mistral|deepseek|kimi", re.IGNORECASE)


def _is_atomic(message: AIMessage) -> bool:
    # LiteLLM, ChatBedrock and OpenRouter keep Claude's thinking under these keys.
    return any(map(message.additional_kwargs.get, ("thinking_blocks", "thinking", "reasoning_details")))


def _without_thinking(message: AIMessage, recipient: str) -> AIMessage:
    """The message less Claude's thinking. A message that names no author is taken to be the recipient's."""
    metadata = message.response_metadata
    host = metadata.get("model_provider") or ""
    author = f"{host}:{metadata.get('model_name') or metadata.get('model') or ''}".strip(":") or recipient
    if "claude" not in author.lower() and _OTHER_THINKERS.search(author):
        return message

    update: dict[str, Any] = {}
    if isinstance(message.content, list):
        kept = [block for block in message.content if not _is_thinking(block, host in _CLAUDE_HOSTS)]
        if len(kept) < len(message.content):
            stand_in = [] if message.tool_calls else [{"type": "text", "text": _NOTHING_LEFT}]
            update["content"] = kept if any(map(_says_something, kept)) else stand_in
    beside = {key: value for key, value in message.additional_kwargs.items() if not _is_copy(key, value)}
    if len(beside) < len(message.additional_kwargs):
        # A proxy repeats the thinking as plain text, which is of no use without its signature.
        update["additional_kwargs"] = {k: v for k, v in beside.items() if k != "reasoning_content"}
    return message.model_copy(update=update) if update else message


def _is_thinking(block: object, from_claude_host: bool) -> bool:
    if not isinstance(block, Mapping):
        return False
    kind = block.get("type")
    if kind == "non_standard":
        return _is_thinking(block.get("value"), from_claude_host)
    if kind == "reasoning":
        # The standard block. OpenAI's has an item id and no signature, and must stay with its call.
        extras = block.get("extras") or {}
        signed = any(map(extras.get, ("signature", "redacted_content"))) or block.get("signature")
        return bool(signed) or (from_claude_host and not str(block.get("id")).startswith("rs_"))
    return kind in ("thinking", "redacted_thinking", "reasoning_content") or "reasoningContent" in block


def _is_copy(key: str, value: object) -> bool:
    if key == "reasoning_details" and isinstance(value, list):
        return any(isinstance(part, Mapping) and "claude" in str(part.get("format")) for part in value)
    return key in ("thinking_blocks", "thinking")


def _says_something(block: str | Mapping[str, Any]) -> bool:
    if isinstance(block, str):
        return bool(block.strip())
    return block.get("type") != "text" or bool(str(block.get("text") or "").strip())


PROVIDER = Provider(
    r"claude|^anthropic:",
    is_atomic=_is_atomic,
    strip_stale_reasoning=_without_thinking,
    # A system message in mid-history stands after the user's turn and before Claude's.
    refuses_in_a_row=((AIMessage, SystemMessage), (SystemMessage, HumanMessage)),
)
