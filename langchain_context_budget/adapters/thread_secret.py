"""A checkpointed thread's secret, which seals its notes and which no client is sent.

It is a hash of what the model reads and the client does not: the system prompt and the tools. The first is
kept, so that notes outlive a prompt that changes. LangGraph streams private state like any other, so the
channel stores the secret in the checkpoint, and shows everyone else an empty string.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, Self

from langchain.agents import AgentState
from langchain.agents.middleware.types import ModelRequest, PrivateStateAttr
from langgraph.channels import BaseChannel
from langgraph.errors import EmptyChannelError

from langchain_context_budget.adapters.private_api import has_checkpointer

SECRET_KEY = "context_budget_secret"


class Hidden(str):
    """An empty string to whatever prints or serialises it."""

    secret = ""

    @classmethod
    def of(cls, secret: str) -> Self:
        (hidden := cls()).secret = secret
        return hidden

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ()


class SecretChannel(BaseChannel[Hidden, Any, Any]):
    """Keeps the first secret that is written to it."""

    ValueType = UpdateType = str

    def __init__(self, typ: Any = str, key: str = "", secret: str = "") -> None:
        super().__init__(typ, key)
        self._secret = secret

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretChannel)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(self.typ, self.key, checkpoint if isinstance(checkpoint, str) else "")

    def checkpoint(self) -> Any:
        # Without a secret, the base class gives LangGraph's mark of an empty channel.
        return self._secret or super().checkpoint()

    def get(self) -> Hidden:
        if not self._secret:
            raise EmptyChannelError
        return Hidden.of(self._secret)

    def update(self, values: Sequence[Any]) -> bool:
        before = self._secret
        self._secret = before or next((value.secret for value in values if isinstance(value, Hidden)), "")
        return self._secret != before


class SecretState(AgentState[Any]):
    context_budget_secret: NotRequired[Annotated[str, PrivateStateAttr, SecretChannel]]


def stored_secret(state: Mapping[str, Any]) -> str:
    """From a graph's state, or a checkpoint's values."""
    value = state.get(SECRET_KEY)
    return value.secret if isinstance(value, Hidden) else value if isinstance(value, str) else ""


def secrets_for(request: ModelRequest[Any], config: Mapping[str, Any]) -> tuple[str, str]:
    """The secret that seals new notes, and this prompt's own, for notes copied from another thread."""
    tools = sorted(str(getattr(tool, "description", tool)) for tool in request.tools)
    hidden = ascii([request.system_message and request.system_message.text, tools])
    own = hashlib.blake2b(hidden.encode(), digest_size=16).hexdigest()
    # A subgraph's state does not last to the next turn, so its notes are sealed without a secret.
    lasts = has_checkpointer(config) and "|" not in str(config["configurable"].get("checkpoint_ns"))
    return stored_secret(request.state) or (own if lasts else ""), own
