import copy
import uuid
import warnings
from collections import UserList
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableBranch, RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import create_react_agent
from pydantic import BaseModel

from langchain_context_budget import (
    BudgetExceededError,
    ConfigurationError,
    InputError,
    recall_tool,
    with_budget,
)
from tests.support.agents import Events, config
from tests.support.completions import PATH, completions
from tests.support.conversations import assert_valid, calling, extends, history, read, reading_script, text
from tests.support.graphs import tool_loop
from tests.support.models import ScriptedModel

SIZES = {"window": 2_200, "response_buffer": 200, "policy": "excerpts"}
TASK = {"messages": [("user", "Find the faulty invoice.")]}


class Verdict(BaseModel):
    """Which invoice is faulty."""

    invoice: int


def budgeted(script=(), limit=2_000, **settings):
    model, events = ScriptedModel(script=list(script), limit=limit), Events()
    return with_budget(model, on_event=events, **SIZES | settings), model, events


def verdict():
    return AIMessage("", tool_calls=[{"id": "v", "name": "Verdict", "args": {"invoice": 7}}])


def stamps(messages):
    return [
        m.response_metadata["context_budget"] for m in messages if "context_budget" in m.response_metadata
    ]


def test_a_hand_written_graph_stays_in_budget_and_keeps_its_history():
    wrapped, model, events = budgeted(reading_script(25))
    stored = tool_loop(wrapped).invoke(TASK, config())["messages"]

    assert not model.refused
    assert [m.content for m in stored if m.type == "tool"] == [read.func(page) for page in range(25)]
    for request in model.requests:
        assert_valid(request)
        assert request[0].content == "You read logs."
    breaks = sum(not extends(*pair) for pair in pairwise(model.requests))
    assert 0 < breaks == len(events.of("compaction")) < 15
    meters = events.of("context_meter")
    assert [(e.session_id, e.node, e.step) for e in meters] == [("t", "think", n) for n in range(1, 27)]
    assert all(event.tools > 0 and event.system > 0 for event in meters)


def test_the_plan_survives_a_restart():
    saver = InMemorySaver()
    wrapped, before, events = budgeted(reading_script(12))
    tool_loop(wrapped, checkpointer=saver).invoke(TASK, config())
    assert events.of("compaction")

    wrapped, after, events = budgeted()
    tool_loop(wrapped, checkpointer=saver).invoke({"messages": [("user", "Thanks.")]}, config())
    assert extends(before.requests[-1], after.requests[0])
    assert [(e.operation, e.step) for e in events] == [("context_meter", 14), ("usage", 14)]
    assert events[0].counter == "calibrated"


def test_a_bound_recall_tool_is_mentioned_and_reads_back_what_left():
    recall = AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": {"ref": "3"}}])
    wrapped, model, _ = budgeted([*reading_script(15), recall])
    tool_loop(wrapped, [read, recall_tool()]).invoke(TASK, config())
    assert read.func(0) not in [m.content for m in model.requests[-2]]
    assert any("recall_context" in m.text for m in model.requests[-2])
    assert read.func(0) in model.requests[-1][-1].content


def test_labels_do_not_mention_a_recall_tool_that_is_not_bound():
    wrapped, model, events = budgeted()
    wrapped.bind_tools([read]).invoke(history(20))
    assert events.of("compaction")
    assert "recall" not in str([(m.content, getattr(m, "tool_calls", "")) for m in model.requests[0]])


@pytest.mark.parametrize(
    "given",
    [
        "Hello",
        ["Hello"],
        [("user", "Hello")],
        ({"role": "user", "content": "Hello"},),
        HumanMessage("Hello"),
        ChatPromptValue(messages=[HumanMessage("Hello")]),
    ],
)
def test_every_kind_of_model_input_is_taken(given):
    wrapped, model, _ = budgeted()
    assert wrapped.invoke(given).content == "Done."
    assert [(m.type, m.content) for m in model.requests[0]] == [("human", "Hello")]


@pytest.mark.parametrize(("given", "words"), [(TASK, "not dict"), (["Hi", {"secret": 1}], r"messages\[1\]")])
def test_other_input_is_refused_without_quoting_it(given, words):
    with pytest.raises(InputError, match=words) as caught:
        budgeted()[0].invoke(given)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("given", ["openai:gpt-5", RunnableLambda(str), None])
def test_something_without_a_chat_model_is_refused(given):
    with pytest.raises(ConfigurationError, match="no chat model"):
        with_budget(given, **SIZES)


def test_the_input_is_not_changed():
    messages = [SystemMessage("Be brief."), *history(20)]
    before = copy.deepcopy(messages)
    budgeted()[0].invoke(messages)
    assert messages == before


