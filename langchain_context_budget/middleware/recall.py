"""The tool with which an agent reads back what has left its request."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, Field

from langchain_context_budget.core.conversation.exchanges import step_around
from langchain_context_budget.core.conversation.fingerprints import fingerprint
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.marks import RECALL_KEY
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.recall.answer import Recall
from langchain_context_budget.core.recall.results import PENDING
from langchain_context_budget.core.search.ranking import embedder_for
from langchain_context_budget.core.state.stamp import read_stamp
from langchain_context_budget.core.state.store import ReplyStore

# Every word is paid for on every call.
DESCRIPTION = (
    "Read earlier messages that are not shown. ref: 12 or 3-40; alone, gives the text. To search it, or all: "
    "pattern (regex, every match), fields (a,b of every record) or query (words). start: go on."
)


class _Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)

    runtime: ToolRuntime[Any, Any]
    # Factories keep `default` out of the schema, which some strict modes refuse.
    ref: str = Field(default_factory=str)
    pattern: str = Field(default_factory=str)
    fields: str = Field(default_factory=str)
    query: str = Field(default_factory=str)
    start: int = Field(default_factory=int)


def recall_tool(messages_key: str = "messages") -> BaseTool:
    """The recall tool, for a hand-written graph's `ToolNode`. It reads the state under `messages_key`."""
    return recall_tool_with(messages_key, None, budgeted=False)


def recall_tool_with(messages_key: str, embeddings: Any, budgeted: bool) -> BaseTool:
    """`budgeted` says that the middleware will see the result before the model does."""

    def recall(runtime: ToolRuntime[Any, Any], **arguments: Any) -> ToolMessage:
        state = runtime.state
        own = {messages_key: state} if isinstance(state, list) else state
        messages = own.get(messages_key) if isinstance(own, Mapping) else getattr(own, messages_key, None)
        if messages is None:
            raise ConfigurationError(
                f"The state has no {messages_key!r}. Pass recall_tool(messages_key=...)."
            )
        stored = History(convert_to_messages(messages))
        at = step_around(stored, len(stored) - 1).position
        stamp, earlier = read_stamp(ReplyStore(stored).at(at)), stored.until(at)
        result = ToolMessage(PENDING, tool_call_id=runtime.tool_call_id, name=RECALL_TOOL)
        # State may hold what a redactor or a filter keeps from the model. And only the middleware can take
        # a stored answer back once the application erases what it quotes.
        if budgeted and stamp.reached == fingerprint(earlier) if stamp else not budgeted:
            content, mark = Recall(History(earlier), stamp, embedder_for(embeddings)).answer(arguments)
            result = result.model_copy(update={"content": content, "response_metadata": {RECALL_KEY: mark}})
        return result

    return StructuredTool.from_function(
        recall, name=RECALL_TOOL, description=DESCRIPTION, args_schema=_Arguments
    )
