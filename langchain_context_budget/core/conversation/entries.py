"""Reads a step as the entries of a journal: what somebody said, and each call with its result."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_context_budget.core.conversation.exchanges import action_start, written_call
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import NOT_RUN
from langchain_context_budget.core.conversation.marks import quotes_user
from langchain_context_budget.core.conversation.outcomes import SHORT_RESULT, body_of, has_failed
from langchain_context_budget.core.conversation.parts import Part, calls_of
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.conversation.vocabulary import FAILURE
from langchain_context_budget.core.results.records import unwrapped

# A row gives so much of what somebody said.
SHORT_WORDS = 130


@dataclass(slots=True, eq=False)
class Entry:
    """The words of one message or, if it has a `call`, one result."""

    step: Step
    position: int
    role: str
    """The role in which the text arrived. Some agents get their results as `human` messages."""
    name: str | None
    """The name on its message: the speaker's, or the tool's."""
    text: str
    call: Mapping[str, Any] | None = None
    failed: bool = False
    has_media: bool = False

    @property
    def is_long(self) -> bool:
        return len(self.text) > (SHORT_RESULT if self.call else SHORT_WORDS)


def entries_of(step: Step, history: History | None = None) -> list[Entry]:
    """With the `history`, an action that a reply writes out is a call, and the next message its result."""
    at, calls = step.position, calls_of(step.messages[0])
    if history and step.role == "human" and at and (call := written_call(history, at - 1)):
        return [_entry(step, [*step.parts], call)]
    said: dict[int, list[Part]] = defaultdict(list)
    results: dict[object, list[Part]] = defaultdict(list)
    for part in step.parts:
        if part.call is None:
            said[part.position].append(part)
        elif part.kind != "argument":
            results[part.call["id"], id(part.call) if "form" not in part.call else 0].append(part)
    entries = [_entry(step, parts, None) for parts in said.values()]
    if history and entries and step.role == "ai" and written_call(history, at):
        entries[0].text = entries[0].text[: action_start(entries[0].text)].strip()
    answered = [position for position in step.positions[1:] if position is not None]
    for n, call in enumerate(calls):
        if parts := results.get((call["id"], id(call) if "form" not in call else 0)):
            entries.append(_entry(step, parts, call))
        elif len(answered) == len(step.messages) - 1 > 0:
            position = answered[min(n, len(answered) - 1)]
            entries.append(Entry(step, position, "tool", call["name"], "", call, has_failed(step, position)))
        else:
            entries.append(Entry(step, at, "tool", call["name"], NOT_RUN, call, failed=True))
    return sorted((entry for entry in entries if entry.text or entry.call), key=lambda entry: entry.position)


def _entry(step: Step, parts: list[Part], call: Mapping[str, Any] | None) -> Entry:
    position, role = (parts[0].position, parts[0].role) if parts else (step.position, step.role)
    message, text = step.messages[step.positions.index(position)], "\n".join([part.text for part in parts])
    if call is None:
        return Entry(step, position, role, message.name, text)
    return Entry(
        step,
        position,
        "human" if quotes_user(message) else role,
        message.name or (call["name"] if role == "tool" else None),
        _bare(text[slice(*body_of(text))]),
        call,
        has_failed(step, position),
        any(part.kind == "media" for part in parts),
    )


def _bare(text: str) -> str:
    """A short result without the text blocks that an MCP server has wrapped it in."""
    inner = unwrapped(text) if len(text) < 4 * SHORT_RESULT else text
    return inner if isinstance(inner, str) and (inner is text or not FAILURE.search(text)) else text
