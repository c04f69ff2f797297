"""The first six promises, as properties of generated conversations under every policy."""

import copy
import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langchain_context_budget import ContextBudgetMiddleware
from langchain_context_budget.policies import Passage, Selection, Summarize
from tests.support.agents import Events, body, recall_pages
from tests.support.conversations import assert_valid, extends, read, shape, text
from tests.support.journals import unaccounted
from tests.support.models import ScriptedModel, count

WINDOW, BUFFER = 2_200, 200
LIMIT = WINDOW - BUFFER
ZONES = {"system_zone": 500, "recent_zone": 700, "historical_zone": 800}
OUTPUT = "OUTPUT"


def greedy(compaction):
    """Asks for everything, twice, for ever, with steps that are not its own and passages past the end."""
    steps = [*compaction.recent, *compaction.pinned, *compaction.old]
    wild = [Passage(part, -5, 10**9) for step in steps for part in step.parts]
    return Selection(itertools.cycle([*wild[::2], *steps]), merge=len(steps) % 2)


def broken(compaction):
    answers = [None, [1, 2], Selection(summary="word " * 5_000), Selection(summary=7), "text"]
    return answers[len(compaction.old) % 6]


POLICIES = {
    **{
        name: name
        for name in (
            "summarize",
            "excerpts",
            "oldest_first",
            "mask_tool_results",
            "relevance",
            "sliding_window",
        )
    },
    "another writer": Summarize(ScriptedModel()),
    "greedy": greedy,
    "broken": broken,
}

sizes = st.sampled_from([3, 3, 20, 20, 90, 90, 250, 250, 2_500])
turns = st.lists(
    st.one_of(
        st.tuples(st.just("say"), st.sampled_from([3, 20, 90]), sizes),
        st.tuples(st.just("call"), st.sampled_from([0, 0, 20, 250]), st.lists(sizes, min_size=1, max_size=3)),
        st.tuples(st.just("call"), st.just(0), st.lists(sizes, min_size=1, max_size=1)),
    ),
    min_size=6,
    max_size=16,
)


@dataclass
class Call:
    stored: list
    sent: list
    tools: list
    events: Any


def marked(words, seed):
    return "\n".join(f"{OUTPUT} {line}" for line in text(words, seed).split("\n"))


def finished(number, turn, faults):
    """The model's reply and what follows it. Ids repeat on every turn, as llama.cpp's do."""
    kind, own, after = turn
    if kind == "say":
        return AIMessage(text(own, number)), [HumanMessage(f"turn {number}: {text(after, -number)}")]
    calls = [
        {"id": f"c{n}", "name": "read", "args": {"page": n, "note": text(own, n)}} for n in range(len(after))
    ]
    results = [
        ToolMessage(f"result {number}.{n}\n{marked(words, 10 * number + n)}", tool_call_id=f"c{n}")
        for n, words in enumerate(after)
    ]
    fault = faults[number % len(faults)]
    extra = {
        "orphan": [ToolMessage("?", tool_call_id="x")],
        "duplicate": [ToolMessage("?", tool_call_id="c0")],
    }
    results = results[1:] if fault == "missing" else results + extra.get(fault, [])
    return AIMessage("", tool_calls=calls), results


def play(policy, script, faults=(None,), **options):
    """Runs a conversation with no checkpointer, handing the history back before each model call."""
    model, events = ScriptedModel(limit=LIMIT), Events()
    middleware = ContextBudgetMiddleware(
        window=WINDOW, response_buffer=BUFFER, policy=POLICIES[policy], on_event=events, **options
    )
    agent = create_agent(model, [read], system_prompt="Be brief.", middleware=[middleware])
    stored, calls = [HumanMessage("Find the faulty invoice.", id="task")], []
    for number, turn in enumerate(script):
        reply, following = finished(number, turn, faults)
        model.script.append(reply)
        events.clear()
        before = copy.deepcopy(stored)
        after = agent.invoke({"messages": stored}, interrupt_before=["tools"])["messages"]
        calls.append(Call(before, model.requests[-1], model.tools_seen[-1], Events(events)))
        # A fallback would hide an exception in the engine itself.
        assert policy == "broken" or not any(event.fallback for event in events.of("compaction"))
        assert shape(after[:-1]) == shape(before), "the stored history was rewritten"
        assert [m.response_metadata for m in after[:-1]] == [m.response_metadata for m in before]
        stored = [*after, *following]
    return calls


