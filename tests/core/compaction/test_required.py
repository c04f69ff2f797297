"""What every request keeps, and what happens when even that is too large."""

import re

import pytest
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import StructuredTool

from langchain_context_budget import BudgetExceededError, ConfigurationError, ContextBudgetError, pin
from tests.support.agents import rig
from tests.support.conversations import (
    assert_valid,
    calling,
    everything,
    extends,
    history,
    reading_script,
    result,
    text,
)
from tests.support.journals import unaccounted
from tests.support.models import ScriptedModel, tokens

TASK = HumanMessage("Find the faulty invoice.")


def contents(request):
    return [message.content for message in request]


def test_the_task_outlasts_a_long_tool_loop():
    agent = rig(reading_script(12, words=600), system="Be brief.", pin_first=False)
    agent.run()
    assert all(contents(request)[:2] == ["Be brief.", TASK.content] for request in agent.model.requests)


@pytest.mark.parametrize("pin_first", [True, False])
def test_the_first_message_is_pinned_only_if_asked(pin_first):
    given = [
        *history(20),
        AIMessage("None."),
        HumanMessage("Try the ledger, and all its pages."),
        *history(20)[1:],
    ]
    request = rig(policy="oldest_first", pin_first=pin_first).send(given)
    assert_valid(request)
    assert (TASK.content in contents(request)) == pin_first
    assert "Try the ledger, and all its pages." in contents(request)


def test_a_pinned_result_stays_with_its_call():
    given = history(30)
    given[4] = pin(original := given[4])
    request = rig(policy="oldest_first").send(given)
    assert_valid(request)
    assert original.content in contents(request)
    assert given[6].content not in contents(request)
    assert original.response_metadata == {}


def test_a_result_larger_than_the_window_keeps_its_head_and_tail():
    huge = result(1, 20_000)
    agent = rig()
    sent = agent.send([TASK, calling(1), huge])[-1].content
    head, marker, tail = sent.partition(next(line for line in sent.split("\n") if line.startswith("[#3")))
    missing = len(huge.content) - len(head) - len(tail) + 1
    assert marker == f"[#3: {missing:,} characters left out; see recall_context]"
    assert huge.content.startswith(head) and huge.content.endswith(tail)
    assert min(len(head), len(tail)) > 1_000
    assert not agent.model.refused


def test_a_parallel_batch_shares_the_room_fairly():
    batch = [result(0, 10), *(result(page, 400 * page) for page in range(1, 10))]
    agent = rig(window=4_200)
    small, *cut = agent.send([TASK, calling(*range(10)), *batch])[2:]
    sizes = [tokens(message.content) for message in cut]
    assert small.content == batch[0].content
    assert min(sizes) > 0.8 * max(sizes) > 100
    assert not agent.model.refused


def test_an_unread_result_is_not_cut_while_older_steps_can_give_way():
    agent = rig([*reading_script(6), calling(9, words=950)])
    agent.run()
    assert agent.events.of("compaction")
    assert agent.model.requests[-1][-1].content == result(9, 950).content


def test_a_result_that_is_cut_anyway_leaves_room_for_the_users_rules():
    rule = HumanMessage("Never touch the billing tables.")
    given = [
        TASK,
        AIMessage("Ok."),
        rule,
        AIMessage("Ok."),
        HumanMessage("Go."),
        calling(1),
        result(1, 20_000),
    ]
    assert [m.type for m in rig().send(given) if rule.content in m.text] == ["human"]


def test_a_user_message_that_cannot_fit_is_cut_and_the_cut_stays_put():
    task = f"Begin.\n{text(10_000)}\nEnd."
    agent = rig(reading_script(3, words=20))
    stored = agent.run(task)
    for request in agent.model.requests:
        assert request[0].content.startswith("Begin.") and request[0].content.endswith("End.")
        assert "characters left out" in request[0].content
    assert extends(*agent.model.requests[-2:])
    assert stored[0].content == task


def test_a_result_over_the_recent_zone_is_cut_without_breaking_the_cache():
    agent = rig([calling(1), calling(2, words=900), calling(3, words=900)], window=20_200, recent_zone=500)
    agent.run()
    requests = agent.model.requests
    assert extends(requests[1], requests[2]) and extends(requests[2], requests[3])
    assert [(e.reason, e.cache_forfeited) for e in agent.events.of("compaction")] == [("recent_zone", 0)] * 2


