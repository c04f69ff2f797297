"""Finds the previous request, to which a request for notes can be appended at the price of a cache read."""

from collections.abc import Sequence
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.request import Request
from langchain_context_budget.core.state.stamp import Stamp

# What a request for notes needs in its shortest form.
INSTRUCTION_TOKENS = 200
# With more of the request than this left off, the notes would miss too much.
MOST_LEFT_OFF = 0.75


class Previous(NamedTuple):
    """The previous request and its reply, less any last steps that leave no room for an instruction."""

    messages: Sequence[BaseMessage]
    end: int
    """The position of the first step that it lacks."""
    room: int
    """The tokens that it leaves for an instruction."""


def previous_request(
    request: Request, measured: Measurement, meter: Meter, limits: Limits, last: Stamp | None
) -> Previous | None:
    """None if no such request was sent. `request` is the one that is too large."""
    view = measured.view
    if not last or last.plan_id != (view.plan.id if view.plan else None):
        return None
    tokens, end = measured.total + INSTRUCTION_TOKENS, len(view.messages)
    for start in reversed(view.recent_starts):
        tokens, end = tokens - sum(measured.message_tokens[start:end]), start
        if tokens < (1 - MOST_LEFT_OFF) * min(limits.budget, measured.total):
            break
        if not start or tokens > limits.budget:
            continue
        # Measured by itself, since its share of a larger request can be less than the server counted for it.
        alone = meter.measure(view.until(start))
        if (room := limits.budget - alone.total - alone.margin) >= INSTRUCTION_TOKENS:
            # A template may have put messages of its own among those of the view.
            sent_end = next(
                (n for n, sent in enumerate(request.messages) if sent is view.messages[start]), start
            )
            return Previous(request.messages[:sent_end], view.positions[start] or 0, room)
    return None
