"""The one loader. A source is a path, a PostgreSQL URL, messages, a graph's state, or a list of these."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.capture import captured_conversations
from langchain_context_budget.lab.inputs.capture_session import session_from_capture
from langchain_context_budget.lab.inputs.conversation import Conversation, conversation_from
from langchain_context_budget.lab.inputs.event_log import sessions_from_log
from langchain_context_budget.lab.inputs.fetches import Refetches
from langchain_context_budget.lab.inputs.files import InputFile, input_files
from langchain_context_budget.lab.inputs.formats.json_file import UnknownFormatError, conversations_in
from langchain_context_budget.lab.inputs.formats.overlap import counted_once
from langchain_context_budget.lab.inputs.left_out import LeftOut
from langchain_context_budget.lab.inputs.manifest import frozen_captures
from langchain_context_budget.lab.inputs.session import Session
from langchain_context_budget.lab.inputs.threads.session import session_from_thread
from langchain_context_budget.lab.wording import listed

_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?:/", re.IGNORECASE)
_OTHER_FILES = LeftOut("file", "in no format that can be read")
_NO_REQUEST = LeftOut("call", "with counts but no messages, which `report` includes")


def load_thread(source: Any, thread: str | None = None) -> Conversation:
    """One conversation as it is stored, by its thread's id or its name. A source of one needs neither."""
    found = load_conversations(source, thread)
    chosen = [one for one in found if one.name == thread] or [
        one for one in found if thread in (None, one.thread)
    ]
    # A file of bare messages, or a graph's state, does not say which thread it is.
    if len(chosen) == 1 or (len(found) == 1 and found[0].thread is None):
        return (chosen or found)[0]
    problem = "There are several conversations" if chosen else f"There is no thread {thread!r}"
    raise InputError(f"{problem}. Name one of: {listed([one.name for one in chosen or found])}.")


def load_conversations(source: Any, wanted: str | None = None) -> list[Conversation]:
    """Every conversation, in order. A database is read only for the threads with `wanted` in their id."""
    inputs, found, left_out = list(_read(source, wanted)), [], Counter[LeftOut]()
    for one in inputs:
        if isinstance(one, Conversation) and one.messages:
            found.append(one)
        elif isinstance(one, Conversation):
            left_out.update({**one.left_out, _NO_REQUEST: len(one.totals_only)})
        elif one.kind == "capture":
            found += captured_conversations(one.path)
    # An event log or a manifest may lie beside conversations, but cannot stand in for them.
    if not found:
        raise InputError(
            f"{_names(inputs)} holds no messages. Give saved conversations or a capture with content."
        )
    return [replace(found[0], left_out=left_out + Counter(found[0].left_out)), *found[1:]]


def load_sessions(source: Any, wanted: str | None = None) -> list[Session]:
    """The sessions with at least one answered call. `wanted` is as for `load_conversations`."""
    inputs, found = list(_read(source, wanted)), []
    refetches: dict[tuple[str, str], Refetches] = {}
    for one in inputs:
        if isinstance(one, Conversation):
            found.append(session := session_from_thread(one))
            if session.kind == "conversation":
                key = session.lineage
                refetches[key] = refetches[key] if one.compacted and key in refetches else Refetches()
                session.repeats = refetches[key].in_stretch(one.messages, one.carried)
        elif one.kind == "capture":
            found.append(session_from_capture(one.path))
        elif one.kind == "event log":
            found += sessions_from_log(one.path)
    # A log kept beside a capture tells of the same calls, in less detail.
    captured = {(s.name, e.trace_id) for s in found if s.kind == "capture" for e in s.events}
    found = [
        s
        for s in found
        if not (s.kind == "event log" and {(s.name, e.trace_id) for e in s.events} <= captured)
    ]
    unanswered, found = [s for s in found if not s.calls], [s for s in found if s.calls]
    if not found:
        raise InputError(
            f"There is no answered model call in {_names(inputs)}. "
            "Give a capture, an event log or a conversation with a reply in it."
        )
    for session in unanswered:
        found[0].left_out.update(session.left_out)
    # A capture names its files by a hash, which is no order to read them in.
    return sorted(found, key=lambda s: (s.folder, s.name if s.kind == "capture" else ""))


