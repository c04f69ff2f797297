"""Asks Ollama how long a prompt it takes without cutting it."""

from collections.abc import Callable, Mapping
from threading import Lock

from cachetools import TTLCache, cached

from langchain_context_budget.adapters.counting.server import Server, positive, within


# The answer is cached briefly, since Ollama reloads the model whenever a request asks for another length.
@cached(TTLCache(256, ttl=30), key=lambda url, model, *_: (url, model), lock=Lock())
def loaded_window(url: str, model: str, connect: Callable[[], Server], timeout: float) -> int | None:
    """None if the server is not Ollama, is down or has not loaded the model."""

    def ask(deadline: float) -> int | None:
        server = connect()
        for loaded in server.get(f"{server.root}/api/ps", deadline).get("models") or ():
            if isinstance(loaded, Mapping) and loaded.get("name") in (model, f"{model}:latest"):
                return positive(loaded, "context_length")
        return None

    try:
        return within(timeout, ask)
    except Exception:
        return None
