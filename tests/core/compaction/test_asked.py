import json

import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import ContextBudget, InputError, request_compaction, with_budget
from tests.support.agents import Events, config, rig
from tests.support.completions import completions
from tests.support.conversations import assert_valid, calling, extends, history, shape
from tests.support.models import ScriptedModel, count

ROOMY = {"window": 50_000, "response_buffer": 1_000}


def started(script=(), **settings):
    """An agent whose thread holds about a tenth of its budget."""
    agent = rig(["Done.", *script], checkpointer=InMemorySaver(), **ROOMY | settings)
    return agent, agent.run(history(20))


def reasons(agent):
    return [event.reason for event in agent.events.of("compaction")]


@pytest.mark.parametrize("to", [0.2, 0.6])
@pytest.mark.parametrize("zones", [{}, {"recent_zone": "50%"}, {"historical_zone": "50%"}], ids=str)
@pytest.mark.parametrize("policy", ["summarize", "oldest_first"])
def test_it_compacts_to_the_depth_though_under_budget(policy, to, zones):
    agent, _ = started(policy=policy, **zones)
    assert_valid(agent.send([request_compaction("Go on.", to=to)]))
    [event] = agent.events.of("compaction")
    fixed = event.zones_before.system
    assert event.reason == "requested"
    # A journal need not fill its room.
    least = to - 0.12 if policy == "oldest_first" else 0
    assert least < (event.tokens_after - fixed) / (event.tokens_before - fixed) < to + 0.03


@pytest.mark.parametrize("policy", ["excerpts", "sliding_window", "summarize"])
def test_it_happens_once_and_lasts_on_another_worker(policy):
    agent, before = started(policy=policy)
    stored = agent.run([request_compaction(HumanMessage("Go on."), to=0.3)])
    assert reasons(agent) == ["requested"] and agent.model.counts[-1] < 0.4 * agent.model.counts[0]
    assert stored[: len(before)] == before
    other = rig([calling(30), calling(31)], policy=policy, **ROOMY)
    other.run([*stored, HumanMessage("Thanks.")])
    assert not reasons(other) and extends(agent.model.requests[-1], other.model.requests[-1])


def test_new_settings_do_not_bring_the_whole_history_back():
    agent, _ = started()
    stored = agent.run([request_compaction("Go on.", to=0.3)])
    upgraded = rig(window=90_000)
    upgraded.run([*upgraded.run([*stored, HumanMessage("Thanks.")]), HumanMessage("Bye.")])
    assert reasons(upgraded) == ["requested"] and max(upgraded.model.counts) < 0.4 * agent.model.counts[0]


def test_a_button_asks_with_no_message():
    agent, before = started([calling(30), "Done."])
    as_served = json.loads(json.dumps([message.model_dump() for message in before]))
    agent.agent.update_state(config(), {"messages": [request_compaction(as_served, to=0.3)]})
    stored = agent.run("Go on.")
    assert shape(stored[: len(before)]) == shape(before) and stored[1 : len(before)] == before[1:]
    agent.run("Thanks.")
    assert reasons(agent) == ["requested"] and agent.model.counts[-1] < 0.5 * agent.model.counts[0]


def test_the_depth_and_the_words_hold_for_that_compaction_only():
    asked = []

    def policy(compaction):
        asked.append(compaction.focus)
        return reversed(compaction.old)

    script = [calling(page) for page in range(30, 50)]
    agent = rig(script, policy=policy, window=4_000, compact_to=0.7)
    agent.run([*history(30), request_compaction("Go on.", to=0.2, keep="the {totals}")])
    first, second, *_ = agent.events.of("compaction")
    assert asked[:2] == ["the {totals}", ""] and (first.reason, second.reason) == ("requested", "window")
    assert first.tokens_after < 0.3 * 3_800 and second.tokens_after > 0.5 * 3_800


def test_a_lookup_does_not_undo_it():
    agent = rig(**ROOMY)
    question = "Which ledger invoice had the parser socket buffer on page 1?"
    agent.run([*history(4), AIMessage("Done."), request_compaction(question, to=0.9)])
    assert agent.events.of("context_meter")[0].total < agent.events.of("compaction")[0].tokens_before


def test_with_nothing_to_gain_the_request_stays_whole():
    agent, messages = rig(), [HumanMessage("Hi."), AIMessage("Hi."), request_compaction(HumanMessage("Go."))]
    assert shape(agent.send(messages)) == shape(messages) and not reasons(agent)


@pytest.mark.parametrize(
    "mark", [{"to": 1}, {"to": "0.5"}, {"keep": "secret" * 400}, {"window": 9}, "secret"]
)
def test_a_bad_mark_fails_one_turn_and_not_the_thread(mark):
    agent, _ = started()
    with pytest.raises(InputError, match="a share above 0") as raised:
        agent.run([HumanMessage("Go on.", response_metadata={"context_budget_compact": mark})])
    assert "secret" not in str(raised.value)
    assert agent.run("Hello?")[-1].content == "Done." and not reasons(agent)


@pytest.mark.parametrize("given", [[], [{"role": "user", "content": "No id."}], ["text"], None])
def test_what_cannot_carry_the_request_is_refused(given):
    with pytest.raises(InputError):
        request_compaction(given)


def test_with_budget_follows_it():
    model, events = ScriptedModel(), Events()
    budgeted = with_budget(model, on_event=events, **ROOMY)
    messages = [*history(20), request_compaction(HumanMessage("Go on."), to=0.3)]
    budgeted.invoke([*messages, budgeted.invoke(messages), HumanMessage("Thanks.")])
    assert len(events.of("compaction")) == 1 and max(model.counts) < 0.4 * count(messages)


def test_the_plain_loop_keeps_the_request_in_its_state_until_a_call_answers_it(serve):
    model, events = ScriptedModel(), Events()
    client = openai.OpenAI(base_url=f"{serve(completions(model)).url}/v1", api_key="none")
    (first := ContextBudget(client, **ROOMY)).compact(to=0.3)
    budget = ContextBudget(client, state=json.loads(json.dumps(first.state)), on_event=events, **ROOMY)
    messages = convert_to_openai_messages(history(20))
    for _ in range(2):
        reply = budget.create(model="m", messages=messages).choices[0].message
        messages += [reply, {"role": "user", "content": "Thanks."}]
    # Over HTTP the model cannot tell a request for notes from the agent's own.
    replies = [event.input_tokens for event in events.of("usage") if event.purpose == "reply"]
    assert len(events.of("compaction")) == 1 and max(replies) < 0.4 * count(history(20))
