"""Tells when a result is about another record than the one that a message names by its id."""

import re

from langchain_context_budget.core.conversation.parts import Part, arguments_of
from langchain_context_budget.core.search.ranking import QUERY_CHARACTERS

# An id mixes letters and digits, which a date or an amount does not.
_ID = re.compile(r"\b(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{5,40}\b", re.ASCII)
_VARIES = re.compile(r"[A-Z\d]")


class LookAlikes:
    """Asked about order W24327, a model may act on the same item in a quote from order W81408."""

    def __init__(self, message: str) -> None:
        self._named = set(_ID.findall(message[:QUERY_CHARACTERS]))
        self._forms = {*map(_form, self._named)}

    def holds(self, part: Part) -> bool:
        """Whether its call asked for another id of the same form, and it mentions none that was named."""
        values = [v for v in arguments_of(part.call).values() if isinstance(v, str)] if part.call else []
        is_other = any(_ID.fullmatch(value) and _form(value) in self._forms for value in values)
        return is_other and not any(name in text for name in self._named for text in (*values, part.text))


def _form(name: str) -> str:
    return _VARIES.sub("0", name)
