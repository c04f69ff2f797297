import subprocess
import sys

import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langchain_openai import AzureChatOpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from langchain_context_budget import (
    BudgetExceededError,
    ContextBudget,
    ContextMeterCallback,
    with_budget,
)
from tests.support.agents import Events, config, rig
from tests.support.completions import completions
from tests.support.conversations import history, reading_script, text
from tests.support.graphs import tool_loop
from tests.support.models import ScriptedModel
from tests.support.wire import clients, replies

SIZES = {"window": 2_200, "response_buffer": 200}
CANARY = "canary7f3a"


@pytest.fixture(scope="module")
def exporter():
    # A process can set its provider only once, and another test may have done so.
    if not isinstance(trace.get_tracer_provider(), TracerProvider):
        trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return exporter


@pytest.fixture
def spans(exporter):
    exporter.clear()
    return exporter.get_finished_spans


def test_each_call_is_one_span_with_its_events_figures(spans):
    agent = rig(reading_script(15), otel=True, input_price=2, labels={"tenant": "acme"})
    agent.run()

    meters, bills = agent.events.of("context_meter"), agent.events.of("usage")
    bills = [bill for bill in bills if bill.purpose == "reply"]
    assert len(spans()) == 16
    for span, meter, bill, count in zip(spans(), meters, bills, agent.model.counts, strict=True):
        assert (span.name, span.kind) == ("chat scripted", trace.SpanKind.CLIENT)
        expected = {
            "tenant": "acme",
            "gen_ai.conversation.id": "t",
            "gen_ai.usage.input_tokens": count,
            "context_budget.step": meter.step,
            "context_budget.trace_id": meter.trace_id,
            "context_budget.node": "model",
            "context_budget.total": meter.total,
            "context_budget.budget": 2_000,
            "context_budget.zones.recent": meter.zones.recent,
            "context_budget.usage.session_cost": bill.session_cost,
        }
        assert {name: span.attributes[name] for name in expected} == expected
    noted = [e.attributes for span in spans() for e in span.events if e.name == "context_budget.compaction"]
    compactions = agent.events.of("compaction")
    assert compactions
    assert [(n["tokens_before"], n["tokens_after"]) for n in noted] == [
        (event.tokens_before, event.tokens_after) for event in compactions
    ]


def test_a_real_clients_call_has_the_conventions_names_and_no_made_up_ones(spans, serve):
    model = ScriptedModel()
    chat = clients.openai_chat(serve(completions(model)).url, "m", max_tokens=50)
    with_budget(chat, otel=True, **SIZES).invoke("Hello", config())

    named = {name: value for name, value in spans()[0].attributes.items() if name.startswith("gen_ai.")}
    assert named == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "t",
        "gen_ai.request.model": "m",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": model.counts[0],
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.cache_write.input_tokens": 0,
    }
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    # This name is newer than the Python package of the conventions.
    assert named.keys() <= known | {"gen_ai.usage.cache_write.input_tokens"}


def test_estimates_are_not_passed_off_as_reported_usage(spans):
    rig(model=ScriptedModel(report=lambda _: None), otel=True).run()
    attributes = spans()[0].attributes
    assert not any(name.startswith("gen_ai.usage") for name in attributes)
    assert attributes["context_budget.usage.input_tokens"] == attributes["context_budget.total"]


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_the_span_lies_between_the_applications_and_the_clients(spans, kind):
    tracer = trace.get_tracer("application")

    def answer(_messages):
        tracer.start_span("POST").end()
        return "Done."

    agent = rig(answer, otel=True)
    with tracer.start_as_current_span("request"):
        agent.run() if kind == "sync" else await agent.agent.ainvoke({"messages": ["Hello"]})
    client, ours, application = spans()
    assert (client.parent, ours.parent) == (ours.context, application.context)


def test_a_recovered_refusal_is_an_event_and_no_error(spans):
    agent = rig(model=ScriptedModel(limit=2_000), window=50_000, otel=True)
    agent.run(history(20))
    (span,) = spans()
    noted = [event.name.removeprefix("context_budget.") for event in span.events]
    assert noted == ["overflow_retry", "usage", "compaction"]
    assert span.attributes["context_budget.total"] == agent.events.of("context_meter")[-1].total
    assert span.status.is_ok


