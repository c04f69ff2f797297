"""Finds the headings that a passage stands under, so that a quote is never put under the wrong one."""

import re
import threading
from bisect import bisect_right

from cachetools import FIFOCache, cached

from langchain_context_budget.core.conversation.vocabulary import LOG_LINE, SOURCE

HEADING_CHARACTERS = 160

# A class, or a Markdown heading. One `#` alone is more often a comment.
_SECTION = re.compile(
    r"^(?: *\d+[\t:-])?(?:class \w|#{2,6} \S).*|(?:\A|(?<=\n\n))# \S.*(?=\n\n)", re.MULTILINE
)
_FUNCTION = re.compile(
    r"^(?: *\d+[\t:-])?[ \t]*(?:(?:export|async|pub) )*(?:def|function|func|fn) .*", re.MULTILINE
)
# A string may be cut off, and searching again from each quote inside it would take quadratic time.
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}]')
_JSON_OPENING = re.compile(r'\A\s*(?:\[[{\n]|\{)|\n\n\[\s*\{\s*"')
_FIRST_FIELD = re.compile(r'\{\s*"[^"]*":\s*(?:"(?:[^"\\]|\\.){0,80}"?|[\w.-]+|)')

Offsets = tuple[int, int]


class Headings:
    """The sources, sections, functions and JSON records of one text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._records, self._levels = _outline(text)

    def above(self, offset: int) -> list[Offsets]:
        """Outermost first."""
        if self._records:
            _, starts = self._records[max(bisect_right(self._records, offset, key=_first) - 1, 0)]
            return [
                field.span() for at in starts if at < offset and (field := _FIRST_FIELD.match(self._text, at))
            ]
        found: list[Offsets] = []
        for depth, level in enumerate(self._levels):
            n = bisect_right(level, offset, key=_first) - 1
            if n < 0 or (found and level[n][0] <= found[-1][0]):
                continue
            # A source may take several lines, such as a title and then a URL.
            first = n
            while depth == 0 and first and n - first < 2 and level[first - 1][1] + 1 == level[first][0]:
                first -= 1
            found += level[first : n + 1]
        # A paragraph of several lines is often a record, and its first line says which.
        blank = self._text.rfind("\n\n", max(offset - 1_000, 0), offset)
        is_record = blank >= 0 and not LOG_LINE.match(self._text, blank + 2)
        if is_record and not found and (end := self._text.find("\n", blank + 2, offset)) > 0:
            found.append((blank + 2, end))
        return [(start, min(end + 1, start + HEADING_CHARACTERS)) for start, end in found if start < offset]


@cached(FIFOCache(2_000), key=lambda text: (hash(text), len(text)), lock=threading.Lock())
def _outline(text: str) -> tuple[list[tuple[int, tuple[int, ...]]], list[list[Offsets]]]:
    """Cached, since every compaction and lookup reads the same results again."""
    records = _records(text) if _JSON_OPENING.search(text, 0, 500) else []
    patterns = () if records else (SOURCE, _SECTION, _FUNCTION)
    return records, [[match.span() for match in pattern.finditer(text)] for pattern in patterns]


def _first(pair: tuple[int, object]) -> int:
    return pair[0]


def _records(text: str) -> list[tuple[int, tuple[int, ...]]]:
    """From each brace on, where the two outermost records that are open there begin."""
    opened: list[int] = []
    changes = []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}" and opened:
            opened.pop()
        else:
            continue
        changes.append((token.end(), tuple(opened[:2])))
    return changes
