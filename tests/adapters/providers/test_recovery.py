"""What an agent does with each provider's refusals, limits and usage."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.adapters.formats.test_usage import SEARCH
from tests.support.agents import rig
from tests.support.conversations import calling, history, text
from tests.support.wire import clients, replies
from tests.support.wire.files import encoded, pdf, png
from tests.support.wire.refusals import OTHER_ERRORS, OVERFLOWS, vllm_at_least

REPLIES = {
    clients.anthropic: replies.anthropic,
    clients.bedrock: replies.bedrock,
    clients.gemini: replies.gemini,
    clients.ollama: replies.ollama,
    clients.openai_responses: replies.responses,
}
LARGE = {"window": 100_000, "response_buffer": 200}


def size(request):
    return len(json.dumps(request.body)) // 4


def limited(limit, refusal, reply=replies.chat):
    return lambda request: refusal if size(request) > limit else reply(size(request))


@pytest.mark.parametrize("name", OVERFLOWS)
@pytest.mark.slow
def test_an_agent_recovers_from_each_refusal_with_a_smaller_request(serve, name):
    client, refusal, expected = OVERFLOWS[name]
    server = serve(limited(4_000, refusal, REPLIES.get(client, replies.chat)))
    agent = rig(model=client(server.url), **LARGE)
    assert agent.run(history(14))[-1].text == "Done."
    # A request for notes may come in between, and Ollama is also asked what it has loaded.
    chats = [sent for sent in server.received if sent.body]
    sizes = [size(sent) for sent in chats if "[Automatic request" not in json.dumps(sent.body)]
    assert sizes == sorted(set(sizes), reverse=True)
    assert len(agent.events.of("overflow_retry")) == len(sizes) - 1 >= 1
    assert agent.events.of("overflow_retry")[0].reported_limit == (expected.window or expected.input_limit)


@pytest.mark.parametrize("name", OTHER_ERRORS)
@pytest.mark.slow
def test_throttling_reaches_the_caller_and_trims_nothing(serve, name):
    client, answer = OTHER_ERRORS[name]
    server = serve(answer)
    agent = rig(model=client(server.url), **LARGE)
    with pytest.raises(Exception, match=r"(?i)token|too l|key|bound") as caught:
        agent.run(history(14))
    assert "context_budget" not in type(caught.value).__module__
    assert len(server.received) == 1
    assert [event.operation for event in agent.events] == ["context_meter"]


def test_a_lower_bound_is_not_taken_for_the_size_of_the_request(serve):
    """This server's tokens are half the size of ours, so it is over by far more than it says."""

    def dense(request):
        return vllm_at_least(8_000, 200) if 2 * size(request) > 7_800 else replies.chat(2 * size(request))

    agent = rig(model=clients.openai_chat(serve(dense).url, max_tokens=200), **LARGE)
    assert agent.run(history(40))[-1].text == "Done."
    assert 1 <= len(agent.events.of("overflow_retry")) <= 3


def test_an_input_limit_is_learnt_apart_from_the_window_and_kept(serve):
    server = serve(limited(4_000, OVERFLOWS["openai input limit"][1]))
    agent = rig(model=clients.openai_chat(server.url), window=10_000, response_buffer=3_000)
    stored = agent.run(history(14))
    agent.run([*stored, HumanMessage(text(1_500))])
    assert len(agent.events.of("overflow_retry")) == 1
    assert [event.budget for event in agent.events.of("context_meter")] == [7_000, 4_000, 4_000]


def test_a_profiles_input_limit_caps_a_larger_window(serve):
    model = clients.openai_chat(serve(lambda request: replies.chat(size(request))).url, "gpt-5.1")
    agent = rig(model=model, window=400_000, response_buffer=1_000)
    agent.run()
    assert agent.events.of("context_meter")[0].budget == 272_000


def test_a_local_servers_window_beats_the_profile_of_its_name(serve):
    routes = {
        "/props": {"default_generation_settings": {"n_ctx": 2_048}},
        "/v1/chat/completions": replies.chat(200),
    }
    agent = rig(model=clients.openai_chat(serve(routes).url, "gpt-4o"), window=None)
    agent.run()
    assert agent.events.of("context_meter")[0].budget == 1_848


