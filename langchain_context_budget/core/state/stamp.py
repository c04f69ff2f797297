"""The stamp: what one call leaves on its reply for the next, so that no worker has to remember it."""

from typing import Annotated, Any, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, Field

from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.state.lessons import replay
from langchain_context_budget.core.state.plan import Count
from langchain_context_budget.core.state.short_form import MAX_CHAIN, PLAN_ID_AT, STAMP_FORMAT

STAMP_KEY = "context_budget"
BILL_KEY = "context_budget_bill"
READ_FORMATS = (1, 2, STAMP_FORMAT)

_Message = TypeVar("_Message", bound=BaseMessage)
_Digest = Annotated[str, Field(max_length=16)]
_Name = Annotated[str, Field(max_length=200)]
Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Limit = Annotated[int, Field(gt=0, le=2**53)]


class Totals(NamedTuple):
    """What some calls have used and cost."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cost: Cost = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, *others: "Totals") -> "Totals":
        """Clamped, so that no count, however absurd, makes a stamp invalid."""
        read, written, cached, cost = (min(sum(column), 2**53) for column in zip(self, *others, strict=True))
        return Totals(read, written, cached, round(float(cost), 10))


class Sent(NamedTuple):
    """A request's tokens by source."""

    system: Count
    tools: Count
    history: Count
    tool_outputs: Count


class Counted(NamedTuple):
    """The last request that a server counted: how many messages it had, and digests of its three parts."""

    length: Count
    messages: Count
    system: Count
    tools: Count


class Compacted(NamedTuple):
    """One compaction, as its event gave it."""

    policy: _Name
    reason: _Name
    tokens_before: Count
    tokens_after: Count
    messages_before: Count
    messages_after: Count


class Fetches(NamedTuple):
    """How often a thread's agent has recalled, and fetched again what was left out."""

    recalls: Count = 0
    repeats: Count = 0
    thrashing: bool = False


class Stamp(BaseModel):
    """The record on a reply. Its field names are the stored keys, unless it is stored in the short form."""

    format: int = STAMP_FORMAT
    model: _Digest
    basis: _Digest
    """A digest of the model and of the settings that shape a plan."""
    step: Count
    totals: Totals
    """Of the calls in this history."""
    bill: Totals | None = None
    """The thread's whole bill, subagents included, where that differs from `totals`."""
    run_began: Totals | None = None
    """The bill when this run began, by which a run that is resumed knows what it has spent."""
    calibration: str = Field(max_length=600)
    lessons: list[Any] | None = Field(None, max_length=MAX_CHAIN)
    """What the calibration has still to learn, from the short stamps since it was stored."""
    counted: Counted | None = None
    shown: Count | None = None
    """A digest of this request's messages, where `counted` does not have it."""
    handed_on: bool | None = None
    """Set if middleware that may rewrite a request stood between us and the model."""
    sent: Sent
    recent: Count | None = None
    """The tokens of the recent zone. The rest of the conversation is historical."""
    budget: Count | None = None
    response_buffer: Count | None = None
    compactions: list[Compacted] | None = None
    """Those of this call."""
    seen: Count
    """The length of the history at this call."""
    room: Count | None = None
    """The most that the next step could take without being cut."""
    window: _Limit | None = None
    input_limit: _Limit | None = None
    """These two are what overflows taught."""
    hold: Count | None = None
    """Calls that are left before the limits that overflows taught grow back."""
    overflows: Count | None = None
    """How many overflows the thread has met."""
    reply_room: Count | None = None
    """The room that the model's replies have been seen to need."""
    fetches: Fetches | None = None
    reached: Count | None = None
    """On a reply that calls the recall tool: a fingerprint of the history as it reached us."""
    plan_id: _Digest | None = None
    plan_at: Count | None = None
    """The position of the reply that holds the plan, if this one does not."""
    plan: Any = None
    lookups: Count | None = None
    """How many lookups the plan has gained."""
    lookup: str | None = None
    """Those that no earlier stamp of this plan holds, a space apart."""
    long_form: bool | None = None
    """Set for good once short stamps have proved useless, because the history drops replies."""
    short: Any = None
    """The form to store on the reply, if not this one."""

    def learnt(self) -> Calibration | None:
        try:
            return Calibration.decode(replay(self.calibration, self.lessons or []))
        except ValueError:
            return None

    def continued(self, offset: int, **spending: Any) -> "Stamp":
        """For a further reply of the same call, this many messages on."""
        lookup = self.lookup if self.plan else None
        own = {"seen": self.seen + offset, "compactions": None, "lookup": lookup, "short": None}
        return self.model_copy(update=own | spending)

    def to_json(self) -> dict[str, Any]:
        # Quicker than model_dump, which would also copy the plan.
        compactions = [list(one) for one in self.compactions or ()]
        fields = vars(self) | {"compactions": compactions or None, "short": None}
        return {k: _listed(v) if isinstance(v, tuple) else v for k, v in fields.items() if v is not None}


def stamped(message: _Message, stamp: Stamp) -> _Message:
    return _with_metadata(message, STAMP_KEY, stamp.short or stamp.to_json())


def with_bill(message: _Message, bill: Totals) -> _Message:
    """For a message that is no model's reply, and so has no stamp."""
    return _with_metadata(message, BILL_KEY, _listed(bill))


def plan_id_of(message: BaseMessage) -> object:
    stamp = message.response_metadata.get(STAMP_KEY)
    if isinstance(stamp, list):
        return stamp[PLAN_ID_AT] if len(stamp) > PLAN_ID_AT else None
    return stamp.get("plan_id") if isinstance(stamp, dict) else None


def read_stamp(data: Any) -> Stamp | None:
    """None for a stamp that is corrupt or of a format we do not know. Clients can send anything back."""
    try:
        return Stamp.model_validate(data) if data["format"] in READ_FORMATS else None
    except (ValueError, TypeError, KeyError):
        return None


def _listed(numbers: tuple[float, ...]) -> list[float]:
    # A checkpoint takes one byte for 0 and nine for 0.0.
    return [number or 0 for number in numbers]


def _with_metadata(message: _Message, key: str, value: Any) -> _Message:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, key: value}})
