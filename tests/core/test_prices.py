"""What a call costs, from a real client's reply."""

import pytest

from langchain_context_budget import ConfigurationError, Settings
from langchain_context_budget.core.spend.caps import SpendLimitError
from tests.support.agents import rig
from tests.support.conversations import text
from tests.support.wire import clients, replies

PRICES = {"input_price": 1e6, "output_price": 10e6, "cache_read_price": 0.1e6, "cache_write_price": 1.25e6}
LONG = {"long_context_above": "1k", "long_context_input_factor": 2, "long_context_output_factor": 1.5}


@pytest.fixture
def billed(serve):
    def usage(client, body, **settings):
        agent = rig(model=client(serve(lambda _: body).url), window=50_000, **PRICES, **settings)
        agent.run()
        return agent.events.of("usage")[0]

    return usage


@pytest.mark.parametrize(("price", "cost"), [(3e6, 100 * 1.25 + 200 * 3), (None, 100 * 1.25 + 200 * 2)])
def test_one_call_can_write_for_five_minutes_and_for_an_hour(billed, price, cost):
    lifetimes = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    body = replies.anthropic(10, cache_creation_input_tokens=300, cache_creation=lifetimes)
    assert billed(clients.anthropic, body, cache_write_1h_price=price).cache_cost == cost


@pytest.mark.parametrize(("tokens", "cost"), [(1_000, 900 + 10 + 50), (1_001, 2 * (901 + 10) + 1.5 * 50)])
def test_a_long_request_is_billed_whole_at_its_own_rates(billed, tokens, cost):
    body = replies.chat(tokens, prompt_tokens_details={"cached_tokens": 100})
    assert billed(clients.openai_chat, body, **LONG).cost == pytest.approx(cost)


@pytest.mark.parametrize(("tier", "factor"), [("flex", 0.5), ("priority", 2), ("default", 1)])
def test_the_tier_that_served_a_call_sets_its_price(billed, monkeypatch, tier, factor):
    monkeypatch.setenv("CONTEXT_BUDGET_SERVICE_TIER_FACTORS", '{"flex": 0.5, "priority": 2}')
    for client, body in [
        (clients.openai_chat, replies.chat(200) | {"service_tier": tier}),
        (clients.openai_responses, replies.responses(200) | {"service_tier": tier}),
        (clients.anthropic, replies.anthropic(200, service_tier=tier)),
    ]:
        usage = billed(client, body)
        assert (usage.service_tier, usage.cost) == (tier, 250 * factor)


def test_anthropics_own_compaction_is_billed(billed):
    compaction = {"type": "compaction", "input_tokens": 9_000, "output_tokens": 300}
    iterations = [compaction | {"cache_read_input_tokens": 1_000}, {"type": "message", "input_tokens": 600}]
    usage = billed(clients.anthropic, replies.anthropic(600, iterations=iterations))
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (10_600, 305, 9_600 + 100 + 3_050)


def test_a_cap_expects_the_dearest_rate():
    cost = {"max_run_cost": 1, "service_tier_factors": {"flex": 0.5, "priority": 3}, **PRICES, **LONG}
    asked = []
    for settings in ({"max_run_tokens": 1}, cost):
        with pytest.raises(SpendLimitError) as caught:
            rig(window=50_000, **settings).run(text(1_000))
        asked.append(caught.value.requested)
    assert asked[1] == pytest.approx(asked[0] * 1.25 * 2 * 3)


def test_a_long_context_factor_needs_its_threshold():
    with pytest.raises(ConfigurationError, match="LONG_CONTEXT_ABOVE"):
        Settings(models={"large": {"long_context_input_factor": 2}})


def test_cache_writes_with_no_price_cost_what_vendors_charge_over_input(serve):
    lifetimes = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    for client, body, cost in [
        (clients.anthropic, replies.anthropic(10, cache_creation=lifetimes), 125 + 400),
        (clients.bedrock, replies.bedrock(10, cacheWriteInputTokens=100), 125),
        (clients.openai_chat, replies.chat(110, prompt_tokens_details={"cache_write_tokens": 100}), 125),
    ]:
        agent = rig(model=client(serve(lambda _, body=body: body).url), window=50_000, input_price=1e6)
        agent.run()
        assert agent.events.of("usage")[0].cache_cost == cost


@pytest.mark.parametrize(("models", "rate"), [({"adviser": {"input_price": 5e6}}, 5), ({}, 1)])
def test_an_advisor_is_billed_at_its_own_price_or_else_the_general_one(billed, models, rate):
    advice = {"type": "advisor_message", "model": "adviser", "input_tokens": 700, "output_tokens": 0}
    body = replies.anthropic(600, iterations=[{"type": "message", "input_tokens": 600}, advice])
    usage = billed(
        clients.anthropic, body, models=models | {"claude-fable-5-1": {"input_price": 2e6}}, **LONG
    )
    assert (usage.input_tokens, usage.input_cost) == (1_300, 600 * 2 + 700 * rate)


@pytest.mark.parametrize(("written", "declined"), [(0, 0), (7, 500 + 70)])
def test_a_server_side_fallback_bills_each_attempt_to_its_model(billed, written, declined):
    iterations = [
        {"type": "message", "model": "claude-fable-5-1", "input_tokens": 500, "output_tokens": written},
        {"type": "fallback_message", "model": "stand-in", "input_tokens": 400, "output_tokens": 5},
    ]
    body, models = replies.anthropic(400, iterations=iterations), {"stand-in": {"input_price": 3e6}}
    assert billed(clients.anthropic, body, models=models).cost == declined + 400 * 3 + 50
