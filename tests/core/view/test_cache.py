"""What a process remembers between calls is a cache: a change to any message shows in the next request."""

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import HumanMessage, ToolMessage

from tests.support.agents import rig
from tests.support.conversations import assert_valid, calling, history, reading_script, result, shape, step


def rewrite_a_result(stored):
    stored[-2].content = "CHANGED " * 20 + stored[-2].content


def rewrite_a_block(stored):
    stored[-2].content[0]["text"] = "CHANGED " * 20 + stored[-2].text


def rewrite_an_argument(stored):
    stored[-3].tool_calls[0]["args"]["note"] = "CHANGED " * 20


@pytest.mark.parametrize("steps", [2, 20])
@pytest.mark.parametrize("edit", [rewrite_a_result, rewrite_a_block, rewrite_an_argument])
def test_an_edit_in_place_is_sent_and_counted(edit, steps):
    totals = []
    for change in (lambda stored: None, edit):
        given = [*history(steps), calling(99, words=9), result(99, words=9)]
        if edit is rewrite_a_block:
            given[-1].content = [{"type": "text", "text": given[-1].content}]
        agent = rig()
        stored = agent.run(agent.run(given)[:-1])
        change(stored)
        request = agent.send([*stored, HumanMessage("And now?")])
        totals.append(agent.events.of("context_meter")[-1].total)
    assert "CHANGED" in str(request)
    assert totals[1] > totals[0]


def test_a_result_that_arrives_late_replaces_its_stand_in():
    agent = rig()
    given = [HumanMessage("Go.", id="task"), calling(1, 2), result(1)]
    assert agent.send(given)[-1].content == "This call was not run."
    request = agent.send([*given, ToolMessage("Late.", tool_call_id="call_2")])
    assert_valid(request)
    assert request[-1].content == "Late."


def test_what_other_middleware_writes_on_our_messages_is_not_sent_again():
    @wrap_model_call
    def scribbling(request, handler):
        for message in request.messages:
            if "[Journal" in message.text:
                message.content += " SCRIBBLE"
        return handler(request)

    agent = rig(reading_script(4, words=3), inner=[scribbling], policy="excerpts")
    agent.run(history(20))
    assert [str(request).count("SCRIBBLE") for request in agent.model.requests] == [1] * 5


def test_threads_that_open_alike_keep_their_own_text():
    agent = rig()
    for secret in ("apple", "pear", "apple"):
        request = agent.send([HumanMessage("Go.", id="same"), HumanMessage(secret, id="also")])
        assert [message.content for message in request] == ["Go.", secret]


def test_a_process_that_has_not_seen_a_thread_meters_and_sends_the_same():
    agent, outcomes = rig(reading_script(3)), []
    stored = [*agent.run(), HumanMessage("More."), calling(9), result(9, words=9_000)]
    # Threads with no plan are looked up by their first message's id.
    for first in (stored[0], stored[0].model_copy(update={"id": "unseen"})):
        request = agent.send([first, *stored[1:]])
        meter = agent.events.of("context_meter")[-1]
        outcomes.append((shape(request), meter.total, meter.margin))
    assert outcomes[0] == outcomes[1]


async def test_a_result_that_is_later_marked_as_failed_is_not_shown_as_it_was():
    agent = rig()
    stored = agent.run([*history(20), *step("deploy", "Handed over."), *history(28)[-16:]])
    edited = [m.model_copy(update={"status": "error"}) if m.name == "deploy" else m for m in stored]
    before = shape(agent.send([*stored, HumanMessage("Thanks.")]))
    await agent.agent.ainvoke({"messages": [*edited, HumanMessage("Thanks.")]})
    assert shape(agent.model.requests[-1]) != before
