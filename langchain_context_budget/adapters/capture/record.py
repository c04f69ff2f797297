"""The capture format: one record a model call, one item a message or schema."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

CAPTURE_FORMAT = 1

Category = Literal["system", "tools", "history", "tool_outputs"]
Authority = Literal["system", "user", "assistant", "tool"]
Type = Literal["tool_definition", "response_schema", "text", "tool_call", "tool_result", "media", "opaque"]
Fate = Literal["whole", "digest", "row", "folded", "shortened", "left out"]
Read = Literal["file", "retrieved_document"]
Count = Annotated[int, Field(ge=0, lt=10**12)]
# A digest names a file, so it may never be a path.
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Item(BaseModel):
    """One message or schema of a request. It holds no content."""

    digest: Digest
    """Of the exact bytes, which `content/<digest>` holds if content is stored."""
    unmarked: Digest | None = None
    """Of the bytes without `cache_control` marks, where that differs."""
    masked: dict[str, Digest] = Field(default_factory=dict)
    """Of the bytes with each `timestamp` or `identifier` blanked, where there is one."""
    bytes: Count
    tokens: Count
    """The meter's figure."""
    category: Category
    source: str
    """What it is to the application: a role, a kind of schema, a tag, or `library` for what we add."""
    type: Type
    authority: Authority
    """Who it claims to speak for."""
    scope: Literal["standing", "turn", "past"]
    """`standing` is schemas, system, pins and project instructions. `turn` is from the last user message."""
    position: Count | None
    """Its index in the stored conversation."""
    blocks: dict[str, Count] = Field(default_factory=dict)
    """Its content blocks by kind. One that cannot be read is `opaque`."""
    tool: str | None = None
    """The tool that it defines or answers."""
    looks_like: Read | None = None
    """A guess from the call that a result answers. A tag in `source` is not a guess."""
    calls: list[str] = Field(default_factory=list)
    pinned: bool = False
    shortened: bool = False
    holds: str | None = None
    """For a stand-in that we wrote: a `journal`, `excerpts`, a `lookup`, a `notice`, or notes (`summary`)."""
    # What follows depends on the other items, and is filled in by the `claim_*` functions of items.py.
    repeated: float = Field(default=0, ge=0, le=1)
    """The share of its text that earlier items hold. `repeat_of` is the index of the one that holds most."""
    repeat_of: Count | None = None
    age: Count = 0
    """How many consecutive earlier calls sent it."""
    stable: bool = False
    """Whether the previous request held the same bytes."""
    cache: Literal["reused", "forfeited", "new"] = "new"
    """`reused` inside the prefix shared with the previous request, and `forfeited` if stable but past it."""
    offset: Count = 0
    """Where it starts in the request, in tokens."""

    @property
    def identity(self) -> str:
        """A cache mark moves from call to call without changing what the model reads."""
        return self.unmarked or self.digest


class Noted(BaseModel):
    """A model's notes on the stored messages from `start` up to `end`."""

    start: Count
    end: Count
    digest: Digest | None = None
    """Set if content is stored. The text is then under `content` in the JSON of `content/<digest>`."""


class Omitted(BaseModel):
    """What a request shows of the stored messages that it does not send as they are."""

    quoted: list[Count]
    """The positions of those that have no item of their own, but of which some text is shown."""
    looked_up: list[Count]
    summarized: Count
    """Where the newest notes end."""
    unsent: list[Item]
    """The messages since the previous call that were not sent whole, at their whole size."""
    fates: list[tuple[Count, Count, Fate]] | None = None
    """The form of the messages from one position up to another. Any other is whole if it has an item, and
    else left out. None in captures that were written before it was recorded."""
    journal: bool = False
    """Whether a journal accounts for every older step, rather than excerpts for some."""
    notes: list[Noted] = Field(default_factory=list)

    def by_position(self) -> dict[int, Fate]:
        return {at: fate for start, end, fate in self.fates or () for at in range(start, end)}


class Reply(BaseModel):
    """The model's answer: its digest and the tools that it called."""

    digest: Digest
    calls: list[str]


class Record(BaseModel):
    """One model call, which is one line of a session's file. After an overflow it is the last attempt."""

    format: Literal[1]
    id: str
    previous: str | None
    """The session's last answered call, which `stable`, `age` and `cache` compare with."""
    time: AwareDatetime
    """The start of the call, in UTC."""
    session_id: str | None
    trace_id: str
    step: Count
    node: str | None
    model: str
    provider: str
    versions: dict[str, str]
    """Of this library, LangChain, LangGraph, the provider's package, the prior, the model and the counter."""
    content: bool
    history_length: Count
    items: list[Item]
    """Tool schemas, the response schema, the system prompt and the messages, in that order."""
    omitted: Omitted | None = None
    """None in captures that were written before it was recorded."""
    failed: bool
    reply: Reply | None
    events: list[dict[str, Any]]
