"""Many threads, injected faults, planted secrets and odd content, through one instance."""

import asyncio
import gc
import json
import logging
import re
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import ContextBudgetError, ContextBudgetMiddleware
from langchain_context_budget.policies import Summarize
from tests.support.agents import config, recall, rig
from tests.support.conversations import assert_valid, calling, history, read, reading_script, shape, text
from tests.support.models import ScriptedModel, count

THREADS, LIMIT = 200, 1_500
FAULTS = ("none", "rate limit", "time-out", "cancelled", "no usage", "absurd usage")


class RateLimitError(Exception):
    status_code = 429

    def __str__(self):
        return "Too many tokens per minute."


def opening(number):
    """A history over the server's limit, every message of which names its thread."""
    messages = history(6 + number % 5, task=f"thread_{number}_ go")
    for message in messages[2::2]:
        message.content = f"thread_{number}_ {message.content}"
    return messages


class Crowd:
    """The configured window is too large, so each thread also meets a real refusal."""

    def __init__(self, log_file, cancellation):
        self.failed, self.lock = Counter(), threading.Lock()
        self.errors = {"rate limit": RateLimitError, "time-out": TimeoutError, "cancelled": cancellation}
        self.model = ScriptedModel(script=self.answer, limit=LIMIT, report=lambda total: None)
        self.middleware = ContextBudgetMiddleware(
            window=4_000, log_file=log_file, on_event=lambda event: 1 / 0
        )
        self.agent = create_agent(
            self.model, [read], middleware=[self.middleware], checkpointer=InMemorySaver()
        )

    def answer(self, messages):
        number = int(messages[0].text.split("_")[1])
        fault = FAULTS[number % len(FAULTS)]
        with self.lock:
            if fault in self.errors and not self.failed[number]:
                self.failed[number] += 1
                return self.errors[fault](number)
        reply = AIMessage("Done.") if messages[-1].tool_call_id == "call_99" else calling(99)
        if fault != "no usage":
            size = 10**12 if fault == "absurd usage" else count(messages) + 250
            reply.usage_metadata = {"input_tokens": size, "output_tokens": 9, "total_tokens": size + 9}
        return reply

    def check(self, results):
        for number, stored in enumerate(results):
            assert shape(stored[:-3]) == shape(opening(number))
            assert stored[-1].content == "Done."
        assert len(self.model.requests) == 2 * THREADS and len(self.model.refused) >= THREADS
        assert len(self.failed) == sum(FAULTS[n % len(FAULTS)] in self.errors for n in range(THREADS))
        for request in (*self.model.requests, *self.model.asked_for_notes):
            assert_valid(request)
            assert len(set(re.findall(r"thread_\d+_", " ".join(m.text for m in request)))) == 1


class Stop(BaseException):
    """What a cancelled call is to code in an OS thread."""


@pytest.mark.slow
def test_200_os_threads_with_faults(tmp_path):
    crowd = Crowd(log := tmp_path / "events.jsonl", Stop)

    def run(number):
        try:
            return crowd.agent.invoke({"messages": opening(number)}, config(number))["messages"]
        except (RateLimitError, TimeoutError, Stop):
            return crowd.agent.invoke(None, config(number))["messages"]

    with ThreadPoolExecutor(THREADS) as pool:
        crowd.check(list(pool.map(run, range(THREADS))))
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    billed = Counter(line["session_id"] for line in lines if line.get("purpose") == "reply")
    assert billed == dict.fromkeys(map(str, range(THREADS)), 2)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.slow
async def test_200_tasks_with_faults_and_a_full_disk():
    loop, tasks = asyncio.get_running_loop(), {}

    def cancel(number):
        loop.call_soon_threadsafe(tasks[number].cancel)
        return RuntimeError("Nobody is waiting for this.")

    crowd = Crowd("/dev/full", cancel)

    async def finish(number):
        try:
            return (await tasks[number])["messages"]
        except (RateLimitError, TimeoutError, asyncio.CancelledError):
            return (await crowd.agent.ainvoke(None, config(number)))["messages"]

    for number in range(THREADS):
        tasks[number] = asyncio.create_task(
            crowd.agent.ainvoke({"messages": opening(number)}, config(number))
        )
    crowd.check(await asyncio.gather(*map(finish, range(THREADS))))


CANARY = "canary7431"


