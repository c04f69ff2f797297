"""Marks that users put on messages and tools. They live in metadata, which no provider is sent."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.parts import parts_of
from langchain_context_budget.core.digests import short_digest
from langchain_context_budget.core.errors import ConfigurationError

if TYPE_CHECKING:
    from langchain_core.documents import Document
    from langchain_core.tools import BaseTool

PIN_KEY = "context_budget_pin"
SOURCE_KEY = "context_budget_source"
TRIMMABLE_KEY = "context_budget_trimmable"
# Our own mark on a result of the recall tool, which says what it quotes.
RECALL_KEY = "context_budget_recall"

Source = Literal["project_instructions", "file", "retrieved_document", "summary"]
_Message = TypeVar("_Message", bound=BaseMessage)
_Tagged = TypeVar("_Tagged", bound="BaseMessage | BaseTool")


def quotes_user(message: BaseMessage) -> bool:
    """Whether this is a recall of a user's words, which later middleware has to meet in a user message."""
    mark = message.response_metadata.get(RECALL_KEY)
    return isinstance(mark, dict) and mark.get("role") == "human"


def pin(message: _Message) -> _Message:
    """A copy of the message that stays in every request, with the rest of its step."""
    return message.model_copy(update={"response_metadata": {**message.response_metadata, PIN_KEY: True}})


def tag(item: _Tagged, source: Source) -> _Tagged:
    """A copy of a message or tool that captures attribute to `source`; a tool's results inherit it."""
    if source not in get_args(Source):
        raise ConfigurationError(f"{source!r} is not a source. Use one of: {', '.join(get_args(Source))}.")
    field = "response_metadata" if isinstance(item, BaseMessage) else "metadata"
    return item.model_copy(update={field: {**(getattr(item, field) or {}), SOURCE_KEY: source}})  # type: ignore[return-value]


def trimmable(message: _Message, documents: "Iterable[str | Document]") -> _Message:
    """A copy of the message in which these documents give way whole, last first, if it is too large.

    Each must stand in the message's text already, which stays as it is.
    """
    texts: list[Any] = [getattr(document, "page_content", document) for document in documents]
    if isinstance(documents, str) or not all(isinstance(text, str) for text in texts):
        raise ConfigurationError("trimmable takes a message and a list of strings or Documents.")
    free, marks = {part.slot: part.text for part in parts_of(message) if part.kind == "text"}, {}
    # Longest first, since a short document may also occur inside a long one.
    for rank, text in sorted(enumerate(texts), key=lambda ranked: -len(ranked[1])):
        slot = next((slot for slot, unmarked in free.items() if text in unmarked), None)
        if slot is None:
            raise ConfigurationError(
                f"documents[{rank}] is not in the message, or only as part of another. "
                "Give each document exactly as the message has it."
            )
        start = free[slot].index(text)
        free[slot] = free[slot].replace(text, "\0" * len(text), 1)
        marks[rank] = [slot, start, start + len(text), short_digest(text)]
    metadata = {**message.response_metadata, TRIMMABLE_KEY: [marks[rank] for rank in sorted(marks)]}
    return message.model_copy(update={"response_metadata": metadata})
