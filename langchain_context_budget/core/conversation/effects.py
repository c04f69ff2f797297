"""Tells what a tool call is about, and which later calls may have outdated its result."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from langchain_context_budget.core.conversation import vocabulary as words
from langchain_context_budget.core.conversation.exchanges import written_call
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import outdated
from langchain_context_budget.core.conversation.parts import argument_text, arguments_of, calls_of

# A longer argument is content, such as a file's new text, and names nothing.
LONGEST_NAME = 300
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PATH = re.compile(r"(?<![\w./~-])[\w./~-]++(?<=\w)")


class Effect(NamedTuple):
    """What a call's name and arguments give away."""

    key: int
    """Equal for the same call made again."""
    subjects: frozenset[str]
    """The paths and ids that it names."""
    writes: bool


def effect_of(call: Mapping[str, Any]) -> Effect:
    name, args = call["name"] or "", arguments_of(call)
    texts = [value for value in args.values() if isinstance(value, str)]
    writes = _name_writes(name)
    if _is_shell(name):
        # The first line of a script names the file that it is written to.
        texts = [text[:LONGEST_NAME].partition("\n")[0] for text in texts]
        named = [path for text in texts for path in _PATH.findall(text) if "." in path.rpartition("/")[2]]
        writes = any(map(words.WRITING_COMMAND.search, texts))
    else:
        named = [text for text in texts if 2 < len(text) < LONGEST_NAME and len(text.split()) == 1]
    # A plain word, such as a value that an edit replaces, is no path or id.
    subjects = frozenset(text.removeprefix("./") for text in named if not text.isalpha())
    return Effect(hash((name, *((key, argument_text(own)) for key, own in args.items()))), subjects, writes)


_is_shell = lru_cache(maxsize=1_024)(words.SHELL_TOOL.search)


@lru_cache(maxsize=1_024)
def _name_writes(name: str) -> bool:
    """The first known verb decides, as in `add_to_list`."""
    for word in map(str.lower, _NAME_WORD.findall(name)):
        if words.WRITING_VERB.fullmatch(word) or words.READING_VERB.fullmatch(word):
            return not words.READING_VERB.fullmatch(word)
    return False


class LaterCalls:
    """Says what became of a result in the first `length` messages. It reads no more than it must."""

    def __init__(self, history: History, length: int) -> None:
        self._history, self._read_from = history, length
        self._effects: dict[int, tuple[Effect, object]] = {}
        self._last: dict[object, tuple[int, int]] = {}
        """For each distinct call and each path or id written to: where the last call and its result are."""

    def effect(self, call: Mapping[str, Any]) -> Effect:
        if id(call) not in self._effects:
            # Keep a reference to the call, so that Python cannot reuse its id().
            self._effects[id(call)] = effect_of(call), call
        return self._effects[id(call)][0]

    def changed(self, call: Mapping[str, Any], position: int) -> int | None:
        """The result of the last call after this position that wrote to something that the call read."""
        effect = self.effect(call)
        return None if effect.writes else self._after(position, effect.subjects)

    def repeated(self, call: Mapping[str, Any], position: int) -> int | None:
        """The result of the last call after this position that was the same call."""
        return self._after(position, [self.effect(call).key])

    def remark(self, call: Mapping[str, Any], position: int) -> str | None:
        """What a label says of this result, if a later call changed what it read or repeated it."""
        return outdated(self.changed(call, position), self.repeated(call, position))

    def _after(self, position: int, keys: Iterable[object]) -> int | None:
        if position + 1 < self._read_from:
            self._read_back_to(position)
        made, answered = max((self._last.get(key, (0, 0)) for key in keys), default=(0, 0))
        return min(answered, len(self._history) - 1) if made > position else None

    def _read_back_to(self, position: int) -> None:
        for at in range(self._read_from - 1, position, -1):
            for n, call in enumerate(
                calls_of(self._history[at]) or filter(None, [written_call(self._history, at)]), 1
            ):
                effect = self.effect(call)
                for key in (effect.key, *(effect.subjects if effect.writes else ())):
                    self._last.setdefault(key, (at, at + n))
            self._read_from = at
