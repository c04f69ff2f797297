"""The protocol between the engine and a policy."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.parts import Passage
from langchain_context_budget.core.conversation.steps import Step


@dataclass(frozen=True, slots=True)
class Writer:
    """A model that a policy may call. Its calls stay out of the user's stream and are billed."""

    budget: int
    """The most input tokens it takes."""
    ask: Callable[[Sequence[BaseMessage]], str]
    follow_up: Callable[[str], str] | None = None
    """Appends an instruction to the agent's previous request, so that the prompt cache pays for most of it.

    None for another model, or where that would not fit.
    """
    follow_up_end: int = 0
    """The model then sees the steps before this position."""
    append: Callable[[Sequence[BaseMessage], str], str] | None = None
    """As `follow_up`, after the system prompt and these messages. Both give no text for a tool call."""
    may_ask: bool = True
    """False where `ask` would take messages past later middleware, such as a redactor."""
    follow_up_room: int = 0
    """The most tokens that an instruction to `follow_up` may have."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Compaction:
    """What a policy is asked: which of the `old` steps deserve the `room`."""

    old: Sequence[Step]
    """Every step that may be left out, oldest first, including those that the last plan left out."""
    recent: Sequence[Step]
    pinned: Sequence[Step]
    """These two are shown whatever the policy says."""
    room: int
    """Tokens to fill."""
    count: Callable[[str], int]
    """The tokens in a text, by this thread's calibration."""
    summary: str | None
    summary_end: int
    """The summary that is shown now, if any, covers the steps before this position."""
    writer: Callable[[Any], Writer]
    """Gives the writer for a chat model, or for the agent's own if given None."""
    in_force_tools: Collection[str] = ()
    """The tools whose results the user wants kept whole."""
    focus: str = ""
    """What to keep, in the words of whoever asked for this compaction."""

    @property
    def steps(self) -> list[Step]:
        """The old, the recent and the pinned, in order."""
        return sorted({*self.old, *self.recent, *self.pinned}, key=lambda step: step.position)


@dataclass(frozen=True, slots=True)
class Selection:
    """A policy's answer, where a plain iterable of steps and passages is not enough."""

    keep: Iterable[Step | Passage] = ()
    """Most important first. The engine takes from the front for as long as they fit."""
    summary: str | None = None
    """Notes on all the old steps."""
    merge: bool = False
    """Quote tool-calling steps in one journal, which costs fewer tokens than keeping each call."""
    slide: bool = False
    """Ask again on every call and leave no headroom, which forfeits the prompt cache."""
    summary_end: int | None = None
    """The position of the step that the summary stops at, if that is not the first recent one."""
    share: float = 1.0
    """How much of the room to fill, counting what the engine adds to the kept items."""
    journal: bool = False
    """Account for every old step in a journal, in place of `keep` and `summary`."""
    writer: Writer | None = None
    """Takes notes on what the journal cannot keep."""


Answer = Selection | Iterable[Step | Passage]


class Policy(Protocol):
    """A function, or an async function, from a compaction to what should be shown."""

    def __call__(self, compaction: Compaction, /) -> Answer | Awaitable[Answer]: ...


@dataclass(frozen=True, slots=True)
class ResolvedPolicy:
    """A policy with its name, made synchronous."""

    name: str
    answer: Callable[[Compaction], Answer]

    def select(self, compaction: Compaction) -> Selection:
        answer = self.answer(compaction)
        return answer if isinstance(answer, Selection) else Selection(answer)


@dataclass(frozen=True, slots=True)
class CompactionSettings:
    """The settings that a compaction follows."""

    policy: ResolvedPolicy
    compact_to: float
    pin_first: bool
    in_force_tools: frozenset[str]
    focus: str = ""
