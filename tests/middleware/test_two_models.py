"""One thread under two models: a fallback, or a router that takes turns."""

from itertools import cycle, pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import ContextBudgetMiddleware
from tests.support.agents import Events, config, rig
from tests.support.conversations import assert_valid, calling, extends, history, read, reading_script
from tests.support.models import ScriptedModel

MODELS = {
    "large": {"window": 20_200, "input_price": 10, "output_price": 0},
    "small": {"window": 1_700, "input_price": 1},
}


def taking_turns(*models):
    turns = cycle(models)
    return wrap_model_call(lambda request, handler: handler(request.override(model=next(turns))))


def of(events, model, operation):
    return [event for event in events.of(operation) if event.model == model]


def test_a_fallback_gets_a_smaller_request_and_the_first_model_its_whole_one_again():
    large = ScriptedModel(model_name="large", script=[calling(20), ConnectionRefusedError(), calling(22)])
    small = ScriptedModel(model_name="small", script=[calling(21)], limit=1_500)
    agent = rig(model=large, outer=[ModelFallbackMiddleware(small)], models=MODELS, policy="excerpts")
    stored = agent.run(history(20))

    assert len(small.requests) == 1 and not small.refused
    assert_valid(small.requests[0])
    assert [event.model for event in agent.events.of("compaction")] == ["small"]
    assert len(large.requests[-1]) == len(stored) - 1
    assert all(extends(*pair) for pair in pairwise(large.requests))
    assert [event.step for event in agent.events.of("usage")] == [21, 22, 23, 24]


async def test_a_fallbacks_window_comes_from_its_own_profile():
    large = ScriptedModel(
        model_name="large", script=[ConnectionError()], profile={"max_input_tokens": 50_000}
    )
    small = ScriptedModel(model_name="small", profile={"max_input_tokens": 1_500}, limit=1_500)
    middleware = [ModelFallbackMiddleware(small), ContextBudgetMiddleware()]
    await create_agent(large, [read], middleware=middleware).ainvoke({"messages": history(20)})
    assert small.requests and not small.refused


def test_a_limit_learnt_from_one_model_does_not_bind_the_other():
    script = iter([*reading_script(30)[20:], "Done."])
    large = ScriptedModel(model_name="large", script=lambda _: next(script))
    small = large.model_copy(update={"model_name": "small", "limit": 1_500, "refused": []})
    agent = rig(model=large, outer=[taking_turns(small, large)], window=20_200)
    agent.run(history(20))

    assert len(small.refused) == 1
    assert {event.budget for event in of(agent.events, "large", "context_meter")} == {20_000}
    assert not of(agent.events, "large", "compaction")


@pytest.fixture
def alternating():
    """Two models take 30 calls in turn, each call in a new agent. `small` counts half as much again."""
    script = iter([*reading_script(29, words=60), "Done."])
    large = ScriptedModel(model_name="large", script=lambda _: next(script))
    small = ScriptedModel(model_name="small", script=large.script, report=lambda total: total * 3 // 2)
    saver, events = InMemorySaver(), Events()
    for call, model in zip(range(30), cycle([large, small])):
        budget = ContextBudgetMiddleware(
            response_buffer=200, models=MODELS, policy="excerpts", on_event=events
        )
        agent = create_agent(
            model, [read], middleware=[budget], checkpointer=saver, interrupt_after=["tools"]
        )
        agent.invoke(None if call else {"messages": ["Find the faulty invoice."]}, config())
    return large, small, events


@pytest.mark.slow
def test_each_model_keeps_its_own_calibration(alternating):
    _, _, events = alternating
    assert of(events, "small", "usage")[0].estimate_error < -0.15
    for name in MODELS:
        counters = [event.counter for event in of(events, name, "context_meter")]
        assert counters == ["estimate"] + ["calibrated"] * 14
        assert max(abs(event.estimate_error) for event in of(events, name, "usage")[5:]) < 0.05


def test_each_model_has_its_own_window_plan_and_prices(alternating):
    large, small, events = alternating
    assert {(e.model, e.budget) for e in events.of("context_meter")} == {("large", 20_000), ("small", 1_500)}
    assert max(event.input_tokens for event in of(events, "small", "usage")) <= 1_500
    assert all(extends(*pair) for pair in pairwise(large.requests))
    breaks = sum(not extends(*pair) for pair in pairwise(small.requests))
    assert 0 < breaks == len(events.of("compaction")) < 12

    cost = 10 * sum(large.counts) + sum(map(small.report, small.counts))
    assert events[-1].session_cost == pytest.approx(cost / 1e6)
