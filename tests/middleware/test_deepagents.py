"""The library in place of deepagents' summariser, on the main agent and on its subagents."""

import uuid
from itertools import pairwise

import pytest
from deepagents import HarnessProfile, create_deep_agent, register_harness_profile
from deepagents.backends import FilesystemBackend
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import ContextBudgetMiddleware
from tests.support.agents import Events, config
from tests.support.conversations import assert_valid, extends, read, reading_script, text
from tests.support.models import ScriptedModel

LIMIT, PAGES, WORDS = 8_000, 12, 500
TASK = {"messages": ["Find the faulty invoice."]}
AUDITOR = {"name": "auditor", "description": "Audits.", "system_prompt": "You audit."}


class Hosted(ScriptedModel):
    """Its provider's name is its own, since deepagents keeps a registered profile for good."""

    provider: str

    def _get_ls_params(self, **_):
        return {"ls_provider": self.provider}


def model_of(*script, limit=LIMIT):
    # With a profile, deepagents' own summariser starts at 85% of this limit.
    profile = {"max_input_tokens": limit}
    return Hosted(script=list(script), limit=limit, profile=profile, provider=uuid.uuid4().hex)


def reading():
    return reading_script(PAGES, WORDS)


def delegating(subagent):
    arguments = {"description": "Audit the ledger.", "subagent_type": subagent}
    task = AIMessage("", tool_calls=[{"id": "t", "name": "task", "args": arguments}])
    return model_of(*reading(), task, *reading(), "The ledger is sound.")


def budget(events, **settings):
    return ContextBudgetMiddleware(on_event=events, policy="excerpts", **settings)


def assert_ours_alone(model, events, stored):
    """Every call was an agent's and metered, and in both agents it was ours that compacted."""
    assert not model.refused
    assert len(model.requests) == len(events.of("usage")) - len(model.asked_for_notes) == 2 * PAGES + 3
    assert {event.node for event in events.of("compaction")} == {"model", "tools/model"}
    for request in model.requests:
        assert_valid(request)
    own = model.requests[: PAGES + 1] + model.requests[-1:]
    compactions = [event for event in events.of("compaction") if event.node == "model"]
    assert sum(not extends(*pair) for pair in pairwise(own)) == len(compactions)
    results = [message.text for message in stored if message.type == "tool"]
    assert results == [*(read.func(page, WORDS) for page in range(PAGES)), "The ledger is sound."]


def test_left_alone_deepagents_summarises_these_sessions():
    model = model_of(*reading())
    create_deep_agent(model, [read]).invoke(TASK)
    assert model.asked_for_notes


@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_the_plain_line_replaces_the_summariser_of_the_agent_and_its_general_subagent(kind):
    model, events = delegating("general-purpose"), Events()
    agent = create_deep_agent(model, [read], middleware=[budget(events)], checkpointer=InMemorySaver())
    state = agent.invoke(TASK, config()) if kind == "sync" else await agent.ainvoke(TASK, config())

    assert_ours_alone(model, events, state["messages"])
    for request in model.requests[PAGES + 1 : -1]:
        assert next(m.text for m in request if m.type == "human") == "Audit the ledger."


def test_a_declared_subagent_takes_the_same_middleware():
    model, ours = delegating("auditor"), [budget(events := Events())]
    agent = create_deep_agent(model, [read], middleware=ours, subagents=[AUDITOR | {"middleware": ours}])
    assert_ours_alone(model, events, agent.invoke(TASK)["messages"])


@pytest.mark.filterwarnings("ignore:.*beta")
def test_a_forked_subagent_inherits_it_and_keeps_its_own_task():
    model, events = delegating("auditor"), Events()
    agent = create_deep_agent(
        model, [read], middleware=[budget(events)], subagents=[AUDITOR | {"mode": "fork"}]
    )
    assert_ours_alone(model, events, agent.invoke(TASK)["messages"])
    for request in model.requests[PAGES + 1 : -1]:
        assert any(m.type == "human" and m.text.endswith("Audit the ledger.") for m in request)


@pytest.mark.parametrize("subagent", ["general-purpose", "auditor"])
@pytest.mark.slow
def test_a_harness_profile_reaches_every_subagent(subagent):
    model, events = delegating(subagent), Events()
    profile = HarnessProfile(
        excluded_middleware={"SummarizationMiddleware"},
        extra_middleware=[ContextBudgetMiddleware(on_event=events)],
    )
    register_harness_profile(model.provider, profile)
    agent = create_deep_agent(model, [read], subagents=[AUDITOR])
    assert_ours_alone(model, events, agent.invoke(TASK)["messages"])


def test_the_plan_and_recall_work_from_a_deep_agents_checkpoint():
    saver, before = InMemorySaver(), model_of(*reading())
    # A lookup may compact to make room for itself, which would hide whether the plan was read back.
    settings = {"events": None, "lookup": "off"}
    create_deep_agent(before, [read], middleware=[budget(**settings)], checkpointer=saver).invoke(
        TASK, config()
    )

    after = model_of(AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": {"ref": "3"}}]))
    agent = create_deep_agent(after, [read], middleware=[budget(**settings)], checkpointer=saver)
    stored = agent.invoke({"messages": ["What did page 0 say?"]}, config())["messages"]
    assert extends(before.requests[-1], after.requests[0])
    assert read.func(0, WORDS)[:500] in stored[-2].text


def test_memory_that_is_added_after_us_is_learnt_from_the_servers_count(tmp_path):
    (tmp_path / "AGENTS.md").write_text(text(900))
    model, events = model_of(*reading_script(20, WORDS), limit=10_000), Events()
    backend = FilesystemBackend(tmp_path, virtual_mode=True)
    agent = create_deep_agent(
        model, [read], middleware=[budget(events)], memory=["/AGENTS.md"], backend=backend
    )
    agent.invoke(TASK)

    errors = [event.estimate_error for event in events.of("usage")]
    assert errors[0] < -0.25
    # A count that doubles the estimate is believed once a second one agrees with it.
    assert max(map(abs, errors[2:])) < 0.05
    assert events.of("compaction") and not model.refused


@pytest.mark.parametrize("name", [None, "SummarizationMiddleware", "budget"])
@pytest.mark.parametrize("sync", [True, False])
async def test_under_any_name_the_task_is_in_every_request(name, sync):
    agent = create_deep_agent(model := model_of(*reading()), [read], middleware=[budget(None, name=name)])
    agent.invoke(TASK) if sync else await agent.ainvoke(TASK)
    assert [request[1].text for request in model.requests] == TASK["messages"] * (PAGES + 1)


def test_it_stays_behind_the_middleware_that_is_listed_before_it():
    seen = []
    spy = wrap_model_call(lambda request, handler: seen.append(len(request.messages)) or handler(request))
    agent = create_deep_agent(model_of(*reading()), [read], middleware=[spy, budget(events := Events())])
    agent.invoke(TASK)
    assert events.of("compaction") and seen == [*range(1, 2 * PAGES + 2, 2)]


@pytest.mark.parametrize("options", [{"mode": "observe"}, {"per_run": lambda run: {"mode": "off"}}])
def test_the_summariser_goes_on_where_the_budget_is_not_enforced(options):
    create_deep_agent(model := model_of(*reading()), [read], middleware=[budget(None, **options)]).invoke(
        TASK
    )
    assert model.asked_for_notes
