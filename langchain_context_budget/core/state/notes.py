"""A model's notes, which are the one copy of content that we store, and so are stored sealed.

Their key is made from the messages that their writer could have seen, and from the thread's secret if it has
one. So the stamp tells a client nothing, and erasing a message destroys every copy of the notes on it.
"""

import base64
import hashlib
import threading
import zlib
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from langchain_context_budget.core.conversation.fingerprints import fingerprints, signature_of
from langchain_context_budget.core.conversation.history import History

# A client can forge a note where the thread has no secret, so what one unpacks to is bounded.
MOST_BYTES = 1_000_000


class Note(NamedTuple):
    """Notes on the messages from `start` up to `end`, written with the first `seen` messages in reach."""

    start: int
    end: int
    seen: int
    sealed: str = ""
    text: str = ""
    """Empty until it is opened. Only the summary of an older layout is stored with it."""

    def covers(self, position: int) -> bool:
        return self.start <= position < self.end


_opened: LRUCache[object, tuple[Note, ...]] = LRUCache(512)
_lock = threading.Lock()


def sealed(note: Note, history: History, secret: str) -> Note:
    cipher = _cipher(array("Q", fingerprints(history.until(note.seen))), secret)
    packed = zlib.compress(note.text.encode(errors="surrogatepass"))
    return note._replace(sealed=base64.b64encode(cipher.encrypt(packed, None)).decode())


def opened(notes: Sequence[Note], history: History, *secrets: str) -> tuple[Note, ...]:
    """The notes with their texts, less those whose messages have been edited, hidden or removed since."""
    if not (notes := tuple(note for note in notes if note.seen <= len(history))):
        return ()
    seen = max(note.seen for note in notes)
    with _lock:
        found = _opened.get(key := (notes, secrets, signature_of(history.fields[:seen])))
    if found is None:
        prints = array("Q", fingerprints(history.until(seen)))
        found = tuple(own for note in notes if (own := _open(note, prints, secrets)).text)
        with _lock:
            _opened[key] = found
    return found


def _open(note: Note, prints: "array[int]", secrets: Sequence[str]) -> Note:
    # A thread may have begun without a checkpointer, and so without a secret.
    for own in dict.fromkeys([*secrets, ""]):
        with suppress(InvalidTag, ValueError, zlib.error):
            packed = _cipher(prints[: note.seen], own).decrypt(base64.b64decode(note.sealed), None)
            text = zlib.decompressobj().decompress(packed, MOST_BYTES).decode(errors="surrogatepass")
            return note._replace(text=text)
    return note


def _cipher(prints: "array[int]", secret: str) -> AESSIV:
    return AESSIV(hashlib.blake2b(secret.encode() + prints.tobytes(), digest_size=32).digest())
