"""The settings as the engine takes them."""

from collections.abc import Callable
from dataclasses import dataclass

from langchain_context_budget.core.budget.limits import Size, SizeSettings
from langchain_context_budget.core.compaction.policy import CompactionSettings
from langchain_context_budget.core.digests import short_digest
from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.request import Request
from langchain_context_budget.core.search.lookup import LookupSettings


@dataclass(frozen=True, slots=True)
class Config:
    """The user's `Settings`, resolved for one model."""

    sizes: SizeSettings
    prices: Prices
    enforce: bool
    compaction: CompactionSettings
    compact_at: Size | None
    """Or `cheapest`."""
    lookup: LookupSettings
    spike_threshold: float
    calibration: Calibration
    """Where a new thread starts."""
    counter: str
    """`estimate`, `near_limit`, `server` or `custom`."""
    custom_counter: Callable[[Request], int] | None

    def basis(self, model: str, window: int | None, recall: bool) -> str:
        """A digest of what shapes a plan. Stamps store it, so changing its inputs drops stored plans."""
        own = self.compaction
        shaping = (self.enforce, own.policy.name, own.compact_to, own.pin_first, recall)
        return short_digest((model, [*vars(self.sizes).values()], window, shaping))
