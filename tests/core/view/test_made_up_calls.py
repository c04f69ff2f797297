"""The calls that a journal or a lookup makes up keep to the provider's rules."""

import json
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from tests.support.agents import rig
from tests.support.conversations import assert_valid, calling, everything, history, result
from tests.support.models import ScriptedModel
from tests.support.wire import clients
from tests.support.wire.sessions import blocks, claude_says, run, tool_use

FACT, QUESTION = "The zeppelin was leased from Orla for the regatta.", "Who leased us the zeppelin?"


@pytest.mark.parametrize("policy", ["summarize", "oldest_first"])
def test_every_call_to_kimi_has_an_id_of_its_own_form(policy):
    given = history(0)
    for page in range(30):
        given += [calling(page, ids=[key := f"functions.read:{page}"]), result(page, key=key)]
    given[6].content += f"\n{FACT}"
    agent = rig(model=ScriptedModel(model_name="moonshotai/Kimi-K2-Instruct"), policy=policy)
    assert_valid(request := agent.send([*given, AIMessage("Read."), HumanMessage(QUESTION)]))
    calls = [
        c
        for own in (request, *agent.model.asked_for_notes)
        for m in own
        for c in getattr(m, "tool_calls", ())
    ]
    assert FACT in everything(request) and "recall_context" in [call["name"] for call in calls]
    assert all(re.fullmatch(rf"functions\.{call['name']}:\d+", call["id"]) for call in calls)


def thinking_claude(url):
    thinking = {"type": "enabled", "budget_tokens": 1_024}
    return clients.anthropic(url, "claude-haiku-4-5", max_tokens=1_100, thinking=thinking)


def may_think(body):
    """With a manual budget, Claude thinks only if the turn under way is empty or opens with thinking."""
    turn = []
    for message in body["messages"]:
        if message["role"] == "assistant":
            turn.append(message)
        elif not blocks({"messages": [message]}, "tool_result"):
            turn = []
    return not turn or bool(blocks({"messages": turn[:1]}, "thinking"))


@pytest.mark.parametrize("policy", ["summarize", "oldest_first"])
def test_claudes_manual_thinking_stays_on_through_compactions(serve, policy):
    def answer(body, number):
        thought = {"type": "thinking", "thinking": "Next page.", "signature": f"sig{number}"}
        action = tool_use(number) if number < 18 else {"type": "text", "text": "Done."}
        return claude_says(body, [thought] * may_think(body) + [action])

    session = run(serve, thinking_claude, answer, window=4_000, policy=policy)
    assert len(session.events.of("compaction")) > 1 and all(map(may_think, session.bodies))


def test_claudes_manual_thinking_stays_on_after_a_lookup(serve):
    given = [*history(30), AIMessage("Read."), HumanMessage(QUESTION)]
    given[6].content += f"\n{FACT}"
    [body] = run(serve, thinking_claude, lambda body, _: claude_says(body), given, window=4_000).bodies
    assert FACT in json.dumps(body) and may_think(body)
