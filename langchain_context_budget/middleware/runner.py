"""Sets the engine up from the settings. Every entry point holds a `Runner`."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache, partial
from typing import Any

from langchain_context_budget.adapters.async_bridge import off_the_loop, wait_for
from langchain_context_budget.adapters.calibration_file import check_calibration_file, starting_calibration
from langchain_context_budget.adapters.models.run_context import (
    agent_name,
    current_run,
)
from langchain_context_budget.adapters.telemetry.sinks import Sinks
from langchain_context_budget.core.call import Call
from langchain_context_budget.core.compaction.policy import CompactionSettings, ResolvedPolicy
from langchain_context_budget.core.config import Config
from langchain_context_budget.core.request import Origin, Request, Target
from langchain_context_budget.core.search.lookup import LookupSettings
from langchain_context_budget.core.spend.caps import Caps
from langchain_context_budget.core.spend.ledger import Ledger, Tab
from langchain_context_budget.core.state.store import StampStore
from langchain_context_budget.middleware.per_run import PerRun
from langchain_context_budget.middleware.writer import Aside, writer_for
from langchain_context_budget.settings import Settings
from langchain_context_budget.settings.per_run import overridden
from langchain_context_budget.settings.plugins import find_policy, policy_name
from langchain_context_budget.settings.settings import caps_of, compact_at_for, prices_for, sizes_for


class Runner:
    """The engine as one entry point's settings configure it. It holds nothing about any thread."""

    def __init__(self, settings: Settings, sinks: Sinks | None = None) -> None:
        check_calibration_file(settings.calibration_file)
        self.sinks = sinks or Sinks(settings)
        self.more_sinks: Sinks | None = None
        """Those of a model's own budget, which this one stands in for."""
        self._calibration_for = lru_cache(maxsize=64)(
            partial(starting_calibration, settings.calibration_file)
        )
        self._per_run = None if settings.per_run is None else PerRun(settings.per_run, self._overridden)
        self._configure(settings)

    def for_run(self, config: Mapping[str, Any] | None = None) -> "Runner":
        """The engine as `per_run` configures it for the current run. It may block."""
        return self._per_run.current(config) if self._per_run else self

    async def afor_run(self, config: Mapping[str, Any] | None = None) -> "Runner":
        return await off_the_loop(partial(self.for_run, config)) if self._per_run else self

    def tab(self, config: Mapping[str, Any] | None = None, ledger: Ledger | None = None) -> Tab:
        """For one call, on the ledger of the current run unless another is given."""
        enforce = self.settings.mode == "enforce"
        return Tab(ledger or current_run(config).ledger, self._caps, enforce, agent_name(config))

    def has_price(self, model: str) -> bool:
        """A price of 0 is one, if the user gave it."""
        places = self.settings, self.settings.models.get(model)
        return any(own and own.model_fields_set & {"input_price", "output_price"} for own in places)

    def check_price(self, model: str, tab: Tab) -> None:
        """Under a cost cap, a model without a price has the run's next budgeted call refused."""
        if tab.caps_cost and not self.has_price(model):
            tab.ledger.unpriced = tab.ledger.unpriced or model

    def _around(self, inner: "Runner") -> "Runner":
        """One engine for a model that has a budget of its own."""
        if inner.settings.mode == "off":
            return self
        runner = Runner(_combined(self.settings, inner.settings))
        runner.more_sinks = inner.sinks.beside(runner.sinks)
        return runner

    def _overridden(self, overrides: object) -> "Runner":
        if overrides is None:
            return self
        runner = copy(self)
        runner._configure(overridden(self.settings, overrides))
        return runner

    def _configure(self, settings: Settings) -> None:
        self.settings, self._caps = settings, caps_of(settings)
        self._compaction = CompactionSettings(
            _resolved(find_policy(settings.policy)),
            settings.compact_to,
            settings.pin_first,
            frozenset(settings.in_force_tools),
        )
        self.around = lru_cache(maxsize=64)(self._around)
        self.config_for = lru_cache(maxsize=64)(self._config)

    def call(
        self,
        request: Request,
        target: Target,
        origin: Origin,
        store: StampStore | None = None,
        aside: Aside | None = None,
    ) -> Call:
        make_writer = partial(writer_for, self.settings, target, aside)
        return Call(request, target, self.config_for(target.name), origin, make_writer, store)

    def _config(self, model: str) -> Config:
        settings, counter = self.settings, self.settings.counter
        return Config(
            sizes=sizes_for(settings, model),
            prices=prices_for(settings, model),
            enforce=settings.mode == "enforce",
            compaction=self._compaction,
            compact_at=compact_at_for(settings, model),
            lookup=LookupSettings(settings.lookup, settings.lookup_embeddings),
            spike_threshold=settings.spike_threshold,
            calibration=self._calibration_for(model),
            counter="custom" if callable(counter) else counter,
            custom_counter=_custom_counter(counter) if callable(counter) else None,
        )


def _combined(outer: Settings, inner: Settings) -> Settings:
    """What either was given. Where both were, the lower limit holds, and otherwise the outer's choice."""
    update = {name: getattr(inner, name) for name in inner.model_fields_set - outer.model_fields_set}
    for name in ("window", "input_limit", *Caps._fields):
        if limits := [limit for own in (outer, inner) if (limit := getattr(own, name)) is not None]:
            update[name] = min(limits)
    update["models"] = inner.models | outer.models
    update["mode"] = "enforce" if "enforce" in (outer.mode, inner.mode) else "observe"
    return outer.model_copy(update=update)


def _resolved(policy: Callable[..., Any]) -> ResolvedPolicy:
    return ResolvedPolicy(policy_name(policy), lambda compaction: wait_for(policy(compaction)))


def _custom_counter(count: Callable[..., Any]) -> Callable[[Request], int]:
    def counter(request: Request) -> int:
        return wait_for(count([*request.system, *request.messages], request.schemas))  # type: ignore[no-any-return]

    return counter
