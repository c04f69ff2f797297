"""Caps on a run and on a thread."""

import asyncio
import pickle
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from openai import OpenAI
from pydantic import BaseModel

from langchain_context_budget import (
    ConfigurationError,
    ContextBudget,
    ContextBudgetError,
    ContextBudgetMiddleware,
    ContextMeterCallback,
    Settings,
    with_budget,
)
from langchain_context_budget.core.spend.caps import SpendLimitError
from langchain_context_budget.policies import Summarize
from tests.core.spend.team import PRICES, counting, delegate_to, delegating, team, tokens_of
from tests.support.agents import Events, config, rig
from tests.support.completions import completions
from tests.support.conversations import assert_valid, history, reading_script, text
from tests.support.graphs import side_by_side, tool_loop
from tests.support.models import ScriptedModel
from tests.support.wire.clients import openai_chat


@pytest.mark.parametrize("cap", ["max_run_tokens", "max_run_cost", "max_session_cost"])
def test_the_call_that_would_pass_a_cap_is_not_sent(cap, tmp_path):
    agent = rig(reading_script(50, words=20), **PRICES, **{cap: 3_000}, capture_dir=tmp_path)
    served = counting(agent.model)
    with pytest.raises(ContextBudgetError, match=f"of {cap}=3,000 .* CONTEXT_BUDGET_{cap.upper()}") as caught:
        agent.run()

    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.cap, error.limit, error.spent) == (
        SpendLimitError,
        cap,
        3_000,
        tokens_of(served),
    )
    assert error.spent <= 3_000 < error.spent + error.requested
    assert len(agent.events.of("context_meter")) == len(served)
    warning, refusal = agent.events.of("spend_limit")
    assert not warning.refused and 2_400 <= warning.spent <= 3_000
    assert refusal.refused and refusal.requested == error.requested and refusal is agent.events[-1]


def test_the_thread_goes_on_once_the_cap_is_raised():
    agent = rig(reading_script(6, words=20), checkpointer=InMemorySaver(), per_run=lambda run: run.context)
    with pytest.raises(SpendLimitError):
        agent.agent.invoke({"messages": ["Go."]}, config(), context={"max_run_tokens": 1_000})
    stored = agent.agent.invoke(None, config(), context={"max_run_tokens": "50k"})["messages"]
    assert (len(stored), stored[-1].text) == (14, "Done.")
    assert agent.events[-1].thread_input_tokens == sum(agent.model.counts)


async def test_a_run_can_end_cleanly_instead(monkeypatch):
    monkeypatch.setenv("CONTEXT_BUDGET_MAX_RUN_TOKENS", "1k")
    monkeypatch.setenv("CONTEXT_BUDGET_ON_SPEND_LIMIT", "end")
    agent = rig(reading_script(4, words=20))
    stored = (await agent.agent.ainvoke({"messages": ["Go."]}))["messages"]
    assert stored[-1].response_metadata["finish_reason"] == "spend_limit"
    assert "spending limit" in stored[-1].text
    agent.model.script.clear()
    assert_valid(agent.send([*stored, "Go on."]))
    assert agent.events.of("usage")[-1].thread_input_tokens == sum(agent.model.counts)


def test_an_agent_that_owes_structured_output_ends_too():
    class Verdict(BaseModel):
        invoice: int

    budget = ContextBudgetMiddleware(window=2_000, max_run_tokens=1, on_spend_limit="end", recall="off")
    agent = create_agent(ScriptedModel(), response_format=ToolStrategy(Verdict), middleware=[budget])
    assert len(agent.invoke({"messages": ["Go."]}, {"recursion_limit": 5})["messages"]) == 2


