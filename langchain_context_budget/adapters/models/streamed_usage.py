"""Keeps the parts of Anthropic's usage that ChatAnthropic reports for a whole reply but drops from a stream.

Without them a streamed call is billed no compaction, no advisor, no tier and no one-hour cache write.
"""

from typing import Any

from langchain_context_budget.adapters.private_api import with_anthropic_events

# Each field comes from either the start or the end event, since LangChain adds up the chunks' values.
_AT_START = {"cache_creation", "service_tier", "speed"}
_AT_END = {"iterations", "server_tool_use"}


def keeping_streamed_usage(model: Any) -> Any:
    """A copy whose streamed replies have `response_metadata["usage"]`. Other clients stay as they are."""
    return with_anthropic_events(model, _with_usage)


def _with_usage(convert: Any, event: Any, *args: Any, **kwargs: Any) -> Any:
    converted = convert(event, *args, **kwargs)
    if event.type == "message_start":
        usage, wanted = event.message.usage, _AT_START
    elif event.type == "message_delta" and event.delta.stop_reason:
        usage, wanted = event.usage, _AT_END
    else:
        return converted
    if usage and (chunk := converted[0]) and "usage" not in chunk.response_metadata:
        chunk.response_metadata["usage"] = usage.model_dump(include=wanted, exclude_none=True, warnings=False)
    return converted
