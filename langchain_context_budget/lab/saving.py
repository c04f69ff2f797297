"""What `compact_at="cheapest"` would have saved on calls that were already made.

It needs only each call's counts, so it works on any input, calls no model, and takes time in proportion to
the calls. The engine's own rule picks the moments, on a request that has sizes and no text.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from statistics import mean
from typing import Any, cast

from langchain_core.messages import AIMessage, HumanMessage

from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement
from langchain_context_budget.core.compaction.working_size import NOTE_TOKENS, working_size
from langchain_context_budget.core.errors import env_name
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.request import Usage
from langchain_context_budget.core.state.plan import Plan
from langchain_context_budget.core.state.stamp import Totals
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.inputs import CallSummary, Session
from langchain_context_budget.lab.inputs.session import UNKNOWN
from langchain_context_budget.lab.wording import counted
from langchain_context_budget.settings.settings import Settings, prices_for

# A smaller saving than this share is within the error of the estimate.
WORTHWHILE = 0.05
# The rule takes only the growth per call from a request's steps, so this many of the newest stand for all.
_RECENT_STEPS = 50
_NO_LIMIT = Limits(10**12, 0)
_TASK, _STEP = HumanMessage(""), AIMessage("")


@dataclass(frozen=True, slots=True)
class Saving:
    """The bill for some calls, in the currency of the price settings."""

    cost: float
    """As they ran."""
    cheapest_cost: float
    compactions: int
    """Those that `cheapest` would have made."""
    notes: tuple[str, ...] = ()
    """What was assumed of these calls."""

    @property
    def share(self) -> float:
        return 1 - self.cheapest_cost / self.cost

    def __str__(self) -> str:
        if self.share < WORTHWHILE:
            why = (
                "compacting early would hardly have paid"
                if self.compactions
                else "it would not have compacted"
            )
            return f'compact_at="cheapest" would have saved little or nothing: on these calls {why}.'
        return (
            f'compact_at="cheapest" would have saved about {self.share:.0%} at your prices: '
            f"{_money(self.cheapest_cost)} instead of {_money(self.cost)} for input and output, "
            f"with {counted(self.compactions, 'compaction')} and their notes."
        )

    def caveats(self) -> list[str]:
        always = (
            "This is estimated from each call's counts, and takes the agent to make the same calls. It is "
            "about the bill, not the quality of the work."
        )
        return [always, *self.notes] if self.share >= WORTHWHILE else []

    def to_copy(self) -> dict[str, list[str]]:
        """The setting in each form that the library takes, under a title for that form."""
        forms = {
            "In Python, with the same prices set": ['ContextBudgetMiddleware(compact_at="cheapest")'],
            "Or in the environment": [f"{env_name('compact_at')}=cheapest"],
        }
        return forms if self.share >= WORTHWHILE else {}


def savings_of(sessions: Iterable[Session], settings: Settings) -> list[Saving | None]:
    """One for each session, or None if a model of it has no price."""
    prices = cache(partial(prices_for, settings))
    return [_saving(session, prices, settings.compact_to) for session in sessions]


def pooled(savings: Sequence[Saving | None]) -> Saving | None:
    if not (known := [one for one in savings if one]):
        return None
    notes = [*dict.fromkeys(note for one in known for note in one.notes)]
    if unpriced := len(savings) - len(known):
        notes.append(f"Not in this figure: {counted(unpriced, 'session')} with no price.")
    return Saving(
        sum(one.cost for one in known),
        sum(one.cheapest_cost for one in known),
        sum(one.compactions for one in known),
        tuple(notes),
    )


def _saving(session: Session, prices: Callable[[str], Prices], fill: float) -> Saving | None:
    calls = session.calls
    if not all(prices(call.model).input for call in calls):
        return None
    compactions = 0
    # A call with only a total, among calls with messages, is not a step of their conversation.
    aside = [call for call in calls if UNKNOWN in call.categories and session.kind != "totals"]
    cost = cheapest = sum(prices(call.model).bill(call.usage).total for call in aside)
    for run in _runs([call for call in calls if UNKNOWN not in call.categories] if aside else calls):
        rerun = _Rerun(run, prices, fill)
        cost, cheapest = cost + rerun.recorded_cost, cheapest + rerun.totals.cost
        compactions += rerun.compactions
    return Saving(cost, cheapest, compactions, tuple(_notes(session, prices))) if cost else None


def _notes(session: Session, prices: Callable[[str], Prices]) -> Iterator[str]:
    if any(call.compacted for call in session.calls):
        yield "The notes of the compactions that were really made are in neither figure."
    discounted = {call.model: (own := prices(call.model)).cache_read < own.input for call in session.calls}
    has_price = any(discounted.values())
    if any(call.usage.cache_read_tokens and not discounted[call.model] for call in session.calls):
        yield (
            "Cache reads are billed here as plain input, which overstates the saving. "
            f"Set {env_name('cache_read_price')}."
        )
    elif has_price and not all(call.reported for call in session.calls):
        yield "Where no server's count was recorded, the prompt cache is taken to have worked."
    elif has_price and session.calls[1:] and not any(call.usage.cache_read_tokens for call in session.calls):
        yield "Some sessions record no cache read. With a prompt cache that works, the saving is smaller."


def _runs(calls: Sequence[CallSummary]) -> Iterator[Sequence[CallSummary]]:
    starts = [n for n, call in enumerate(calls) if not n or call.opens]
    return (calls[start:end] for start, end in pairwise([*starts, len(calls)]))


class _Rerun:
    """One conversation under `cheapest`. Each call adds what it added, and finds the cache as it found it."""

    def __init__(self, calls: Sequence[CallSummary], prices: Callable[[str], Prices], fill: float) -> None:
        first, self._fill = calls[0], fill
        fixed = first.categories["system"] + first.categories["tools"]
        # A conversation's first request is its prompt and its task, which no compaction takes away.
        self._held = _size(first) if first.opens or not fixed else fixed
        self.recorded_cost, self.totals, self.compactions = 0.0, Totals(), 0
        self._total, self._steps = _size(first), deque[int](maxlen=_RECENT_STEPS)
        self._is_compacted = False
        self._hit = 0.0
        """The share of the previous request that the cache served."""
        gains = [_size(b) - _size(a) for a, b in pairwise(calls) if _size(b) >= _size(a)]
        usual, before = round(mean(gains or [0])), 0
        for call in calls:
            own, size = prices(call.model), _size(call)
            usage = call.usage if call.reported else _cached(call.usage, size, min(before, size), own)
            self.recorded_cost += own.bill(usage).total
            if before and size >= before and not call.compacted:
                self._hit = min(usage.cache_read_tokens / before, 1)
            if before:
                grown = call.compactions[0].tokens_before if call.compactions else size
                self._call(usage, size, grown - before if grown >= before else usual, own)
            else:
                self._bill(usage, own)
            before = size

    def _call(self, recorded: Usage, size: int, growth: int, prices: Prices) -> None:
        shared, self._total = self._total, self._total + growth
        self._steps.append(growth)
        if self._total > size:
            # The budget, or another program, compacted here as it would have in any case.
            self._held = min(self._held, size)
            self._restart(size, min(growth, size - self._held))
        due = working_size("cheapest", self._measurement(), _NO_LIMIT, prices, self.totals, self._fill)
        if due.reason:
            notes = replace(recorded, output_tokens=NOTE_TOKENS)
            self._bill(_resized(notes, shared, round(self._hit * shared)), prices)
            target = round(self._held + self._fill * (due.tokens - self._held))
            self._restart(max(target, self._held + growth), growth)
            self.compactions, shared = self.compactions + 1, self._held
        total = self._total
        self._bill(
            recorded if total == size else _resized(recorded, total, round(self._hit * shared)), prices
        )

    def _restart(self, total: int, newest: int) -> None:
        self._total, self._is_compacted = total, True
        self._steps = deque([newest], _RECENT_STEPS)

    def _bill(self, usage: Usage, prices: Prices) -> None:
        spent = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, prices.bill(usage).total
        self.totals = self.totals.plus(Totals(*spent))

    def _measurement(self) -> Measurement:
        """The task, all that is older than the recent steps, and a reply for each of those."""
        sizes = [self._held, self._total - self._held - sum(self._steps), *self._steps]
        view = View(Plan() if self._is_compacted else None, [_TASK, *[_STEP] * (len(sizes) - 1)])
        view.positions, view.recent_starts = [0, *[None] * (len(sizes) - 1)], [*range(2, len(sizes))]
        return Measurement(view, cast(Any, None), sum(sizes), 0, [], [], sizes)


def _size(call: CallSummary) -> int:
    return call.usage.prompt_tokens or call.usage.input_tokens


def _cached(usage: Usage, size: int, read: int, prices: Prices) -> Usage:
    """As a server with a working cache would have counted, with no premium that the user did not give."""
    if prices.cache_read >= prices.input:
        return usage
    written = size - read if prices.cache_write <= prices.dearest_given else 0
    return replace(usage, cache_read_tokens=read, cache_write_tokens=written)


def _resized(usage: Usage, size: int, read: int) -> Usage:
    """What was not read from the cache is written to it in the same proportions as in `usage`."""
    read = min(read, size)
    scale = (size - read) / max(usage.input_tokens - usage.cache_read_tokens, 1)
    return Usage(
        size,
        usage.output_tokens,
        read,
        round(scale * usage.cache_write_tokens),
        prompt_tokens=size,
        cache_write_1h_tokens=round(scale * usage.cache_write_1h_tokens),
        service_tier=usage.service_tier,
    )


def _money(amount: float) -> str:
    return f"{amount:,.{2 if amount >= 1 else 4}f}"
