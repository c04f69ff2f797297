"""Numbers and names as a report spells them."""

from collections.abc import Collection
from itertools import islice

_NAMES = {"tools": "tool definitions", "tool_outputs": "tool output", "library": "added by the budget"}
REASONS = {
    "compact_at": "over compact_at",
    "cheapest": "the cheapest moment",
    "price_step": "over the long-context price step",
    "window": "over the budget",
    "recent_zone": "over the recent zone",
    "historical_zone": "over the historical zone",
    "refused": "refused by the server",
    "requested": "the user asked for it",
    "plan_rebuilt": "the history changed",
    "lookup": "a lookup needed room",
    "slide": "the window slid",
}
"""Why a compaction was made."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Collection[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(islice(names, most)) + more


def spaced(name: str) -> str:
    """A category, source or type of the capture format, in a reader's words."""
    return _NAMES.get(name) or name.replace("_", " ")
