"""`compact_at`: compacting before the budget is full."""

import itertools

import pytest
from langchain_core.messages import HumanMessage

from langchain_context_budget import pin
from tests.support.agents import rig
from tests.support.conversations import calling, extends, history, reading_script, result, shape, text

ROOMY = {"window": 200_000, "response_buffer": 1_000}
PRICES = {"input_price": 3, "output_price": 15}


def reasons(agent):
    return [event.reason for event in agent.events.of("compaction")]


def test_unset_a_request_that_fits_is_left_alone():
    agent, given = rig(**ROOMY, **PRICES), history(60, words=1_500)
    assert shape(agent.send(given)) == shape(given) and agent.model.counts[0] > 100_000


@pytest.mark.parametrize("size", [4_000, "4k", "2%"])
def test_requests_stay_under_a_size_and_compactions_are_rare(size):
    agent = rig(reading_script(30), compact_at=size, **ROOMY)
    agent.run()
    breaks = sum(not extends(*pair) for pair in itertools.pairwise(agent.model.requests))
    assert 3_500 < max(event.total for event in agent.events.of("context_meter")) <= 4_000
    assert reasons(agent) == ["compact_at"] * breaks and 1 < breaks < 5


def test_notes_are_asked_for_on_the_cached_prefix_however_far_below_the_window():
    (agent := rig(reading_script(30), compact_at=4_000, **ROOMY)).run()
    assert len(asked := agent.model.asked_for_notes) == len(reasons(agent)) > 1
    assert all(any(extends(sent, own) for sent in agent.model.requests[5:]) for own in asked)


def test_a_large_newest_step_passes_it_uncut():
    agent = rig([*reading_script(20), calling(99, words=9_000)], compact_at=4_000, **ROOMY)
    agent.run()
    assert agent.model.requests[-1][-1].content == result(99, 9_000).content


@pytest.mark.parametrize("holder", ["pin", "system prompt"])
def test_what_must_stay_passes_it_uncut_and_leaves_room_to_work(holder):
    large = text(5_000)
    system, task = (None, [pin(HumanMessage(large))]) if holder == "pin" else (large, [])
    agent = rig(reading_script(24), system=system, compact_at=4_000, **ROOMY)
    agent.run([HumanMessage("Go."), *task, HumanMessage("Read on.")])
    assert all(large in [message.content for message in request] for request in agent.model.requests)
    assert 0 < len(reasons(agent)) < 6


def test_the_window_still_binds_below_it():
    (agent := rig(reading_script(14), compact_at="100%")).run()
    assert {*reasons(agent)} == {"window"} and not agent.model.refused


@pytest.mark.slow
def test_cheapest_cuts_the_bill_of_a_long_run():
    def run(**settings):
        (agent := rig(reading_script(70, words=1_200), **ROOMY, **PRICES, **settings)).run()
        return agent.events.of("usage")[-1].session_cost, reasons(agent)

    (whole, none), (cheap, made) = run(), run(compact_at="cheapest")
    assert not none and {*made} == {"cheapest"} and len(made) < 8 and cheap < 0.6 * whole


def test_cheapest_leaves_a_short_run_alone():
    (agent := rig(reading_script(6, words=3_500), compact_at="cheapest", **ROOMY, **PRICES)).run()
    assert agent.model.counts[-1] > 30_000 and not reasons(agent)


def test_cheapest_does_not_take_one_large_result_for_the_threads_growth():
    script = [calling(0, words=25_000), *(calling(n) for n in range(1, 9))]
    (agent := rig(script, compact_at="cheapest", **ROOMY, **PRICES)).run()
    assert reasons(agent) == ["cheapest"] and agent.model.counts[-1] < 10_000


def test_cheapest_leaves_room_for_large_results_that_keep_coming():
    script = [calling(n, words=150 if n % 3 else 12_000) for n in range(11)]
    (agent := rig(script, compact_at="cheapest", **ROOMY, **PRICES)).run()
    assert agent.model.counts[-1] > 48_000 and not reasons(agent)


def test_cheapest_stays_under_the_size_at_which_the_price_rises():
    dearer = {"long_context_above": 30_000, "long_context_input_factor": 2}
    (agent := rig(reading_script(8, words=3_500), compact_at="cheapest", **ROOMY, **PRICES, **dearer)).run()
    assert reasons(agent) == ["price_step"] and max(agent.model.counts) < 30_000
