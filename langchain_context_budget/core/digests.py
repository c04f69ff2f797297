"""Digests that are the same in every process. They detect change; they keep no secret."""

import threading
from typing import Any

import orjson
from cachetools import FIFOCache, cached
from xxhash import xxh3_64, xxh3_64_intdigest

LONG_TEXT = 1 << 16


def digest(value: Any) -> int:
    try:
        data = orjson.dumps(value, default=repr)
    except orjson.JSONEncodeError:
        # Lone surrogates, huge integers and keys that are not strings.
        data = ascii(value).encode()
    return xxh3_64_intdigest(data)


@cached(FIFOCache(1_024), key=lambda text: (hash(text), len(text)), lock=threading.Lock())
def long_text_digest(text: str) -> int:
    """A string keeps its own hash, so a long one is read once however often it is asked about."""
    state = xxh3_64()
    for start in range(0, len(text), LONG_TEXT):
        state.update(text[start : start + LONG_TEXT].encode(errors="surrogatepass"))
    return state.intdigest()


def text_digest(text: str) -> int:
    return (
        long_text_digest(text)
        if len(text) > LONG_TEXT
        else xxh3_64_intdigest(text.encode(errors="surrogatepass"))
    )


def short_digest(value: Any) -> str:
    return f"{digest(value) >> 16:012x}"
