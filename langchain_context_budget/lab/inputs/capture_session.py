"""A session from a capture, which holds each request as it was sent."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from langchain_context_budget.core.events import CompactionEvent
from langchain_context_budget.lab.inputs.capture import Records
from langchain_context_budget.lab.inputs.event_log import call_from, cut_off_notes
from langchain_context_budget.lab.inputs.left_out import FAILED
from langchain_context_budget.lab.inputs.session import (
    Contents,
    Listing,
    Session,
    by_category,
    session_name,
)


def session_from_capture(file: Path) -> Session:
    session, records = Session(file.name, "capture", str(file.parent)), Records(file)
    compactions: list[CompactionEvent] = []
    for line in records:
        record, items = line.record, line.record.items
        session.name = session_name(record.session_id, record.trace_id, record.node)
        session.events += line.events
        # A compaction before a failed attempt shows in the next answered call.
        compactions += [event for event in line.events if isinstance(event, CompactionEvent)]
        if line.usage is None:
            session.left_out[FAILED] += 1
            continue
        session.called.update(record.reply.calls if record.reply else ())
        call = call_from(line.meter, line.usage, compactions)
        # The meter's split, scaled to the server's count, as for a log or a thread of the same run.
        metered = np.array([item.tokens for item in items], float)
        tokens = metered * call.tokens / (metered.sum() or 1)
        reused = sum(item.cache == "reused" for item in items)
        contents = Contents(
            Listing(session.rows_of(items), tokens, np.zeros(len(items), np.intp)),
            length=len(items),
            scales=[1],
            reused=reused,
            prefix=session.last_tokens(reused),
            resent=float(tokens[[item.stable for item in items]].sum()),
        )
        categories = by_category(items, metered, call.tokens)
        session.calls.append(
            replace(
                call,
                categories=categories,
                contents=contents,
                stored=record.history_length,
                omitted=record.omitted,
            )
        )
        compactions = []
    session.notes += cut_off_notes(file, records.cut_off)
    return session
