"""Runs an agent up to its first model call, and says whether its system prompt and schemas fit."""

import inspect
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NoReturn

from anyio.from_thread import start_blocking_portal
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph import StateGraph
from langsmith import tracing_context

from langchain_context_budget.adapters.async_bridge import off_the_loop
from langchain_context_budget.adapters.finished_call import finished_call
from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.request import Origin, Request, Target, tool_name
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import intercept
from langchain_context_budget.settings.settings import Settings, sizes_for

PARTS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether one model call's system zone fits, with its parts for people."""

    fits: bool
    text: str


class _Stopped(BaseException):
    """Ends the run. It is no `Exception`, so that no retry or fallback answers it with another call."""


class _Probe(BaseCallbackHandler):
    """Stops every model call of a run, and keeps those that arrived at a budget."""

    run_inline = True

    def __init__(self) -> None:
        self.calls: list[tuple[Runner, Request, Target, Origin]] = []
        self.cause = "it ended without a call through one"

    def take(self, runner: Runner, request: Request, target: Target, origin: Origin) -> NoReturn:
        self.calls.append((runner, request, target, origin))
        raise _Stopped

    def on_llm_start(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.cause = "its first model call does not go through one, and was stopped"
        raise _Stopped

    on_chat_model_start = on_llm_start


# Unlike a callback in the config, a hook also reaches a model that is invoked with a config of its own.
_probe: ContextVar[_Probe | None] = ContextVar("context_budget_probe", default=None)
register_configure_hook(_probe, inheritable=True)


def assert_fits(
    agent: Any,
    *,
    system_zone: int | str | None = None,
    window: int | str | None = None,
    input: Any = None,
    context: Any = None,
    configurable: Mapping[str, Any] | None = None,
) -> None:
    """Fails, naming the largest parts, if the system prompt and schemas pass their budget. Calls no model.

    `agent` is a graph, or a function that makes one. It is run up to its first model call, on `input`
    (by default one short user message). `system_zone` and `window` replace the agent's own settings.
    """
    __tracebackhide__ = True
    sizes = {"system_zone": system_zone, "window": window}
    verdicts = check_agent(agent, sizes, input, context, configurable)
    if failures := [verdict.text for verdict in verdicts if not verdict.fits]:
        raise AssertionError("\n".join(failures))


def check_agent(
    agent: Any, sizes: Mapping[str, Any], input: Any, context: Any, configurable: Mapping[str, Any] | None
) -> list[Verdict]:
    """One verdict for each budgeted call that the run reaches, which is several only in parallel nodes."""
    given = Settings(**sizes).model_dump(include={name for name in sizes if sizes[name] is not None})
    input = {"messages": [HumanMessage("Hello.")]} if input is None else input
    probe, configurable = _Probe(), {"thread_id": "check", **(configurable or {})}
    try:
        # On a loop of its own, since a test may be async.
        with start_blocking_portal() as portal:
            portal.call(_run, agent, probe, input, context, configurable)
    except Exception as error:
        if not probe.calls:
            raise ConfigurationError(
                f"The agent did not reach a model call. {type(error).__name__}: {error}. "
                "Give a graph, and any input, context or configurable values that it needs."
            ) from error
    if not probe.calls:
        raise ConfigurationError(
            f"Found no budget in the agent: {probe.cause}. Add ContextBudgetMiddleware or with_budget, with "
            "mode not off. If a router or a tool selector calls a model first, check an agent without it."
        )
    return sorted((_verdict(*call, given) for call in probe.calls), key=lambda verdict: verdict.text)


async def _run(agent: Any, probe: _Probe, input: Any, context: Any, configurable: dict[str, Any]) -> None:
    def config() -> Any:
        # This key replaces the graph's own checkpointer, and those of its subgraphs.
        return {"configurable": {**configurable, CONFIG_KEY_CHECKPOINTER: InMemorySaver()}}

    _probe.set(probe)
    intercept.set(probe.take)
    keywords = {} if context is None else {"context": context}
    with tracing_context(enabled=False), suppress(_Stopped):
        async with AsyncExitStack() as stack:
            graph = await _graph_from(agent, {"configurable": configurable}, stack)
            try:
                await graph.ainvoke(input, config(), **keywords)
            except NotImplementedError:
                # Middleware and stores may be written for `invoke` alone.
                await off_the_loop(partial(graph.invoke, input, config(), **keywords))


async def _graph_from(agent: Any, config: dict[str, Any], stack: AsyncExitStack) -> Runnable[Any, Any]:
    """Takes the factories that LangGraph's server does: with a config or none, async, a context manager."""
    if callable(agent) and not isinstance(agent, Runnable):
        wants_config = "config" in inspect.signature(agent).parameters
        agent = await off_the_loop(partial(agent, config=config) if wants_config else agent)
    if inspect.isawaitable(agent):
        agent = await agent
    elif isinstance(agent, AbstractAsyncContextManager):
        agent = await stack.enter_async_context(agent)
    elif isinstance(agent, AbstractContextManager):
        agent = stack.enter_context(agent)
    graph = agent.compile() if isinstance(agent, StateGraph) else agent
    if not isinstance(graph, Runnable):
        raise TypeError(f"a {type(graph).__name__} is neither a graph nor a function that makes one")
    return graph


def _verdict(
    runner: Runner, request: Request, target: Target, origin: Origin, given: dict[str, Any]
) -> Verdict:
    """The engine itself decides, so a check fails exactly where the first call would be refused."""
    own = runner.settings
    # No summary, embedding or server's count may be asked for.
    counter = own.counter if callable(own.counter) else "estimate"
    offline = {"policy": "oldest_first", "lookup_embeddings": None, "counter": counter}
    update = {**asdict(sizes_for(own, target.name)), "models": {}, **offline, **given}
    call, watched = (
        Runner(own.model_copy(update={**update, "mode": mode})).call(request, target, origin)
        for mode in ("enforce", "observe")
    )
    problem = None
    try:
        call.prepare()
    except BudgetExceededError as error:
        problem, call = str(error), watched
        call.prepare()
    sent, limits = finished_call(call, None), call.limits
    assert sent and limits
    names = [*(f"tool {tool_name(schema)}" for schema in sent.request.tools), "response schema"]
    parts = [(sum(sent.system_tokens), "system prompt"), *zip(sent.tool_tokens, names, strict=False)]
    parts = sorted((part for part in parts if part[0]), reverse=True)
    if len(rest := parts[PARTS_SHOWN:]) > 1:
        parts[PARTS_SHOWN:] = [(sum(tokens for tokens, _ in rest), f"{len(rest):,} smaller parts")]
    total, limit = sum(tokens for tokens, _ in parts), min(limits.system or limits.budget, limits.budget)
    summary = problem or f"the system prompt and schemas take about {total:,} of {limit:,} tokens."
    lines = [f"{'FAILED' if problem else 'OK'} {origin.node or target.name}: {summary}"]
    lines += [f"{tokens:9,}  {name}" for tokens, name in parts]
    return Verdict(problem is None, "\n".join(map(printable, lines)))
