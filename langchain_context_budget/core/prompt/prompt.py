"""The part of a request that no plan covers, and how it gives way when it leaves the conversation no room."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.bisection import largest
from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import RECENT_SHARE, Measurement, Meter
from langchain_context_budget.core.compaction.documents import documents_in, without
from langchain_context_budget.core.compaction.truncate import truncate_fairly
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import GAP
from langchain_context_budget.core.conversation.marks import TRIMMABLE_KEY
from langchain_context_budget.core.conversation.parts import Part, Passage, parts_of, role_of, with_texts
from langchain_context_budget.core.prompt.frame import split_frame
from langchain_context_budget.core.request import Request
from langchain_context_budget.core.state.plan import Plan
from langchain_context_budget.core.view.view import View

PIN_MARGIN = 1.25

_T = TypeVar("_T")


class Prompt:
    """A request's system messages and its frame. They are metered together, and each is sent in its place."""

    def __init__(self, request: Request) -> None:
        given = History(request.messages)
        self.history, frame = split_frame(given, request.stored)
        self._request, self._anchors = request, [anchor for anchor, _ in frame]
        self._split = len(request.system) + len(given.system)
        self.messages = self._whole = [*request.system, *given.system, *(message for _, message in frame)]
        """The system messages and then the frame, as they will be sent."""
        self._documents_left_out, self._frame_is_cut = 0, False

    def request(self, view: View) -> Request:
        """The request that shows this view of the history."""
        messages = self.placed(view, view.messages, self.messages[self._split :])
        return replace(self._request, system=self.messages[: self._split], messages=messages)

    def trim(self, measured: Measurement, meter: Meter, limits: Limits) -> bool:
        """Makes room for the conversation, if it must. Returns whether the meter now has another prompt.

        The outcome does not depend on the newest steps, so that it is the same from call to call.
        """
        marked = any(TRIMMABLE_KEY in message.response_metadata for message in self._whole)
        if not (marked or self._anchors):
            return False
        view, before = measured.view, self.messages
        tight = view.plan or before is not self._whole or measured.total + measured.margin > limits.budget
        pins = measured.pinned_tokens() * PIN_MARGIN
        # Recent steps get their share once there are any, which also covers most of the estimate's margin.
        share = RECENT_SHARE * limits.budget if len(self.history) > 1 else 0

        def fits(messages: list[BaseMessage], pins: float, cap: int | None = None) -> bool:
            # The prompt that was sent last has some slack, so that the estimate's drift does not change it.
            slack = share / 4 if meter.set_system(messages) else 0
            alone = meter.measure(View())
            need = alone.total + pins + max(share, alone.margin + share / 2) - slack
            zone = max(alone.fixed, meter.fixed_cost()) - sum(alone.system_tokens[self._split :])
            return (not tight or need < limits.budget) and zone <= (cap or zone)

        parts = [part for n, message in enumerate(self._whole) for part in parts_of(message, n)]
        documents = documents_in(parts, self._whole.__getitem__)

        def keeping(count: int) -> list[BaseMessage]:
            gone = documents[: len(documents) - count]
            return _showing(self._whole, {part: without(part.passage(), gone) for part, _, _ in gone})

        kept = largest(0, len(documents), lambda count: fits(keeping(count), pins, limits.system))
        self.messages, self._documents_left_out = keeping(kept), len(documents) - kept
        # Text that is not marked is cut only where it takes over half of the budget.
        whole, pins = self.messages, min(pins, limits.budget / 2 - share)
        self._frame_is_cut = bool(self._anchors) and not fits(whole, pins)
        if self._frame_is_cut:
            sizes = {
                part: meter.count(part.text)
                for n in range(self._split, len(whole))
                for part in parts_of(whole[n], n)
                if part.kind == "text"
            }

            def within(allowance: int) -> list[BaseMessage]:
                passages = groupby(truncate_fairly(sizes, allowance), key=lambda passage: passage.part)
                return _showing(whole, {part: [*own] for part, own in passages})

            # In coarse steps, so that a small change in the estimate leaves the cut where it was.
            step = limits.budget // 20 + 1
            self.messages = within(step * largest(0, 20, lambda n: fits(within(step * n), pins)))
        meter.set_system(self.messages)
        return self.messages is not before

    def left_out(self, view: View, previous: Plan | None) -> tuple[int, bool]:
        """How many documents gave way, and whether the frame was cut. Stored ones count at a new plan."""
        count = self._documents_left_out
        for at in view.shortened.intersection(view.positions) if view.plan is not previous else ():
            shown = view.messages[view.positions.index(at)].text
            documents = documents_in(parts_of(self.history[at], at), self.history.__getitem__)
            count += sum(part.text[start:end].strip() not in shown for part, start, end in documents)
        return count, self._frame_is_cut

    def placed(self, view: View, items: list[_T], added: Sequence[_T]) -> list[_T]:
        """`items` has one entry for each message of the view, and `added` one for each of the frame."""
        placed = [*items] if added else items
        for anchor, item in reversed([*zip(self._anchors, added, strict=True)]):
            placed.insert(_index_for(view, anchor), item)
        return placed


def _index_for(view: View, anchor: int) -> int:
    """Directly before the user message that followed it, or else after the last step that preceded it."""
    if (
        anchor
        and anchor in view.positions
        and role_of(view.messages[n := view.positions.index(anchor)]) == "human"
    ):
        return n
    end = max((n + 1 for n, at in enumerate(view.positions) if at is not None and at < anchor), default=0)
    return next((n for n in range(end, len(view.messages)) if not view.is_result[n]), len(view.messages))


def _showing(messages: list[BaseMessage], kept: dict[Part, list[Passage]]) -> list[BaseMessage]:
    """The messages with only these passages of these parts, and a mark at each gap."""
    shown = [*messages] if kept else messages
    for part, passages in kept.items():
        pieces, at = [], 0
        for _, start, end in [*passages, part.passage(len(part.text))]:
            pieces += [GAP] * (start > at) + [part.text[max(start, at) : end]]
            at = max(at, end)
        shown[part.position] = with_texts(shown[part.position], {part.slot: "".join(pieces)})
    return shown
