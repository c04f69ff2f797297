"""Joins the items of OpenAI's Responses API, where one reply is several, into messages."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from langchain_context_budget.lab.inputs.left_out import LeftOut

CALLS = ("function_call", "custom_tool_call", "local_shell_call")
RESULTS = tuple(f"{kind}_output" for kind in CALLS)
UNREAD = LeftOut("item", "that only the provider can read, such as a hosted tool's. No call is lost by that")
_HOSTED = ("_call", "_call_output", "_search_output", "compaction", "item_reference", "mcp_list_tools")


def as_messages(placed: Iterable[tuple[str, Any]], left_out: Counter[LeftOut]) -> list[tuple[str, Any]]:
    """Anything that is not such an item passes as it is."""
    found: list[tuple[str, Any]] = []
    for place, item in placed:
        match item:
            case {"type": "reasoning"} | {"role": "exit"}:
                # Encrypted reasoning's size says nothing of its tokens. mini-SWE-agent's exit is never sent.
                pass
            case {"output": list(items)} if "role" not in item and "type" not in item:
                found.append((place, {**item, **reply_from(items)}))
            case {"type": kind} if kind in CALLS:
                reply = {"role": "assistant", "content": ""}
                if found and _takes_calls(found[-1][1]):
                    place, reply = found.pop()
                calls, usage = [*reply.get("tool_calls", ()), _call(item)], item.get("usage")
                found.append((place, {**reply, "tool_calls": calls, "usage": usage or reply.get("usage")}))
            case {"type": kind} if kind in RESULTS:
                result = {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
                found.append((place, result))
            case {"type": str(kind)} if kind.endswith(_HOSTED) and "role" not in item:
                left_out[UNREAD] += 1
            case _:
                found.append((place, item))
    return found


def reply_from(output: Iterable[Any]) -> dict[str, Any]:
    """The one message for the items of one response."""
    items = [item for item in output if isinstance(item, dict)]
    said = (item.get("content") or [] for item in items if item.get("role") == "assistant")
    return {
        "role": "assistant",
        "content": [block for one in said for block in (one if isinstance(one, list) else [one])],
        "tool_calls": [_call(item) for item in items if item.get("type") in CALLS],
    }


def _call(item: dict[str, Any]) -> dict[str, Any]:
    # A custom tool takes free text, and the local shell has an action and no name.
    given = item.get("action") or {"input": item.get("input")}
    name = item.get("name", "local_shell" if "action" in item else None)
    return {"id": item.get("call_id"), "name": name, "arguments": item.get("arguments", given)}


def _takes_calls(item: Any) -> bool:
    is_reply = isinstance(item, dict) and item.get("role") == "assistant"
    return is_reply and isinstance(item.get("tool_calls", []), list)