def test_a_failed_call_and_one_that_cannot_fit_are_errors(spans):
    with pytest.raises(ConnectionError):
        rig([ConnectionError()], otel=True).run()
    with pytest.raises(BudgetExceededError):
        rig(system=text(3_000), otel=True).run()
    assert [span.attributes["error.type"] for span in spans()] == ["ConnectionError", "BudgetExceededError"]
    assert not any(span.status.is_ok for span in spans())


def test_a_streams_span_ends_when_its_reader_leaves_and_is_not_current_meanwhile(spans):
    stream = with_budget(ScriptedModel(script=["One two three."]), otel=True, **SIZES).stream("Hello")
    next(stream)
    assert not spans() and not trace.get_current_span().is_recording()
    stream.close()
    assert [span.status.is_ok for span in spans()] == [True]


def test_the_callback_and_the_plain_loop_make_spans_too(spans, serve):
    model = ScriptedModel()
    tool_loop(model).invoke({"messages": ["Hello"]}, {"callbacks": [ContextMeterCallback(otel=True)]})
    client = openai.OpenAI(base_url=f"{serve(completions(model)).url}/v1", api_key="none")
    ContextBudget(client, otel=True, **SIZES).create(model="m", messages=[{"role": "user", "content": "Hi"}])
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in spans()] == model.counts


@pytest.mark.parametrize("policy", ["excerpts", "summarize"])
def test_no_span_holds_content(spans, policy):
    @tool(description=f"Looks up {CANARY}.")
    def look(word: str) -> str:
        return f"{word} {text(500)} {word}"

    looks = iter(range(8))

    def answer(messages):
        if (n := next(looks, None)) is None:
            return ValueError(f"Cannot answer {CANARY}")
        return AIMessage(
            "" if n % 2 else CANARY,
            tool_calls=[{"id": f"{CANARY}{n}", "name": "look", "args": {"word": f"{CANARY} {n}"}}],
        )

    model = ScriptedModel(script=answer, notes=f"Notes on {CANARY}.", limit=1_800)
    refusal = model.refusal
    model.refusal = lambda total, limit: type(error := refusal(total, limit))(f"{error}, in {CANARY}")
    agent = rig(model=model, tools=[look], system=CANARY, window=3_000, policy=policy, otel=True)
    with pytest.raises(ValueError, match=CANARY):
        agent.run([*history(1)[:2], HumanMessage(CANARY, name=CANARY)])

    noted = {event.name.removeprefix("context_budget.") for span in spans() for event in span.events}
    assert noted >= {"compaction", "context_spike", "overflow_retry", "repair"}
    purposes = {event.attributes.get("purpose") for span in spans() for event in span.events}
    assert ("summary" in purposes) is (policy == "summarize")
    assert not spans()[-1].status.is_ok
    assert CANARY not in "".join(span.to_json() for span in spans())


def test_spans_are_off_by_default(spans):
    with_budget(ScriptedModel(), on_event=(events := Events()), **SIZES).invoke("Hello")
    assert events and not spans()


@pytest.mark.slow
def test_without_the_extra_the_setting_says_what_to_install():
    script = (
        "import sys; sys.modules['opentelemetry'] = None\n"
        "from langchain_context_budget import ContextMeterCallback\n"
        "ContextMeterCallback(); print('off is fine'); ContextMeterCallback(otel=True)"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert ran.stdout == "off is fine\n"
    assert "ConfigurationError" in ran.stderr and "langchain-context-budget[otel]" in ran.stderr


def test_azure_has_its_own_provider_name(spans, serve):
    url = serve(lambda _: replies.chat(20)).url
    model = AzureChatOpenAI(azure_endpoint=url, api_key="fake-key", api_version="1", model="gpt-4o")
    with_budget(model, otel=True).invoke("Hello")
    assert spans()[0].attributes["gen_ai.provider.name"] == "azure.ai.openai"
