"""Puts events on LangSmith's runs, flattened into the named scalars that OpenTelemetry takes too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.langchain import LangChainTracer
from langsmith.run_helpers import get_tracing_context, set_tracing_parent, tracing_context

from langchain_context_budget.core.events import CompactionEvent, Event, MeterEvent, Zones

Scalar = str | int | float | bool

_SHARED = {field.name for field in fields(Event)}
_ZONES = [field.name for field in fields(Zones)]
_PREFIXES = {MeterEvent: "context_budget_", CompactionEvent: "context_budget_compaction_"}


def attributes_of(event: Event, separator: str) -> dict[str, Scalar]:
    """The event's own keys, without those that every event has and those that are None."""
    flat: dict[str, Scalar] = {}
    for name, value in vars(event).items():
        if isinstance(value, Zones):
            flat |= {f"{name}{separator}{zone}": getattr(value, zone) for zone in _ZONES}
        elif value is not None and name not in _SHARED:
            flat[name] = value
    return flat


@contextmanager
def on_new_runs(events: Sequence[Event]) -> Iterator[None]:
    """Marks the runs that start inside. Only LangSmith's tracers read this; without one it is idle."""
    context = get_tracing_context()
    parent = context["parent"]
    # Given the parent itself, `tracing_context` would copy its tags to the model's run.
    context.update(parent=False, metadata=(context["metadata"] or {}) | _metadata(events))
    with tracing_context(**context), set_tracing_parent(parent) if parent else nullcontext():
        yield


def on_open_run(run_id: UUID, events: Sequence[Event]) -> None:
    """Marks a run that has started, if the graph or chain around it is traced."""
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    for handler in getattr(callbacks, "handlers", ()):
        if isinstance(handler, LangChainTracer) and (run := handler.run_map.get(str(run_id))):
            # A new dict, because LangChain hands the same one to every handler.
            run.extra["metadata"] = run.metadata | _metadata(events)


def _metadata(events: Sequence[Event]) -> dict[str, Scalar]:
    metadata: dict[str, Scalar] = {}
    for event in events:
        if prefix := _PREFIXES.get(type(event)):
            metadata |= {prefix + name: value for name, value in attributes_of(event, "_").items()}
            metadata |= {f"context_budget_label_{name}": label for name, label in event.labels.items()}
            metadata["context_budget_step"] = event.step
    return metadata