every_policy = pytest.mark.parametrize(
    "policy", [pytest.param(name, marks=[pytest.mark.slow] * (name != "summarize")) for name in POLICIES]
)
quick = settings(max_examples=8)


@every_policy
@quick
@given(turns, st.sampled_from([{}, ZONES, {"recent_zone": 500}, {"historical_zone": 400}]))
def test_every_request_fits_the_window_and_its_zones(policy, script, zones):
    for call in play(policy, script, **zones):
        meter = call.events.of("context_meter")[-1]
        assert count(call.sent, call.tools) <= LIMIT
        assert meter.total + meter.margin <= LIMIT
        for name, cap in zones.items():
            assert getattr(meter.zones, name.removesuffix("_zone")) <= cap


@every_policy
@quick
@given(
    turns, st.lists(st.sampled_from([None, None, "orphan", "duplicate", "missing"]), min_size=1, max_size=5)
)
def test_every_request_is_valid_and_has_the_task_and_the_newest_step(policy, script, faults):
    for call in play(policy, script, faults):
        assert_valid(call.sent)
        assert call.sent[1].content == "Find the faulty invoice."
        newest = max(n for n, message in enumerate(call.stored) if message.type != "tool")
        current = [message for message in call.stored if message.type == "human"][-1]
        for message in (current, *(m for m in call.stored[newest:] if m.content != "?")):
            assert any(m.type == message.type and m.text.startswith(message.text[:20]) for m in call.sent)
        assert not any(OUTPUT in message.text for message in call.sent if message.type != "tool")


@every_policy
@settings(max_examples=3)
@given(turns)
def test_whatever_left_the_request_comes_back_byte_for_byte(policy, script):
    last = play(policy, script)[-1]
    for number, message in enumerate(last.stored, 1):
        if shape([message])[0] in shape(last.sent):
            continue
        pages = [*map(body, recall_pages(last.stored, ref=str(number)))]
        if calls := getattr(message, "tool_calls", None):
            assert all(f"note: {call['args']['note']}" in "".join(pages) for call in calls)
        else:
            assert "".join(pages) == message.content


@pytest.mark.parametrize("policy", ["summarize", pytest.param("excerpts", marks=pytest.mark.slow)])
@quick
@given(turns, st.sampled_from([{}, ZONES]))
def test_the_journal_accounts_for_every_message(policy, script, zones):
    for call in play(policy, script, **zones):
        assert unaccounted(call.stored, call.sent) == []


@every_policy
@quick
@given(turns)
def test_a_request_that_fits_passes_unchanged(policy, script):
    calls = [call for call in play(policy, script) if count(call.stored, call.tools) < 0.6 * LIMIT]
    assert calls
    for call in calls:
        assert shape(call.sent[1:]) == shape(call.stored)
        assert not call.events.of("compaction")


@every_policy
@quick
@given(turns, st.sampled_from([{}, ZONES]))
def test_between_compactions_each_request_extends_the_last(policy, script, zones):
    for earlier, later in itertools.pairwise(play(policy, script, **zones)):
        assert later.events.of("compaction") or extends(earlier.sent, later.sent)
        assert later.tools == earlier.tools
        assert "plan_rebuilt" not in [event.reason for event in later.events.of("compaction")]


@every_policy
@quick
@given(turns)
def test_each_call_is_reported_without_content(policy, script):
    for step, call in enumerate(play(policy, script), 1):
        assert len(call.events.of("context_meter")) == 1 + len(call.events.of("overflow_retry"))
        assert [event.purpose for event in call.events.of("usage")].count("reply") == 1
        assert {event.step for event in call.events} == {step}
        meter = call.events.of("context_meter")[-1]
        assert meter.system + meter.tools + meter.history + meter.tool_outputs == meter.total
        assert meter.zones.system + meter.zones.recent + meter.zones.historical == meter.total
        for compaction in call.events.of("compaction")[-1:]:
            # A lookup comes after the compaction: a user message, with a call and its result for tool output.
            looked_up = [event.tokens for event in call.events.of("lookup")]
            assert compaction.tokens_after + sum(looked_up) == meter.total
            added = len(call.sent) - 1 - compaction.messages_after
            assert added in ((1, 3) if looked_up else (0,))
        written = json.dumps([[event.to_dict(), str(event)] for event in call.events])
        assert not re.search(f"{OUTPUT}|item_|invoice", written)
