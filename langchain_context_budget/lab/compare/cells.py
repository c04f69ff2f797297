"""A comparison in words, shared by the terminal and the page."""

from collections.abc import Callable
from math import floor
from typing import NamedTuple

from langchain_context_budget.core.errors import env_name
from langchain_context_budget.lab.compare.recommend import FEW_COMPACTIONS, JOURNALS
from langchain_context_budget.lab.compare.results import UNTRIMMED, Results, Row, spelt
from langchain_context_budget.lab.wording import counted

AGREEMENT_TITLE = "Agreement with the model's action on the whole history"
LIMITS_TITLE = "What a replay can and cannot tell"
LIMITS = (
    "It can tell whether every call fits, what the input costs, and how often the cache breaks.",
    "It cannot tell whether the agent would finish its task. The recorded replies stay the same whatever a "
    "policy hides, so no recall, re-read or mistake follows from it, and none is in the cost.",
    "Names, quotes and answerable questions only say which exact words a request still has. That predicts "
    "little, and gives no credit for notes or recall, so they do not enter the recommendation.",
)
BENCHMARK = {
    "To see whether your model finishes tasks under each policy, run the task benchmark from a clone of this "
    "library's repository": ["uv run python -m benchmarks.tasks --model PROVIDER:NAME"]
}
RANKING = (
    "Among the policies that fit every call, the order is fixed: "
    f"{', then '.join(JOURNALS)}, then the cheapest."
)
SAVING_TITLE = "Compacting earlier"
CACHE_EFFECT = (
    "Fewer tokens can cost more: a trim changes the start of the request, so all that follows is paid for "
    "again instead of being read cheaply from the cache."
)


class Column(NamedTuple):
    """One column of figures, with the words that explain it."""

    heading: str
    meaning: str
    field: str
    spell: Callable[[float], str]


_SHARE = "{:.1%}".format
_COLUMNS = (
    # Rounded down, so that one failed call in thousands never reads as 100%.
    Column("fit", "calls that fit the window; the rest fail", "fit", lambda n: f"{floor(1000 * n) / 10:g}%"),
    Column("answerable unasked", "questions whose evidence is in the last request", "unasked", _SHARE),
    Column("answerable asked", "the same, once put as the next user message", "asked", _SHARE),
    Column("cost", "of input and notes; 1.00 is sending everything", "cost", "{:.2f}".format),
    Column(
        "for notes",
        "the part of that cost that notes take",
        "notes_cost",
        "{:.2f}".format,
    ),
    Column("money", "the whole cost at your prices", "money", lambda n: f"{n:,.{2 if n >= 1 else 4}f}"),
    Column("tokens sent", "input, over all calls and requests for notes", "tokens_sent", "{:,}".format),
    Column("cache share", "input that repeats the previous request's start", "cache_share", "{:.0%}".format),
    Column("compactions", "times that the history was trimmed", "compactions", "{:,}".format),
    Column("names lost", "identifiers that the next action used, no longer shown", "names_lost", _SHARE),
    Column("quotes lost", "the same for runs of four words", "quotes_lost", _SHARE),
    Column("ms a call", "the library's own time", "milliseconds_per_call", "{:.1f}".format),
)
AGREEMENT_COLUMNS = {
    "window": "none for the whole history sent again",
    "same action": "same calls and arguments, code or prose",
    "95% interval": "of that share",
    "same tool": "whatever the arguments",
    "recalled": "replies that asked for the recall tool",
}


def scope(comparison: Results) -> str:
    counts = {"conversation": comparison.conversations, "model call": comparison.calls}
    found = (counted(n, noun) for noun, n in {**counts, "question": comparison.questions}.items() if n)
    windows = dict.fromkeys(window_title(comparison, row.window) for row in comparison.rows)
    return f"{', '.join(found)}, at {' and '.join(windows)}"


def window_title(comparison: Results, window: int) -> str:
    if not comparison.own_windows:
        return f"window {spelt(window)}"
    if comparison.conversations == 1:
        return f"the file's own window of {spelt(window)}"
    return f"the files' own windows (median {spelt(window)})"


def verdict(comparison: Results) -> str:
    choice, remarks = comparison.recommendation, ["made-up sample"] * comparison.sample
    for row in comparison.rows:
        if (row.policy, row.window) == (choice.policy, choice.window) and row.compactions < FEW_COMPACTIONS:
            remarks.append(f"from only {counted(row.compactions, 'compaction')}")
    aside = f" ({'; '.join(remarks)})" if remarks else ""
    if not choice.window:
        return f"No recommendation{aside}"
    return f"Recommended: {choice.policy} at {window_title(comparison, choice.window)}{aside}"


def to_copy(comparison: Results) -> dict[str, list[str]]:
    """The recommended settings in each form that the library takes, under a title for that form."""
    choice = comparison.recommendation
    if not choice.policy:
        return {}
    keywords = [f"{name}={value!r}".replace("'", '"') for name, value in choice.settings.items()]
    if "policy" not in choice.settings:
        call = ", ".join(["policy=policy", *keywords])
        return {
            f"To use it, with your object for {choice.policy} as policy": [f"ContextBudgetMiddleware({call})"]
        }
    return {
        "To use it in Python": [f"ContextBudgetMiddleware({', '.join(keywords)})"],
        "Or in the environment": [f"{env_name(name)}={value}" for name, value in choice.settings.items()],
    }


def columns(comparison: Results) -> list[Column]:
    optional = ("notes_cost", "money", "unasked", "asked")
    absent = {field for field in optional if all(getattr(row, field) is None for row in comparison.rows)}
    return [column for column in _COLUMNS if column.field not in absent]


def cells(row: Row, shown: list[Column]) -> list[str]:
    values = vars(row) | ({"compactions": None} if row.policy == UNTRIMMED else {})
    return ["-" if (value := values[column.field]) is None else column.spell(value) for column in shown]


def agreement_rows(comparison: Results) -> list[list[str]]:
    return [
        [
            one.policy if one.window else f"{one.policy}, again",
            window_title(comparison, one.window).removeprefix("window ") if one.window else "-",
            f"{one.same_action}/{one.samples}",
            f"{one.interval[0]:.0%}-{one.interval[1]:.0%}",
            f"{one.same_tool}/{one.samples}",
            str(one.recalled),
        ]
        for one in comparison.agreement
    ]
