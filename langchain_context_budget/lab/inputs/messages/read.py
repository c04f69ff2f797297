"""Turns saved messages into LangChain messages.

A serialised message names its class. The name only picks a role from a fixed table: nothing is
imported or constructed from it.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from pydantic import ValidationError

from langchain_context_budget.core.conversation.marks import SOURCE_KEY
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.documents import too_deep
from langchain_context_budget.lab.inputs.messages.responses import CALLS, RESULTS
from langchain_context_budget.lab.inputs.messages.usage import usage_of
from langchain_context_budget.lab.inputs.messages.vendors import respelt

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "tool": "tool",
    "function": "tool",
    "observation": "tool",
}
TOOL_OUTPUT = "tool_output"
"""The source of a user message that holds a tool's output."""
_MADE_UP = "call_at_"
# How Cline and its forks open a result, which they send as the user's text.
_CLINE_RESULT = re.compile(r"\[\w+(?: .{0,500})?\] Result:")


def said_by(source: str) -> dict[str, Any]:
    """The fields that mark a saved user message as something that the user did not type."""
    return {"response_metadata": {SOURCE_KEY: source}}


def is_message(saved: Any) -> bool:
    """Whether it is meant as one, sound or not."""
    try:
        fields = _fields(saved)
    except InputError:
        return False
    return bool(fields.keys() & {"role", "content", "tool_calls"}) or fields.get("type") in (*CALLS, *RESULTS)


def messages_from(saved: Any) -> list[BaseMessage]:
    """One message, or several where an Anthropic user turn carries tool results."""
    if isinstance(saved, BaseMessage):
        return [saved]
    fields = _fields(saved)
    role = _role(fields)
    content = _result_content(fields.get("content")) if role == "tool" else _content(fields.get("content"))
    if "content" not in fields and not fields.keys() & {"tool_calls", "function_call", "refusal", "audio"}:
        raise InputError("it has no `content`")
    shared: dict[str, Any] = {
        "id": _text(fields.get("id")),
        "name": _text(fields.get("name")),
        "additional_kwargs": fields.get("additional_kwargs") or {},
        "response_metadata": fields.get("response_metadata") or {},
    }
    try:
        if role == "system":
            return [SystemMessage(content, **shared)]
        if role == "tool" and not _split(content, "tool_result")[0]:
            # SWE-agent gives the call's id in a list of one.
            ids = fields.get("tool_call_ids")
            call = ids[0] if ids and isinstance(ids, list) else fields.get("tool_call_id")
            shared["name"] = shared["name"] or _text(fields.get("tool_name"))
            return [_result(content, call, fields.get("status") == "error", shared)]
        if role in ("user", "tool"):
            return _user(content, shared)
        return [_assistant(content, fields, shared)]
    except ValidationError as error:
        # Pydantic's own text quotes the value.
        raise InputError(f"`{error.errors()[0]['loc'][0]}` has the wrong type") from None


def _fields(saved: Any) -> Mapping[str, Any]:
    """The message's own keys, out of whatever envelope it was saved in."""
    match saved:
        case {"lc": _, "id": [*_, str(name)], "kwargs": {**fields}}:
            return {**fields, "type": name}  # type: ignore[dict-item]
        case {"__lc_escaped__": serialised_twice}:
            return _fields(serialised_twice)
        case {"type": str(kind), "data": {**fields}}:
            return {**fields, "type": kind}  # type: ignore[dict-item]
        case {"choices": [{"message": {**fields}}, *_]}:
            return {**saved, **fields}
        case {}:
            return respelt(saved)
        case (str(role), content) if isinstance(saved, tuple):
            return {"role": role, "content": content}
    raise InputError("it must be an object with `role` and `content`")


def _role(fields: Mapping[str, Any]) -> str:
    given = fields.get("role") or fields.get("type")
    if given is None:
        raise InputError("it has no `role`")
    role = _ROLES.get(str(given).strip().lower().removesuffix("chunk").removesuffix("message"))
    if role is None:
        raise InputError(f"its role is not one of {', '.join(_ROLES)}")
    return role


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _content(content: Any) -> Any:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(block, str | dict) for block in content):
        return content
    raise InputError("`content` must be text or a list of blocks")


def _result_content(content: Any) -> Any:
    """A tool may return any JSON value, which is sent as text."""
    blocks = content if isinstance(content, list) else [content]
    if content is None or all(isinstance(b, str) or (b is not content and _is_block(b)) for b in blocks):
        return content or ""
    return json.dumps(content, ensure_ascii=False, default=str)


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and "type" in block


def _split(content: Any, kind: str) -> tuple[list[dict[str, Any]], Any]:
    """The blocks of one type, and the content without them."""
    if isinstance(content, str):
        return [], content
    found: list[Any] = []
    rest: list[Any] = []
    for block in content:
        (found if isinstance(block, dict) and block.get("type") == kind else rest).append(block)
    return found, rest or ""


