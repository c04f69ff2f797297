"""Writes digests: all that varies in a result, and a line that says what was dropped."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from langchain_context_budget.core.conversation.labels import brief
from langchain_context_budget.core.conversation.vocabulary import ALARMS
from langchain_context_budget.core.results.shapes import Shape, listed

# A longer value is prose, which a table cannot keep.
CELL_CHARACTERS, LINE_CHARACTERS = 300, 400
# A kind of line is routine from this many occurrences on, and this share of all the lines.
ROUTINE_LINES, ROUTINE_SHARE = 5, 0.02
# Lines of failure are kept one by one up to this many in a result.
MOST_ALARMS = 10


class Digest(NamedTuple):
    """One result's digest."""

    what: str
    """Says what it is, and what was dropped."""
    text: str
    is_complete: bool
    """Whether it has all that an agent is likely to need, so that no notes are."""


def family(tool: str | None, shape: Shape) -> tuple[object, ...]:
    """Results of one family share a `Digester`. A shell or a gateway returns many kinds of record."""
    return tool, shape.kind, *[name for record in shape.records[:1] for name in record][:3]


class Digester:
    """Digests results of one family, so that what they have in common is said once, in `header`."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.header = ""
        if records := [record for shape in shapes for record in shape.records]:
            names, first = dict.fromkeys(name for record in records for name in record), records[0]
            same = {n: first[n] for n in first if all(record.get(n) == first[n] for record in records)}
            same = same if len(records) > 1 and len(same) < len(names) else {}
            self._columns = [name for name in names if name not in same]
            self._fixed_fit = all(len(value) <= CELL_CHARACTERS for value in same.values())
            fixed = listed({name: _cell(value) for name, value in same.items()})
            self.header = f"Same in every record: {fixed}\n" * bool(same) + "|".join(self._columns)
        elif shapes[0].kind == "log":
            counts = Counter(own for shape in shapes for own in shape.templates)
            least = max(ROUTINE_LINES, ROUTINE_SHARE * counts.total())
            self._routine = {own for own, n in counts.items() if n >= least}
            examples: dict[str, str] = {}
            for shape in shapes:
                for own, line in zip(shape.templates, shape.lines, strict=True):
                    if own in self._routine:
                        examples.setdefault(own, line)
            lines = (f"  {brief(line, CELL_CHARACTERS // 2)}" for line in examples.values())
            self.header = "\n".join(["Routine lines are like:", *lines, "The other lines:"]) * bool(examples)

    def digest(self, shape: Shape) -> Digest:
        if shape.kind == "hits":
            return Digest("only where each hit is", "\n".join(shape.hits), False)
        return self._table(shape) if shape.records else self._log(shape)

    def _table(self, shape: Shape) -> Digest:
        rows = [[record.get(name, "") for name in self._columns] for record in shape.records]
        values = [*shape.envelope.values(), *(value for row in rows for value in row)]
        fits = self._fixed_fit and max(map(len, values), default=0) <= CELL_CHARACTERS
        around = listed({name: _cell(value) for name, value in shape.envelope.items()})
        lines = ["|".join(map(_cell, row)) for row in rows] + [f"({around})"] * bool(around)
        what = f"all {len(rows)} records as a table" if len(rows) > 1 else "as a table row"
        return Digest(what + ", long values cut at …" * (not fits), "\n".join(lines), fits)

    def _log(self, shape: Shape) -> Digest:
        own = Counter(shape.templates)
        alarming = {t for t in own if any(map(t.lower().__contains__, ALARMS))}
        routine = {t for t in self._routine if t not in alarming or own[t] > MOST_ALARMS}
        pairs = zip(shape.templates[:-1], shape.lines, strict=False)
        # The last line says how a run ended, or how to go on.
        rare = [*(line for t, line in pairs if t not in routine), shape.lines[-1]]
        failures = sum(t in routine and t in alarming for t in shape.templates[:-1])
        what = f"all but {len(shape.lines) - len(rare)} routine lines"
        what += f", {failures} of which report failures" * bool(failures)
        return Digest(what, "\n".join(brief(line, LINE_CHARACTERS) for line in rare), shape.is_timed)


def _cell(value: str) -> str:
    return brief(value, CELL_CHARACTERS).replace("|", "\\|")
