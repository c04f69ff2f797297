"""Maps LangSmith's runs onto spans, as they are exported or as the client sends them."""

from collections.abc import Iterator
from typing import Any

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.conversation import Placed
from langchain_context_budget.lab.inputs.formats.spans import Span, decoded

_MODEL_RUNS = ("llm", "chat_model")
_RUN_TYPES = (*_MODEL_RUNS, "chain", "tool", "retriever", "embedding", "prompt", "parser")
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")


def langsmith_spans(entries: Placed) -> Iterator[Span]:
    # The client posts a run when it starts, and patches it when it ends.
    runs: dict[object, tuple[str, dict[str, Any]]] = {}
    for place, entry in entries:
        batch = [run for key in ("post", "patch", "runs") for run in entry.get(key) or ()]
        for run in (one for root in batch or [entry] for one in _with_children(root)):
            # The JavaScript client's patches have no `id`, but `dotted_order` ends in it.
            key = run.get("id") or str(run.get("dotted_order") or "").rpartition("Z")[2] or id(run)
            known = runs.setdefault(key, (place, {"id": key if isinstance(key, str) else None}))[1]
            known |= {name: value for name, value in run.items() if value}
    for place, run in runs.values():
        if run.get("run_type", "chain") not in _RUN_TYPES:
            raise InputError(
                f"{place}: `run_type` is not one of {', '.join(_RUN_TYPES)}. Mend it or delete the run."
            )
        yield _span(place, run)


def _with_children(run: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield run
    for child in run.get("child_runs") or ():
        trace = run.get("trace_id") or run.get("id")
        yield from _with_children({**child, "parent_run_id": run.get("id") or "unsaved", "trace_id": trace})


def _span(place: str, run: dict[str, Any]) -> Span:
    extra, outputs = decoded(run.get("extra")) or {}, decoded(run.get("outputs")) or {}
    metadata, parameters = extra.get("metadata") or run.get("metadata") or {}, extra.get("invocation_params")
    # A patch whose post is in another file has no type.
    kind = run.get("run_type") or ("llm" if outputs.keys() & {"generations", "choices"} else "chain")
    beside = outputs.get("llm_output") or outputs.get("llmOutput") or {}
    usages = (
        outputs.get("usage_metadata"),
        outputs.get("usage"),
        metadata.get("usage_metadata"),
        beside.get("token_usage") or beside.get("tokenUsage"),
        run if run.get("prompt_tokens") else None,
    )
    return Span(
        place,
        run["id"],
        run.get("parent_run_id"),
        run.get("trace_id") or run["id"],
        "model" if kind in _MODEL_RUNS else "embedding" if kind == "embedding" else "other",
        start=str(run.get("start_time") or ""),
        thread=next((str(metadata[key]) for key in _THREAD_KEYS if metadata.get(key)), None),
        model=metadata.get("ls_model_name"),
        input={**(parameters or {}), **(decoded(run.get("inputs")) or {})},
        output=outputs,
        # LangSmith sums the counts of the runs under a chain onto it.
        usage=next(filter(None, usages), None) if kind in _MODEL_RUNS else None,
        failed=bool(run.get("error")),
    )
