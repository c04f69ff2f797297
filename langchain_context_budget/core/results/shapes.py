"""Analyses a result once: what kind of thing it is, and how a row describes it."""

import re
import threading
from collections import Counter
from functools import cached_property

from cachetools import LRUCache, cached

from langchain_context_budget.core.conversation.labels import brief
from langchain_context_budget.core.conversation.vocabulary import LOG_LINE, SOURCE
from langchain_context_budget.core.results.records import Record, flattened, records_in, unwrapped

# A larger result gets a row without being parsed, so that it does not set the time of a compaction.
LONGEST_ANALYSED = 5_000_000
CACHED_CHARACTERS = 16_000_000
# This many lines, spread over a text, tell a log from prose or code.
SAMPLE, LEAST_LOG_LINES = 40, 12
OUTLINE_CHARACTERS = 56

_VARIABLE = re.compile(r"(?<![^\s=])[^\s=\d/_]*+[\d/_][^\s=]*+|(?<==)\S++")
_GREP_HIT = re.compile(r"([\w./-]+\.\w+):(\d+)[:-]")


class Shape:
    """The structure of one result. Each part of the analysis is done when it is first needed."""

    def __init__(self, text: str) -> None:
        self.size = len(text)
        value = unwrapped(text) if self.size <= LONGEST_ANALYSED else text
        self._records = records_in(value) if self.size <= LONGEST_ANALYSED else None
        self._text = value if isinstance(value, str) else text

    @cached_property
    def kind(self) -> str:
        """`records`, `hits`, `log` or `text`."""
        if self._records or self.size > LONGEST_ANALYSED:
            return "records" if self._records else "text"
        if self.hits:
            return "hits"
        sample = self.lines[:: len(self.lines) // SAMPLE + 1]
        if len(self.lines) < LEAST_LOG_LINES or sum(map(str.isdigit, self._text[:1_000])) < 5:
            return "text"
        alike = sum(n for own, n in Counter(map(template, sample)).items() if n > 2 and own.count(" ") > 1)
        return "log" if 2 * alike > len(sample) else "text"

    @cached_property
    def outline(self) -> str:
        """Its size and shape, for a row."""
        if self._records:
            rows, around = self._records
            fields = brief(", ".join(map(str, rows[0])), OUTLINE_CHARACTERS)
            return f"{len(rows)} record{'s' * (len(rows) > 1)} of {fields}" + f"; {self.around}" * bool(
                around
            )
        text, breaks = self._text.strip(), self._text.count("\n")
        first, last = text[:200].partition("\n")[0], text[-200:].rpartition("\n")[2]
        size = f"{breaks + 1} lines" if breaks else f"{len(text)} characters"
        return f"{size}, {brief(first, OUTLINE_CHARACTERS)} … {last[-OUTLINE_CHARACTERS // 2 :].strip()}"

    @cached_property
    def records(self) -> list[Record]:
        return [flattened(row) for row in self._records.rows] if self._records else []

    @cached_property
    def around(self) -> str:
        """The fields beside the records, in brief."""
        return brief(listed(self.envelope), 2 * OUTLINE_CHARACTERS)

    @cached_property
    def envelope(self) -> Record:
        return flattened(self._records.around) if self._records else {}

    @cached_property
    def lines(self) -> list[str]:
        return [line for line in self._text.split("\n") if line.strip()]

    @cached_property
    def templates(self) -> list[str]:
        return [*map(template, self.lines)]

    @cached_property
    def is_timed(self) -> bool:
        """Whether most lines start with a time, counter or level. If not, similar lines are a listing."""
        sample = self.lines[:: len(self.lines) // SAMPLE + 1]
        return 2 * sum(bool(LOG_LINE.match(line)) for line in sample) > len(sample)

    @cached_property
    def hits(self) -> list[str]:
        """The titles and addresses of search hits, or each file of a grep with its line numbers."""
        if len(self.lines) > 2 and all(map(_GREP_HIT.match, self.lines[1:3])):
            files: dict[str, list[str]] = {}
            for hit in filter(None, map(_GREP_HIT.match, self.lines)):
                files.setdefault(hit[1], []).append(hit[2])
            return [f"{path}: lines {', '.join(numbers)}" for path, numbers in files.items()]
        if self._text.count("://") < 2:
            return []
        named = [n for n, line in enumerate(self.lines) if len(line) < 300 and SOURCE.match(line)]
        linked = [n for n, line in enumerate(self.lines) if "://" in line and len(line.split()) < 3]
        # A bare address stands under its title.
        kept = sorted({*named, *linked, *(n - 1 for n in linked if n and n not in named)})
        are_hits = sum("://" in self.lines[n] for n in kept) > max(1, len(self.lines) // 15)
        return [brief(self.lines[n], 300) for n in kept] if are_hits else []


@cached(
    LRUCache(CACHED_CHARACTERS, getsizeof=lambda shape: 1_000 + shape.size),
    key=lambda text: (hash(text), len(text)),
    lock=threading.Lock(),
)
def shape_of(text: str) -> Shape:
    return Shape(text)


def template(line: str) -> str:
    """A line without its times, numbers, ids and paths."""
    return _VARIABLE.sub("*", line[:300]).strip()


def listed(fields: Record) -> str:
    return ", ".join(f"{name}={value}" for name, value in fields.items())
