"""A session from a thread that we budgeted. Its stamps give each request's size, and its plans the items."""

from dataclasses import replace
from itertools import groupby, pairwise
from typing import cast

import numpy as np
from langchain_core.messages import AIMessage, BaseMessage
from numpy.typing import NDArray

from langchain_context_budget.adapters.capture.items import called_tools
from langchain_context_budget.adapters.capture.record import Item
from langchain_context_budget.adapters.capture.writer import name_stand_ins
from langchain_context_budget.adapters.formats.usage import read_usage, served_model
from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.estimator.message_features import features_of, schema_features
from langchain_context_budget.core.recall.repeats import fetches
from langchain_context_budget.core.request import Request, Usage
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.inputs.conversation import Conversation
from langchain_context_budget.lab.inputs.conversation_session import (
    items_of,
    session_from_conversation,
    session_from_totals,
    total_of,
    unrecorded_item,
)
from langchain_context_budget.lab.inputs.fetches import Refetches
from langchain_context_budget.lab.inputs.left_out import LeftOut
from langchain_context_budget.lab.inputs.session import (
    CATEGORIES,
    CallSummary,
    Contents,
    Listing,
    Session,
    apportion,
)
from langchain_context_budget.lab.inputs.threads.doubts import NO_RECORD, doubt_of
from langchain_context_budget.lab.inputs.threads.thread import omitted_in, stamps_of, view_at, views_before
from langchain_context_budget.lab.wording import counted

_NOTE = (
    "These figures are the records on the thread's replies. A thread holds neither the system prompt nor the "
    "tools, so their sizes show but changes to them do not. A capture shows those."
)
_UNSTAMPED = LeftOut("assistant message", "with no record of a call")


def session_from_thread(conversation: Conversation) -> Session:
    if not conversation.messages:
        return session_from_totals(conversation)
    if not (stamps := stamps_of(conversation)):
        return session_from_conversation(conversation)
    messages, first = conversation.messages, min(stamps)
    # The calls from before the budget was added sent the whole history.
    earlier = session_from_conversation(replace(conversation, messages=messages[:first])) if first else None
    session = Session(conversation.name, "thread", conversation.folder, notes=[*conversation.notes, _NOTE])
    session.left_out.update(conversation.left_out)
    if earlier and earlier.calls:
        session.calls = [replace(call, doubt=NO_RECORD.brief) for call in earlier.calls]
        session.items, session.called = earlier.items, earlier.called
    session.recorded_cost = stamps[max(stamps)].totals.cost
    plans: dict[str, str | None] = {}
    planning = [stamp for stamp in stamps.values() if stamp.plan]
    # Under one plan each request extends the last, so only the longest is rebuilt.
    for (basis, plan, _), group in groupby(stamps, lambda at: _shown_by(stamps[at])):
        positions = list(group)
        view = view_at(conversation, positions[-1], stamps[positions[-1]], stamps[positions[0]])
        sent = _Requests(conversation, view, stamps[positions[-1]], session) if view else None
        prefixes, step, doubt = views_before(view or View(), positions), None, None
        for position, prefix in zip(positions, prefixes, strict=True):
            reply, stamp = cast(AIMessage, messages[position]), stamps[position]
            call = _call(reply, stamp, new_plan=plan not in (None, plans.get(basis)))
            if sent:
                # Each call is checked, since the later ones may have been sent a message as it was edited.
                # The further replies of a paused turn carry the digest of its first request.
                doubt = doubt if stamp.step == step else doubt_of(stamp, prefix, planning)
                call = replace(
                    sent.itemise(call, position, len(prefix.messages)), doubt=doubt.brief if doubt else None
                )
            session.calls.append(call)
            session.called.update(called_tools(reply))
            plans[basis], step = plan, stamp.step
    _count_fetches(session, messages)
    if changed := sum(call.contents is None for call in session.calls):
        session.notes.append(
            f"The history has changed since {counted(changed, 'call')}, which have totals only."
        )
    # Another node's model, or one without the budget, leaves replies with a count but no stamp.
    for position, reply in conversation.replies().items():
        if position > first and position not in stamps:
            unstamped = total_of(reply, session.calls[-1].step + 1)
            session.calls += [unstamped] if unstamped else []
            session.left_out[_UNSTAMPED] += not unstamped
    return session


def _count_fetches(session: Session, messages: list[BaseMessage]) -> None:
    """As the stamps record them. Those of formats 1 and 2 do not, so there the messages have to tell."""
    recorded = fetches(History(messages))
    session.repeats, session.thrashing = recorded.repeats, recorded.thrashing
    if not recorded.repeats:
        refetches, starts = Refetches(), [c.stored for c in session.calls if c.compacted and c.stored]
        stretches = pairwise([0, *starts, len(messages)])
        session.repeats = sum(refetches.in_stretch(messages[start:end]) for start, end in stretches)


def _shown_by(stamp: Stamp) -> tuple[str, str | None, int | None]:
    return stamp.basis, stamp.plan_id, stamp.lookups


