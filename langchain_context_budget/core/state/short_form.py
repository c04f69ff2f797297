"""The short form of a stamp: a list that says how it differs from the stamp before it in the history.

A checkpointer stores every message again at every step, so most replies carry this form. It is the format,
a digest of the stamp before, the values of `_OWN`, then a dict of any other keys that changed. Trailing
nulls are left out. In place of the calibration it has the call's lesson.
"""

from itertools import zip_longest
from typing import Any

from langchain_context_budget.core.digests import digest

STAMP_FORMAT = 3
MAX_CHAIN = 48
"""Short stamps in a row. A worker that is new to a thread replays this many lessons at most."""

_OWN = (
    *("plan_id", "step", "seen", "totals", "sent", "recent", "room", "counted"),
    *("lesson", "lookups", "lookup", "bill"),
)
_NOT_INHERITED = {"plan": None, "compactions": None}
_NOT_COMPARED = {*_OWN, "format", "calibration", "lessons", "chain"}
PLAN_ID_AT = 2


def shorten(stamp: dict[str, Any], before: dict[str, Any], lesson: list[Any] | None) -> list[Any]:
    own, before = stamp | {"lesson": lesson}, before | _NOT_INHERITED
    # The digests of the system prompt and the tools seldom change.
    if (counted := stamp.get("counted")) and counted[2:] == (before.get("counted") or [])[2:]:
        own["counted"] = counted[:2]
    keys = sorted((stamp.keys() | before.keys()) - _NOT_COMPARED)
    changed = {key: stamp.get(key) for key in keys if stamp.get(key) != before.get(key)}
    short = [STAMP_FORMAT, _link(before), *map(own.get, _OWN), changed or None]
    while short[-1] is None:
        short.pop()
    return short


def expand(short: list[Any], before: Any) -> dict[str, Any] | None:
    """The whole stamp, not yet validated, with the lessons that its calibration has still to learn.

    If `before` is not the stamp that it was written after, or names no model, it has only its own figures.
    """
    try:
        stored_format, link, *values = short
        own = dict(zip_longest(_OWN, values[: len(_OWN)])) | {"format": stored_format}
        lesson, counted = own.pop("lesson"), own["counted"]
        follows = isinstance(before, dict) and before.get("model") and link == _link(before)
        if not (follows and before.get("chain", 0) < MAX_CHAIN):
            return own | {"model": "", "basis": "", "calibration": "", "counted": None}
        own["counted"] = counted and [*counted, *(before.get("counted") or [])[len(counted) :]]
        own["lessons"] = [*before.get("lessons", ()), *([lesson] if lesson else [])]
        changed: Any = next(iter(values[len(_OWN) :]), {})
        return {**before, **_NOT_INHERITED, **changed, **own, "chain": before.get("chain", 0) + 1}
    except (ValueError, TypeError, KeyError):
        return None


def _link(stamp: dict[str, Any]) -> int:
    return digest([stamp.get("step"), stamp.get("seen"), stamp.get("sent")]) % 2**16
