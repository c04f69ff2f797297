"""Metrics, read back through OpenTelemetry's SDK and through a Prometheus scrape on loopback."""

import uuid

import httpx
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import start_http_server
from prometheus_client.parser import text_string_to_metric_families

from langchain_context_budget import BudgetExceededError, SpendLimitError, with_budget
from tests.support.agents import rig
from tests.support.conversations import history, reading_script, text
from tests.support.models import ScriptedModel
from tests.support.thrashing import thrashing_script

USAGE = "gen_ai.client.inference.usage"


@pytest.fixture(scope="module")
def reader():
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader(), PrometheusMetricReader()]))
    return reader


@pytest.fixture
def own():
    """Settings that mark this test's series, since a process has one meter provider."""
    return {"otel": True, "labels": {"test": uuid.uuid4().hex}}


@pytest.fixture
def points(reader, own):
    def collect():
        data, found = reader.get_metrics_data(), {}
        for scope in data.resource_metrics[0].scope_metrics if data else ():
            for metric in scope.metrics:
                for point in metric.data.data_points:
                    if point.attributes.get("test") == own["labels"]["test"]:
                        found.setdefault(metric.name, []).append(point)
        return found

    return collect


def total(points):
    return sum(point.value for point in points)


def test_the_metrics_add_up_to_what_the_server_read_and_the_events_said(points, own):
    agent = rig(reading_script(15), policy="oldest_first", input_price=2, output_price=10, **own)
    agent.run()
    found, bill = points(), agent.events.of("usage")[-1]
    assert total(found[f"{USAGE}.input_tokens"]) == sum(agent.model.counts)
    assert total(found[f"{USAGE}.output_tokens"]) == bill.session_output_tokens
    assert total(found["context_budget.cost"]) == pytest.approx(bill.session_cost)
    assert total(found["context_budget.compactions"]) == len(agent.events.of("compaction")) > 0
    (sizes,) = found["gen_ai.client.inference.operation.input_tokens"]
    (shares,) = found["context_budget.utilization"]
    assert (sizes.count, sizes.max, sizes.explicit_bounds[:3]) == (16, max(agent.model.counts), (1, 4, 16))
    assert (shares.count, shares.max) == (16, max(e.fraction for e in agent.events.of("context_meter")))
    assert sum(map(bool, shares.bucket_counts)) > 2


def test_more_threads_make_no_more_series(points, own):
    def series_after(thread):
        rig(reading_script(15), **own).run(thread=thread)
        return {name: len(found) for name, found in points().items()}

    assert series_after("first") == series_after("second")


def test_cached_tokens_have_the_conventions_names(points, own):
    usage = {"input_tokens": 30, "output_tokens": 2, "total_tokens": 32}
    usage["input_token_details"] = {"cache_read": 20, "cache_creation": 7}
    with_budget(ScriptedModel(script=[AIMessage("Hi.", usage_metadata=usage)]), window="8k", **own).invoke(
        "Hi"
    )
    names = ["input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens"]
    assert [total(points()[f"{USAGE}.{name}"]) for name in names] == [30, 2, 20, 7]
    assert points()[f"{USAGE}.input_tokens"][0].attributes == {
        **own["labels"],
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "unknown",
        "gen_ai.request.model": "scripted",
        "gen_ai.token.modality": "unknown",
        "context_budget.purpose": "reply",
    }


def test_estimates_are_not_passed_off_as_reported_usage(points, own):
    agent = rig(model=ScriptedModel(report=lambda _: None), **own)
    agent.run()
    assert not any(name.startswith("gen_ai") for name in points())
    assert total(points()["context_budget.estimated.input_tokens"]) == agent.events[0].total


def test_a_reply_from_langchains_cache_is_no_call(points, own):
    model = with_budget(ScriptedModel(cache=InMemoryCache()), window="8k", **own)
    model.invoke("Hello")
    model.invoke("Hello")
    assert [point.count for point in points()["gen_ai.client.inference.operation.input_tokens"]] == [1]


def test_overflows_and_caps_are_counted(points, own):
    rig(model=ScriptedModel(limit=2_000), window=50_000, policy="oldest_first", **own).run(history(20))
    with pytest.raises(SpendLimitError):
        rig(max_run_tokens=5, **own).run()
    assert total(points()["context_budget.overflows"]) == 1
    (cap,) = [p for p in points()["context_budget.spend_limits"] if p.attributes["context_budget.refused"]]
    assert (cap.value, cap.attributes["context_budget.cap"]) == (1, "max_run_tokens")


def test_metrics_are_off_by_default(points, own):
    rig(labels=own["labels"]).run()
    assert not points()


async def test_a_prometheus_scrape_tells_two_tenants_apart(reader, own):
    agent = rig(policy="oldest_first", input_price=2, per_run=lambda run: {"labels": run.context}, **own)
    agent.agent.invoke({"messages": ["Hello"]}, context={"tenant": "small"})
    await agent.agent.ainvoke({"messages": history(20)}, context={"tenant": "large"})
    server, _ = start_http_server(0, "127.0.0.1")
    with server:
        page = httpx.get(f"http://127.0.0.1:{server.server_port}/metrics", trust_env=False).text
        server.shutdown()
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    def by_tenant(name):
        ours = (s for s in samples if s.name == name and s.labels["test"] == own["labels"]["test"])
        return {sample.labels["tenant"]: sample.value for sample in ours}

    small, large = agent.model.counts
    assert by_tenant("gen_ai_client_inference_usage_input_tokens_total") == {"small": small, "large": large}
    assert by_tenant("context_budget_cost_total") == pytest.approx(
        {"small": small / 5e5, "large": large / 5e5}
    )
    assert by_tenant("context_budget_compactions_total") == {"large": 1}
    assert by_tenant("context_budget_utilization_count") == {"small": 1, "large": 1}


def test_recalls_repeats_thrashing_and_refusals_are_counted(points, own):
    agent = rig(thrashing_script(), **own)
    agent.run()
    with pytest.raises(BudgetExceededError):
        rig(system=text(3_000), **own).run()
    found = points()
    (recalls,), (refusals,) = found["context_budget.recalls"], found["context_budget.refusals"]
    assert (recalls.value, recalls.attributes["context_budget.kind"]) == (1, "pattern")
    assert (refusals.value, refusals.attributes["context_budget.error"]) == (1, "BudgetExceededError")
    assert total(found["context_budget.repeats"]) == len(agent.events.of("repeat")) > 10
    assert total(found["context_budget.thrashing"]) == 1
    notes = [p for p in found[f"{USAGE}.input_tokens"] if p.attributes["context_budget.purpose"] == "summary"]
    assert total(notes) == sum(e.input_tokens for e in agent.events.of("usage") if e.purpose == "summary") > 0