def test_an_unknown_window_is_an_error_and_nothing_is_sent(serve):
    server = serve({})
    with pytest.raises(ValueError, match="CONTEXT_BUDGET_WINDOW"):
        rig(model=clients.openai_chat(server.url, "in-house"), window=None).run()
    assert server.paths == ["/props", "/v1/models"]


def test_large_files_are_metered_by_pages_and_pixels_and_sent_whole(serve):
    """As text, these 6 MB of base64 would be several times the window."""
    document = {"type": "file", "mime_type": "application/pdf", "base64": encoded(pdf(20, padding=750_000))}
    page = {"type": "image", "mime_type": "image/png", "base64": encoded(png(448, 448, noisy=True))}
    server = serve(lambda _: replies.anthropic(105_000))
    agent = rig(model=clients.anthropic(server.url), window=200_000)
    agent.run(
        [
            HumanMessage(["Compare these.", document]),
            calling(1),
            ToolMessage([page] * 20, tool_call_id="call_1"),
        ]
    )
    assert agent.events.of("context_meter")[0].total == pytest.approx(20 * 4_950 + 20 * 256, rel=0.05)
    assert agent.events.of("compaction") == []
    sent = json.dumps(server.received[0].body)
    assert (sent.count(document["base64"]), sent.count(page["base64"])) == (1, 20)


@pytest.mark.parametrize("itemised", [False, True])
def test_a_sum_over_server_tools_is_billed_and_starts_no_compaction(serve, itemised):
    def searching(request):
        turn = {"type": "message", "input_tokens": size(request), "output_tokens": 2}
        return replies.anthropic(2 * size(request), SEARCH, iterations=[turn, turn] if itemised else None)

    server = serve(searching)
    agent = rig(model=clients.anthropic(server.url), window=6_000)
    stored = history(10)
    for _ in range(4):
        stored = [*agent.run(stored), HumanMessage("And tomorrow?")]
    sizes = list(map(size, server.received))
    assert [event.input_tokens for event in agent.events.of("usage")] == [2 * tokens for tokens in sizes]
    assert agent.events.of("context_meter")[-1].total == pytest.approx(
        sizes[-1], rel=0.05 if itemised else 0.3
    )
    assert agent.events.of("compaction") == []


def test_cached_tokens_fill_the_window_once(serve):
    server = serve(lambda request: replies.anthropic(3, cache_read_input_tokens=size(request) - 3))
    agent = rig(model=clients.anthropic(server.url), **LARGE)
    agent.run([*agent.run(history(10)), HumanMessage("Thanks.")])
    first, second = map(size, server.received)
    assert (agent.events.of("usage")[0].input_tokens, agent.events.of("usage")[0].cache_read_tokens) == (
        first,
        first - 3,
    )
    assert agent.events.of("context_meter")[1].total == pytest.approx(second, rel=0.02)


def test_ollamas_silent_truncation_is_a_warning_and_teaches_nothing(serve):
    server = serve(lambda _: replies.ollama(2_050))
    agent = rig(model=clients.ollama(server.url), **LARGE)
    stored = [HumanMessage(text(8_000))]
    for n in range(4):
        stored = [*agent.run(stored), HumanMessage(text(100, n))]
    assert [event.warning for event in agent.events.of("usage")] == ["truncated_input"] * 4
    assert min(event.total for event in agent.events.of("context_meter")) > 9_000


def test_ollamas_num_ctx_is_the_window_so_that_it_never_has_to_truncate(serve):
    server = serve(lambda request: replies.ollama(size(request)))
    rig(model=clients.ollama(server.url, num_ctx=4_096), window=None).run(
        [*history(30), AIMessage("So."), "Go on."]
    )
    assert size(server.received[0]) < 4_096


def test_a_reply_that_ran_into_the_window_is_flagged(serve):
    answer = {**replies.anthropic(200), "stop_reason": "model_context_window_exceeded"}
    agent = rig(model=clients.anthropic(serve(lambda _: answer).url))
    agent.run()
    assert agent.events.of("usage")[0].warning == "window_exhausted"
