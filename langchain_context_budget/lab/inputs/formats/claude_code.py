"""Reads Claude Code's session logs, in which each record names its parent."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_context_budget.lab.inputs.conversation import (
    CARRIED,
    Conversation,
    Placed,
    assemble,
    totals_only,
)
from langchain_context_budget.lab.inputs.left_out import FAILED, LeftOut
from langchain_context_budget.lab.inputs.messages.read import TOOL_OUTPUT, said_by

_OUTPUT = ("<bash-stdout>", "<bash-stderr>", "<local-command-stdout>", "<task-notification>")
_NOT_PROMPTS = (*_OUTPUT, "<bash-input>", "<command-", "[Request interrupted")
_SUBAGENTS = LeftOut("subagent call", "shown only as progress. A subagent's own log has its calls")


class _Record(NamedTuple):
    place: str
    entry: dict[str, Any]
    follows: object
    """The id of the nearest ancestor that is a message."""


def claude_code_conversations(entries: Placed, name: str) -> Iterator[Conversation]:
    """A conversation for each tree of records: a compaction starts one, and so does a subagent."""
    replies: dict[object, dict[str, Any]] = {}
    saved: dict[object, tuple[str, Any]] = {}
    rewound: Placed = []
    for tree in _trees(entries):
        placed = _history(tree, replies, saved, rewound)
        if placed:
            compacted = any(record.entry.get("isCompactSummary") for record in tree)
            yield replace(assemble(placed, name, placed[0][0]), compacted=compacted)
    failed, shown = 0, set()
    for _, entry in entries:
        match entry:
            case {"message": {"model": "<synthetic>"}, "isApiErrorMessage": True} | {"subtype": "api_error"}:
                failed += 1
            case {"type": "progress", "data": {"message": {"message": {"id": str(reply), "usage": _}}}}:
                shown.add(reply)
    yield totals_only(rewound, name, Counter({FAILED: failed, _SUBAGENTS: len(shown - replies.keys())}))


def _trees(entries: Placed) -> list[list[_Record]]:
    """The records under each root in the file's order, except that a parent comes before its children."""
    pending: dict[object, tuple[str, dict[str, Any], object]] = {}
    known, last = {entry.get("uuid") for _, entry in entries} - {None}, dict[object, object]()
    for place, entry in entries:
        key = entry.get("uuid") or id(entry)
        if key in pending or not entry.keys() & {"uuid", "message"}:
            continue
        agent = entry.get("parent_tool_use_id") or (entry.get("isSidechain") and entry.get("agentId", True))
        # Where a parent is not in the file, the same agent's previous record stands in.
        parent = entry.get("parentUuid", "")
        parent = parent if parent is None or parent in known else last.get(agent or None)
        pending[key], last[agent or None] = (place, entry, parent), key
    trees: dict[object, list[_Record]] = defaultdict(list)
    done: dict[object, tuple[object, object]] = {}
    for key in list(pending):
        ancestors = []
        while key in pending:
            ancestors.append((key, *pending.pop(key)))
            key = ancestors[-1][-1]
        for key, place, entry, parent in reversed(ancestors):
            root, follows = done.get(parent, (key, None))
            trees[root].append(_Record(place, entry, follows))
            done[key] = root, key if isinstance(entry.get("message"), dict) else follows
    return list(trees.values())


def _history(
    tree: list[_Record],
    replies: dict[object, dict[str, Any]],
    saved: dict[object, tuple[str, Any]],
    rewound: Placed,
) -> Placed:
    """The messages of one tree. `replies` and `saved` hold those read so far, by message id and by uuid.

    Parallel calls, retries, hooks and shell commands all fork the tree, and the model still saw both sides.
    Only a second prompt after the same message is a rewind, whose replies are moved to `rewound`.
    """
    placed: Placed = []
    prompts: dict[object, int] = {}
    own: set[object] = set()
    for place, entry, follows in tree:
        # A synthetic reply is a notice, which no model wrote.
        if not isinstance(message := entry.get("message"), dict) or message.get("model") == "<synthetic>":
            continue
        message, text = dict(message), _opening(message)
        if message["role"] == "assistant" and (key := message.get("id")):
            if key in own:
                _extend(replies[key], message)
                continue
            own.add(key)
            message[CARRIED], replies[key] = key in replies, message
        elif entry.get("isCompactSummary") or entry.get("isMeta"):
            message |= said_by("summary" if entry.get("isCompactSummary") else "project_instructions")
        elif text and text.startswith(_OUTPUT):
            message |= said_by(TOOL_OUTPUT)
        elif message["role"] == "user" and text is not None and not text.startswith(_NOT_PROMPTS):
            cut = prompts.get(follows, len(placed))
            rewound += [pair for pair in placed[cut:] if pair[1]["role"] == "assistant"]
            del placed[cut:]
            while prompts and next(reversed(prompts.values())) >= cut:
                prompts.popitem()
            prompts[follows] = cut
        placed.append(saved.setdefault(entry.get("uuid") or id(entry), (place, message)))
        if entry.get("isCompactSummary"):
            kept = (tree[0].entry.get("compactMetadata") or {}).get("preservedMessages") or {}
            earlier = (saved[key] for key in kept.get("uuids", ()) if key in saved)
            placed += [(where, {**one, CARRIED: True}) for where, one in earlier]
    return placed


def _opening(message: dict[str, Any]) -> str | None:
    """The text that a message starts with. None if it answers a call."""
    if isinstance(content := message["content"], str):
        return content.lstrip()
    if any(block.get("type") == "tool_result" for block in content):
        return None
    return next((str(block["text"]).lstrip() for block in content if block.get("type") == "text"), "")


def _extend(reply: dict[str, Any], line: dict[str, Any]) -> None:
    """A reply takes a line for each block. Each repeats the usage, as far as it was known by then."""
    contents = [one["content"] for one in (reply, line)]
    old, new = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in contents)
    reply["content"] = [*old, *(block for block in new if block not in old)]
    counts = {key: value for key, value in (line.get("usage") or {}).items() if value}
    reply["usage"] = counts if "input_tokens" in counts else {**(reply.get("usage") or {}), **counts}
