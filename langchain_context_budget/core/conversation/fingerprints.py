"""Tells whether messages are still what they were, so that nothing outlives the text it was made from."""

from collections.abc import Collection, Iterable, Iterator
from itertools import repeat
from operator import attrgetter, itemgetter

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.parts import argument_text, blocks_of, calls_of, text_of
from langchain_context_budget.core.digests import digest, text_digest


def fingerprints(messages: Iterable[BaseMessage]) -> Iterator[int]:
    """One for each message. It is the same in every process, and after any faithful store's round trip."""
    for message in messages:
        if isinstance(message.content, str):
            content = [text_digest(message.content)]
        else:
            content = [text_digest(text_of(block) or _uncached(block)) for block in blocks_of(message)]
        calls = [(call["name"], argument_text(call["args"])) for call in calls_of(message)]
        yield digest((content, calls, message.__dict__.get("status") == "error"))


def fingerprint(messages: Iterable[BaseMessage]) -> int:
    # Halved, because checkpoints and JSON clients keep only so many bits of an integer.
    return digest([*fingerprints(messages)]) >> 32


def signature(messages: Collection[BaseMessage], names: tuple[str, ...] = ("tool_calls", "status")) -> int:
    """A key for this process's caches. It runs on every call, so it loops in C."""
    fields = [*map(attrgetter("__dict__"), messages)]
    try:
        # A string keeps its hash, so a long text costs no more than a short one.
        contents: object = hash((*map(itemgetter("content"), fields),))
    except TypeError:
        contents = [hash(m.content) if isinstance(m.content, str) else m.content for m in messages]
    return digest([contents, *([*map(dict.get, fields, repeat(name))] for name in names)])


def _uncached(block: object) -> str:
    """Middleware moves `cache_control` from block to block as a conversation grows."""
    fields = block if isinstance(block, dict) else {}
    return argument_text({key: value for key, value in fields.items() if key != "cache_control"})
