"""Clients and servers at their defaults, where the server's limits are not the ones that we would assume."""

import json

import pytest
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from openai import OpenAI

from langchain_context_budget import BudgetExceededError, ConfigurationError, ContextBudget, with_budget
from tests.support.agents import Events, rig
from tests.support.conversations import history, text
from tests.support.models import ScriptedModel
from tests.support.wire import clients, replies, streams, ways
from tests.support.wire.loopback import Answer, event_stream

CHAT = "/v1/chat/completions"
PLAIN = {"response_buffer": None, "policy": "excerpts"}
both = pytest.mark.parametrize("sync", [True, False])


def size(body):
    return len(json.dumps(body)) // 4


def reading(page):
    function = {"name": "read", "arguments": json.dumps({"page": page, "words": 300})}
    return {"content": None, "tool_calls": [{"id": f"call_{page}", "type": "function", "function": function}]}


async def run(agent, sync, messages=("Go.",)):
    task = {"messages": [*messages]}
    return (agent.agent.invoke(task) if sync else await agent.agent.ainvoke(task))["messages"]


def answering(body, reply):
    if not body.get("stream"):
        return reply
    answer = streams.chat(reply)
    answer.chunks = answer.chunks if body.get("stream_options") else answer.chunks[:-1]
    return answer


@pytest.mark.parametrize("way", [ways.stream_agent, ways.stream, ways.astream])
@pytest.mark.parametrize("configurable", [False, True])
def test_a_stream_is_asked_for_its_usage(serve, way, configurable):
    server, events = serve(lambda request: answering(request.body, replies.chat(77))), Events()
    model = clients.openai_chat(server.url)
    if configurable:
        access = {"base_url": f"{server.url}/v1", "api_key": "none", "configurable_fields": ["model"]}
        model = init_chat_model("openai:gpt-4o", **access)
    assert way(model, ["Hi"], window=2_000, on_event=events) == "Done."
    assert (events[-1].reported, events[-1].input_tokens) == (True, 77)


@pytest.mark.parametrize("way", [ways.stream_agent, ways.stream, ways.astream])
def test_usage_that_every_chunk_repeats_is_billed_once(serve, way):
    def chunk(n):
        usage = {"prompt_tokens": 12, "completion_tokens": n, "total_tokens": 12 + n}
        return {
            "id": "1",
            "choices": [{"index": 0, "delta": {"role": "assistant", "content": "a"}}],
            "usage": usage,
        }

    server, events = serve(event_stream(*map(chunk, (1, 2, 3)))), Events()
    assert way(clients.openai_chat(server.url), ["Hi"], window=2_000, on_event=events) == "aaa"
    assert [(event.input_tokens, event.output_tokens) for event in events.of("usage")] == [(12, 3)]


def test_a_plain_loop_is_not_handed_the_chunk_of_usage_that_it_did_not_ask_for(serve):
    url = serve(lambda request: answering(request.body, replies.chat(77))).url
    budget = ContextBudget(OpenAI(base_url=url, api_key="none"), window=2_000, on_event=(events := Events()))
    chunks = budget.create(model="m", messages=[{"role": "user", "content": "Hi"}], stream=True)
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["Done.", None]
    assert events[-1].input_tokens == 77


@pytest.mark.parametrize("way", [ways.stream_agent, ways.astream])
def test_a_server_that_refuses_stream_options_is_asked_once(serve, way):
    refusal = Answer(400, {"error": {"message": "Unrecognized request argument supplied: stream_options"}})
    server = serve(lambda r: refusal if "stream_options" in r.body else answering(r.body, replies.chat(77)))
    assert [way(clients.openai_chat(server.url), ["Hi"], window=2_000) for _ in range(2)] == ["Done."] * 2
    assert ["stream_options" in body for body in server.bodies(CHAT)] == [True, False, False]


@pytest.mark.parametrize(("num_ctx", "sent", "budget"), [(None, 8_000, 7_200), (2_000, 2_000, 1_800)])
def test_ollama_is_told_the_window_unless_it_has_one(serve, num_ctx, sent, budget):
    server, events = serve(lambda _: replies.ollama(9)), Events()
    model = clients.ollama(server.url, num_ctx=num_ctx)
    ways.invoke(model, ["Hi"], window=8_000, on_event=events)
    assert (server.bodies("/api/chat")[0]["options"]["num_ctx"], events[0].budget) == (sent, budget)
    assert model.num_ctx == num_ctx


@pytest.fixture
def cutting(serve):
    """Ollama with 2,000 tokens loaded, whatever a request asks for."""
    return serve(
        {
            "/api/chat": lambda r: replies.ollama(min(size(r.body), 2_000)),
            CHAT: lambda r: answering(r.body, replies.chat(min(size(r.body), 2_000))),
            "/api/ps": {"models": [{"name": "qwen3:latest", "context_length": 2_000}]},
        }
    )


@both
@pytest.mark.parametrize("client", [clients.ollama, clients.openai_chat])
async def test_a_reply_to_a_prompt_that_ollama_cut_is_asked_for_again(cutting, client, sync):
    agent = rig(model=client(cutting.url, "qwen3"), window=32_000, **PLAIN)
    await run(agent, sync, [*await run(agent, sync, history(20)), "And now?"])
    sizes = [size(request.body) for request in cutting.received if request.body]
    assert [tokens > 2_200 for tokens in sizes] == [True, False, False]
    assert [event.purpose for event in agent.events.of("usage")] == ["discarded", "reply", "reply"]