def _read(source: Any, wanted: str | None, name: str = "conversation") -> Iterator[Conversation | InputFile]:
    """Conversations are read at once. The files that we wrote ourselves are read as they are needed."""
    if isinstance(source, str | PathLike):
        source = [source]
    if (state := _state(source)) is not None:
        # Imported late, since it brings in LangGraph, which plain files do not need.
        from langchain_context_budget.adapters.thread_secret import stored_secret

        if "messages" not in state:
            raise InputError(
                f"{name}: the state has no `messages`. Check the thread id, or pass the messages."
            )
        found = conversation_from(state["messages"], name, tools=state.get("tools") or ())
        yield replace(found, secret=stored_secret(state))
        return
    items = list(source) if isinstance(source, Iterable) else source
    if not isinstance(items, list) or not items or not _holds_conversations(items[0]):
        yield conversation_from(items, name)
    elif all(hasattr(item, "parent_config") for item in items):
        # `get_state_history` gives every checkpoint of one thread, newest first.
        by_thread = {str(item.config["configurable"].get("thread_id")): item for item in reversed(items)}
        for thread, snapshot in reversed(by_thread.items()):
            yield from _read(snapshot, wanted, thread)
    elif all(isinstance(item, str | PathLike) for item in items):
        urls = [str(item) for item in items if _POSTGRES.match(str(item))]
        yield from _read_paths([Path(item) for item in items if str(item) not in urls], wanted)
        for url in dict.fromkeys(urls):
            yield from _read_checkpointer(url, wanted)
    else:
        for number, item in enumerate(items, 1):
            yield from _read(item, wanted, f"{name} {number}")


def _read_paths(paths: list[Path], wanted: str | None) -> Iterator[Conversation | InputFile]:
    files = input_files(paths)
    # A manifest on the command line stands for its captures. `input_files` drops any that are named twice.
    manifests = [file.path for file in files if file.kind == "manifest" and file.path in paths]
    if manifests:
        files = input_files([*paths, *(found for file in manifests for found in frozen_captures(file))])
    seen: set[tuple[str, int, int]] = set()
    unknown: list[InputError] = []
    for file in files:
        if file.kind == "conversation":
            try:
                yield from (counted_once(one, seen) for one in conversations_in(file.path))
            except UnknownFormatError as error:
                # Agents keep their settings and indexes beside their logs.
                unknown.append(error)
                if file.path in paths or len(unknown) == len(files):
                    raise
        elif file.kind == "checkpointer":
            yield from _read_checkpointer(file.path, wanted)
        else:
            yield file
    if unknown:
        yield Conversation("other files", None, [], [], [], left_out={_OTHER_FILES: len(unknown)})


def _read_checkpointer(source: Path | str, wanted: str | None) -> list[Conversation]:
    # Imported late, since it brings in LangGraph, which plain files do not need.
    from langchain_context_budget.lab.inputs.formats import checkpointer

    if isinstance(source, Path):
        return checkpointer.sqlite_conversations(source, wanted)
    return checkpointer.postgres_conversations(source, wanted)


def _state(source: Any) -> Mapping[str, Any] | None:
    """A state is a mapping, and a snapshot keeps one under `values`."""
    state = source if isinstance(source, Mapping) else getattr(source, "values", None)
    return state if isinstance(state, Mapping) else None


def _holds_conversations(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "messages" in item
    return isinstance(item, str | PathLike | list) or _state(item) is not None


def _names(inputs: list[Conversation | InputFile]) -> str:
    return listed(
        [one.name if isinstance(one, Conversation) else f"{one.path} ({one.kind})" for one in inputs]
    )
