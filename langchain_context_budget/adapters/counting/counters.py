"""Exact counts from a server."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from cachetools import TTLCache

from langchain_context_budget.adapters.counting.endpoints import Body, Endpoint, endpoints_for
from langchain_context_budget.adapters.counting.payloads import chat_payload, model_payload
from langchain_context_budget.adapters.counting.server import (
    CountingError,
    CountingTimeoutError,
    Pay,
    Server,
    server_for,
    timed_out,
    within,
)
from langchain_context_budget.adapters.private_api import anthropic_client
from langchain_context_budget.adapters.providers.overflow import read_overflow
from langchain_context_budget.core.request import Request

if TYPE_CHECKING:
    import openai

# Gateways answer a path that they lack with nearly anything in this range.
_NO_SUCH_ENDPOINT = {*range(300, 408), 410, 415, 422, 501}

# The remembered endpoint expires, so that we stop paying for completions once a server can count for free.
_working: TTLCache[tuple[str, str, tuple[Endpoint, ...]], Endpoint] = TTLCache(256, ttl=3600)
_lock = Lock()


def client_counter(client: "openai.OpenAI", model: str, timeout: float) -> Callable[[Request], int]:
    """Counts requests at this client's server, or raises `CountingError` within `timeout` seconds."""
    return partial(count_for_client, client, {"model": model}, None, timeout)


def count_for_client(
    client: Any,
    keywords: Mapping[str, Any],
    url: str | None,
    timeout: float,
    request: Request,
    pay: Pay | None = None,
) -> int:
    """For a Chat Completions call with these keywords. With a `url`, the client may be None."""

    def count(deadline: float) -> int:
        body = chat_payload(keywords, request)
        return _count(replace(server_for(client, url, keywords), pay=pay), body, deadline)

    return _count_within(timeout, count)


def count_for_openai_model(
    model: Any,
    client: Any,
    keywords: Mapping[str, Any],
    url: str | None,
    timeout: float,
    request: Request,
    pay: Pay | None = None,
) -> int:
    def count(deadline: float) -> int:
        server = server_for(client, url, {**model.model_kwargs, **keywords})
        return _count(replace(server, pay=pay), model_payload(model, keywords, request), deadline)

    return _count_within(timeout, count)


def count_for_anthropic_model(
    model: Any, keywords: Mapping[str, Any], timeout: float, request: Request, pay: Pay | None = None
) -> int:
    """Anthropic's counting endpoint is free, so `pay` is not called."""

    def count(deadline: float) -> int:
        server = server_for(anthropic_client(model), None, {**model.model_kwargs, **keywords})
        body = model_payload(model, keywords, request)
        if betas := body.get("betas"):
            server = replace(server, headers={"anthropic-beta": ",".join(betas), **server.headers})
        return _count(server, body, deadline, anthropic=True)

    return _count_within(timeout, count)


def _count(server: Server, body: Body, deadline: float, *, anthropic: bool = False) -> int:
    endpoints = endpoints_for(server, body, anthropic=anthropic)
    key = server.base_url, str(body.get("model")), endpoints
    with _lock:
        known = _working.get(key)
    last = "an answer without a count"
    for endpoint in sorted(endpoints, key=lambda candidate: candidate is not known):
        try:
            tokens = endpoint(server, body, deadline)
        except Exception as error:
            tokens = _count_in_overflow(error)
            if tokens is None:
                if getattr(error, "status_code", None) not in _NO_SUCH_ENDPOINT:
                    raise
                last = _cause(error)
        if tokens:
            if endpoint is not known:
                with _lock:
                    _working[key] = endpoint
            return tokens
    raise CountingError(
        f"No way of counting worked at this server; the last gave {last}. "
        "Check the base URL, the model's name and the key."
    )


def _count_in_overflow(error: Exception) -> int | None:
    """A completion for a request beyond the window is refused, but the error often gives its size."""
    overflow = read_overflow(error)
    if overflow is None:
        return None
    if overflow.prompt_tokens is None or overflow.prompt_is_lower_bound:
        raise CountingError(
            "The server has no counting endpoint that takes this request, and refused it as too large "
            "without giving its size. Count a smaller one."
        )
    return overflow.prompt_tokens


def _count_within(timeout: float, count: Callable[[float], int]) -> int:
    try:
        return within(timeout, count)
    except CountingError as error:
        problem = CountingError(str(error))
    except Exception as error:
        if timed_out(error):
            problem = CountingTimeoutError(
                f"The server gave no count within {timeout:g} seconds. Raise CONTEXT_BUDGET_COUNTER_TIMEOUT."
            )
        else:
            problem = CountingError(
                f"Counting failed with {_cause(error)}. Check the base URL and that the server is up."
            )
    # Raised out here so that no traceback carries the server's text.
    raise problem


def _cause(error: Exception) -> str:
    status = getattr(error, "status_code", None)
    return f"HTTP {status}" if status else type(error).__name__
