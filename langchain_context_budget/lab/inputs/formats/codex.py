"""Reads Codex's session logs, in which a reply is several items and its count is an entry of its own."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_context_budget.lab.inputs.conversation import (
    CARRIED,
    Conversation,
    Placed,
    assemble,
    totals_only,
)
from langchain_context_budget.lab.inputs.left_out import LeftOut
from langchain_context_budget.lab.inputs.messages.read import said_by
from langchain_context_budget.lab.inputs.messages.responses import CALLS, RESULTS, UNREAD, reply_from

_CONTEXT = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_UNCOUNTED = LeftOut("assistant message", "with no count, as when interrupted or copied from another log")


@dataclass
class _Reply:
    items: list[Any] = field(default_factory=list)
    count: dict[str, Any] = field(default_factory=dict)
    followed_by: set[str] = field(default_factory=set)
    """The roles of the messages since its first item."""


def codex_conversations(entries: Placed, name: str) -> Iterator[Conversation]:
    """The messages between two compactions are one conversation, which opens with what was kept."""
    # The first releases wrote the items with no envelope.
    if "payload" not in entries[0][1]:
        entries = [(at, {"type": "response_item", "payload": item}) for at, item in entries if "type" in item]
    counts, left_out = _counts(entries), Counter[LeftOut]()
    system: Placed = []
    parts: list[Placed] = [[]]
    spare: Placed = []
    model = reply = None
    # Some releases write a count before its reply's items, and the others after them.
    first_reply = next((n for n, (_, e) in enumerate(entries) if _is_reply(e)), len(entries))
    counts_first = min(counts, default=first_reply) < first_reply
    for number, (place, entry) in enumerate(entries):
        if count := counts.get(number):
            if reply and not reply.count and not counts_first:
                reply.count = count | {"model": model}
            else:
                spare.append((place, {"role": "assistant", "content": "", "model": model, **count}))
            reply = None
        payload = entry["payload"]
        match entry["type"], payload:
            case "session_meta", {"base_instructions": {"text": str(text)}}:
                system = [(place, {"role": "system", "content": text})]
            case "turn_context", {"model": str()}:
                model = payload["model"]
            case "compacted", _:
                summary = {"role": "user", "content": payload.get("message"), **said_by("summary")}
                kept = payload.get("replacement_history") or [summary]
                parts.append([(place, {**item, CARRIED: True}) for item in kept if "role" in item])
                reply = None
            case "response_item", _ if _is_reply(entry):
                # Parallel calls may each be followed by its result, and only the counts tell where they end.
                between = {"tool"} if counts and payload.get("type") in CALLS else set()
                if not reply or reply.followed_by - between:
                    reply = _Reply(count=spare.pop()[1] if counts_first and spare else {})
                    parts[-1].append((place, reply))
                reply.items.append(payload)
            case "response_item", _ if "role" in payload or payload["type"] in RESULTS:
                parts[-1].append((place, _marked(payload)))
                if reply:
                    reply.followed_by.add(payload.get("role", "tool"))
            case "response_item", {"type": kind} if kind not in ("reasoning", "ghost_snapshot"):
                left_out[UNREAD] += 1
    for _, one in (pair for part in parts for pair in part):
        if counts and isinstance(one, _Reply) and not one.count:
            one.count = {CARRIED: True}
            left_out[_UNCOUNTED] += 1
    for number, part in enumerate(parts):
        placed = [
            (at, one.count | reply_from(one.items) if isinstance(one, _Reply) else one) for at, one in part
        ]
        if any(isinstance(one, _Reply) or one.get("role") == "user" for _, one in part):
            yield replace(assemble([*system, *placed], name, part[0][0], model), compacted=bool(number))
    yield totals_only(spare, name, left_out)


def _is_reply(entry: dict[str, Any]) -> bool:
    item = entry["payload"] if entry["type"] == "response_item" else {}
    return item.get("role") == "assistant" or item.get("type") in CALLS


def _marked(message: dict[str, Any]) -> dict[str, Any]:
    match message:
        case {"role": "user", "content": [{"text": str(text)}, *_]} if text.startswith(_CONTEXT):
            return message | said_by("project_instructions")
    return message


def _counts(entries: Placed) -> dict[int, dict[str, Any]]:
    """Each call's usage once, by entry. An event repeats it whenever the rate limits change."""
    found: dict[int, dict[str, Any]] = {}
    seen, has_records = set(), False
    for number, (_, entry) in enumerate(entries):
        match entry["type"], entry["payload"]:
            case "token_usage_record", {"usage": dict(usage)} as record:
                has_records, mark = True, record.get("response_id") or record.get("thread_token_usage")
            case "event_msg", {"info": {"last_token_usage": dict(usage)} as info} if not has_records:
                mark = info.get("total_token_usage")
            case _:
                continue
        # A forked session copies the counts, so they also serve as the reply's id. A compaction has an input
        # of 0.
        if usage.get("input_tokens") and (key := json.dumps([mark, usage], sort_keys=True)) not in seen:
            seen.add(key)
            found[number] = {"usage": usage, "id": key if mark else None}
    return found
