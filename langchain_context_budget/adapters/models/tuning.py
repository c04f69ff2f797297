"""Copies a model for one call, with the options under which the budget holds. The user's is not changed."""

from collections.abc import Mapping
from threading import Lock
from typing import Any

from cachetools import TTLCache
from langchain_core.runnables import RunnableConfig

from langchain_context_budget.adapters.models.streamed_usage import keeping_streamed_usage
from langchain_context_budget.adapters.models.wrappers import unwrap, with_chosen_models_replaced
from langchain_context_budget.settings import Settings
from langchain_context_budget.settings.settings import sizes_for

_CAP_FIELDS = ("max_tokens", "max_output_tokens")

_refuse_stream_options: TTLCache[tuple[str, int | None], bool] = TTLCache(256, ttl=3600)
_lock = Lock()


def tuned(
    model: Any,
    settings: Settings,
    config: RunnableConfig | None = None,
    *,
    output_cap: int | None = None,
    extends: bool = False,
) -> Any:
    """The model itself if nothing has to change. An observer changes nothing that is sent.

    `output_cap` replaces the client's default. `extends` says that the request only adds to the last one.
    """
    first = unwrap(model, config)[0] if output_cap else None

    def tune(inner: Any) -> Any:
        changes: dict[str, Any] = {}
        if settings.mode == "enforce":
            fields = vars(inner)
            changes = _stream_usage(fields) | _context_length(fields, settings)
            changes |= {} if extends else _new_chain(fields)
            changes |= _lower_cap(fields, output_cap) if output_cap and inner is first else {}
        inner = keeping_streamed_usage(inner)
        return inner.model_copy(update=changes) if changes else inner

    return with_chosen_models_replaced(model, tune, config)


def unchained(model: Any) -> Any:
    """The chat model, sending the whole request."""
    changes = _new_chain(getattr(model, "__dict__", {}))
    return model.model_copy(update=changes) if changes else model


def takes_stream_options(client: Any) -> bool:
    with _lock:
        return (client.base_url.host, client.base_url.port) not in _refuse_stream_options


def refuses_stream_options(error: BaseException) -> bool:
    """Whether that is what the error says. The server is then not asked for usage again."""
    url = getattr(vars(error).get("request"), "url", None)
    if not (url and getattr(error, "status_code", None) in (400, 422)):
        return False
    said = f"{error} {getattr(error, 'body', '')}"
    if refused := "stream_options" in said or "include_usage" in said:
        with _lock:
            _refuse_stream_options[url.host, url.port] = True
    return refused


def _stream_usage(fields: Mapping[str, Any]) -> dict[str, Any]:
    """ChatOpenAI asks for a stream's usage only at OpenAI's own URL."""
    client = fields.get("root_client") or fields.get("root_async_client")
    unset = fields.get("stream_usage", False) is None
    return {"stream_usage": True} if unset and client and takes_stream_options(client) else {}


def _context_length(fields: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Without `num_ctx`, Ollama cuts the prompt to a length of its own choosing."""
    if fields.get("num_ctx", 0) is not None:
        return {}
    sizes = sizes_for(settings, fields.get("model", ""))
    return {"num_ctx": window} if (window := sizes.window or sizes.input_limit) else {}


def _new_chain(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The server holds the history as it was last sent, so any other has to be sent whole."""
    if fields.get("use_previous_response_id"):
        return {"use_previous_response_id": False, "use_responses_api": True}
    return {"use_previous_interaction_id": False} if fields.get("use_previous_interaction_id") else {}


def _lower_cap(fields: Mapping[str, Any], cap: int) -> dict[str, Any]:
    # Claude refuses a cap that is not above its thinking budget.
    thinking = fields.get("thinking")
    if isinstance(thinking, Mapping) and thinking.get("budget_tokens", 0) >= cap:
        cap = thinking["budget_tokens"] + 1
    return {name: cap for name in _CAP_FIELDS if fields.get(name)}
