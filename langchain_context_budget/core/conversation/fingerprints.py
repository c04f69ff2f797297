"""Tells whether messages are still what they were, so that nothing outlives the text it was made from."""

import threading
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.parts import argument_text, blocks_of, calls_of, text_of
from langchain_context_budget.core.digests import digest, text_digest

# What is worked out from a long history is cached in blocks of this many messages or steps.
BLOCK = 128
SIGNED = ("tool_calls", "status", "name")


def fingerprints(messages: Sequence[BaseMessage]) -> list[int]:
    """One for each message. It is the same in every process, and after any faithful store's round trip."""
    blocks = (messages[start : start + BLOCK] for start in range(0, len(messages), BLOCK))
    return [own for block in blocks for own in (_cached_block if len(block) == BLOCK else _block)(block)]


def fingerprint(messages: Sequence[BaseMessage]) -> int:
    # Halved, because checkpoints and JSON clients keep only so many bits of an integer.
    return digest(fingerprints(messages)) >> 32


def signature(messages: Iterable[BaseMessage], names: Sequence[str] = SIGNED) -> int:
    """A key for this process's caches."""
    return signature_of([*map(vars, messages)], names)


def signature_of(fields: Sequence[dict[str, Any]], names: Sequence[str] = SIGNED) -> int:
    """From the messages' fields. It runs on every call, so it loops in C."""
    try:
        # A string keeps its hash, so a long text costs no more than a short one.
        contents: object = hash((*map(itemgetter("content"), fields),))
    except TypeError:
        contents = [hash(own) if isinstance(own, str) else own for own in map(itemgetter("content"), fields)]
    return digest([contents, *([*map(dict.get, fields, repeat(name))] for name in names)])


def _block(messages: Sequence[BaseMessage]) -> list[int]:
    found = []
    for message in messages:
        blocks = [message.content] if isinstance(message.content, str) else blocks_of(message)
        content = [text_digest(_uncached(b) if (text := text_of(b)) is None else text) for b in blocks]
        calls = [(call["name"], argument_text(call["args"])) for call in calls_of(message)]
        # Only a person's name: clients often drop a tool's, which its call gives anyway.
        content += [text_digest(message.name)] if message.name and message.type == "human" else []
        found.append(digest((content, calls, vars(message).get("status") == "error")))
    return found


_cached_block = cached(LRUCache(4_000), key=signature, lock=threading.Lock())(_block)


def _uncached(block: object) -> str:
    """Middleware moves `cache_control` from block to block as a conversation grows."""
    fields = block if isinstance(block, dict) else {}
    return argument_text({key: value for key, value in fields.items() if key != "cache_control"})
