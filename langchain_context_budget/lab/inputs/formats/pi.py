"""Reads pi's session logs: a tree of entries, whose last branch is the conversation."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain_context_budget.lab.inputs.conversation import (
    CARRIED,
    Conversation,
    Placed,
    assemble,
    totals_only,
)
from langchain_context_budget.lab.inputs.messages.read import TOOL_OUTPUT, said_by


def pi_conversations(entries: Placed, name: str) -> Iterator[Conversation]:
    """The messages between two compactions are one conversation, which opens with what was kept."""
    branch = _last_branch(entries[1:])
    positions = {entry.get("id"): n for n, (_, entry) in enumerate(branch) if "id" in entry}
    parts: list[Placed] = [[]]
    for index, (place, entry) in enumerate(branch):
        if entry["type"] != "compaction":
            parts[-1] += _messages([(place, entry)])
            continue
        # Version 1 has no entry ids. It gives an index that counts the header line.
        first = positions.get(entry.get("firstKeptEntryId"), entry.get("firstKeptEntryIndex", index + 1) - 1)
        tail = [(place, {"message": one}) for one in entry.get("retainedTail", ())] or branch[first:index]
        summary = {"role": "user", "content": entry["summary"], **said_by("summary")}
        parts.append([(place, summary), *((at, {**one, CARRIED: True}) for at, one in _messages(tail))])
    for number, part in enumerate(parts):
        if part:
            yield replace(assemble(part, name, part[0][0]), compacted=bool(number))
    # Other branches, aborted replies, summaries and the models that tools call were paid for too.
    sent = {id(entry) for _, entry in branch if _is_reply(entry) and not _failed(entry["message"])}
    others = [
        (place, {"role": "assistant", "content": "", "id": _id(entry), **_billing(entry)})
        for place, entry in entries
        if id(entry) not in sent and (_is_reply(entry) or "usage" in _billing(entry))
    ]
    yield totals_only(others, name, Counter())


def _is_reply(entry: dict[str, Any]) -> bool:
    return bool(entry.get("message", {}).get("role") == "assistant")


def _failed(message: dict[str, Any]) -> bool:
    return message.get("stopReason") in ("error", "aborted")


def _billing(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.get("message", entry).items() if key in ("usage", "model")}


def _id(entry: dict[str, Any]) -> str | None:
    """The same in the log of a fork, which copies the entries."""
    return f"{entry.get('id')} {entry['timestamp']}" if "timestamp" in entry else None


def _messages(entries: Placed) -> Placed:
    placed = []
    for place, entry in entries:
        match message := entry.get("message", entry):
            case _ if _failed(message) or message.get("excludeFromContext"):
                continue
            case {"role": "assistant", "content": list(blocks)}:
                content = [b | {"type": "tool_use"} if b["type"] == "toolCall" else b for b in blocks]
                message = {**message, "content": content, "id": _id(entry)}
            case {"role": "toolResult"}:
                status, name = "error" if message.get("isError") else None, message.get("toolName")
                call = {"tool_call_id": message["toolCallId"], "name": name, "status": status}
                message = {**message, **call, "role": "tool"}
            case {"role": "bashExecution", "command": command, "output": output}:
                message = {"role": "user", "content": f"{command}\n{output}", **said_by(TOOL_OUTPUT)}
            case {"type": "branch_summary"} | {"role": "branchSummary" | "compactionSummary"}:
                message = {"role": "user", "content": message["summary"], **said_by("summary")}
            case {"type": "custom_message"} | {"role": "custom" | "hookMessage"}:
                message = {"role": "user", "content": message["content"], **said_by("project_instructions")}
            case _ if "message" not in entry:
                continue
        placed.append((place, message))
    return placed


def _last_branch(entries: Placed) -> Placed:
    """Where a parent is not in the file, the line before stands in."""
    known, wanted, branch = {entry.get("id") for _, entry in entries}, None, []
    for place, entry in reversed(entries):
        if wanted in (None, entry.get("id")):
            branch.append((place, entry))
            if entry.get("parentId", "") is None:
                break
            wanted = entry.get("parentId") if entry.get("parentId") in known else None
    return branch[::-1]
