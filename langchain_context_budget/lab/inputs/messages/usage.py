"""Recorded token counts, in each provider's spelling."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages.ai import UsageMetadata

from langchain_context_budget.core.errors import InputError

_MAX_COUNT = 10**12
_PLACES = (
    "usage_metadata",
    "usage",
    "response_metadata.token_usage",
    "response_metadata.usage",
    "response_metadata.tokenUsage",
    "extra.response.usage",
    "usageMetadata",
)
_TTLS = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_INPUTS = ("input_tokens", "inputTokens", "input")
_OUTPUTS = (
    "completion_tokens",
    "completionTokens",
    "output_tokens",
    "outputTokens",
    "output",
    "candidatesTokenCount",
    "candidates_token_count",
)


class CountError(InputError):
    """A count that is no number of tokens. Whoever knows the place adds it."""


def usage_of(fields: Mapping[str, Any]) -> UsageMetadata | None:
    """The usage on a saved assistant message. Its input includes cached tokens."""
    usage = next(filter(None, (_at(fields, place) for place in _PLACES)), None) or _cline(fields)
    if usage is None:
        return None
    if not isinstance(usage, Mapping):
        raise InputError("`usage` must be an object of token counts")
    # Anthropic, Bedrock and pi leave cached tokens out of the input count.
    read = count_in(usage, "cache_read_input_tokens", "cacheReadInputTokens", "cacheRead")
    written = count_in(usage, "cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWrite")
    sent = count_in(usage, "prompt_tokens", "promptTokens", "promptTokenCount", "prompt_token_count")
    if not sent and any(usage.get(key) is not None for key in _INPUTS):
        sent = count_in(usage, *_INPUTS) + read + written
    # Gemini leaves thoughts out of the output count.
    thoughts = count_in(usage, "thoughtsTokenCount", "thoughts_token_count")
    output = thoughts + count_in(usage, *_OUTPUTS)
    if not sent and not output:
        return None
    read = read or count_in(
        usage,
        "input_token_details.cache_read",
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
        "cached_input_tokens",
        "cachedContentTokenCount",
        "cached_content_token_count",
    )
    # LangChain zeroes `cache_creation` when it breaks it down by lifetime.
    lifetimes = {
        name: count_in(usage, f"cache_creation.{name}", f"input_token_details.{name}") for name in _TTLS
    }
    written = written or sum(lifetimes.values())
    written = written or count_in(
        usage,
        "input_token_details.cache_creation",
        "prompt_tokens_details.cache_write_tokens",
        "cache_write_input_tokens",
    )
    reasoning = thoughts or count_in(
        usage,
        "reasoning_tokens",
        "reasoning_output_tokens",
        "output_token_details.reasoning",
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
    )
    found = UsageMetadata(input_tokens=sent, output_tokens=output, total_tokens=sent + output)
    if read or written:
        found["input_token_details"] = {"cache_read": read, "cache_creation": written}
        if sum(lifetimes.values()) == written > 0:
            found["input_token_details"].update(lifetimes)  # type: ignore[typeddict-item]
    if reasoning:
        found["output_token_details"] = {"reasoning": reasoning}
    return found


def _cline(fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """Cline's extension counts cached tokens apart from the prompt. Its SDK counts them in the input."""
    match fields.get("metrics"):
        case {"tokens": dict(tokens)}:
            sent, output, read = (count_in(tokens, name) for name in ("prompt", "completion", "cached"))
            return {"input": sent, "output": output, "cacheRead": read}
        case dict({"inputTokens": _} as tokens):
            sent, read, written = (
                count_in(tokens, f"{name}Tokens") for name in ("input", "cacheRead", "cacheWrite")
            )
            uncached = sent - read - written if sent >= read + written else sent
            return {
                "input": uncached,
                "output": tokens.get("outputTokens"),
                "cacheRead": read,
                "cacheWrite": written,
            }
    return None


def _at(value: Any, place: str) -> Any:
    for key in place.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def count_in(usage: Mapping[str, Any], *places: str) -> int:
    """The first of these counts that is given, or 0."""
    for place in places:
        value = usage[place] if place in usage else _at(usage, place)
        if isinstance(value, str) and value.strip().isdecimal():
            value = float(value)
        if value is None:
            continue
        if type(value) not in (int, float) or not 0 <= value < _MAX_COUNT or value % 1:
            raise CountError(f"`{place}` in its usage must be a whole number of tokens")
        return int(value)
    return 0
