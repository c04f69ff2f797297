"""The three searches of the recall tool. Each gives all its matches, as a position and a line."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import regex
from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.headings import Headings
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import BREAK, RECALL_TOOL, called
from langchain_context_budget.core.conversation.outcomes import body_of
from langchain_context_budget.core.conversation.parts import argument_text, arguments_of, calls_of, parts_of
from langchain_context_budget.core.results.shapes import shape_of
from langchain_context_budget.core.search.index import Index
from langchain_context_budget.core.search.ranking import Embedder, rank
from langchain_context_budget.core.search.terms import terms_of

# A model's pattern can take for ever, so a search ends after this many seconds.
PATTERN_SECONDS = 3.0
LONGEST_PATTERN = 1_000
# Of a line longer than LINE_CHARACTERS, only AROUND characters on each side of a match are given.
LINE_CHARACTERS, AROUND = 400, 130
# A repeat with a larger count than this takes too much memory to compile.
_HUGE_REPEAT = re.compile(r"\{[\d,]*\d{4}|\}\)*\{")

Call = Mapping[str, Any]
Finder = Callable[[str], Iterator["regex.Match[str]"]]


class Match(NamedTuple):
    """What a search found in the message at this position."""

    position: int
    text: str


def full_text(message: BaseMessage) -> str:
    """A message's text, then each argument of each call it made, none of it escaped."""
    return "\n".join(text for text, _ in _sections(message))


def _sections(message: BaseMessage) -> Iterator[tuple[str, Call | None]]:
    if texts := [part.text for part in parts_of(message) if part.kind != "argument"]:
        yield "\n".join(texts), None
    for call in calls_of(message):
        own = (f"{name or 'arguments'}: {argument_text(value)}" for name, value in arguments_of(call).items())
        yield "\n".join([f"called {call['name']}", *own]), call


def finder(pattern: str) -> Finder:
    """It matches as literal text too, so `cost ($)` finds itself. All its searches share one deadline."""
    compiled, deadline = regex.compile(regex.escape(pattern), regex.I), time.monotonic() + PATTERN_SECONDS
    if len(pattern) <= LONGEST_PATTERN and not _HUGE_REPEAT.search(pattern):
        with suppress(regex.error, RecursionError, ValueError, KeyError):
            regex.compile(pattern)
            compiled = regex.compile(f"(?:{pattern})|{regex.escape(pattern)}", regex.I | regex.M)

    def find(text: str) -> Iterator["regex.Match[str]"]:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return (hit for hit in compiled.finditer(text, timeout=left, concurrent=True) if hit[0])

    return find


def by_pattern(history: History, positions: Sequence[int], find: Finder) -> Iterator[Match]:
    """Raises TimeoutError."""
    for position, (text, call) in ((at, own) for at in positions for own in _sections(history[at])):
        if call and call["name"] == RECALL_TOOL:
            continue
        shown = 0
        for hit in find(text):
            if hit.end() <= shown:
                continue
            start = text.rfind("\n", max(hit.start() - LINE_CHARACTERS, 0), hit.start()) + 1
            end = text.find("\n", hit.end(), hit.end() + LINE_CHARACTERS) % (len(text) + 1)
            before = after = ""
            if end - start > LINE_CHARACTERS:
                around = max(AROUND - len(hit[0]) // 2, AROUND // 4)
                near, far = hit.start() - around, min(hit.end(), hit.start() + LINE_CHARACTERS) + around
                before, after = BREAK * (near > start), BREAK * (far < end)
                start, end = max(start, near), min(end, far)
            shown = end
            yield Match(position, f"{_heading(text, start, call)}{before}{text[start:end].strip()}{after}")


def by_fields(history: History, positions: Sequence[int], fields: Sequence[str]) -> Iterator[Match]:
    """A name stands for any field that ends in it, or that lies inside it."""
    for position in positions:
        text = "\n".join(part.text for part in parts_of(history[position]) if part.kind == "text")
        shape = shape_of(text[slice(*body_of(text))])
        for record in filter(None, [*shape.records, shape.envelope]):
            cells = [_cell(record, field) for field in fields]
            if any(cell is not None for cell in cells):
                yield Match(position, "|".join((cell or "").replace("|", "\\|") for cell in cells))


def by_query(
    history: History, positions: Sequence[int], query: str, embedder: Embedder | None
) -> tuple[list[Match], str]:
    """The passages with any of the words, best first, and which words are in none."""
    index = Index(history, len(history), whole=True)
    ranking = rank(index, query, lambda at: np.isin(at, positions), embedder)
    offered = np.isin(index.everything.spans[:, 0], positions)
    scores = ranking.scores * ((ranking.matches.scores() > 0) | (ranking.standout is not None))
    found = []
    for n in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]:
        if passage := index.passage(index.everything.spans[n]):
            part, start, end = passage
            call = part.call if part.kind == "argument" else None
            heading = _heading(part.text, start, call)
            found.append(Match(part.position, heading + part.text[start:end].strip()))
    terms = ranking.matches.terms
    absent = [
        w
        for w in query.split()[:20]
        if (own := terms_of(w)) and not (ranking.matches.held(terms == own[0]) * offered).any()
    ]
    return found, f"No message has {', '.join(absent)}. " if absent else ""


def _heading(text: str, offset: int, call: Call | None) -> str:
    """The call that a match is an argument of, or else the record or the source that it stands under."""
    if call:
        return f"(in {called(call)}) "
    above = [" ".join(text[a:b].split()).lstrip("{ ") for a, b in Headings(text).above(offset)[-2:]]
    return f"(under {' > '.join(above)}) " if above else ""


def _cell(record: dict[str, str], field: str) -> str | None:
    if field in record:
        return record[field]
    own = {name: value for name, value in record.items() if f".{field}.".lower() in f".{name}.".lower()}
    # A list of records is kept as one value, which names its fields.
    own = own or {
        name: v
        for name, v in record.items()
        if v.startswith(("[(", "[{"))
        and (name == field.split(".")[0] or field in re.findall(r"\w+", v[:300]))
    }
    return (
        ", ".join(f"{name}={value}" if len(own) > 1 else value for name, value in own.items())
        if own
        else None
    )
