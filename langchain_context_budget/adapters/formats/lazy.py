"""Converts a conversation as it is read, so that a call pays only for the messages it looks at."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from langchain_core.messages import BaseMessage


class LazyMessages(Sequence[BaseMessage]):
    """`convert` takes an item and its index. Each item is converted once."""

    def __init__(self, items: Sequence[Any], convert: Callable[[Any, int], BaseMessage]) -> None:
        self._items, self._convert = items, convert
        # The length is fixed now, because a caller may append the reply before its stream is closed.
        self._indexes = range(len(items))
        self._converted: dict[int, BaseMessage] = {}

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> BaseMessage: ...
    @overload
    def __getitem__(self, index: slice) -> list[BaseMessage]: ...
    def __getitem__(self, index: int | slice) -> BaseMessage | list[BaseMessage]:
        if isinstance(index, slice):
            return [self._at(n) for n in self._indexes[index]]
        return self._at(self._indexes[index])

    def _at(self, index: int) -> BaseMessage:
        if (message := self._converted.get(index)) is None:
            message = self._converted[index] = self._convert(self._items[index], index)
        return message
