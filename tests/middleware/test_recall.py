"""The recall tool inside an agent."""

import json
import re

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import recall_tool, with_budget
from tests.support.agents import body, config, rig
from tests.support.conversations import asking, calling, everything, history, read, step
from tests.support.graphs import tool_loop
from tests.support.models import ScriptedModel, tokens


def offered(agent):
    return [[tool["function"]["name"] for tool in tools] for tools in agent.model.tools_seen]


@pytest.mark.parametrize(
    ("setting", "tools", "names"),
    [
        ("auto", [read], ["recall_context", "read"]),
        ("auto", [], []),
        ("on", [], ["recall_context"]),
        ("off", [read], ["read"]),
    ],
)
def test_the_tool_is_offered_from_the_first_call_as_the_setting_says(setting, tools, names):
    agent = rig(tools=tools, recall=setting)
    agent.run()
    assert offered(agent) == [names]


def test_its_schema_costs_under_150_tokens():
    agent = rig(tools=[], recall="on")
    agent.run()
    assert agent.events.of("context_meter")[0].tools < 150
    assert len(json.dumps(agent.model.tools_seen[0])) < 500


@pytest.mark.parametrize("policy", ["summarize", "mask_tool_results"])
def test_the_agent_reads_back_a_message_by_the_reference_in_its_label(policy):
    def script(messages):
        if messages[-1].tool_call_id == "r":
            return "Done."
        return asking(ref=int(re.search(r"\[#(\d+)(?:: | read)", everything(messages))[1]))

    stored = rig(script, policy=policy, window=3_200).run(history(14))
    recalled = stored[int(stored[-3].tool_calls[0]["args"]["ref"]) - 1]
    assert recalled.text.startswith("Page ") and body(stored[-2].text) == recalled.text


def test_pages_fit_the_budget_uncut_and_join_into_the_whole():
    def script(messages):
        more = re.search(r"Go on with ref=3 start=(\d+)", messages[-1].content)
        if messages[-1].tool_call_id == "r" and not more:
            return "Done."
        return asking(ref="3", start=int(more[1]) if more else 0)

    agent = rig(script)
    given = history(1, words=3_000)
    agent.run(given)
    pages = [body(request[-1].content) for request in agent.model.requests[1:]]
    assert "".join(pages) == given[2].content
    assert len(pages) > 5 and max(map(tokens, pages)) < 600


def test_a_users_picture_comes_back_in_a_user_message():
    picture = {"type": "image", "base64": "QUJD", "mime_type": "image/png"}
    shown = [HumanMessage([{"type": "text", "text": "A mock-up."}, picture]), AIMessage("Seen.")]
    agent = rig([asking(ref="3"), "Blue."], window=6_000, policy="oldest_first", lookup="off")
    agent.run([HumanMessage("Hello."), AIMessage("Hello."), *shown, *history(30, task="Go on.")])
    holders = [[m.type for m in request if "QUJD" in str(m.content)] for request in agent.model.requests]
    assert holders == [[], ["human"]]


def test_it_sees_only_its_own_thread():
    agent = rig(
        ["Noted.", asking(query="swordfish"), "Done.", asking(query="swordfish")],
        checkpointer=InMemorySaver(),
    )
    agent.run("The password is swordfish.", thread="a")
    assert agent.run("Look.", thread="b")[-2].content.endswith("No match. That is all.]")
    assert "The password is swordfish." in agent.run("Look.", thread="a")[-2].content


def test_what_was_just_recalled_outlasts_the_next_compaction():
    agent = rig([asking(ref="3"), *(calling(page, words=300) for page in range(50, 56))], window=3_200)
    agent.run(history(20))
    first, second, *_ = agent.events.of("compaction")
    request = agent.model.requests[second.step - first.step]
    assert read.func(0) in everything(request) and read.func(50, 300) not in everything(request)


CARD = "4000-1234-5678-9010"
SEARCHES = pytest.mark.parametrize(
    "args",
    [{"ref": "3"}, {"ref": "1-5"}, {"pattern": "card"}, {"query": "Quince card"}, {"fields": "name,card"}],
    ids=str,
)


def with_a_card():
    record = json.dumps({"name": "Ada Quince", "card": CARD})
    return [HumanMessage("Check the account."), *step("customer", record), *history(20)[1:]]


@wrap_model_call
def redacting(request, handler):
    """It treats one tool's results and nothing else."""
    clean = [
        m.model_copy(update={"content": m.text.replace(CARD, "[card]")}) if m.name == "customer" else m
        for m in request.messages
    ]
    return handler(request.override(messages=clean))


@SEARCHES
@pytest.mark.parametrize("place", ["outer", "inner"])
def test_it_does_not_read_past_a_redactor(place, args):
    agent = rig([asking(**args), asking(ref="3")], **{place: [redacting]})
    stored = agent.run(with_a_card())
    assert "[card]" in agent.model.requests[-1][-1].text
    assert CARD not in repr([agent.model.requests, agent.model.asked_for_notes, stored[3:]])


@SEARCHES
@pytest.mark.parametrize("place", ["outer", "inner"])
def test_it_does_not_read_past_a_filter(place, args):
    @wrap_model_call
    def hiding(request, handler):
        return handler(request.override(messages=[m for m in request.messages if m.name != "staff"]))

    given = with_a_card()
    given[1:3] = [AIMessage("Checking."), HumanMessage(given[2].text, name="staff")]
    agent = rig([asking(**args)], **{place: [hiding]})
    stored = agent.run(given)
    assert len(agent.model.requests) == 2
    assert CARD not in repr([agent.model.requests, agent.model.asked_for_notes, stored[3:]])


@SEARCHES
@pytest.mark.parametrize("how", ["edited", "removed"])
def test_a_stored_answer_is_withdrawn_when_what_it_quotes_is_erased(how, args):
    agent = rig([asking(**args)], checkpointer=InMemorySaver())
    stored = agent.run(with_a_card())
    assert CARD in stored[-2].text
    edited = [stored[2].model_copy(update={"content": "Erased."})]
    erasure = edited if how == "edited" else [RemoveMessage(message.id) for message in stored[1:3]]
    agent.agent.update_state(config(), {"messages": erasure})
    agent.model.asked_for_notes.clear()
    after = agent.run("Go on.")
    assert after[-4].text.startswith("[Withdrawn")
    assert CARD not in repr([after, agent.model.requests[-1], agent.model.asked_for_notes])


def test_a_hand_written_graph_stores_no_answer_that_an_erasure_would_miss():
    model, tools = ScriptedModel(script=[asking(ref="3")]), [read, recall_tool()]
    graph = tool_loop(with_budget(model, window=2_000), tools)
    stored = graph.invoke({"messages": with_a_card()})["messages"]
    assert CARD in model.requests[-1][-1].text and CARD not in repr(stored[3:])
