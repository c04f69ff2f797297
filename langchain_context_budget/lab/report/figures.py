"""The baselines in rows, the same for the terminal and the page."""

from collections.abc import Mapping
from dataclasses import dataclass

from langchain_context_budget.lab.inputs import CATEGORIES
from langchain_context_budget.lab.report.baselines import Baselines
from langchain_context_budget.lab.wording import counted, spaced

UNKNOWN = "n/a"
_TOKENS, _SHARE, _COST = ",.0f", ".1%", ",.4f"


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    value: float | str | None
    spec: str = ""

    def __str__(self) -> str:
        return UNKNOWN if self.value is None else format(self.value, self.spec)

    def change_from(self, before: "Figure") -> str:
        old, new = before.value, self.value
        if (
            old is None
            or new is None
            or isinstance(old, str)
            or isinstance(new, str)
            or str(before) == str(self)
        ):
            return ""
        if self.spec.endswith("%"):
            return f"{(new - old) * 100:+{self.spec[:-1]}f} pt"
        return f"{new / old - 1:+.1%}" if old > 0 else format(new - old, "+" + self.spec)


def figures_of(b: Baselines) -> list[Figure]:
    """One number a row, for setting reports side by side. A label starts with its baseline's number."""

    def if_known(value: float) -> float | None:
        return value if b.composition.known else None

    categories, repeats, files = b.composition.categories, b.repetition, b.files_and_retrieval
    total = sum(categories[name] for name in CATEGORIES) or 1
    unused, error, sources = b.tool_definitions.never_called, b.estimator_error, b.composition.sources
    replies = sources.get("assistant", 0) / (sum(sources.values()) or 1) if sources else None
    return [
        Figure("Sessions", b.sessions, _TOKENS),
        Figure("Calls", b.calls, _TOKENS),
        Figure("Compactions", b.compactions, _TOKENS),
        Figure("Recalls", b.fetches.recalls, _TOKENS),
        Figure("Fetched again", b.fetches.repeats, _TOKENS),
        Figure("Refusals", b.refusals, _TOKENS),
        Figure("1. Input per call, mean", b.input_per_call.mean, _TOKENS),
        Figure("1. Input per call, peak", b.input_per_call.peak, _TOKENS),
        Figure("1. Input in all", b.input_per_call.total, _TOKENS),
        *(
            Figure(f"2. {spaced(name).capitalize()}", if_known(categories[name] / total), _SHARE)
            for name in CATEGORIES
        ),
        Figure("2. Typed by the user", b.user_typed, _SHARE),
        Figure("2. Written by the model", replies, _SHARE),
        Figure("3. Repeated within a request", repeats.within_request if repeats else None, _SHARE),
        Figure("3. Overlapping reads", repeats.overlapping_reads if repeats else None, _TOKENS),
        Figure("3. Repeated across calls", repeats.across_calls if repeats else None, _SHARE),
        Figure("4. Growth per call", b.growth.per_call, _TOKENS),
        Figure("4. Growth pattern", b.growth.label),
        Figure("4. Growth driver", spaced(b.growth.driver or "none")),
        Figure("5. Stable prefix", b.stable_prefix.share, _SHARE),
        Figure("5. Read from the cache", b.stable_prefix.server_cached, _SHARE),
        Figure("6. Tool definitions per call", if_known(b.tool_definitions.per_call), _TOKENS),
        Figure("6. Tools never called", None if unused is None else len(unused), _TOKENS),
        Figure("7. Tool output added per call", if_known(b.tool_output.added_per_call), _TOKENS),
        Figure("7. Tool output in all growth", b.tool_output.share_of_growth, _SHARE),
        Figure("8. Files", files.files if files else None, _SHARE),
        Figure("8. Retrieval", files.retrieval if files else None, _SHARE),
        Figure("Estimator's median error", error.median if error else None, ".2%"),
        Figure("Cost", b.cost, _COST),
    ]


def before_and_after(before: Baselines, after: Baselines) -> list[list[str]]:
    pairs = zip(figures_of(before), figures_of(after), strict=True)
    rows = [[new.label, str(old), str(new), new.change_from(old)] for old, new in pairs]
    return [["", "Before", "After", "Change"], *rows]


def side_by_side(named: Mapping[str, Baselines]) -> list[list[str]]:
    rows = zip(*map(figures_of, named.values()), strict=True)
    return [["", *named], *([row[0].label, *map(str, row)] for row in rows)]


def session_rows(named: list[tuple[str, Baselines]]) -> list[list[str]]:
    """One figure of each baseline, a session to a row."""
    columns = {
        "Calls": "Calls",
        "Mean input": "1. Input per call, mean",
        "Tool output": "2. Tool output",
        "Repeats": "3. Repeated within a request",
        "Growth": "4. Growth pattern",
        "Prefix": "5. Stable prefix",
        "Tool tokens": "6. Tool definitions per call",
        "Output added": "7. Tool output added per call",
        "Files": "8. Files",
    }
    rows = [["Session", *columns]]
    for name, baselines in named:
        figures = {figure.label: figure for figure in figures_of(baselines)}
        rows.append([name, *(str(figures[label]) for label in columns.values())])
    return rows


def scope_of(b: Baselines) -> str:
    parts = [counted(b.sessions, "session")] * (b.sessions > 1) + [counted(b.calls, "call")]
    counts = {
        "compaction": b.compactions,
        "recall": b.fetches.recalls,
        "repeated read": b.fetches.repeats,
        "refusal": b.refusals,
    }
    return ", ".join(parts + [counted(count, noun) for noun, count in counts.items() if count])
