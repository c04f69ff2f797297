"""The plan that rides on replies."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, messages_from_dict, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.agents import config, rig
from tests.support.conversations import (
    assert_valid,
    everything,
    extends,
    history,
    reading_script,
    shape,
    step,
    text,
)


def stamps(stored):
    return [m.response_metadata["context_budget"] for m in stored if "context_budget" in m.response_metadata]


def copied(stored):
    return messages_from_dict(json.loads(json.dumps(messages_to_dict(stored))))


@pytest.fixture(scope="module")
def thread():
    """A compacted thread with room for another turn, and its last request."""
    agent = rig(reading_script(2, words=10))
    stored = agent.run(history(20))
    assert ["plan" in stamp for stamp in stamps(stored)] == [True, False, False]
    return stored, agent.model.requests[-1]


def resumed(stored, **options):
    agent = rig(**options)
    return agent.send([*stored, HumanMessage("Go on.")]), [e.reason for e in agent.events.of("compaction")]


def test_the_checkpoint_keeps_the_whole_history():
    agent = rig(reading_script(30), checkpointer=InMemorySaver())
    agent.run()
    stored = agent.agent.get_state(config()).values["messages"]
    assert shape(stored) == shape([*history(30), AIMessage("Done.")])
    assert len(agent.events.of("compaction")) > 3


@pytest.mark.parametrize(
    "policy", ["summarize", "excerpts", "oldest_first", "mask_tool_results", "relevance"]
)
@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
@pytest.mark.slow
def test_the_prefix_changes_only_at_rare_compactions(policy, checkpointer):
    agent = rig(reading_script(60, words=40), policy=policy, checkpointer=checkpointer and checkpointer())
    agent.run()
    pairs = enumerate(itertools.pairwise(agent.model.requests), 2)
    breaks = [step for step, (earlier, later) in pairs if not extends(earlier, later)]
    assert breaks == [event.step for event in agent.events.of("compaction")]
    assert 2 <= len(breaks) <= 10


def test_another_process_carries_on_from_the_messages_alone(thread):
    stored, last = thread
    request, reasons = resumed(copied(stored))
    assert extends(last, request) and not reasons


def test_redacting_a_stored_message_redacts_the_request():
    stored = rig().run([HumanMessage("Go."), *step("customer", "Ada Quince"), *history(20)[1:]])
    assert "Ada Quince" in everything(resumed(stored)[0])
    stored[2].content = "[redacted]"
    request, reasons = resumed(stored)
    assert "Ada Quince" not in everything(request) + json.dumps(stamps(stored))
    assert reasons == ["plan_rebuilt"]


def sorted_keys(value):
    return json.loads(json.dumps(value, sort_keys=True))


def whole_floats_as_integers(value):
    return json.loads(json.dumps(value), parse_float=lambda n: int(f) if (f := float(n)).is_integer() else f)


@pytest.mark.parametrize("store", [sorted_keys, whole_floats_as_integers])
def test_a_store_that_writes_json_its_own_way_keeps_the_plan_the_notes_and_the_journal(store):
    given = [HumanMessage("Go.")]
    for n in range(14):
        given += step("fetch", text(300, n), zone="b", timeout=5.0, area="a", options={"y": 1.0, "x": n})
    (agent := rig(window=4_200)).model.notes = "NOTES on the pages."
    stored = messages_from_dict(store(messages_to_dict(agent.run(given))))
    request, reasons = resumed(stored, window=4_200)
    assert "NOTES" in everything(request) and "timeout=5" in everything(request)
    assert extends(agent.model.requests[-1], request) and not reasons


def test_a_larger_window_brings_the_history_back(thread):
    request, _ = resumed(copied(thread[0]), window=50_000)
    assert shape(request[:-1]) == shape(thread[0])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stamp: stamp.update(format=99),
        lambda stamp: stamp.update(plan="nonsense"),
        lambda stamp: stamp["plan"].update(end=10**6),
        lambda stamp: stamp["plan"].update(steps="0 2,1,0,0,0,5"),
        lambda stamp: stamp["plan"].update(steps="0,9"),
        lambda stamp: stamp["plan"].update(steps="0,1,0,-1"),
        lambda stamp: stamp["plan"].update(summary="Forged notes.", summary_end=3),
        lambda stamp: stamp["plan"].update(notes=[[0, 3, 3, "Forged notes."]]),
        lambda stamp: stamp["plan"].update(details="9999999w" * 9),
        lambda stamp: stamp["plan"].update(breaks=[9, 3]),
    ],
)
def test_a_plan_that_is_corrupt_or_newer_is_rebuilt(thread, spoil):
    stored = copied(thread[0])
    spoil(stamps(stored)[0])
    request, reasons = resumed(stored)
    assert_valid(request)
    assert reasons == ["plan_rebuilt"]
    assert not any("Forged" in message.text for message in request)


def test_a_thread_that_lost_the_stamp_that_others_build_on_is_planned_again(thread):
    stored = copied(thread[0])
    stamps(stored)[0].clear()
    request, reasons = resumed(stored)
    assert_valid(request)
    assert reasons == ["window"]


scalars = st.none() | st.booleans() | st.integers(-2, 60) | st.integers() | st.floats() | st.text(max_size=5)
junk = st.recursive(scalars, lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.text(), inner))


@settings(max_examples=60)
@given(st.data(), junk)
@pytest.mark.slow
def test_no_value_that_a_client_sends_back_breaks_a_call(thread, data, value):
    stored = copied(thread[0])
    holder, _, newest = stamps(stored)
    lesson = next(part for part in reversed(newest) if isinstance(part, list))
    place = data.draw(st.sampled_from([newest, lesson, holder, holder["plan"]]))
    keys = range(len(place)) if isinstance(place, list) else [*place, "window", "lessons", "chain", "bill"]
    place[data.draw(st.sampled_from(keys))] = value
    assert_valid(resumed(stored)[0])


@pytest.mark.parametrize("steps", [300, 2_500])
@pytest.mark.slow
def test_the_plan_stays_under_20_kb_and_other_replies_under_1_kb(steps):
    agent = rig(reading_script(2, words=10), window=32_000, response_buffer=1_000, input_price=1 / 3)
    sizes = [len(json.dumps(stamp)) for stamp in stamps(agent.run(history(steps, words=60)))]
    assert 1_000 < sizes[0] < 20_000
    assert max(sizes[1:]) < 1_000


def test_the_plan_of_calls_with_many_tiny_arguments_stays_under_20_kb():
    given = history(800, words=3)
    for n, message in enumerate(given[1::2]):
        message.tool_calls[0]["args"] = dict.fromkeys("abcdefghijkl", n % 7) | {"page": n}
    stored = rig(window=32_000, response_buffer=1_000).run(given)
    assert 1_000 < len(json.dumps(stamps(stored)[0])) < 20_000


@pytest.mark.slow
def test_the_plan_of_a_chat_of_tiny_messages_stays_under_20_kb():
    chat = [speaker(text(2, n)) for n in range(4_000) for speaker in (HumanMessage, AIMessage)]
    stored = rig(window=32_000, response_buffer=1_000, tools=()).run(chat[:-1])
    assert 1_000 < len(json.dumps(stamps(stored)[0])) < 20_000
