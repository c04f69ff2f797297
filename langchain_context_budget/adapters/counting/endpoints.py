"""The ways to have a server count a payload. Each returns None if the answer is not of its kind."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from langchain_context_budget.adapters.counting.server import Server, is_vendor, positive
from langchain_context_budget.adapters.formats.usage import read_openai_usage
from langchain_context_budget.core.request import Usage

Body = Mapping[str, Any]
Endpoint = Callable[[Server, Body, float], int | None]

# The vendors' counting endpoints refuse a field that they do not know.
_RESPONSES_FIELDS = (
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"),
    *("conversation", "previous_response_id", "personality", "truncation"),
)
_ANTHROPIC_FIELDS = (
    *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "cache_control"),
    *("context_management", "mcp_servers"),
)
# What a completion made only for its usage must not do: run long, be stored, or be answered twice.
_NOT_FOR_A_COUNT = {
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens", "n_predict"),
    *("n", "store", "metadata", "background"),
}


def endpoints_for(server: Server, body: Body, *, anthropic: bool) -> tuple[Endpoint, ...]:
    """What could count this payload, the free ways first."""
    if anthropic:
        return (_anthropic,)
    if "input" in body:
        # A response made inside a stored conversation would become part of it.
        return (_responses,) if body.get("conversation") else (_responses, _smallest_response)
    if is_vendor(server.base_url):
        return _COMPLETIONS
    # A rendered template holds a marker where each image is, so tokenizing it would miss their cost.
    return (_llama_cpp, _vllm, *(() if _has_media(body) else (_llama_cpp_template,)), *_COMPLETIONS)


def _anthropic(server: Server, body: Body, deadline: float) -> int | None:
    answer = server.post("/v1/messages/count_tokens", _only(_ANTHROPIC_FIELDS, body), deadline)
    return positive(answer, "input_tokens")


def _responses(server: Server, body: Body, deadline: float) -> int | None:
    answer = server.post("/responses/input_tokens", _only(_RESPONSES_FIELDS, body), deadline)
    return positive(answer, "input_tokens")


def _llama_cpp(server: Server, body: Body, deadline: float) -> int | None:
    return positive(server.post("/chat/completions/input_tokens", body, deadline), "input_tokens")


def _vllm(server: Server, body: Body, deadline: float) -> int | None:
    # llama.cpp has a /tokenize too, which answers this body with an empty list and no count.
    return positive(server.post(f"{server.root}/tokenize", body, deadline), "count")


def _llama_cpp_template(server: Server, body: Body, deadline: float) -> int | None:
    prompt = server.post(f"{server.root}/apply-template", body, deadline).get("prompt")
    if not isinstance(prompt, str):
        return None
    text = {"model": body.get("model"), "content": prompt, "add_special": True}
    tokens = server.post(f"{server.root}/tokenize", text, deadline).get("tokens")
    return len(tokens) if isinstance(tokens, list) and tokens else None


def _smallest_completion(cap: Body, server: Server, body: Body, deadline: float) -> int | None:
    def send() -> Usage | None:
        answer = server.post("/chat/completions", {**_uncapped(body), **cap}, deadline)
        return read_openai_usage(answer.get("usage") or {}, answer.get("service_tier"))

    return _paid(server, send)


def _smallest_response(server: Server, body: Body, deadline: float) -> int | None:
    def send() -> Usage | None:
        smallest = {**_uncapped(body), "max_output_tokens": 16, "store": False}
        usage = server.post("/responses", smallest, deadline).get("usage")
        read, cached = (
            positive(usage, "input_tokens"),
            positive(usage, "input_tokens_details", "cached_tokens"),
        )
        return Usage(read, positive(usage, "output_tokens") or 0, cached or 0) if read else None

    return _paid(server, send)


def _paid(server: Server, send: Callable[[], Usage | None]) -> int | None:
    usage = server.pay(send) if server.pay else send()
    return usage.input_tokens if usage else None


# DeepSeek ignores the newer name and would write a whole reply. OpenAI's reasoning models refuse the
# older one, and some of them a cap below 16.
_COMPLETIONS: tuple[Endpoint, ...] = (
    partial(_smallest_completion, {"max_tokens": 1}),
    partial(_smallest_completion, {"max_completion_tokens": 16}),
)


def _only(names: tuple[str, ...], body: Body) -> Body:
    return {name: body[name] for name in names if name in body}


def _uncapped(body: Body) -> Body:
    return {name: value for name, value in body.items() if name not in _NOT_FOR_A_COUNT}


def _has_media(body: Body) -> bool:
    contents = (message.get("content") for message in body.get("messages", ()))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, Mapping) and part.get("type") != "text" for part in parts)
