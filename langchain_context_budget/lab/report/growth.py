"""Labels how a session's requests grow."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from langchain_context_budget.lab.inputs import CATEGORIES, CallSummary
from langchain_context_budget.lab.inputs.session import UNKNOWN

Label = Literal["steady", "accelerating", "step change", "too few calls", "mixed"]

MIN_INCREMENTS = 3


@dataclass(frozen=True, slots=True)
class Growth:
    label: Label
    driver: str | None
    """The category behind the label. None if nothing grew."""
    per_call: float
    by_category: dict[str, int]
    increments: int
    labels: dict[str, int]
    """Sessions by label."""
    at_call: int | None = None
    """The call at which one session's step change came."""


def growth_of(calls: Sequence[CallSummary]) -> Growth:
    sizes = np.array([[call.categories.get(name, 0) for name in (*CATEGORIES, UNKNOWN)] for call in calls])
    added, steps = np.diff(sizes, axis=0), np.arange(2, len(calls) + 1)
    follows = np.array([not call.opens for call in calls[1:]], bool)
    # Calls with a compaction are left out of the growth, unless too few other calls remain.
    ordinary = follows & np.array([not call.compacted for call in calls[1:]], bool)
    kept = ordinary if ordinary.sum() >= MIN_INCREMENTS else follows
    added, steps = added[kept], steps[kept]
    label, behind, at = _label(added, float(sizes.sum(axis=1).mean()))
    behind = behind[: len(CATEGORIES)]
    return Growth(
        label=label,
        driver=CATEGORIES[behind.argmax()] if behind.sum() > 0 else None,
        per_call=float(added.sum() / max(len(added), 1)),
        by_category=dict(zip(CATEGORIES, map(int, added.sum(axis=0)), strict=False)),
        increments=len(added),
        labels={label: 1},
        at_call=None if at is None else int(steps[at]),
    )


def pooled(growths: Sequence[Growth]) -> Growth:
    """The label of most sessions, if there is one, and the category that added most over all the sessions."""
    if len(growths) == 1:
        return growths[0]
    labels = Counter(growth.label for growth in growths)
    top = max(labels, key=lambda label: (label != "too few calls", labels[label]))
    labelled = len(growths) - labels["too few calls"]
    added: dict[str, int] = {name: sum(g.by_category[name] for g in growths) for name in CATEGORIES}
    total, increments = sum(added.values()), sum(growth.increments for growth in growths)
    return Growth(
        label=top if top == "too few calls" or 2 * labels[top] > labelled else "mixed",
        driver=max(added, key=added.__getitem__) if total > 0 else None,
        per_call=sum(growth.per_call * growth.increments for growth in growths) / max(increments, 1),
        by_category=added,
        increments=increments,
        labels=dict(labels.most_common()),
    )


def _label(added: NDArray[np.int_], mean_size: float) -> tuple[Label, NDArray[np.int_], int | None]:
    """The label, what each category added to earn it, and the index of a step change.

    In a step change, one call adds a third of all growth, and three times as much as its neighbours and as
    the mean of the rest. Growth accelerates if the second half adds 1.5 times the first. An effect under a
    tenth of the mean request is steady.
    """
    totals = added.sum(axis=1)
    if len(totals) < MIN_INCREMENTS:
        return "too few calls", added.sum(axis=0), None
    at, noticeable = int(totals.argmax()), 0.1 * mean_size
    # A step must also exceed its neighbours, or the last increment of any fast curve would count as one.
    beside = [totals[index] for index in (at - 1, at + 1) if 0 <= index < len(totals)]
    others = np.delete(totals, at).mean()
    if totals[at] >= max(totals.clip(0).sum() / 3, 3 * max(beside), 3 * others, noticeable):
        return "step change", added[at], at
    half = len(totals) // 2
    gain = added[-half:].sum(axis=0) - added[:half].sum(axis=0)
    if totals[-half:].sum() >= 1.5 * totals[:half].sum() and gain.sum() >= noticeable:
        return "accelerating", gain, None
    return "steady", added.sum(axis=0), None