def _result(content: Any, call: Any, failed: bool, shared: dict[str, Any]) -> ToolMessage:
    return ToolMessage(
        content, tool_call_id=_text(call) or "", status="error" if failed else "success", **shared
    )


def _user(content: Any, shared: dict[str, Any]) -> list[BaseMessage]:
    blocks, rest = _split(content, "tool_result")
    results: list[BaseMessage] = [
        _result(
            _result_content(block.get("content")),
            block.get("tool_use_id"),
            bool(block.get("is_error")),
            {"name": _text(block.get("name"))},
        )
        for block in blocks
    ]
    message = HumanMessage(rest, **shared)
    if _CLINE_RESULT.match(message.text):
        message.response_metadata = {SOURCE_KEY: TOOL_OUTPUT, **message.response_metadata}
    return results if results and not rest else [*results, message]


def paired(message: BaseMessage, earlier: list[BaseMessage], waiting: list[ToolCall]) -> BaseMessage:
    """Gives ids to the calls and results that have none, as in Gemini, Ollama and ShareGPT.

    `waiting` holds the latest calls that have no result yet. They are answered by name, or in order.
    """
    if isinstance(message, AIMessage):
        calls: list[ToolCall] = [
            {**c, "id": c["id"] or f"{_MADE_UP}{len(earlier)}_{n}"} for n, c in enumerate(message.tool_calls)
        ]
        # A streamed reply may be saved as several messages, with a call in each.
        waiting[:] = [*waiting, *calls] if earlier and isinstance(earlier[-1], AIMessage) else calls
        return message if calls == message.tool_calls else message.model_copy(update={"tool_calls": calls})
    if not isinstance(message, ToolMessage):
        return message
    given = message.tool_call_id
    # A result's own id pairs it with nothing if its call was saved without one.
    fitting = [c for c in waiting if c["id"] == given] or [
        c for c in waiting if not given or str(c["id"]).startswith(_MADE_UP)
    ]
    if fitting:
        waiting.remove(call := next((c for c in fitting if c["name"] == message.name), fitting[0]))
        return message if call["id"] == given else message.model_copy(update={"tool_call_id": call["id"]})
    if given:
        return message
    if not any(isinstance(other, AIMessage) for other in earlier):
        raise InputError("a tool result needs the id of its call, as `tool_call_id` or `tool_use_id`")
    # The reply made its call in plain text, so the result becomes a user message that is marked as output.
    return HumanMessage(message.content, **said_by(TOOL_OUTPUT))


def _assistant(content: Any, fields: Mapping[str, Any], shared: dict[str, Any]) -> AIMessage:
    saved = _list(fields, "tool_calls")
    if legacy := fields.get("function_call"):
        saved = [{"function": legacy}]
    if not saved:
        saved, content = _split(content, "tool_use")
    calls = [_call(call) for call in saved]
    invalid = [call for call in calls if call["type"] == "invalid_tool_call"]
    invalid += [_invalid(call) for call in _list(fields, "invalid_tool_calls")]
    for key in ("additional_kwargs", "response_metadata"):
        if not isinstance(shared[key], dict):
            raise InputError(f"`{key}` must be an object")
    if isinstance(reasoning := fields.get("reasoning_content") or fields.get("thinking"), str):
        shared["additional_kwargs"] = {**shared["additional_kwargs"], "reasoning_content": reasoning}
    cline = fields["modelInfo"] if isinstance(fields.get("modelInfo"), dict) else {}
    if isinstance(model := fields.get("model") or cline.get("modelId") or cline.get("id"), str):
        shared["response_metadata"] = {"model_name": model, **shared["response_metadata"]}
    return AIMessage(
        content,
        tool_calls=[call for call in calls if call["type"] == "tool_call"],
        invalid_tool_calls=invalid,
        usage_metadata=usage_of(fields),
        **shared,
    )


def _list(fields: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    value = fields.get(key) or []
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise InputError(f"`{key}` must be a list of objects")
    return value


def _call(saved: dict[str, Any]) -> dict[str, Any]:
    function = saved["function"] if isinstance(saved.get("function"), dict) else saved
    if not isinstance(name := function.get("name"), str):
        raise InputError("a tool call has no `name`")
    given: Any = next((function[key] for key in ("arguments", "args", "input") if function.get(key)), {})
    call = {"name": name, "id": _text(saved.get("id"))}
    try:
        arguments = json.loads(given, strict=False) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        arguments = None
    if isinstance(arguments, dict) and not too_deep(arguments):
        return {**call, "args": arguments, "type": "tool_call"}
    # Models do write broken arguments, and providers are sent them back as they were.
    return _invalid({**call, "args": given})


def _invalid(call: dict[str, Any]) -> dict[str, Any]:
    return {key: _text(call.get(key)) for key in ("name", "args", "id", "error")} | {
        "type": "invalid_tool_call"
    }
