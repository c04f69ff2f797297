"""/context: how a thread stands, read from the stamps on its stored messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages, messages_from_dict

from langchain_context_budget.adapters.telemetry.terminal import zone_bar
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.events import Zones
from langchain_context_budget.core.recall.repeats import fetches
from langchain_context_budget.core.state.stamp import BILL_KEY, Compacted, Sent, Stamp, Totals, read_stamp
from langchain_context_budget.core.state.store import ReplyStore

_SHOWN_IF_ANY = ("recalls", "repeats", "thrashing", "unmetered_replies")
_NOT_METERED = "not metered: no reply in this thread came through ContextBudgetMiddleware or with_budget"


class Status(dict[str, Any]):
    """JSON-safe as it is. It prints as a bar."""

    def __str__(self) -> str:
        step, total, budget, bill = self["step"], self["total"], self["budget"], self["bill"]
        if not step:
            return "no model call yet" if total == 0 else _NOT_METERED
        notes = "".join(f" {name}={self[name]}" for name in _SHOWN_IF_ANY if self[name])
        drawn = budget and self["zones"] and zone_bar(step, Zones(**self["zones"]), budget)
        return (
            f"{drawn or f'{step:>3} {total:,} tokens'}  compactions={len(self['compactions'])} "
            f"billed={bill['input_tokens'] + bill['output_tokens']:,} cost={bill['cost']:.4f}{notes}"
        )


def context_status(messages: Iterable[BaseMessage | Mapping[str, Any]]) -> dict[str, Any]:
    """What a thread's last request held, its budget, the compactions and recalls so far, and the bill.

    Takes the stored messages, or the dicts that a LangGraph server gives for them. It prints as a bar.
    """
    store = ReplyStore(history := History([*map(_readable, messages)]))
    stamps = [stamp for _, data in store.newest_first() if (stamp := read_stamp(data))]
    # The message that ends a run at a spending cap holds a bill, and is no model's reply.
    replies = sum(role_of(m) == "ai" and BILL_KEY not in m.response_metadata for m in history.since(0))
    unknown = replies and not stamps
    last = stamps[0] if stamps else None
    sent, zones = last.sent if last else Sent(0, 0, 0, 0), None
    if last and last.recent is not None:
        system = sent.system + sent.tools
        zones = vars(Zones(system, last.recent, sum(sent) - system - last.recent, last.response_buffer or 0))
    return Status(
        step=last.step if last else 0,
        total=None if unknown else sum(sent),
        budget=last.budget if last else None,
        zones=zones,
        sources=None if unknown else sent._asdict(),
        compactions=[{"step": s.step, **figures} for s in reversed(stamps) for figures in _compactions(s)],
        bill=max(store.bills(), default=Totals())._asdict(),
        **fetches(history)._asdict(),
        unmetered_replies=max(replies - len(stamps), 0),
    )


def _compactions(stamp: Stamp) -> list[dict[str, Any]]:
    # Format 1 shows a compaction only by its new plan.
    if stamp.format == 1 and stamp.plan:
        return [dict.fromkeys(Compacted._fields)]
    return [compacted._asdict() for compacted in stamp.compactions or ()]


def _readable(message: object) -> BaseMessage:
    if isinstance(message, BaseMessage):
        return message
    if not isinstance(message, Mapping):
        raise InputError(f"Expected messages, not {type(message).__name__}. Pass the state's `messages`.")
    fields = {"content": "", **message}
    try:
        if "type" in fields:
            return messages_from_dict([{"type": fields["type"], "data": fields}])[0]
        return convert_to_messages([fields])[0]
    except (ValueError, KeyError, TypeError, AttributeError):
        # Not the error's own text, which quotes the message.
        raise InputError(
            "One of the dicts is not a message. Pass the state's `messages` unchanged."
        ) from None
