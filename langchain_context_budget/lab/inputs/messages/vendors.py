"""Respells the messages of Bedrock Converse, Gemini, Ollama, ShareGPT and OpenTelemetry as Anthropic's."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from langchain_context_budget.core.errors import InputError


def respelt(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """A message that is in none of these spellings passes as it is."""
    match saved:
        case {"candidates": [{"content": {"parts": _} as content}, *_]}:
            fields = camel_keys(saved)
            usage, model = fields.get("usageMetadata"), fields.get("modelVersion")
            return respelt({**content, "usage": usage, "model": model})
        case {"output": {"message": dict(message)}}:
            return respelt({**message, "usage": saved.get("usage")})
        case {"message": dict(message), "done": _}:
            usage = {
                "prompt_tokens": saved.get("prompt_eval_count"),
                "output_tokens": saved.get("eval_count"),
            }
            return respelt({**message, "usage": usage, "model": saved.get("model")})
        case {"parts": list(parts)} if "content" not in saved:
            return {**saved, "role": saved.get("role") or "user", "content": _blocks([*map(_part, parts)])}
        case {"from": "function_call", "value": value}:
            return {"role": "assistant", "tool_calls": _shared_calls(value)}
        case {"from": role, "value": value}:
            return {"role": role, "content": value}
        case {"role": _, "content": list(blocks)}:
            return {**saved, "content": _blocks(blocks)}
        case {"role": _, "images": [_, *_] as images}:
            pictures = [{"type": "image", "base64": image} for image in images]
            return {**saved, "content": [{"type": "text", "text": saved.get("content") or ""}, *pictures]}
    return saved


def camel_keys(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Gemini's API writes camelCase. Its Python SDK writes snake_case, and a null for each unused field."""
    return {to_camel(key): value for key, value in fields.items() if value is not None}


def _blocks(blocks: Any) -> Any:
    if not isinstance(blocks, list):
        return blocks
    # A cache point is an instruction to the server, which the model does not read.
    return [_block(block) for block in blocks if not (isinstance(block, dict) and "cachePoint" in block)]


def _part(part: Any) -> Any:
    """A part of a message in OpenTelemetry's GenAI conventions."""
    match part:
        case {"type": "text", "content": text}:
            return {"type": "text", "text": text}
        case {"type": "reasoning" | "thinking", "content": text}:
            return {"type": "thinking", "thinking": text}
        case {"type": "tool_call"}:
            return {**part, "type": "tool_use"}
        case {"type": "tool_call_response"}:
            content = part.get("response", part.get("result"))
            return {**part, "type": "tool_result", "tool_use_id": part.get("id"), "content": content}
    return part


def _block(block: Any) -> Any:
    """Bedrock and Gemini tell a block's kind by its key, where the others have a `type`."""
    if isinstance(block, dict) and block.get("type") in ("input_text", "output_text"):
        # LangChain does not see the Responses API's text under these names.
        return {**block, "type": "text"}
    if isinstance(block, dict) and block.get("type") in ("tool-call", "tool-result"):
        # Vercel's AI SDK.
        key, content = block.get("toolCallId"), block.get("output", block.get("result"))
        named = {**block, "name": block.get("toolName"), "id": key, "tool_use_id": key, "content": content}
        return named | {"type": "tool_use" if block["type"] == "tool-call" else "tool_result"}
    if not isinstance(block, dict) or "type" in block:
        return block
    match camel_keys(block):
        case {"text": text, "thought": True} | {"reasoningContent": {"reasoningText": {"text": text}}}:
            return {"type": "thinking", "thinking": text}
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"json": value}:
            return {"type": "text", "text": json.dumps(value, ensure_ascii=False)}
        case {"toolUse": dict(call)} | {"functionCall": dict(call)}:
            return {**call, "type": "tool_use", "id": call.get("toolUseId") or call.get("id")}
        case {"toolResult": dict(result)}:
            content, failed = _blocks(result.get("content")), result.get("status") == "error"
            key = result.get("toolUseId")
            return {"type": "tool_result", "tool_use_id": key, "content": content, "is_error": failed}
        case {"functionResponse": dict(result)}:
            content = json.dumps(result.get("response"), ensure_ascii=False)
            return {**result, "type": "tool_result", "tool_use_id": result.get("id"), "content": content}
        case {"inlineData": dict(media)}:
            return {
                "type": "file",
                "mime_type": camel_keys(media).get("mimeType"),
                "base64": media.get("data"),
            }
    return block


def _shared_calls(value: Any) -> Any:
    try:
        calls = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise InputError("the `value` of a function_call is not JSON") from None
    return calls if isinstance(calls, list) else [calls]
