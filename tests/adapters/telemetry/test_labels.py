"""The user's own labels on events. Spans and metrics have them in their own tests."""

import json

import openai
import pytest

from langchain_context_budget import ConfigurationError, ContextBudget, ContextMeterCallback, with_budget
from langchain_context_budget.lab.inputs import load_sessions
from tests.support.agents import Events, rig
from tests.support.completions import completions
from tests.support.conversations import history
from tests.support.models import ScriptedModel


def test_a_runs_labels_add_to_the_applications_and_reach_no_other_run(monkeypatch, tmp_path):
    monkeypatch.setenv("CONTEXT_BUDGET_LABELS", '{"service": "support", "tier": "free"}')
    agent = rig(per_run=lambda run: {"labels": run.context}, log_file=(log := tmp_path / "events.jsonl"))
    for context, expected in [
        ({"tenant": 7, "tier": "pro"}, {"service": "support", "tier": "pro", "tenant": "7"}),
        ({"tenant": None}, {"service": "support", "tier": "free"}),
        (None, {"service": "support", "tier": "free"}),
    ]:
        agent.events.clear()
        agent.agent.invoke({"messages": history(20)}, context=context)
        assert agent.events.of("compaction") and all(event.labels == expected for event in agent.events)
        assert json.loads(log.read_text().splitlines()[-1])["labels"] == expected
    assert {session.events[0].labels["tier"] for session in load_sessions(log)} == {"pro", "free"}


def test_every_entry_point_takes_labels(serve):
    model, given = ScriptedModel(), {"window": "8k", "on_event": (events := Events())}
    with_budget(model, labels={"via": "model"}, **given).invoke("Hi")
    model.invoke("Hi", {"callbacks": [ContextMeterCallback(labels={"via": "callback"}, **given)]})
    client = openai.OpenAI(base_url=f"{serve(completions(model)).url}/v1", api_key="none")
    loop = ContextBudget(client, labels={"via": "loop"}, **given)
    loop.create(model="m", messages=[{"role": "user", "content": "Hi"}])
    assert [event.labels["via"] for event in events.of("usage")] == ["model", "callback", "loop"]


def test_a_sink_that_edits_an_events_labels_does_not_edit_the_setting():
    seen = []
    model = with_budget(
        ScriptedModel(),
        window="8k",
        labels={"a": "b"},
        on_event=lambda e: seen.append(e.labels.pop("a", None)),
    )
    model.invoke("Hi")
    model.invoke("Hi")
    assert seen.count("b") == 2


def test_a_bad_label_from_per_run_is_named():
    with pytest.raises(ConfigurationError, match=r"per_run returned: .* rename 'my tenant'"):
        rig(per_run=lambda _: {"labels": {"my tenant": "acme"}}).run()