def test_a_call_that_does_not_compact_reads_only_what_it_sends():
    class Watched(UserList):
        reads = 0

        def __getitem__(self, index):
            found = self.data[index]
            self.reads += len(found) if isinstance(index, slice) else 1
            return found

    wrapped, _, events = budgeted(policy="oldest_first")
    messages = history(500, words=30)
    watched = Watched([*messages, wrapped.invoke(messages), HumanMessage("Thanks.")])
    wrapped.invoke(watched)
    assert len(events.of("compaction")) == 1
    assert 0 < watched.reads < 100


def test_what_cannot_fit_is_refused_before_sending():
    wrapped, model, _ = budgeted()
    with pytest.raises(BudgetExceededError):
        wrapped.invoke([SystemMessage(text(3_000)), HumanMessage("Hello")])
    assert not model.requests and not model.refused


def test_a_resent_request_is_a_new_run_and_usage_is_counted_once():
    wrapped, model, events = budgeted(
        [AIMessage("Done.", response_metadata={"model_name": "m"})], window=50_000
    )
    run_id, runs, usage = uuid.uuid4(), RunCollectorCallbackHandler(), UsageMetadataCallbackHandler()
    wrapped.invoke(history(20), {"run_id": run_id, "callbacks": [runs, usage]})
    assert len(model.refused) == len(events.of("overflow_retry")) > 0
    assert runs.traced_runs[0].id == run_id
    assert len({run.id for run in runs.traced_runs}) == len(model.refused) + 1
    assert usage.usage_metadata["m"]["input_tokens"] == model.counts[0]


async def test_async_and_batch_calls_are_budgeted():
    wrapped, model, events = budgeted()
    inputs = [history(20), history(21)]
    replies = [await wrapped.ainvoke(inputs[0]), *wrapped.batch(inputs), *await wrapped.abatch(inputs)]
    assert len(stamps(replies)) == len(events.of("compaction")) == 5
    assert not model.refused


def test_generate_is_budgeted_and_opens_one_run():
    wrapped, model, _ = budgeted()
    runs = RunCollectorCallbackHandler()
    assert wrapped.generate([history(20)], callbacks=[runs]).generations[0][0].text == "Done."
    assert not model.refused
    assert len(runs.traced_runs) == 1


def test_bound_keywords_reach_the_model_and_the_budget():
    wrapped, model, events = budgeted(response_buffer=None)
    wrapped.bind_tools([read]).bind(max_tokens=700).with_config(tags=["x"]).invoke("Hello")
    assert model.tools_seen[0][0]["function"]["name"] == "read"
    assert events[0].budget == 1_500
    assert events[0].tools > 0


def test_tools_may_be_bound_before_the_budget():
    model, events = ScriptedModel(limit=2_000), Events()
    with_budget(model.bind_tools([read]), on_event=events, **SIZES).invoke(history(20))
    assert events.of("context_meter")[0].tools > 0
    assert model.tools_seen[0] and not model.refused


@pytest.mark.parametrize("first", [False, True], ids=["budget first", "schema first"])
def test_structured_output_is_parsed_and_its_schema_counted(first):
    model, events = ScriptedModel(script=[verdict()], limit=2_000), Events()
    if first:
        structured = with_budget(model.with_structured_output(Verdict), on_event=events, **SIZES)
    else:
        structured = with_budget(model, on_event=events, **SIZES).with_structured_output(Verdict)
    assert structured.invoke(history(20)) == Verdict(invoice=7)
    assert events.of("context_meter")[0].tools > 0
    assert events.of("usage")[0].input_tokens == model.counts[0]


async def test_a_raw_structured_reply_is_stamped():
    wrapped, _, _ = budgeted([verdict()])
    answer = await wrapped.with_structured_output(Verdict, include_raw=True).ainvoke(history(20))
    assert answer["parsed"] == Verdict(invoice=7)
    assert stamps([answer["raw"]])[0]["plan"]


@pytest.mark.parametrize("configurable", [False, True])
def test_native_structured_output_stays_native(serve, configurable):
    model, events = ScriptedModel(script=['{"invoice": 7}'], limit=2_000), Events()
    server = serve(completions(model))
    access = {"model": "m", "base_url": f"{server.url}/v1", "api_key": "none"}
    if configurable:
        chat = init_chat_model(model_provider="openai", configurable_fields=["model"], **access)
    else:
        chat = ChatOpenAI(**access)
    structured = with_budget(chat, on_event=events, **SIZES).with_structured_output(Verdict)
    assert structured.invoke(history(20)) == Verdict(invoice=7)
    assert server.bodies(PATH)[0]["response_format"]["type"] == "json_schema"
    assert events.of("context_meter")[0].tools > 0
    assert events.of("usage")[0].reported


def test_a_configurable_model_gets_the_window_of_the_one_chosen():
    model, events = ScriptedModel().configurable_fields(model_name=ConfigurableField("name")), Events()
    wrapped = with_budget(model, on_event=events, models={"small": {"window": 1_000}}, **SIZES)
    wrapped.invoke("Hello")
    wrapped.invoke("Hello", {"configurable": {"name": "small"}})
    assert [(e.model, e.budget) for e in events.of("context_meter")] == [("scripted", 2_000), ("small", 800)]


