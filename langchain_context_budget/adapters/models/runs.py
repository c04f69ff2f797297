"""Gives each run its ledger, and a run that is resumed what it had spent."""

import threading
import uuid
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.private_api import Invocation
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.spend.ledger import Ledger
from langchain_context_budget.core.state.stamp import BILL_KEY, STAMP_KEY, Totals, read_stamp
from langchain_context_budget.core.state.store import BILL_REACH, ReplyStore

KEPT_THREADS = 4_096

calling_ledger: ContextVar[Ledger | None] = ContextVar("calling_ledger", default=None)
"""Set while a tool runs. LangGraph takes a subagent that is given a thread id for an unrelated run."""


@dataclass(frozen=True, slots=True)
class GraphRun:
    """What the calls of one invocation share. Outside a graph, each call is a run."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    ledger: Ledger = field(default_factory=lambda: Ledger(calling_ledger.get()))


class _Caller(BaseCallbackHandler):
    """Carries a run's ledger to the graphs that its nodes invoke. It handles no event."""

    run_inline = True

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger


class _Latest(NamedTuple):
    """A thread's latest ledger, and how the thread stood when that was last used."""

    ledger: Ledger
    billed_message: str | None
    checkpointer: int


_lock = threading.Lock()
_runs: weakref.WeakKeyDictionary[object, GraphRun] = weakref.WeakKeyDictionary()
_by_control: LRUCache[object, GraphRun] = LRUCache(KEPT_THREADS)
# A run that fails stores nothing more, so only its ledger knows what it spent after its last message.
_latest: LRUCache[str, _Latest] = LRUCache(KEPT_THREADS)


def run_of(invocation: Invocation) -> GraphRun:
    with _lock:
        if is_new := (run := _runs.get(invocation.identity)) is None:
            inherited = (h.ledger for h in reversed(invocation.handlers) if isinstance(h, _Caller))
            ledger = Ledger(calling_ledger.get() or next(inherited, None))
            run = _runs[invocation.identity] = GraphRun(ledger=ledger)
        assert run
        if (thread := invocation.thread) is None:
            return run
        now = _Latest(run.ledger, _last_billed(invocation.messages), id(invocation.checkpointer))
        if is_new:
            run.ledger.is_saved, run.ledger.resumes = True, invocation.resumes
            if (before := _latest.get(thread)) and _goes_on_from(before, now):
                run.ledger.open([before.ledger.bill], before.ledger.run_began)
            open_ledger(run.ledger, History(invocation.messages))
        _latest[thread] = now
    return run


def follow_subagents(invocation: Invocation, ledger: Ledger) -> None:
    """For a graph whose tools we do not wrap, and so cannot set `calling_ledger` around."""
    with _lock:
        if not any(isinstance(own, _Caller) and own.ledger is ledger for own in invocation.handlers):
            invocation.handlers.append(_Caller(ledger))


def run_under(control: object) -> GraphRun:
    """For a LangGraph in which the invocation cannot be found. Runs seldom share a control."""
    with _lock:
        return _by_control.setdefault(control, GraphRun())


def open_ledger(ledger: Ledger, history: History) -> None:
    """Gives the ledger the bills that this history holds."""
    store = ReplyStore(history)
    ledger.open(store.bills(), _run_began(store) if ledger.resumes else None)


def _run_began(store: ReplyStore) -> Totals | None:
    position, data = next(store.newest_first(), (0, None))
    stamp = read_stamp(data)
    # A user's message after the newest reply starts a new run, so that reply's `run_began` does not apply.
    if stamp is None or any(role_of(message) == "human" for message in store.history.since(position)):
        return None
    return stamp.run_began


def _goes_on_from(before: _Latest, now: _Latest) -> bool:
    if before.billed_message != now.billed_message:
        return False
    # A copy of the thread under another checkpointer has the same messages, but a bill of its own.
    return now.ledger.resumes or (now.billed_message is not None and before.checkpointer == now.checkpointer)


def _last_billed(messages: Sequence[BaseMessage]) -> str | None:
    """The id of the newest message with a bill, or else of the first."""
    for message in reversed(messages[-BILL_REACH:]):
        if STAMP_KEY in (metadata := getattr(message, "response_metadata", ())) or BILL_KEY in metadata:
            return message.id
    return messages[0].id if messages else None
