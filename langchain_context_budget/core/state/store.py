"""Where stamps are kept, and the state that a call loads from them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from cachetools import LRUCache, cached
from pydantic import TypeAdapter

from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.digests import digest
from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.state.lessons import Lesson, replay
from langchain_context_budget.core.state.notes import opened, sealed
from langchain_context_budget.core.state.plan import Count, Lookup, Plan
from langchain_context_budget.core.state.short_form import MAX_CHAIN, expand, shorten
from langchain_context_budget.core.state.stamp import (
    BILL_KEY,
    READ_FORMATS,
    STAMP_KEY,
    Cost,
    Counted,
    Fetches,
    Stamp,
    Totals,
    read_stamp,
)

KEPT_STAMPS = 16
MAX_FOREIGN_STAMPS = 8
CACHED_PLANS = 256
BILL_REACH = 24
"""How many messages before the newest stamp may hold a later bill than it does."""

_TOTALS = TypeAdapter(tuple[Count, Count, Count, Cost])


@dataclass(slots=True)
class ThreadState:
    """What earlier calls left for a call to this model under these settings."""

    model: str
    basis: str
    step: int | None = None
    totals: Totals = field(default_factory=Totals)
    fetches: Fetches = field(default_factory=Fetches)
    seen: int = 0
    former: Plan | None = None
    """These come from the newest stamp of any model. Its plan's notes outlive a change of settings."""
    calibration: Calibration | None = None
    counted: Counted | None = None
    """These two come from the newest stamp of this model."""
    last: Stamp | None = None
    """The newest stamp with this basis. It has the learnt limits, and leads to the plan."""
    plan: Plan | None = None
    plan_at: int | None = None
    before: dict[str, Any] | None = None
    """`last` as stored, if the next stamp may be the short form that builds on it."""
    long_form: bool = False

    def open_notes(self, history: History, secrets: Sequence[str]) -> Plan:
        """Gives the notes that still hold, in an empty plan. A stored plan that has lost any is dropped."""
        stored = self.plan or self.former or Plan()
        notes = opened(stored.notes, history, *secrets)
        if self.plan:
            self.plan = replace(self.plan, notes=notes) if len(notes) == len(stored.notes) else None
        # The summary of an older layout is sealed as it is taken over.
        return Plan(
            notes=tuple(n if n.sealed else sealed(n, history, secrets[0]) for n in notes), owed=stored.owed
        )

    def next_step(self, history: History) -> int:
        return 1 + (sum(role_of(m) == "ai" for m in history.since(0)) if self.step is None else self.step)

    def stamp(
        self, plan: Plan | None, keep_plan: bool = True, lesson: Lesson | None = None, **figures: Any
    ) -> Stamp:
        """The next stamp. It holds a new plan, and points to one that is stored already.

        A plan that is not kept is only named, so the next call takes it as lost.
        """
        figures |= {"long_form": self.long_form or None, "plan_id": plan.id if plan else None}
        plan = plan if keep_plan else None
        stored = self.plan.lookups if self.plan else ()
        lookups = plan.lookups if plan else ()
        is_new = not (plan and self.plan and replace(plan, lookups=stored) == self.plan)
        added = lookups if is_new else lookups[len(stored) :]
        stamp = Stamp(
            model=self.model,
            basis=self.basis,
            plan_at=self.plan_at if plan and not is_new else None,
            plan=plan.to_json() if plan and is_new else None,
            lookups=len(lookups) or None,
            lookup=" ".join(lookup.encode() for lookup in added) or None,
            **figures,
        )
        stamp.short = None if self.long_form else self._short(stamp, lesson)
        return stamp

    def _short(self, stamp: Stamp, lesson: Lesson | None) -> list[Any] | None:
        """None unless the lesson alone accounts for the new calibration."""
        if not (self.before and self.last and self.calibration):
            return None
        taught = self.calibration.learn(*lesson)[0] if lesson else self.calibration
        if taught.encode() != stamp.calibration:
            return None
        stored = lesson and lesson.to_json(replay(self.last.calibration, self.last.lessons or []))
        return shorten(stamp.to_json(), self.before, stored or None)


class StampStore(ABC):
    """The stamps of a thread's earlier calls, as stored and not yet validated."""

    @abstractmethod
    def newest_first(self) -> Iterable[tuple[int, Any]]:
        """Each with its position."""

    @abstractmethod
    def at(self, position: int) -> Any: ...

    def bills(self) -> list[Totals]:
        """The thread's whole bill as its newest messages give it. The largest is the latest.

        There are several because parallel branches are not stored in the order in which they ended.
        """
        found = []
        for stored in self._stored_bills():
            with suppress(ValueError):
                found.append(Totals(*_TOTALS.validate_python(stored)))
        return found

    def _stored_bills(self) -> Iterator[Any]:
        for _, data in islice(self.newest_first(), MAX_FOREIGN_STAMPS):
            yield _bill_of(data)

    def load(self, model: str, basis: str) -> ThreadState:
        return self._load(ThreadState(model, basis), self.newest_first())

    def _load(self, state: ThreadState, stamps: Iterable[tuple[int, Any]]) -> ThreadState:
        has_model = False
        for position, data in stamps:
            if not isinstance(data, dict):
                continue
            same_model = data.get("model") == state.model
            wanted = same_model and (not has_model or data.get("basis") == state.basis)
            if not (state.step is None or wanted) or not (stamp := read_stamp(data)):
                continue
            if state.step is None:
                state.step, state.totals, state.seen = stamp.step, stamp.totals, stamp.seen
                state.fetches = stamp.fetches or state.fetches
                if stamp.basis != state.basis:
                    state.former = _plan(
                        self.at(position if stamp.plan_at is None else stamp.plan_at), stamp.plan_id
                    )
            if same_model and not has_model:
                has_model, state.calibration = True, stamp.learnt()
                state.counted = stamp.counted if state.calibration else None
            if stamp.basis == state.basis:
                state.last, state.plan_at = stamp, position if stamp.plan_at is None else stamp.plan_at
                state.plan = _plan(self.at(state.plan_at), stamp.plan_id)
                if state.plan and stamp.lookups:
                    state.plan = self._with_lookups(state.plan, stamp, range(state.plan_at, position + 1))
                break
        return state

    def _with_lookups(self, plan: Plan, last: Stamp, positions: range) -> Plan | None:
        """None if a lookup is corrupt or missing, since the request would not extend the last one."""
        own = (s for s in map(self.at, positions) if isinstance(s, dict) and s.get("basis") == last.basis)
        try:
            lookups = tuple(
                Lookup.decode(text) for stamp in own for text in (stamp.get("lookup") or "").split()
            )
        except (ValueError, AttributeError):
            return None
        return replace(plan, lookups=lookups) if len(lookups) == last.lookups else None


