import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import messages_from_dict

from langchain_context_budget import InputError, budget_bar, context_status
from tests.support.agents import rig
from tests.support.conversations import reading_script
from tests.support.models import ScriptedModel
from tests.support.thrashing import thrashing_script

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_the_stored_messages_give_what_the_events_gave():
    agent = rig(reading_script(15), input_price=3, output_price=15)
    stored = agent.run()
    status, meter, usage = context_status(stored), agent.events.of("context_meter")[-1], agent.events[-1]
    assert (status["step"], status["total"], status["budget"]) == (16, meter.total, 2_000)
    assert status["zones"] == vars(meter.zones)
    assert status["sources"] == {s: getattr(meter, s) for s in ("system", "tools", "history", "tool_outputs")}
    compactions = [(e.step, e.reason, e.tokens_after) for e in agent.events.of("compaction")]
    assert [(c["step"], c["reason"], c["tokens_after"]) for c in status["compactions"]] == compactions != []
    assert status["bill"]["input_tokens"] == sum(event.input_tokens for event in agent.events.of("usage"))
    assert (status["recalls"], status["repeats"], status["thrashing"]) == (0, 0, False)
    assert status["bill"]["cost"] == usage.thread_cost > 0
    assert str(status).startswith(f"{budget_bar(meter)}  compactions={len(compactions)}")
    as_served = json.loads(json.dumps([message.model_dump() for message in stored]))
    assert context_status(as_served) == json.loads(json.dumps(status))


def test_a_thread_of_format_1_gives_what_it_stored():
    saved = json.loads((FIXTURES / "thread-format-1.json").read_text())
    status = context_status(messages_from_dict(saved["messages"]))
    assert (status["step"], status["bill"]["input_tokens"]) == (saved["calls"], saved["input_tokens"])
    assert status["budget"] is status["zones"] is status["compactions"][0]["reason"] is None
    assert f"{status['total']:,} tokens" in str(status) and status["total"] > 0


@pytest.mark.parametrize("stamp", [None, "x", [2], [2, 0, None, "x"], {"format": 9}])
def test_a_thread_with_no_readable_stamp_has_no_known_size(stamp):
    status = context_status([{"type": "ai", "response_metadata": {"context_budget": stamp}}, {"type": "ai"}])
    assert (status["total"], status["sources"], status["unmetered_replies"]) == (None, None, 2)
    assert str(status).startswith("not metered")


def test_a_thread_with_no_reply_is_empty():
    status = context_status([{"role": "user", "content": "Hello"}])
    assert (str(status), status["total"], status["unmetered_replies"]) == ("no model call yet", 0, 0)


async def test_replies_that_the_figures_miss_are_counted():
    before = await create_agent(ScriptedModel()).ainvoke({"messages": ["Hello"]})
    assert str(context_status(before["messages"])).startswith("not metered")
    after = await rig().agent.ainvoke({"messages": [*before["messages"], "Go on."]})
    assert str(context_status(after["messages"])).endswith(" unmetered_replies=1")


def test_the_message_that_ends_a_run_at_a_cap_is_no_unmetered_reply():
    stored = rig(reading_script(15), max_run_tokens=3_000, on_spend_limit="end").run()
    assert "spending limit" in stored[-1].text and context_status(stored)["unmetered_replies"] == 0


def test_a_dict_that_is_no_message_is_refused_without_its_text():
    with pytest.raises(InputError, match="not a message") as refusal:
        context_status([{"type": "letter", "content": "SECRET"}])
    assert "SECRET" not in str(refusal.value)


def test_the_whole_state_is_refused():
    with pytest.raises(InputError, match="state's `messages`"):
        context_status({"messages": []})


def test_an_agent_that_reads_the_same_pages_again_is_shown_to_thrash():
    agent = rig(thrashing_script())
    stored, repeats = agent.run(), len(agent.events.of("repeat"))
    for messages in (stored, [message.model_dump() for message in stored]):
        status = context_status(messages)
        assert (status["recalls"], status["repeats"], status["thrashing"]) == (1, repeats, True)
        assert str(status).endswith(f" recalls=1 repeats={repeats} thrashing=True") and repeats > 10
