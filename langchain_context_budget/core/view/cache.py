"""Remembers how far a thread's last view got, so that the next call lays out only what is new.

This is a cache and nothing more: an entry is used only while every message that went into it is unchanged.
"""

import threading
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.fingerprints import signature
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.digests import digest
from langchain_context_budget.core.state.plan import Lookup, Plan
from langchain_context_budget.core.view.view import View

# In characters of the messages that we wrote. Of stored messages, an entry holds only numbers.
CACHE_SIZE = 32_000_000
_SIZE_OF_AN_ENTRY, _SIZE_OF_A_MESSAGE = 30_000, 400
# Messages are hashed in runs of at least this many, so that saving rehashes only the last run.
_LEAST_RUN = 64
# The fields that are hashed beside the content, for a message that is only quoted and for one that is sent.
_QUOTED = ("tool_calls", "invalid_tool_calls", "status")
_SENT = (*_QUOTED, "type", "additional_kwargs", "tool_call_id")


class Progress(NamedTuple):
    """A view that is rendered up to some position."""

    view: View
    reached: int = 0
    """The position after the last step that is laid out."""
    separator: str | None = None


class _Run(NamedTuple):
    """Stored messages that a view was made from, and what they were."""

    positions: list[int]
    signature: int
    fields: tuple[str, ...]


class _Entry(NamedTuple):
    """One thread's cached view, with what is needed to check that it still holds."""

    progress: Progress
    runs: list[_Run]
    written: dict[int, BaseMessage]
    """By index in the view, the messages that are not the stored objects themselves."""
    written_signature: int
    size: int


_NOTHING = _Entry(Progress(View()), [], {}, 0, 0)
_entries: LRUCache[Hashable, _Entry] = LRUCache(CACHE_SIZE, getsizeof=lambda entry: entry.size)
_lock = threading.Lock()


class RenderCache:
    """One call's access to the cache."""

    def __init__(self, key: Hashable, history: History) -> None:
        self._key, self._history, self._last = key, history, _NOTHING

    def resume(self, plan: Plan | None) -> Progress | None:
        """A copy of the progress that the last call saved, if it still holds."""
        with _lock:
            entry = _entries.get(self._key)
        if entry is None or not self._holds(entry):
            return None
        view = entry.progress.view
        if _lookups(view.plan, entry.progress.reached) != _lookups(plan, entry.progress.reached):
            return None
        self._last = entry
        messages = self._history.at([position or 0 for position in view.positions])
        for index, message in entry.written.items():
            messages[index] = message
        (view := view.copy(messages)).plan = plan
        return entry.progress._replace(view=view)

    def save(self, progress: Progress, sent: list[int], quoted: list[int]) -> None:
        """Takes the positions of the stored messages that have gone into it during this call."""
        view, history, last = progress.view, self._history, self._last
        # Copies, since the builder goes on to add the newest message to its lists.
        runs, sent, quoted = [*last.runs], [*sent], [*quoted]
        if runs and len(runs[-1].positions) < _LEAST_RUN:
            sent = runs.pop().positions + sent
        if quoted:
            runs.append(_Run(quoted, signature(history.at(quoted), _QUOTED), _QUOTED))
        runs.append(_Run(sent, signature(history.at(sent), _SENT), _SENT))
        new = range(len(last.progress.view.positions), len(view.messages))
        added = {n: view.messages[n] for n in new if view.messages[n] is not history[view.positions[n] or 0]}
        written = last.written | added
        written_signature = self._written_signature(view, written) if added else last.written_signature
        size = _SIZE_OF_A_MESSAGE * sum(len(run.positions) for run in runs) + _characters(written.values())
        if (size := size + _SIZE_OF_AN_ENTRY) <= CACHE_SIZE:
            with _lock:
                # The new key replaces its equal, since a plan is quick to compare only with itself.
                _entries.pop(self._key, None)
                _entries[self._key] = _Entry(
                    progress._replace(view=view.copy([])), runs, written, written_signature, size
                )

    def _holds(self, entry: _Entry) -> bool:
        history, reached = self._history, entry.progress.reached
        if reached > len(history) or (reached < len(history) and role_of(history[reached]) == "tool"):
            return False
        # What we wrote is checked too, since it has passed through other people's middleware.
        if (
            entry.written
            and self._written_signature(entry.progress.view, entry.written) != entry.written_signature
        ):
            return False
        return all(signature(history.at(run.positions), run.fields) == run.signature for run in entry.runs)

    def _written_signature(self, view: View, written: dict[int, BaseMessage]) -> int:
        """A shortened message is a copy, so it also takes its id and name from the stored one."""
        stored = self._history.at([view.positions[n] or 0 for n in written])
        return digest(
            (signature(written.values(), _SENT), [(message.id, message.name) for message in stored])
        )


def _lookups(plan: Plan | None, end: int) -> list[Lookup]:
    return [lookup for lookup in plan.lookups if lookup.before < end] if plan else []


def _characters(messages: Iterable[BaseMessage]) -> int:
    return sum(len(m.content if isinstance(m.content, str) else str(m.content)) for m in messages)
