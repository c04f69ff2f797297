"""Reads events, from a log or inside a capture. A log holds each call's totals but not its items."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.events import (
    EVENT_FORMAT,
    CompactionEvent,
    Event,
    MeterEvent,
    OverflowRetryEvent,
    RecallEvent,
    RefusalEvent,
    RepairEvent,
    RepeatEvent,
    SpikeEvent,
    ThrashingEvent,
    UsageEvent,
)
from langchain_context_budget.core.request import Usage
from langchain_context_budget.lab.inputs.files import opened
from langchain_context_budget.lab.inputs.left_out import FAILED
from langchain_context_budget.lab.inputs.session import (
    CATEGORIES,
    CallSummary,
    Session,
    apportion,
    session_name,
)

_KINDS = (
    MeterEvent,
    CompactionEvent,
    UsageEvent,
    SpikeEvent,
    OverflowRetryEvent,
    RepairEvent,
    RecallEvent,
    RepeatEvent,
    ThrashingEvent,
    RefusalEvent,
)
_READERS: dict[str, TypeAdapter[Event]] = {kind.operation: TypeAdapter(kind) for kind in _KINDS}


def whole_lines(file: Path, known_format: int, cut_off: list[int]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place and object. The numbers of the lines that are not whole are added to `cut_off`."""
    # We write ASCII, so any other byte is damage, and costs its line at most.
    with opened(file, errors="replace") as stream:
        for number, line in enumerate(stream, 1):
            if not line.strip():
                continue
            place = f"{file}, line {number}"
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError):
                fields = None
            if isinstance(fields, list) or line.strip() in ("[", "{"):
                raise InputError(
                    f"{place}: a capture or an event log has one JSON object a line, "
                    "and this was reformatted. Give the file as it was written."
                )
            if not isinstance(fields, dict):
                cut_off.append(number)
                continue
            if isinstance(given := fields.get("format"), int) and given > known_format:
                raise InputError(
                    f"{place}: format {given} is newer than this version reads ({known_format}). "
                    "Upgrade langchain-context-budget."
                )
            yield place, fields


def event_from(fields: Mapping[str, Any], place: str) -> Event | None:
    """None for an operation that a later version added."""
    reader = _READERS.get(str(fields.get("operation")))
    try:
        event = reader.validate_python(fields) if reader else None
    except ValidationError as error:
        raise invalid(error, place) from None
    for name, value in vars(event).items() if event else ():
        if isinstance(value, int | float) and not abs(value) < 1e15:
            raise InputError(f"{place}: `{name}` is out of range. Restore the line or delete it.")
    return event


def invalid(error: ValidationError, place: str) -> InputError:
    """Pydantic's own text quotes the value, which may be content."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"][:3]))
    cause = "is missing" if problem["type"] == "missing" else "has a value that it cannot have"
    return InputError(f"{place}: `{key}` {cause}. Restore the line or delete it.")


def sessions_from_log(file: Path) -> list[Session]:
    grouped: dict[str, list[Event]] = defaultdict(list)
    cut_off: list[int] = []
    for place, fields in whole_lines(file, EVENT_FORMAT, cut_off):
        if event := event_from(fields, place):
            grouped[session_name(event.session_id, event.trace_id, event.node)].append(event)
    notes = cut_off_notes(file, cut_off)
    return [
        _session(Session(name, "event log", str(file.parent), events=events, notes=notes))
        for name, events in grouped.items()
    ]


def cut_off_notes(file: Path, lines: Sequence[int]) -> list[str]:
    shown = ", ".join(map(str, lines[:5])) + (f" and {len(lines) - 5:,} more" if len(lines) > 5 else "")
    return [f"{file}: skipped what is cut off or not JSON, on line {shown}."] if lines else []


def usage_in(event: UsageEvent) -> Usage:
    return Usage(
        event.input_tokens,
        event.output_tokens,
        event.cache_read_tokens,
        event.cache_write_tokens,
        cache_write_1h_tokens=event.cache_write_1h_tokens,
        service_tier=event.service_tier,
    )


def call_from(meter: MeterEvent, usage: UsageEvent, compactions: Sequence[CompactionEvent]) -> CallSummary:
    # `estimate_error` is None where the server's count covers several requests, so use our own total there.
    size = usage.input_tokens if usage.reported and usage.estimate_error is not None else meter.total
    return CallSummary(
        step=meter.step,
        model=meter.model,
        categories=apportion([getattr(meter, category) for category in CATEGORIES], size),
        usage=usage_in(usage),
        reported=usage.reported,
        error=usage.estimate_error,
        budget=meter.budget,
        compacted=bool(compactions),
        compactions=compactions,
    )


def _session(session: Session) -> Session:
    # Runs of one thread can overlap, and a retry meters the same step again.
    meters: dict[tuple[str, int], MeterEvent] = {}
    compactions = defaultdict(list)
    for event in session.events:
        key = event.trace_id, event.step
        if isinstance(event, CompactionEvent):
            compactions[key].append(event)
        elif isinstance(event, MeterEvent):
            session.left_out[FAILED] += key in meters
            meters[key] = event
        elif isinstance(event, UsageEvent) and event.purpose == "reply" and (meter := meters.pop(key, None)):
            session.calls.append(call_from(meter, event, compactions.pop(key, [])))
    session.left_out[FAILED] += len(meters)
    return session
