"""Describes a request item by item, in the order that a prefix cache reads it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.capture.fingerprints import Prints, fingerprints, repeats
from langchain_context_budget.adapters.capture.payload import (
    Payload,
    compared_text,
    digest,
    encode,
    is_call,
    masked,
    payload_of,
    unmarked,
)
from langchain_context_budget.adapters.capture.record import Item, Type
from langchain_context_budget.adapters.capture.sources import Provenance, provenances
from langchain_context_budget.adapters.media import block_kind
from langchain_context_budget.core.conversation.marks import PIN_KEY
from langchain_context_budget.core.conversation.parts import text_of
from langchain_context_budget.core.request import Request

CACHE_BYTES = 32 * 2**20
_ENTRY_BYTES = 1_000


@dataclass(frozen=True, slots=True)
class Derived:
    """The fingerprints and digests that follow from an item's bytes."""

    prints: Prints
    unmarked: str | None
    masked: dict[str, str]


class Describer:
    """Turns requests into items. It caches up to `cache_bytes`, since most items recur on the next call."""

    def __init__(self, cache_bytes: int = CACHE_BYTES) -> None:
        self._derived: LRUCache[str, Derived] = LRUCache(
            cache_bytes, lambda d: d.prints.nbytes + _ENTRY_BYTES
        )
        self._lock = Lock()

    def describe(
        self,
        request: Request,
        tokens: Sequence[int],
        positions: Sequence[int | None],
        shortened: Sequence[bool],
        salt: bytes,
    ) -> tuple[list[Item], dict[str, bytes]]:
        """The items, and their bytes by digest. `tokens` run tools, response schema, system, messages."""
        items, prints, stored = [], [], {}
        facts = [*_schemas(request), *_messages(request, positions, shortened)]
        for (payload, known), count in zip(facts, tokens, strict=True):
            data = encode(payload)
            key = digest(data, salt)
            with self._lock:
                derived = self._derived.get(key)
            if derived is None:
                derived = derive(payload, data, salt)
                with self._lock:
                    self._derived[key] = derived
            digests: dict[str, Any] = {"digest": key, "unmarked": derived.unmarked, "masked": derived.masked}
            items.append(Item(bytes=len(data), tokens=max(count, 0), **digests, **known))
            prints.append(derived.prints)
            stored[key] = data
        claim_repetition(items, prints)
        return items, stored


def derive(payload: Payload, data: bytes, salt: bytes) -> Derived:
    bare = encode(unmarked(payload))
    # Replies and results never change between calls, so they need no timestamps or ids masked.
    templated = payload.get("role") not in ("ai", "tool")
    return Derived(
        fingerprints(compared_text(payload)),
        None if bare == data else digest(bare, salt),
        masked(bare, salt) if templated else {},
    )


def claim_repetition(items: Sequence[Item], prints: Sequence[Prints]) -> None:
    """Fills in how much of each item repeats an earlier one of the same request."""
    for item, (share, holder) in zip(items, repeats(prints), strict=True):
        item.repeated, item.repeat_of = share, holder


def claim_stability(items: Sequence[Item], before: Sequence[Item], same_model: bool) -> None:
    """Fills in each item's age, offset and place in the prefix cache, given the previous request's items."""
    ages: dict[str, deque[int]] = defaultdict(deque)
    for item in before:
        ages[item.identity].append(item.age)
    # Each model has a cache of its own.
    offset, in_prefix = 0, same_model
    for index, item in enumerate(items):
        in_prefix = in_prefix and index < len(before) and before[index].identity == item.identity
        item.stable = bool(ages[item.identity])
        item.age = ages[item.identity].popleft() + 1 if item.stable else 0
        item.cache = "reused" if in_prefix else "forfeited" if item.stable else "new"
        item.offset = offset
        offset += item.tokens


def called_tools(message: BaseMessage) -> list[str]:
    """Invalid calls are left out: what stands in place of their name may be any text."""
    return [call["name"] for call in getattr(message, "tool_calls", ())]


def _schemas(request: Request) -> Iterator[tuple[Payload, dict[str, Any]]]:
    shared = {"category": "tools", "authority": "system", "scope": "standing", "position": None}
    for schema in request.tools:
        source = "tool_definition" if "function" in schema else "built_in_tool"
        yield schema, shared | {"tool": _tool_name(schema), "source": source, "type": "tool_definition"}
    if request.response_schema is not None:
        yield request.response_schema, shared | {"source": "response_schema", "type": "response_schema"}


def _tool_name(schema: Mapping[str, Any]) -> str | None:
    match schema:
        case {"function": {"name": str(name)}} | {"name": str(name)} | {"type": str(name)}:
            return name
    return None


def _messages(
    request: Request, positions: Sequence[int | None], shortened: Sequence[bool]
) -> Iterator[tuple[Payload, dict[str, Any]]]:
    messages, opening = [*request.system, *request.messages], len(request.system)
    places, cuts = [*[None] * opening, *positions], [*[False] * opening, *shortened]
    found = provenances(messages, request.tool_sources)
    turn = max((i for i, o in enumerate(found) if o.source == "user" and places[i] is not None), default=0)
    for index, (message, provenance) in enumerate(zip(messages, found, strict=True)):
        pinned = bool(message.response_metadata.get(PIN_KEY))
        standing = pinned or provenance.authority == "system" or provenance.source == "project_instructions"
        # Our messages are told by their id, since a template's messages lack a position too.
        is_ours = (message.id or "").startswith("context-budget-")
        blocks = _blocks(message)
        facts = {
            "category": "system"
            if index < opening
            else "tool_outputs"
            if provenance.is_output
            else "history",
            "source": "library" if places[index] is None and is_ours else provenance.source,
            "type": _type(provenance, blocks),
            "authority": provenance.authority,
            "scope": "standing" if standing else "turn" if index >= turn else "past",
            "position": places[index],
            "blocks": blocks,
            "tool": provenance.tool,
            "looks_like": provenance.looks_like,
            "calls": called_tools(message),
            "pinned": pinned,
            "shortened": cuts[index],
        }
        yield payload_of(message), facts


def _blocks(message: BaseMessage) -> Counter[str]:
    content = [message.content] if isinstance(message.content, str) else message.content
    calls = Counter(
        {key[:-1]: len(getattr(message, key, ())) for key in ("tool_calls", "invalid_tool_calls")}
    )
    kept = (block for block in content if block and not (calls.total() and is_call(block)))
    return Counter(map(_kind, kept)) + calls


def _kind(block: Any) -> str:
    """From a fixed set of words, since a block's own `type` could be any text."""
    if text_of(block) is not None:
        return "text"
    return (
        "reasoning" if isinstance(block.get("thinking", block.get("reasoning")), str) else block_kind(block)
    )


def _type(provenance: Provenance, blocks: Counter[str]) -> Type:
    if provenance.is_output:
        return "tool_result"
    if blocks.keys() & {"tool_call", "invalid_tool_call"}:
        return "tool_call"
    if "opaque" in blocks:
        return "opaque"
    return "media" if blocks.keys() - {"text", "reasoning"} else "text"
