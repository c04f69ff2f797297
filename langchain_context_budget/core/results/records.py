"""Finds the records in a result: JSON however it is wrapped, JSON Lines, a Python repr, CSV or Markdown."""

import ast
import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

Record = dict[str, str]
"""Nested fields have dotted names, and every value is the text that a table shows."""

# MCP servers wrap JSON in a text block, and a gateway may wrap that again.
MOST_WRAPPINGS = 4
# Records lie at most this deep in an API's envelope.
MOST_DEPTH = 4
# Python's parser takes about a hundred times the memory of its input.
LONGEST_REPR = 500_000
# Fewer lines than this with equally many commas are likely prose.
LEAST_ROWS = 4
LONGEST_TITLE = 500

# Numbers stay as they were written, since a float would round an amount or a long id.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
_OPENING, _FENCE = re.compile(r'(?:\[\s*)?\{\s*"'), re.compile(r"```\w*")
_TEXT_BLOCK = re.compile(r"""TextContent\(type='text', text=('(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")""")
# A log's times and a grep's hits often have equally many commas in each line, but no header has these.
_TIME_OR_LINE = re.compile(r":\d")
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class Records(NamedTuple):
    """A result's records, and the fields around them, such as a cursor."""

    rows: list[Any]
    around: dict[str, Any]


def unwrapped(text: str) -> Any:
    """The data in a text, or else the text inside its wrappings."""
    value: Any = text
    for _ in range(2 * MOST_WRAPPINGS):
        inner = _parsed(value.strip()) if isinstance(value, str) else _only_text(value)
        if inner is None:
            break
        value = inner
    return value


def records_in(value: Any) -> Records | None:
    """`value` is what `unwrapped` gave."""
    if isinstance(value, str):
        return _markdown(value) or _delimited(value) or _framed(value)
    lists = [*_lists(value, ())]
    if not lists:
        return Records([value], {}) if isinstance(value, dict) and value else None
    path, rows = max(lists, key=lambda found: len(found[1]) * len(found[1][0]))
    around = _without(value, path)
    # An order with its lines is one record, and a page of orders is many.
    is_one = len(flattened(around)) > max(len(rows[0]), len(rows)) and len(rows) < LEAST_ROWS * 2
    return Records([value], {}) if is_one else Records(rows, around)


def flattened(value: Any, prefix: str = "") -> Record:
    flat: Record = {}
    for key, own in value.items():
        if isinstance(own, dict) and own and prefix.count(".") < MOST_DEPTH:
            flat |= flattened(own, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = own if isinstance(own, str) else _inline(own)
    return flat


def _inline(value: Any, depth: int = 2 * MOST_DEPTH) -> str:
    if not isinstance(value, dict | list | tuple):
        return value if isinstance(value, str) else json.dumps(value, default=str)
    if not depth:
        return "…"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_inline(own, depth - 1)}' for key, own in value.items())}}}"
    if len(value) > 1 and all(isinstance(own, dict) and [*own] == [*value[0]] for own in value):
        rows = "; ".join(", ".join(_inline(cell, depth - 1) for cell in own.values()) for own in value)
        return f"[({', '.join(map(str, value[0]))}): {rows}]"
    return f"[{', '.join(_inline(own, depth - 1) for own in value)}]"


def _parsed(text: str) -> Any:
    with suppress(*_UNREADABLE):
        if "TextContent(" in text[:100] and (blocks := _TEXT_BLOCK.findall(text)):
            return "\n".join(map(ast.literal_eval, blocks))
    if not text.startswith(("{", "[")):
        return None
    values, at = [], 0
    with suppress(*_UNREADABLE):
        while at < len(text):
            value, at = _DECODER.raw_decode(text, at)
            values.append(value)
            while text[at : at + 1].isspace():
                at += 1
        return values[0] if len(values) == 1 else values
    with suppress(*_UNREADABLE):
        if len(text) < LONGEST_REPR and text[:40].lstrip("[{ \n").startswith("'"):
            return ast.literal_eval(text)
    return None


def _only_text(value: Any) -> str | None:
    blocks = value.get("content") if isinstance(value, dict) else value
    texts = (
        [isinstance(b, dict) and b.get("type") == "text" and b.get("text") for b in blocks or ()]
        if isinstance(blocks, list)
        else []
    )
    return "\n".join(map(str, texts)) if texts and all(texts) else None


def _lists(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], list[dict[str, Any]]]]:
    if isinstance(value, list) and value and all(isinstance(own, dict) and own for own in value):
        yield path, value
    elif isinstance(value, dict) and len(path) < MOST_DEPTH:
        rows = [*value.values()]
        if len(rows) > 2 and all(
            isinstance(own, dict) and own and own.keys() == rows[0].keys() for own in rows
        ):
            yield path, [{"(key)": str(key), **own} for key, own in value.items()]
        else:
            for key, own in value.items():
                yield from _lists(own, (*path, key))


def _without(value: Any, path: tuple[Any, ...]) -> dict[str, Any]:
    if not path:
        return {}
    inner = _without(value[path[0]], path[1:])
    return {key: inner if key == path[0] else own for key, own in value.items() if key != path[0] or inner}


def _framed(text: str) -> Records | None:
    """JSON under a title or above a footer, with or without a fence."""
    if not (opening := _OPENING.search(text, 0, LONGEST_TITLE)):
        return None
    with suppress(*_UNREADABLE):
        value, end = _DECODER.raw_decode(text, opening.start())
        prose = " ".join(_FENCE.sub("", f"{text[: opening.start()]} {text[end:]}").split())
        if 3 * len(prose) < len(text) and (found := records_in(value)):
            return found._replace(around={**found.around, "text around": prose} if prose else found.around)
    return None


def _markdown(text: str) -> Records | None:
    if text.count("\n|") < LEAST_ROWS:
        return None
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    header, rule, *rows = (line.strip("|").split("|") for line in lines if line.startswith("|"))
    prose = " ".join(line for line in lines if not line.startswith("|"))
    is_one_table = not "".join(rule).strip(" :-") and rule not in rows
    return _table(header, rows, prose) if is_one_table and 3 * len(prose) < len(text) else None


def _delimited(text: str) -> Records | None:
    first = text[: text.find("\n")]
    mark = max(",\t;", key=first.count)
    if mark not in first or text.count("\n") < LEAST_ROWS or len(first) > 40 * (first.count(mark) + 1):
        return None
    if _TIME_OR_LINE.search(first):
        return None
    # A blank line ends the table. What follows is a footer, such as a cursor.
    table, _, footer = text.replace("\r\n", "\n").partition("\n\n")
    with suppress(csv.Error, ValueError):
        header, *rows = csv.reader(table.removeprefix("\ufeff").splitlines(keepends=True), delimiter=mark)
        return _table(header, rows, footer.strip()) if 3 * len(footer) < len(text) else None
    return None


def _table(header: list[str], rows: list[list[str]], prose: str) -> Records | None:
    names = [name.strip() for name in header]
    if len(set(names)) < len(names) or len(rows) < LEAST_ROWS - 1 or any(len(r) != len(names) for r in rows):
        return None
    records = [dict(zip(names, map(str.strip, row), strict=True)) for row in rows]
    return Records(records, {"text": prose} if prose else {})