@dataclass(frozen=True)
class ReplyStore(StampStore):
    """Stamps that ride on the replies of the history."""

    history: History
    _expanded: dict[int, Any] = field(default_factory=dict)

    def newest_first(self) -> Iterator[tuple[int, Any]]:
        for position in reversed(range(len(self.history))):
            if data := self.at(position):
                yield position, data

    def at(self, position: int) -> Any:
        """A stamp in the short form is given whole."""
        if not isinstance(data := self._stored(position), list):
            return data
        chain, before = [], None
        for earlier in range(position, -1, -1):
            data = self._expanded.get(earlier, self._stored(earlier))
            if isinstance(data, list):
                chain.append((earlier, data))
            elif data or earlier in self._expanded:
                before = data
                break
        for earlier, data in reversed(chain):
            before = self._expanded[earlier] = expand(data, before)
        return before

    def _stored(self, position: int) -> Any:
        return (
            self.history[position].response_metadata.get(STAMP_KEY) if position < len(self.history) else None
        )

    def _stored_bills(self) -> Iterator[Any]:
        oldest = None
        for position in reversed(range(len(self.history))):
            if oldest is not None and position < oldest:
                return
            metadata = self.history[position].response_metadata
            if data := metadata.get(STAMP_KEY):
                yield _bill_of(expand(data, None) if isinstance(data, list) else data)
                oldest = position - BILL_REACH if oldest is None else oldest
            elif BILL_KEY in metadata:
                yield metadata[BILL_KEY]

    def load(self, model: str, basis: str) -> ThreadState:
        foreign = self._foreign_stamps()
        state = self._load(ThreadState(model, basis), islice(self.newest_first(), foreign, None))
        # A subagent may have counted on from this session's figures, and those never run backwards.
        for _, data in islice(self.newest_first(), foreign):
            if state.step is not None and (stamp := read_stamp(data)):
                state.step, state.totals = max(stamp.step, state.step), max(stamp.totals, state.totals)
        last, newest = state.last, next((data for _, data in self.newest_first()), None)
        if isinstance(newest, dict):
            # A short stamp names no model if the one that it builds on is gone.
            state.long_form = bool(last.long_form if last else newest.get("model") == "")
            is_last = last and not foreign and (newest.get("basis"), newest.get("step")) == (basis, last.step)
            state.before = newest if is_last and newest.get("chain", 0) in range(MAX_CHAIN) else None
        return state

    def _foreign_stamps(self) -> int:
        """How many of the newest stamps came in on replies from elsewhere, such as a subagent's answer.

        Such a reply is not at the position where it was written, and the call before it is missing.
        """
        later = None
        for n, (position, data) in enumerate(islice(self.newest_first(), MAX_FOREIGN_STAMPS + 1)):
            step = data.get("step") if isinstance(data, dict) else None
            if not isinstance(step, int):
                break
            if later == step + 1:
                return n - 1
            if data.get("seen") == position:
                return n
            later = step
        return 0


class ListStore(StampStore):
    """For replies that cannot carry stamps: the newest for each basis, with its plan, JSON-safe."""

    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self.entries = [entry for entry in entries if isinstance(entry, dict)][:KEPT_STAMPS]

    def newest_first(self) -> Iterable[tuple[int, Any]]:
        return enumerate(self.entries)

    def at(self, position: int) -> Any:
        return self.entries[position] if position < len(self.entries) else None

    def record(self, stamp: Stamp) -> None:
        entry = stamp.to_json()
        if (holder := entry.pop("plan_at", None)) is not None:
            earlier = self.at(holder) or {}
            entry["plan"] = earlier.get("plan")
            if stamp.lookups:
                entry["lookup"] = f"{earlier.get('lookup', '')} {stamp.lookup or ''}".strip()
        others = [other for other in self.entries if other.get("basis") != stamp.basis]
        self.entries = [entry, *others][:KEPT_STAMPS]


def _bill_of(stamp: Any) -> Any:
    return stamp.get("bill") or stamp.get("totals") if isinstance(stamp, dict) else None


@cached(LRUCache(CACHED_PLANS), key=digest, lock=threading.Lock())
def _parsed(data: Any) -> Plan:
    return Plan.from_json(data)


def _plan(data: Any, plan_id: str | None) -> Plan | None:
    try:
        plan = _parsed(data["plan"]) if plan_id and data["format"] in READ_FORMATS else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return plan if plan and plan.id == plan_id else None
