"""Settings for one run, chosen by the operator's function."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessageChunk
from openai import OpenAI

from langchain_context_budget import ConfigurationError, ContextBudget, ContextMeterCallback, with_budget
from tests.support.agents import Events, config, rig
from tests.support.completions import completions
from tests.support.conversations import calling, history, reading_script, shape
from tests.support.graphs import side_by_side
from tests.support.models import ScriptedModel

PLANS = {"free": {"window": "2k", "input_price": 1_000}, "pro": {"window": 9_000}, "own": {"mode": "off"}}


def by_plan(run):
    return PLANS.get(run.config["configurable"].get("plan"))


def on(plan, **more):
    return {"configurable": {"plan": plan, **more}}


def budgets(events):
    return [event.budget for event in events.of("context_meter")]


def test_two_tenants_of_one_agent_get_two_windows_and_two_prices():
    agent = rig(window=20_000, policy="excerpts", per_run=lambda run: PLANS.get(run.context["plan"]))
    for plan in ("free", "pro", "unknown"):
        agent.agent.invoke({"messages": history(10)}, context={"plan": plan})
    assert budgets(agent.events) == [1_800, 8_800, 19_800]
    assert len(agent.events.of("compaction")) == 1
    assert [event.cost for event in agent.events.of("usage")] == [agent.model.counts[0] / 1_000, 0, 0]


def test_it_is_asked_once_a_run():
    asked = []
    agent = rig(reading_script(3, words=5), per_run=asked.append)
    agent.run(thread="a")
    agent.run(thread="b")
    assert [run.config["configurable"]["thread_id"] for run in asked] == ["a", "b"]


async def test_it_may_block_or_be_async():
    threads = []

    async def later(_run):
        return {"window": 5_000}

    for function, budget in [(lambda _: threads.append(threading.current_thread()), 2_000), (later, 4_800)]:
        agent = rig(per_run=function)
        await agent.agent.ainvoke({"messages": ["Hello"]})
        assert budgets(agent.events) == [budget]
    assert threads[0] is not threading.current_thread()


def test_a_clients_config_alone_changes_nothing():
    agent = rig(per_run=by_plan)
    agent.agent.invoke({"messages": ["Hello"]}, on(None, window=9_000, context_budget={"mode": "off"}))
    assert budgets(agent.events) == [2_000]


@pytest.mark.parametrize(
    ("base", "own", "tools"), [("enforce", "off", 1), ("enforce", "observe", 1), ("off", "enforce", 2)]
)
def test_a_run_has_its_own_mode(base, own, tools):
    agent = rig(model=ScriptedModel(), mode=base, per_run=lambda _: {"mode": own})
    request = agent.send(history(10))
    assert (shape(request) == shape(history(10))) == (own != "enforce")
    assert len(agent.model.tools_seen[0]) == tools
    assert bool(agent.events) == (own != "off")


def test_a_run_has_its_own_policy():
    agent = rig(per_run=lambda _: {"policy": "oldest_first"})
    agent.run(history(10))
    assert [event.policy for event in agent.events.of("compaction")] == ["oldest_first"]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"window": "huge"}, "per_run returned: CONTEXT_BUDGET_WINDOW='huge'"),
        ({"windw": 8_000}, "Did you mean window"),
        ({"window": 100}, "leaves no room"),
        ({"max_run_cost": 1}, "no price"),
        ({"log_file": "elsewhere"}, "log_file, which is the same for every run"),
        ({"env_file": ".env"}, "env_file, which is the same for every run"),
        (8_000, "Return None"),
    ],
)
def test_a_bad_answer_stops_the_run_before_any_call(answer, said):
    agent = rig(per_run=lambda _: answer)
    with pytest.raises(ConfigurationError, match=said):
        agent.run()
    assert not agent.model.requests


async def test_with_budget_follows_the_config_of_each_call():
    model = with_budget(ScriptedModel(), window=1_000, per_run=by_plan, on_event=(events := Events()))
    for plan in ("pro", "own"):
        model.invoke("Hello", on(plan))
        await model.ainvoke("Hello", on(plan))
        assert sum(model.stream("Hello", on(plan)), AIMessageChunk("")).text == "Done."
        assert "".join([chunk.text async for chunk in model.astream("Hello", on(plan))]) == "Done."
    assert budgets(events) == [8_100] * 4


def test_one_run_can_serve_two_tenants():
    model = with_budget(ScriptedModel(), per_run=by_plan, on_event=(events := Events()))
    graph = side_by_side(both=lambda _: {"messages": [model.invoke("Hi", on(p)) for p in ("free", "pro")]})
    graph.invoke({"messages": []})
    assert budgets(events) == [1_800, 8_100]


def test_a_thread_that_is_handed_the_config_belongs_to_the_run():
    model = with_budget(ScriptedModel(), per_run=lambda run: run.context, on_event=(events := Events()))

    def node(_state, config):
        with ThreadPoolExecutor(1) as pool:
            return {"messages": [pool.submit(model.invoke, "Hi", config).result() for _ in range(2)]}

    side_by_side(node=node).invoke({"messages": []}, config(), context={"window": 1_000})
    assert budgets(events) == [900, 900]
    assert events[-1].run_input_tokens == 2 * events[-1].input_tokens


def test_the_plain_loop_asks_with_its_session_id(serve):
    client = OpenAI(base_url=f"{serve(completions(ScriptedModel())).url}/v1", api_key="none")
    budget = ContextBudget(
        client, session_id="pro", per_run=lambda run: PLANS[run.config["configurable"]["thread_id"]]
    )
    assert budget.settings.window == 9_000


def test_it_can_be_named_by_a_variable(monkeypatch):
    monkeypatch.setenv("CONTEXT_BUDGET_PER_RUN", f"{__name__}:by_plan")
    agent = rig(window=20_000)
    agent.agent.invoke({"messages": ["Hello"]}, on("pro"))
    assert budgets(agent.events) == [8_800]


@pytest.mark.parametrize("option", [{"per_run": by_plan}, {"max_run_tokens": 5}])
def test_the_callback_refuses_what_it_cannot_honour(option):
    with pytest.raises(ConfigurationError, match="only watches"):
        ContextMeterCallback(**option)


def test_a_list_in_the_config_that_a_tool_fills_does_not_make_it_be_asked_again():
    asked, pages = [], []
    agent = rig(
        lambda _: pages.append(1) or (calling(1) if len(pages) < 4 else "Done."), per_run=asked.append
    )
    agent.agent.invoke({"messages": ["Go."]}, {"configurable": {"pages": pages}})
    assert (len(asked), len(pages)) == (1, 4)