def planted():
    note = f"{CANARY} {text(150)}"
    blocks = [
        {"type": "text", "text": note},
        {"type": "image", "url": f"https://example.com/{CANARY}.png"},
        {"type": "file", "base64": CANARY * 8, "mime_type": "application/pdf", "filename": CANARY},
        {"type": CANARY, CANARY: CANARY},
    ]
    step = [
        AIMessage(
            [{"type": "reasoning", "reasoning": note}, {"type": "text", "text": note}],
            tool_calls=[{"id": CANARY, "name": "read", "args": {CANARY: note}}],
            invalid_tool_calls=[{"id": "bad", "name": "read", "args": f"{{{CANARY}", "error": CANARY}],
            additional_kwargs={"reasoning_content": note},
        ),
        ToolMessage(blocks[:1], tool_call_id=CANARY, artifact=CANARY),
        ToolMessage(note, tool_call_id=f"orphan {CANARY}"),
    ]
    return [
        HumanMessage(CANARY),
        HumanMessage(blocks),
        *(m.model_copy() for m in step * 8),
        HumanMessage(note),
    ]


def leaking(*_):
    raise ValueError(CANARY)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"policy": leaking, "counter": leaking},
        {"policy": Summarize(ScriptedModel(notes=CANARY))},
        {"system_zone": 10},
        {"recent_zone": 5},
        {"mode": "observe"},
    ],
)
def test_a_canary_in_every_kind_of_content_is_reported_nowhere(settings, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "langchain_context_budget")
    tool = StructuredTool(name="read", description=CANARY, args_schema={"properties": {CANARY: {}}}, func=str)
    model = ScriptedModel(limit=None if "mode" in settings else 1_500)
    files = {"log_file": tmp_path / "log", "capture_dir": tmp_path / "capture"}
    agent, said = rig(model=model, tools=[tool], system=CANARY, window=4_000, **files, **settings), []
    try:
        agent.run(planted())
    except ContextBudgetError as error:
        said.append(repr(error))
    said += [repr(event) for event in agent.events] + [repr(vars(record)) for record in caplog.records]
    said += [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert said and CANARY not in "".join(said)


ODD = {
    "empty": lambda: ["", "", ""],
    "empty lists": lambda: [[], [], []],
    "lone surrogates": lambda: ["\ud800 a \udfff " * 200] * 3,
    "NUL": lambda: ["\0a\0" * 400] * 3,
    "one 10 MB line": lambda: ["a", "b", "x1y2" * 2_500_000],
    "a 10 MB user message": lambda: ["长" * 3_400_000, "b", "c"],
    "list content": lambda: [["bare string", {"type": "text", "text": text(200)}, {"no": "type"}]] * 3,
}


@pytest.mark.parametrize("policy", ["excerpts", "mask_tool_results", "relevance", "summarize"])
@pytest.mark.parametrize("kind", ODD)
@pytest.mark.slow
def test_odd_content_is_sent_compacted_and_recalled(kind, policy):
    said, wrote, returned = ODD[kind]()
    call = {"id": "a", "name": "read", "args": {"x": wrote}}
    odd = [HumanMessage(said), AIMessage(wrote, tool_calls=[call]), ToolMessage(returned, tool_call_id="a")]
    agent = rig(policy=policy)
    stored = agent.run([*history(12), *odd])
    stored = agent.run([*stored, *history(12, task="Now this.")])
    assert shape(stored[25:28]) == shape(odd)
    assert len(agent.events.of("compaction")) >= 2
    assert not [e.fallback for e in agent.events.of("compaction") if e.fallback]
    for request in agent.model.requests:
        assert_valid(request)
    assert "[#28 read(" in recall(stored, ref="28")


def test_invalid_calls_and_messages_without_ids_or_known_types_pass_through():
    @wrap_model_call
    def without_ids(request, handler):
        return handler(
            request.override(messages=[m.model_copy(update={"id": None}) for m in request.messages])
        )

    invalid = AIMessage(
        "", invalid_tool_calls=[{"id": "x", "name": None, "args": "{oops " * 60, "error": None}]
    )
    given = [*history(5), invalid, ChatMessage(role="critic", content="Hm."), *history(9)[1:]]
    agent = rig(reading_script(6), outer=[without_ids])
    agent.run(given)
    assert len(agent.model.requests) == 7 > len(agent.events.of("compaction")) > 0
    for request in agent.model.requests:
        assert_valid(request)


def test_a_system_message_mid_history_keeps_its_role_and_place():
    given = [*history(3), SystemMessage("From now on, answer in French."), *history(20)[1:]]
    request = rig(system="Be brief.").send(given)
    assert [m.content for m in request if m.type == "system"] == [
        "Be brief.",
        "From now on, answer in French.",
    ]
    assert request[1].type == "human"


def test_an_empty_history_is_passed_on():
    assert shape(rig(system="Be brief.").send([])) == shape([SystemMessage("Be brief.")])


def test_no_stored_message_outlives_its_thread():
    agent = rig(reading_script(12))
    stored = [weakref.ref(message) for message in agent.run(history(20))]
    agent.model.requests.clear()
    agent.model.asked_for_notes.clear()
    gc.collect()
    assert not [ref for ref in stored if ref()]
