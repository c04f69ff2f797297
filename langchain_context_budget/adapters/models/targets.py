"""Describes the model that a call goes to. This runs on every call and does no I/O."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig

from langchain_context_budget.adapters.counting.counters import (
    count_for_anthropic_model,
    count_for_client,
    count_for_openai_model,
)
from langchain_context_budget.adapters.counting.ollama import loaded_window
from langchain_context_budget.adapters.counting.server import is_vendor, server_for
from langchain_context_budget.adapters.counting.window import served_window
from langchain_context_budget.adapters.formats.usage import service_tier_in
from langchain_context_budget.adapters.models.asking import ask
from langchain_context_budget.adapters.models.tuning import tuned, unchained
from langchain_context_budget.adapters.models.wrappers import unwrap
from langchain_context_budget.adapters.private_api import (
    anthropic_client,
    builds_payloads,
    ollama_url,
    tracing_params,
)
from langchain_context_budget.adapters.providers import rules_for
from langchain_context_budget.core.request import Target
from langchain_context_budget.settings import Settings
from langchain_context_budget.settings.settings import sizes_for

if TYPE_CHECKING:
    import openai

_NAME_FIELDS = ("model_name", "model", "model_id", "deployment_name")
_CAP_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict", "max_new_tokens")
_CONTINUATIONS = ("previous_response_id", "previous_interaction_id", "conversation")
# OpenAI sets 128,000 tokens of these windows aside for output, whatever a request asks for. A profile
# gives the input limit for some models and the window for others.
_OPENAI_LIMITS = ((272_000, 400_000), (922_000, 1_050_000))
_OUR_PACKAGES = ("langchain_core", "langchain_context_budget")
# Where a tracer's name for a provider is not that of its package.
_PACKAGES = {"amazon_bedrock": "aws", "azure": "openai", "mistral": "mistralai"}

_Window = Callable[[], int | None]
_Count = Callable[..., int]


def target_for(
    model: Any, call_kwargs: Mapping[str, Any], settings: Settings, config: RunnableConfig | None = None
) -> Target:
    """For a LangChain chat model, bare or wrapped. `config` defaults to that of the current run."""
    bare, bound = unwrap(model, config)
    keywords = {**bound, **call_kwargs}
    # A missing attribute of a pydantic model costs microseconds, and most of these are missing.
    fields = getattr(bare, "__dict__", {})
    provider = _provider_of(bare.__class__)
    own_name = _first_text(_NAME_FIELDS, fields) or type(bare).__name__
    name = _first_text(("model",), keywords) or own_name
    limit, around = _profile_limits(provider, fields.get("profile") if name == own_name else None)
    window, count = _server_access(unchained(bare), fields, name, keywords, settings, has_profile=bool(limit))
    # Ollama's options, when given, replace the model's fields.
    options = keywords.get("options") if provider == "ollama" else None
    if num_ctx := _first_size(("num_ctx",), options or fields):
        window, limit, around = partial(int, num_ctx), num_ctx, None
    client = fields.get("root_client") or fields.get("root_async_client")
    extra_body = keywords.get("extra_body") or fields.get("extra_body")
    chosen_cap = _first_size(_CAP_FIELDS, extra_body, options, keywords, fields.get("model_kwargs"))
    cap = chosen_cap or _first_size(_CAP_FIELDS, fields)
    return Target(
        name=name,
        provider=provider,
        on_azure="azure_endpoint" in fields,
        # A Bedrock inference profile is named by an ARN, which does not tell the family.
        rules=rules_for(
            provider, _first_text(("base_model_id",), fields) or name, _thinks_by_budget(keywords, fields)
        ),
        profile_limit=limit,
        profile_window=around,
        output_cap=cap,
        cap_is_default=bool(cap and not chosen_cap and cap == _default_cap(bare.__class__, own_name)),
        continues=any(map({**(fields.get("model_kwargs") or {}), **keywords}.get, _CONTINUATIONS)),
        served_window=window,
        count=count,
        loaded_window=_loaded_at(ollama_url(bare) if provider == "ollama" else None, client, name, settings),
        ask=lambda messages: ask(tuned(bare, settings), messages),
        traced_name=lambda: (
            tracing_params(bare).get("ls_model_name") if isinstance(bare, BaseChatModel) else None
        ),
        service_tier=service_tier_in(keywords, fields, fields.get("model_kwargs"), extra_body),
    )


def client_target(
    client: "openai.OpenAI | openai.AsyncOpenAI | None", call_kwargs: Mapping[str, Any], settings: Settings
) -> Target:
    """For a plain `openai` loop, given the keywords of its `chat.completions.create`."""
    name = _first_text(("model",), call_kwargs) or ""
    url, own_url = settings.counter_url, None if client is None else str(client.base_url)
    count = partial(count_for_client, client, call_kwargs, url, settings.counter_timeout)
    return Target(
        name=name,
        provider="openai",
        on_azure="Azure" in type(client).__name__,
        rules=rules_for("openai", name),
        output_cap=_first_size(_CAP_FIELDS, call_kwargs.get("extra_body"), call_kwargs),
        served_window=_window_at(own_url, lambda: client, name, call_kwargs, settings),
        count=count if client is not None or url else None,
        loaded_window=_loaded_at(None, client, name, settings),
        service_tier=service_tier_in(call_kwargs, call_kwargs.get("extra_body")),
    )


def traced_target(serialized: Mapping[str, Any], metadata: Mapping[str, Any], settings: Settings) -> Target:
    """For a model that a callback sees, given the arguments of `on_chat_model_start`."""
    name = str(metadata.get("ls_model_name") or serialized.get("name") or "unknown")
    provider, cap = str(metadata.get("ls_provider") or ""), metadata.get("ls_max_tokens")
    target = named_target(
        name, _PACKAGES.get(provider, provider), cap if type(cap) is int and cap > 0 else None
    )
    # A callback gets only the name of the model's class, so look the class up in its loaded package.
    kind = getattr(sys.modules.get(f"langchain_{target.provider}"), str(serialized.get("name")), None)
    is_default = bool(cap) and cap == _default_cap(kind, name)
    target = replace(target, on_azure=provider == "azure", cap_is_default=is_default)
    if not settings.counter_url:
        return target
    server = client_target(None, {"model": name}, settings)
    return replace(target, served_window=server.served_window, count=server.count)


def named_target(name: str, provider: str = "", output_cap: int | None = None) -> Target:
    """For a model known by name alone, as in a replay."""
    return Target(name, provider, rules_for(provider, name), output_cap=output_cap)


def _profile_limits(provider: str, profile: object) -> tuple[int | None, int | None]:
    """The most input that the model takes, and its window if the profile covers output too."""
    limit = _first_size(("max_input_tokens",), profile)
    if not (limit and (output := _first_size(("max_output_tokens",), profile))):
        return limit, None
    if provider == "google_genai":
        return limit, limit + output
    known = _OPENAI_LIMITS if provider == "openai" else ()
    return next((pair for pair in known if limit in pair), (limit, limit))


@lru_cache(maxsize=128)
def _default_cap(kind: Any, name: str) -> int | None:
    """The cap that this class of client sends when the user gives none."""
    if fill := getattr(kind, "set_default_max_tokens", None):
        # ChatAnthropic and its subclasses take it from the profile.
        return _first_size(_CAP_FIELDS, fill({"model": name}))
    declared = getattr(kind, "model_fields", {})
    return _first_size(_CAP_FIELDS, {key: field.default for key, field in declared.items()})


def _server_access(
    model: Any,
    fields: Mapping[str, Any],
    name: str,
    keywords: Mapping[str, Any],
    settings: Settings,
    has_profile: bool,
) -> tuple[_Window | None, _Count | None]:
    url, timeout = settings.counter_url, settings.counter_timeout
    window_at = partial(_window_at, name=name, keywords=keywords, settings=settings, has_profile=has_profile)
    client = fields.get("root_client") or fields.get("root_async_client")
    if builds_payloads(model) and client is not None:
        return (
            window_at(str(client.base_url), lambda: client),
            partial(count_for_openai_model, model, client, keywords, url, timeout),
        )
    if url:
        return (
            window_at(None, lambda: None),
            partial(count_for_client, None, {"model": name}, url, timeout),
        )
    if builds_payloads(model) and "anthropic_api_url" in fields:
        own_url = getattr(fields.get("client"), "base_url", None) or fields["anthropic_api_url"]
        return (
            window_at(own_url and str(own_url), lambda: anthropic_client(model)),
            partial(count_for_anthropic_model, model, keywords, timeout),
        )
    return None, None


def _window_at(
    own_url: str | None,
    client: Callable[[], Any],
    name: str,
    keywords: Mapping[str, Any],
    settings: Settings,
    has_profile: bool = False,
) -> _Window | None:
    url = settings.counter_url or own_url
    if not url or is_vendor(url):
        return None

    def ask_server() -> int | None:
        sizes = sizes_for(settings, name)
        needed = settings.mode == "enforce" and not (has_profile or sizes.window or sizes.input_limit)
        return served_window(
            url,
            name,
            lambda: server_for(client(), settings.counter_url, keywords),
            settings.counter_timeout,
            needed,
        )

    return ask_server


def _loaded_at(url: str | None, client: Any, name: str, settings: Settings) -> _Window | None:
    """For Ollama at this URL, or behind this `openai` client."""
    own_url = url or (None if client is None else str(client.base_url))
    if not own_url or is_vendor(own_url):
        return None
    return partial(
        loaded_window, own_url, name, partial(server_for, client, url, {}), settings.counter_timeout
    )


@lru_cache(maxsize=128)
def _provider_of(kind: type) -> str:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if package.startswith("langchain_") and package not in _OUR_PACKAGES:
            return package.removeprefix("langchain_")
    return ""


def _first_text(names: Sequence[str], place: Mapping[str, Any]) -> str | None:
    for name in names:
        if isinstance(value := place.get(name), str) and value:
            return value
    return None


def _first_size(names: Sequence[str], *places: object) -> int | None:
    for place in places:
        if place and isinstance(place, dict | Mapping):
            for name in names:
                if type(value := place.get(name)) is int and value > 0:
                    return value
    return None


def _thinks_by_budget(keywords: Mapping[str, Any], fields: Mapping[str, Any]) -> bool:
    """Whether Claude has a manual thinking budget. Bedrock's clients pass it on among their extra fields."""
    extra = (fields.get(name) for name in ("model_kwargs", "additional_model_request_fields"))
    given = (own.get("thinking") for own in (keywords, fields, *extra) if isinstance(own, Mapping))
    return any(isinstance(thinking, Mapping) and "budget_tokens" in thinking for thinking in given)
