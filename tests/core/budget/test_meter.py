import base64
import itertools
import logging
import random

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel, Field

from langchain_context_budget import ContextBudgetMiddleware
from tests.support.agents import Events, rig
from tests.support.conversations import calling, history, reading_script, result, text
from tests.support.models import ScriptedModel, tokens


def first_reading(messages, **options):
    agent = rig(window=1_000_200, **options)
    agent.run(messages)
    return agent.events.of("context_meter")[0]


def errors(agent):
    totals = [event.total for event in agent.events.of("context_meter")]
    return [abs(total / true - 1) for total, true in zip(totals, agent.model.counts, strict=True)]


def test_each_source_gets_its_own_share():
    system, given = text(400, 1), history(4, words=300, task=text(200, 2))
    meter = first_reading(given, system=system)
    assert meter.system == pytest.approx(tokens(system), rel=0.3)
    assert meter.tool_outputs == pytest.approx(sum(tokens(m.content) for m in given[2::2]), rel=0.3)
    assert meter.history == pytest.approx(tokens(given[0].content) + 100, rel=0.4)
    assert 100 < meter.tools < 300


def test_a_system_message_in_the_history_counts_as_system():
    system = text(400)
    given = first_reading([SystemMessage(system), HumanMessage("Hi")])
    assert given.system == first_reading("Hi", system=system).system > 300


def test_a_response_schema_is_counted():
    class Answer(BaseModel):
        value: str = Field(description=text(300))

    reply, events = (
        AIMessage("", tool_calls=[{"id": "a", "name": "Answer", "args": {"value": "x"}}]),
        Events(),
    )
    middleware = [ContextBudgetMiddleware(window=8_000, on_event=events)]
    model = ScriptedModel(script=[reply])
    agent = create_agent(model, response_format=ToolStrategy(Answer), middleware=middleware)
    assert agent.invoke({"messages": "Hi"})["structured_response"] == Answer(value="x")
    assert events[0].tools == pytest.approx(model.counts[0], rel=0.3)


def test_base64_in_text_costs_most_of_a_token_a_character():
    blob = base64.b64encode(random.Random(0).randbytes(75_000)).decode()
    meter = first_reading(
        [HumanMessage("Look"), calling(1), ToolMessage(f"data:;base64,{blob}", tool_call_id="call_1")]
    )
    assert meter.tool_outputs > 0.65 * len(blob)


def test_han_text_is_priced_by_script_and_calibrates_far_upward():
    han = "这个函数读取账单文件并检查每一行的金额是否正确。" * 42
    assert first_reading(han).history > 0.6 * len(han)
    agent = rig(model=ScriptedModel(report=lambda total: int(2.2 * total)), tools=(), window=100_000)
    stored = []
    for turn in range(5):
        stored = agent.run([*stored, HumanMessage(f"{turn}{han}")])
    assert agent.events.of("context_meter")[-1].total == pytest.approx(2.2 * agent.model.counts[-1], rel=0.02)


def test_the_estimate_and_its_margin_narrow_as_counts_arrive():
    agent = rig(reading_script(12), window=100_000)
    agent.run()
    meters = agent.events.of("context_meter")
    assert max(errors(agent)[4:]) < 0.02
    assert meters[-1].margin / meters[-1].total < 0.05 < meters[0].margin / meters[0].total
    assert [meter.counter for meter in meters[:2]] == ["estimate", "calibrated"]


def test_without_usage_estimates_carry_on_and_one_warning_names_the_fix(caplog):
    agent = rig(model=ScriptedModel(script=reading_script(20), report=lambda total: None), policy="excerpts")
    with caplog.at_level(logging.WARNING):
        agent.run()
    assert agent.events.of("compaction")
    assert {event.counter for event in agent.events.of("context_meter")} == {"estimate"}
    assert {(event.reported, event.warning) for event in agent.events.of("usage")} == {(False, "no_usage")}
    assert ["stream_usage=True" in record.message for record in caplog.records] == [True]


def test_usage_summed_over_chunks_is_not_learnt():
    factors = iter([1, 1, 1, 3, 1, 17, 1, 1])
    agent = rig(
        model=ScriptedModel(script=reading_script(7), report=lambda n: n * next(factors)), window=4_000
    )
    agent.run()
    warned = [event.step for event in agent.events.of("usage") if event.warning == "implausible_usage"]
    assert warned == [4, 6]
    assert max(errors(agent)[3:]) < 0.05
    assert not agent.events.of("compaction")


def test_cached_tokens_fill_the_window_once_and_are_priced_apart():
    details = {"cache_read": 1_200, "cache_creation": 297}
    usage = {
        "input_tokens": 1_500,
        "output_tokens": 10,
        "total_tokens": 1_510,
        "input_token_details": details,
    }
    prices = {"input_price": 10, "output_price": 50, "cache_read_price": 1, "cache_write_price": 12.5}
    agent = rig([AIMessage("Ok.", usage_metadata=usage)], window=9_000, **prices)
    agent.run([*agent.run(text(900)), HumanMessage("Thanks.")])
    first, second = agent.events.of("usage")
    assert 1_500 < agent.events.of("context_meter")[1].total < 1_540
    assert (first.input_tokens, first.cache_read_tokens, first.cache_write_tokens) == (1_500, 1_200, 297)
    assert (first.input_cost, first.output_cost, first.cache_cost) == pytest.approx((3e-5, 5e-4, 4.9125e-3))
    assert second.session_cost == pytest.approx(first.cost + second.cost)
    assert second.session_input_tokens == first.input_tokens + second.input_tokens


def test_usage_from_before_a_compaction_triggers_no_second_one():
    agent = rig(reading_script(40, words=40))
    agent.run()
    steps = [event.step for event in agent.events.of("compaction")]
    assert len(steps) >= 2 and all(later - step > 3 for step, later in itertools.pairwise(steps))
    assert max(errors(agent)[steps[0] :]) < 0.1


def test_usage_on_messages_that_we_did_not_send_is_ignored():
    old = AIMessage(
        "Done.", usage_metadata={"input_tokens": 190_000, "output_tokens": 5, "total_tokens": 190_005}
    )
    assert first_reading([HumanMessage("A summary."), old, HumanMessage("Next.")]).total < 400


def test_content_that_changes_under_one_id_is_counted_anew():
    message = HumanMessage("Hi", id="same")
    before = first_reading([message]).history
    message.content = text(500)
    assert first_reading([message]).history > before + 400


def test_the_size_of_a_history_far_over_the_budget_is_reported_closely():
    given = [HumanMessage("Go.")]
    for page in range(400):
        given += [calling(page), result(page, words=20 + page * 37 % 300)]
    enforcing, observing = rig(), rig(model=ScriptedModel(), mode="observe")
    enforcing.run(given)
    observing.run(given)
    [compaction] = enforcing.events.of("compaction")
    assert compaction.tokens_before == pytest.approx(observing.events[0].total, rel=0.02)
    assert compaction.messages_before == len(given)
