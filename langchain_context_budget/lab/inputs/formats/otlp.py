"""Maps OTLP JSON onto spans: OpenTelemetry's GenAI attributes, and what LangChain's tracers write instead."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain_context_budget.lab.inputs.conversation import Placed
from langchain_context_budget.lab.inputs.formats.langfuse import langfuse_usage
from langchain_context_budget.lab.inputs.formats.spans import Span, decoded
from langchain_context_budget.lab.inputs.messages.usage import count_in
from langchain_context_budget.lab.inputs.messages.vendors import camel_keys

# The current name comes first, then older ones, then those of OpenInference, Langfuse and others.
_NAMES = {
    "kind": "openinference.span.kind langsmith.span.kind langfuse.observation.type gen_ai.operation.name "
    "llm.request.type",
    "thread": "gen_ai.conversation.id session.id traceloop.association.properties.thread_id "
    "langsmith.metadata.thread_id langfuse.observation.metadata.thread_id",
    "model": "gen_ai.response.model gen_ai.request.model llm.model_name langfuse.observation.model.name",
    "input": "gen_ai.input.messages gen_ai.prompt input.value langfuse.observation.input ai.prompt.messages",
    "output": "gen_ai.output.messages gen_ai.completion output.value langfuse.observation.output",
    "tools": "gen_ai.tool.definitions",
    "sent": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt",
    "received": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion",
    "read": "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens "
    "gen_ai.usage.cache_read_tokens gen_ai.usage.input_tokens.cached "
    "llm.token_count.prompt_details.cache_read",
    "written": "gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens "
    "gen_ai.usage.cache_creation_input_tokens llm.token_count.prompt_details.cache_write",
}
_MODEL_KINDS = ("chat", "text_completion", "generate_content", "completion", "llm", "generation")
_OTHER_KINDS = re.compile("agent|chain|workflow|task|tool|span|embed|retriev|rerank")
# Before messages were JSON, each field had an attribute, such as gen_ai.prompt.2.tool_calls.0.name.
_FLATTENED = re.compile(r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(?:tool_calls\.(\d{1,6})\.)?(\w+)")


def otlp_spans(entries: Placed) -> Iterator[Span]:
    return (
        one
        for place, entry in entries
        for resource in camel_keys(entry).get("resourceSpans") or entry.get("batches") or ()
        for scope in camel_keys(resource).get("scopeSpans", ())
        for span in map(camel_keys, scope.get("spans") or ())
        for one in _with_notes(span, _span(place, span, str((scope.get("scope") or {}).get("name"))))
    )


def _span(place: str, span: dict[str, Any], tracer: str) -> Span:
    events = [pair for event in span.get("events", ()) for pair in event.get("attributes") or ()]
    given = _attributes([*events, *span.get("attributes", ())])
    known = {
        field: next((given[name] for name in names.split() if given.get(name) is not None), None)
        for field, names in _NAMES.items()
    }
    kind, flattened = str(known["kind"] or "").strip().lower(), _unflattened(given)
    details, usage = decoded(given.get("langfuse.observation.usage_details")), None
    if known["sent"] is not None:
        sent, read, written = (
            count_in(given, *_NAMES[field].split()) for field in ("sent", "read", "written")
        )
        # The convention counts cached tokens as input. Some tracers leave them out, as Anthropic does.
        sent += (read + written) * (read + written > sent)
        cached = {"cache_read": read, "cache_creation": written}
        usage = {"prompt_tokens": sent, "completion_tokens": known["received"], "input_token_details": cached}
    is_model = kind in _MODEL_KINDS or (bool(usage and known["model"]) and not _OTHER_KINDS.search(kind))
    return Span(
        place,
        span.get("spanId"),
        span.get("parentSpanId"),
        span.get("traceId"),
        "model" if is_model else "embedding" if kind.startswith("embed") else "other",
        start=str(span.get("startTimeUnixNano", "")).zfill(24),
        end=str(span.get("endTimeUnixNano", "")).zfill(24),
        thread=None if known["thread"] is None else str(decoded(known["thread"])),
        model=None if known["model"] is None else str(known["model"]),
        input=known["input"] or flattened.get("prompt"),
        output=known["output"] or flattened.get("completion"),
        system=given.get("gen_ai.system_instructions"),
        tools=known["tools"] or _tools_in(decoded(given.get("llm.invocation_parameters"))),
        usage=usage or (langfuse_usage(details) if details else None),
        failed=span.get("status", {}).get("code") in (2, "STATUS_CODE_ERROR"),
        tracer=tracer,
    )


def _with_notes(saved: dict[str, Any], span: Span) -> Iterator[Span]:
    """On our own span of a call, each further request, such as one for notes, is an event."""
    yield span
    for number, event in enumerate(saved.get("events", ())):
        if event.get("name") == "context_budget.usage" and (told := _attributes(event["attributes"])).get(
            "reported"
        ):
            cached = {
                "cache_read": told.get("cache_read_tokens"),
                "cache_creation": told.get("cache_write_tokens"),
            }
            usage = told | {"input_token_details": cached}
            yield replace(span, id=f"{span.id} {number}", usage=usage, failed=False)


def _tools_in(parameters: Any) -> Any:
    return parameters.get("tools") if isinstance(parameters, dict) else None


def _attributes(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value")) for pair in pairs}


def _value(typed: Any) -> Any:
    match camel_keys(typed) if isinstance(typed, dict) else typed:
        case {"arrayValue": array}:
            return [_value(one) for one in array.get("values", ())]
        case {"kvlistValue": pairs}:
            return _attributes(pairs.get("values", ()))
        case dict(scalar):
            return next(iter(scalar.values()), None)
    return typed


def _unflattened(attributes: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    sides: dict[str, dict[int, dict[str, Any]]] = {}
    for key, value in attributes.items():
        if match := _FLATTENED.fullmatch(key):
            side, number, call, field = match.groups()
            blank: dict[str, Any] = {
                "role": "user" if side == "prompt" else "assistant",
                "content": "",
                "tool_calls": {},
            }
            message = sides.setdefault(side, {}).setdefault(int(number), blank)
            (message["tool_calls"].setdefault(int(call), {}) if call else message)[field] = value
    return {
        side: [one | {"tool_calls": [*one["tool_calls"].values()]} for _, one in sorted(messages.items())]
        for side, messages in sides.items()
    }
