"""Appends one record for each model call."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from uuid import uuid4

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.capture.fates import omitted_from, shown_notes
from langchain_context_budget.adapters.capture.folder import Folder, append, last_answered
from langchain_context_budget.adapters.capture.items import Describer, called_tools, claim_stability
from langchain_context_budget.adapters.capture.payload import digest, encode, payload_of
from langchain_context_budget.adapters.capture.record import Item, Omitted, Record, Reply
from langchain_context_budget.adapters.finished_call import FinishedCall
from langchain_context_budget.adapters.formats.usage import served_model
from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.view.view import View

# Bounds a record's size when a long history is new to the capture, as on every run with no thread id.
MAX_UNSENT = 200
_OWN_ID = re.compile(r"context-budget-\d+-(journal|lookup|notes|gap)(?:-\d+)?")
_HOLDS = {"notes": "summary", "gap": "notice"}


class Capture:
    """Writes a capture. It is safe to share between threads, and its folder between processes.

    A session's previous call is read from its file, so it does not matter which worker made it.
    """

    def __init__(self, directory: Path, content: bool) -> None:
        self._directory = Path(directory)
        self._content = content
        self._describer = Describer()

    @cached_property
    def _folder(self) -> Folder:
        # Not in the constructor, which may run on an event loop that refuses a blocking `getcwd`.
        return Folder(self._directory.expanduser().absolute())

    def write(self, finished: FinishedCall) -> None:
        salt, meter = self._folder.prepare(), finished.meter
        tokens = [*finished.tool_tokens, *finished.system_tokens, *finished.message_tokens]
        items, stored = self._describer.describe(
            finished.request, tokens, finished.positions, finished.shortened, salt
        )
        name_stand_ins(items, finished.request.messages, finished.view)
        reply = None
        if finished.reply is not None:
            data = encode(payload_of(finished.reply))
            reply = Reply(digest=digest(data, salt), calls=called_tools(finished.reply))
            stored[reply.digest] = data
        omitted = omitted_from(finished.view, finished.request.messages, finished.history)
        if self._content:
            for noted, note in zip(omitted.notes, shown_notes(finished.view), strict=True):
                noted.digest = digest(data := encode({"role": "ai", "content": note.text}), salt)
                stored[noted.digest] = data
            for key, data in stored.items():
                self._folder.store(key, data)

        # Each node of a graph has a prompt, and so a prefix, of its own.
        session = digest(encode({"thread": meter.session_id or meter.trace_id, "node": meter.node}), salt)
        file = self._folder.session_file(session[:16])
        with self._folder.lock(session):
            previous = last_answered(file)
            before = previous.items if previous else []
            _inherit_sources(items, before)
            claim_stability(items, before, previous is not None and previous.model == meter.model)
            omitted.unsent = self._unsent(finished, previous)
            append(file, self._record(finished, items, omitted, reply, previous))

    def _unsent(self, finished: FinishedCall, previous: Record | None) -> list[Item]:
        length = len(finished.history)
        # A history that has not grown is a new start: a subagent called again, or a fork.
        seen = previous.history_length if previous and previous.history_length < length else 0
        new = range(max(seen, length - MAX_UNSENT), length)
        unsent = set(new) - (set(finished.positions) - finished.view.shortened)
        if not unsent:
            return []
        messages = finished.history[new.start :]
        request = replace(finished.request, system=[], messages=messages, tools=(), response_schema=None)
        tokens = [finished.cost([message]) for message in messages]
        items, _ = self._describer.describe(request, tokens, new, [False] * len(new), self._folder.salt())
        alone = {"repeated": 0, "repeat_of": None}
        return [item.model_copy(update=alone) for item in items if item.position in unsent]

    def _record(
        self,
        finished: FinishedCall,
        items: list[Item],
        omitted: Omitted,
        reply: Reply | None,
        previous: Record | None,
    ) -> Record:
        meter = finished.meter
        model = served_model(finished.reply) or meter.model
        return Record(
            format=1,
            id=uuid4().hex,
            previous=previous.id if previous else None,
            time=datetime.fromtimestamp(finished.started_ns / 1e9, UTC),
            session_id=meter.session_id,
            trace_id=meter.trace_id,
            step=meter.step,
            node=meter.node,
            model=meter.model,
            provider=finished.target.provider,
            versions=installed_versions(finished.target.provider)
            | {"model": str(model), "counter": meter.counter},
            content=self._content,
            history_length=finished.history_length,
            items=items,
            omitted=omitted,
            failed=finished.usage is None,
            reply=reply,
            events=[event.to_dict() for event in finished.events],
        )


@cache
def installed_versions(provider: str = "") -> dict[str, str]:
    """The versions that a count depends on: the estimator's prior, and the packages that build a request."""
    found = {"estimator": Calibration.prior().encode().split()[0]}
    packages = ["langchain-context-budget", "langchain", "langchain-core", "langgraph"]
    for package in packages + [f"langchain-{provider.replace('_', '-')}"] * bool(provider):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "unknown"
    return found


def name_stand_ins(items: list[Item], messages: Sequence[BaseMessage], view: View) -> None:
    """Fills in what each of our stand-ins for older messages holds. `items` end with the `messages`."""
    names = _HOLDS | ({} if view.plan and view.plan.details else {"journal": "excerpts"})
    for item, message in zip(items[len(items) - len(messages) :], messages, strict=True):
        if item.position is None and (own := _OWN_ID.fullmatch(message.id or "")):
            item.holds = names.get(own[1], own[1])


def _inherit_sources(items: list[Item], before: list[Item]) -> None:
    """A shortened message may have lost the opening that marked it as output."""
    outputs = {item.position: item for item in before if item.category == "tool_outputs"}
    for item in items:
        if item.shortened and item.source == "user" and (whole := outputs.get(item.position)):
            item.source, item.category, item.type = whole.source, whole.category, whole.type
