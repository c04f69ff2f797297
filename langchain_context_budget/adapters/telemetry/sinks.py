"""Delivers events and finished calls. A sink that fails never fails the model call."""

import errno
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from datetime import UTC, datetime
from pathlib import Path
from types import BuiltinMethodType, MethodType
from typing import TYPE_CHECKING, Self
from uuid import UUID

from cachetools import FIFOCache
from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.finished_call import FinishedCall
from langchain_context_budget.adapters.telemetry import tracing
from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.core.events import (
    EVENT_FORMAT,
    CompactionEvent,
    Event,
    LookupEvent,
    ThrashingEvent,
    UsageEvent,
)
from langchain_context_budget.core.request import Origin, Target
from langchain_context_budget.settings import Settings

if TYPE_CHECKING:
    from langchain_context_budget.adapters.telemetry.otel import CallSpan

logger = logging.getLogger("langchain_context_budget")

_WARNINGS = {
    "no_usage": "reported no token usage, so its counts stay estimates. If it streams while it is only "
    'observed, pass stream_usage=True to the model, or stream_options={"include_usage": True} to an openai '
    "client.",
    "hidden_prompt": "reported far more input than was sent, on a thread's first call. A gateway, or "
    "middleware listed after this one, probably adds a prompt of its own, so the difference is counted from "
    "now on.",
    "implausible_usage": "reported far more input than was sent. It is billed as reported, but not used for "
    "calibration unless the excess stays the same. The likely cause is usage that is summed, over the chunks "
    "of a stream or over a gateway's retries or tool calls.",
    "truncated_input": "reported far less input than was sent. The server may have silently dropped part of "
    "the prompt (on Ollama, raise num_ctx or set CONTEXT_BUDGET_WINDOW to it), or a gateway may leave cached "
    "tokens out of its count.",
    "smallest_request": "was sent only the pinned messages and the newest step, since its earlier counts or "
    "overflows left room for nothing. It accepted them, so those were probably wrong. If this recurs, a "
    "hidden prompt or a smaller server leaves too little room: check CONTEXT_BUDGET_WINDOW.",
    "window_exhausted": "ran out of window while replying. Raise CONTEXT_BUDGET_RESPONSE_BUFFER.",
    "no_cache_reads": "has read nothing from the prompt cache in this thread, so every call pays in full. "
    "Claude caches only what is marked: list AnthropicPromptCachingMiddleware (on Bedrock, "
    "BedrockPromptCachingMiddleware) after ContextBudgetMiddleware, or pass cache_control. If it is marked, "
    "something early in the prompt changes on every call.",
}
_THRASHING = (
    "The agent in {thread} is thrashing: {repeats:,} times it has fetched again what a compaction left out. "
    "Give it more room (raise CONTEXT_BUDGET_WINDOW, or CONTEXT_BUDGET_COMPACT_AT if that is set), keep what "
    "it needs with in_force_tools or pin(), or use the summarize policy."
)
# The longest minimum that any Claude model has for a cached prefix.
_CACHEABLE_TOKENS = 4_096
_METHODS = (MethodType, BuiltinMethodType)


