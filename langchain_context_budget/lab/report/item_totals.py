"""Sums each item over the calls that sent it, which is what every share in a report is made of."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from langchain_context_budget.adapters.capture.record import Item
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.lab.inputs import Session
from langchain_context_budget.lab.wording import spaced

OVERLAP_SHARE = 0.5
OVERLAP_TOKENS = 100
LARGEST_ITEMS = 10
_STAND_INS = {
    "excerpts": "excerpts of older messages",
    "journal": "journal of older messages",
    "summary": "notes on older messages",
    "notice": "note of what was left out",
    "lookup": "passages looked up",
}


@dataclass(frozen=True, slots=True)
class ItemTotal:
    session: Session
    item: Item
    tokens: float
    """In the first call that sent it, or its mean if it had no size there."""
    first_call: int
    sent: float
    """Over all calls."""
    calls: int

    @property
    def is_result(self) -> bool:
        """Excerpts travel in the tool role too, but no tool of the user's returned them."""
        return self.item.category == "tool_outputs" and self.item.source != "library"

    @property
    def overlaps(self) -> bool:
        """Whether it is a sizeable result, at least half of which its request already held."""
        return self.is_result and self.item.repeated >= OVERLAP_SHARE and self.tokens >= OVERLAP_TOKENS


def totals_of(session: Session) -> list[ItemTotal]:
    size = len(session.items)
    first, steps, sent, calls = np.zeros(size), np.zeros(size, int), np.zeros(size), np.zeros(size, int)
    # Backwards, so that an item ends up with the size and the number of its first call.
    for listing, run in reversed([*session.runs()]):
        ends, scales = [one.length for _, one in run], np.array([one.scales for _, one in run])
        rows, sizes, groups = listing.rows[: ends[-1]], listing.sizes[: ends[-1]], listing.groups[: ends[-1]]
        # An item is in every request of the run from the first that is long enough to hold it.
        since = np.searchsorted(ends, np.arange(len(rows)), side="right")
        totals, counts = sizes * np.cumsum(scales[::-1], axis=0)[::-1][since, groups], len(run) - since
        opening = sizes * scales[since, groups]
        first[rows] = np.where(opening, opening, totals / counts)
        steps[rows] = np.array([number for number, _ in run])[since]
        np.add.at(sent, rows, totals)
        calls[rows] += counts
    return [
        ItemTotal(session, item, float(first[row]), int(steps[row]), float(sent[row]), int(calls[row]))
        for row, item in enumerate(session.items)
        if calls[row]
    ]


def item_name(item: Item) -> str:
    """Such as `message 7, result of read_file`. Messages count from 1, after the system prompt."""
    source = spaced(item.source)
    if item.type == "tool_definition":
        return f"definition of {item.tool}"
    if item.source == "library":
        if item.holds or item.tool == RECALL_TOOL:
            return _STAND_INS.get(item.holds or "", "stand-in for older messages")
        return "call added by the budget" if item.calls else "summary, label or repair"
    if item.position is None:
        return source
    if item.tool:
        source = f"result of {item.tool}"
    elif item.calls:
        source = f"call of {', '.join(dict.fromkeys(item.calls))}"
    return f"message {item.position + 1}, {source}"


@dataclass(frozen=True, slots=True)
class LargeItem:
    session: str
    name: str
    source: str
    tokens: int
    first_call: int
    calls: int
    sent: int


def largest_of(entries: Sequence[ItemTotal]) -> list[LargeItem]:
    """A prompt that changes on every call, or a message in several shortened forms, is listed once."""
    forms = defaultdict(list)
    for entry in entries:
        forms[id(entry.session), item_name(entry.item)].append(entry)
    found = [_merged(name, entries) for (_, name), entries in forms.items()]
    return sorted(found, key=lambda item: -item.sent)[:LARGEST_ITEMS]


def _merged(name: str, forms: Sequence[ItemTotal]) -> LargeItem:
    top = max(forms, key=lambda entry: entry.tokens)
    first = min(entry.first_call for entry in forms)
    return LargeItem(
        session=top.session.name,
        name=name,
        source=top.item.source,
        tokens=round(top.tokens),
        first_call=first,
        # One request can hold several runs of excerpts.
        calls=min(sum(entry.calls for entry in forms), len(top.session.calls) - first + 1),
        sent=round(sum(entry.sent for entry in forms)),
    )


@dataclass(frozen=True, slots=True)
class ToolTotal:
    name: str
    definition: int | None
    """Tokens in one request. None if no request is known to have held it."""
    calls: int | None
    """None for a provider's built-in tool, whose calls no reply shows."""
    definition_sent: int
    output_sent: int
    sent: int


def tools_of(sessions: Sequence[Session], entries: Sequence[ItemTotal]) -> list[ToolTotal]:
    called = sum((session.called for session in sessions), Counter[str]())
    by_tool: dict[str, list[ItemTotal]] = {name: [] for name in called}
    for entry in entries:
        if entry.is_result or entry.item.type == "tool_definition":
            by_tool.setdefault(entry.item.tool or "unnamed tools", []).append(entry)
    found = []
    for name, own in by_tool.items():
        defined, offers = (sum(getattr(e, key) for e in own if not e.is_result) for key in ("sent", "calls"))
        output = round(sum(entry.sent for entry in own if entry.is_result))
        unseen = any(entry.item.source == "built_in_tool" or not entry.item.tool for entry in own)
        size, calls = round(defined / offers) if offers else None, called[name] or (None if unseen else 0)
        found.append(ToolTotal(name, size, calls, round(defined), output, round(defined) + output))
    return sorted(found, key=lambda tool: -tool.sent)
