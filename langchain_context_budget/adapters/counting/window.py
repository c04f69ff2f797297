"""Asks llama.cpp or vLLM for the window that it serves."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock
from typing import Any

from cachetools import LRUCache

from langchain_context_budget.adapters.counting.server import Server, positive, timed_out, within
from langchain_context_budget.core.errors import ConfigurationError, env_name

# A server can be restarted with another window.
_ANSWER_SECONDS = 600
# A server that hangs must not delay every call. One that refuses connections costs nothing to ask again.
_SILENCE_SECONDS = 30
_NO_SUCH_PATH = {*range(300, 401), 404, 405, 410, 422, 501}
_NOT_ALLOWED = {401, 403}

_windows: LRUCache[tuple[str, str, bool], tuple[int | None, float]] = LRUCache(256)
_lock = Lock()


def served_window(
    url: str, model: str, connect: Callable[[], Server], timeout: float, needed: bool = False
) -> int | None:
    """The window in tokens, or None if the server does not say. During an outage, its last answer.

    If the window is `needed`, an outage before any answer is an error, and the next call asks again.
    """
    with _lock:
        window, expires = _windows.get((url, model, needed), (None, 0))
    if time.monotonic() < expires:
        return window
    try:
        window, keep = within(timeout, partial(_discover, connect, model)), _ANSWER_SECONDS
    except Exception as error:
        if needed and not window:
            raise _no_answer(model, error) from None
        if not timed_out(error):
            return window
        keep = _SILENCE_SECONDS
    with _lock:
        _windows[url, model, needed] = window, time.monotonic() + keep
    return window


def _no_answer(model: str, error: Exception) -> ConfigurationError:
    status = getattr(error, "status_code", None)
    cause = "timed out" if timed_out(error) else f"HTTP {status}" if status else type(error).__name__
    return ConfigurationError(
        f"The server did not give the context window of {model!r} ({cause}). If it is still loading the "
        f"model, try again. Otherwise check its URL and key, pass window= or set {env_name('window')}."
    )


def _discover(connect: Callable[[], Server], model: str, deadline: float) -> int | None:
    server = connect()
    # A gateway may forbid any path that it does not know. If the key is at fault, the next request says so.
    props = _get(server, "/props", deadline, _NO_SUCH_PATH | _NOT_ALLOWED, model=model)
    if window := positive(props, "default_generation_settings", "n_ctx"):
        return window
    listed = _get(server, "/v1/models", deadline, _NO_SUCH_PATH).get("data")
    if not isinstance(listed, list):
        return None
    cards = {str(card.get("id")): card for card in listed if isinstance(card, Mapping)}
    card = cards.get(model, {})
    # vLLM lists a LoRA adapter without a length, under its base model.
    return positive(card, "max_model_len") or positive(cards.get(str(card.get("parent"))), "max_model_len")


def _get(server: Server, path: str, deadline: float, absent: set[int], **query: str) -> Mapping[str, Any]:
    try:
        return server.get(server.root + path, deadline, **query)
    except Exception as error:
        if getattr(error, "status_code", None) in absent:
            return {}
        raise