async def test_with_budget_raises_or_ends_in_every_kind_of_call():
    inner = ScriptedModel(script=reading_script(50, words=20))
    with pytest.raises(SpendLimitError):
        tool_loop(with_budget(inner, window=2_000, max_run_tokens=1_000)).invoke({"messages": ["Go."]})
    sent = len(inner.requests)
    model = with_budget(inner, window=2_000, max_run_tokens=1, on_spend_limit="end")
    streams = [[*model.stream("Hi")], [chunk async for chunk in model.astream("Hi")]]
    ended = [model.invoke("Hi"), await model.ainvoke("Hi"), *(sum(s, AIMessageChunk("")) for s in streams)]
    assert [reply.response_metadata["finish_reason"] for reply in ended] == ["spend_limit"] * 4
    assert len(inner.requests) == sent


def test_the_plain_loop_is_one_run_and_its_state_holds_the_session(serve):
    client = OpenAI(base_url=f"{serve(completions(model := ScriptedModel())).url}/v1", api_key="none")
    ask = {"model": "m", "messages": [{"role": "user", "content": text(100)}]}
    budget = ContextBudget(client, window=2_000, max_run_tokens=450)
    for _ in range(2):
        budget.create(**ask)
    with pytest.raises(SpendLimitError):
        budget.create(**ask)
    ContextBudget(client, window=2_000, max_run_tokens=450, state=budget.state).create(**ask)
    priced = ContextBudget(client, window=2_000, max_session_cost=300, **PRICES)
    priced.create(**ask)
    with pytest.raises(SpendLimitError):
        ContextBudget(client, window=2_000, max_session_cost=300, state=priced.state, **PRICES).create(**ask)
    assert len(model.requests) == 4


@pytest.mark.parametrize("own_thread", [False, True])
@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.slow
async def test_subagents_pass_the_cap_by_no_more_than_replies_and_margins(serve, sync, own_thread):
    served, events = counting(model := ScriptedModel(script=delegating)), Events()
    chat, saver = openai_chat(serve(completions(model)).url), InMemorySaver()
    agent, task = team(chat, events, saver, own_thread, max_run_tokens=1_500), {"messages": ["Split 4 3"]}
    with pytest.raises(SpendLimitError):
        agent.invoke(task, config()) if sync else await agent.ainvoke(task, config())

    # The lead's reply is in before any subagent sends.
    replies = sum(usage["output_tokens"] for usage in served[1:])
    margins = sum(event.margin for event in events.of("context_meter")[1:])
    assert 1_000 < tokens_of(served) <= 1_500 + replies + margins
    stored = agent.get_state(config()).values["messages"]
    assert_valid(stored)
    team(chat, events, saver).invoke({"messages": ["Split"]}, config())
    assert events[-1].thread_cost == tokens_of(served)


def test_parallel_calls_reserve_before_they_send():
    refused = threading.Event()
    inner = ScriptedModel(script=lambda _: refused.wait(10) and "Done.")
    model = with_budget(
        inner,
        window=2_000,
        max_run_tokens=1_000,
        on_spend_limit="end",
        on_event=lambda event: getattr(event, "refused", False) and refused.set(),
    )
    nodes = {f"n{n}": lambda _: {"messages": model.invoke(text(200))} for n in range(6)}
    side_by_side(**nodes).invoke({"messages": []}, {"max_concurrency": 6})
    assert refused.is_set() and len(inner.counts) >= 2 and sum(inner.counts) < 1_100


def test_running_again_does_not_get_round_the_session_cap():
    served, saver = counting(model := ScriptedModel(script=delegating)), InMemorySaver()
    for _ in range(4):
        with pytest.raises(SpendLimitError):
            team(model, Events(), saver, max_session_cost=1_200).invoke({"messages": ["Split 1 9"]}, config())
    assert tokens_of(served) < 1_400


def test_a_summary_is_not_sent_past_the_cap(caplog):
    agent = rig(policy="summarize", max_run_tokens=300)
    with pytest.raises(SpendLimitError):
        agent.run(history(10))
    assert not agent.model.requests
    assert [event.operation for event in agent.events] == ["spend_limit"]
    assert not caplog.records


def test_an_observer_warns_and_stops_nothing():
    agent = rig(reading_script(3, words=20), mode="observe", max_run_tokens=100)
    assert agent.run()[-1].text == "Done."
    assert [event.refused for event in agent.events.of("spend_limit")] == [False]


