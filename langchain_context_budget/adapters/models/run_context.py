"""Finds out which graph run, thread and node a call belongs to."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import Runtime, get_runtime

from langchain_context_budget.adapters.models.runs import GraphRun, run_of, run_under
from langchain_context_budget.adapters.private_api import invocation_of
from langchain_context_budget.core.request import Origin


def current_config(config: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
    """`config`, here and below, defaults to that of the runnable that is running."""
    return config or var_child_runnable_config.get() or {}


def current_runtime(config: Mapping[str, Any] | None = None) -> Runtime[Any] | None:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):
        # A node may hand its config to a thread of its own, which has no context.
        return next((v for v in (config or {}).get("configurable", {}).values() if type(v) is Runtime), None)


def stream_writer() -> Callable[[Any], None] | None:
    runtime = current_runtime()
    return runtime.stream_writer if runtime else None


def current_run(config: Mapping[str, Any] | None = None) -> GraphRun:
    for own in (var_child_runnable_config.get(), config):
        if own and (invocation := invocation_of(own)):
            return run_of(invocation)
    runtime = current_runtime(config)
    return run_under(runtime.control) if runtime and runtime.control else GraphRun()


def current_origin(config: Mapping[str, Any] | None = None) -> Origin:
    config, runtime = current_config(config), current_runtime(config)
    metadata = config.get("metadata") or {}
    thread = (config.get("configurable") or {}).get("thread_id", metadata.get("thread_id"))
    # LangGraph names a run only if its caller does.
    named = runtime and runtime.execution_info and runtime.execution_info.run_id
    trace_id = str(named or current_run(config).id)
    return Origin(None if thread is None else str(thread), trace_id, node_path(metadata))


def agent_name(config: Mapping[str, Any] | None = None) -> str | None:
    name = (current_config(config).get("metadata") or {}).get("lc_agent_name")
    return None if name is None else str(name)


def node_path(metadata: Mapping[str, Any]) -> str | None:
    """`research/model` for the namespace `research:<task id>|model:<task id>`."""
    levels = str(metadata.get("langgraph_checkpoint_ns") or "").split("|")
    return "/".join(level.partition(":")[0] for level in levels if ":" in level) or None
