"""One bill for a run, and one for a thread."""

import asyncio
import gc
from collections import Counter
from contextvars import Context

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, ModelFallbackMiddleware, wrap_model_call
from langchain_anthropic.middleware import AnthropicPauseTurnMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt

from langchain_context_budget import (
    ContextBudgetMiddleware,
    ContextMeterCallback,
    SpendLimitError,
    context_status,
    with_budget,
)
from langchain_context_budget.core.spend.ledger import Ledger
from tests.core.spend.team import PRICES, counting, delegate_to, delegating, team, tokens_of
from tests.support.agents import Events, config, rig
from tests.support.completions import completions
from tests.support.conversations import calling, history, read, reading_script
from tests.support.graphs import side_by_side, tool_loop
from tests.support.models import ScriptedModel
from tests.support.wire import clients, replies
from tests.support.wire.loopback import Answer


def calls(*names, **args):
    return AIMessage("", tool_calls=[{"id": name, "name": name, "args": args} for name in names])


@pytest.mark.parametrize("own_thread", [False, True])
@pytest.mark.parametrize("sync", [True, False])
async def test_a_runs_totals_are_the_servers_with_nested_and_parallel_subagents(serve, sync, own_thread):
    served, events = counting(model := ScriptedModel(script=delegating)), Events()
    agent = team(clients.openai_chat(serve(completions(model)).url), events, own_thread=own_thread)
    task = {"messages": ["Split 2 2"]}
    agent.invoke(task) if sync else await agent.ainvoke(task)

    usage, last = events.of("usage"), events[-1]
    assert Counter(event.agent for event in usage) == {"lead": 2, "manager": 4, "worker": 4}
    assert last.run_input_tokens == last.thread_input_tokens == sum(model.counts)
    assert last.run_input_tokens + last.run_output_tokens == last.run_cost == tokens_of(served)
    assert last.session_input_tokens == sum(event.input_tokens for event in usage if event.agent == "lead")


def test_parallel_subgraphs_and_summaries_are_in_the_run():
    model, events = ScriptedModel(notes=None), Events()
    settings = {"window": 2_200, "policy": "summarize", "on_event": events}
    agent = create_agent(model, [read], middleware=[ContextBudgetMiddleware(**settings)])
    side_by_side(a=agent, b=tool_loop(with_budget(model, **settings))).invoke({"messages": history(10)})
    assert {event.purpose for event in events.of("usage")} == {"summary", "reply"}
    assert max(event.run_input_tokens for event in events.of("usage")) == sum(model.counts)


@pytest.mark.slow
async def test_two_hundred_runs_at_once_keep_their_own_totals():
    agent = team(model := ScriptedModel(script=delegating), events := Events())
    tasks = (agent.ainvoke({"messages": [f"Split {1 + n % 2}"]}, config(str(n))) for n in range(200))
    await asyncio.gather(*tasks)
    for n in range(200):
        own = [event for event in events.of("usage") if event.session_id == str(n)]
        assert len(own) == 3 + n % 2
        assert own[-1].run_input_tokens == own[-1].thread_input_tokens == sum(e.input_tokens for e in own)
    assert sum(event.input_tokens for event in events.of("usage")) == sum(model.counts)


@pytest.mark.slow
def test_finished_runs_are_forgotten_and_a_slow_one_is_not():
    model = with_budget(ScriptedModel(), window=1_000, on_event=(events := Events()))
    quick = side_by_side(ask=lambda _: {"messages": model.invoke("Hi")})

    def slow(_state):
        model.invoke("Hi")
        for n in range(300):
            Context().run(quick.invoke, {"messages": []})
            if n % 100 == 0:
                gc.collect()
        return {"messages": model.invoke("Hi")}

    before = sum(type(found) is Ledger for found in gc.get_objects())
    side_by_side(slow=slow).invoke({"messages": []})
    assert events[-1].run_input_tokens == 2 * events[-1].input_tokens
    gc.collect()
    assert sum(type(found) is Ledger for found in gc.get_objects()) < before + 10


def test_the_threads_bill_holds_earlier_runs_subagents():
    model, saver, events = ScriptedModel(script=delegating), InMemorySaver(), Events()
    for _ in range(3):
        before = sum(model.counts)
        team(model, events, saver).invoke({"messages": ["Split 2"]}, config())
        assert events[-1].run_input_tokens == sum(model.counts) - before
        assert events[-1].thread_input_tokens == sum(model.counts) > events[-1].session_input_tokens


def test_a_call_without_the_history_may_come_first_in_a_run():
    inner, events = ScriptedModel(), Events()
    model = with_budget(inner, window=8_000, on_event=events)

    def route_then_answer(state):
        model.invoke("Which desk?")
        return {"messages": model.invoke(state["messages"])}

    stored = []
    for _ in range(3):
        stored = side_by_side(desk=route_then_answer).invoke({"messages": [*stored, "Hi"]})["messages"]
    assert events[-1].thread_input_tokens == sum(inner.counts)


