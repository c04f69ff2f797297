"""The conversation as one request shows it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.entries import SHORT_WORDS
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.outcomes import SHORT_RESULT
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.estimator.features import ZERO, Vector
from langchain_context_budget.core.estimator.message_features import Features
from langchain_context_budget.core.state.plan import Detail, Plan


@dataclass(slots=True)
class View:
    """The messages of a request, and where each came from."""

    plan: Plan | None = None
    messages: list[BaseMessage] = field(default_factory=list)
    positions: list[int | None] = field(default_factory=list)
    """None for a message that we wrote."""
    digests: list[int] = field(default_factory=list)
    is_result: list[bool] = field(default_factory=list)
    shortened: set[int] = field(default_factory=set)
    """Positions of the stored messages of which only a part is shown."""
    quoted: set[int] = field(default_factory=set)
    """Positions of the stored messages that a journal lists. The plan says in what detail."""
    looked_up: set[int] = field(default_factory=set)
    """Positions of the stored messages that lookups quote."""
    recent_starts: list[int] = field(default_factory=list)
    """Indexes in `messages` of the steps that may count as recent."""
    repairs: dict[int, Counter[str]] = field(default_factory=dict)
    """By the position of the step."""
    stacked: Vector = field(default_factory=lambda: np.empty((0, len(ZERO))))
    _unstacked: list[Vector] = field(default_factory=list)

    def add(self, message: BaseMessage, position: int | None, features: Features) -> None:
        if features.restarts:
            # The server skips whatever precedes its own summary.
            self.stacked, self._unstacked = np.zeros((len(self.messages), len(ZERO))), []
        self.messages.append(message)
        self.positions.append(position)
        self.digests.append(features.digest)
        self.is_result.append(role_of(message) == "tool")
        self._unstacked.append(features.vector)

    def is_whole(self, position: int, history: History) -> bool:
        """Whether all the text of this stored message is there, in the journal or in its place."""
        if self.plan and position in self.quoted:
            detail = self.plan.detail(position)
            short = SHORT_RESULT if role_of(history[position]) == "tool" else SHORT_WORDS
            return detail == Detail.WHOLE or (detail == Detail.ROW and len(history[position].text) <= short)
        return position in self.positions and position not in self.shortened

    def vectors(self) -> Vector:
        """A row for each message."""
        if self._unstacked:
            self.stacked, self._unstacked = np.concatenate([self.stacked, self._unstacked]), []
        return self.stacked

    def until(self, end: int) -> "View":
        """The messages before this index, for measuring."""
        columns = self.messages[:end], self.positions[:end], self.digests[:end], self.is_result[:end]
        return View(self.plan, *columns, self.shortened, stacked=self.vectors()[:end])

    def copy(self, messages: list[BaseMessage]) -> "View":
        """A view that can be extended without touching this one."""
        return View(
            self.plan,
            messages,
            [*self.positions],
            [*self.digests],
            [*self.is_result],
            {*self.shortened},
            {*self.quoted},
            {*self.looked_up},
            [*self.recent_starts],
            {**self.repairs},
            self.vectors(),
        )
