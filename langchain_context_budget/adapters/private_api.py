"""What we need of LangChain and LangGraph that they have no public name for.

Where a release has moved one, the function gives None or False, and its caller does without.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import EmptyChannelError

_CALLER_FRAMES = 6


class Invocation(NamedTuple):
    """One top-level `invoke` or `stream` of a graph."""

    identity: object
    """It lives as long as the invocation, and takes weak references."""
    resumes: bool
    """Whether it was given no input, and so carries on from a checkpoint."""
    checkpointer: object
    thread: str | None
    """None without a checkpointer."""
    messages: Sequence[BaseMessage]
    handlers: list[Any]
    """The callback handlers that its later tasks inherit, and so does any graph that they invoke."""


def invocation_of(config: Mapping[str, Any]) -> Invocation | None:
    """The outermost one around the task with this config. Nothing public is the same in all its subgraphs."""
    try:
        loop = _loop_of(config)
        while "__pregel_call" in loop.config["configurable"]:
            loop = _loop_of(loop.config)
        resumes, checkpointer, channel = loop.input is None, loop.checkpointer, loop.channels.get("messages")
        thread = str(loop.config["configurable"]["thread_id"]) if checkpointer else None
        handlers = loop.manager.inheritable_handlers
    except (KeyError, AttributeError, TypeError):
        return None
    stored = _messages(channel.get()) if channel and channel.is_available() else None
    return Invocation(loop, resumes, checkpointer, thread, stored or (), handlers)


def stored_messages(config: Mapping[str, Any]) -> list[BaseMessage] | None:
    """The `messages` of the running graph's state, read the way that `ToolNode` reads it."""
    try:
        return _messages(config["configurable"]["__pregel_read"]("messages"))
    except (KeyError, TypeError, EmptyChannelError):
        return None


def has_checkpointer(config: Mapping[str, Any]) -> bool:
    return bool((config.get("configurable") or {}).get("__pregel_checkpointer"))


def is_configurable_model(runnable: Any) -> bool:
    """Whether it is what `init_chat_model` returns for a model that the config chooses."""
    return hasattr(type(runnable), "_model_params")


def model_choices(configurable: Any, config: RunnableConfig) -> Mapping[str, Any]:
    return configurable._model_params(config)  # type: ignore[no-any-return]


def chosen_model(configurable: Any, config: RunnableConfig) -> Any:
    return configurable._model(config)


def tracing_params(model: Any, **keywords: Any) -> Any:
    """What callbacks are told of the model, such as `ls_model_name`."""
    return model._get_ls_params(**keywords)


def builds_payloads(model: Any) -> bool:
    return hasattr(type(model), "_get_request_payload")


def request_payload(model: Any, messages: Sequence[BaseMessage], **keywords: Any) -> Mapping[str, Any]:
    return model._get_request_payload(messages, **keywords)  # type: ignore[no-any-return]


def anthropic_client(model: Any) -> Any:
    return model._client


def with_anthropic_events(model: Any, convert: Callable[..., Any]) -> Any:
    """A copy that calls `convert(own, event, ...)` for each event of a stream. Other clients are returned."""
    name = "_make_message_chunk_from_anthropic_event"
    if not hasattr(type(model), name) or name in vars(model):
        return model
    # The SDK clients are built on first use. Building them before the copy lets every copy share them.
    for client in ("_client", "_async_client"):
        getattr(model, client, None)
    copy = model.model_copy()
    vars(copy)[name] = partial(convert, getattr(model, name))
    return copy


def ollama_url(model: Any) -> str | None:
    """Where ChatOllama sends to, which without a `base_url` its client decides."""
    url = getattr(getattr(getattr(model, "_client", None), "_client", None), "base_url", None)
    return str(url) if url else None


def feeds_a_stream(handler: object) -> bool:
    """Whether the callback handler is one of those behind `stream` and `astream_events`."""
    return hasattr(handler, "tap_output_aiter")


def listed_middleware() -> Sequence[Any] | None:
    """The agent's middleware, if `create_agent` is the caller. No hook tells a middleware of the others."""
    found = (f.f_locals.get("middleware") for f in _callers() if f.f_code.co_name == "create_agent")
    return listed if isinstance(listed := next(found, None), Sequence) else None


def deepagents_is_choosing_for_subagent() -> bool:
    """Whether `create_deep_agent` is the caller, and is not placing middleware in its own agent."""
    own = [frame for frame in _callers() if frame.f_globals.get("__name__", "").startswith("deepagents.")]
    if not own or own[0].f_globals["__name__"] != "deepagents.graph":
        return False
    return listed_middleware() is None and not any(frame.f_locals.get("core_names") for frame in own)


def is_deepagents_summariser(middleware: object) -> bool:
    return any(kind.__name__ == "_DeepAgentsSummarizationMiddleware" for kind in type(middleware).__mro__)


def _loop_of(config: Mapping[str, Any]) -> Any:
    call = config["configurable"]["__pregel_call"]
    while not isinstance(call, partial):
        # For a node with a timeout, LangGraph wraps the function in a closure.
        call = inspect.getclosurevars(call).nonlocals["call"]
    return call.keywords["schedule_task"].__self__


def _messages(stored: object) -> list[BaseMessage] | None:
    if not (stored and isinstance(stored, list)):
        return None
    return stored if all(isinstance(message, BaseMessage) for message in stored[:2] + stored[-1:]) else None


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    for _ in range(_CALLER_FRAMES + 2):
        if not (frame := frame and frame.f_back):
            return
        yield frame
