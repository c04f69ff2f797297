"""A server can refuse a request after it has opened the stream."""

import pytest
from langchain_core.messages import convert_to_openai_messages
from openai import OpenAI

from langchain_context_budget import ContextBudget, with_budget
from tests.adapters.providers.test_recovery import LARGE, size
from tests.support.agents import Events
from tests.support.conversations import history
from tests.support.wire import clients, replies, streams, ways
from tests.support.wire.loopback import event_stream
from tests.support.wire.refusals import CODE, NO_NUMBERS

ERROR = {"code": CODE, "message": NO_NUMBERS}
CREATED = streams.responses_opening(replies.responses(1))
FAILED = {"type": "response.failed", "response": CREATED["response"] | {"status": "failed", "error": ERROR}}
TOO_LONG = {"type": "invalid_request_error", "message": "prompt is too long"}


def delta(content):
    return {"id": "1", "choices": [{"index": 0, "delta": {"role": "assistant", "content": content}}]}


RESPONSES = clients.openai_responses, streams.responses(replies.responses(3_000))
CHAT = clients.openai_chat, streams.chat(replies.chat(3_000))
REFUSALS = {
    "responses, nested": (*RESPONSES, event_stream(CREATED, {"type": "error", "error": ERROR})),
    "responses, flat": (*RESPONSES, event_stream(CREATED, {"type": "error", **ERROR})),
    "responses, failed": (*RESPONSES, event_stream(CREATED, FAILED)),
    "chat": (*CHAT, event_stream(delta(""), {"error": ERROR})),
    "anthropic": (
        clients.anthropic,
        streams.anthropic(replies.anthropic(3_000)),
        event_stream(streams.anthropic_opening(replies.anthropic(1)), {"type": "error", "error": TOO_LONG}),
    ),
    "bedrock": (
        clients.bedrock,
        streams.bedrock(replies.bedrock(3_000)),
        streams.bedrock_events(
            messageStart={"role": "assistant"}, validationException={"message": "Input is too long."}
        ),
    ),
}


@pytest.mark.parametrize("way", [ways.stream, ways.astream, ways.stream_agent])
@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_after_the_opening_is_answered_with_a_smaller_request(serve, name, way):
    client, answer, refusal = REFUSALS[name]
    server, events = serve(lambda request: refusal if size(request) > 4_000 else answer), Events()
    assert way(client(server.url), history(14), on_event=events, policy="oldest_first", **LARGE) == "Done."
    assert events.of("overflow_retry")


def test_a_plain_loop_sees_only_the_stream_that_was_answered(serve):
    _, answer, refusal = REFUSALS["chat"]
    server = serve(lambda request: refusal if size(request) > 4_000 else answer)
    loop = ContextBudget(
        OpenAI(base_url=f"{server.url}/v1", api_key="fake-key"), policy="oldest_first", **LARGE
    )
    chunks = loop.create(model="gpt-4o", messages=convert_to_openai_messages(history(14)), stream=True)
    assert [choice.delta.content for chunk in chunks for choice in chunk.choices] == ["Done.", None]


def test_nothing_is_resent_once_the_caller_has_seen_text(serve):
    server = serve({"/v1/chat/completions": event_stream(delta("Half"), {"error": ERROR})})
    chunks = with_budget(clients.openai_chat(server.url), **LARGE).stream(history(14))
    assert next(chunks).text == "Half"
    with pytest.raises(Exception, match="exceeds the context window"):
        next(chunks)
    assert len(server.bodies("/v1/chat/completions")) == 1
