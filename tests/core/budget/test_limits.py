"""Where the limits come from, and recovery when the server refuses a request anyway."""

import itertools

import pytest
from langchain_core.exceptions import ContextOverflowError

from langchain_context_budget import BudgetExceededError, ConfigurationError
from tests.support.agents import rig
from tests.support.conversations import assert_valid, history, reading_script, text
from tests.support.models import ScriptedModel

REFUSALS = {
    "exact": lambda total, limit: ContextOverflowError(
        f"prompt is too long: {total} tokens > {limit} maximum"
    ),
    "no numbers": lambda total, limit: ContextOverflowError("Input is too long for requested model."),
    "lower bound": lambda total, limit: ContextOverflowError(
        f"This model's maximum context length is {limit + 200} tokens. However, you requested 200 output "
        f"tokens and your prompt contains at least {limit + 1} input tokens, for a total of at least "
        f"{limit + 201} tokens."
    ),
}


def budget(model, **settings):
    agent = rig(model=model, **{"window": None, "response_buffer": None, **settings})
    agent.run()
    return agent.events.of("context_meter")[0].budget


def test_the_response_buffer_is_the_output_cap_or_else_a_tenth():
    assert budget(ScriptedModel(max_tokens=500), window=8_000) == 7_500
    assert budget(ScriptedModel(), window=8_000) == 7_200
    assert budget(ScriptedModel(max_tokens=500), window=8_000, response_buffer="25%") == 6_000


def test_a_profile_bounds_a_larger_window_unless_an_input_limit_is_set():
    model = ScriptedModel(profile={"max_input_tokens": 272_000})
    assert budget(model, response_buffer=2_000) == 270_000
    assert budget(model, window=400_000, response_buffer=2_000) == 270_000
    assert budget(model, window=400_000, response_buffer=2_000, input_limit="300k") == 300_000


def test_a_window_that_adds_the_replys_room_to_a_profiles_input_limit_is_not_cut_by_it_again():
    sizes = {"window": 400_000, "response_buffer": 128_000}
    assert budget(ScriptedModel(profile={"max_input_tokens": 272_000}), **sizes) == 272_000
    # A profile that also gives the output describes the whole window.
    whole = {"max_input_tokens": 272_000, "max_output_tokens": 128_000}
    assert budget(ScriptedModel(profile=whole), **sizes) == 144_000


def test_an_unknown_window_is_never_guessed():
    with pytest.raises(ConfigurationError, match=r"window of 'scripted' is unknown.*CONTEXT_BUDGET_WINDOW"):
        budget(ScriptedModel())
    assert budget(ScriptedModel(), mode="observe") is None


@pytest.mark.parametrize("wording", ["exact", "lower bound"])
def test_a_limit_named_in_a_refusal_is_kept_for_the_thread(wording):
    model = ScriptedModel(script=reading_script(30), limit=2_000, refusal=REFUSALS[wording])
    agent = rig(model=model, window=100_000)
    agent.run()
    assert (len(model.requests), len(model.refused)) == (31, 1)
    assert agent.events.of("context_meter")[-1].budget == 2_000
    assert "refused" in [event.reason for event in agent.events.of("compaction")]


@pytest.mark.parametrize("wording", REFUSALS)
def test_a_request_several_times_too_large_shrinks_until_it_is_taken(wording):
    model = ScriptedModel(limit=2_000, refusal=REFUSALS[wording])
    agent = rig(model=model, window=100_000, policy="excerpts")
    agent.run(history(30))
    assert len(model.requests) == 1
    assert all(a > b for a, b in itertools.pairwise([*model.refused, model.counts[0]]))
    assert len(agent.events.of("overflow_retry")) == len(model.refused) > 0
    assert_valid(model.requests[0])


@pytest.mark.parametrize("wording", REFUSALS)
@pytest.mark.slow
def test_retries_are_bounded_and_each_is_smaller(wording):
    model = ScriptedModel(limit=1, refusal=lambda total, _: REFUSALS[wording](total, total - 1))
    with pytest.raises(BudgetExceededError, match="refused 5 ever smaller requests") as caught:
        # Shallow compactions without notes, so that there are five sizes to try and no other request.
        rig(model=model, window=100_000, policy="excerpts", compact_to=0.64).run(history(200))
    assert all(a > b for a, b in itertools.pairwise(model.refused))
    assert len(model.refused) == 5
    assert isinstance(caught.value.__context__, ContextOverflowError)


def test_a_rate_limit_is_passed_on_and_trims_nothing():
    class Throttled(Exception):
        status_code = 429

    agent = rig([Throttled("Too many tokens: the prompt is too long for your daily quota")])
    with pytest.raises(Throttled):
        agent.run(history(3))
    assert [event.operation for event in agent.events] == ["context_meter"]


def test_an_observer_passes_a_refusal_on():
    agent = rig(mode="observe")
    with pytest.raises(ContextOverflowError):
        agent.run(history(30))
    assert len(agent.model.refused) == 1


def first_prompt(role, limit):
    """A prompt that fits 3,600 tokens by the estimate, but not with its margin."""
    model, long = ScriptedModel(profile={"max_input_tokens": 4_000}, limit=limit), text(2_000)
    system = long if role == "system" else None
    agent = rig(model=model, tools=(), system=system, window=None, response_buffer=None)
    return agent, long, "Hello." if system else long


@pytest.mark.parametrize("role", ["system", "user"])
def test_a_first_prompt_that_may_fit_is_sent_whole(role):
    agent, long, said = first_prompt(role, 4_000)
    assert agent.send(said)[0].text == long
    assert agent.events[0].total + agent.events[0].margin > agent.events[0].budget


def test_a_first_history_is_compacted_however_wide_its_margin():
    model = ScriptedModel(profile={"max_input_tokens": 4_000}, limit=4_000)
    agent = rig(model=model, tools=(), window=None, response_buffer=None, policy="excerpts")
    talk = "昨日は古い橋について友達と長く話しました。" * 4
    agent.run([*(("user", talk), ("assistant", talk)) * 60, ("user", talk)])
    assert len(agent.events.of("compaction")) == 1 and not model.refused


def test_the_server_decides_that_a_first_prompt_does_not_fit():
    agent, long, said = first_prompt("user", 2_500)
    assert 0 < len(agent.send(said)[0].text) < len(long) and len(agent.model.refused) == 1


def test_a_request_that_is_refused_has_an_event():
    agent = rig(system=text(4_000))
    with pytest.raises(BudgetExceededError):
        agent.run()
    [event] = agent.events
    assert (event.operation, event.error, event.budget) == ("refusal", "BudgetExceededError", 2_000)
    assert event.needed > 5_000