def _call(reply: AIMessage, stamp: Stamp, new_plan: bool) -> CallSummary:
    estimate, usage = sum(stamp.sent), read_usage(reply)
    count = usage.prompt_tokens if usage else None
    return CallSummary(
        step=stamp.step,
        model=str(served_model(reply) or ""),
        categories=apportion(stamp.sent, usage.input_tokens if usage else estimate),
        usage=usage or Usage(estimate, 0),
        reported=bool(usage),
        error=estimate / count - 1 if count else None,
        budget=stamp.budget,
        # A format 1 stamp lists no compactions, so there a new plan is the only sign of one.
        compacted=new_plan or bool(stamp.compactions),
        compactions=stamp.compactions or (),
        stored=stamp.seen,
    )


class _Requests:
    """The requests under one plan, each of which is a prefix of this view."""

    def __init__(self, conversation: Conversation, view: View, stamp: Stamp, session: Session) -> None:
        rules, self._session = named_target(conversation.model or "").rules, session
        weights = self._weights = (stamp.learnt() or Calibration.prior()).weights
        fixed = [float(schema_features(tool).vector @ weights) for tool in conversation.tools]
        fixed += [float(features_of(message, rules).vector @ weights) for message in conversation.system]
        request = Request(conversation.system, view.messages, conversation.tools)
        sizes = [*fixed, *view.vectors() @ weights]
        items = items_of(request, sizes, view.positions, [at in view.shortened for at in view.positions])
        name_stand_ins(items, view.messages, view)
        missing = [
            unrecorded_item(1, name) for name in ("tools", "system") if all(i.category != name for i in items)
        ]
        for item in items:
            item.repeat_of = None if item.repeat_of is None else item.repeat_of + len(missing)
        items, self._opening = [*missing, *items], len(missing) + len(fixed)
        self._stored, self._rules = conversation.messages, rules
        self._omitted = omitted_in(conversation, view)
        self._whole = set(view.positions) - view.shortened
        # The meter counts tool output that arrives as a user message as history.
        metered = [CATEGORIES.index("history" if i.authority == "user" else i.category) for i in items]
        self._listing = Listing(
            session.rows_of(items), np.array([1.0] * len(missing) + sizes), np.array(metered, np.intp)
        )
        self._identities = [item.identity for item in items]
        added = np.zeros((len(items) + 1, len(CATEGORIES), len(CATEGORIES)))
        shown = [CATEGORIES.index(item.category) for item in items]
        added[np.arange(1, len(added)), metered, shown] = self._listing.sizes
        self._running = added.cumsum(axis=0)
        """The size of each prefix, by the meter's category and then by the report's."""
        self._held: set[str] = set()
        """The identities of the previous request's items."""

    def itemise(self, call: CallSummary, position: int, messages: int) -> CallSummary:
        """Takes the calls in order, and reads only the items that each one adds."""
        end = self._opening + messages
        sizes = self._running[end].sum(axis=1)
        scales = np.array([call.categories[name] for name in CATEGORIES]) / np.where(sizes, sizes, 1)
        conversation = sizes - self._running[self._opening].sum(axis=1)
        scale = float(scales @ conversation / (conversation.sum() or 1))
        return replace(
            call,
            categories=apportion((scales @ self._running[end]).tolist(), call.tokens),
            contents=self._contents(end, scales),
            omitted=self._omitted.model_copy(update={"unsent": self._unsent(position, scale)}),
        )

    def _contents(self, end: int, scales: NDArray[np.float64]) -> Contents:
        session, listing, identities = self._session, self._listing, self._identities
        before = session.calls[-1].contents if session.calls else None
        if before and before.listing is listing:
            start = reused = before.length
            prefix = float(self._running[reused].sum(axis=1) @ np.array(before.scales))
        else:
            old = [session.items[row].identity for row in (before.rows if before else ())]
            pairs = enumerate(zip(old, identities[:end], strict=False))
            reused = next((n for n, (a, b) in pairs if a != b), min(len(old), end))
            start, prefix, self._held = 0, session.last_tokens(reused), set(old)
        again = [n for n in range(start, end) if identities[n] in self._held]
        resent = (
            self._running[start].sum(axis=1) @ scales + listing.sizes[again] @ scales[listing.groups[again]]
        )
        if not start:
            self._held.clear()
        self._held.update(identities[start:end])
        return Contents(listing, end, scales.tolist(), reused, float(resent), prefix)

    def _unsent(self, position: int, scale: float) -> list[Item]:
        """The messages since the previous call that this one did not send whole, at their whole size."""
        start = next((n for n in reversed(range(position)) if isinstance(self._stored[n], AIMessage)), 0)
        if not (cut := set(range(start, position)) - self._whole):
            return []
        new = self._stored[start:position]
        sizes = [scale * float(features_of(message, self._rules).vector @ self._weights) for message in new]
        items = items_of(Request((), new), sizes, range(start, position), [False] * len(new))
        return [item for item in items if item.position in cut]
