import asyncio
import threading

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.agents import config, rig
from tests.support.conversations import calling, history, reading_script, shape

TASK = "Find the faulty invoice."


async def drained(stream):
    return [item async for item in stream]


WAYS = {
    "ainvoke": lambda agent, given: asyncio.run(agent.ainvoke(given, config())),
    "stream": lambda agent, given: list(agent.stream(given, config(), stream_mode="messages")),
    "astream": lambda agent, given: asyncio.run(
        drained(agent.astream(given, config(), stream_mode="messages"))
    ),
    "astream_events": lambda agent, given: asyncio.run(drained(agent.astream_events(given, config()))),
}


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_every_way_of_running_sends_the_same_requests(way, checkpointer):
    plain, other = (
        rig(reading_script(14)),
        rig(reading_script(14), checkpointer=checkpointer and checkpointer()),
    )
    plain.run()
    WAYS[way](other.agent, {"messages": [HumanMessage(TASK)]})
    assert len(plain.events.of("compaction")) > 1
    assert list(map(shape, other.model.requests)) == list(map(shape, plain.model.requests))
    read_by_server = sum(other.model.counts) + sum(other.model.counts_for_notes)
    assert other.events.of("usage")[-1].session_input_tokens == read_by_server


def test_a_streamed_reply_is_not_doubled():
    chunks = rig(["One two three."]).agent.stream({"messages": history(20)}, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "One two three."


def test_observing_meters_and_leaves_the_request_alone():
    given = history(20)[1:]
    agent = rig(model=rig(window=100_000).model, mode="observe")
    assert shape(agent.send(given)) == shape(given)
    assert [tool["function"]["name"] for tool in agent.model.tools_seen[0]] == ["read"]
    assert [event.operation for event in agent.events] == ["context_meter", "usage"]
    assert agent.events[0].fraction > 2


def test_off_does_nothing():
    agent = rig(model=rig(window=100_000).model, mode="off")
    stored = agent.run(history(20))
    assert shape(agent.model.requests[0]) == shape(history(20))
    assert not agent.events and "context_budget" not in stored[-1].response_metadata


def test_events_join_by_session_run_and_step():
    agent = rig([calling(1), "Done.", "Again."], checkpointer=InMemorySaver())
    agent.run(thread="s")
    agent.run("More.", thread="s")
    meters = agent.events.of("context_meter")
    assert [(event.session_id, event.step) for event in meters] == [("s", 1), ("s", 2), ("s", 3)]
    assert meters[0].trace_id == meters[1].trace_id != meters[2].trace_id


def test_a_spike_names_its_source_and_tool():
    agent = rig([calling(1, words=20), calling(2, words=500)])
    agent.run()
    [spike] = agent.events.of("context_spike")
    assert (spike.step, spike.source, spike.tool) == (3, "tool_outputs", "read")
    assert spike.tokens == pytest.approx(agent.model.counts[2] - agent.model.counts[1], rel=0.25)


def test_a_compaction_reports_both_sides():
    agent = rig(reading_script(8), policy="oldest_first")
    agent.run()
    event = agent.events.of("compaction")[0]
    before, after = agent.model.counts[event.step - 2 : event.step]
    assert event.tokens_before > before > event.tokens_after == pytest.approx(after, rel=0.1)
    assert event.messages_before == 2 * event.step - 1
    assert event.messages_after == len(agent.model.requests[event.step - 1])
    assert event.cache_forfeited == pytest.approx(before - agent.model.counts[0], rel=0.1)
    assert f"{event.tokens_before:,} -> {event.tokens_after:,} tokens" in str(event)


@pytest.mark.parametrize("slow", ["policy", "counter"])
async def test_a_slow_compaction_or_count_lets_other_threads_run(slow):
    entered, released = threading.Event(), threading.Event()

    def wait(answer):
        if not entered.is_set():
            entered.set()
            waits.append(released.wait(10))
        return answer

    waits, hooks = [], {"policy": lambda compaction: wait([]), "counter": lambda messages, schemas: wait(900)}
    agent = rig(**{slow: hooks[slow]}).agent
    held = asyncio.create_task(agent.ainvoke({"messages": history(20)}))
    await asyncio.to_thread(entered.wait, 10)
    await agent.ainvoke({"messages": [HumanMessage("Hello.")]})
    released.set()
    await held
    assert waits == [True]
