"""Finds or replaces the chat model inside LangChain's wrappers."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any

from cachetools import LRUCache
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import (
    RunnableAssign,
    RunnableBranch,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from langchain_context_budget.adapters.private_api import chosen_model, is_configurable_model, model_choices

BUDGETED_TYPE = "context-budget"
"""The `_llm_type` of a model from `with_budget`, which is a wrapper too."""

_MAX_DEPTH = 12
# LangGraph puts these in every config. They change on each call and choose no model.
_RUN_KEYS = ("__", "checkpoint_", "thread_id")

# A configurable model builds a new client whenever it is asked anything, which takes milliseconds.
# An entry holds its wrapper, so that the id in the key cannot be reused.
_built: LRUCache[tuple[int, str], tuple[object, Any]] = LRUCache(32)
_lock = Lock()


def unwrap(
    model: Any, config: RunnableConfig | None = None, *, to_budget: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The model that a call reaches, and the keywords bound to it on the way.

    With `to_budget`, a model from `with_budget` is not looked into.
    """
    bound: dict[str, Any] = {}
    for _ in range(_MAX_DEPTH):
        # Not `isinstance`, which is slow on abstract classes; this runs on every call.
        bases = type(model).__mro__
        if BaseChatModel in bases:
            if to_budget or not is_budgeted(model):
                break
            model = model.inner
        elif RunnableBindingBase in bases:
            if model.config.get("configurable"):
                config = merge_configs(model.config, config)
            model, bound = model.bound, {**model.kwargs, **bound}
        elif RunnableWithFallbacks in bases:
            model = model.runnable
        elif RunnableSequence in bases:
            # `with_structured_output` puts the model first, or under "raw" in a first step.
            model = model.first
        elif RunnableParallel in bases and "raw" in model.steps__:
            model = model.steps__["raw"]
        elif DynamicRunnable in bases or is_configurable_model(model):
            model = _configured(model, ensure_config(config))
        else:
            break
    return model, bound


def is_budgeted(model: Any) -> bool:
    return getattr(type(model), "has_budget", False) is True


def with_chosen_models_replaced(
    runnable: Any, replace: Callable[[Any], Any], config: RunnableConfig | None = None
) -> Any:
    """For one call, with the models that its config chooses. The runnable itself if none is replaced."""
    if BaseChatModel in type(runnable).__mro__:
        return replace(runnable)
    changed: list[bool] = []

    def visit(model: Any) -> Any:
        if isinstance(model, BaseChatModel):
            new = replace(chosen := model)
        else:
            chosen = _configured(model, ensure_config(merge_configs(bound_config, config)))
            new = with_chosen_models_replaced(chosen, replace, config)
        changed.append(new is not chosen)
        return new if changed[-1] else model

    bound_config = runnable.config if isinstance(runnable, RunnableBindingBase) else None
    replaced = with_models_replaced(runnable, visit)
    return replaced if any(changed) else runnable


def with_models_replaced(runnable: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy. A model that the run's config chooses counts as one model."""

    def visit(inner: Any) -> Any:
        return with_models_replaced(inner, replace)

    if _is_model(runnable):
        return replace(runnable)
    if isinstance(runnable, RunnableBindingBase):
        return runnable.model_copy(update={"bound": visit(runnable.bound)})
    if isinstance(runnable, RunnableWithFallbacks):
        fallbacks = [visit(fallback) for fallback in runnable.fallbacks]
        return runnable.model_copy(update={"runnable": visit(runnable.runnable), "fallbacks": fallbacks})
    if isinstance(runnable, RunnableSequence):
        return RunnableSequence(*map(visit, runnable.steps), name=runnable.name)
    if isinstance(runnable, RunnableParallel):
        return RunnableParallel({key: visit(step) for key, step in runnable.steps__.items()})
    if isinstance(runnable, RunnableAssign):
        return runnable.model_copy(update={"mapper": visit(runnable.mapper)})
    if isinstance(runnable, RunnableBranch):
        branches = [(visit(condition), visit(branch)) for condition, branch in runnable.branches]
        return runnable.model_copy(update={"branches": branches, "default": visit(runnable.default)})
    return runnable


def _configured(wrapper: Any, config: RunnableConfig) -> Any:
    """The model that a configurable wrapper builds for this config."""
    dynamic = isinstance(wrapper, DynamicRunnable)
    if dynamic:
        names = {spec.id for spec in wrapper.config_specs}
        choices: Mapping[str, Any] = {k: v for k, v in config.get("configurable", {}).items() if k in names}
    else:
        choices = model_choices(wrapper, config)
    key = id(wrapper), repr([item for item in choices.items() if not item[0].startswith(_RUN_KEYS)])
    with _lock:
        entry = _built.get(key)
    if entry is None:
        entry = wrapper, wrapper.prepare(config)[0] if dynamic else chosen_model(wrapper, config)
        with _lock:
            _built[key] = entry
    return entry[1]


def _is_model(runnable: Any) -> bool:
    if isinstance(runnable, DynamicRunnable):
        return _is_model(runnable.default)
    return isinstance(runnable, BaseChatModel) or is_configurable_model(runnable)