class Sinks:
    """Every destination that the settings turn on."""

    def __init__(self, settings: Settings) -> None:
        self._log_file, self._on_event = settings.log_file, settings.on_event
        self._capture_dir = settings.capture_dir
        self._common = True
        """Whether to report to what needs no setting: the logger, the custom stream and LangSmith."""
        self._warned: FIFOCache[tuple[str, str], bool] = FIFOCache(256)
        self._warning = threading.Lock()
        self._capture: Callable[[FinishedCall], None] | None = None
        if settings.capture_dir is not None:
            from langchain_context_budget.adapters.capture import Capture

            self._capture = Capture(settings.capture_dir, settings.capture_content).write
        self._spans: type[CallSpan] | None = None
        if settings.otel:
            from langchain_context_budget.adapters.telemetry import otel

            self._spans = otel.CallSpan

    def beside(self, other: "Sinks") -> Self:
        """These sinks, less every destination that `other` reports the same call to."""
        own, listener = copy(self), self._on_event
        own._common = False
        if self._log_file == other._log_file:
            own._log_file = None
        # A bound method is a new object on each access, so methods compare by equality and the rest by
        # identity.
        if listener is other._on_event or (isinstance(listener, _METHODS) and listener == other._on_event):
            own._on_event = None
        if self._capture_dir == other._capture_dir:
            own._capture = None
        if other._spans:
            own._spans = None
        return own

    @property
    def records(self) -> bool:
        return self._capture is not None

    def make_folder(self) -> None:
        """Called off the event loop, since `langgraph dev` refuses to make a folder on it."""
        if self._log_file and not self._log_file.parent.is_dir():
            with self._guard("log_file"):
                self._log_file.parent.mkdir(parents=True, exist_ok=True)

    def open_span(self, target: Target, origin: Origin) -> "CallSpan | None":
        if self._spans:
            with self._guard("otel"):
                return self._spans(target, origin)
        return None

    def close_span(self, span: "CallSpan", reply: BaseMessage | None, error: BaseException | None) -> None:
        with self._guard("otel"):
            span.end(reply, error)

    def sending(self, events: Sequence[Event], span: "CallSpan | None") -> ExitStack:
        """Entered around the model's own call, so that whatever traces it has our figures and span."""
        stack = ExitStack()
        if self._common:
            with self._guard("LangSmith"):
                stack.enter_context(tracing.on_new_runs(events))
        if span:
            stack.enter_context(span.current())
        return stack

    def mark_run(self, run_id: UUID, events: Sequence[Event]) -> None:
        """For a call that someone else sends."""
        if self._common:
            with self._guard("LangSmith"):
                tracing.on_open_run(run_id, events)

    def emit(
        self, event: Event, stream: Callable[[object], None] | None, span: "CallSpan | None" = None
    ) -> None:
        if self._common:
            self._log(event)
        if self._log_file:
            with self._guard("log_file"):
                _append(self._log_file, event)
        if self._on_event is not None:
            with self._guard("on_event"):
                self._on_event(event)
        if stream and self._common:
            with self._guard("the custom stream"):
                stream(event.to_dict())
        if span:
            with self._guard("otel"):
                span.note(event)

    def record(self, finished: FinishedCall) -> None:
        if self._capture:
            with self._guard("capture_dir"):
                self._capture(finished)

    def _log(self, event: Event) -> None:
        if logger.isEnabledFor(logging.INFO):
            with self._guard("logging"):
                logger.info("%s", printable(str(event)), extra={"context_budget": event.to_dict()})
        for subject, cause, text in _warnings(event):
            with self._guard("logging"):
                self._warn_once(subject, cause, text)

    @contextmanager
    def _guard(self, sink: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Not the error's own text, which may quote what it was given.
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            with suppress(Exception):
                self._warn_once(sink, cause, f"{sink} failed ({cause}). Calls go on; it will be tried again.")

    def _warn_once(self, subject: str, cause: str, text: str) -> None:
        with self._warning:
            first = (subject, cause) not in self._warned
            self._warned[subject, cause] = True
        if first:
            logger.warning("%s", printable(text))


def _warnings(event: Event) -> Iterator[tuple[str, str, str]]:
    """Each with its subject and its cause, for which it is logged once."""
    if isinstance(event, UsageEvent):
        for warning in filter(None, [event.warning, "no_cache_reads" if _never_cached(event) else None]):
            yield event.model, warning, f"{event.model} {_WARNINGS[warning]}"
    elif isinstance(event, CompactionEvent) and event.fallback:
        policy, _, error = event.fallback.rpartition(":")
        cause = f"{error} at {event.fallback_at}" if event.fallback_at else error
        yield policy, cause, f"The policy {policy} failed ({cause}), so {event.policy} stood in for it."
    elif isinstance(event, LookupEvent) and (failure := event.embeddings_error):
        yield "lookup_embeddings", failure, f"lookup_embeddings failed ({failure}), so BM25 ranks alone."
    elif isinstance(event, ThrashingEvent):
        thread = f"thread {event.session_id}" if event.session_id else f"run {event.trace_id}"
        yield thread, "thrashing", _THRASHING.format(thread=thread, repeats=event.repeats)


def _never_cached(event: UsageEvent) -> bool:
    """Whether three or more earlier calls were on average long enough to cache, and nothing was read."""
    earlier = event.session_input_tokens - event.input_tokens
    long = event.step > 3 and earlier >= (event.step - 1) * _CACHEABLE_TOKENS
    return long and event.reported and not event.session_cache_read_tokens and "claude" in event.model.lower()


def _append(path: Path, event: Event) -> None:
    line = json.dumps({"format": EVENT_FORMAT, "time": datetime.now(UTC).isoformat(), **event.to_dict()})
    # One unbuffered write in append mode, so that lines from several processes never mix.
    with path.open("ab", buffering=0) as file:
        data = f"{line}\n".encode()
        if (written := file.write(data)) < len(data):
            # Take back the half line that a full disk leaves, or it would spoil the next one too.
            file.truncate(file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
