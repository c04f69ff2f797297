"""What is released. A line of the surface may be added, never changed; a stored fixture is never rewritten.

The stored capture, event log and calibration are opened by the tests of the code that reads them.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest
import typer.main
from langchain_core.messages import HumanMessage, messages_from_dict

import langchain_context_budget as package
from langchain_context_budget import Event, Settings, compare, policies
from langchain_context_budget.cli.app import app
from tests.support.agents import rig
from tests.support.conversations import calling, everything, extends, history

FIXTURES = Path(__file__).parent / "fixtures"


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def members(name, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
    for attribute, value in vars(kind).items():
        if not attribute.startswith(("_", "model_")):
            yield f"{name}.{attribute}{signature(value) if inspect.isfunction(value) else ''}"


def surface():
    for module in (package, policies):
        for name in module.__all__:
            value = getattr(module, name)
            # Users receive these and never make them.
            received = name in ("Event", "Step", "Part", "Passage", "Compaction", "Policy") or "Error" in name
            is_schema = inspect.isclass(value) and issubclass(value, dict)
            yield f"{name}{'' if received or is_schema else signature(value)}"
            yield from members(name, value) if inspect.isclass(value) else ()
    for kind in Event.__subclasses__():
        yield from members(f"event {kind.operation}", kind)
    result = compare(history(3), windows=[2_000], policies=["oldest_first"])
    for kind in (type(result), type(result.rows[0])):
        yield from members(f"compare: {kind.__name__}", kind)
    yield from (f"setting {name}" for name in Settings.model_fields)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"context-budget {name} {option}" for p in command.params for option in p.opts)


def test_the_public_names_and_signatures_are_those_that_are_listed():
    assert sorted(set(surface())) == (FIXTURES / "public_surface.txt").read_text().splitlines()


def opened(name):
    saved = json.loads((FIXTURES / f"{name}.json").read_text())
    return saved, [*messages_from_dict(saved["messages"]), HumanMessage("Go on.")]


@pytest.mark.parametrize("name", ["thread-format-1", "thread-format-2", "summary-format-2", "notes-format-3"])
def test_a_stored_thread_carries_on_with_its_step_totals_and_calibration(name):
    saved, given = opened(name)
    (agent := rig(**saved["settings"])).run(given)
    [meter], usage = agent.events.of("context_meter"), agent.events[-1]
    spent = sum(agent.model.counts + agent.model.counts_for_notes)
    assert (meter.step, meter.counter) == (1 + (saved.get("calls") or len(saved["totals"])), "calibrated")
    # The first format has one total, which stands for both.
    assert usage.session_input_tokens - spent == saved.get("session_input_tokens", saved.get("input_tokens"))
    assert usage.thread_input_tokens - spent == saved.get("thread_input_tokens", saved.get("input_tokens"))


@pytest.mark.parametrize(
    "name", ["thread-format-1", "thread-format-2", "summary-format-1", "summary-format-2"]
)
def test_the_plan_of_an_earlier_format_is_rebuilt_once(name):
    saved, given = opened(name)
    agent = rig(**saved["settings"])
    agent.run([*agent.run(given), HumanMessage("Thanks.")])
    assert [event.reason for event in agent.events.of("compaction")] == ["plan_rebuilt"]
    assert extends(*agent.model.requests)


@pytest.mark.parametrize("name", ["summary-format-1", "summary-format-2", "notes-format-3"])
@pytest.mark.parametrize("settings", [{}, {"policy": "summarize"}, {"policy": "excerpts"}], ids=str)
def test_a_stored_summary_outlives_the_upgrade_and_later_compactions(name, settings):
    saved, given = opened(name)
    agent = rig([calling(page, words=70) for page in range(50, 64)], **saved["settings"] | settings)
    agent.run(given)
    assert agent.events.of("compaction")[-1].reason == "window"
    assert all(saved["summary"] in everything(request) for request in agent.model.requests)


def test_a_plan_of_format_3_is_followed_as_it_is():
    saved, given = opened("notes-format-3")
    (agent := rig(**saved["settings"])).run(given)
    assert not agent.events.of("compaction") and not agent.model.asked_for_notes
