import copy
import json
import re
from collections import UserDict
from itertools import pairwise

import openai
import pytest
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_context_budget import ConfigurationError, ContextBudget, InputError
from tests.support.agents import Events
from tests.support.completions import PATH, completions
from tests.support.conversations import assert_valid, calling, extends, history, read, reading_script, text
from tests.support.models import ScriptedModel
from tests.support.wire import replies
from tests.support.wire.loopback import Answer

SIZES = {"window": 2_200, "response_buffer": 200, "policy": "excerpts"}
TOOLS = [convert_to_openai_tool(read)]
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
WORDS = "The seventh invoice is faulty."


def dicts(steps):
    return convert_to_openai_messages(history(steps))


def client_of(server, kind=openai.OpenAI):
    return kind(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@pytest.fixture
def start(serve):
    def started(script=(), limit=2_000, kind=openai.OpenAI, in_stream=False, **settings):
        model, events = ScriptedModel(script=list(script), limit=limit), Events()
        client = client_of(serve(completions(model, in_stream)), kind)
        return ContextBudget(client, on_event=events, **SIZES | settings), model, events

    return started


def loop(budget, messages, tools=TOOLS):
    while True:
        reply = budget.create(model="m", messages=messages, tools=tools).choices[0].message
        messages.append(reply)
        if not reply.tool_calls:
            return messages
        for call in reply.tool_calls:
            arguments = call.function.arguments
            is_read = call.function.name == "read"
            content = read.func(**json.loads(arguments)) if is_read else budget.recall(messages, arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


def task():
    return [{"role": "system", "content": "Read."}, {"role": "user", "content": "Find the faulty invoice."}]


def test_a_loop_stays_in_budget_and_keeps_its_prefix(start):
    budget, model, events = start(reading_script(25), session_id="s")
    messages = loop(budget, task())

    assert not model.refused
    for request in model.requests:
        assert_valid(request)
    assert (
        0 < sum(not extends(*pair) for pair in pairwise(model.requests)) == len(events.of("compaction")) < 15
    )
    assert [(e.session_id, e.step) for e in events.of("usage")] == [("s", n) for n in range(1, 27)]
    assert events[-1].session_input_tokens == sum(model.counts)
    assert len(messages) == 53
    assert "context_budget" not in str(messages)


def test_saved_state_takes_the_conversation_up_again(start):
    budget, before, earlier = start(reading_script(12))
    messages = [m if isinstance(m, dict) else m.to_dict() for m in loop(budget, task())]
    messages, state = json.loads(json.dumps([messages, budget.state]))

    budget, after, events = start(state=state)
    loop(budget, [*messages, {"role": "user", "content": "Thanks."}])
    assert earlier.of("compaction") and not events.of("compaction")
    assert extends(before.requests[-1], after.requests[0])
    assert (events[0].session_id, events[0].counter) == (earlier[0].session_id, "calibrated")
    assert events[-1].session_input_tokens == sum(before.counts + after.counts)


def test_state_from_elsewhere_is_refused_and_damaged_stamps_are_ignored(start):
    with pytest.raises(InputError, match="state"):
        start(state={"messages": []})
    budget, model, _ = start(state={"stamps": [7, {"format": 1, "plan": "x"}]})
    budget.create(model="m", messages=dicts(20))
    assert model.requests


def test_unchanged_messages_go_out_as_the_very_objects_that_came_in(serve):
    client, sent = client_of(serve(completions(ScriptedModel()))), []
    create = client.chat.completions.create

    class Recording:
        base_url = client.base_url
        chat = completions = property(lambda self: self)

        def create(self, **keywords):
            sent.append(keywords["messages"])
            return create(**keywords)

    budget, few, many = ContextBudget(Recording(), **SIZES), [*task(), *dicts(2)[1:]], dicts(20)
    budget.create(model="m", messages=few)
    budget.create(model="m", messages=many)
    assert list(map(id, sent[0])) == list(map(id, few))
    assert sent[1] != many
    assert [id(sent[1][n]) for n in (0, -2, -1)] == [id(many[n]) for n in (0, -2, -1)]


def test_shortened_messages_keep_their_other_keys(serve):
    server = serve({PATH: replies.chat(1_500)})
    arguments = json.dumps({"path": "a.log", "body": text(3_000)})
    big = {
        "id": "a",
        "type": "function",
        "function": {"name": "write", "arguments": arguments},
        "extra": {"k": 1},
    }
    broken = {"id": "b", "type": "function", "function": {"name": "write", "arguments": "{oops"}}
    custom = {"id": "c", "type": "custom", "custom": {"name": "shell", "input": "ls"}}
    part = {"type": "text", "text": text(3_000), "cache_control": {"type": "ephemeral"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Write it.", "name": "ada"},
        {"role": "assistant", "content": None, "tool_calls": [broken, big, custom], "refusal": None},
        {"role": "tool", "tool_call_id": "b", "content": "Bad JSON."},
        {"role": "tool", "tool_call_id": "a", "content": [part], "vendor": "x"},
        {"role": "tool", "tool_call_id": "c", "content": "a.log"},
    ]
    before = copy.deepcopy(messages)
    ContextBudget(client_of(server), **SIZES).create(model="m", messages=messages)

    sent = server.bodies(PATH)[0]["messages"]
    assert messages == before
    shortened = sent[2]["tool_calls"][1]["function"]["arguments"], sent[4]["content"][0]["text"]
    assert len(shortened[0]) < len(arguments) and len(shortened[1]) < len(part["text"])
    assert json.loads(shortened[0])["path"] == "a.log"
    before[2]["tool_calls"][1]["function"]["arguments"], before[4]["content"][0]["text"] = shortened
    assert sent == before


def test_a_call_without_a_result_is_mended_in_the_request(start):
    budget, model, events = start()
    budget.create(model="m", messages=[*dicts(1)[:2], {"role": "user", "content": "Never mind."}])
    assert_valid(model.requests[0])
    assert events.of("repair")[0].missing_results == 1


def test_a_call_that_does_not_compact_converts_only_what_it_sends(start):
    touched = set()

    class Watched(UserDict):
        def __getitem__(self, key):
            touched.add(id(self))
            return self.data[key]

    budget, _, events = start(policy="oldest_first")
    messages = [Watched(message) for message in dicts(300)]
    loop(budget, messages)
    touched.clear()
    loop(budget, [*messages, {"role": "user", "content": "Thanks."}])
    assert len(events.of("compaction")) == 1
    assert 0 < len(touched) < 30


def test_a_refusal_is_recovered_from_and_remembered(start):
    budget, model, events = start(reading_script(15), limit=1_200)
    loop(budget, task())
    assert len(model.refused) == len(events.of("overflow_retry")) == 1


def test_other_errors_are_the_sdks_own(serve):
    server = serve({PATH: Answer(429, {"error": {"message": "Rate limit reached"}})})
    with pytest.raises(openai.RateLimitError):
        ContextBudget(client_of(server), **SIZES).create(model="m", messages=task(), **STREAM)
    assert len(server.bodies(PATH)) == 1


@pytest.mark.parametrize("in_stream", [False, True], ids=["status 400", "first event"])
def test_a_stream_recovers_and_is_billed(start, in_stream):
    budget, model, events = start([WORDS], window=50_000, in_stream=in_stream)
    with budget.create(model="m", messages=dicts(20), **STREAM) as stream:
        assert events.of("overflow_retry")
        assert "".join(c.choices[0].delta.content or "" for c in stream if c.choices) == WORDS
    assert [event.input_tokens for event in events.of("usage")] == model.counts


def test_a_stream_without_usage_is_estimated_and_the_warning_gives_the_fix(start, caplog):
    budget, _, events = start([calling(1, content=text(100)), calling(1, content=text(100))])
    list(budget.create(model="m", messages=task(), stream=True, stream_options={"include_usage": False}))
    list(budget.create(model="m", messages=task(), **STREAM))
    estimated, reported = events.of("usage")
    assert not estimated.reported
    assert estimated.output_tokens == pytest.approx(reported.output_tokens, rel=0.4)
    assert "include_usage" in caplog.text


def test_a_stream_left_early_keeps_its_plan(start):
    budget, model, events = start([WORDS])
    with budget.create(model="m", messages=(messages := dicts(20)), **STREAM) as stream:
        next(stream)
    loop(budget, [*messages, {"role": "user", "content": "Stop."}], tools=openai.omit)
    assert len(events.of("compaction")) == 1
    assert extends(*model.requests)


async def test_an_async_client_works_streamed_and_not(start):
    budget, model, events = start([WORDS, WORDS], window=50_000, kind=openai.AsyncOpenAI)
    async with await budget.acreate(model="m", messages=dicts(20), **STREAM) as stream:
        assert "".join([c.choices[0].delta.content or "" async for c in stream if c.choices]) == WORDS
    assert (await budget.acreate(model="m", messages=dicts(30))).choices[0].message.content == WORDS
    assert events.of("overflow_retry")
    assert [event.input_tokens for event in events.of("usage")] == model.counts


async def test_the_wrong_kind_of_client_is_named(start):
    with pytest.raises(ConfigurationError, match="acreate"):
        start(kind=openai.AsyncOpenAI)[0].create(model="m", messages=task())
    with pytest.raises(ConfigurationError, match="AsyncOpenAI"):
        await start()[0].acreate(model="m", messages=task())
    with pytest.raises(ConfigurationError, match="openai client"):
        ContextBudget("gpt-5", **SIZES)


def test_recall_reads_back_what_left(start):
    asking = AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": {"ref": 3}}])
    budget, model, _ = start([*reading_script(15), asking])
    messages = loop(budget, task(), [*TOOLS, budget.recall_schema])
    assert any("recall_context" in message.text for message in model.requests[-2])
    assert read.func(0) in messages[-2]["content"]


def test_a_search_finds_a_match_wherever_it_stands(start):
    budget, _, _ = start(reading_script(15))
    messages = loop(budget, task(), [*TOOLS, budget.recall_schema])
    for page in (0, 14):
        item = re.search(r"item_\d+", read.func(page))[0]
        assert item in budget.recall(messages, json.dumps({"query": item}))


@pytest.mark.parametrize("arguments", ["{oops", "[]", '{"start": "x"}', '{"start": Infinity}'])
def test_a_mistaken_recall_gets_advice(start, arguments):
    assert start()[0].recall(task(), arguments).startswith("Give ref")


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_a_summary_is_written_through_the_loops_own_client(start, kind):
    budget, model, events = start(["Pages 0 to 3 are clean."] * 9, kind=kind, policy="summarize")
    if kind is openai.OpenAI:
        budget.create(model="m", messages=dicts(9))
    else:
        await budget.acreate(model="m", messages=dicts(9))
    assert events.of("compaction")[0].summarized
    assert any("Pages 0 to 3 are clean." in message.text for message in model.requests[-1])
    assert events[-1].session_input_tokens == sum(model.counts)


@pytest.mark.parametrize(("mode", "operations"), [("observe", ["context_meter", "usage"]), ("off", [])])
def test_observe_and_off_send_everything(start, mode, operations):
    budget, model, events = start(limit=None, mode=mode)
    budget.create(model="m", messages=iter(dicts(20)), tools=iter(TOOLS))
    assert (len(model.requests[0]), model.tools_seen[0]) == (41, TOOLS)
    assert [event.operation for event in events] == operations


@pytest.mark.parametrize(
    "message",
    [
        "secret",
        {"content": "secret"},
        {"role": "tool", "content": "secret"},
        {"role": "function", "name": "secret"},
    ],
)
def test_a_bad_message_is_named_by_its_place(start, message):
    with pytest.raises(InputError, match=r"messages\[2\]") as caught:
        start()[0].create(model="m", messages=[*task(), message])
    assert "secret" not in str(caught.value)


def test_calls_are_captured(start, tmp_path):
    loop(start(reading_script(2), capture_dir=tmp_path)[0], task())
    assert sum(len(file.read_text().splitlines()) for file in tmp_path.rglob("*.jsonl")) == 3
