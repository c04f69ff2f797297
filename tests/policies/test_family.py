"""The policies that call no model, other than excerpts, and users' own."""

import asyncio
import itertools

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langchain_context_budget import ConfigurationError
from langchain_context_budget.policies import MaskToolResults, Selection, SlidingWindow
from tests.support.agents import rig
from tests.support.conversations import extends, history, reading_script, shape, text


def pages(request):
    return [int(message.text.split()[1]) for message in request if message.text.startswith("Page ")]


def test_oldest_first_keeps_the_newest_whole_steps_and_cuts_deep():
    agent = rig(policy="oldest_first", window=5_200)
    kept = pages(agent.send(history(30)))
    assert kept == list(range(kept[0], 30))
    assert 0.2 * 5_000 < agent.model.counts[0] < 0.6 * 5_000


def test_a_selection_fills_only_its_share_of_the_room():
    def kept(share):
        agent = rig(policy=lambda compaction: Selection(compaction.old[::-1], share=share), window=32_000)
        return len(pages(agent.send(history(200))))

    none, half, whole, more = map(kept, (0, 0.5, 1, 3))
    assert none + 10 < half == pytest.approx((none + whole) / 2, abs=1) and more == whole


def test_a_sliding_window_moves_on_every_call():
    agent = rig(reading_script(3), policy=SlidingWindow(messages=6))
    agent.run(history(20))
    assert [pages(request)[:2] for request in agent.model.requests] == [[17, 18], [18, 19], [19, 0], [0, 1]]
    assert not any(extends(a, b) for a, b in itertools.pairwise(agent.model.requests))


def test_a_sliding_window_slides_behind_a_lambda_too():
    def requests(policy):
        (agent := rig(reading_script(6), policy=policy)).run(history(20))
        return [shape(request) for request in agent.model.requests]

    assert requests(lambda compaction: SlidingWindow(6)(compaction)) == requests(SlidingWindow(6))


def test_masking_keeps_every_call_and_clears_old_results():
    given = history(14)
    request = rig(policy="mask_tool_results", window=3_200, compact_to=0.7).send(given)
    assert shape(request[1::2]) == shape(given[1::2])
    assert request[2].content == f"[#3: {len(given[2].content):,} characters left out; see recall_context]"
    assert request[-1].content == given[-1].content


@pytest.mark.parametrize("arguments", [False, True])
def test_masking_spares_exempt_tools_and_can_clear_long_arguments(arguments):
    given = history(14)
    given[1].tool_calls[0]["name"] = "plan"
    given[3].tool_calls[0]["args"]["body"] = text(60)
    request = rig(
        policy=MaskToolResults(exempt=["plan"], arguments=arguments), window=3_600, compact_to=0.7
    ).send(given)
    assert request[2].content == given[2].content
    assert "left out" in request[4].content
    assert request[3].tool_calls[0]["args"]["page"] == 1
    assert request[3].tool_calls[0]["args"]["body"] == ("" if arguments else text(60))
    assert ("more characters of arguments" in request[4].content) == arguments


def test_relevance_keeps_the_old_step_that_the_request_is_about(caplog):
    given = [
        *history(20),
        AIMessage("Read them."),
        HumanMessage("What did it say about the zeppelin hangar?"),
    ]
    given[8] = ToolMessage("The zeppelin hangar is booked.\n" + text(120), tool_call_id="call_3")
    for policy, kept in (("relevance", True), ("oldest_first", False)):
        assert (given[8].content in [m.content for m in rig(policy=policy, window=4_200).send(given)]) == kept
    assert not caplog.records


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda: SlidingWindow(0), "Give 1 or more"), (lambda: MaskToolResults(exempt="plan"), r"\['plan'\]")],
)
def test_a_policys_bad_argument_names_the_remedy(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()


def earliest(compaction):
    return compaction.old[:1]


async def earliest_later(compaction):
    await asyncio.sleep(0)
    return compaction.old[:1]


@pytest.mark.parametrize("policy", [earliest, earliest_later, "tests.policies.test_family:earliest"])
async def test_a_users_own_policy_serves_sync_and_async_agents(policy):
    agent = rig(policy=policy, window=4_200)
    agent.run(history(20))
    await agent.agent.ainvoke({"messages": history(20)})
    assert [pages(request)[0] for request in agent.model.requests] == [0, 0]
    assert all(event.policy.startswith("earliest") for event in agent.events.of("compaction"))


def test_a_policy_that_raises_is_stood_in_for_and_named():
    def faulty(compaction):
        raise KeyError(compaction.old[0].text)

    agent = rig(policy=faulty)
    agent.run(history(20))
    [compaction] = agent.events.of("compaction")
    assert (compaction.policy, compaction.fallback) == ("excerpts", "faulty:KeyError")
