import dataclasses
import json
import logging
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.support.agents import config, rig
from tests.support.conversations import history, reading_script, text
from tests.support.thrashing import thrashing_script
from tests.support.wire import replies
from tests.support.wire.clients import anthropic


def test_every_sink_gets_every_event(tmp_path, caplog):
    caplog.set_level(logging.INFO, "langchain_context_budget")
    agent = rig(log_file=(log := tmp_path / "new" / "events.jsonl"))
    streamed = list(agent.agent.stream({"messages": history(20)}, config(), stream_mode="custom"))
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [event.operation for event in agent.events] == ["usage", "compaction", "context_meter", "usage"]
    assert streamed == [event.to_dict() for event in agent.events]
    assert [{key: line[key] for key in sent} for line, sent in zip(lines, streamed, strict=True)] == streamed
    assert caplog.messages == [str(event) for event in agent.events]
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.events[0].step = 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_costs_one_warning_and_no_call(caplog):
    agent = rig(log_file="/dev/full")
    assert agent.run(history(20))[-1].content == "Done."
    assert len(agent.events) == 4
    assert caplog.messages == [
        "log_file failed (No space left on device). Calls go on; it will be tried again."
    ]


def test_a_tools_name_cannot_drive_the_terminal(caplog):
    caplog.set_level(logging.INFO, "langchain_context_budget")
    agent, name = rig(), "\x1b[2Jread\nusage step=9"
    call = AIMessage("", tool_calls=[{"id": "a", "name": name, "args": {}}])
    agent.run([*agent.run([HumanMessage("Go.")]), call, ToolMessage(text(500), tool_call_id="a")])
    assert agent.events.of("context_spike")[0].tool == name
    assert all(line.isprintable() for line in caplog.messages)


@pytest.mark.parametrize(
    ("name", "read", "words", "warnings"),
    [("claude-x", 0, 3_500, 1), ("claude-x", 900, 3_500, 0), ("claude-x", 0, 100, 0), ("gpt-x", 0, 3_500, 0)],
)
def test_a_claude_that_never_reads_its_cache_is_warned_of_once(caplog, serve, name, read, words, warnings):
    def answer(request):
        return replies.anthropic(len(json.dumps(request.body)) // 4 - read, cache_read_input_tokens=read)

    agent, stored = rig(model=anthropic(serve(answer).url, name), window=50_000, system=text(words)), []
    for _ in range(6):
        stored = agent.run([*stored, "Go on."])
    assert sum("AnthropicPromptCachingMiddleware" in line for line in caplog.messages) == warnings


def test_a_broken_policy_is_warned_of_once_with_its_file_and_line(caplog):
    def broken(_compaction):
        raise KeyError("a secret")

    agent = rig(policy=broken)
    for _ in range(2):
        agent.run(history(10))
    (warning,) = caplog.messages
    assert f"test_sinks.py:{broken.__code__.co_firstlineno + 1}" in warning
    assert "broken failed (KeyError" in warning and "secret" not in warning


def test_each_thread_that_thrashes_is_warned_of_once_with_the_remedy(caplog):
    for thread in ("first", "second"):
        rig(thrashing_script()).run(thread=thread)
    rig(reading_script(30)).run(thread="calm")
    assert [line.partition(" is thrashing")[0] for line in caplog.messages] == [
        "The agent in thread first",
        "The agent in thread second",
    ]
    assert "CONTEXT_BUDGET_WINDOW" in caplog.messages[0] and "in_force_tools" in caplog.messages[0]
