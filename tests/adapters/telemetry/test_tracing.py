"""LangSmith's real client and tracer, posting to a loopback server."""

from collections import defaultdict
from contextlib import contextmanager

import langsmith
import openai
import pytest
from langchain_core.tracers.langchain import LangChainTracer
from langsmith.wrappers import wrap_openai

from langchain_context_budget import ContextBudget, ContextMeterCallback, with_budget
from tests.support.agents import Events, config, rig
from tests.support.completions import completions
from tests.support.conversations import history, reading_script
from tests.support.graphs import side_by_side, tool_loop
from tests.support.models import ScriptedModel

SIZES = {"window": 2_200, "response_buffer": 200}


class Smith:
    def __init__(self, server):
        self.server = server
        self.client = langsmith.Client(api_url=server.url, api_key="none", auto_batch_tracing=False)

    @contextmanager
    def tracing(self, **context):
        with langsmith.tracing_context(enabled=True, client=self.client, **context):
            yield

    def runs(self):
        """Each run as it stands after its updates, in the order they began."""
        runs = defaultdict(dict)
        for request in self.server.received:
            if request.path.startswith("/runs"):
                runs[request.body["id"]] |= {key: value for key, value in request.body.items() if value}
        return sorted(runs.values(), key=lambda run: run["start_time"])

    def calls(self):
        """The metadata of each model call but those for notes, which are not metered as requests."""
        calls = (run for run in self.runs() if run["run_type"] == "llm")
        return [run["extra"]["metadata"] for run in calls if "nostream" not in run.get("tags", ())]


@pytest.fixture
def smith(serve):
    return Smith(serve(lambda _: {}))


def assert_marked(smith, events):
    keys = ("step", "total", "tool_outputs", "counter")
    marks = [tuple(call[f"context_budget_{key}"] for key in keys) for call in smith.calls()]
    assert marks == [tuple(getattr(meter, key) for key in keys) for meter in events.of("context_meter")] != []


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_the_models_run_has_the_meters_figures_and_no_other_run_does(smith, kind):
    agent, task = rig(reading_script(2), labels={"tenant": "acme"}), {"messages": history(20)}
    with smith.tracing():
        agent.agent.invoke(task) if kind == "sync" else await agent.agent.ainvoke(task)

    assert_marked(smith, agent.events)
    assert {call["context_budget_label_tenant"] for call in smith.calls()} == {"acme"}
    compacted = [call.get("context_budget_compaction_tokens_before") for call in smith.calls()]
    assert compacted[:2] == [agent.events.of("compaction")[0].tokens_before, None]
    others = [run for run in smith.runs() if run["run_type"] != "llm"]
    assert others and not any("context_budget_total" in run["extra"]["metadata"] for run in others)


def test_the_trace_keeps_its_shape_tags_and_metadata(serve):
    def trace(model):
        smith = Smith(serve(lambda _: {}))
        with smith.tracing(metadata={"team": "billing"}, project_name="audits"):
            run = langsmith.traceable(name="job", tags=["nightly"])(lambda: tool_loop(model).invoke(task))
            run()
        names = {run["id"]: run["name"] for run in smith.runs()}
        return [
            (
                run["name"],
                names.get(run.get("parent_run_id")),
                sorted(run.get("tags", ())),
                run["session_name"],
                run["extra"]["metadata"].get("team"),
            )
            for run in smith.runs()
        ]

    task = {"messages": ["Hello"]}
    budgeted = trace(with_budget(ScriptedModel(), **SIZES))
    assert budgeted == trace(ScriptedModel())
    assert ("ScriptedModel", "think") in [run[:2] for run in budgeted]


@pytest.mark.parametrize("how", ["invoke", "stream", "astream"])
async def test_a_wrapped_models_run_is_marked_under_a_tracer_passed_as_a_callback(smith, how):
    model = with_budget(ScriptedModel(), on_event=(events := Events()), **SIZES)
    answer = getattr(model, how)("Hello", {"callbacks": [LangChainTracer(client=smith.client)]})
    assert [chunk async for chunk in answer] if how == "astream" else list(answer)
    assert_marked(smith, events)


def test_a_refused_request_and_its_successor_each_have_their_own_figures(smith):
    agent = rig(model=ScriptedModel(limit=2_000), window=50_000)
    with smith.tracing():
        agent.run(history(20))
    assert len(smith.calls()) == 2
    assert_marked(smith, agent.events)


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_the_callback_marks_the_runs_of_a_graph(smith, kind):
    graph = side_by_side(research=tool_loop(ScriptedModel(script=reading_script(2))))
    run = config() | {"callbacks": [ContextMeterCallback(on_event=(events := Events()))]}
    with smith.tracing():
        task = {"messages": ["Hello"]}
        graph.invoke(task, run) if kind == "sync" else await graph.ainvoke(task, run)
    assert_marked(smith, events)


@pytest.mark.slow
def test_a_plain_loops_traced_client_is_marked(smith, serve):
    client = openai.OpenAI(base_url=f"{serve(completions(ScriptedModel())).url}/v1", api_key="none")
    budget = ContextBudget(wrap_openai(client), on_event=(events := Events()), **SIZES)
    with smith.tracing():
        budget.create(model="m", messages=[{"role": "user", "content": "Hello"}])
    assert_marked(smith, events)


def test_tracing_that_is_off_stays_off(smith):
    agent = rig()
    with langsmith.tracing_context(enabled=False, client=smith.client):
        agent.run()
    assert agent.events and not smith.runs()
