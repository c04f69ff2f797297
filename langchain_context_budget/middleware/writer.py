"""Lends a policy a model, and bills its calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langchain_context_budget.adapters.async_bridge import wait_for
from langchain_context_budget.adapters.formats.usage import read_usage
from langchain_context_budget.adapters.models.asking import unseen
from langchain_context_budget.adapters.models.targets import target_for
from langchain_context_budget.core.budget.limit_sources import LimitSources
from langchain_context_budget.core.budget.limits import Limits, SizeSettings
from langchain_context_budget.core.budget.meter import Meter
from langchain_context_budget.core.compaction.policy import Writer
from langchain_context_budget.core.compaction.previous import Previous
from langchain_context_budget.core.conversation.labels import CONTINUED
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.reporter import Reporter
from langchain_context_budget.core.request import Request, Target, Usage
from langchain_context_budget.settings import Settings
from langchain_context_budget.settings.settings import prices_for, sizes_for

Aside = Callable[[Request], Any]
"""Sends a request the way the agent's own goes, tools and all, and gives the reply. It may be async."""


def writer_for(
    settings: Settings,
    agents: Target,
    aside: Aside | None,
    meter: Meter,
    limits: Limits,
    reporter: Reporter,
    previous: Previous | None,
    model: Any,
) -> Writer:
    target = agents if model is None else target_for(model, {}, settings)
    if (ask := target.ask) is None:
        raise ConfigurationError("This entry point has no model to lend. Pass one: Summarize(model).")
    # The general window is the agent's. Another model's own comes from `models`, its server or profile.
    own = sizes_for(settings, target.name) if target.name in settings.models else SizeSettings()
    sources = None if model is None else LimitSources.of(SizeSettings(own.window, own.input_limit), target)

    prices = prices_for(settings, target.name)

    def billed(messages: Sequence[BaseMessage], send: Callable[[], AIMessage], fixed: int = 0) -> str:
        reporter.reserve(prices, tokens := fixed + meter.cost(messages))
        usage = read_usage(reply := send())
        reporter.usage(
            usage or Usage(tokens, meter.cost([reply])),
            prices,
            reported=usage is not None,
            purpose="summary",
            model=target.name,
            asked_tier=target.service_tier,
        )
        return "" if reply.tool_calls else str(reply.text)

    def follow_up(instruction: str) -> str:
        assert aside and previous
        asked, last = HumanMessage(instruction), previous.request.messages[-1]
        between = [AIMessage(CONTINUED)] if target.rules.separates(last, asked) else []
        request = replace(previous.request, messages=[*previous.request.messages, *between, asked])
        with unseen():
            return billed(request.messages, lambda: wait_for(aside(request)), meter.fixed_cost())

    return Writer(
        (sources.limits() if sources else limits).budget,
        lambda messages: billed(messages, lambda: ask(messages)),
        follow_up if model is None and aside and previous and not previous.request.response_schema else None,
        previous.end if previous else 0,
    )