@pytest.mark.parametrize("outside", [False, True], ids=["each wrapped", "wrapped once"])
def test_a_fallback_gets_its_own_window(outside):
    large = ScriptedModel(
        script=[ConnectionError()], model_name="large", profile={"max_input_tokens": 50_000}
    )
    small = ScriptedModel(model_name="small", profile={"max_input_tokens": 1_500}, limit=1_500)
    if outside:
        either = with_budget(large.with_fallbacks([small]))
    else:
        either = with_budget(large).with_fallbacks([with_budget(small)])
    assert either.bind_tools([read]).invoke(history(20)).content == "Done."
    assert small.tools_seen[0] and not small.refused


def test_retries_go_round_the_budget():
    wrapped, model, events = budgeted([ConnectionRefusedError(), "Found it."])
    reply = wrapped.bind_tools([read]).with_retry(wait_exponential_jitter=False).invoke(history(20))
    assert reply.content == "Found it."
    assert len(events.of("usage")) == 1
    assert not model.refused


def test_a_whole_chain_can_be_wrapped():
    model = ScriptedModel(limit=2_000)
    chain = (
        ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}")])
        | model
        | StrOutputParser()
    )
    assert with_budget(chain, **SIZES).invoke({"history": history(20)}) == "Done."
    assert model.requests[0][0].content == "Be brief."


def test_every_model_of_a_branching_chain_is_budgeted():
    model, events = ScriptedModel(limit=2_000), Events()
    answer = RunnableLambda(lambda state: state["history"]) | model
    chain = RunnablePassthrough.assign(draft=answer) | RunnableBranch((lambda s: s["short"], answer), answer)
    for short in (True, False):
        with_budget(chain, on_event=events, **SIZES).invoke({"history": history(20), "short": short})
    assert len(events.of("compaction")) == len(model.requests) == 4


def test_a_field_changed_after_wrapping_is_the_inner_models():
    wrapped, model, events = budgeted(response_buffer=None)
    wrapped.model_copy(update={"max_tokens": 700}).invoke("Hello")
    configurable = wrapped.configurable_fields(max_tokens=ConfigurableField("cap"))
    configurable.invoke("Hello", {"configurable": {"cap": 500}})
    assert [event.budget for event in events.of("context_meter")] == [1_500, 1_700]
    assert model.max_tokens is None


def test_generate_is_traced_under_the_inner_models_provider():
    runs = RunCollectorCallbackHandler()
    budgeted()[0].generate([[HumanMessage("Hello")]], callbacks=[runs])
    assert runs.traced_runs[0].metadata["ls_provider"] == "scriptedmodel"


def test_wrapping_twice_keeps_only_the_newer_budget():
    wrapped, _, older = budgeted()
    with_budget(wrapped, on_event=(newer := Events()), window=1_000, response_buffer=100).invoke("Hello")
    assert not older
    assert [event.budget for event in newer.of("context_meter")] == [900]


def test_the_models_fields_can_be_read_but_not_its_own_methods():
    wrapped = with_budget(ChatOpenAI(model="gpt-4o", api_key="none"))
    assert wrapped.model_name == "gpt-4o"
    assert wrapped.profile["max_input_tokens"]
    with pytest.raises(AttributeError, match="on the model itself"):
        wrapped.validate_environment()


@pytest.mark.parametrize("bind_first", [False, True])
def test_it_is_the_model_of_a_react_agent(bind_first):
    wrapped, model, events = budgeted([*reading_script(15), "Done.", verdict()])
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        agent = create_react_agent(
            wrapped.bind_tools([read]) if bind_first else wrapped,
            [read],
            prompt="Read.",
            response_format=Verdict,
        )
    state = agent.invoke(TASK, config())
    assert state["structured_response"] == Verdict(invoice=7)
    assert len(state["messages"]) == 32
    assert len(events.of("usage")) == 17
    assert not model.refused


def test_it_is_the_model_of_an_agent_without_middleware():
    wrapped, model, _ = budgeted([calling(page) for page in range(15)])
    assert len(create_agent(wrapped, [read]).invoke(TASK, config())["messages"]) == 32
    assert not model.refused


def test_observing_sends_the_input_as_it_is():
    wrapped, model, events = budgeted(limit=None, mode="observe")
    wrapped.invoke(messages := history(20))
    assert model.requests == [messages]
    assert events[0].fraction > 1


def test_off_gives_the_model_back():
    wrapped, model, _ = budgeted(mode="off")
    assert wrapped is model


def test_calls_are_captured(tmp_path):
    budgeted(capture_dir=tmp_path)[0].invoke("Hello", config())
    assert sum(len(file.read_text().splitlines()) for file in tmp_path.rglob("*.jsonl")) == 1
