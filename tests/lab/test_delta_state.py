"""A thread in `DeltaState` is smaller on disk, and otherwise like any other."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, StateGraph

from langchain_context_budget import (
    ContextBudgetMiddleware,
    DeltaState,
    context_status,
    explain,
    request_compaction,
    with_budget,
)
from langchain_context_budget.lab.inputs import load_sessions, load_thread
from tests.support.agents import Events, config
from tests.support.conversations import calling, read, shape, text
from tests.support.models import ScriptedModel
from tests.support.savers import async_saver

SETTINGS = {"window": 2_200, "response_buffer": 200}


def budgeted(saver, state=DeltaState, script=()):
    model, events = ScriptedModel(script=[*script], limit=2_000), Events()
    budget = ContextBudgetMiddleware(on_event=events, **SETTINGS)
    return (
        create_agent(model, [read], middleware=[budget], checkpointer=saver, state_schema=state),
        model,
        events,
    )


def work():
    recalling = AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": {"query": "Page 1"}}])
    return [*(reply for page in range(12) for reply in (calling(page), "Read.")), recalling]


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_the_requests_status_and_explanations_are_those_of_the_default_state(database, kind):
    plain, plain_model, _ = budgeted(database.saver, None, work())
    async with async_saver(database) as saver:
        agent, model, events = budgeted(database.saver if kind == "sync" else saver, script=work())
        for turn in range(13):
            task = {"messages": [f"Read page {turn}."]}
            expected = plain.invoke(task, config("plain"))["messages"]
            state = agent.invoke(task, config()) if kind == "sync" else await agent.ainvoke(task, config())

    assert [*map(shape, model.requests)] == [*map(shape, plain_model.requests)]
    assert "Page 1" in state["messages"][-2].text and len(events.of("compaction")) > 1
    thread = load_thread(database.source, "t")
    assert (
        thread.messages == state["messages"] and thread.secret and "Notes so far." in str(model.requests[-1])
    )
    assert context_status(state["messages"]) == context_status(expected)
    assert [len(session.calls) for session in load_sessions(database.source)] == [26, 26]
    for call in (1, 20, 26):
        assert shape(explain(database.source, thread="t", call=call).request) == shape(
            model.requests[call - 1]
        )


@pytest.mark.parametrize(
    "said", ["Hi.", ("user", "Hi."), {"role": "user", "content": "Hi."}, HumanMessage("Hi.")]
)
def test_a_message_keeps_its_id_and_can_be_removed(database, said):
    agent, _, _ = budgeted(database.saver)
    first, reply = agent.invoke({"messages": [said]}, config())["messages"]
    assert first.id and agent.get_state(config()).values["messages"] == [first, reply]
    agent.update_state(config(), {"messages": [RemoveMessage(first.id), RemoveMessage("never stored")]})
    assert agent.get_state(config()).values["messages"] == load_thread(database.source).messages == [reply]


def test_a_thread_that_began_in_the_default_state_goes_on_with_its_plan(database):
    before, _, _ = budgeted(database.saver, None, map(calling, range(12)))
    stored = before.invoke({"messages": ["Read."]}, config())["messages"]
    agent, _, events = budgeted(database.saver)
    after = agent.invoke({"messages": ["Thanks."]}, config())["messages"]
    assert after[:-2] == stored and load_thread(database.source).messages == after
    assert context_status(stored)["compactions"]
    assert "plan_rebuilt" not in [event.reason for event in events.of("compaction")]


def test_a_button_compacts_it(database):
    agent, _, events = budgeted(database.saver, script=map(calling, range(4)))
    stored = agent.invoke({"messages": ["Read."]}, config())["messages"]
    agent.update_state(config(), {"messages": [request_compaction(stored, to=0.3)]})
    assert len(agent.invoke({"messages": ["Go on."]}, config())["messages"]) == len(stored) + 2
    assert [event.reason for event in events.of("compaction")] == ["requested"]


def test_a_hand_written_graph_stores_each_message_once(database):
    class State(DeltaState):
        turns: int

    model = with_budget(ScriptedModel(), **SETTINGS)

    def answer(state):
        return {"messages": [model.invoke(state["messages"])], "turns": state.get("turns", 0) + 1}

    graph = StateGraph(State).add_node(answer).add_edge(START, "answer").compile(database.saver)
    sizes = []
    for turn in range(30):
        state = graph.invoke({"messages": [text(100, turn)]}, config())
        sizes += [len(str(database.dump()))] if turn % 10 == 9 else []
    assert state["turns"] == 30 and sizes[2] - sizes[1] < 1.2 * sizes[0]


def test_an_agent_with_tools_and_other_middleware_stores_each_message_once(database):
    model = ScriptedModel(script=[reply for page in range(30) for reply in (calling(page), "Read.")])
    stack = [TodoListMiddleware(), ContextBudgetMiddleware(window="100k")]
    agent = create_agent(
        model, [read], middleware=stack, checkpointer=database.saver, state_schema=DeltaState
    )
    sizes = []
    for turn in range(30):
        agent.invoke({"messages": ["Read the next page."]}, config())
        sizes += [len(str(database.dump()))] if turn % 10 == 9 else []
    assert sizes[2] - sizes[1] < 1.2 * sizes[0]
