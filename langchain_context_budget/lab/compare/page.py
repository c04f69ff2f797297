"""The comparison as a page: the recommendation with its setting, what it rests on, charts and the table."""

from itertools import groupby
from typing import Any

from langchain_context_budget.lab.compare import cells
from langchain_context_budget.lab.compare.recommend import best_by_window
from langchain_context_budget.lab.compare.results import UNTRIMMED, Results
from langchain_context_budget.lab.html import chart_text, render_page

# Shapes as well as colours, so that the policies can be told apart without colour.
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "cross", "star")
_COLOURS = (5, 3, 4, 2, 6, 1)
_COST_TICKS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10)


def for_browser(comparison: Results) -> str:
    best, columns = best_by_window(comparison.rows), cells.columns(comparison)
    groups = {
        cells.window_title(comparison, window).capitalize(): [
            [f"{row.policy} (recommended)" if row in best else row.policy, *cells.cells(row, columns)]
            for row in rows
        ]
        for window, rows in groupby(comparison.rows, lambda row: row.window)
    }
    plotted = ("unasked", "asked") if comparison.questions else ("names_lost", "quotes_lost")
    figures = {column: _figure(comparison, column) for column in columns if column.field in plotted}
    return render_page(
        "compare.html",
        comparison=comparison,
        cells=cells,
        figures={column: figure for column, figure in figures.items() if figure["data"]},
        meanings={column.heading: column.meaning for column in columns},
        groups=groups,
    )


def _figure(comparison: Results, column: cells.Column) -> dict[str, Any]:
    rows, measure, title = comparison.rows, column.field, column.heading.capitalize()
    windows = sorted({row.window for row in rows})
    traces = []
    for number, policy in enumerate(dict.fromkeys(row.policy for row in rows if row.policy != UNTRIMMED)):
        own = [row for row in rows if row.policy == policy and row.cost and getattr(row, measure) is not None]
        colour = f"var(--series-{_COLOURS[number % len(_COLOURS)]})"
        traces.append(
            {
                "name": chart_text(policy),
                "mode": "lines+markers",
                "x": [row.cost for row in own],
                "y": [getattr(row, measure) for row in own],
                "hovertext": [
                    f"{chart_text(policy)} at {cells.window_title(comparison, row.window)}" for row in own
                ],
                "hovertemplate": "%{hovertext}<br>cost %{x:.2f}, %{y:.1%}<extra></extra>",
                "cliponaxis": False,
                "line": {"color": colour, "width": 1},
                "marker": {
                    "color": colour,
                    "symbol": _SYMBOLS[number % len(_SYMBOLS)],
                    "size": [4 + 12 * (windows.index(row.window) + 1) / len(windows) for row in own],
                    "opacity": 0.9,
                    "line": {"color": "var(--card)", "width": 1},
                },
            }
        )
    line = {"color": "var(--muted)", "width": 1, "dash": "dash"}
    # Logarithmic, or one policy that breaks the cache pushes all the others into a corner.
    cost = {"type": "log", "tickvals": _COST_TICKS, "ticks": "outside", "tickcolor": "var(--card)"}
    layout = {
        "showlegend": True,
        "hovermode": "closest",
        "xaxis": {**cost, "fixedrange": True, "title": {"text": "Cost, where 1 is sending everything"}},
        "yaxis": {"rangemode": "tozero", "fixedrange": True, "title": {"text": title}, "tickformat": "~%"},
        "shapes": [{"type": "line", "x0": 1, "x1": 1, "yref": "paper", "y0": 0, "y1": 1, "line": line}],
    }
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout}
