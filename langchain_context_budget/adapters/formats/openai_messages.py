"""Converts Chat Completions messages to LangChain's and back without loss, and assembles replies."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from pydantic import BaseModel

from langchain_context_budget.adapters.formats.lazy import LazyMessages
from langchain_context_budget.adapters.formats.usage import read_openai_usage
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.request import Usage

_ID_PREFIX = "given-"
# Where servers and proxies keep a reply's reasoning.
_REASONING = ("reasoning_content", "reasoning_details", "thinking_blocks")
_ROLES = {"system": SystemMessage, "developer": SystemMessage, "user": HumanMessage}


class OpenAIMessages:
    """A loop's messages (dicts, or the SDK's own objects), read as LangChain's and written back."""

    def __init__(self, items: Iterable[Any]) -> None:
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise InputError(f"messages must be a list of message dicts, not {type(items).__name__}.")
        self.items = items if isinstance(items, Sequence) else list(items)
        self.messages = LazyMessages(self.items, _read_message)

    def outgoing(self, messages: Iterable[BaseMessage]) -> list[Any]:
        return [self._written(message) for message in messages]

    def _written(self, message: BaseMessage) -> Any:
        if not (message.id or "").startswith(_ID_PREFIX):
            written = convert_to_openai_messages([message])[0]
            if "reasoning_content" in message.additional_kwargs:
                written["reasoning_content"] = message.additional_kwargs["reasoning_content"]
            # Some servers refuse a name on a result.
            return {key: value for key, value in written.items() if key != "name"}
        index = int(str(message.id).removeprefix(_ID_PREFIX))
        item, whole = self.items[index], self.messages[index]
        if message is whole:
            return item
        fields = dict(_fields(item))
        if message.content != whole.content:
            fields["content"] = message.content
        for key in whole.additional_kwargs.keys() - message.additional_kwargs.keys():
            # OpenRouter's `reasoning` is the text of the signed blocks.
            fields = {name: value for name, value in fields.items() if name not in (key, "reasoning")}
        if isinstance(message, AIMessage) and fields.get("tool_calls"):
            fields["tool_calls"] = _written_calls(fields["tool_calls"], message)
        return fields


class ReplyBuilder:
    """Assembles a response's first choice. The SDK does not validate, so any field may be missing."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self._metadata: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def add(self, response: Any) -> "ReplyBuilder":
        """Takes a completion, or one chunk of it."""
        if usage := getattr(response, "usage", None):
            # Some servers repeat it in every chunk, so the last one stands and none are summed.
            tier = getattr(response, "service_tier", None)
            self.usage = read_openai_usage(usage.model_dump(warnings=False), tier)
        self._note("service_tier", getattr(response, "service_tier", None))
        self._note("model_name", getattr(response, "model", None))
        for choice in getattr(response, "choices", None) or ():
            if not choice.index:
                self._note("finish_reason", choice.finish_reason)
                self._gather(getattr(choice, "delta", None) or getattr(choice, "message", None))
        return self

    def message(self) -> AIMessage:
        calls = [
            {"id": "".join(c["id"][:1]), "function": {key: "".join(c[key]) for key in ("name", "arguments")}}
            for c in self._calls.values()
        ]
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        usage = self.usage and {
            "input_tokens": self.usage.input_tokens,
            "output_tokens": self.usage.output_tokens,
            "total_tokens": self.usage.input_tokens + self.usage.output_tokens,
            "input_token_details": {
                "cache_read": self.usage.cache_read_tokens,
                "cache_creation": self.usage.cache_write_tokens,
            },
        }
        return _read_reply(
            {**texts, "tool_calls": calls}, response_metadata=self._metadata, usage_metadata=usage
        )

    def _note(self, key: str, value: object) -> None:
        if value:
            self._metadata[key] = value

    def _gather(self, part: Any) -> None:
        _collect(self._texts, part, "content", "reasoning_content")
        for place, call in enumerate(getattr(part, "tool_calls", None) or ()):
            index = getattr(call, "index", None)
            pieces = self._calls[place if index is None else index]
            _collect(pieces, call, "id")
            _collect(pieces, getattr(call, "function", None), "name", "arguments")


def _fields(item: Any) -> Mapping[str, Any]:
    # An SDK object is dumped the way that the SDK dumps it for a request.
    return item.model_dump(mode="json", exclude_unset=True) if isinstance(item, BaseModel) else item


def _read_message(item: Any, index: int) -> BaseMessage:
    # The id survives the engine's copies, and so leads from a shortened message back to its dict.
    key = f"{_ID_PREFIX}{index}"
    try:
        fields = _fields(item)
        role, content = fields["role"], fields.get("content") or ""
        if role == "assistant":
            return _read_reply(fields, id=key)
        if role == "tool":
            return ToolMessage(content, tool_call_id=fields["tool_call_id"], name=fields.get("name"), id=key)
        if role == "function":
            return FunctionMessage(content=fields["content"] or "", name=fields["name"], id=key)
        return _ROLES[role](content, id=key)  # type: ignore[no-any-return]
    except (KeyError, TypeError, ValueError, AttributeError):
        # Pydantic's own error quotes the content.
        raise InputError(
            f"messages[{index}] is not a Chat Completions message. It needs a role (system, developer, user, "
            "assistant or tool), content that is text or a list of parts, and on a result, tool_call_id."
        ) from None


def _read_reply(item: Any, **extras: Any) -> AIMessage:
    fields = _fields(item)
    calls = [_read_call(call) for call in fields.get("tool_calls") or ()]
    return AIMessage(
        fields.get("content") or "",
        tool_calls=[call for call in calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in calls if isinstance(call["args"], str)],
        additional_kwargs={key: fields[key] for key in _REASONING if fields.get(key)},
        **extras,
    )


def _argument_keys(call: Mapping[str, Any]) -> tuple[str, str]:
    """The keys under which a call holds its arguments."""
    return ("custom", "input") if call.get("type") == "custom" else ("function", "arguments")


def _read_call(item: Any) -> dict[str, Any]:
    """Arguments that are not a JSON object stay text, and are sent back as they were."""
    kind, key = _argument_keys(call := _fields(item))
    made = _fields(call[kind])
    text = made.get(key) or ""
    try:
        parsed = json.loads(text) if isinstance(text, str) and kind == "function" else text
    except (ValueError, RecursionError):
        parsed = None
    return {"id": call.get("id"), "name": made["name"], "args": parsed if isinstance(parsed, dict) else text}


def _written_calls(items: Iterable[Any], message: AIMessage) -> list[Any]:
    parsed, unparsed, written = iter(message.tool_calls), iter(message.invalid_tool_calls), []
    for item in items:
        whole = _read_call(item)["args"]
        args = next(parsed)["args"] if isinstance(whole, dict) else next(unparsed)["args"]
        if args != whole:
            kind, key = _argument_keys(call := _fields(item))
            text = args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)
            item = {**call, kind: {**_fields(call[kind]), key: text}}
        written.append(item)
    return written


def _collect(pieces: dict[str, list[str]], source: Any, *keys: str) -> None:
    for key in keys:
        if isinstance(piece := getattr(source, key, None), str) and piece:
            pieces[key].append(piece)
