"""The body that a model would send for a request."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import convert_to_openai_messages

from langchain_context_budget.adapters.counting.response_schemas import place_schema
from langchain_context_budget.adapters.private_api import request_payload
from langchain_context_budget.core.request import Request, tool_name

# These keywords are taken from the request, and not from the caller.
_REPLACED = {"messages", "tools", "response_format"}
# These tell the SDK how to send, not what.
_TRANSPORT = {"stream", "stream_options", "stream_usage", "timeout", "extra_headers", "extra_query"}


def model_payload(model: Any, keywords: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """Built by the model's own code, as langchain-openai and langchain-anthropic would for a call."""
    native = bool((model.profile or {}).get("structured_output"))
    tools, response_format = place_schema(request, keywords.get("response_format"), native)
    options = _options(keywords)
    if tools:
        options = model.bind_tools(tools, **options).kwargs
        # Binding a schema, and not the tool itself, loses this flag.
        deferred = {tool_name(schema) for schema in tools if schema.get("defer_loading")}
        options["tools"] = [
            {**tool, "defer_loading": True} if tool_name(tool) in deferred else tool
            for tool in options["tools"]
        ]
    # These are for LangSmith, and a call removes them before the payload is built.
    options = {name: value for name, value in options.items() if not name.startswith("ls_")}
    messages = [*request.system, *request.messages]
    return _body(request_payload(model, messages, **options, **response_format))


def chat_payload(keywords: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """In the format of Chat Completions."""
    tools, response_format = place_schema(request, keywords.get("response_format"), native=False)
    messages = []
    for message in (*request.system, *request.messages):
        converted = convert_to_openai_messages([message])
        if message.type == "tool":
            converted[0].pop("name", None)
        elif reasoning := message.additional_kwargs.get("reasoning_content"):
            converted[0]["reasoning_content"] = reasoning
        messages += converted
    return _body(
        {**_options(keywords), "messages": messages, **({"tools": tools} if tools else {}), **response_format}
    )


def _options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    # Only the SDK's typed methods know to leave out `openai.omit` and `NOT_GIVEN`.
    return {
        name: value
        for name, value in keywords.items()
        if name not in _REPLACED and value is not None and type(value).__name__ not in ("Omit", "NotGiven")
    }


def _body(payload: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**payload, **(payload.get("extra_body") or {})}
    return {name: value for name, value in merged.items() if name not in _TRANSPORT and name != "extra_body"}
