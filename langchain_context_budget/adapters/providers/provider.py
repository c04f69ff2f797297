"""The shape of one provider's file."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage


@dataclass(frozen=True, slots=True)
class Provider:
    """What one provider demands of a request. `Rules` in core says how the engine uses each part."""

    matches: str | None = None
    """A pattern for `<LangChain provider>:<model name>`, since any model can sit behind a proxy."""
    is_atomic: Callable[[AIMessage], bool] | None = None
    """Looks outside the content. It is asked whichever model the message is going to."""
    strip_stale_reasoning: Callable[[AIMessage, str], AIMessage] | None = None
    """Also asked whichever model the message is going to, which it is given as `<provider>:<model name>`."""
    synthetic_calls: bool = True
    call_id: str | None = None
    """The form of id that a call must have, with `{tool}` and `{number}`."""
    refuses_in_a_row: tuple[tuple[type[BaseMessage], type[BaseMessage]], ...] = ()

    def serves(self, recipient: str) -> bool:
        return bool(self.matches and re.search(self.matches, recipient, re.IGNORECASE))