@pytest.mark.parametrize("way", [ways.stream, ways.astream])
def test_a_stream_whose_prompt_was_cut_ends_in_an_error(cutting, way):
    with pytest.raises(BudgetExceededError, match=r"cut the prompt to the 2,000 .*CONTEXT_BUDGET_WINDOW"):
        way(clients.openai_chat(cutting.url, "qwen3"), history(20), window=32_000)


@pytest.fixture
def reasoner(serve):
    """A server of 6,000 tokens, whose model thinks for this long and reads this many pages."""

    def start(thinks, pages=0):
        def answer(request):
            read, done = size(request.body), len(server.bodies(CHAT)) - len(server.starved)
            wrote = min(thinks, 6_000 - read, request.body.get("max_completion_tokens", 6_000))
            message = {"content": ""} if wrote < thinks else reading(done) if done <= pages else None
            reply = replies.chat(read, message, completion_tokens=wrote, total_tokens=read + wrote)
            if wrote < thinks:
                server.starved.append(read)
                reply["choices"][0]["finish_reason"] = "length"
            return answering(request.body, reply)

        server = serve({CHAT: answer})
        server.starved = []
        return server

    return start


@both
async def test_a_model_that_reasons_gets_the_room_that_it_was_seen_to_need(reasoner, sync):
    server = reasoner(1_500, pages=14)
    agent = rig(model=clients.openai_chat(server.url, "qwen3"), window=6_000, **PLAIN)
    assert (await run(agent, sync))[-1].text == "Done."
    assert agent.events.of("compaction") and not server.starved


@both
@pytest.mark.parametrize("buffer", [None, 200])
async def test_an_empty_reply_that_lacked_room_is_billed_and_asked_for_again(reasoner, sync, buffer):
    server = reasoner(3_000)
    model = clients.openai_chat(server.url, "qwen3")
    agent = rig(model=model, window=6_000, policy="excerpts", response_buffer=buffer)
    assert (await run(agent, sync, history(12)))[-1].text == "Done."
    assert [event.purpose for event in agent.events.of("usage")] == ["discarded", "reply"]
    assert agent.events[-1].run_input_tokens == sum(map(size, server.bodies(CHAT)))


@pytest.mark.parametrize("way", ways.WAYS)
def test_a_model_that_no_room_is_enough_for_ends_the_run_in_an_error(reasoner, way):
    model, events = clients.openai_chat(reasoner(9_000).url, "qwen3"), Events()
    with pytest.raises(BudgetExceededError, match="gave no answer"):
        way(model, ["Hi"], window=6_000, on_event=events)
    assert [event.operation for event in events] == ["context_meter", "usage", "refusal"]


def test_a_reply_that_the_users_own_cap_ended_is_passed_on(reasoner):
    server = reasoner(2_000)
    assert ways.invoke(clients.openai_chat(server.url, max_tokens=500), history(13), window=6_000) == ""
    assert len(server.starved) == 1


@both
async def test_a_compaction_starts_a_new_chain_of_responses(serve, sync):
    chains = {None: []}

    def answer(request):
        items, n = [*chains[request.body.get("previous_response_id")], *request.body["input"]], len(chains)
        call = {"type": "function_call", "call_id": f"call_{n}", **reading(n)["tool_calls"][0]["function"]}
        reply = replies.responses(
            size(items) + 200, [call | {"id": f"fc_{n}"}] if n < 14 else None, f"resp_{n}"
        )
        chains[reply["id"]] = [*items, *reply["output"]]
        return reply

    server = serve({"/v1/responses": answer})
    agent = rig(model=clients.openai_chat(server.url, use_previous_response_id=True), window=4_000, **PLAIN)
    await run(agent, sync)
    starts = [
        n for n, body in enumerate(server.bodies("/v1/responses"), 1) if "previous_response_id" not in body
    ]
    assert starts[1:] == [event.step for event in agent.events.of("compaction")] != []
    assert max(event.input_tokens for event in agent.events.of("usage")) <= 3_600


def test_a_model_with_a_smaller_window_than_the_setting_keeps_room_for_its_reply():
    agent = rig(
        model=ScriptedModel(profile={"max_input_tokens": 3_000}, max_tokens=800), window=9_000, **PLAIN
    )
    agent.run()
    assert agent.events[0].budget == 2_200


@pytest.mark.parametrize("way", [ways.invoke, ways.ainvoke])
@pytest.mark.parametrize("window", [None, 4_000])
def test_a_clients_default_cap_is_lowered_to_what_the_window_leaves(serve, way, window):
    card = {"data": [{"id": "qwen3", "max_model_len": 4_000}]}
    server = serve({"/v1/models": card, "/v1/messages": lambda r: replies.anthropic(size(r.body))})
    model = ChatAnthropic(model="qwen3", base_url=server.url, api_key="none", max_retries=0)
    way(model, [text(900)], window=window)
    [body] = server.bodies("/v1/messages")
    assert 3_000 < size(body) + body["max_tokens"] <= 4_000 < model.max_tokens


@pytest.mark.parametrize("cause", ["HTTP 503", "timed out"])
def test_a_server_that_is_loading_says_so_and_is_asked_again(serve, cause):
    server = serve(Answer(503, {"error": {"message": "Loading model"}}))
    server.respond = server.hang if cause == "timed out" else server.respond
    model = with_budget(clients.openai_chat(server.url, "qwen3"), counter_timeout=1)
    with pytest.raises(ConfigurationError, match=f"{cause}.*still loading"):
        model.invoke("Hi")
    server.respond = {"/props": {"default_generation_settings": {"n_ctx": 2_048}}, CHAT: replies.chat(9)}
    assert model.invoke("Hi").text == "Done."
