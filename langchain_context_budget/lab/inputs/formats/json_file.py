"""Tells which program wrote a JSON or JSON Lines file, and finds the conversations in it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.conversation import (
    MESSAGE_LISTS,
    Conversation,
    Placed,
    assemble,
    from_request,
    numbered,
)
from langchain_context_budget.lab.inputs.documents import Node, documents
from langchain_context_budget.lab.inputs.files import FORMATS
from langchain_context_budget.lab.inputs.formats.claude_code import claude_code_conversations
from langchain_context_budget.lab.inputs.formats.codex import codex_conversations
from langchain_context_budget.lab.inputs.formats.langfuse import langfuse_spans
from langchain_context_budget.lab.inputs.formats.langsmith import langsmith_spans
from langchain_context_budget.lab.inputs.formats.otlp import otlp_spans
from langchain_context_budget.lab.inputs.formats.overlap import without_prefixes
from langchain_context_budget.lab.inputs.formats.pi import pi_conversations
from langchain_context_budget.lab.inputs.formats.spans import Span, traced_conversations
from langchain_context_budget.lab.inputs.messages.read import is_message
from langchain_context_budget.lab.inputs.messages.usage import CountError

# The fields of LangGraph's StateSnapshot, a named tuple, which JSON saves as a list.
_SNAPSHOT = ("values", "next", "config", "metadata")
_Reader = Callable[[Placed, str], Iterable[Conversation]]


class UnknownFormatError(InputError):
    """The file is sound JSON, but of no kind that can be read."""


def conversations_in(file: Path) -> list[Conversation]:
    nodes, name = list(documents(file)), Path(file.name.removesuffix(".gz")).stem
    if not nodes:
        raise InputError(f"{file}, line 1: the file is empty. Give a file of messages.")
    whole = nodes[0] if len(nodes) == 1 else None
    if whole and isinstance(whole.value, list) and whole.value and not _snapshot(whole.value):
        nodes = whole.elements()
    entries = [(f"{file}, line {node.line}", node.value) for node in nodes]
    if log := _log_reader([value for _, value in entries]):
        try:
            found = [replace(one, logged=True) for one in log[1](entries, name)]
        except CountError as error:
            raise InputError(f"{file}: {error}. Mend the count or delete it.") from None
        except (LookupError, TypeError, AttributeError):
            raise InputError(
                f"{file} looks like {log[0]}, but an entry lacks a field or has one of the wrong type. "
                "Give the file as it was written."
            ) from None
    elif _is_conversation(nodes[0].value):
        found = without_prefixes(_conversations(nodes, name, file))
    elif not any(is_message(value) for _, value in entries):
        raise UnknownFormatError(f"{file} is in none of the formats that can be read. {FORMATS}")
    elif whole and isinstance(whole.value, list):
        found = [_conversation(whole, name, file)]
    else:
        found = [assemble(entries, name, str(file))]
    # Calls with totals only are a session of their own, beside the conversation that they branched from.
    told = {one.thread for one in found if one.messages}
    named = [
        replace(
            one,
            name=(one.thread or name) + " (other calls)" * (not one.messages and one.thread in told),
            folder=str(file.parent),
        )
        for one in found
    ]
    empty = [one for one in named if not (one.messages or one.totals_only)]
    return [*numbered(one for one in named if one.messages or one.totals_only), *empty]


def _log_reader(values: list[Any]) -> tuple[str, _Reader] | None:
    match values[0]:
        case {"run_type": _} | {"post": list()} | {"patch": list()} | {"runs": [{"run_type": _}, *_]}:
            return "LangSmith runs", _traced(langsmith_spans)
        case {"resourceSpans": _} | {"resource_spans": _} | {"batches": [{"scopeSpans": _}, *_]}:
            return "OTLP spans", _traced(otlp_spans)
        case {"data": [first, *_]} if _is_langfuse(first):
            return "a Langfuse export", _traced(langfuse_spans)
        case first if _is_langfuse(first):
            return "a Langfuse export", _traced(langfuse_spans)
        case {"type": str(), "payload": dict()}:
            return "a Codex session", codex_conversations
        case {"type": "session", "id": _}:
            return "a pi session", pi_conversations
    for value in values:
        match value:
            case {"record_type": "state"}:
                return "a Codex session", codex_conversations
            # Claude Code opens a file with bookkeeping of many kinds, and some files hold nothing else.
            case (
                {"uuid": _, "message": _}
                | {"type": "assistant", "message": {"role": _}}
                | {"leafUuid": _}
                | {"messageId": _, "snapshot": _}
            ):
                return "a Claude Code session", claude_code_conversations
    return None


def _traced(spans_in: Callable[[Placed], Iterable[Span]]) -> _Reader:
    return lambda entries, name: traced_conversations(spans_in(entries), name)


def _is_langfuse(value: Any) -> bool:
    match value:
        case {"observations": [{"type": _, "id": _}, *_]} | {"trace": {"observations": list()}}:
            return True
        case {"type": str(), "traceId": _, "startTime": _} | {"type": str(), "trace_id": _, "start_time": _}:
            return True
    return False


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) or (
        isinstance(value, dict)
        and bool(value.keys() & {*MESSAGE_LISTS, "values"})
        and not value.keys() & {"role", "content"}
    )


def _snapshot(value: Any) -> dict[str, Any] | None:
    match value:
        case [dict(), list(), dict(), *_]:
            return dict(zip(_SNAPSHOT, value, strict=False))
        case {"values": dict()} if "messages" not in value:
            return dict(value)
    return None


def _conversations(nodes: list[Node], name: str, file: Path) -> Iterator[Conversation]:
    """A state history holds every checkpoint of a thread, of which the newest is the thread."""
    newest: dict[object, tuple[str, Node, str | None]] = {}
    for node in nodes:
        if not (snapshot := _snapshot(node.value)):
            yield _conversation(node, name, file)
            continue
        match snapshot:
            case {"config": {"configurable": dict(ids)}} | {"checkpoint": dict(ids)}:
                pass
            case _:
                ids = {}
        thread = str(ids["thread_id"]) if "thread_id" in ids else None
        key = (thread, str(ids.get("checkpoint_ns") or "")) if thread else id(node)
        order = str(ids.get("checkpoint_id"))
        # A thread's first checkpoint is empty.
        if snapshot["values"].get("messages") and order > newest.get(key, ("",))[0]:
            values = node.elements()[0] if isinstance(node.value, list) else node.members()["values"]
            newest[key] = order, values, thread
    for _, values, thread in newest.values():
        yield replace(_conversation(values, name, file), thread=thread)


def _conversation(node: Node, name: str, file: Path) -> Conversation:
    members = node.members() if isinstance(node.value, dict) else {"messages": node}

    def places(key: str) -> list[str]:
        return [f"{file}, line {message.line}" for message in members[key].elements()]

    saved = {key: member.value for key, member in members.items()}
    return from_request(saved, name, f"{file}, line {node.line}", places)
