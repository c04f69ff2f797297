"""What a comparison found. Shares run from 0 to 1."""

from dataclasses import dataclass, field

from langchain_context_budget.lab.saving import Saving

UNTRIMMED = "untrimmed"


def spelt(window: int) -> str:
    """A window as the settings take it, so that whatever a reader copies is accepted."""
    return str(window) if window % 1000 else f"{window // 1000}k"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One policy at one window. The policy `untrimmed` is the whole history, whether it fits or not."""

    policy: str
    window: int
    fit: float
    """The share of calls that were sent within the budget."""
    compactions: int
    fallbacks: int
    """Compactions at which the policy failed, and another stood in."""
    tokens_sent: int
    cache_share: float
    cost: float | None
    """Of the input and of any notes, over that of sending the whole history. None if no call was sent."""
    money: float | None
    """The same in the currency of the price settings, if there are any."""
    names_lost: float | None
    quotes_lost: float | None
    """These two are None where nothing was at stake."""
    loss: float
    """Their mean, each weighted by the number of calls that needed any."""
    milliseconds_per_call: float | None
    unasked: float | None = None
    """The share of questions whose evidence the last request shows."""
    asked: float | None = None
    """The same once each is put as the next user message. These two are None without questions."""
    notes_cost: float | None = None
    """The part of `cost` that went on asking for notes and on writing them. None if there were none."""
    filler_notes: bool = False
    """Whether filler stood in for the notes of a model, so that their cost is an estimate."""


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """The row to choose, and why."""

    policy: str | None
    window: int | None
    """These two are None if the conversations give no ground for a choice."""
    reason: str
    settings: dict[str, str | int] = field(default_factory=dict)
    """Keywords for the middleware. `policy` is missing if it was given as an object."""


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How often a real model acted as it did on the whole history. `untrimmed` is that request sent again."""

    policy: str
    window: int | None
    samples: int
    same_action: int
    same_tool: int
    recalled: int
    """Replies that asked for the recall tool. They count as another action."""
    interval: tuple[float, float]
    """Wilson's 95% interval for the share of `same_action`."""


@dataclass(frozen=True, kw_only=True)
class Results:
    """All the figures of a comparison, which the terminal and the page show."""

    conversations: int
    calls: int
    counter: str
    """`estimate`, `calibrated` (to recorded counts, in some conversations at least) or `custom`."""
    names_needed: int
    quotes_needed: int
    """What every row's losses are shares of: the needs of the calls that any row had to trim."""
    rows: tuple[Row, ...]
    recommendation: Recommendation
    notes: tuple[str, ...]
    agreement: tuple[Agreement, ...] = ()
    questions: int = 0
    sample: bool = False
    own_windows: bool = False
    """Whether each conversation had the window that its file gives. A row's `window` is their median."""
    saving: Saving | None = None
    """What `compact_at="cheapest"` would have saved on the conversations as they ran. None without prices."""
