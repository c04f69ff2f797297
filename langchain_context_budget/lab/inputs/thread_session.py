"""A session from a thread that we budgeted. Its stamps give each request's size, and its plans the items."""

from dataclasses import replace
from itertools import groupby, pairwise
from typing import cast

import numpy as np
from langchain_core.messages import AIMessage, BaseMessage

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
from langchain_context_budget.core.state.plan import LAYOUT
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
from langchain_context_budget.lab.inputs.session import CallSummary, Contents, Session, apportion, by_category
from langchain_context_budget.lab.inputs.thread import OLDER_PLAN, omitted_in, stamps_of, view_at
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
        session.calls, session.items, session.called = earlier.calls, earlier.items, earlier.called
    session.recorded_cost = stamps[max(stamps)].totals.cost
    plans: dict[str, str | None] = {}
    # Under one plan each request extends the last, so only the longest is rebuilt.
    for (basis, plan, _), group in groupby(stamps, lambda at: _shown_by(stamps[at])):
        positions = list(group)
        view = view_at(conversation, positions[-1], stamps[positions[-1]])
        sent = _Requests(conversation, view, stamps[positions[-1]], session) if view else None
        if view and view.plan and view.plan.layout < LAYOUT and OLDER_PLAN not in session.notes:
            session.notes.append(OLDER_PLAN)
        for position in positions:
            reply = cast(AIMessage, messages[position])
            call = _call(reply, stamps[position], new_plan=plan not in (None, plans.get(basis)))
            session.calls.append(sent.itemise(call, position) if sent else call)
            session.called.update(called_tools(reply))
            plans[basis] = plan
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
        rules, self._view, self._session = named_target(conversation.model or "").rules, view, session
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
        self._items, self._opening = [*missing, *items], len(missing) + len(fixed)
        self._sizes = np.array([1.0] * len(missing) + sizes)
        self._stored, self._rules = conversation.messages, rules
        self._omitted = omitted_in(conversation, view)
        self._rows = session.rows_of(self._items)
        # The meter counts tool output that arrives as a user message as history.
        self._metered = np.array(
            ["history" if item.authority == "user" else item.category for item in self._items]
        )

    def itemise(self, call: CallSummary, position: int) -> CallSummary:
        later = (n for n, at in enumerate(self._view.positions) if at is not None and at >= position)
        end = self._opening + next(later, len(self._view.positions))
        rows, tokens = self._rows[:end], self._sizes[:end].copy()
        for category, size in call.categories.items():
            own = self._metered[:end] == category
            tokens[own] *= size / (tokens[own].sum() or 1)
        before = self._session.calls[-1].contents if self._session.calls else None
        old, new = (
            [self._session.items[row].identity for row in one]
            for one in (before.rows if before else (), rows)
        )
        reused = next(
            (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), end)
        )
        scale = tokens[self._opening :].sum() / (self._sizes[self._opening : end].sum() or 1)
        held = set(old)
        resent = float(tokens[[key in held for key in new]].sum())
        contents = Contents(rows, tokens, reused, resent, self._session.last_tokens(reused))
        return replace(
            call,
            categories=by_category(self._items[:end], tokens, call.tokens),
            contents=contents,
            omitted=self._omitted.model_copy(update={"unsent": self._unsent(position, scale)}),
        )

    def _unsent(self, position: int, scale: float) -> list[Item]:
        """The messages since the previous call that this one did not send whole, at their whole size."""
        start = next((n for n in reversed(range(position)) if isinstance(self._stored[n], AIMessage)), 0)
        if not (cut := set(range(start, position)) - (set(self._view.positions) - self._view.shortened)):
            return []
        new = self._stored[start:position]
        sizes = [scale * float(features_of(message, self._rules).vector @ self._weights) for message in new]
        items = items_of(Request((), new), sizes, range(start, position), [False] * len(new))
        return [item for item in items if item.position in cut]
