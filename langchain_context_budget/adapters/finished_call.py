"""Describes a call that is over, for captures and for `check`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.call import Call
from langchain_context_budget.core.events import Event, MeterEvent, UsageEvent
from langchain_context_budget.core.request import Request, Target
from langchain_context_budget.core.view.view import View


@dataclass(frozen=True, slots=True)
class FinishedCall:
    """One model call that is over, as handed to captures."""

    target: Target
    request: Request
    """As sent."""
    system_tokens: Sequence[int]
    tool_tokens: Sequence[int]
    """One figure a tool, then one for the response schema if there is one."""
    message_tokens: Sequence[int]
    """With the two above, these sum to `meter.total`."""
    positions: Sequence[int | None]
    """Where each message stands in the stored conversation, from 0; None for one that we wrote."""
    shortened: Sequence[bool]
    history_length: int
    meter: MeterEvent
    usage: UsageEvent | None
    """None if the call failed."""
    events: Sequence[Event]
    """All the events of this call, in order."""
    reply: BaseMessage | None
    started_ns: int
    view: View
    history: Sequence[BaseMessage] = ()
    """The stored conversation, which `cost` measures where it was not sent whole."""
    cost: Callable[[Sequence[BaseMessage]], int] = len


def finished_call(call: Call, reply: BaseMessage | None) -> FinishedCall | None:
    """None if nothing was sent."""
    events, prompt = tuple(call.reporter.events), call.prompt
    if not (meters := [event for event in events if isinstance(event, MeterEvent)]):
        return None
    view, tokens = call.sent.view, call.sent.system_tokens
    request = prompt.request(view)
    # Messages added around the history are metered with the system prompt, but recorded where they stood.
    system, frame = tokens[: len(request.system)], tokens[len(request.system) :]
    positions = prompt.placed(view, view.positions, [None] * len(frame))
    replies = (event for event in events if isinstance(event, UsageEvent) and event.purpose == "reply")
    return FinishedCall(
        target=call.target,
        request=request,
        system_tokens=system,
        tool_tokens=call.sent.tool_tokens,
        message_tokens=prompt.placed(view, call.sent.message_tokens, frame),
        positions=positions,
        shortened=[position in view.shortened for position in positions],
        history_length=len(prompt.history),
        meter=meters[-1],
        usage=next(replies, None),
        events=events,
        reply=reply,
        started_ns=call.started_ns,
        view=replace(view, positions=positions),
        history=prompt.history.since(0),
        cost=call.meter.cost,
    )