def test_what_a_subagent_spent_is_kept_when_the_run_ends_on_its_result():
    model, events = ScriptedModel(script=delegating), Events()
    budget = ContextBudgetMiddleware(window=8_000, on_event=events)
    direct = delegate_to(create_agent(model, middleware=[budget]), return_direct=True)
    agent = create_agent(model, [direct], middleware=[budget], checkpointer=InMemorySaver())
    for task in ("Split 2", "Split"):
        agent.invoke({"messages": [task]}, config())
    assert events[-1].thread_input_tokens == sum(model.counts)


def test_the_bill_survives_a_pause_inside_a_subagent():
    @tool
    def approve() -> str:
        """Ask a person."""
        return interrupt("May I?")

    model = ScriptedModel(script=[calls("delegate", task="Ask."), calls("approve")])
    budget = ContextBudgetMiddleware(window=8_000, on_event=(events := Events()))
    tools = [delegate_to(create_agent(model, [approve], middleware=[budget]))]
    agent = create_agent(model, tools, middleware=[budget], checkpointer=InMemorySaver())
    assert agent.invoke({"messages": ["Go."]}, config())["__interrupt__"]
    agent.invoke(Command(resume="Yes."), config())
    assert (events[-1].run_input_tokens, events[-1].thread_input_tokens) == (
        sum(model.counts[2:]),
        sum(model.counts),
    )


def test_the_callback_adds_the_subagent_of_a_deep_agent():
    model = ScriptedModel(script=[calls("task", description="Look.", subagent_type="general-purpose")])
    budget = ContextBudgetMiddleware(window=50_000, on_event=(events := Events()))
    watched = {"callbacks": [ContextMeterCallback(on_event=events)]}
    stored = create_deep_agent(model, middleware=[budget]).invoke({"messages": ["Go."]}, watched)["messages"]
    assert [event.input_tokens for event in events.of("usage")] == model.counts
    assert events[-1].run_input_tokens == sum(model.counts)
    assert stored[2].response_metadata["context_budget_bill"][0] == sum(model.counts[:2])


def test_a_reply_from_langchains_cache_is_free():
    agent = rig(model=ScriptedModel(cache=InMemoryCache()), **PRICES)
    agent.run()
    agent.run()
    paid, free = agent.events.of("usage")
    assert len(agent.model.counts) == 1 and paid.cost > 0 and not paid.from_cache
    assert (free.from_cache, free.cost, free.run_input_tokens, free.session_cost) == (True, 0, 0, 0)


@pytest.mark.filterwarnings("ignore:LLMToolSelectorMiddleware is listed after")
@pytest.mark.parametrize("place", ["outer", "inner"])
@pytest.mark.parametrize("sync", [True, False])
async def test_callbacks_report_every_call_and_the_run_has_each_once(place, sync):
    chooser = ScriptedModel(script=lambda _: calls("ToolSelectionResponse", tools=["read"]), notes=None)
    agent = rig(reading_script(2), policy="summarize", **{place: [LLMToolSelectorMiddleware(model=chooser)]})
    agent.model.script, agent.model.notes = lambda messages: "Done.", None
    run = {"callbacks": [ContextMeterCallback(on_event=(added := Events())), ContextMeterCallback()]}
    task = {"messages": history(10)}
    agent.agent.invoke(task, run) if sync else await agent.agent.ainvoke(task, run)
    every = sorted(chooser.counts + agent.model.counts)
    assert chooser.counts and sorted(event.input_tokens for event in added.of("usage")) == every
    own = every if place == "inner" else sorted(agent.model.counts)
    assert sorted(event.input_tokens for event in agent.events.of("usage")) == own
    assert agent.events[-1].run_input_tokens == added[-1].run_input_tokens == sum(every)


def test_an_attempt_that_other_middleware_throws_away_is_billed():
    twice = wrap_model_call(lambda request, handler: handler(request) and handler(request))
    agent = rig(["No.", "Yes, indeed."], inner=[twice])
    agent.run()
    assert [event.purpose for event in agent.events.of("usage")] == ["discarded", "reply"]
    assert agent.events[-1].run_input_tokens == sum(agent.model.counts) == 2 * agent.model.counts[0]


def test_the_callback_reports_every_kind_of_call_of_with_budget():
    model = with_budget(ScriptedModel(), window=1_000)
    callbacks = [ContextMeterCallback(on_event=(added := Events()))]
    model.invoke("Hi", {"callbacks": callbacks})
    list(model.stream("Hi", {"callbacks": callbacks}))
    model.generate([history(0)], callbacks=callbacks)
    assert [event.operation for event in added] == ["context_meter", "usage"] * 3


def test_a_destination_that_the_callback_shares_with_the_budget_gets_each_event_once(tmp_path, caplog):
    shared = {"on_event": (events := Events()), "log_file": tmp_path / "events.jsonl"}
    with caplog.at_level("INFO", "langchain_context_budget"):
        model = with_budget(ScriptedModel(), window=1_000, **shared)
        model.invoke("Hi", {"callbacks": [ContextMeterCallback(**shared)]})
    assert len(events) == len(shared["log_file"].read_text().splitlines()) == len(caplog.records) == 2


