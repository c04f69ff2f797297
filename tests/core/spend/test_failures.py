"""What a server has read counts towards a cap, however the call or the run ends."""

import asyncio
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRetryMiddleware, wrap_model_call
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from openai import APITimeoutError, OpenAI

from langchain_context_budget import (
    ContextBudget,
    ContextBudgetMiddleware,
    ContextMeterCallback,
    SpendLimitError,
    with_budget,
)
from tests.core.spend.team import delegate_to, delegating
from tests.support.agents import Events, config, rig
from tests.support.conversations import calling, history, reading_script, text
from tests.support.graphs import tool_loop
from tests.support.models import ScriptedModel, count
from tests.support.wire import clients
from tests.support.wire.loopback import Answer

PATH = "/v1/chat/completions"


def retry(tries):
    return ModelRetryMiddleware(max_retries=tries - 1, initial_delay=0, on_failure="error")


def billed(events):
    return [(event.purpose, event.reported) for event in events.of("usage")]


@pytest.mark.parametrize("place", ["outer", "inner"])
@pytest.mark.parametrize("sync", [True, False])
async def test_calls_that_time_out_use_up_the_cap(serve, place, sync):
    server = serve({})
    server.respond = {PATH: server.hang}
    model = clients.openai_chat(server.url, timeout=0.3)
    agent, task = (
        rig(model=model, tools=(), max_run_tokens=800, **{place: [retry(9)]}),
        {"messages": text(200)},
    )
    with pytest.raises(SpendLimitError):
        agent.agent.invoke(task) if sync else await agent.agent.ainvoke(task)
    assert len(server.bodies(PATH)) == 2 and billed(agent.events) == [("failed", False)] * 2


@pytest.mark.parametrize(("status", "is_billed"), [(401, False), (429, False), (503, False), (504, True)])
@pytest.mark.parametrize("client", [clients.openai_chat, clients.anthropic, clients.bedrock, clients.ollama])
def test_a_request_that_the_server_turns_away_is_free(serve, client, status, is_billed):
    agent = rig(model=client(serve(Answer(status, {"error": "no", "message": "no"})).url))
    with pytest.raises(Exception, match=f"{status}|no"):
        agent.run()
    assert billed(agent.events) == [("failed", False)] * is_billed


