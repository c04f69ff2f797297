"""The comparison for a terminal. Every string goes through `_text`, so no name is read as markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import StringIO
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.lab.compare import cells
from langchain_context_budget.lab.compare.recommend import best_by_window
from langchain_context_budget.lab.compare.results import UNTRIMMED, Results

_TEXT_WIDTH = 100
_WIDEST_NAME = 24

_Line = tuple[Sequence[str], str]
"""A row's cells and its style."""


def for_terminal(comparison: Results, width: int) -> Group:
    return Group(*_sections(comparison, width))


def as_text(comparison: Results) -> str:
    text = StringIO()
    console = Console(file=text, width=_TEXT_WIDTH, color_system=None, force_jupyter=False)
    console.print(for_terminal(comparison, _TEXT_WIDTH), crop=False)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _sections(comparison: Results, width: int) -> Iterator[RenderableType]:
    best, columns = best_by_window(comparison.rows), cells.columns(comparison)
    lines: list[_Line] = []
    for window, rows in groupby(comparison.rows, lambda row: row.window):
        lines.append(([cells.window_title(comparison, window), *[""] * len(columns)], "bold"))
        for row in rows:
            style = "green" if row in best else "dim" if row.policy == UNTRIMMED else ""
            lines.append(([f"{'*' if row in best else ' '} {row.policy}", *cells.cells(row, columns)], style))
    yield _text(cells.scope(comparison), "bold")
    yield from _tables({column.heading: column.meaning for column in columns}, lines, width)
    if best:
        yield _text(f"* recommended at its window. {cells.RANKING}", "dim")
    if comparison.agreement:
        yield Text()
        yield _text(cells.AGREEMENT_TITLE, "bold")
        yield from _tables(
            cells.AGREEMENT_COLUMNS, [(r, "") for r in cells.agreement_rows(comparison)], width
        )
    yield Text()
    yield _glossary(("-", note) for note in (cells.CACHE_EFFECT, *comparison.notes))
    yield Text()
    yield _text(cells.LIMITS_TITLE, "bold")
    yield _glossary(("-", limit) for limit in cells.LIMITS)
    yield from _to_copy(cells.BENCHMARK)
    if saving := comparison.saving:
        yield Text()
        yield _text(cells.SAVING_TITLE, "bold")
        yield _text(str(saving))
        yield from (_text(caveat, "dim") for caveat in saving.caveats())
        yield from _to_copy(saving.to_copy())
    yield Text()
    yield _text(cells.verdict(comparison), "bold green" if best else "bold")
    yield _text(comparison.recommendation.reason)
    yield from _to_copy(cells.to_copy(comparison))


def _to_copy(forms: Mapping[str, Sequence[str]]) -> Iterator[RenderableType]:
    for title, code in forms.items():
        yield Text(f"\n{printable(title)}:", "dim")
        # A line that we wrapped could not be pasted.
        yield from (Segments([Segment(printable(line)), Segment.line()]) for line in code)


def _glossary(entries: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    for term, meaning in entries:
        grid.add_row(_text(term, "dim"), _text(meaning, "dim"))
    return grid


def _tables(meanings: Mapping[str, str], lines: Sequence[_Line], width: int) -> Iterator[RenderableType]:
    """A figure is never cut. Columns that do not fit go on in a further table, each with its legend."""
    headings = ["policy", *meanings]
    widths = [
        max(*map(len, heading.split()), *(cell_len(printable(row[n])) for row, _ in lines))
        for n, heading in enumerate(headings)
    ]
    widths[0] = min(widths[0], _WIDEST_NAME)
    groups: list[list[int]] = [[0, 1]]
    for column in range(2, len(headings)):
        if sum(widths[n] + 1 for n in groups[-1]) + widths[column] > width:
            groups.append([0])
        groups[-1].append(column)
    for group in groups:
        roomy = sum(widths[n] + 2 for n in group) - 2 <= width
        table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 2 if roomy else 1), header_style="dim")
        for n in group:
            table.add_column(_text(headings[n]), justify="right" if n else "left", width=widths[n])
        for row, style in lines:
            table.add_row(*(_text(row[n]) for n in group), style=style)
        yield Text()
        yield table
        yield _glossary((f"  {headings[n]}:", meanings[headings[n]]) for n in group[1:])


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")
