"""A session as a report sees it: numbers and names, never content."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from langchain_context_budget.adapters.capture.record import Category, Item, Omitted
from langchain_context_budget.core.events import CompactionEvent, Event
from langchain_context_budget.core.request import Usage
from langchain_context_budget.core.state.stamp import Compacted
from langchain_context_budget.lab.inputs.left_out import LeftOut

CATEGORIES: tuple[Category, ...] = get_args(Category)
UNKNOWN = "unknown"
"""The only category of a call that has a count but no messages."""


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """The items of a run of requests, each of which extends the one before.

    The requests share it, since a list for each would grow with the square of the calls.
    """

    rows: NDArray[np.intp]
    """Indexes into `Session.items`."""
    sizes: NDArray[np.float64]
    groups: NDArray[np.intp]
    """For each item, which of a request's `scales` applies to it."""


@dataclass(frozen=True, slots=True)
class Contents:
    """The items of one request, which are the first `length` of a listing."""

    listing: Listing
    length: int
    scales: Sequence[float]
    """The factors that fit the listing's sizes to this call's count."""
    reused: int
    """How many of the items open the previous request too."""
    resent: float
    """Tokens of those that the previous request held anywhere."""
    prefix: float
    """Tokens of the `reused` items as the previous request had them, which is what a server can cache."""

    @property
    def rows(self) -> NDArray[np.intp]:
        return self.listing.rows[: self.length]

    @property
    def tokens(self) -> NDArray[np.float64]:
        groups = self.listing.groups[: self.length]
        return self.listing.sizes[: self.length] * np.array(self.scales, np.float64)[groups]


@dataclass(frozen=True, slots=True)
class CallSummary:
    step: int
    model: str
    categories: dict[str, int]
    """They sum to the server's count if there is one, and else to the estimate."""
    usage: Usage
    reported: bool
    """Whether `usage` is the server's."""
    error: float | None = None
    budget: int | None = None
    compacted: bool = False
    contents: Contents | None = None
    compactions: Sequence[CompactionEvent | Compacted] = ()
    """As recorded, those before a failed attempt included. A stamp holds only part of each event."""
    stored: int | None = None
    """How many messages the conversation held, sent or not, where the source tells."""
    omitted: Omitted | None = None
    doubt: str | None = None
    """Why `contents`, rebuilt from a stored thread, may not be what was sent. It ends a sentence."""

    @property
    def opens(self) -> bool:
        """Whether a conversation starts here, as one does each time that a subagent is called."""
        return self.step == 1

    @property
    def tokens(self) -> int:
        return sum(self.categories.values())


@dataclass
class Session:
    name: str
    kind: Literal["capture", "event log", "thread", "conversation", "totals"]
    """A thread is a conversation that we budgeted, and whose replies record what was sent. Totals are calls
    of which a file holds only the server's counts."""
    folder: str
    calls: list[CallSummary] = field(default_factory=list)
    """Those that were answered."""
    left_out: Counter[LeftOut] = field(default_factory=Counter)
    items: list[Item] = field(default_factory=list)
    """Each distinct item once. Here `repeat_of` is an index into this list."""
    called: Counter[str] = field(default_factory=Counter)
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the reader should know of how the input was read."""
    repeats: int = 0
    """How often the agent fetched again what had been left out, where no events tell it."""
    thrashing: bool = False
    shrunk: int = 0
    """How many calls the server counted as smaller than the history before them."""
    recorded_cost: float = 0
    """Of a thread, which has no events to tell it."""
    _rows: dict[tuple[object, ...], int] = field(default_factory=dict)

    @property
    def lineage(self) -> tuple[str, str]:
        """The same for `NAME#1`, `NAME#2` and so on, into which another program's compactions split a log."""
        return self.folder, re.sub(r"#\d+$", "", self.name)

    def runs(self) -> Iterator[tuple[Listing, list[tuple[int, Contents]]]]:
        """Each listing with the requests that share it, under their calls' numbers from 1."""
        requests = ((number, call.contents) for number, call in enumerate(self.calls, 1) if call.contents)
        return ((listing, [*run]) for listing, run in groupby(requests, lambda pair: pair[1].listing))

    def last_tokens(self, items: int) -> float:
        """Of that many opening items of the latest call."""
        contents = self.calls[-1].contents if self.calls else None
        return float(contents.tokens[:items].sum()) if contents else 0.0

    def rows_of(self, items: Sequence[Item]) -> NDArray[np.intp]:
        """Where each item of a request stands in `items`, which gains those that are new."""
        rows: list[int] = []
        for item in items:
            holder = rows[item.repeat_of] if item.repeat_of is not None else None
            key = (item.identity, item.position, item.source, item.repeated, holder)
            if key not in self._rows:
                self._rows[key] = len(self.items)
                self.items.append(item.model_copy(update={"repeat_of": holder}))
            rows.append(self._rows[key])
        return np.array(rows, np.intp)


def session_name(session_id: str | None, trace_id: str, node: str | None) -> str:
    """`model` is the node of every `create_agent`, so it tells no session from another."""
    return (session_id or trace_id) + ("" if node in (None, "model") else f" ({node})")


def by_category(items: Sequence[Item], tokens: NDArray[np.float64], total: int) -> dict[str, int]:
    return apportion([tokens[[item.category == name for item in items]].sum() for name in CATEGORIES], total)


def apportion(sizes: Sequence[float], total: int) -> dict[str, int]:
    """Whole tokens for each category, in these proportions, that sum to `total`."""
    running = np.cumsum(sizes)
    bounds = np.rint(running * total / (running[-1] or 1))
    return dict(zip(CATEGORIES, map(int, np.diff(bounds, prepend=0)), strict=True))