def test_a_call_that_middleware_further_in_stops_is_free():
    agent = rig(inner=[wrap_model_call(lambda request, handler: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        agent.run()
    assert not agent.events.of("usage")


def test_the_tries_that_the_sdk_makes_by_itself_count_too(serve):
    server = serve({})
    server.respond = {PATH: server.hang}
    client = OpenAI(base_url=f"{server.url}/v1", api_key="none", timeout=0.3, max_retries=1)
    budget = ContextBudget(client, window=2_000, on_event=(events := Events()))
    with pytest.raises(APITimeoutError):
        budget.create(model="m", messages=[{"role": "user", "content": text(100)}])
    meter, usage = events
    assert usage.input_tokens == len(server.bodies(PATH)) * meter.total == 2 * meter.total


async def test_a_cancelled_call_is_billed():
    class Slow(ScriptedModel):
        async def _agenerate(self, *_, **__):
            sending.set()
            await asyncio.sleep(30)

    sending, events = asyncio.Event(), Events()
    task = asyncio.create_task(with_budget(Slow(), window=2_000, on_event=events).ainvoke(text(200)))
    await sending.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (events[-1].purpose, events[-1].run_input_tokens) == ("failed", events[0].total)


def test_a_stream_that_breaks_is_billed_what_it_had_written():
    class Breaking(ScriptedModel):
        def _stream(self, *args, **kwargs):
            yield from list(super()._stream(*args, **kwargs))[:-1]
            raise ConnectionResetError

    model = with_budget(Breaking(script=[text(100)]), window=2_000, on_event=(events := Events()))
    with pytest.raises(ConnectionResetError):
        list(model.stream("Hi", {"callbacks": [ContextMeterCallback(on_event=(watched := Events()))]}))
    assert billed(events) == billed(watched) == [("failed", False)]
    assert events[-1].output_tokens > 100 and watched[-1].run_input_tokens == events[0].total


@pytest.mark.parametrize(("error", "is_billed"), [(TimeoutError(), True), (ModelRateLimitError(), False)])
def test_a_request_for_notes_that_breaks_is_billed(error, is_billed):
    agent = rig(model=ScriptedModel(notes=lambda _: error))
    agent.run(history(14))
    assert [purpose for purpose, _ in billed(agent.events)].count("failed") == is_billed * len(
        agent.model.asked_for_notes
    )
    assert agent.model.asked_for_notes


def crashing_read(every, work=lambda: None):
    calls = iter(range(1, 10_000))

    @tool
    def read(page: int, words: int) -> str:
        """Read one page of the log."""
        work()
        if next(calls) % every == 0:
            raise ConnectionError
        return "Nothing."

    return read


def resume_until_done(graph, given, sync=True):
    for _ in range(60):
        with suppress(ConnectionError, TimeoutError, ModelRateLimitError):
            return graph.invoke(given, config()) if sync else asyncio.run(graph.ainvoke(given, config()))
        given = None
    raise AssertionError("the run neither ended nor was stopped")


@pytest.mark.parametrize("entry", ["middleware", "with_budget"])
def test_a_resumed_run_keeps_its_cap_and_the_next_input_starts_another(entry):
    model, tools, saver = ScriptedModel(script=reading_script(30)), [crashing_read(2)], InMemorySaver()
    if entry == "middleware":
        graph = rig(model=model, tools=tools, checkpointer=saver, max_run_tokens=2_000).agent
    else:
        graph = tool_loop(with_budget(model, window=8_000, max_run_tokens=2_000), tools, saver)
    with pytest.raises(SpendLimitError):
        resume_until_done(graph, {"messages": ["Go."]})
    assert 1_000 < sum(model.counts) <= 2_000
    model.script.clear()
    assert resume_until_done(graph, {"messages": ["Stop."]})["messages"][-1].text == "Done."


def test_a_worker_that_never_saw_the_run_resumes_it_from_the_stamps():
    agent = rig(["Hello.", calling(1)], tools=[crashing_read(1)], checkpointer=InMemorySaver())
    agent.run()
    with pytest.raises(ConnectionError):
        agent.run()
    other = rig(model=agent.model, checkpointer=InMemorySaver())
    other.agent.update_state(config("copy"), agent.agent.get_state(config()).values, as_node="model")
    other.agent.invoke(None, config("copy"))
    last, counts = other.events[-1], agent.model.counts
    assert (last.run_input_tokens, last.thread_input_tokens) == (sum(counts[1:]), sum(counts))


@pytest.mark.parametrize("then", [None, {"messages": ["Never mind."]}])
def test_what_a_subagent_spent_in_a_tool_that_crashed_stays_on_the_bill(then):
    model = ScriptedModel(script=[calling(1)])
    helper = create_agent(model, middleware=[ContextBudgetMiddleware(window=2_000)], checkpointer=False)
    crashes = iter([ConnectionError()])

    def work():
        helper.invoke({"messages": [text(300)]})
        for error in crashes:
            raise error

    agent = rig(model=model, tools=[crashing_read(99, work)], checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        agent.run()
    agent.agent.invoke(then, config())
    assert agent.events[-1].thread_input_tokens == sum(model.counts)


class Faulty(ScriptedModel):
    """Each request meets the next of `faults`. `used` has what it read and wrote for each."""

    faults: list
    used: list

    def _answer(self, messages, tools):
        try:
            fault = self.faults.pop(0)
        except IndexError:
            fault = None
        if fault == "turned away":
            raise ModelRateLimitError
        reply = super()._answer(messages, tools)
        usage = reply.usage_metadata
        self.used.append((usage["input_tokens"], 0 if fault == "broken" else usage["output_tokens"]))
        if fault == "broken":
            raise TimeoutError
        return reply


class Crashing(AgentMiddleware):
    """Loses a tool's result, after its subagent has run, wherever `crashes` has True."""

    def __init__(self, crashes):
        self._crashes = crashes

    def _or_crash(self, result):
        if next(self._crashes, False):
            raise ConnectionError
        return result

    def wrap_tool_call(self, request, handler):
        return self._or_crash(handler(request))

    async def awrap_tool_call(self, request, handler):
        return self._or_crash(await handler(request))


@pytest.mark.slow
@settings(max_examples=60)
@given(
    faults=st.lists(st.sampled_from([None, "broken", "broken", "turned away"]), max_size=25),
    crashes=st.lists(st.booleans(), max_size=6).map(iter),
    widths=st.tuples(st.integers(1, 3), st.integers(1, 2)),
    retries=st.sampled_from(["none", "before", "after"]),
    cap=st.integers(300, 6_000),
    own_thread=st.booleans(),
    sync=st.booleans(),
)
def test_under_any_failures_a_cap_is_passed_only_by_the_replies_in_flight(
    faults, crashes, widths, retries, cap, own_thread, sync
):
    model, events, tools = Faulty(script=delegating, faults=faults, used=[]), Events(), []

    for name in ("worker", "manager", "lead"):
        # With exact counts, the part of the bound that is the estimate's error is nothing.
        own = {"max_run_tokens": cap} if name == "lead" else {}
        budget = ContextBudgetMiddleware(window=8_000, counter=count, on_event=events, **own)
        stack = {"none": [budget], "before": [retry(3), budget], "after": [budget, retry(3)]}[retries]
        saver = InMemorySaver() if name == "lead" else False
        agent = create_agent(model, tools, middleware=[*stack, Crashing(crashes)], checkpointer=saver)
        tools = [delegate_to(agent, own_thread)]
    with suppress(SpendLimitError):
        resume_until_done(agent, {"messages": ["Split {} {}".format(*widths)]}, sync)

    in_flight = sum(sorted(wrote for _, wrote in model.used)[-widths[0] * widths[1] :])
    assert sum(map(sum, model.used)) <= cap + in_flight
    on_the_bill = max((event.run_input_tokens for event in events.of("usage")), default=0)
    assert on_the_bill >= sum(read for read, _ in model.used)
