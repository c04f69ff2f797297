import openai
import pytest

from langchain_context_budget import ConfigurationError
from langchain_context_budget.adapters.counting.server import server_for
from langchain_context_budget.adapters.counting.window import served_window
from langchain_context_budget.adapters.models.targets import target_for
from langchain_context_budget.settings.settings import Settings
from tests.support.wire import clients
from tests.support.wire.loopback import Answer

LLAMA_CPP = {"/props": {"default_generation_settings": {"n_ctx": 2048}}}
VLLM = {
    "/v1/models": {
        "data": [
            {"id": "other", "max_model_len": 99_000},
            {"id": "base", "max_model_len": 8192},
            {"id": "adapter", "max_model_len": None, "parent": "base"},
        ]
    }
}


def window(server, client=clients.openai_chat, model="base", **settings):
    return target_for(client(server.url, model), {}, Settings(mode="observe", **settings)).served_window()


@pytest.mark.parametrize("client", [clients.openai_chat, clients.anthropic])
@pytest.mark.parametrize(
    ("routes", "model", "expected"),
    [
        (LLAMA_CPP, "base", 2048),
        (VLLM, "base", 8192),
        (VLLM, "adapter", 8192),
        (VLLM, "unlisted", None),
        ({**VLLM, "/props": Answer(403)}, "base", 8192),
        ({"/props": Answer(headers={"Content-Type": "text/html"}, chunks=[b"<html>"])}, "base", None),
        ({"/props": {"default_generation_settings": {"n_ctx": 0}}, "/v1/models": {"data": 7}}, "base", None),
        ({}, "base", None),
    ],
)
def test_a_server_is_asked_for_its_window_once(serve, client, routes, model, expected):
    server = serve(routes)
    assert window(server, client, model) == expected
    server.received.clear()
    assert window(server, client, model) == expected
    assert server.received == []


@pytest.mark.parametrize("status", [401, 429, 503])
def test_an_outage_is_not_remembered(serve, status):
    server = serve(Answer(status, {"error": {"message": "Loading model"}}))
    assert window(server) is None
    server.respond = LLAMA_CPP
    assert window(server) == 2048


def test_a_server_that_hangs_does_not_delay_the_next_call_too(serve):
    server = serve({})
    server.respond = server.hang
    assert [window(server, counter_timeout=0.3) for _ in range(3)] == [None] * 3
    assert len(server.received) <= 1


@pytest.mark.parametrize("cause", ["HTTP 503", "timed out"])
def test_a_window_that_is_needed_is_asked_for_again_as_soon_as_the_model_has_loaded(serve, cause):
    server = serve({})
    server.respond = server.hang if cause == "timed out" else Answer(503, {"error": {"message": "Loading"}})
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="fake-key")

    def ask(timeout):
        return served_window(
            server.url, "loading", lambda: server_for(client, None, {}), timeout, needed=True
        )

    with pytest.raises(ConfigurationError, match=cause):
        ask(1)
    server.respond = {"/props": {"default_generation_settings": {"n_ctx": 8_192}}}
    assert ask(5) == 8_192
