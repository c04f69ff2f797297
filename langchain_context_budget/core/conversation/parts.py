"""Takes a message apart into the pieces that can be shown or left out, and puts it back together."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.calls import answer_id, call_id, opened
from langchain_context_budget.core.conversation.calls import calls_of as calls_of

_ROLES = {
    "human": "human",
    "user": "human",
    "HumanMessageChunk": "human",
    "ai": "ai",
    "assistant": "ai",
    "AIMessageChunk": "ai",
    "tool": "tool",
    "ToolMessageChunk": "tool",
    "function": "tool",
    "system": "system",
    "developer": "system",
    "SystemMessageChunk": "system",
}
_TEXT_BLOCKS = ("text", "text-plain", "input_text", "output_text", None)
# These repeat what `tool_calls` holds.
CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call")
# The results that can be cut, and the key that holds the text or blocks of each.
_BODIES = {"tool_result": "content", "custom_tool_call_output": "output", "apply_patch_call_output": "output"}
# These instruct the provider, so a label cannot stand in for them.
_DIRECTIVES = ("tool_reference", "tool_search_output", "compaction", "configuration_update")
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str, sort_keys=True)


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """A text, a tool call's argument or a media block of one message."""

    position: int
    """Where the message stands in the conversation, from 0."""
    slot: int
    """Which part of the message this is."""
    role: str
    """`human`, `ai`, `tool` or `system`."""
    kind: Literal["text", "argument", "media"]
    text: str
    """For media, a placeholder such as `[image]`."""
    call: Mapping[str, Any] | None = None
    """The tool call that this is an argument or a result of."""

    def passage(self, start: int = 0, end: int | None = None) -> "Passage":
        """The characters `text[start:end]`; by default, the whole part."""
        start, end, _ = slice(start, end).indices(len(self.text))
        return Passage(self, start, max(start, end))


class Passage(NamedTuple):
    """A run of characters to show. Make one with `Part.passage`."""

    part: Part
    start: int
    end: int


def role_of(message: BaseMessage) -> str:
    role = _ROLES.get(message.type) or _ROLES.get(getattr(message, "role", ""), "human")
    # Anthropic's own format puts results in a user message, and LangChain passes that through.
    if role == "human" and not isinstance(message.content, str) and any(map(_is_result, message.content)):
        return "tool"
    return role


def blocks_of(message: BaseMessage) -> list[Any]:
    """The content, with each result block replaced by what it holds. A part's slot is an index in this."""
    if not isinstance(content := message.content, str):
        return [inner for block in content for inner in _inside(block)]
    return [{"type": "input_image", "image_url": content}] if _is_screenshot(message) else [content]


def text_of(block: Any) -> str | None:
    """The text of a content block, or None if it is not a text block."""
    if isinstance(block, str):
        return block
    text = block.get("text")
    return text if isinstance(text, str) and block.get("type") in _TEXT_BLOCKS else None


def argument_text(value: Any) -> str:
    """The same text however a store has ordered the keys, and whether it wrote 5.0 or 5."""
    return str(value) if isinstance(value, str) or type(value) is int else _ENCODER.encode(_plain(value))


def arguments_of(call: Mapping[str, Any]) -> dict[str, Any]:
    """In the order of their slots. Arguments that did not parse have no name."""
    args = call["args"]
    return (
        (args if len(args) < 2 else {key: args[key] for key in sorted(args, key=str)})
        if isinstance(args, dict)
        else {"": args or ""}
    )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parts_of(message: BaseMessage, position: int = 0, calls: Sequence[Mapping[str, Any]] = ()) -> list[Part]:
    """Content blocks take the first slots and arguments the rest. `calls` are those that it answers."""
    role, parts, slot, waiting = role_of(message), [], 0, iter(calls)
    call = calls[0] if calls else None
    for outer in blocks_of(message) if isinstance(message.content, str) else message.content:
        speaker, answered = role, call
        if answer_id(outer):
            answered = next(waiting, call)
        elif role == "tool" and _ROLES.get(message.type) != "tool":
            speaker, answered = "human", None
        for block in _inside(outer):
            if text := text_of(block):
                parts.append(Part(position, slot, speaker, "text", text, answered))
            elif text is None and role in ("human", "tool") and _is_media(block):
                kind = str(block.get("type", "media")).removesuffix("_url")
                parts.append(Part(position, slot, speaker, "media", f"[{kind[:30]}]", answered))
            slot += 1
    for made in calls_of(message):
        for value in arguments_of(made).values():
            parts.append(Part(position, slot, role, "argument", argument_text(value), made))
            slot += 1
    return parts


def with_texts(message: BaseMessage, texts: Mapping[int, str]) -> BaseMessage:
    """A copy of the message with the parts in these slots replaced, each result keeping its form."""
    if _is_screenshot(message):
        # Only an image can answer a computer call, so it leaves with its step or not at all.
        return message
    new = map(texts.get, count())
    content = [_with_text(block, new) for block in _listed(message.content)]
    update: dict[str, Any] = {}
    if calls := [{**call, "args": _with_arguments(call, new)} for call in calls_of(message)]:
        parsed, unparsed = len(message.tool_calls), len(message.invalid_tool_calls)  # type: ignore[attr-defined]
        update = {"tool_calls": calls[:parsed], "invalid_tool_calls": calls[parsed : parsed + unparsed]}
        in_content = {call["id"]: call["args"] for call in calls[parsed + unparsed :]}
        content = [
            {**block, "input": in_content[key]} if key in in_content and "input" in block else block
            for block in content
            if (key := call_id(block)) in in_content or opened(block)[0] not in CALL_BLOCKS
        ]
    update["content"] = content[0] if isinstance(message.content, str) else content
    return message.model_copy(update=update)


def _with_arguments(call: Mapping[str, Any], new: Iterator[str | None]) -> Any:
    changed = {key: text for key in arguments_of(call) if (text := next(new)) is not None}
    return call["args"] | changed if isinstance(call["args"], dict) else changed.get("", call["args"])


def _with_text(block: Any, new: Iterator[str | None]) -> Any:
    """Takes one item of `new` for each slot in the block."""
    kind, fields = opened(block)
    if key := _BODIES.get(kind):
        if not (inner := [_with_text(item, new) for item in _body(block)]):
            return block
        body = {**fields, key: inner[0] if isinstance(fields[key], str) else inner}
        return body if fields is block else {**block, "value": body}
    if (text := next(new)) is None:
        return block
    if isinstance(block, str):
        return text
    if text_of(block) is not None:
        return {**block, "text": text}
    kind = "input_text" if kind.startswith("input_") and kind != "input_audio" else "text"
    return {"type": kind, "text": text, **{k: v for k, v in block.items() if k == "cache_control"}}


def _inside(block: Any) -> list[Any]:
    if opened(block)[0] not in _BODIES:
        return [block]
    return [inner for item in _body(block) for inner in _inside(item)]


def _body(result: Any) -> list[Any]:
    kind, fields = opened(result)
    return _listed(body) if isinstance(body := fields.get(_BODIES[kind]), str | list) else []


def _listed(content: str | list[Any]) -> list[Any]:
    return [content] if isinstance(content, str) else content


def _is_result(block: Any) -> bool:
    return answer_id(block) is not None


def _is_media(block: Any) -> bool:
    return not _is_result(block) and opened(block)[0] not in _DIRECTIVES


def _is_screenshot(message: BaseMessage) -> bool:
    return message.additional_kwargs.get("type") == "computer_call_output"
