"""What `explain` gives, and how it reads in a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.core.conversation.labels import references
from langchain_context_budget.core.conversation.parts import calls_of, parts_of

_COLUMNS = "{:<9} {:>7} {:>10}  {}"
PREVIEW_CHARACTERS = 60
_MEANINGS = {
    "digest": "a table or an outline of it was sent",
    "row": "its text was left out; the journal says what it was and how it ended",
    "folded": "its text was left out; the journal only counts it",
}


class Row(NamedTuple):
    """A stored message, or something else that the request held."""

    name: str
    position: int | None
    """Among the stored messages, from 0."""
    fate: str
    """`whole`, `digest`, `shortened` or `looked up`; or, with its text left out, `row`, `folded` or `left
    out`. `added` if we wrote it, and empty for the prompt."""
    tokens_before: int | None
    tokens_after: int
    message: BaseMessage | None
    """As rebuilt, if it was sent as a message of its own and nothing suggests that its text was changed."""
    within: str = ""
    """The added message that has its tokens: `journal`, `excerpts`, `lookup` or `notes`."""


class ModelNotes(NamedTuple):
    """What a model wrote down about the stored messages from `start` up to `end`."""

    start: int
    end: int
    text: str
    """Empty if the notes cannot be opened."""


@dataclass(frozen=True, slots=True)
class Explanation:
    """One call of a thread. Printing it is safe, whatever the conversation holds."""

    thread: str
    call: int
    request: list[BaseMessage] | None = field(repr=False)
    """The messages as the model saw them. None unless the reply's record confirms them."""
    rows: Sequence[Row] = field(repr=False)
    visible_in: Sequence[int] | None
    """The calls that are confirmed to have shown the text to find, if one was given."""
    _findings: Sequence[str] = field(repr=False)
    notes: Sequence[str] = field(repr=False)
    """What the thread cannot tell."""
    unconfirmed_in: Sequence[int] = ()
    """The calls that would have shown the text, had nothing changed it on the way."""
    model_notes: Sequence[ModelNotes] = field(default=(), repr=False)
    """Those that the request held."""

    def __str__(self) -> str:
        return self.text()

    def text(self, full: bool = False) -> str:
        """With `full`, all the text of each message that was sent."""
        listing = (
            [*self._table(full), *self._model_notes()]
            if self.rows and (full or self.visible_in is None)
            else ()
        )
        lines = [*self._findings, *listing, "", "Notes", *(f"- {note}" for note in self.notes)]
        return "\n".join(map(printable, lines))

    def _table(self, full: bool) -> Iterator[str]:
        fates = Counter(row.fate for row in self.rows if row.position is not None)
        yield f"Stored messages: {', '.join(f'{count:,} {fate}' for fate, count in fates.items())}."
        yield from (f"  {fate}: {_MEANINGS[fate]}" for fate in fates if fate in _MEANINGS)
        yield from ("", _COLUMNS.format("", "Before", "After", "Message"))
        for row in self.rows:
            before = "" if row.tokens_before is None else f"{row.tokens_before:,}"
            line = _COLUMNS.format(row.fate, before, row.within or f"{row.tokens_after:,}", row.name)
            text = _said(row.message) if row.message else ""
            if full:
                yield from (line, *_quoted(text))
            else:
                words = " ".join(text.split())
                more = "..." if len(words) > PREVIEW_CHARACTERS else ""
                yield f"{line}: {words[:PREVIEW_CHARACTERS]}{more}" if words else line

    def _model_notes(self) -> Iterator[str]:
        for start, end, text in self.model_notes:
            heading = f"The model's notes on message{'s' * (end > start + 1)} {references(start, end)}:"
            yield from ("", heading, *_quoted(text)) if text else ()


def _quoted(text: str) -> Iterator[str]:
    # The prefix keeps a message's own lines from being mistaken for our output.
    return (f"    | {line.expandtabs()}" for line in text.split("\n") if text)


def _said(message: BaseMessage) -> str:
    texts = [part.text for part in parts_of(message) if part.kind != "argument"]
    calls = [f"{call['name']}({call['args']})" for call in calls_of(message)]
    return "\n".join([*texts, *calls])
