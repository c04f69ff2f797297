"""Fits the middleware in among the others of an agent."""

import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.tools import BaseTool

from langchain_context_budget.adapters.async_bridge import off_the_loop
from langchain_context_budget.adapters.formats.langchain_requests import schema_of
from langchain_context_budget.adapters.private_api import is_deepagents_summariser, listed_middleware
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.request import tool_name

SUMMARISER_NAME = "SummarizationMiddleware"
# Middleware is matched by class name, so that LangChain's beta modules need not be imported.
_SELECTOR = "LLMToolSelectorMiddleware"
_VENDORS = ("langchain.", "langchain_anthropic.", "langchain_aws.", "langchain_openai.", "deepagents.")
_HIDE_TOOLS = (_SELECTOR, "ToolSearchMiddleware", "ProviderToolSearchMiddleware")


class Stack:
    """What is known of the middleware that ours is listed with. Knowing nothing does no harm."""

    def __init__(self) -> None:
        self._listed: Sequence[Any] = ()
        self._selector_before = self._selector_after = self._unknown_after = False

    @property
    def may_redact_later(self) -> bool:
        """Whether middleware that we do not know sees the request after us, as it may if we saw no list."""
        return self._unknown_after or not self._listed

    def look_around(self, ours: object, enforces: Callable[[], bool]) -> None:
        """Takes note of the list, if `create_agent` is the caller."""
        listed = listed_middleware()
        if listed and listed is not self._listed and ours in listed:
            self._listed = listed
            self._note(listed[: (at := listed.index(ours))], listed[at + 1 :])
            for summariser in filter(is_deepagents_summariser, listed):
                _switch_off(summariser, enforces)

    def tools(self, tools: list[Any], recall: BaseTool, always: bool) -> list[Any]:
        """The tools to send: with recall, whoever else chooses among them."""
        # Other middleware may have copied our tool, to mark it for caching.
        others = [tool for tool in tools if getattr(tool, "func", None) is not vars(recall)["func"]]
        if not (others or always or self._selector_before):
            # A model that is given no tools may not be able to take any.
            return []
        if len(others) == len(tools) and any(tool_name(schema_of(tool)) == recall.name for tool in tools):
            return tools
        if self._selector_after:
            # The selector leaves a tool alone if it is given as a schema.
            return [dict(schema_of(recall)), *others]
        return tools if len(others) < len(tools) else [recall, *tools]

    def _note(self, before: Sequence[Any], after: Sequence[Any]) -> None:
        self._selector_before |= any(_is(other, _SELECTOR) for other in before)
        self._unknown_after |= any(map(_may_redact, after))
        for other in after:
            # A selector with recall in `always_include` raises unless it gets recall as a tool, and not as a
            # schema.
            self._selector_after |= _is(other, _SELECTOR) and RECALL_TOOL not in other.always_include
            if _is(other, *_HIDE_TOOLS):
                warnings.warn(
                    f"{type(other).__name__} is listed after ContextBudgetMiddleware, so the budget counts "
                    "the tools that it hides. List it before.",
                    stacklevel=1,
                )


def _switch_off(summariser: Any, when: Callable[[], bool]) -> None:
    """Turns deepagents' summariser off, since its summaries would lose the task and void the plan.

    We do not replace it in the list, because it comes before the user's redactors and fallbacks.
    """
    own, own_async = summariser.wrap_model_call, summariser.awrap_model_call

    def wrap(request: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(request) if when() else own(request, handler)

    async def awrap(request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await (handler(request) if await off_the_loop(when) else own_async(request, handler))

    summariser.wrap_model_call, summariser.awrap_model_call = wrap, awrap


def _may_redact(middleware: object) -> bool:
    """The vendors' own middleware redacts in state or not at all. A decorated function is the user's."""
    hooks = (getattr(type(middleware), name) for name in ("wrap_model_call", "awrap_model_call"))
    is_decorated = type(middleware).__module__ == "langchain.agents.middleware.types"
    own = (hook for hook in hooks if hook.__qualname__.partition(".")[0] != "AgentMiddleware")
    return any(is_decorated or not hook.__module__.startswith(_VENDORS) for hook in own)


def _is(middleware: object, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(middleware).__mro__)
