"""Graph state whose checkpoints store each message once, not the whole thread at every step."""

from typing import Annotated, Any, Required

from langchain.agents import AgentState
from langchain_core.messages import AnyMessage
from langgraph.channels import DeltaChannel

# Private, but under any other reducer LangGraph stores an input such as "Hello" without an id. It would
# then get a new one at every load, and could be neither edited nor removed.
from langgraph.graph.message import _messages_delta_reducer

# A snapshot writes the whole thread, so we take no more of them than LangGraph forces: one in 5,000 steps.
MESSAGES = DeltaChannel[Any](_messages_delta_reducer, list, snapshot_frequency=5_000)  # type: ignore[arg-type]


class DeltaState(AgentState[Any]):
    """Keeps a long thread's checkpoints small. Give it as `state_schema`, or subclass it to add fields.

    The thread is rebuilt from the writes of its earlier checkpoints, so do not delete those yourself.
    """

    messages: Required[Annotated[list[AnyMessage], MESSAGES]]
