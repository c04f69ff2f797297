import operator
from functools import reduce

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI

from langchain_context_budget import with_budget
from tests.support.agents import Events, config
from tests.support.completions import completions
from tests.support.conversations import calling, extends, history, read
from tests.support.graphs import tool_loop
from tests.support.models import ScriptedModel

SIZES = {"window": 2_200, "response_buffer": 200, "policy": "excerpts"}
WORDS = "The seventh invoice is faulty."


@pytest.fixture(params=["sync", "async"])
def chunks_of(request):
    async def collect(model, messages):
        if request.param == "sync":
            return list(model.stream(messages))
        return [chunk async for chunk in model.astream(messages)]

    return collect


def count_stamped(chunks):
    return sum("context_budget" in chunk.response_metadata for chunk in chunks)


async def test_a_stream_is_the_models_own_with_one_chunk_stamped(chunks_of):
    model, events = ScriptedModel(script=lambda _: WORDS, limit=2_000), Events()
    wrapped, messages = with_budget(model, on_event=events, **SIZES), history(20)
    chunks = await chunks_of(wrapped, messages)
    reply = reduce(operator.add, chunks)

    assert [chunk.content for chunk in chunks] == [chunk.content for chunk in model.stream("Hello")]
    assert count_stamped(chunks) == 1
    assert reply.usage_metadata["input_tokens"] == events.of("usage")[0].input_tokens == model.counts[0]
    wrapped.invoke([*messages, reply, HumanMessage("Thanks.")])
    assert extends(model.requests[0], model.requests[-1])
    assert len(events.of("compaction")) == 1


@pytest.mark.parametrize("in_stream", [False, True], ids=["status 400", "first event"])
async def test_a_real_client_recovers_before_its_first_chunk(serve, chunks_of, in_stream):
    model, events = ScriptedModel(script=[calling(99, content=WORDS)], limit=2_000), Events()
    url = serve(completions(model, refuse_in_stream=in_stream)).url
    chat = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="none", stream_usage=True)
    chunks = await chunks_of(
        with_budget(chat, on_event=events, window=50_000, policy="excerpts").bind_tools([read]), history(20)
    )
    reply = reduce(operator.add, chunks)

    assert events.of("overflow_retry")
    assert (reply.content, reply.tool_calls[0]["args"]["page"]) == (WORDS, 99)
    assert count_stamped(chunks) == 1
    assert events.of("usage")[0].input_tokens == model.counts[0]


async def test_nothing_is_resent_after_the_first_chunk(chunks_of):
    class Breaking(ScriptedModel):
        def _stream(self, messages, *_, **__):
            self.requests.append(messages)
            yield ChatGenerationChunk(message=AIMessageChunk("The"))
            raise ContextOverflowError("prompt is too long")

    with pytest.raises(ContextOverflowError):
        await chunks_of(with_budget(model := Breaking(), **SIZES), history(20))
    assert len(model.requests) == 1


async def test_a_model_that_cannot_stream_gives_one_stamped_reply(chunks_of):
    chunks = await chunks_of(with_budget(ScriptedModel(disable_streaming=True), **SIZES), "Hello")
    assert [chunk.content for chunk in chunks] == ["Done."]
    assert count_stamped(chunks) == 1


def test_tokens_are_not_held_back_and_a_stream_left_early_is_billed():
    made = []

    class Slow(ScriptedModel):
        def _stream(self, *args, **kwargs):
            for chunk in super()._stream(*args, **kwargs):
                made.append(chunk.text)
                yield chunk

    stream = with_budget(Slow(script=[WORDS]), on_event=(events := Events()), **SIZES).stream("Hello")
    assert [next(stream).content] == made == ["The"]
    stream.close()
    assert [(event.reported, event.warning) for event in events.of("usage")] == [(False, None)]


async def test_an_async_stream_left_early_is_billed():
    stream = with_budget(ScriptedModel(script=[WORDS]), on_event=(events := Events()), **SIZES).astream(
        "Hello"
    )
    await anext(stream)
    await stream.aclose()
    assert [event.reported for event in events.of("usage")] == [False]


def test_a_graph_streams_each_token_once_and_our_events_beside_them():
    graph = tool_loop(with_budget(ScriptedModel(script=[WORDS], limit=2_000), **SIZES))
    parts = list(graph.stream({"messages": history(20)}, config(), stream_mode=["messages", "custom"]))
    assert "".join(part[0].content for mode, part in parts if mode == "messages") == WORDS
    operations = [part["operation"] for mode, part in parts if mode == "custom"]
    assert operations == ["compaction", "context_meter", "usage"]


async def test_an_event_stream_shows_one_model_run():
    wrapped = with_budget(ScriptedModel(script=[WORDS]), **SIZES)
    events = [event async for event in wrapped.astream_events(history(20))]
    assert [event["event"] for event in events].count("on_chat_model_start") == 1
    assert (
        "".join(e["data"]["chunk"].content for e in events if e["event"] == "on_chat_model_stream") == WORDS
    )


@pytest.mark.filterwarnings("ignore:.*beta")
def test_a_version_3_event_stream_is_budgeted():
    model = ScriptedModel(script=[WORDS], limit=2_000)
    stream = with_budget(model, **SIZES).stream_events(history(20), version="v3")
    assert "".join(stream.text) == WORDS
    assert stream.output.usage_metadata["input_tokens"] == model.counts[0]
    assert count_stamped([stream.output]) == 1
