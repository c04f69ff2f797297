"""Maps Langfuse's observations onto spans, from a downloaded trace, its API or a batch export."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_context_budget.lab.inputs.conversation import Placed
from langchain_context_budget.lab.inputs.formats.spans import Span, decoded
from langchain_context_budget.lab.inputs.messages.usage import count_in
from langchain_context_budget.lab.inputs.messages.vendors import camel_keys


def langfuse_spans(entries: Placed) -> Iterator[Span]:
    for place, entry in entries:
        for listed in entry["data"] if isinstance(entry.get("data"), list) else [entry]:
            trace = camel_keys(listed.get("trace") or listed)
            observations = listed.get("observations") or trace.get("observations") or [listed]
            # A list of traces gives only the ids of their observations.
            for one in observations:
                if isinstance(one, dict) and "type" in one:
                    yield _span(place, camel_keys(one), trace)


def _span(place: str, one: dict[str, Any], trace: dict[str, Any]) -> Span:
    metadata = decoded(one.get("metadata"))
    thread = metadata.get("thread_id") if isinstance(metadata, dict) else None
    thread = thread or one.get("sessionId") or trace.get("sessionId")
    kind, older = str(one["type"]).strip().upper(), one.get("usage") or {}
    counts = decoded(one.get("usageDetails")) or {
        "input": older.get("input") or one.get("promptTokens") or one.get("inputUsage"),
        "output": older.get("output") or one.get("completionTokens") or one.get("outputUsage"),
    }
    return Span(
        place,
        one.get("id"),
        one.get("parentObservationId"),
        one.get("traceId") or trace.get("id"),
        "model" if kind == "GENERATION" else "embedding" if kind == "EMBEDDING" else "other",
        start=str(one.get("startTime") or ""),
        end=str(one.get("endTime") or ""),
        thread=str(thread) if thread else None,
        model=one.get("model") or one.get("providedModelName"),
        input=one.get("input"),
        output=one.get("output"),
        usage=langfuse_usage(counts),
        failed=one.get("level") == "ERROR",
    )


def langfuse_usage(details: Mapping[str, Any]) -> dict[str, Any] | None:
    """Langfuse splits the input, and the output, into buckets that each have that word in their name."""
    if "prompt_tokens" in details:
        return dict(details)
    counts = {name: count_in(details, name) for name in details if "cost" not in name}

    def total(*words: str) -> int:
        return sum(count for name, count in counts.items() if all(word in name for word in words))

    sent, output = total("input"), total("output")
    # Older clients also left the cached tokens in `input`, which their `total` gives away.
    if counts.get("total") == counts.get("input", 0) + counts.get("output", 0) and "input" in counts:
        sent, output = max(counts["input"], sent - counts["input"]), counts.get("output", 0)
    written = total("cache", "creation") + total("cache", "write")
    cached = {"cache_read": total("cache") - written, "cache_creation": written}
    return (
        {"prompt_tokens": sent, "completion_tokens": output, "input_token_details": cached} if sent else None
    )
