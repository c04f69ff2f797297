"""What people do to a thread besides extending it: nesting, branching, pausing, rewinding and editing."""

import re
import threading
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from langchain_context_budget import ContextBudgetMiddleware, recall_tool, with_budget
from tests.support.agents import Events, Rig, config, rig
from tests.support.conversations import assert_valid, calling, extends, history, read, reading_script, shape
from tests.support.graphs import side_by_side, tool_loop
from tests.support.models import ScriptedModel

SIZES = {"window": 2_200, "response_buffer": 200, "policy": "excerpts"}


@pytest.fixture(params=["middleware", "with_budget"])
def looping(request):
    """Builds the same tool loop on either entry point. Its model refuses what is over the budget."""

    def build(script=(), tools=(read,), checkpointer=None, window=2_200):
        model = ScriptedModel(script=script if callable(script) else list(script), limit=window - 200)
        settings = SIZES | {"window": window, "on_event": (events := Events())}
        if request.param == "with_budget":
            graph = tool_loop(with_budget(model, **settings), [*tools, recall_tool()], checkpointer)
        else:
            middleware = [ContextBudgetMiddleware(**settings)]
            graph = create_agent(model, list(tools), middleware=middleware, checkpointer=checkpointer)
        return Rig(graph, model, events)

    return build


def in_a_row(checkpointer=None, **nodes):
    graph = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile(checkpointer=checkpointer)


def assert_sound(*agents):
    for agent in agents:
        assert agent.model.requests and not agent.model.refused
        for request in agent.model.requests:
            assert_valid(request)


def breaks(agent):
    return sum(not extends(*pair) for pair in pairwise(agent.model.requests))


def conversation(request):
    return shape(message for message in request if message.type != "system")


def test_a_subagent_does_not_inherit_its_parents_plan(looping):
    """The child is handed the reply that holds the parent's plan."""
    parent, child = looping(), looping()
    stored = parent.run(history(20))
    assert stored[-1].response_metadata["context_budget"]["plan"]["end"] > 3

    handed = [HumanMessage("Check this answer."), stored[-1], HumanMessage("Is it right?")]
    assert conversation(child.send(handed)) == shape(handed)
    assert not child.events.of("compaction")


def test_a_subagent_in_a_tool_and_its_parent_each_keep_their_own_plan(looping):
    child = looping(reading_script(15))

    @tool
    def delegate() -> str:
        """Ask a colleague."""
        return child.agent.invoke({"messages": ["Audit the ledger."]})["messages"][-1].text

    delegating = AIMessage("", tool_calls=[{"id": "d", "name": "delegate", "args": {}}])
    parent = looping([*reading_script(15), delegating], [read, delegate], InMemorySaver())
    parent.run()

    assert_sound(parent, child)
    assert conversation(child.model.requests[0]) == shape([HumanMessage("Audit the ledger.")])
    assert all(conversation(request)[0][1] == "Audit the ledger." for request in child.model.requests)
    for agent in (parent, child):
        assert 0 < breaks(agent) == len(agent.events.of("compaction"))
    assert [event.step for event in parent.events.of("usage")] == list(range(1, 18))
    assert {event.node.partition("/")[0] for event in child.events} == {"tools"}
    assert len({(event.session_id, event.trace_id) for event in parent.events + child.events}) == 1


@pytest.mark.parametrize("pages", [1, 12, 30])
@pytest.mark.slow
def test_a_subagents_answer_does_not_bring_its_plan_to_the_parent(looping, pages):
    """A supervisor appends the child's last message to its own history."""
    parent, child = looping(), looping(reading_script(pages))
    stored = parent.run(history(20))
    answer = child.run("Audit the ledger.")[-1]
    parent.run([*stored, HumanMessage("Ask the auditor."), answer, HumanMessage("Go on.")])

    assert_sound(parent, child)
    assert extends(*parent.model.requests)
    first, second = parent.events.of("usage")
    assert second.step > first.step
    assert second.session_input_tokens >= sum(parent.model.counts)


def test_a_subagent_that_was_given_the_whole_history_may_return_its_answer_alone(looping):
    parent, child = looping(), looping(reading_script(12))
    stored = [*parent.run(history(20)), HumanMessage("Ask the auditor.")]
    parent.run([*stored, child.run(stored)[-1], HumanMessage("Go on.")])

    assert_sound(parent, child)
    assert child.events.of("compaction")
    assert extends(*parent.model.requests)
    assert parent.events[-1].session_input_tokens == sum(parent.model.counts + child.model.counts)


def test_subgraphs_that_share_a_history_keep_a_plan_each(looping):
    wide, narrow = looping(reading_script(20), window=3_200), looping(window=1_500)
    graph = in_a_row(InMemorySaver(), wide=wide.agent, narrow=narrow.agent)
    graph.invoke({"messages": ["Find the faulty invoice."]}, config())
    stored = graph.invoke({"messages": ["Thanks."]}, config())["messages"]

    assert_sound(wide, narrow)
    assert len(stored) == 46
    assert extends(*wide.model.requests[-2:]) and extends(*narrow.model.requests)
    assert {event.node.partition("/")[0] for event in narrow.events} == {"narrow"}
    assert [event.step for event in narrow.events.of("usage")] == [22, 24]


