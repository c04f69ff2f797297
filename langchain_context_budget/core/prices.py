"""What tokens cost."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

from langchain_context_budget.core.request import Usage

# What a cache write costs over plain input, at the vendors that report writes: for minutes, and for an hour.
WRITE_FACTOR, HOUR_WRITE_FACTOR = 1.25, 2


@dataclass(frozen=True, slots=True)
class ItemizedUsage(Usage):
    """The sum over a call in which the vendor made several requests, and bills each by itself."""

    parts: tuple[tuple[str | None, Usage], ...] = ()
    """Each request's usage, after the model that ran it. None stands for the model that was called."""


@dataclass(frozen=True, slots=True)
class Bill:
    """What one call cost."""

    input: float
    output: float
    cache: float

    @property
    def total(self) -> float:
        return self.input + self.output + self.cache


@dataclass(frozen=True, slots=True)
class Prices:
    """Per million tokens, and the factors by which a long request or a service tier multiplies them."""

    input: float = 0.0
    output: float = 0.0
    cache_read: float = 0.0
    cache_write: float = 0.0
    cache_write_1h: float = 0.0
    long_context_above: int | None = None
    long_context_input_factor: float = 1.0
    long_context_output_factor: float = 1.0
    service_tier_factors: Mapping[str, float] = field(default_factory=dict, hash=False)
    dearest_given: float = 0.0
    """The highest input or write price that the user set. The others may never apply to this model."""
    by_model: Mapping[str, "Prices"] = field(default_factory=dict, hash=False)
    """For a model that the vendor brings into a call. Under "" are the general prices."""

    def bill(self, usage: Usage) -> Bill:
        parts = usage.parts if isinstance(usage, ItemizedUsage) else ((None, usage),)
        bills = [self._of(model)._bill(part, usage.service_tier) for model, part in parts]
        return Bill(*map(sum, zip(*map(astuple, bills), strict=True)))

    def most_for_input(self, tokens: int) -> float:
        """At the dearest rate, since only the reply tells what was cached and which tier served it."""
        rate = self.dearest_given * self._length_factors(tokens)[0]
        return tokens * rate * max([1, *self.service_tier_factors.values()]) / 1e6

    def _of(self, model: str | None) -> "Prices":
        """A model with no price is billed as the one that was called, so that it is never free."""
        known = (self.by_model.get(model), self.by_model.get("")) if model else ()
        return next((prices for prices in known if prices and (prices.input or prices.output)), self)

    def _bill(self, usage: Usage, service_tier: str | None) -> Bill:
        read, written, hour = usage.cache_read_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens
        tier = self.service_tier_factors.get(service_tier or "", 1)
        inputs, outputs = self._length_factors(usage.prompt_tokens or usage.input_tokens)
        cache = read * self.cache_read + (written - hour) * self.cache_write + hour * self.cache_write_1h
        return Bill(
            input=max(usage.input_tokens - read - written, 0) * self.input * inputs * tier / 1e6,
            output=usage.output_tokens * self.output * outputs * tier / 1e6,
            cache=cache * inputs * tier / 1e6,
        )

    def _length_factors(self, tokens: int) -> tuple[float, float]:
        if self.long_context_above and tokens > self.long_context_above:
            return self.long_context_input_factor, self.long_context_output_factor
        return 1, 1
