import gc
import threading
import uuid
import weakref

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from langchain_context_budget import ConfigurationError, ContextMeterCallback, Settings
from tests.support.agents import Events, config
from tests.support.completions import completions
from tests.support.conversations import history, read, reading_script, shape
from tests.support.graphs import side_by_side, tool_loop
from tests.support.models import ScriptedModel

TASK = {"messages": [("user", "Find the faulty invoice.")]}


def metered(thread="t", **settings):
    events = Events()
    return config(thread) | {"callbacks": [ContextMeterCallback(on_event=events, **settings)]}, events


def test_every_call_is_metered_and_nothing_changes():
    plain, watched = (ScriptedModel(script=reading_script(10)) for _ in range(2))
    tool_loop(plain).invoke(TASK, config())
    run, events = metered(window=1_000, response_buffer=100)
    stored = tool_loop(watched).invoke(TASK, run)["messages"]

    assert list(map(shape, watched.requests)) == list(map(shape, plain.requests))
    assert not any(message.response_metadata for message in stored)
    meters = events.of("context_meter")
    assert [(e.session_id, e.node, e.step) for e in meters] == [("t", "think", n) for n in range(1, 12)]
    assert len({event.trace_id for event in events}) == 1
    assert meters[-1].fraction > 2
    assert meters[-1].tools > 0
    assert [event.input_tokens for event in events.of("usage")] == watched.counts


def test_it_calibrates_from_call_to_call():
    run, events = metered()
    tool_loop(ScriptedModel(script=reading_script(10))).invoke(TASK, run)
    assert [event.counter for event in events.of("context_meter")[:2]] == ["estimate", "calibrated"]
    assert abs(events.of("usage")[-1].estimate_error) < 0.02


def test_the_window_may_be_unknown_or_set_by_model():
    run, events = metered(models={"small": {"window": 1_000, "input_price": 2}})
    ScriptedModel().invoke("Hello", run)
    ScriptedModel(model_name="small", max_tokens=300).invoke("Hello", run)
    assert [(e.model, e.budget) for e in events.of("context_meter")] == [("scripted", None), ("small", 700)]
    assert [event.cost > 0 for event in events.of("usage")] == [False, True]


async def test_calls_are_named_by_subgraph_and_node():
    graph = side_by_side(research=create_agent(ScriptedModel(), [read]), write=tool_loop(ScriptedModel()))
    run, events = metered()
    await graph.ainvoke(TASK, run)
    assert {event.node for event in events} == {"research/model", "write/think"}
    assert len({event.trace_id for event in events}) == 1


def test_totals_are_right_when_branches_run_at_once():
    together = threading.Barrier(4, timeout=10)

    def answer(_messages):
        together.wait()
        return "Done."

    model = ScriptedModel(script=answer)
    graph = side_by_side(**{f"n{n}": lambda _, n=n: {"messages": model.invoke(history(n))} for n in range(4)})
    run, events = metered(input_price=1_000)
    graph.invoke(TASK, run | {"max_concurrency": 4})
    graph.invoke(TASK, run | {"max_concurrency": 4})

    usage = events.of("usage")
    assert sorted(event.step for event in usage) == list(range(1, 9))
    assert usage[-1].session_input_tokens == sum(model.counts)
    assert usage[-1].session_cost == pytest.approx(sum(model.counts) / 1_000)


def test_threads_keep_their_own_totals_and_runs_without_one_too():
    run, events = metered()
    graph = tool_loop(ScriptedModel())
    for thread in ("a", "b", "a"):
        graph.invoke(TASK, run | config(thread))
    for _ in range(2):
        graph.invoke(TASK, {"callbacks": run["callbacks"]})
    steps = [(event.session_id, event.step) for event in events.of("usage")]
    assert steps == [("a", 1), ("b", 1), ("a", 2), (None, 1), (None, 1)]


def test_a_real_clients_stream_and_response_schema_are_metered(serve):
    model = ScriptedModel()
    chat = ChatOpenAI(
        model="m", base_url=f"{serve(completions(model)).url}/v1", api_key="x", stream_usage=True
    )
    schema = {"title": "Verdict", "type": "object", "properties": {"invoice": {"type": "integer"}}}
    run, events = metered()
    list(chat.with_structured_output(schema).stream("Hello", run))
    assert (events[0].model, events[0].tools > 0) == ("m", True)
    assert events[1].input_tokens == model.counts[0]


def test_usage_beside_the_reply_is_read():
    class Older(ScriptedModel):
        def _generate(self, *_, **__):
            usage = {"token_usage": {"prompt_tokens": 9, "completion_tokens": 2}}
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done."))], llm_output=usage)

        def _combine_llm_outputs(self, outputs):
            return outputs[0]

    run, events = metered()
    Older().invoke("Hello", run)
    assert [(event.reported, event.input_tokens) for event in events.of("usage")] == [(True, 9)]


def test_a_call_that_reached_no_server_is_metered_captured_and_not_billed(tmp_path):
    run, events = metered(capture_dir=tmp_path)
    with pytest.raises(ConnectionError):
        ScriptedModel(script=[ConnectionRefusedError()]).invoke("Hello", run)
    assert [event.operation for event in events] == ["context_meter"]
    assert '"failed":true' in next(tmp_path.rglob("*.jsonl")).read_text().replace(" ", "")


@pytest.mark.slow
def test_runs_that_never_end_are_forgotten():
    callback, message = ContextMeterCallback(), HumanMessage("Hello")
    callback.on_chat_model_start({}, [[message]], run_id=uuid.uuid4())
    held = weakref.ref(message)
    del message
    gc.collect()
    assert held() is not None
    for _ in range(1_024):
        callback.on_chat_model_start({}, [[HumanMessage("Hello")]], run_id=uuid.uuid4())
    gc.collect()
    assert held() is None


def test_events_reach_the_custom_stream():
    run, _ = metered()
    parts = tool_loop(ScriptedModel()).stream(TASK, run, stream_mode="custom")
    assert [part["operation"] for part in parts] == ["context_meter", "usage"]


def test_it_observes_whatever_shared_settings_say_unless_they_say_off():
    assert ContextMeterCallback(Settings(mode="enforce")).settings.mode == "observe"
    run, events = metered(mode="off")
    ScriptedModel().invoke("Hello", run)
    assert not events


def test_asking_it_to_enforce_is_an_error():
    with pytest.raises(ConfigurationError, match="with_budget"):
        ContextMeterCallback(mode="enforce")
