"""The stamp's stored forms."""

import json
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, messages_from_dict, messages_to_dict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.state.lessons import replay
from langchain_context_budget.core.state.short_form import MAX_CHAIN
from langchain_context_budget.core.state.stamp import read_stamp
from langchain_context_budget.core.state.store import ReplyStore
from tests.support.agents import rig
from tests.support.conversations import history, reading_script, text

FIXTURES = Path(__file__).parents[2] / "fixtures"


def raw(stored):
    return [m.response_metadata["context_budget"] for m in stored if "context_budget" in m.response_metadata]


def read(stored):
    return [read_stamp(data) for _, data in ReplyStore(History(stored)).newest_first()][::-1]


@pytest.fixture(scope="module")
def long_run():
    agent = rig(reading_script(MAX_CHAIN + 3, words=20), window=32_000, input_price=3)
    return agent, agent.run()


def test_most_replies_hold_a_short_stamp(long_run):
    stamps = raw(long_run[1])
    assert [n for n, stamp in enumerate(stamps) if isinstance(stamp, dict)] == [0, MAX_CHAIN + 1]
    assert max(len(JsonPlusSerializer().dumps_typed(stamp)[1]) for stamp in stamps[1:MAX_CHAIN]) < 180


def test_short_stamps_estimate_as_whole_ones_do():
    # A thread that has once lost the stamp that a short one built on keeps to whole ones.
    whole = rig(window=32_000, input_price=3)
    stored = whole.run()
    raw(stored)[0]["long_form"] = True
    short = rig(window=32_000, input_price=3)
    for agent, given in ((whole, stored), (short, short.run())):
        agent.model.script = reading_script(20, words=60)
        assert isinstance(raw(agent.run([*given, "Go on."]))[-1], dict if agent is whole else list)
    totals = [[event.total for event in agent.events.of("context_meter")] for agent in (whole, short)]
    assert totals[0] == pytest.approx(totals[1], abs=1)


def test_a_new_worker_meters_as_the_one_that_wrote_the_thread(long_run):
    agent, stored = long_run
    # As a JavaScript client sends them back.
    sent_back = messages_from_dict(json.loads(json.dumps(messages_to_dict(stored[:61]))))
    replay.cache_clear()
    new = rig(window=32_000, input_price=3)
    new.run(sent_back)
    then, now = agent.events.of("context_meter")[30], new.events[0]
    assert (now.step, now.total, now.margin) == (then.step, then.total, then.margin)


def test_stamps_hold_each_calls_figures_and_compactions():
    agent = rig(reading_script(12))
    stamps, meters = read(agent.run()), agent.events.of("context_meter")
    assert [(s.step, s.budget, s.response_buffer, s.recent, s.sent) for s in stamps] == [
        (e.step, 2_000, 200, e.zones.recent, (e.system, e.tools, e.history, e.tool_outputs)) for e in meters
    ]
    compactions = agent.events.of("compaction")
    assert compactions
    assert [(s.step, *one[:4]) for s in stamps for one in s.compactions or ()] == [
        (e.step, e.policy, e.reason, e.tokens_before, e.tokens_after) for e in compactions
    ]


def test_an_app_that_keeps_only_final_replies_keeps_its_totals_and_soon_its_calibration():
    agent, kept, counters = rig(), [], []
    for turn in range(3):
        agent.model.script, first = reading_script(2, words=10), len(agent.events)
        kept.append(HumanMessage(text(10, turn)))
        kept.append(agent.run(kept)[-1])
        counters.append(agent.events[first].counter)
    assert counters == ["estimate", "estimate", "calibrated"]
    assert agent.events[-1].session_input_tokens == sum(agent.model.counts)


@pytest.mark.parametrize("junk", [[2], [2, 0, {}], [[]] * 20, "text", 7])
def test_junk_in_place_of_a_stamp_or_a_bill_is_ignored(junk):
    reply = AIMessage("Hello.", response_metadata={"context_budget": junk})
    billed = AIMessage("Stopped.", response_metadata={"context_budget_bill": junk})
    agent = rig()
    agent.run([*history(0), reply, HumanMessage("And?"), billed, HumanMessage("Go on.")])
    assert agent.events[-1].thread_input_tokens == agent.model.counts[0]


def test_the_stamps_of_format_2_give_each_calls_figures():
    saved = json.loads((FIXTURES / "thread-format-2.json").read_text())
    stored = messages_from_dict(saved["messages"])
    assert {type(stamp) for stamp in raw(stored)} == {dict, list}
    assert [sum(stamp.sent) for stamp in read(stored)] == saved["totals"]
    assert sum(len(stamp.compactions or ()) for stamp in read(stored)) == saved["compactions"]
