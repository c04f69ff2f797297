import json
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from pydantic import BaseModel

from langchain_context_budget import ContextBudgetMiddleware
from tests.support.agents import rig
from tests.support.conversations import history, read
from tests.support.wire import clients, replies
from tests.support.wire.loopback import Answer

CHAT, COUNT = "/v1/chat/completions", "/v1/chat/completions/input_tokens"


def size(request):
    return len(json.dumps([request.body["messages"], request.body["tools"]])) // 4


@pytest.fixture
def server(serve):
    return serve(
        {CHAT: lambda sent: replies.chat(size(sent)), COUNT: lambda sent: {"input_tokens": size(sent)}}
    )


def metered(server, steps=3, window=20_000, **settings):
    """The meter's event for one call."""
    agent = rig(model=clients.openai_chat(server.url), window=window, **settings)
    assert agent.run(history(steps))[-1].text == "Done."
    return agent.events.of("context_meter")[0]


def test_by_default_the_server_is_asked_nothing(server):
    assert metered(server).counter == "estimate"
    assert server.paths == [CHAT]


def test_the_server_counter_gives_the_size_of_what_is_then_sent(server):
    event = metered(server, counter="server")
    assert server.paths == [COUNT, CHAT]
    assert (event.counter, event.total) == ("server", size(server.received[-1]))


def test_the_request_is_counted_after_a_compaction_and_not_while_surely_too_large(server):
    event = metered(server, steps=40, window=3_000, counter="server", policy="excerpts")
    assert server.paths == [COUNT, CHAT]
    assert event.total == size(server.received[-1]) <= 2_800


class Verdict(BaseModel):
    """What was found."""

    invoice: str


@pytest.mark.parametrize("strategy", [ToolStrategy(Verdict), Verdict], ids=["tool", "automatic"])
def test_a_schema_that_is_sent_as_a_tool_is_counted_as_one(server, strategy):
    call = {"id": "c1", "type": "function", "function": {"name": "Verdict", "arguments": '{"invoice": "7"}'}}
    server.respond[CHAT] = replies.chat(300, {"tool_calls": [call]})
    middleware = [ContextBudgetMiddleware(window=20_000, counter="server")]
    model = clients.openai_chat(server.url, "in-house")
    create_agent(model, [read], response_format=strategy, middleware=middleware).invoke({"messages": ["Go."]})
    counted, sent = (request.body for request in server.received)
    assert counted["tools"] == sent["tools"]
    assert "response_format" not in counted


def test_near_limit_asks_only_when_the_limit_lies_inside_the_margin(server):
    far = metered(server, counter="near_limit")
    assert (far.counter, server.paths) == ("estimate", [CHAT])
    metered(server, counter="near_limit", window=far.total + 200)
    assert server.paths[1] == COUNT


def test_the_users_function_counts_in_place_of_the_server(server):
    event = metered(server, counter=lambda messages, tools: 150 * len(messages) + len(tools))
    assert (event.counter, event.total, server.paths) == ("custom", 1_052, [CHAT])


def test_a_counter_that_is_down_leaves_the_estimate(server, serve):
    down = serve(Answer(503))
    event = metered(server, counter="server", counter_url=f"{down.url}/v1")
    assert (event.counter, event.counter_error) == ("estimate", "CountingError")
    assert down.paths == [COUNT]


def test_a_counter_that_hangs_up_leaves_the_estimate(server, serve):
    broken = serve(Answer(headers={"Content-Length": "999"}))
    event = metered(server, counter="server", counter_url=f"{broken.url}/v1")
    assert (event.counter, event.counter_error) == ("estimate", "CountingError")


def test_a_slow_counter_is_given_up_on(server):
    server.respond[COUNT] = server.hang
    started = time.monotonic()
    event = metered(server, counter="server", counter_timeout=0.2)
    assert (event.counter, event.counter_error) == ("estimate", "CountingTimeoutError")
    assert time.monotonic() - started < 15


def test_a_function_that_fails_leaves_the_estimate(server):
    event = metered(server, counter=lambda messages, tools: 1 / 0)
    assert (event.counter, event.counter_error) == ("estimate", "ZeroDivisionError")


@pytest.mark.slow
def test_a_model_with_no_counting_endpoint_says_so(serve):
    agent = rig(model=clients.gemini(serve(lambda _: replies.gemini(200)).url), counter="server")
    agent.run()
    assert agent.events.of("context_meter")[0].counter_error == "NoCountingEndpoint"
