"""The report for a terminal. Every name is made printable and passed as `Text`, never as markup."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from rich.console import ConsoleOptions, Group, RenderableType
from rich.table import Table
from rich.text import Text

from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.lab.inputs import CallSummary
from langchain_context_budget.lab.report.baselines import Baselines
from langchain_context_budget.lab.report.build import Report
from langchain_context_budget.lab.report.figures import before_and_after, scope_of, session_rows, side_by_side
from langchain_context_budget.lab.report.tiles import tiles_of

SESSIONS_SHOWN = 10
FOLDERS_SHOWN = 6
ITEMS_SHOWN = 5
WIDE = 110
CHART_ROWS = 5
_LABEL_WIDTH, _FIGURE_WIDTH = 30, 14
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def for_terminal(report: Report, options: ConsoleOptions) -> Group:
    return Group(*_sections(report, options))


def _sections(report: Report, options: ConsoleOptions) -> Iterator[RenderableType]:
    overall, several = report.overall, len(report.sessions) > 1
    name = "" if several else f"{report.sessions[0][0].name}: "
    yield _text(name + scope_of(overall.baselines), "bold")
    yield Text()
    if not several and not options.ascii_only and len(calls := report.sessions[0][0].calls) > 1:
        yield _chart(calls, options.max_width)
        yield Text()
    tiles = _grid(3)
    tiles.columns[1].justify = "right"
    for tile in tiles_of(overall.baselines):
        tiles.add_row(_text(tile.title), _text(tile.value, "bold cyan"), _text(tile.detail))
    yield tiles

    if report.against:
        yield from _heading("Against the baseline")
        yield _table(before_and_after(report.against, overall.baselines))
    if len(report.folders) > 1:
        yield from _folders(report.folders, options.max_width)
    if several:
        ranked = sorted(report.sessions, key=lambda pair: -pair[1].baselines.input_per_call.total)
        yield from _heading(
            "Sessions" if len(ranked) <= SESSIONS_SHOWN else f"The {SESSIONS_SHOWN} largest sessions"
        )
        rows = session_rows([(one.name, summary.baselines) for one, summary in ranked[:SESSIONS_SHOWN]])
        yield _table(rows if options.max_width >= WIDE else [row[:6] for row in rows])
        yield _text("--session NAME shows one in full; --json and --html have them all.", "dim")
    if overall.largest_items:
        yield from _heading("Largest items")
        rows = [
            [
                item.name + (f" in {item.session}" if several else ""),
                f"{item.tokens:,}",
                f"{item.calls:,}",
                f"{item.sent:,}",
            ]
            for item in overall.largest_items[:ITEMS_SHOWN]
        ]
        yield _table([["Item", "Tokens", "Calls", "Sent"], *rows])

    yield from _heading("Findings")
    findings = _grid(2)
    for number, finding in enumerate(overall.findings, 1):
        findings.add_row(_text(f"{number}.", "yellow"), _text(finding.text))
        findings.add_row(Text(), _text(finding.remedy, "green"))
    yield findings if overall.findings else _text("Nothing stands out.")
    if saving := overall.saving:
        yield from _heading("Compacting earlier")
        yield _text(str(saving))
        yield from (_text(caveat, "dim") for caveat in saving.caveats())
        for title, code in saving.to_copy().items():
            yield from (_text(f"{title}:", "dim"), *(_text(line, "green") for line in code))
    if overall.notes:
        yield from _heading("Notes")
        notes = _grid(2)
        for note in overall.notes:
            notes.add_row(_text("-"), _text(note, "dim"))
        yield notes


def _folders(folders: Mapping[str, Baselines], width: int) -> Iterator[RenderableType]:
    """In as many tables as the width calls for."""
    named = list(folders.items())[:FOLDERS_SHOWN]
    fit = max((width - _LABEL_WIDTH) // _FIGURE_WIDTH, 1)
    for start in range(0, len(named), fit):
        yield from _heading("By folder, continued" if start else "By folder")
        yield _table(side_by_side(dict(named[start : start + fit])))
    if more := len(folders) - len(named):
        yield _text(f"--json and --html have the other {more:,}.", "dim")


def _chart(calls: Sequence[CallSummary], width: int) -> Table:
    """Tokens per call. Where the calls outnumber the columns, a column shows the largest of its calls."""
    peak = max(call.tokens for call in calls) or 1
    room = max(width - len(f"{peak:,}") - 1, 1)
    span = math.ceil(len(calls) / room)
    heights = [max(call.tokens for call in calls[at : at + span]) / peak for at in range(0, len(calls), span)]
    thickness = min(room // len(heights), 3)
    chart = _grid(2)
    chart.columns[0].justify = "right"
    for row in reversed(range(CHART_ROWS)):
        filled = (min(max(height * CHART_ROWS - row, 0), 1) for height in heights)
        bars = "".join(_EIGHTHS[round(8 * part)] * thickness for part in filled)
        chart.add_row(_text({CHART_ROWS - 1: f"{peak:,}", 0: "0"}.get(row, ""), "dim"), _text(bars, "cyan"))
    chart.add_row(Text(), _text(f"tokens in calls 1 to {len(calls):,}", "dim"))
    return chart


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")


def _heading(title: str) -> Iterator[Text]:
    yield Text()
    yield _text(title, "bold")


def _grid(columns: int) -> Table:
    grid = Table.grid(padding=(0, 2 if columns > 2 else 1))
    for number in range(1, columns + 1):
        grid.add_column(no_wrap=number < columns, overflow="fold")
    return grid


def _table(rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True, header_style="dim")
    for number, title in enumerate(rows[0]):
        # A number is never folded; the names in the first column give way instead.
        width = max(len(row[number]) for row in rows[1:]) if number else 0
        lines = textwrap.wrap(printable(title), max(width, 9))
        fixed = max([width, *map(len, lines)]) + 1 if number else None
        table.add_column(
            Text("\n".join(lines)), justify="right" if number else "left", overflow="fold", width=fixed
        )
    for row in rows[1:]:
        table.add_row(*map(_text, row))
    return table
