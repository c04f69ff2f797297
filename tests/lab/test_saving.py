import time

import pytest

from langchain_context_budget import Settings
from langchain_context_budget.lab.inputs import load_sessions
from langchain_context_budget.lab.saving import pooled, savings_of
from tests.support.agents import rig
from tests.support.bills import PRICES, counted_chat
from tests.support.conversations import history, reading_script
from tests.support.models import ScriptedModel, count


class Caching(ScriptedModel):
    """Reads from a cache the messages with which the last answered request opened too."""

    def _answer(self, messages, tools):
        before = self.requests[-1] if self.requests else []
        same = [*(a.content == b.content for a, b in zip(before, messages, strict=False)), False].index(False)
        reply = super()._answer(messages, tools)
        read = count(messages[:same], tools) if same else 0
        written = reply.usage_metadata["input_tokens"] - read
        reply.usage_metadata["input_token_details"] = {"cache_read": read, "cache_creation": written}
        return reply


def saving(source, **settings):
    return pooled(savings_of(load_sessions(source), Settings(**settings)))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "pages"), [(Caching, 120), (ScriptedModel, 50)])
def test_the_estimate_is_near_the_bill_of_a_real_run_with_the_setting(model, pages):
    def run(**settings):
        scripted = model(script=reading_script(pages, words=1_000), notes="A fact. " * 200)
        agent = rig(model=scripted, window=1_000_000, response_buffer=8_000, **PRICES, **settings)
        return agent.run(), sum(event.cost for event in agent.events.of("usage"))

    (stored, plain), (compacted, cheapest) = run(), run(compact_at="cheapest")
    estimate = saving(stored, **PRICES)
    assert estimate.cost == pytest.approx(plain)
    assert estimate.cheapest_cost == pytest.approx(cheapest, rel=0.2)
    assert estimate.share > 0.15
    assert saving(compacted, **PRICES).to_copy() == {}


def test_a_short_conversation_saves_nothing_and_is_offered_no_setting():
    found = saving(counted_chat(8, 2_000), **PRICES)
    assert (found.cheapest_cost, found.compactions) == (pytest.approx(found.cost), 0)
    assert "little or nothing" in str(found) and not found.to_copy()


def test_without_prices_there_is_no_figure():
    assert saving(counted_chat(100, 2_000)) is None


def test_a_price_step_and_a_cache_that_is_never_hit_each_add_to_the_saving():
    step = {"long_context_above": 200_000, "long_context_input_factor": 2}
    usual = saving(counted_chat(200, 2_000), **PRICES).share
    assert saving(counted_chat(200, 2_000), **PRICES, **step).share > usual + 0.05
    assert saving(counted_chat(200, 2_000, cached=False), **PRICES).share > usual + 0.05


def test_what_was_assumed_about_the_cache_is_said():
    assert "overstates" in saving(counted_chat(100, 2_000), input_price=3).caveats()[-1]
    assert "no cache read" in saving(counted_chat(100, 2_000, cached=False), **PRICES).caveats()[-1]
    assert "taken to have worked" in saving(history(3), **PRICES).notes[0]


def test_time_grows_with_the_calls_even_if_none_is_compacted():
    def seconds(calls):
        sessions = load_sessions(counted_chat(calls, 1))
        started = time.process_time()
        savings_of(sessions, Settings(**PRICES))
        return time.process_time() - started

    assert seconds(3_000) < 25 * seconds(300)
