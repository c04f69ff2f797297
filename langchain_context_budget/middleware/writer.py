"""Lends a policy a model, and bills its calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langchain_context_budget.adapters.async_bridge import wait_for
from langchain_context_budget.adapters.formats.usage import read_usage, was_cut_off
from langchain_context_budget.adapters.models.asking import unseen
from langchain_context_budget.adapters.models.targets import target_for
from langchain_context_budget.core.budget.call_limits import CallLimits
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

Aside = Callable[..., Any]
"""Sends a request the way the agent's own goes, tools and all, and gives the reply. It may be async.

The middleware's also takes another model to send it to.
"""


class CutOffError(Exception):
    """A reply stopped at the output limit, so it is only a part of what was asked for."""


def writer_for(
    settings: Settings,
    agents: Target,
    aside: Aside | None,
    meter: Meter,
    limits: Limits,
    reporter: Reporter,
    request: Request,
    previous: Previous | None,
    model: Any,
) -> Writer:
    target = agents if model is None else target_for(model, {}, settings)
    if (ask := target.ask) is None:
        raise ConfigurationError("This entry point has no model to lend. Pass one: Summarize(model).")
    # The general window is the agent's. Another model's own comes from `models`, its server or profile.
    own = sizes_for(settings, target.name) if target.name in settings.models else SizeSettings()
    its_own = None if model is None else CallLimits.of(SizeSettings(own.window, own.input_limit), target)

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
        if was_cut_off(reply):
            raise CutOffError
        return "" if reply.tool_calls else str(reply.text)

    def append(messages: Sequence[BaseMessage], instruction: str) -> str:
        assert aside
        asked = HumanMessage(instruction)
        between = [AIMessage(CONTINUED)] if target.rules.separates(messages[-1], asked) else []
        sent = replace(request, messages=[*messages, *between, asked])
        send = partial(aside, sent) if model is None else partial(aside, sent, model)
        with unseen():
            return billed(sent.messages, lambda: wait_for(send()), meter.fixed_cost())

    # A request for notes goes through the stack if later middleware may redact it. Otherwise it goes that way
    # only for the agent's own model, and only if no response schema would shape the reply.
    appends = aside and (request.by_source or (model is None and not request.response_schema))
    return Writer(
        (its_own.current if its_own else limits).budget,
        lambda messages: billed(messages, lambda: ask(messages)),
        partial(append, previous.messages) if appends and previous and model is None else None,
        previous.end if previous else 0,
        append if appends else None,
        may_ask=not request.by_source,
        follow_up_room=previous.room if previous else 0,
    )
