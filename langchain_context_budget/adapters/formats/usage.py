"""Reads what a server reported for a call: its usage, its model and why it stopped."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, TypeGuard

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.core.prices import ItemizedUsage
from langchain_context_budget.core.request import Usage

# OpenAI's priority and flex tiers prefix the detail keys.
_TIERS = ("", "priority_", "flex_")
# These leave the choice of a tier to the vendor.
_VENDORS_CHOICE = {"auto", "unspecified"}
_HOUR = "ephemeral_1h_input_tokens"
_SUMMED = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
)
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
    inputs, raw = (
        _mapping(reported.get("input_token_details")),
        _mapping(reply.response_metadata.get("usage")),
    )
    # Anthropic and Bedrock zero `cache_creation` when they break it down by lifetime.
    by_lifetime = _sum(inputs, "ephemeral_5m_input_tokens", _HOUR)
    usage = Usage(
        total,
        output,
        cache_read_tokens=_tiered(inputs, "cache_read"),
        cache_write_tokens=by_lifetime or _tiered(inputs, "cache_creation"),
        cache_write_1h_tokens=_sum(inputs, _HOUR) or _sum(_mapping(raw.get("cache_creation")), _HOUR),
        reasoning_tokens=_tiered(_mapping(reported.get("output_token_details")), "reasoning"),
        prompt_tokens=_request_size(reply, total) or None,
        service_tier=service_tier_in(reply.response_metadata, raw),
    )
    usage = _reconciled(usage, _sum(reported, "total_tokens"))
    # This is how LangChain marks a reply from its cache.
    return replace(usage, from_cache=True) if reported.get("total_cost") == 0 else _itemized(usage, raw)


def read_openai_usage(usage: Mapping[str, Any], service_tier: object = None) -> Usage | None:
    """The same for the `usage` of a raw Chat Completions response."""
    usage = _mapping(usage)
    total, output = usage.get("prompt_tokens"), usage.get("completion_tokens") or 0
    if not (_is_count(total) and _is_count(output)) or total == 0:
        return None
    inputs = _mapping(usage.get("prompt_tokens_details"))
    read = Usage(
        total,
        output,
        cache_read_tokens=_sum(inputs, "cached_tokens") or _sum(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=_sum(inputs, "cache_write_tokens"),
        reasoning_tokens=_sum(_mapping(usage.get("completion_tokens_details")), "reasoning_tokens"),
        prompt_tokens=total,
        service_tier=_word(service_tier) or service_tier_in(usage),
    )
    return _reconciled(read, _sum(usage, "total_tokens"))


def read_legacy_usage(reply: BaseMessage | None, llm_output: Mapping[str, Any] | None) -> Usage | None:
    """The usage that older integrations report beside the reply. None if the reply has its own."""
    if getattr(reply, "usage_metadata", None):
        return None
    return read_openai_usage(_mapping(llm_output).get("token_usage") or {}, service_tier_in(llm_output))


def service_tier_in(*places: object) -> str | None:
    """The first tier that a reply's metadata, a call's keywords or a model's fields name."""
    fields = [*map(_mapping, places)]
    # Anthropic's fast mode has its own rates, on a tier that it calls standard.
    if any(place.get("speed") == "fast" for place in fields):
        return "fast"
    named = (place.get(key) for place in fields for key in ("service_tier", "serviceTier"))
    # Bedrock wraps the name in an object, and Google's SDK in an enum.
    tiers = (_word(_mapping(tier).get("type") or getattr(tier, "value", tier)) for tier in named)
    return next((tier for tier in tiers if tier and tier not in _VENDORS_CHOICE), None)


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
    return set(filter(None, map(_word, reasons)))


def _word(value: object) -> str | None:
    # LangChain joins the strings of a stream's chunks, and some servers give a field in several of them.
    return _REPEATED.sub(r"\1", value.lower()) if isinstance(value, str) else None


def _reconciled(usage: Usage, grand_total: int) -> Usage:
    """The usage with its cache figures inside its input, and its reasoning inside its output."""
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    # xAI, and Gemini behind OpenAI's protocol, count reasoning in the grand total but not in the output.
    surplus = grand_total - usage.input_tokens - usage.output_tokens
    if surplus > 0 and (surplus == usage.reasoning_tokens or surplus not in (read, written, read + written)):
        apart = min(surplus, usage.reasoning_tokens or surplus)
        usage = replace(
            usage, output_tokens=usage.output_tokens + apart, reasoning_tokens=usage.reasoning_tokens or apart
        )
    if read + written > usage.input_tokens:
        # Cache figures that exceed the input would make the cost negative, so they are dropped.
        return replace(usage, cache_read_tokens=0, cache_write_tokens=0, cache_write_1h_tokens=0)
    return replace(usage, cache_write_1h_tokens=min(usage.cache_write_1h_tokens, written))


def _itemized(usage: Usage, raw: Mapping[str, Any]) -> Usage:
    """Adds what Anthropic bills but lists only as iterations: compactions, advisors and declined attempts.

    Its own figures cover only the turns of the model that answered.
    """
    listed = raw.get("iterations")
    iterations = [*map(_mapping, listed if isinstance(listed, list) else ())]
    fallback = next((_model_of(part) for part in iterations if part.get("type") == "fallback_message"), None)

    def is_billed_apart(part: Mapping[str, Any]) -> bool:
        if part.get("type") not in ("message", "fallback_message"):
            return bool(part)
        # An attempt that is declined before any output counts as free, though Anthropic bills some refusals.
        return bool(fallback and _model_of(part) != fallback and _sum(part, "output_tokens"))

    apart = [(_model_of(part), _iteration_usage(part)) for part in iterations if is_billed_apart(part)]
    if not (apart or fallback):
        return usage
    parts = ((fallback, usage), *apart)
    sums: dict[str, Any] = {name: sum(getattr(part, name) for _, part in parts) for name in _SUMMED}
    return ItemizedUsage(**asdict(usage) | sums, parts=parts)


def _iteration_usage(part: Mapping[str, Any]) -> Usage:
    usage = Usage(
        _sum(part, *_ANTHROPIC_INPUT),
        _sum(part, "output_tokens"),
        cache_read_tokens=_sum(part, "cache_read_input_tokens"),
        cache_write_tokens=_sum(part, "cache_creation_input_tokens"),
        cache_write_1h_tokens=_sum(_mapping(part.get("cache_creation")), _HOUR),
    )
    return _reconciled(usage, 0)


def _model_of(part: Mapping[str, Any]) -> str | None:
    return model if isinstance(model := part.get("model"), str) else None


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
