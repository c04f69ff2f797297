"""The middleware for `create_agent`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage
from langgraph.types import Command

from langchain_context_budget.adapters.async_bridge import wait_for
from langchain_context_budget.adapters.formats.langchain_requests import build_request
from langchain_context_budget.adapters.models.run_context import current_config
from langchain_context_budget.adapters.models.targets import target_for
from langchain_context_budget.adapters.models.tuning import tuned
from langchain_context_budget.adapters.private_api import deepagents_is_choosing_for_subagent
from langchain_context_budget.adapters.thread_secret import (
    SECRET_KEY,
    Hidden,
    SecretState,
    secrets_for,
    stored_secret,
)
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.recall.results import withdrawals
from langchain_context_budget.core.request import Request
from langchain_context_budget.core.spend.caps import SpendLimitError
from langchain_context_budget.middleware.model import own_budget, without_budget
from langchain_context_budget.middleware.plain_calls import plain_calls_capped
from langchain_context_budget.middleware.recall import recall_tool_with
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import RunningCall
from langchain_context_budget.middleware.spending import ToolSpending
from langchain_context_budget.middleware.stack import SUMMARISER_NAME, Stack
from langchain_context_budget.settings import Options, Settings, settings_from

_T = TypeVar("_T")
_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_Result = _Response | ExtendedModelResponse[Any]


class ContextBudgetMiddleware(AgentMiddleware[Any, Any, Any]):
    """Meters every model call and keeps it inside the budget. The stored history is never changed.

    Takes `Settings`, or its fields as keywords. `name` is what the middleware goes by in the agent.
    """

    state_schema = SecretState

    def __init__(
        self, settings: Settings | None = None, /, *, name: str | None = None, **options: Unpack[Options]
    ) -> None:
        self.settings = settings_from(settings, options)
        self._runner = Runner(self.settings)
        self._name, self._stack = name or type(self).__name__, Stack()
        self._is_off = self.settings.mode == "off" and self.settings.per_run is None
        may_enforce = self.settings.mode == "enforce" or self.settings.per_run is not None
        recall = recall_tool_with("messages", self.settings.lookup_embeddings, budgeted=True)
        self.tools = [recall] if may_enforce and self.settings.recall != "off" else []

    @property
    def name(self) -> str:
        # `create_agent` asks for the name, and calls nothing else of ours, while it builds the agent.
        if self.settings.mode == "enforce" or self.tools:
            self._stack.look_around(self, lambda: self._runner.for_run().settings.mode == "enforce")
        # deepagents gives its general-purpose subagent only the middleware that replaces one of its own.
        inherited = self.settings.mode == "enforce" and deepagents_is_choosing_for_subagent()
        return SUMMARISER_NAME if inherited else self._name

    def wrap_model_call(self, request: _Request, handler: Callable[[_Request], _Response]) -> _Result:
        runner = self._runner.for_run()
        if runner.settings.mode != "off" and (inner := own_budget(request.model)):
            runner, request = runner.around(inner.for_run()), _without_budget(request)
        request = self._as_offered(request, runner.settings)
        if runner.settings.mode == "off":
            return handler(request)
        secrets = secrets_for(request, current_config())
        running, send = self._begin(runner, request, handler, secrets)
        try:
            with running:
                return _finish(running.send(send, _reply_in), running, request.state, secrets[0])
        except SpendLimitError as error:
            return ModelResponse([running.last_message(error)])

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Result:
        runner = await self._runner.afor_run()
        if runner.settings.mode != "off" and (inner := own_budget(request.model)):
            runner, request = runner.around(await inner.afor_run()), _without_budget(request)
        request = self._as_offered(request, runner.settings)
        if runner.settings.mode == "off":
            return await handler(request)
        secrets = secrets_for(request, current_config())
        running, send = self._begin(runner, request, handler, secrets)
        try:
            async with running:
                return _finish(await running.asend(send, _reply_in), running, request.state, secrets[0])
        except SpendLimitError as error:
            return ModelResponse([running.last_message(error)])

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if self._is_off:
            return handler(request)
        tab = (runner := self._runner.for_run()).tab()
        with ToolSpending(request.tool_call, tab) as spending, plain_calls_capped(runner, tab):
            spending.result = handler(request)
        return spending.billed()

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if self._is_off:
            return await handler(request)
        tab = (runner := await self._runner.afor_run()).tab()
        with ToolSpending(request.tool_call, tab) as spending, plain_calls_capped(runner, tab):
            spending.result = await handler(request)
        return spending.billed()

    def _as_offered(self, request: _Request, settings: Settings) -> _Request:
        """The request with the recall tool if this run has a use for it, and else without."""
        if not self.tools:
            return request
        recall = self.tools[0]
        if settings.mode == "enforce":
            return request.override(tools=self._stack.tools(request.tools, recall, settings.recall == "on"))
        return request.override(tools=[tool for tool in request.tools if tool is not recall])

    def _begin(
        self, runner: Runner, request: _Request, handler: Callable[[_Request], _T], secrets: Sequence[str]
    ) -> tuple[RunningCall, Callable[[Request], _T]]:
        system = [request.system_message] if request.system_message else []

        def send(prepared: Request, request: _Request = request, model: Any = None) -> _T:
            model = model or running.tuned(request.model, prepared)
            if runner.settings.mode == "observe":
                return handler(request if model is request.model else request.override(model=model))
            messages: list[Any] = [*prepared.system[len(system) :], *prepared.messages]
            prompt: Any = prepared.system[0] if system else None
            return handler(request.override(model=model, system_message=prompt, messages=messages))

        def aside(prepared: Request, model: Any = None) -> AIMessage:
            free = request.override(response_format=None, tool_choice=None)
            own = tuned(without_budget(model), runner.settings) if model else None
            response: Any = wait_for(send(prepared, free, own))
            return next(message for message in response.result if isinstance(message, AIMessage))

        asked = build_request(system, request.messages, request.tools, request.response_format)
        stored, by_source = request.state.get("messages"), self._stack.may_redact_later
        asked = replace(asked, stored=stored, by_source=by_source, secrets=secrets)
        target = target_for(request.model, request.model_settings, runner.settings)
        running = RunningCall(runner, asked, target, aside=aside, tab=runner.tab())
        return running, send


def _without_budget(request: _Request) -> _Request:
    return request.override(model=without_budget(request.model))


def _reply_in(response: _Response) -> AIMessage | None:
    return next((message for message in reversed(response.result) if isinstance(message, AIMessage)), None)


def _finish(response: _Response, running: RunningCall, state: Mapping[str, Any], secret: str) -> _Result:
    """Stamps the reply, and updates what else of ours the state holds."""
    response = replace(response, result=running.finish_turn(response.result))
    update: dict[str, Any] = {}
    if erased := withdrawals(History(state.get("messages") or ())):
        update["messages"] = erased
    if secret != stored_secret(state) and any(
        getattr(event, "summarized", False) for event in running.events
    ):
        update[SECRET_KEY] = Hidden.of(secret)
    return ExtendedModelResponse(response, Command(update=update)) if update else response
