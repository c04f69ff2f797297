"""Calls a model on a policy's behalf, out of sight of the user's stream."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager, Callbacks
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config

from langchain_context_budget.adapters.private_api import feeds_a_stream


def ask(model: Any, messages: Sequence[BaseMessage]) -> AIMessage:
    with unseen():
        reply: AIMessage = model.invoke(list(messages), ensure_config())
    return reply


@contextmanager
def unseen() -> Iterator[None]:
    """Keeps the model calls that are made inside out of the user's stream."""
    config = ensure_config()
    config["tags"] = [*config.get("tags", ()), "nostream"]
    # `astream_events` ignores the tag, so its handler is left out. Tracing and usage callbacks stay.
    config["callbacks"] = _without_streams(config.get("callbacks"))
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _without_streams(callbacks: Callbacks) -> Callbacks:
    if not isinstance(callbacks, BaseCallbackManager):
        return [handler for handler in callbacks or () if not feeds_a_stream(handler)]
    callbacks = callbacks.copy()
    for handler in filter(feeds_a_stream, [*callbacks.handlers, *callbacks.inheritable_handlers]):
        callbacks.remove_handler(handler)
    return callbacks
