"""The bill is the vendor's, however the call is made."""

from functools import partial

import pytest
from openai import OpenAI

from langchain_context_budget import ContextBudget, ContextMeterCallback
from tests.support.agents import Events
from tests.support.wire import clients, replies, streams
from tests.support.wire.ways import WAYS

PRICES = {
    "input_price": 1e6,
    "output_price": 10e6,
    "service_tier_factors": {"priority": 2, "flex": 0.5, "fast": 6},
}
CHAT = partial(clients.openai_chat, stream_usage=True)
REASONED = {"completion_tokens_details": {"reasoning_tokens": 40}}


@pytest.fixture(params=WAYS)
def billed(request, serve):
    def usage(client, body, stream, **settings):
        server = serve(lambda received: streams.whole_or_streamed(received, body, stream))
        events = Events()
        request.param(client(server.url), ["Hello."], window=50_000, on_event=events, **PRICES | settings)
        [event] = events.of("usage")
        return event

    return usage


REASONING = [
    pytest.param(REASONED | {"total_tokens": 245}, 45, id="beside the output"),
    pytest.param(REASONED | {"completion_tokens": 45, "total_tokens": 245}, 45, id="inside the output"),
    pytest.param({"total_tokens": 245}, 45, id="only in the total"),
    pytest.param(
        {"total_tokens": 245, "prompt_tokens_details": {"cached_tokens": 40}}, 5, id="cached, not thought"
    ),
]


@pytest.mark.parametrize(("usage", "output"), REASONING)
def test_reasoning_is_billed_once_wherever_it_is_counted(billed, usage, output):
    event = billed(CHAT, replies.chat(200, **usage), streams.chat)
    assert (event.output_tokens, event.output_cost) == (output, 10 * output)


@pytest.mark.parametrize(("usage", "output"), REASONING)
def test_a_plain_loop_bills_reasoning_alike(serve, usage, output):
    server = serve(
        lambda received: streams.whole_or_streamed(received, replies.chat(200, **usage), streams.chat)
    )
    client = OpenAI(base_url=f"{server.url}/v1", api_key="fake-key")
    loop = ContextBudget(client, window=50_000, on_event=(events := Events()))
    call = {"model": "grok-4", "messages": [{"role": "user", "content": "Hello."}]}
    loop.create(**call)
    list(loop.create(**call, stream=True))
    assert [event.output_tokens for event in events.of("usage")] == [output, output]


@pytest.mark.parametrize(
    ("client", "body", "stream"),
    [
        (clients.bedrock, replies.bedrock(200) | {"serviceTier": {"type": "priority"}}, streams.bedrock),
        (CHAT, replies.chat(200) | {"service_tier": "priority"}, streams.chat),
        (clients.openai_responses, replies.responses(200) | {"service_tier": "priority"}, streams.responses),
    ],
)
def test_the_tier_that_a_reply_names_sets_its_price(billed, client, body, stream):
    event = billed(client, body, stream)
    assert (event.service_tier, event.cost) == ("priority", 500)


@pytest.mark.parametrize(
    ("client", "body", "stream", "tier", "cost"),
    [
        (clients.gemini, replies.gemini(200), streams.gemini, "flex", 125),
        (clients.bedrock, replies.bedrock(200), streams.bedrock, "flex", 125),
        (CHAT, replies.chat(200) | {"service_tier": "default"}, streams.chat, "default", 250),
    ],
)
def test_the_tier_that_was_asked_for_is_billed_unless_the_reply_names_another(
    billed, client, body, stream, tier, cost
):
    event = billed(partial(client, service_tier="flex"), body, stream)
    assert (event.service_tier, event.cost) == (tier, cost)


def test_a_callback_bills_the_tier_that_was_asked_for(serve):
    meter = ContextMeterCallback(on_event=(events := Events()), **PRICES)
    clients.gemini(serve(lambda _: replies.gemini(200)).url, service_tier="flex").invoke(
        "Hello.", {"callbacks": [meter]}
    )
    assert events.of("usage")[0].cost == 125


@pytest.mark.parametrize(
    ("usage", "cost"),
    [({"service_tier": "priority"}, 500), ({"service_tier": "standard", "speed": "fast"}, 1_500)],
)
def test_claudes_tier_and_speed_set_its_price(billed, usage, cost):
    assert billed(clients.anthropic, replies.anthropic(200, **usage), streams.anthropic).cost == cost


@pytest.mark.parametrize("kind", ["compaction", "advisor_message"])
def test_iterations_that_claude_leaves_out_of_its_totals_are_billed(billed, kind):
    iterations = [
        {"type": kind, "input_tokens": 9_000, "output_tokens": 300},
        {"type": "message", "input_tokens": 200, "output_tokens": 5},
    ]
    event = billed(clients.anthropic, replies.anthropic(200, iterations=iterations), streams.anthropic)
    assert (event.input_tokens, event.output_tokens, event.cost) == (9_200, 305, 12_250)


def test_a_cache_write_for_an_hour_is_told_from_a_short_one(billed):
    lifetimes = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    body = replies.anthropic(10, cache_creation_input_tokens=300, cache_creation=lifetimes)
    prices = {"cache_write_price": 2e6, "cache_write_1h_price": 3e6}
    assert billed(clients.anthropic, body, streams.anthropic, **prices).cache_cost == 800
