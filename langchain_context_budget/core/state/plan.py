"""The plan: what a request shows of the stored conversation. It holds offsets, never copies."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum
from itertools import groupby
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import Passage, role_of
from langchain_context_budget.core.state.notes import Note

Count = Annotated[int, Field(ge=0, le=2**53)]
LAYOUT = 3
# The most messages that a stored plan's `details` may expand to, since a client can forge it.
MOST_MESSAGES = 2_000_000


class Form(IntEnum):
    """How a step is shown."""

    WHOLE = 0
    IN_PLACE = 1
    """Shortened, with each message keeping its place and role."""
    MERGED = 2
    """Its passages are quoted with those of its neighbours."""
    DIGESTED = 3
    """As `IN_PLACE`, once its largest results have become digests."""


class Detail(StrEnum):
    """How the journal shows a message."""

    FOLDED = "f"
    """Only counted, in the line for its range."""
    ROW = "r"
    """Described, or given whole if it is short."""
    DIGEST = "d"
    WHOLE = "w"


class Span(NamedTuple):
    """A passage as offsets: which message, which of its parts, and which characters."""

    position: int
    slot: int
    start: int
    end: int

    @classmethod
    def of(cls, passage: Passage) -> "Span":
        return cls(passage.part.position, passage.part.slot, passage.start, passage.end)


class ShownStep(NamedTuple):
    """A step that is shown, by the position of its first message."""

    position: int
    form: Form = Form.WHOLE
    spans: tuple[Span, ...] = ()


class Lookup(NamedTuple):
    """Left-out passages that are shown just before the user message at this position."""

    before: int
    spans: tuple[Span, ...]

    def encode(self) -> str:
        offsets = (f",{self.before - s.position},{s.slot},{s.start},{s.end - s.start}" for s in self.spans)
        return f"{self.before}{''.join(offsets)}"

    @classmethod
    def decode(cls, text: str) -> "Lookup":
        """Raises ValueError for anything that `encode` cannot have written."""
        before, *offsets = map(int, text.split(","))
        fours = zip(*[iter(offsets)] * 4, strict=True)
        spans = tuple(Span(before - back, slot, a, a + size) for back, slot, a, size in fours)
        if not spans or min(offsets) < 0 or not all(0 <= span.position < before for span in spans):
            raise ValueError("a lookup quotes earlier messages")
        return cls(before, spans)


@dataclass(frozen=True, slots=True)
class Plan:
    """The outcome of a compaction. Later calls follow it, so that each request extends the last."""

    id: str = ""
    """Changes whenever the history before the newest step is edited."""
    kept: tuple[ShownStep, ...] = ()
    """In order. Other steps before `end` are in the journal, or left out if there is none."""
    end: int = 0
    """Messages from here on are shown as they are."""
    recent: int = 0
    """Steps from here on may count as recent."""
    details: str = ""
    """A `Detail` for each message before `end`, if there is a journal."""
    breaks: tuple[int, ...] = ()
    """Where the journal goes on in a new message, so that the earlier ones stay in the prompt cache."""
    notes: tuple[Note, ...] = ()
    hidden_notes: int = 0
    """How many of the oldest notes are left out of the request for lack of room."""
    owed: tuple[int, int] | None = None
    """The stretch for which notes are still to be written."""
    check: int = 0
    """A fingerprint of the messages that the plan shows or quotes."""
    slides: bool = False
    """Plan anew on every call."""
    layout: int = LAYOUT
    made_at: int | None = None
    """The length of the history when the id was made. Replies from here on were written under it."""
    recall: bool | None = None
    """Whether the request offered the recall tool. Plans of the first layout have neither of these two."""
    by_source: bool = False
    """Whether each tool and each speaker is quoted in a message of its own."""
    lookups: tuple[Lookup, ...] = ()
    """Added since the compaction. Each is stored on the reply that followed it, not with the plan."""

    def __hash__(self) -> int:
        return hash((self.id, self.check))

    def plus(self, kept: Iterable[ShownStep]) -> "Plan":
        """A step that is already there is replaced."""
        by_position = {step.position: step for step in (*self.kept, *kept)}
        return replace(self, kept=tuple(sorted(by_position.values())))

    def lines_up_with(self, history: History) -> bool:
        """Whether the history is long enough, and has no result where the plan has a step begin."""
        starts = [*(kept.position for kept in self.kept), self.end]
        is_within = max(self.end, self.made_at or 0) <= len(history)
        return is_within and all(role_of(history[at]) != "tool" for at in starts if at < len(history))

    def detail(self, position: int) -> str:
        return self.details[position : position + 1] or Detail.FOLDED

    def has_notes_on(self, position: int) -> bool:
        return any(note.covers(position) for note in self.notes)

    def sends(self, position: int) -> bool:
        """Whether the step at this position is sure to be sent as messages of its own."""
        return position >= self.end or any(
            k.position == position and k.form != Form.MERGED for k in self.kept
        )

    def steps(self) -> str:
        """Each step is its distance from the one before and, unless it is whole, its form and its spans."""
        steps, last = [], 0
        for position, form, spans in self.kept:
            offsets = (f",{s.position - position},{s.slot},{s.start},{s.end - s.start}" for s in spans)
            steps.append(f"{position - last},{form}{''.join(offsets)}" if form else str(position - last))
            last = position
        return " ".join(steps)

    def to_json(self) -> dict[str, Any]:
        runs = "".join(f"{len([*run])}{letter}" for letter, run in groupby(self.details))
        always = {name: getattr(self, name) for name in ("id", "end", "recent", "check", "layout", "made_at")}
        optional = {name: getattr(self, name) for name in ("hidden_notes", "slides", "by_source")} | {
            "details": runs,
            "breaks": [*self.breaks],
            "notes": [[*note[:4]] for note in self.notes],
            "owed": list(self.owed or ()),
        }
        return (
            always | {"steps": self.steps(), "recall": self.recall} | {k: v for k, v in optional.items() if v}
        )

    @classmethod
    def from_json(cls, data: Any) -> "Plan":
        """Raises ValueError for anything that `to_json` cannot have written."""
        stored = _Stored.model_validate(data)
        kept: list[ShownStep] = []
        position = 0
        for step in stored.steps.split():
            distance, form, *offsets = map(int, (step if "," in step else f"{step},{Form.WHOLE}").split(","))
            position += distance
            if position >= stored.end or (kept and not distance):
                raise ValueError("steps out of order")
            fours = zip(*[iter(offsets)] * 4, strict=True)
            spans = tuple(Span(position + later, slot, a, a + size) for later, slot, a, size in fours)
            kept.append(ShownStep(position, Form(form), spans))
        runs = [(int(length), letter) for length, letter in re.findall(r"(\d+)(\D)", stored.details)]
        if sum(length for length, _ in runs) > MOST_MESSAGES or [*stored.breaks] != sorted({*stored.breaks}):
            raise ValueError("the journal is not one that we wrote")
        if stored.summary and stored.layout >= LAYOUT:
            raise ValueError("this layout has no summary")
        notes, end = [Note(*note) for note in stored.notes], stored.summary_end
        return cls(
            kept=tuple(kept),
            details="".join(letter * length for length, letter in runs),
            notes=(Note(0, end, end, text=stored.summary),) if stored.summary else tuple(notes),
            **stored.model_dump(exclude={"steps", "details", "notes", "summary", "summary_end"}),
        )


class _Stored(BaseModel):
    """Validates a stored plan, which a client may have changed."""

    model_config = ConfigDict(strict=True)

    id: str = Field(max_length=16)
    steps: str = Field(pattern=r"^([0-9]{1,12}[ ,])*[0-9]{0,12}$")
    end: Count
    recent: Count
    check: Count
    details: str = Field("", pattern=r"^([0-9]{1,7}[frdw])*$")
    breaks: tuple[Count, ...] = Field((), strict=False, max_length=64)
    notes: list[Annotated[tuple[Count, Count, Count, str], Field(strict=False)]] = Field([], max_length=1_000)
    hidden_notes: Count = 0
    owed: Annotated[tuple[Count, Count], Field(strict=False)] | None = None
    summary: str | None = None
    summary_end: Count = 0
    """The first two layouts had these two in place of `notes`."""
    by_source: bool = False
    slides: bool = False
    layout: Count = 1
    made_at: Count | None = None
    recall: bool | None = None


def joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    """In order, with those that touch or overlap made one."""
    result: list[Span] = []
    for span in sorted(spans):
        last = result[-1] if result else None
        if last and last[:2] == span[:2] and span.start <= last.end:
            result[-1] = Span(last.position, last.slot, last.start, max(last.end, span.end))
        else:
            result.append(span)
    return tuple(result)
