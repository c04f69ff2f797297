"""The wrapper for a model in a hand-written graph or a chain."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from inspect import signature
from typing import Any, ClassVar, Self, TypeVar, Unpack, overload

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from pydantic import Field

from langchain_context_budget.adapters.formats.langchain_requests import request_from_input
from langchain_context_budget.adapters.models.run_context import current_origin
from langchain_context_budget.adapters.models.runs import follow_subagents
from langchain_context_budget.adapters.models.targets import target_for
from langchain_context_budget.adapters.models.wrappers import (
    BUDGETED_TYPE,
    unwrap,
    with_chosen_models_replaced,
    with_models_replaced,
)
from langchain_context_budget.adapters.private_api import invocation_of, stored_messages, tracing_params
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.request import Request
from langchain_context_budget.core.spend.caps import SpendLimitError
from langchain_context_budget.core.state.stamp import stamped
from langchain_context_budget.middleware.callback import ContextMeterCallback
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import RunningCall
from langchain_context_budget.middleware.streaming import astreamed, streamed
from langchain_context_budget.settings import Options, Settings, settings_from


class Chunks:
    """The stamp needs the usage, so it goes on the chunk that is marked last. No other is held back."""

    def __init__(self, running: RunningCall) -> None:
        self._running = running
        self._seen: list[AIMessageChunk] = []
        self._held: list[AIMessage] = []

    def passing(self, chunk: Any) -> list[Any]:
        """What to yield now."""
        ready, self._held = self._held, []
        if isinstance(chunk, AIMessageChunk):
            self._seen.append(chunk)
        # A model that cannot stream yields one whole reply with no `chunk_position`, which is its last chunk.
        if isinstance(chunk, AIMessage) and vars(chunk).get("chunk_position", "last") == "last":
            self._held = [chunk]
            return ready
        return [*ready, chunk]

    def reply(self) -> AIMessage | None:
        if len(self._seen) > 1:
            self._seen = [add_ai_message_chunks(*self._seen)]
        return next(iter(self._seen or self._held), None)

    def closing(self) -> list[Any]:
        """What to yield when the model has finished."""
        reply = self.reply()
        stamp = self._running.finish(reply)
        if reply is None:
            return []
        return [stamped(self._held[0] if self._held else AIMessageChunk(content="", id=reply.id), stamp)]


_In = TypeVar("_In")
_Out = TypeVar("_Out")


@overload
def with_budget(  # type: ignore[overload-overlap]
    model: BaseChatModel, settings: Settings | None = None, /, **options: Unpack[Options]
) -> BaseChatModel: ...
@overload
def with_budget(
    model: Runnable[_In, _Out], settings: Settings | None = None, /, **options: Unpack[Options]
) -> Runnable[_In, _Out]: ...
def with_budget(model: Any, settings: Settings | None = None, /, **options: Unpack[Options]) -> Any:
    """The model, with every call metered and kept inside the budget. Its input is never changed.

    `model` is a chat model, bare or with its tools, retries, fallbacks or chain. Each chat model inside
    gets a budget of its own. Takes `Settings`, or its fields as keywords.
    """
    runner = Runner(settings_from(settings, options))
    budgeted = _budgeted(model, runner)
    return model if runner.settings.mode == "off" and runner.settings.per_run is None else budgeted


def _budgeted(runnable: Any, runner: Runner) -> Any:
    found = []

    def wrap(model: Any) -> BudgetedModel:
        found.append(inner := model.inner if isinstance(model, BudgetedModel) else model)
        return BudgetedModel(inner=inner, runner=runner, profile=vars(inner).get("profile"), cache=False)

    budgeted = with_models_replaced(runnable, wrap)
    if not found:
        raise ConfigurationError(
            f"with_budget found no chat model in this {type(runnable).__name__}. Pass the model itself, such "
            "as init_chat_model(name); for create_agent, use ContextBudgetMiddleware."
        )
    return budgeted


def own_budget(model: Any) -> Runner | None:
    """The budget of the first model that a call reaches, if that model is from `with_budget`."""
    first = unwrap(model, to_budget=True)[0]
    return first.runner if type(first) is BudgetedModel else None


def without_budget(model: Any) -> Any:
    """Unwraps the first model. Its fallbacks keep their budgets, since each has a window of its own."""
    first = unwrap(model, to_budget=True)[0]
    return with_chosen_models_replaced(model, lambda inner: inner.inner if inner is first else inner)


class BudgetedModel(BaseChatModel):
    """A chat model by type, since LangGraph's prebuilt agents check for one.

    It overrides the public methods and opens no run, so callbacks see each token and each usage once,
    from the inner model. Bindings stay outside it and arrive as keywords.
    """

    has_budget: ClassVar[bool] = True
    inner: Any
    runner: Runner = Field(exclude=True, repr=False)

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        if (runner := self.runner.for_run(ensure_config(config))).settings.mode == "off":
            return self.inner.invoke(input, config, **kwargs)  # type: ignore[no-any-return]
        running, send = self._begin(runner, "invoke", input, config, kwargs)
        try:
            with running:
                return _stamp(running.send(send, _reply_in), running)
        except SpendLimitError as error:
            return running.last_message(error)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        if (runner := await self.runner.afor_run(ensure_config(config))).settings.mode == "off":
            return await self.inner.ainvoke(input, config, **kwargs)  # type: ignore[no-any-return]
        running, send = self._begin(runner, "ainvoke", input, config, kwargs)
        try:
            async with running:
                return _stamp(await running.asend(send, _reply_in), running)
        except SpendLimitError as error:
            return running.last_message(error)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        if (runner := self.runner.for_run(ensure_config(config))).settings.mode == "off":
            yield from self.inner.stream(input, config, **kwargs)
            return
        running, send = self._begin(runner, "stream", input, config, kwargs)
        try:
            yield from streamed(running, send, Chunks(running))
        except SpendLimitError as error:
            yield _as_chunk(running.last_message(error))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        if (runner := await self.runner.afor_run(ensure_config(config))).settings.mode == "off":
            async with aclosing(self.inner.astream(input, config, **kwargs)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        running, stream = self._begin(runner, "astream", input, config, kwargs)

        async def send(sent: Request) -> Any:
            return stream(sent)

        try:
            async with aclosing(astreamed(running, send, Chunks(running))) as chunks:
                async for chunk in chunks:
                    yield chunk
        except SpendLimitError as error:
            yield _as_chunk(running.last_message(error))

    @property
    def bind_tools(self) -> Callable[..., Runnable[LanguageModelInput, AIMessage]]:
        """With the inner signature, in which langgraph_supervisor looks for `parallel_tool_calls`."""

        # `with_fallbacks` binds its fallbacks too only if it finds this return type.
        def bind(*args: Any, **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
            return _budgeted(self.inner.bind_tools(*args, **kwargs), self.runner)  # type: ignore[no-any-return]

        vars(bind)["__signature__"] = signature(self.inner.bind_tools)
        return bind

    def with_structured_output(self, schema: Any = None, **kwargs: Any) -> Runnable[LanguageModelInput, Any]:
        def structured(model: Any) -> Any:
            return _budgeted(model.with_structured_output(schema, **kwargs), self.runner)

        def chosen(_input: LanguageModelInput, config: RunnableConfig) -> Any:
            model, bound = unwrap(self.inner, config)
            return structured(model.bind(**bound))

        # A configurable model would keep its parser inside, and hide the reply and its usage from us.
        return structured(self.inner) if isinstance(self.inner, BaseChatModel) else RunnableLambda(chosen)

    def configurable_fields(self, **fields: Any) -> Any:
        return _budgeted(self.inner.configurable_fields(**fields), self.runner)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """The fields that a caller means are the inner model's, since that is the one that runs."""
        inner = self.inner.model_copy(update=update, deep=deep) if update or deep else self.inner
        return _budgeted(inner, self.runner)  # type: ignore[no-any-return]

    def get_num_tokens(self, text: str) -> int:
        return int(self.inner.get_num_tokens(text))

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return int(self.inner.get_num_tokens_from_messages(*args, **kwargs))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        # The runner holds locks and sinks, and nothing about any thread, so copies share it.
        return _budgeted(deepcopy(self.inner, memo), self.runner)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            return super().__getattr__(name)  # type: ignore[misc]
        # The provider's own methods are refused, since their calls would bypass the budget.
        if callable(value := getattr(self.inner, name)):
            raise AttributeError(f"A model from with_budget has no {name!r}. Use it on the model itself.")
        return value

    @property
    def _llm_type(self) -> str:
        return BUDGETED_TYPE

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        # deepagents and LangChain's middleware tell providers apart by these.
        return tracing_params(unwrap(self.inner)[0], stop=stop, **kwargs)

    # `generate` and version 3 of `stream_events` come through these two, inside a run that is already open.

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = self.invoke(messages, _meters_only(run_manager), stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in self.stream(messages, _meters_only(run_manager), stop=stop, **kwargs):
            yield ChatGenerationChunk(message=_as_chunk(chunk))

    def _begin(
        self,
        runner: Runner,
        method: str,
        model_input: LanguageModelInput,
        given: RunnableConfig | None,
        kwargs: dict[str, Any],
    ) -> tuple[RunningCall, Callable[[Request], Any]]:
        config, settings = ensure_config(given), runner.settings

        def send(sent: Request) -> Any:
            attempt = config.copy()
            # Only the first attempt may use the caller's `run_id`, since LangChain traces a resend as a new
            # run.
            config.pop("run_id", None)
            messages = model_input if settings.mode == "observe" else [*sent.system, *sent.messages]
            return getattr(running.tuned(self.inner, sent, config), method)(messages, attempt, **kwargs)

        def aside(sent: Request) -> Any:
            model = running.tuned(self.inner, sent, config)
            return model.invoke([*sent.system, *sent.messages], {"configurable": chosen}, **kwargs)

        chosen = config.get("configurable", {})
        request = request_from_input(model_input, unwrap(self.inner, config)[1] | kwargs)
        request = replace(request, stored=stored_messages(config))
        target = target_for(self.inner, kwargs, settings, config)
        origin, tab = current_origin(config), runner.tab(config)
        if invocation := invocation_of(config):
            follow_subagents(invocation, tab.ledger)
        running = RunningCall(runner, request, target, origin, aside=aside, tab=tab)
        return running, send


def _meters_only(run_manager: Any) -> RunnableConfig:
    """Other callbacks have seen this call already, as the wrapper's."""
    handlers = run_manager.handlers if run_manager else ()
    return {"callbacks": [handler for handler in handlers if isinstance(handler, ContextMeterCallback)]}


def _as_chunk(message: AIMessage) -> AIMessageChunk:
    return AIMessageChunk(**message.model_dump(exclude={"type"}))


def _reply_in(output: object) -> AIMessage | None:
    # A configurable model that was given its schema before its budget returns the parsed value.
    return output if isinstance(output, AIMessage) else None


def _stamp(output: AIMessage, running: RunningCall) -> AIMessage:
    stamp = running.finish(reply := _reply_in(output))
    return stamped(reply, stamp) if reply else output