def test_parallel_branches_compact_apart_and_their_merged_history_fits(looping):
    together = threading.Barrier(2, timeout=30)

    def branch(first):
        script = iter([*(calling(page) for page in range(first, first + 12)), "Done."])

        def in_step(_messages):
            together.wait()
            return next(script)

        return looping(in_step)

    left, right, judge = branch(0), branch(100), looping()
    both = side_by_side(left=left.agent, right=right.agent)
    graph = in_a_row(InMemorySaver(), both=both, ask=lambda _: {"messages": "Who won?"}, judge=judge.agent)
    stored = graph.invoke({"messages": ["Find the faulty invoice."]}, config())["messages"]

    assert_sound(left, right, judge)
    for agent in (left, right):
        assert 0 < breaks(agent) == len(agent.events.of("compaction"))
    assert "Page 111" in str(shape(right.model.requests[-1]))
    assert not re.search(r"Page 1\d\d", str(list(map(shape, left.model.requests))))
    assert sum(message.type == "tool" for message in stored) == 24
    assert judge.model.requests[0][-1].text == "Who won?"


def awaiting_approval():
    """An agent that has compacted, and is stopped before two parallel calls."""
    approval = HumanInTheLoopMiddleware(interrupt_on={"read": True})
    agent = rig([calling(50, 51, words=9)], checkpointer=InMemorySaver(), outer=[approval], policy="excerpts")
    agent.run(history(20))
    assert agent.agent.get_state(config()).interrupts
    return agent


EDIT = {"type": "edit", "edited_action": {"name": "read", "args": {"page": 7, "words": 9}}}


@pytest.mark.parametrize("decision", [{"type": "approve"}, {"type": "reject"}, EDIT], ids=lambda d: d["type"])
def test_the_plan_outlasts_a_wait_for_approval(decision):
    agent = awaiting_approval()
    agent.agent.invoke(Command(resume={"decisions": [{"type": "approve"}, decision]}), config())

    assert_sound(agent)
    assert extends(*agent.model.requests)
    assert {message.tool_call_id for message in agent.model.requests[-1][-2:]} == {"call_50", "call_51"}
    assert not agent.events.of("repair")
    assert [event.step for event in agent.events.of("usage")] == [21, 22]


def test_a_new_message_in_place_of_an_approval_is_mended_in_the_request_only():
    agent = awaiting_approval()
    stored = agent.run("Never mind.")

    assert_sound(agent)
    assert extends(*agent.model.requests)
    assert [event.missing_results for event in agent.events.of("repair")] == [2]
    assert [message.type for message in stored[-3:]] == ["ai", "human", "ai"]


@pytest.mark.parametrize("call", [2, 9, 15])
@pytest.mark.slow
def test_a_replay_from_an_old_checkpoint_sends_what_was_sent_then(looping, call):
    agent = looping(reading_script(20), checkpointer=InMemorySaver())
    agent.run()
    states = agent.agent.get_state_history(config())
    past = next(state for state in states if len(state.values["messages"]) == 2 * call - 1)
    agent.agent.invoke(None, past.config)

    assert shape(agent.model.requests[-1]) == shape(agent.model.requests[call - 1])
    usage = agent.events.of("usage")
    assert (usage[-1].step, usage[-1].session_input_tokens) == (call, usage[call - 1].session_input_tokens)


def test_a_fork_shows_nothing_of_the_branch_it_left(looping):
    agent = looping([*reading_script(20), "Done.", calling(100), calling(101)], checkpointer=InMemorySaver())
    agent.run()
    past = next(s for s in agent.agent.get_state_history(config()) if len(s.values["messages"]) == 21)
    stored = agent.agent.invoke({"messages": ["Try the other log."]}, past.config)["messages"]

    assert_sound(agent)
    assert len(stored) == 27
    later = {line for page in range(10, 20) for line in read.func(page).splitlines()[1:-1]}
    assert not any(line in m.text for r in agent.model.requests[21:] for m in r for line in later)


@pytest.fixture
def compacted(looping):
    agent = looping(reading_script(20), checkpointer=InMemorySaver())
    stored = agent.run()
    assert agent.events.of("compaction")
    return agent, stored


def test_text_redacted_under_the_same_id_is_never_sent_again(compacted):
    agent, stored = compacted
    assert "Page" in str(shape(agent.model.requests[-1][:4])), "the journal quotes it"
    redacted = [m.model_copy(update={"content": m.text.replace("Page", "####")}) for m in stored]
    request = agent.send([*redacted, HumanMessage("Go on.")])

    assert_sound(agent)
    assert "Page" not in str(shape(request)) and "####" in str(shape(request))
    assert agent.events.of("compaction")[-1].reason == "plan_rebuilt"


@pytest.mark.parametrize(
    "removed",
    [slice(0, 1), slice(1, 7), slice(3, 4), slice(4, 5), slice(1, 39), slice(30, None), slice(1, None, 2)],
    ids=["the task", "old steps", "a call", "a result", "all but the end", "the end", "every reply"],
)
@pytest.mark.slow
def test_removed_messages_are_gone_from_a_request_that_is_still_valid(compacted, removed):
    agent, stored = compacted
    gone = stored[removed]
    request = agent.send([*(RemoveMessage(message.id) for message in gone), HumanMessage("Go on.")])

    assert_sound(agent)
    assert request[-1].text == "Go on."
    assert not {message.id for message in gone} & {message.id for message in request}
    lines = {line for message in gone for line in message.text.splitlines() if len(line) > 20}
    assert not any(line in message.text for message in request for line in lines)
    assert extends(request, agent.send("Thanks."))


def test_removing_old_messages_keeps_the_sessions_count_and_totals(compacted):
    agent, stored = compacted
    agent.run([*(RemoveMessage(message.id) for message in stored[5:11]), HumanMessage("Go on.")])
    last = agent.events.of("usage")[-1]
    assert (last.step, last.session_input_tokens) == (22, sum(agent.model.counts))
