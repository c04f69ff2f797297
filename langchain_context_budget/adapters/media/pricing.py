"""The price of one content block."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from langchain_context_budget.adapters.media import sizes
from langchain_context_budget.adapters.media.blocks import Attachment, attachment_in, sniff
from langchain_context_budget.adapters.media.rates import MediaRates

# What is assumed of content that is behind a URL or an id, or cannot be read.
_PIXELS = (1024, 1024)
_PAGES = 3
_SECONDS = 30
_BYTES_A_PAGE = 50_000
_BYTES_A_SECOND = {"audio": 16_000, "video": 250_000}

_BYTES_A_TOKEN = 3
# Base64 of the encrypted text: four characters for three bytes, and about four bytes a token.
_ENCRYPTED_CHARACTERS_A_TOKEN = 5
_ENCRYPTED = {"signature", "thought_signature", "data", "redacted_content", "redactedContent"}
_TEXT_MIMES = ("text/", "json", "xml", "yaml", "csv", "script")
_BLOCK_OVERHEAD = 4
_MAX_DEPTH = 32


def price(block: Mapping[str, Any], rates: MediaRates) -> int:
    return max(ceil(_value(block, "", rates, 0)), 1)


def _attachment(item: Attachment, rates: MediaRates) -> float:
    if item.text is not None:
        return _text(item.text)
    if item.kind == "image":
        return rates.image(*(sizes.pixels(item.decoded()) or _PIXELS), item.detail)
    if item.kind in _BYTES_A_SECOND:
        length = sizes.seconds(item.decoded()) or item.size / _BYTES_A_SECOND[item.kind] or _SECONDS
        return length * (rates.audio_second if item.kind == "audio" else rates.video_second)
    # Office formats have "xml" in their type and are archives.
    if item.size and "openxml" not in item.mime and any(part in item.mime for part in _TEXT_MIMES):
        return item.size / _BYTES_A_TOKEN
    counted = sizes.pages(item.decoded()) if item.kind == "pdf" and item.size else None
    return (counted or ceil(item.size / _BYTES_A_PAGE) or _PAGES) * rates.pdf_page


def _value(value: object, key: str, rates: MediaRates, depth: int) -> float:
    """A block we cannot read is priced by its strings, and by any attachment inside it."""
    if depth > _MAX_DEPTH:
        return 0
    if isinstance(value, Mapping):
        item = attachment_in(value)
        # In nested JSON a key such as "document" may be ordinary data, so it counts as media only with
        # content.
        if item.kind != "opaque" and (depth == 0 or item.data or item.text or item.kind == "image"):
            return _attachment(item, rates)
        return _BLOCK_OVERHEAD + sum(_value(v, str(k), rates, depth + 1) for k, v in value.items())
    if isinstance(value, list | tuple):
        return sum(_value(inner, key, rates, depth + 1) for inner in value)
    if not isinstance(value, str | bytes):
        return 1
    if sniff(value) or (isinstance(value, str) and value.startswith("data:") and ";base64," in value[:100]):
        return _attachment(attachment_in({"type": "file", "data": value}), rates)
    if isinstance(value, bytes) or key in _ENCRYPTED or key.startswith("encrypted"):
        return len(value) / _ENCRYPTED_CHARACTERS_A_TOKEN
    return _text(value)


def _text(text: str) -> float:
    return len(text.encode(errors="replace")) / _BYTES_A_TOKEN
