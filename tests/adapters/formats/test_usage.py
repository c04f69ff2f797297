import pytest
from langchain_core.messages import AIMessage

from langchain_context_budget.adapters.formats.usage import (
    read_openai_usage,
    read_usage,
    was_cut_off,
    window_exhausted,
)
from langchain_context_budget.core.request import Usage
from tests.support.wire import clients, replies
from tests.support.wire.loopback import event_stream

SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    {"type": "text", "text": "High at noon."},
]


@pytest.fixture
def reply(serve):
    return lambda client, body, **options: client(serve(lambda _: body).url, **options).invoke("hi")


@pytest.mark.parametrize(
    "by_lifetime", [None, {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 10}]
)
def test_anthropics_cached_tokens_are_counted_once(reply, by_lifetime):
    cache = {
        "cache_read_input_tokens": 150_000,
        "cache_creation_input_tokens": 40,
        "cache_creation": by_lifetime,
    }
    usage = read_usage(reply(clients.anthropic, replies.anthropic(3, **cache)))
    hour = 10 if by_lifetime else 0
    assert usage == Usage(150_043, 5, 150_000, 40, prompt_tokens=150_043, cache_write_1h_tokens=hour)


def test_bedrocks_cached_tokens_are_counted_once(reply):
    body = replies.bedrock(3, cacheReadInputTokens=150_000, cacheWriteInputTokens=40)
    assert read_usage(reply(clients.bedrock, body)) == Usage(150_043, 5, 150_000, 40, prompt_tokens=150_043)


@pytest.mark.parametrize("tier", ["default", "flex", "priority"])
def test_openais_details_are_found_on_every_tier(reply, tier):
    body = replies.chat(
        900, prompt_tokens_details={"cached_tokens": 800}, completion_tokens_details={"reasoning_tokens": 4}
    )
    expected = Usage(900, 5, cache_read_tokens=800, reasoning_tokens=4, prompt_tokens=900, service_tier=tier)
    assert read_usage(reply(clients.openai_chat, {**body, "service_tier": tier})) == expected
    assert read_openai_usage(body["usage"], tier) == expected


def test_deepseeks_own_name_for_cache_hits_is_read():
    usage = read_openai_usage({"prompt_tokens": 900, "completion_tokens": 5, "prompt_cache_hit_tokens": 640})
    assert usage.cache_read_tokens == 640


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_a_sum_over_server_tools_is_billed_but_is_not_the_requests_size(reply, version):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    grounded = replies.gemini(1000, toolUsePromptTokenCount=1500)
    grounded["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["tides"]}
    for client, body in [
        (clients.anthropic, replies.anthropic(2500, SEARCH)),
        (
            clients.openai_responses,
            replies.responses(2500, [search, replies.output_message("msg_1", "Noon.")]),
        ),
        (clients.gemini, grounded),
    ]:
        usage = read_usage(reply(client, body, output_version=version))
        assert (usage.input_tokens, usage.prompt_tokens) == (2500, None)


def test_the_first_iteration_is_the_size_of_the_request(reply):
    """The later ones include the tool's result, which is counted as part of the reply."""
    iterations = [
        {"type": "message", "input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 2},
        {"type": "message", "input_tokens": 1500, "output_tokens": 3},
    ]
    usage = read_usage(reply(clients.anthropic, replies.anthropic(2500, SEARCH, iterations=iterations)))
    assert (usage.input_tokens, usage.prompt_tokens) == (2500, 1000)


@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_a_call_to_the_users_own_tool_is_not_a_server_tool(reply, version):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "read", "arguments": "{}"}
    message = reply(clients.openai_responses, replies.responses(700, [call]), output_version=version)
    assert read_usage(message).prompt_tokens == 700


@pytest.mark.parametrize("tokens", [0, -5, 1.5, "12", True, None, 10**12])
def test_usage_that_is_not_a_sane_count_is_no_usage(tokens):
    message = AIMessage("hi").model_copy(
        update={"usage_metadata": {"input_tokens": tokens, "output_tokens": 0}}
    )
    assert read_usage(message) is None
    assert read_openai_usage({"prompt_tokens": tokens, "completion_tokens": 0}) is None


def test_output_with_no_input_is_no_usage():
    usage = {"input_tokens": 0, "output_tokens": 8, "total_tokens": 8}
    assert read_usage(AIMessage("hi", usage_metadata=usage)) is None


def test_a_reply_without_usage_has_none():
    assert read_usage(AIMessage("hi")) is None


def test_more_cached_tokens_than_input_are_not_believed():
    usage = read_openai_usage({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 99}})
    assert (usage.input_tokens, usage.cache_read_tokens) == (10, 0)


@pytest.mark.parametrize(
    ("reason", "expected"), [("model_context_window_exceeded", True), ("max_tokens", False)]
)
def test_a_reply_cut_off_by_the_window_is_told_from_one_cut_off_by_its_cap(reply, reason, expected):
    assert (
        window_exhausted(reply(clients.anthropic, {**replies.anthropic(9), "stop_reason": reason}))
        is expected
    )
    assert window_exhausted(reply(clients.bedrock, {**replies.bedrock(9), "stopReason": reason})) is expected


def chat_ending(reason):
    body = replies.chat(9) | {"system_fingerprint": "fp"}
    body["choices"][0]["finish_reason"] = reason
    return body


def gemini_ending(reason):
    body = replies.gemini(9)
    body["candidates"][0]["finishReason"] = reason
    return body


def responses_ending(reason):
    return replies.responses(9) | {"status": "incomplete", "incomplete_details": {"reason": reason}}


@pytest.mark.parametrize(
    ("client", "ending", "cut", "other"),
    [
        (clients.openai_chat, chat_ending, "length", "content_filter"),
        (clients.deepseek, chat_ending, "length", "stop"),
        (clients.openrouter, chat_ending, "length", "stop"),
        (clients.mistral, chat_ending, "length", "stop"),
        (clients.mistral, chat_ending, "model_length", "error"),
        (clients.openai_responses, responses_ending, "max_output_tokens", "content_filter"),
        (clients.gemini, gemini_ending, "MAX_TOKENS", "SAFETY"),
        (clients.anthropic, lambda r: replies.anthropic(9) | {"stop_reason": r}, "max_tokens", "pause_turn"),
        (clients.bedrock, lambda r: replies.bedrock(9) | {"stopReason": r}, "max_tokens", "end_turn"),
        (
            clients.bedrock,
            lambda r: replies.bedrock(9) | {"stopReason": r},
            "model_context_window_exceeded",
            "tool_use",
        ),
        (clients.ollama, lambda r: replies.ollama(9) | {"done_reason": r}, "length", "stop"),
    ],
)
def test_a_cut_off_reply_is_known_in_each_providers_words(reply, client, ending, cut, other):
    assert was_cut_off(reply(client, ending(cut)))
    assert not was_cut_off(reply(client, ending(other)))


def test_a_stream_that_gives_its_reason_twice_is_still_cut_off(reply):
    chunk = {"id": "1", "choices": [{"index": 0, "delta": {"role": "assistant"}, "finish_reason": "length"}]}
    assert was_cut_off(reply(clients.openai_chat, event_stream(chunk, chunk), streaming=True))


def test_a_reply_that_gives_no_reason_is_not_cut_off():
    assert not was_cut_off(AIMessage("", response_metadata={"stop_reason": 128009, "finish_reason": None}))