@pytest.mark.parametrize("cap", ["max_run_cost", "max_session_cost"])
def test_a_cost_cap_needs_prices(cap):
    with pytest.raises(ConfigurationError, match="CONTEXT_BUDGET_INPUT_PRICE"):
        ContextBudgetMiddleware(**{cap: 5})
    assert getattr(Settings(**{cap: 5}, models={"large": {"input_price": 1}}), cap) == 5


@pytest.mark.parametrize("cap", ["max_run_cost", "max_session_cost"])
@pytest.mark.parametrize("role", ["agent", "fallback", "writer"])
def test_a_model_without_a_price_is_not_called_under_a_cost_cap(cap, role):
    dated = ScriptedModel(model_name="large-2026")
    options = {
        "agent": {"model": dated},
        "fallback": {"script": [ConnectionRefusedError()], "inner": [ModelFallbackMiddleware(dated)]},
        "writer": {"policy": Summarize(dated)},
    }[role]
    models = {"large": PRICES, "scripted": PRICES}
    agent = rig(models=models, outer=[ModelRetryMiddleware()], **{"policy": "excerpts", cap: 1e9} | options)
    with pytest.raises(ConfigurationError, match="'large-2026' has no price"):
        agent.run(history(14))
    assert not dated.requests


def test_a_price_of_nothing_is_a_price():
    agent = rig(models={"large": PRICES, "scripted": {"input_price": 0}}, max_run_cost=1)
    assert agent.run()[-1].text == "Done."


@pytest.mark.parametrize("sync", [True, False])
async def test_retry_middleware_passes_a_refusal_on(sync):
    agent = rig(outer=[ModelRetryMiddleware(initial_delay=0)], max_run_tokens=1)
    with pytest.raises(SpendLimitError):
        agent.run() if sync else await agent.agent.ainvoke({"messages": ["Go."]})
    assert len(agent.events.of("spend_limit")) == 1


def test_a_call_that_a_callback_could_not_price_stops_the_run():
    selector = wrap_model_call(lambda request, handler: other.invoke("Which tools?") and handler(request))
    other = ScriptedModel(model_name="other")
    agent = rig(reading_script(3), outer=[selector], max_run_cost=1e9, **PRICES)
    with pytest.raises(ConfigurationError, match="'other' has no price"):
        agent.agent.invoke({"messages": ["Go."]}, {"callbacks": [ContextMeterCallback()]})


@pytest.mark.parametrize("sync", [True, False])
async def test_with_budgets_cap_binds_a_subagent_that_has_its_own_thread(sync):
    served = counting(model := ScriptedModel(script=delegating))
    worker = create_agent(model, middleware=[ContextBudgetMiddleware(window=8_000)])
    lead = with_budget(model, window=8_000, max_run_tokens=9_000, on_event=(events := Events()))
    graph, task = tool_loop(lead, [delegate_to(worker, own_thread=True)]), {"messages": ["Split 3"]}
    graph.invoke(task) if sync else await graph.ainvoke(task)
    assert events[-1].run_input_tokens + events[-1].run_output_tokens == tokens_of(served)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("cap", ["max_run_tokens", "max_run_cost"])
def test_a_cap_holds_over_a_tools_model_that_has_no_budget(cap, is_async):
    plain = ScriptedModel()

    @tool
    def ask() -> str:
        """Asks a model, for ever."""
        return "".join(plain.invoke(text(300, n)).text for n in range(100))

    call = AIMessage("", tool_calls=[{"id": "1", "name": "ask", "args": {}}])
    agent = rig([call], tools=[ask], **PRICES, **{cap: 3_000})
    own, others = counting(agent.model), counting(plain)
    with pytest.raises(SpendLimitError) as caught:
        given = {"messages": ["Go."]}
        asyncio.run(agent.agent.ainvoke(given)) if is_async else agent.agent.invoke(given)
    assert 2_000 < caught.value.spent == tokens_of(own) + tokens_of(others) <= 3_000