@pytest.mark.parametrize("sync", [True, False])
async def test_a_model_with_a_budget_of_its_own_is_budgeted_once_under_the_lower_limits(sync):
    model, own = ScriptedModel(script=reading_script(12), limit=2_000), Events()
    agent = rig(model=with_budget(model, window=2_200, on_event=own), window=50_000, policy="excerpts")
    task = {"messages": ["Go."]}
    agent.agent.invoke(task) if sync else await agent.agent.ainvoke(task)
    assert own == agent.events and own.of("compaction") and not model.refused
    assert [event.input_tokens for event in own.of("usage")] == model.counts
    assert own[-1].run_input_tokens == own[-1].thread_input_tokens == sum(model.counts)


@pytest.mark.parametrize("own_budget", [False, True])
@pytest.mark.parametrize("how", ["middleware", "with_fallbacks"])
def test_a_fallback_further_in_is_billed_once_at_its_own_price(serve, how, own_budget):
    down = clients.openai_chat(serve(Answer(503, {"error": {"message": "down"}})).url, "small")
    up = clients.openai_chat(serve(lambda _: replies.chat(100)).url, "large")
    settings = {"models": {"small": {"input_price": 1e6}, "large": {"input_price": 5e6}}, "window": 8_000}
    events = Events()
    up = with_budget(up, on_event=events, **settings) if own_budget else up
    stack = [ContextBudgetMiddleware(on_event=events, **settings)]
    if how == "middleware":
        agent = create_agent(down, middleware=[*stack, ModelFallbackMiddleware(up)])
    else:
        agent = create_agent(down.with_fallbacks([up]), middleware=stack)
    stored = agent.invoke({"messages": ["Go."]})["messages"]
    assert [(event.model, event.cost) for event in events.of("usage")] == [("large", 500)]
    assert context_status(stored)["bill"]["cost"] == 500


def test_a_chat_model_that_wraps_another_is_billed_once():
    inner = ScriptedModel(model_name="inner")
    agent = rig(model=ScriptedModel(script=inner.invoke), models={"scripted": PRICES}, max_run_cost=9_000)
    agent.run()
    assert [(event.model, event.input_tokens) for event in agent.events.of("usage")] == [
        ("scripted", inner.counts[0])
    ]


@pytest.mark.parametrize("thread", [None, "t"])
@pytest.mark.parametrize("sync", [True, False])
async def test_runs_that_share_a_control_keep_their_own_totals(thread, sync):
    agent, control = rig(max_run_tokens=1_000), RunControl()
    graph, given = side_by_side(subgraph=agent.agent), config(thread) if thread else None
    for _ in range(6):
        run = graph.invoke if sync else graph.ainvoke
        result = run({"messages": ["Go."]}, given, control=control)
        result if sync else await result
    assert [event.run_input_tokens for event in agent.events.of("usage")] == agent.model.counts


async def test_a_node_with_a_timeout_is_part_of_its_run():
    model = with_budget(inner := ScriptedModel(), window=1_000, on_event=(events := Events()))

    async def ask(_state):
        return {"messages": await model.ainvoke("Hi")}

    graph = StateGraph(MessagesState).add_node("a", ask).add_node("b", ask, timeout=30)
    await graph.add_edge(START, "a").add_edge("a", "b").compile().ainvoke({"messages": []})
    assert events[-1].run_input_tokens == sum(inner.counts)


@pytest.mark.parametrize("sync", [True, False])
async def test_a_completion_that_is_made_to_count_is_billed_and_capped(serve, sync):
    model = ScriptedModel(script=lambda _: calling(1, words=20))
    chat = clients.openai_chat(serve(completions(model)).url)
    agent = rig(model=chat, counter="server", max_run_tokens=2_000)
    with pytest.raises(SpendLimitError):
        agent.run() if sync else await agent.agent.ainvoke({"messages": ["Go."]})
    usage = agent.events.of("usage")
    assert [event.purpose for event in usage][:4] == ["count", "reply"] * 2
    assert usage[-1].run_input_tokens == sum(model.counts) <= 2_000


@pytest.mark.parametrize("budget_first", [True, False])
def test_every_request_of_a_paused_turn_is_billed(serve, budget_first):
    def answer(_request):
        if (n := len(server.received)) not in (1, 2):
            return replies.anthropic(1_000) | {"id": f"msg_{n}"}
        search = {"type": "server_tool_use", "id": f"srvtoolu_{n}", "name": "web_search", "input": {}}
        return replies.anthropic(1_000, [search]) | {"id": f"msg_{n}", "stop_reason": "pause_turn"}

    server, place = serve(answer), "inner" if budget_first else "outer"
    model = clients.anthropic(server.url)
    agent = rig(model=model, window=50_000, **{place: [AnthropicPauseTurnMiddleware()]})
    stored = agent.run()
    assert (len(server.received), agent.events[-1].run_input_tokens) == (3, 3_000)
    agent.run([*stored, "Go on."])
    assert agent.events[-1].session_input_tokens == agent.events[-1].thread_input_tokens == 4_000
