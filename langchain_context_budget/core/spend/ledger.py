"""The accounts of one run, which all its calls share, whichever agent makes them."""

import threading
from collections.abc import Iterable
from math import inf

from langchain_context_budget.core.spend.caps import CapReading, Caps, SpendLimitError
from langchain_context_budget.core.state.stamp import Totals

WARNING_SHARE = 0.8


class Ledger:
    """What one run has spent on one thread. A subagent on another thread has its caller's as parent."""

    def __init__(self, parent: "Ledger | None" = None) -> None:
        self.ancestors: list[Ledger] = [parent, *parent.ancestors] if parent else []
        self.lock: threading.Lock = parent.lock if parent else threading.Lock()
        self.spent = Totals()
        self.in_flight: dict[Tab, Totals] = {}
        self.caps = Caps()
        """The tightest that any call has brought, so that an agent's caps bind its subagents."""
        self.refusal: CapReading | None = None
        self.unpriced: str | None = None
        """A model that was to be called under a cost cap, and has no price."""
        self.warned: set[str] = set()
        self.charged: set[object] = set()
        self.is_saved = self.resumes = False
        """Whether the thread has a checkpointer, and whether this invocation carries on an unfinished run."""
        self._opening = self.run_began = Totals()
        """The thread's bill before this invocation, and before the run that it carries on."""
        self._issued: set[tuple[int, int]] = set()

    @property
    def run(self) -> Totals:
        """Everything under the top-level invocation, and under those that it carries on."""
        top = self.ancestors[-1] if self.ancestors else self
        earlier = (max(now - then, 0) for now, then in zip(top._opening, top.run_began, strict=True))
        return top.spent.plus(Totals._make(earlier))

    @property
    def bill(self) -> Totals:
        """The thread's whole bill."""
        return self._opening.plus(self.spent)

    def open(self, stored: Iterable[Totals], run_began: Totals | None = None) -> None:
        """Takes in the bills that a call found in its history, except those that this run wrote there."""
        with self.lock:
            latest = max((bill for bill in stored if bill[:2] not in self._issued), default=Totals())
            if latest > self._opening:
                self._opening, self.run_began = latest, (self.resumes and run_began) or latest

    def issue(self) -> Totals:
        """The bill, to be stored on a message."""
        with self.lock:
            self._issued.add((bill := self.bill)[:2])
        return bill

    def readings(self, caps: Caps, request: Totals) -> list[CapReading]:
        top = self.ancestors[-1] if self.ancestors else self
        run, bill = self.run.plus(*top.in_flight.values()), self.bill.plus(*self.in_flight.values())
        spent, asked = (run.tokens, run.cost, bill.cost), (request.tokens, request.cost, request.cost)
        return [*map(CapReading, Caps._fields, caps, spent, asked)]


class Tab:
    """One call's dealings with a ledger: it reserves its input, and is then charged what it used."""

    def __init__(self, ledger: Ledger, caps: Caps, enforce: bool, agent: str | None = None) -> None:
        self.ledger, self.agent, self._caps = ledger, agent, caps
        self._ledgers = [ledger, *ledger.ancestors]
        self._closed = False
        self.key: object = None
        """Names a call that several callbacks may see, so that it is charged once."""
        self.is_paid = False
        """Set if another budget charges this call, so that it is only reported."""
        if enforce:
            with ledger.lock:
                ledger.caps = Caps(*map(min, ledger.caps, caps))

    @property
    def is_capped(self) -> bool:
        return any(min(own.caps) < inf for own in self._ledgers)

    @property
    def caps_cost(self) -> bool:
        return any(min(own.caps.max_run_cost, own.caps.max_session_cost) < inf for own in self._ledgers)

    def reserve(self, request: Totals, held: Totals | None = None) -> None:
        """Raises `SpendLimitError`. After one refusal every call is refused, so that the whole run stops.

        `held` is what this call's earlier requests used, if they are not charged yet.
        """
        with self.ledger.lock:
            self._hold(held)
            for ledger in self._ledgers:
                passed = (r for r in ledger.readings(ledger.caps, request) if r.spent + r.requested > r.limit)
                ledger.refusal = ledger.refusal or next(passed, None)
                if ledger.refusal:
                    raise SpendLimitError(ledger.refusal)
            self._hold(request.plus(held or Totals()))

    def charge(self, used: Totals) -> None:
        with self.ledger.lock:
            self._hold(None)
            for ledger in () if self.is_paid or self.key in self.ledger.charged else self._ledgers:
                ledger.spent = ledger.spent.plus(used)
            if self.key:
                self.ledger.charged.add(self.key)

    def warnings(self) -> list[CapReading]:
        """The caps that are nearly reached, each once in a run."""
        found = []
        with self.ledger.lock:
            for ledger in self._ledgers:
                for reading in ledger.readings(Caps(*map(min, ledger.caps, self._caps)), Totals()):
                    if reading.spent >= WARNING_SHARE * reading.limit and reading.cap not in ledger.warned:
                        for warned in self._ledgers:
                            warned.warned.add(reading.cap)
                        found.append(reading)
        return found

    def release(self, for_good: bool = False) -> None:
        with self.ledger.lock:
            self._closed |= for_good
            self._hold(None)

    def _hold(self, amount: Totals | None) -> None:
        for ledger in self._ledgers:
            # A cancelled call may still be preparing in its worker thread.
            if amount and not self._closed:
                ledger.in_flight[self] = amount
            else:
                ledger.in_flight.pop(self, None)
