"""The default policy's requests for notes, through each entry point and a real client."""

import asyncio

import pytest
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain_core.messages import convert_to_openai_messages
from openai import AsyncOpenAI, OpenAI

from langchain_context_budget import ContextBudget, SpendLimitError, with_budget
from langchain_context_budget.policies import Summarize
from tests.support.agents import Events, rig
from tests.support.completions import completions
from tests.support.conversations import history
from tests.support.models import ScriptedModel, count
from tests.support.wire import clients, ways

NOTES = "Pages 0 to 3 are clean."


def invoke_model(model, messages, **settings):
    return with_budget(model, **settings).invoke(messages).text


def ainvoke_model(model, messages, **settings):
    return asyncio.run(with_budget(model, **settings).ainvoke(messages)).text


def _loop(kind, model, messages, settings):
    budget = ContextBudget(kind(base_url=model.openai_api_base, api_key="none"), **settings)
    return budget, {"model": "m", "messages": convert_to_openai_messages(messages)}


def create(model, messages, **settings):
    budget, asked = _loop(OpenAI, model, messages, settings)
    return budget.create(**asked).choices[0].message.content


def acreate_streamed(model, messages, **settings):
    async def run():
        budget, asked = _loop(AsyncOpenAI, model, messages, settings)
        chunks = await budget.acreate(**asked, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    return asyncio.run(run())


every_way = pytest.mark.parametrize(
    "way", [*ways.WAYS, invoke_model, ainvoke_model, create, acreate_streamed]
)


@pytest.fixture
def hosted(serve):
    served = ScriptedModel(script=lambda sent: "Done." if sent[-1].type == "tool" else NOTES, limit=2_000)
    return clients.openai_chat(serve(completions(served)).url), served


@every_way
def test_notes_reach_the_request_and_the_bill_but_not_the_caller(hosted, way):
    (model, served), events = hosted, Events()
    assert way(model, history(9), window=2_200, on_event=events) == "Done."
    assert any(NOTES in message.text for message in served.requests[-1])
    usage = events.of("usage")
    assert [event.purpose for event in usage] == ["summary"] * (len(served.counts) - 1) + ["reply"]
    assert [event.input_tokens for event in usage] == served.counts
    assert usage[-1].run_input_tokens == sum(served.counts)


@every_way
@pytest.mark.parametrize("notes_fit", [False, True])
def test_notes_are_under_the_cap(hosted, way, notes_fit):
    model, served = hosted
    way(model, history(20), window=2_200, counter=count)
    cap = sum(served.counts) - 100 if notes_fit else served.counts[0] // 2
    served.counts.clear()
    with pytest.raises(SpendLimitError):
        way(model, history(20), window=2_200, max_run_tokens=cap, counter=count)
    assert sum(served.counts) <= cap and bool(served.counts) == notes_fit


def test_a_request_for_notes_that_middleware_further_in_repeats_is_billed_each_time():
    faults = [TimeoutError()]
    agent = rig(
        model=ScriptedModel(notes=lambda _: faults.pop() if faults else NOTES),
        inner=[ModelRetryMiddleware(initial_delay=0), wrap_model_call(lambda request, send: send(request))],
    )
    agent.run(history(9))
    purposes = [event.purpose for event in agent.events.of("usage")]
    assert purposes.count("failed") == 1 and len(purposes) == len(agent.model.asked_for_notes) + 1


@pytest.mark.parametrize("inner", [[], [wrap_model_call(lambda request, send: send(request))]])
def test_a_writer_with_a_budget_of_its_own_is_billed_once(inner):
    writer = ScriptedModel(notes=None, script=lambda _: NOTES)
    agent = rig(policy=Summarize(with_budget(writer, window=2_200)), inner=inner)
    agent.run(history(9))
    assert writer.counts and agent.events[-1].run_input_tokens == sum(writer.counts + agent.model.counts)
