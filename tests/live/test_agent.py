"""A real agent, client and server. The model is too small to choose tools, so the history has the calls."""

import itertools

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import BadRequestError

from langchain_context_budget import ContextBudgetMiddleware
from tests.support.agents import Events, config
from tests.support.conversations import calling, read, text

pytestmark = pytest.mark.live

WINDOW, CALLS = 2_048, 16


def page(number, size):
    code = "".join(f"def step_{number}_{n}(row):\n    return row[{n}] * {number}\n" for n in range(size))
    chinese = "".join(f"第{number}页第{n}行：订单已发货。" for n in range(size))
    return (text(15 * size, number), code, chinese)[number % 3]


def reading(number, size):
    return [calling(number), ToolMessage(page(number, size), tool_call_id=f"call_{number}", name="read")]


def opening():
    return [HumanMessage("Find the faulty invoice."), *(m for n in range(30) for m in reading(n, 10))]


def agent_at(url, middleware, checkpointer=None):
    model = ChatOpenAI(model="smollm2", base_url=f"{url}/v1", api_key="none", max_tokens=8, temperature=0)
    return create_agent(model, [read], middleware=middleware, checkpointer=checkpointer)


@pytest.mark.parametrize("checkpointer", [InMemorySaver, None])
def test_a_history_several_times_the_window_runs_and_reuses_the_servers_cache(live_url, checkpointer):
    middleware = ContextBudgetMiddleware(policy="excerpts", on_event=(events := Events()))
    agent, new = agent_at(live_url, [middleware], checkpointer and checkpointer()), opening()
    for number in range(100, 100 + CALLS):
        stored = agent.invoke({"messages": new}, config(), interrupt_before=["tools"])["messages"]
        assert isinstance(stored[-1], AIMessage)
        new = [*([] if checkpointer else stored), HumanMessage("Go on."), *reading(number, 2)]

    compactions, usages = events.of("compaction"), events.of("usage")
    assert compactions[0].tokens_before > 3 * WINDOW
    assert 2 <= len(compactions) <= CALLS // 3
    assert len(usages) == CALLS and not events.of("overflow_retry")
    assert len(stored) == len(opening()) + 4 * CALLS - 3
    compacted = {event.step for event in compactions}
    for earlier, later in itertools.pairwise(usages):
        assert later.reported and later.input_tokens < WINDOW
        # The few tokens that open a reply may be written differently once it is history.
        assert later.step in compacted or later.cache_read_tokens >= earlier.input_tokens - 5


def test_the_same_history_overflows_without_the_middleware(live_url):
    with pytest.raises(BadRequestError, match="exceeds the available context size"):
        agent_at(live_url, []).invoke({"messages": opening()})


def test_a_stream_at_the_clients_defaults_is_billed_the_servers_figures(live_url):
    agent = agent_at(live_url, [ContextBudgetMiddleware(on_event=(events := Events()))])
    list(agent.stream({"messages": ["Hello."]}, stream_mode="messages"))
    assert [event.reported for event in events.of("usage")] == [True]
