"""Reads what a server reported for a call: its usage, its model and why it stopped."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeGuard

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.core.request import Usage

# OpenAI's priority and flex tiers prefix the detail keys.
_TIERS = ("", "priority_", "flex_")
_ANTHROPIC_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_CLIENT_CALLS = {
    "tool_call",
    "invalid_tool_call",
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
}
_SERVER_BLOCKS = {"server_tool_use", "mcp_tool_use", "mcp_list_tools", "executable_code", "compaction"}
_SERVER_SUFFIXES = ("_call", "_tool_result", "_execution_result")
_LARGEST = 10**10
_STOP_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_OUTPUT_LIMIT = {"length", "max_tokens", "max_output_tokens"}
_FULL_WINDOW = {"context_exceeded", "model_context_window_exceeded", "model_length"}
_REPEATED = re.compile(r"^(.{1,40}?)\1+$")


def read_usage(reply: AIMessage) -> Usage | None:
    """The reply's usage, or None if it has none that can be believed."""
    reported = _mapping(getattr(reply, "usage_metadata", None))
    total, output = reported.get("input_tokens"), reported.get("output_tokens")
    # No request is empty. ChatAnthropic reports 0 when a stream gives its input only in the first event,
    # as llama.cpp's does.
    if not (_is_count(total) and _is_count(output)) or total == 0:
        return None
    inputs = _mapping(reported.get("input_token_details"))
    # Anthropic and Bedrock zero `cache_creation` when they break it down by lifetime.
    by_lifetime = _sum(inputs, "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    raw = _mapping(reply.response_metadata.get("usage"))
    usage = _usage(
        total,
        output,
        read=_tiered(inputs, "cache_read"),
        written=by_lifetime or _tiered(inputs, "cache_creation"),
        hour=_sum(inputs, "ephemeral_1h_input_tokens"),
        reasoning=_tiered(_mapping(reported.get("output_token_details")), "reasoning"),
        prompt=_request_size(reply, total),
        tier=reply.response_metadata.get("service_tier") or raw.get("service_tier"),
    )
    # This is how LangChain marks a reply from its cache.
    return (
        replace(usage, from_cache=True) if reported.get("total_cost") == 0 else _with_compactions(usage, raw)
    )


def read_openai_usage(usage: Mapping[str, Any], service_tier: object = None) -> Usage | None:
    """The same for the `usage` of a raw Chat Completions response."""
    usage = _mapping(usage)
    total, output = usage.get("prompt_tokens"), usage.get("completion_tokens") or 0
    if not (_is_count(total) and _is_count(output)) or total == 0:
        return None
    inputs = _mapping(usage.get("prompt_tokens_details"))
    return _usage(
        total,
        output,
        read=_sum(inputs, "cached_tokens") or _sum(usage, "prompt_cache_hit_tokens"),
        written=_sum(inputs, "cache_write_tokens"),
        reasoning=_sum(_mapping(usage.get("completion_tokens_details")), "reasoning_tokens"),
        prompt=total,
        tier=service_tier,
    )


def read_legacy_usage(reply: BaseMessage | None, llm_output: Mapping[str, Any] | None) -> Usage | None:
    """The usage that older integrations report beside the reply. None if the reply has its own."""
    if getattr(reply, "usage_metadata", None):
        return None
    return read_openai_usage((llm_output or {}).get("token_usage") or {})


def served_model(reply: BaseMessage | None) -> object:
    """The model's name as the server gave it, or None. Nothing has checked that it is a string."""
    metadata = reply.response_metadata if reply else {}
    return metadata.get("model_name") or metadata.get("model")


def was_cut_off(reply: AIMessage) -> bool:
    """Whether the reply stopped at its output limit or at the end of the window."""
    return not _stop_reasons(reply).isdisjoint(_OUTPUT_LIMIT | _FULL_WINDOW)


def window_exhausted(reply: AIMessage) -> bool:
    """Whether the reply stopped because input and output together filled the window."""
    return not _stop_reasons(reply).isdisjoint(_FULL_WINDOW)


def _stop_reasons(reply: AIMessage) -> set[str]:
    metadata = reply.response_metadata
    reasons = [*map(metadata.get, _STOP_KEYS), _mapping(metadata.get("incomplete_details")).get("reason")]
    # LangChain joins the strings of a stream's chunks, and some gateways give the reason in two of them.
    return {_REPEATED.sub(r"\1", reason.lower()) for reason in reasons if isinstance(reason, str)}


def _usage(
    total: int,
    output: int,
    *,
    read: int,
    written: int,
    reasoning: int,
    prompt: int,
    tier: object,
    hour: int = 0,
) -> Usage:
    if read + written > total:
        # The cache figures are parts of the total. Larger ones would make the cost negative.
        read = written = hour = 0
    named = tier if isinstance(tier, str) else None
    return Usage(total, output, read, written, reasoning, prompt or None, hour, named)


def _with_compactions(usage: Usage, raw: Mapping[str, Any]) -> Usage:
    """Anthropic bills the requests in which it compacts, but leaves them out of the usage's own figures."""
    iterations = raw.get("iterations")
    for part in map(_mapping, iterations if isinstance(iterations, list) else ()):
        if part.get("type") == "compaction":
            hour = _sum(_mapping(part.get("cache_creation")), "ephemeral_1h_input_tokens")
            usage = replace(
                usage,
                input_tokens=usage.input_tokens + _sum(part, *_ANTHROPIC_INPUT),
                output_tokens=usage.output_tokens + _sum(part, "output_tokens"),
                cache_read_tokens=usage.cache_read_tokens + _sum(part, "cache_read_input_tokens"),
                cache_write_tokens=usage.cache_write_tokens + _sum(part, "cache_creation_input_tokens"),
                cache_write_1h_tokens=usage.cache_write_1h_tokens + hour,
            )
    return usage


def _request_size(reply: AIMessage, total: int) -> int:
    """The size of the request that was sent, or 0 if the server only gave a sum."""
    raw = _mapping(reply.response_metadata.get("usage"))
    iterations = raw.get("iterations")
    if isinstance(iterations, list) and len(iterations) > 1:
        # Later iterations also hold the server tools' results. Those come back as blocks of the reply and
        # are counted there, so the first iteration is the one that matches what was sent.
        first = _mapping(iterations[0])
        return _sum(first, *_ANTHROPIC_INPUT) if first.get("type") == "message" else 0
    return 0 if _used_server_tools(reply, raw) else total


def _used_server_tools(reply: AIMessage, raw_usage: Mapping[str, Any]) -> bool:
    if any(_mapping(raw_usage.get("server_tool_use")).values()):
        return True
    if any(_mapping(reply.response_metadata.get("grounding_metadata")).values()):
        return True
    blocks = [*(reply.content if isinstance(reply.content, list) else ())]
    blocks += reply.additional_kwargs.get("tool_outputs") or ()
    kinds = {str(_mapping(block).get("type")) for block in blocks} - _CLIENT_CALLS
    return any(kind in _SERVER_BLOCKS or kind.endswith(_SERVER_SUFFIXES) for kind in kinds)


def _tiered(details: Mapping[str, Any], name: str) -> int:
    return max(_sum(details, tier + name) for tier in _TIERS) if details else 0


def _sum(details: Mapping[str, Any], *names: str) -> int:
    return sum(value for name in names if _is_count(value := details.get(name)))


def _is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < _LARGEST


def _mapping(value: object) -> Mapping[str, Any]:
    return value if value is not None and isinstance(value, Mapping) else {}
