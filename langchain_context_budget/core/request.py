"""A model call as the engine sees it, whichever entry point it came through."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage


class Rules:
    """What a provider demands of a request. This is the permissive default; see `adapters.providers`.

    Whatever the rules, a user message comes first, each call is answered once and directly, and a cut
    never puts two assistant messages side by side.
    """

    pricing: str = "default"
    """Names the way `price` works, since counts are cached under it."""

    pricing_variant: int = 0
    """Tells apart the prices under one name. Unlike the name, it does not enter a stored plan's digest."""

    synthetic_calls: bool = True
    """Whether a tool call that the model never made may appear in the history."""

    thinking_opens_turn: bool = False
    """Whether the model thinks only in a turn whose first reply holds its thinking."""
    deferred: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    """By name, the schemas that take no room until the history loads them."""

    def given(self, tools: Sequence[Mapping[str, Any]]) -> "Rules":
        """The rules for a request with these tools."""
        return self

    def shown(self, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        """What the provider puts in the prompt of a schema, before anything is loaded."""
        return schema

    def call_id(self, tool: str, number: int) -> str:
        """For a call that we make up. Nine letters and digits is a form that nearly every provider takes."""
        return f"cb{number:07d}"

    def is_atomic(self, message: AIMessage) -> bool:
        """Whether the message must be sent whole or not at all."""
        return False

    def strip_stale_reasoning(self, message: AIMessage) -> AIMessage:
        """What may be sent of a reply once the history before it has been edited.

        Returns the message itself if nothing has to go, and otherwise a copy with the same id.
        """
        return message

    def separates(self, before: BaseMessage, after: BaseMessage) -> bool:
        """Whether these two may not be neighbours where a cut or a repair has made them so.

        The engine then puts a short line after `before`: the user's if that is a reply, and otherwise
        the assistant's. It asks again about the line and `after`.
        """
        return False

    def price(self, block: Mapping[str, Any]) -> int:
        """Tokens for a content block that is not text, readable reasoning or a tool call."""
        return 1_000


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a model call sends."""

    system: Sequence[BaseMessage]
    """The system messages that open the request."""
    messages: Sequence[BaseMessage]
    """The conversation after them."""
    tools: Sequence[Mapping[str, Any]] = ()
    """Schemas in OpenAI's format; a provider's built-in tool stays the dict it was."""
    response_schema: Mapping[str, Any] | None = None
    tool_sources: Mapping[str, str] = field(default_factory=dict)
    """What the user tagged tools as, by name. It is not sent."""
    stored: Sequence[BaseMessage] | None = None
    """The conversation as graph state holds it, if that is known. Other `messages` are for this call only."""
    by_source: bool = False
    """Whether later middleware may treat a message by its role and name, as a redactor does."""
    secrets: Sequence[str] = ("",)
    """The first seals new notes, and any may open stored ones. They are not sent."""

    @property
    def schemas(self) -> list[Mapping[str, Any]]:
        return [*self.tools, *([self.response_schema] if self.response_schema else [])]


class Origin(NamedTuple):
    """Where a call comes from."""

    session_id: str | None
    trace_id: str
    node: str | None
    labels: Mapping[str, str] = {}


def tool_name(schema: Mapping[str, Any]) -> str:
    function = schema.get("function")
    return str((function if isinstance(function, Mapping) else schema).get("name") or schema.get("type"))


@dataclass(frozen=True, slots=True)
class Usage:
    """What a server reported for one call. `input_tokens` includes both cache figures."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    prompt_tokens: int | None = None
    """The size of the request we sent, or None where server-side tools make the figures a sum."""
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour."""
    service_tier: str | None = None
    from_cache: bool = False
    """Whether LangChain's cache gave the reply, so that the figures are those of an earlier call."""


@dataclass(frozen=True, slots=True)
class Overflow:
    """What a server said in refusing a request as too large. It may have named no number."""

    kind: Literal["tokens", "bytes", "images", "reply"] = "tokens"
    """`reply` if it took the request, but the window was full before the model had answered."""
    prompt_tokens: int | None = None
    prompt_is_lower_bound: bool = False
    window: int | None = None
    """A limit on input and output together."""
    input_limit: int | None = None
    """A limit on input alone."""
    output_tokens: int | None = None
    """The room that the server reserved for the reply."""
    image_limit: int | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """The model that a call goes to. The callables may block, and do all their own I/O."""

    name: str
    provider: str
    rules: Rules
    profile_limit: int | None = None
    """The most input that the model takes, going by its profile."""
    output_cap: int | None = None
    """The most output that this request asks for."""
    served_window: Callable[[], int | None] | None = None
    """Asks a local server for its window. It caches the answer and never raises."""
    count: Callable[..., int] | None = None
    """Asks the server for an exact count of a request, and is given a way to pay. It raises if that fails."""
    loaded_window: Callable[[], int | None] | None = None
    """Asks a server that cuts long prompts in silence how much it holds. It never raises."""
    ask: Callable[[Sequence[BaseMessage]], AIMessage] | None = None
    """Calls the model without tools, out of sight of the user's stream."""
    traced_name: Callable[[], object] = lambda: None
    """Gives the name by which callbacks are told of the model."""
    profile_window: int | None = None
    """The window around `profile_limit`, where the vendor sets room for output aside."""
    cap_is_default: bool = False
    """Whether the client filled `output_cap` in, so that it says nothing of the replies that are expected."""
    on_azure: bool = False
    """Whether it is OpenAI's model on Microsoft's service, which spans name otherwise."""
    continues: bool = False
    """Whether the request only adds to a history that the server keeps, and so must go as it is."""
    service_tier: str | None = None
    """The tier that the request asks for, which is billed unless the reply names another."""
