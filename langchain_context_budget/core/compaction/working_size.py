"""`compact_at`: the size at which a request that still fits is compacted, so that later calls read less."""

from itertools import pairwise
from math import inf, sqrt
from statistics import fmean
from typing import NamedTuple

from langchain_context_budget.core.budget.limits import Limits, Size, in_tokens
from langchain_context_budget.core.budget.meter import Measurement
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.state.stamp import Totals

# Beside the system prompt and pins, `cheapest` leaves at least LEAST_ROOM tokens and LEAST_CALLS calls' room.
LEAST_ROOM, LEAST_CALLS = 24_000, 12
# The output that notes are expected to take.
NOTE_TOKENS = 600
# The run may end right after a compaction, which then saves nothing. So `cheapest` waits until that would
# add at most this share to the thread's bill.
RISK = 0.05
# A thread's cache works if this share of what an ideal one would serve was read from it.
CACHE_WORKS = 0.5


class WorkingSize(NamedTuple):
    """A soft limit. A compaction's target is a share of it."""

    tokens: float = inf
    reason: str | None = None
    """Set if a compaction is due."""


def working_size(
    setting: Size | None, measured: Measurement, limits: Limits, prices: Prices, totals: Totals, fill: float
) -> WorkingSize:
    """`fill` is `compact_to`, and `totals` are the thread's."""
    view, sizes = measured.view, measured.message_tokens
    if setting is None or not view.recent_starts:
        return WorkingSize()
    newest, held = sum(sizes[view.recent_starts[-1] :]), measured.fixed + measured.pinned_tokens()
    if setting == "cheapest":
        size, reason = _cheapest(measured, held, prices, totals, fill)
    else:
        # A system prompt or a pin may pass the size, and the agent still needs room beside it.
        size = in_tokens(setting, limits.window)
        size, reason = max(size, held + size / 2), "compact_at"
    # A large newest step is not cut for a soft limit, so only the steps before it can make room.
    would_shrink = measured.total - held - newest > (fill + (1 - fill) / 4) * (size - held)
    return WorkingSize(size, reason if measured.total > size and would_shrink else None)


def _cheapest(
    measured: Measurement, held: int, prices: Prices, totals: Totals, fill: float
) -> tuple[float, str | None]:
    view, total = measured.view, measured.total
    replies = [at for at in view.recent_starts if role_of(view.messages[at]) == "ai"]
    gains = sorted(sum(measured.message_tokens[a:b]) for a, b in pairwise([*replies, None]))
    # One large result says little about the calls to come, so the largest gain counts as the second largest.
    growth = fmean(gains[:-1] + gains[-2:-1] or gains or [0])
    is_cached = totals.cache_read_tokens > CACHE_WORKS * (totals.input_tokens - total)
    read = prices.cache_read if is_cached else prices.input
    rewrite = (prices.cache_write or prices.input) - read if is_cached else 0
    # The best size balances reading a larger request on every call against paying for notes more often.
    # Rewriting the cache costs the same per call at any size, so it does not enter the formula.
    notes = NOTE_TOKENS * prices.output + read * held
    best = sqrt(2 * growth * notes / (read * (1 - fill**2))) if read else inf
    size = held + max(best, LEAST_ROOM, LEAST_CALLS * growth)
    step = prices.long_context_above or inf
    if total > step > held + LEAST_ROOM:
        return min(size, step), "price_step"
    # One compaction's extra cost is the notes' output, and writing the journal (about half of its target).
    price = ((read + rewrite) * fill * (size - held) / 2 + NOTE_TOKENS * prices.output) / 1e6
    return size, "cheapest" if view.plan or price <= RISK * totals.cost else None
