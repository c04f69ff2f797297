"""A session from a saved conversation: what each call would have sent, had nothing been trimmed."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from langchain_core.messages import AIMessage, BaseMessage
from numpy.typing import NDArray

from langchain_context_budget.adapters.capture.items import Describer, called_tools
from langchain_context_budget.adapters.capture.payload import digest
from langchain_context_budget.adapters.capture.record import Category, Item
from langchain_context_budget.adapters.formats.usage import read_usage, served_model
from langchain_context_budget.core.conversation.marks import SOURCE_KEY
from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.request import Request, Usage
from langchain_context_budget.lab.inputs.conversation import Conversation
from langchain_context_budget.lab.inputs.messages.read import TOOL_OUTPUT
from langchain_context_budget.lab.inputs.recorded_counts import RecordedCounts
from langchain_context_budget.lab.inputs.session import (
    CATEGORIES,
    UNKNOWN,
    CallSummary,
    Contents,
    Listing,
    Session,
    apportion,
)

UNRECORDED = "unrecorded"
# Shared, since a thread's requests have most of their messages in common.
_DESCRIBER = Describer()


def session_from_conversation(conversation: Conversation) -> Session:
    model, messages = conversation.model or "", conversation.messages
    recorded = RecordedCounts(conversation, Calibration.prior())
    tokens, opening = recorded.tokens, recorded.opening
    request = Request(conversation.system, messages, conversation.tools)
    items = items_of(request, tokens.tolist(), range(len(messages)), [False] * len(messages))

    session = Session(conversation.name, "conversation", conversation.folder, items=items)
    session.notes, session.left_out = [*conversation.notes], Counter(conversation.left_out)
    session.called.update(name for position in recorded.usages for name in called_tools(messages[position]))
    complete = bool(conversation.system) and bool(conversation.tools or not session.called)
    standing = _reconcile(recorded, complete)
    saved = np.r_[0, np.cumsum(tokens)]
    fits = list(_fits(recorded, saved, standing))
    if conversation.total_input and recorded.usages and not any(recorded.usages.values()):
        # Running sums are rounded, so that the calls add up to the total.
        sizes = saved[[opening + position for position in recorded.usages]]
        shares = np.diff(np.rint(np.cumsum(sizes) * conversation.total_input / sizes.sum()), prepend=0)
        fits = [(0.0, float(scale)) for scale in shares / sizes]
        session.notes.append("The file records the input of all its calls as one sum, which is shared out.")
    rows, shift = np.arange(len(items)), any(unrecorded for unrecorded, _ in fits)
    running = np.cumsum(
        [np.r_[0, tokens * [i.category == name for i in items]] for name in CATEGORIES], axis=1
    )
    groups = np.zeros(len(items), np.intp)
    if shift:
        # What was not saved is a first item of size 1, which each call scales by itself.
        rows, tokens, groups = np.r_[len(items), rows], np.r_[1, tokens], np.r_[1, groups]
        items.append(unrecorded_item(max(unrecorded for unrecorded, _ in fits), "system"))
        session.notes.append(
            "The server's counts exceed the saved messages, probably by a system prompt or tools that "
            f"were not saved. The difference is the source `{UNRECORDED}`."
        )
    session.shrunk = sum(scale < 0.95 for _, scale in fits) if recorded.counts else 0

    listing, reused, prefix = Listing(rows, tokens, groups), 0, 0.0
    for step, (position, usage) in enumerate(recorded.usages.items(), 1):
        (unrecorded, scale), end = fits[step - 1], opening + position
        sizes = running[:, end] * scale + [unrecorded * (name == "system") for name in CATEGORIES]
        total = usage.input_tokens if usage else round(sizes.sum())
        prefix, shown = min(prefix, total), end + shift
        session.calls.append(
            CallSummary(
                step,
                _model(messages[position], model),
                apportion(sizes.tolist(), total),
                usage or Usage(total, round(tokens[shown])),
                reported=bool(usage),
                error=recorded.errors.get(position),
                compacted=conversation.compacted and step == 1,
                contents=Contents(listing, shown, (scale, unrecorded), reused, prefix, prefix),
            )
        )
        reused, prefix = shown, total
    return session


def session_from_totals(conversation: Conversation) -> Session:
    session = Session(
        conversation.name, "totals", conversation.folder, left_out=Counter(conversation.left_out)
    )
    for step, reply in enumerate(conversation.totals_only, 1):
        if call := total_of(reply, step):
            session.calls.append(call)
            session.called.update(called_tools(reply))
    return session


def total_of(reply: AIMessage, step: int) -> CallSummary | None:
    """The call of which only the reply's usage is known. None if it has none."""
    if not (usage := read_usage(reply)):
        return None
    categories: dict[str, int] = {**dict.fromkeys(CATEGORIES, 0), UNKNOWN: usage.input_tokens}
    return CallSummary(step, _model(reply, ""), categories, usage, reported=True)


def _model(reply: BaseMessage, default: str) -> str:
    return served if isinstance(served := served_model(reply), str) else default


def _reconcile(recorded: RecordedCounts, complete: bool) -> float:
    """Scales the items between two counts, in place, to the difference between those counts.

    Returns the tokens of every request that no saved item accounts for.
    """
    tokens, start, before, standing = recorded.tokens, 0, 0, 0.0
    for position, count in recorded.counts.items():
        end = recorded.opening + position
        estimate = tokens[start:end].sum()
        plausible = _plausible(count - before, estimate)
        if not before and count > estimate and not (plausible and complete):
            standing = min(count - estimate, recorded.unrecorded or count)
        elif plausible:
            tokens[start:end] *= (count - before) / estimate
        start, before = end, count
    return standing


def _fits(
    recorded: RecordedCounts, saved: NDArray[np.float64], standing: float
) -> Iterator[tuple[float, float]]:
    """For each call, the unrecorded tokens and the factor on the saved ones that give the server's count."""
    unrecorded, scale = standing, 1.0
    for position, usage in recorded.usages.items():
        if usage:
            count, known = usage.input_tokens, float(saved[recorded.opening + position])
            excess = count - known if count - known > 0.5 else 0.0
            unrecorded = max(excess, standing if standing < count else 0.0)
            scale = (count - unrecorded) / (known or 1)
        yield unrecorded, scale


def _plausible(counted: float, estimate: float) -> bool:
    """Whether the difference between two of the server's counts can be the size of what was added."""
    return max(0.4 * estimate - 20, 0) < counted < 2.5 * estimate + 50 and estimate > 0


def items_of(
    request: Request, tokens: Sequence[float], positions: Sequence[int | None], shortened: Sequence[bool]
) -> list[Item]:
    items, _ = _DESCRIBER.describe(request, list(map(round, tokens)), positions, shortened, b"")
    for item, message in zip(reversed(items), reversed(request.messages), strict=False):
        if message.response_metadata.get(SOURCE_KEY) == TOOL_OUTPUT:
            item.category, item.source, item.type = "tool_outputs", TOOL_OUTPUT, "tool_result"
    return items


def unrecorded_item(tokens: float, category: Category) -> Item:
    """Stands for a system prompt or tools of which only the size is known."""
    return Item(
        digest=digest(category.encode(), b""),
        bytes=0,
        tokens=round(tokens),
        category=category,
        source=UNRECORDED if category == "system" else "tool_definition",
        type="opaque",
        authority="system",
        scope="standing",
        position=None,
    )
