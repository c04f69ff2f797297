"""The stored conversation, without the system messages that open it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.parts import role_of


class History:
    """A view, not a copy, so that a call costs the same however long the thread is.

    Positions skip the opening system messages. They are therefore the same in graph state and in a
    request to which a node has prepended its prompt.
    """

    def __init__(self, messages: Sequence[BaseMessage]) -> None:
        self._messages, self._skipped = messages, 0
        while self._skipped < len(messages) and role_of(messages[self._skipped]) == "system":
            self._skipped += 1
        self._columns: dict[str, list[Any]] = {}
        self.system = list(messages[: self._skipped])

    def __len__(self) -> int:
        return len(self._messages) - self._skipped

    def __getitem__(self, position: int) -> BaseMessage:
        return self._messages[position + self._skipped]

    def at(self, positions: Iterable[int]) -> list[BaseMessage]:
        messages, skipped = self._messages, self._skipped
        return [*map(messages.__getitem__, map(skipped.__add__, positions) if skipped else positions)]

    def since(self, position: int) -> Sequence[BaseMessage]:
        return self._messages[position + self._skipped :]

    def until(self, position: int) -> Sequence[BaseMessage]:
        return self._messages[self._skipped : position + self._skipped]

    @cached_property
    def fields(self) -> list[dict[str, Any]]:
        """Each message's fields. Passes over the whole history read these, and so loop in C."""
        return [*map(vars, self.since(0))]

    def where(self, field: str, value: object, end: int | None = None) -> list[int]:
        """The positions before `end` at which a field has this value."""
        if field not in self._columns:
            self._columns[field] = [*map(itemgetter(field), self.fields)]
        values = self._columns[field][:end]
        return [n for n, own in enumerate(values) if own == value] if value in values else []
