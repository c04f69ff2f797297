"""Parses JSON and JSON Lines within stated limits, and knows the line of each value."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.files import opened

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 100

_CHUNK_BYTES = 2**20
_DECODER = json.JSONDecoder()
_VALUE_START = re.compile(r"\S")
_MEMBER_START = re.compile(r"[^\s,:]")


@dataclass(frozen=True, slots=True, repr=False)
class Node:
    value: Any
    line: int
    _text: str
    _start: int

    def elements(self) -> list["Node"]:
        """Those of a list. For an object, its keys and values in turn."""
        nodes, text = [], self._text
        line, counted, end = self.line, self._start, self._start + 1
        while (found := _MEMBER_START.search(text, end)) and found[0] not in "]}":
            line += text.count("\n", counted, found.start())
            counted = found.start()
            value, end = _DECODER.raw_decode(text, counted)
            nodes.append(Node(value, line, text, counted))
        return nodes

    def members(self) -> dict[str, "Node"]:
        """Those of an object."""
        nodes = self.elements()
        return {key.value: node for key, node in zip(nodes[::2], nodes[1::2], strict=True)}


def documents(file: Path) -> Iterator[Node]:
    """Each top-level value, which covers both JSON and JSON Lines."""
    text = _read(file)
    line, counted, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = _DECODER.raw_decode(text, counted)
            deep = too_deep(value)
        except json.JSONDecodeError as error:
            start = "" if error.lineno == line else f" in the value that starts on line {line}"
            raise InputError(
                f"{file}, line {error.lineno}, column {error.colno}: not valid JSON{start} "
                f"({_cause(error)}). Mend it or save it again."
            ) from None
        except RecursionError:
            deep = True
        except ValueError:
            raise InputError(f"{file}, line {line}: a number has too many digits. Quote it.") from None
        if deep:
            raise InputError(f"{file}, line {line}: nested over {MAX_DEPTH} levels deep. Flatten it.")
        yield Node(value, line, text, counted)


def only_value(file: Path) -> Any:
    """Of a file that should hold one. None if it is empty."""
    return next((node.value for node in documents(file)), None)


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def _read(file: Path) -> str:
    try:
        with opened(file) as stream:
            # Counted in bytes as they are read, since a small gzip file can hold any amount.
            large, chunks = (
                file.stat().st_size > MAX_BYTES,
                iter(lambda: stream.buffer.read(_CHUNK_BYTES), b""),
            )
            data = b"" if large else b"".join(islice(chunks, MAX_BYTES // _CHUNK_BYTES + 1))
        if large or len(data) > MAX_BYTES:
            raise InputError(
                f"{file} is over the limit of {MAX_BYTES // 2**20} MB. Split it into several files."
            )
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


def _cause(error: json.JSONDecodeError) -> str:
    """The parser says what it expected, which for the common slips is less help than what it found."""
    rest = error.doc[error.pos : error.pos + 3]
    if rest.startswith(("]", "}")) and error.doc[max(error.pos - 200, 0) : error.pos].rstrip().endswith(","):
        return "a comma after the last item"
    slips = {"```": "a Markdown code fence", "//": "a comment", "/*": "a comment", "'": "single quotes"}
    said = error.msg.removesuffix(" at").removesuffix(" starting")
    return next((slip for opening, slip in slips.items() if rest.startswith(opening)), said)