def many_tools(count):
    def schema(n):
        return {"type": "object", "properties": {"q": {"type": "string", "description": text(20 + n, n)}}}

    return [
        StructuredTool(name=f"tool_{n}", description="A tool.", args_schema=schema(n)) for n in range(count)
    ]


def test_schemas_that_fill_the_window_are_refused_before_sending():
    agent = rig(tools=many_tools(60), system="Be brief.")
    expected = (
        r"61 tool schemas need [\d,]+ tokens, but the window leaves 2,000 .* Largest: tool_5\d .*_WINDOW"
    )
    with pytest.raises(BudgetExceededError, match=expected) as caught:
        agent.run()
    assert isinstance(caught.value, ContextBudgetError) and not isinstance(caught.value, ContextOverflowError)
    assert not agent.model.requests and not agent.model.refused


def test_retry_middleware_does_not_turn_a_refusal_into_the_reply():
    agent = rig(system=text(4_000), outer=[ModelRetryMiddleware(initial_delay=0)])
    with pytest.raises(BudgetExceededError):
        agent.run()
    assert len(agent.events.of("refusal")) == 1


@pytest.mark.parametrize("inner", [[], [wrap_model_call(lambda request, send: send(request))]])
def test_a_result_that_only_just_fits_leaves_room_to_account_for_older_steps(inner):
    for words in range(990, 1_060, 10):
        stored = (agent := rig([*reading_script(6), calling(9, words=words)], inner=inner)).run()
        assert unaccounted(stored[:-1], agent.model.requests[-1]) == []


def test_parallel_calls_that_do_not_fit_go_to_the_journal_beside_a_task_that_must_be_cut():
    pages = range(60)
    stored = [HumanMessage(text(2_500)), calling(*pages), *(result(page, 20) for page in pages)]
    assert_valid(request := rig().send(stored))
    assert request[0].text.startswith(text(2_500)[:500])
    assert unaccounted(stored, request) == []


def test_a_system_prompt_over_its_zone_is_an_error_not_a_trim():
    with pytest.raises(BudgetExceededError, match=r"SYSTEM_ZONE is 300\. Largest: the system prompt"):
        rig(system=text(600), system_zone=300).run()


@pytest.mark.parametrize("policy", ["summarize", "oldest_first"])
@pytest.mark.parametrize(
    ("window", "name"), [(2_200, "scripted"), (16_000, "scripted"), (16_000, "deepseek-chat")]
)
def test_800_parallel_calls_fit_and_are_accounted_for(window, name, policy):
    given = [TASK, calling(*range(800)), *(result(page, 9) for page in range(800))]
    given[400].status = "error"
    model = ScriptedModel(script=[calling(900, words=9)], model_name=name, limit=window - 200)
    agent = rig(model=model, window=window, policy=policy)
    agent.run(given)
    first, second = agent.model.requests
    assert_valid(first)
    assert not agent.model.refused and unaccounted(given, first) == [] and extends(first, second)
    assert re.search(r"failure \(#401\)|\[#401 [^\n]*failed", everything(first))


def test_pins_too_many_to_cut_are_refused_with_the_numbers():
    with pytest.raises(
        BudgetExceededError, match=r"need [\d,]+ tokens even when cut short.*window leaves 2,000"
    ):
        rig().run([TASK, *(pin(message) for message in history(200)[1:])])


def test_an_output_cap_as_large_as_the_window_is_refused_up_front():
    agent = rig(model=ScriptedModel(max_tokens=131_072), window=131_072, response_buffer=None)
    with pytest.raises(ConfigurationError, match="output cap of 131,072 tokens leaves no room"):
        agent.run()
    assert not agent.model.requests


def test_a_first_call_that_only_its_margin_puts_over_is_tried():
    agent = rig(system=text(1_150), tools=())
    assert agent.run()[-1].content == "Done."
    [meter] = agent.events.of("context_meter")
    assert meter.total < 2_000 and not agent.events.of("compaction")
