import json
import logging
from copy import deepcopy
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import ConfigurationError, InputError, compare
from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.lab.compare.agreement.actions import same_action, same_tool, wilson
from langchain_context_budget.lab.sample_sessions import sample_conversations
from langchain_context_budget.policies import Selection, Summarize
from tests.support.agents import config, rig
from tests.support.captures import HOSTILE_NAMES, call
from tests.support.conversations import assert_valid, history, read, reading_script, text
from tests.support.models import ScriptedModel, count


def earliest(compaction):
    return compaction.old


def by_policy(result):
    return {row.policy: row for row in result.rows}


def untimed(result):
    return [replace(row, milliseconds_per_call=None) for row in result.rows]


def needing_the_first_result(steps=14):
    """The last call takes two names and one four-word run from the first result, and makes the rest up."""
    task, first, _, *rest = history(steps)
    found = ToolMessage("Ticket AB_1234 in ledger.csv: refund the second charge", tool_call_id="call_0")
    last = call("note", ticket="AB_1234", file="ledger.csv", say="refund the second charge", new="ZZ_9999")
    return [task, first, found, *rest, last]


def test_a_replay_sends_what_the_agent_sent():
    agent = rig(
        reading_script(25),
        system="You audit.",
        checkpointer=InMemorySaver(),
        counter=count,
        policy="excerpts",
    )
    agent.run()
    state = agent.agent.get_state(config())
    settings = {"window": 2_200, "response_buffer": 200, "counter": count}
    result = compare(state, policies=["excerpts"], system_prompt="You audit.", tools=[read], **settings)
    row = result.rows[0]
    assert (result.calls, result.counter, row.fit) == (26, "custom", 1)
    assert row.compactions == len(agent.events.of("compaction")) > 1
    assert row.tokens_sent == pytest.approx(sum(agent.model.counts), rel=0.02)


def test_messages_a_state_a_snapshot_and_lists_of_them_are_all_read_and_none_is_changed():
    agent = rig(reading_script(10), checkpointer=InMemorySaver())
    before = deepcopy(messages := agent.run())
    snapshot, options = agent.agent.get_state(config()), {"policies": "oldest_first", "windows": "2k"}
    first, *others = (untimed(compare(one, **options)) for one in (messages, snapshot.values, snapshot))
    assert others == [first, first]
    assert compare([messages, snapshot], **options).rows[0].tokens_sent == 2 * first[0].tokens_sent
    assert messages == before


def test_lost_is_what_the_next_action_took_from_earlier_and_the_request_no_longer_shows():
    result = compare(needing_the_first_result(), policies=["oldest_first", earliest], windows=["2k"])
    losses = {row.policy: (row.names_lost, row.quotes_lost) for row in result.rows}
    assert (result.names_needed, result.quotes_needed) == (2, 1)
    assert losses == {"oldest_first": (1, 1), "earliest": (0, 0), "untrimmed": (None, None)}
    assert "too few to judge" in " ".join(result.notes)


def test_a_measure_that_few_calls_needed_weighs_little():
    *messages, _ = needing_the_first_result()
    for _ in range(9):
        messages += [
            HumanMessage("Close CD_5678."),
            call("close", ticket="CD_5678"),
            ToolMessage("", tool_call_id="call"),
        ]
    result = compare(
        [*messages, call("note", say="refund the second charge")], policies="oldest_first", windows="2k"
    )
    assert (result.rows[0].names_lost, result.rows[0].quotes_lost, result.rows[0].loss) == (0, 1, 0.1)
    assert "Only 1 call needed earlier quotes: too few to judge that column by." in result.notes


def test_what_the_system_prompt_holds_cannot_be_lost():
    result = compare(
        needing_the_first_result(), policies="oldest_first", windows="2k", system_prompt="AB_1234"
    )
    assert result.names_needed == 1


def test_in_a_plain_chat_the_replies_are_the_actions():
    turns = [m for n in range(14) for m in (HumanMessage(text(150, n)), AIMessage("Noted."))]
    chat = [
        *turns[:2],
        HumanMessage("订单是 AB_1234"),
        AIMessage("好"),
        *turns[2:-1],
        AIMessage("订单是AB_1234"),
    ]
    assert compare(chat, policies="oldest_first", windows="2k").rows[0].names_lost == 1


def test_all_windows_are_scored_on_the_same_calls():
    result = compare(needing_the_first_result(), policies="oldest_first", windows=["50k", "2k"])
    assert [(row.window, row.names_lost) for row in result.rows[::2]] == [(2_000, 1), (50_000, 0)]


def test_sliding_forfeits_the_cache_and_batches_keep_it():
    rows = by_policy(compare(history(60), policies=["sliding_window", "oldest_first"], windows="4k"))
    sliding, batches, whole = rows.values()
    assert (sliding.fit, batches.fit, whole.cost) == (1, 1, 1)
    assert whole.fit < 0.5
    assert sliding.compactions > 2 * batches.compactions
    assert sliding.cache_share < 0.4 < 0.7 < batches.cache_share < whole.cache_share
    assert batches.cost < 1 < sliding.cost


def test_cost_follows_the_prices():
    prices = {"input_price": 4, "cache_read_price": 1, "cache_write_price": 6}
    row, whole = compare(history(14), policies="oldest_first", windows="2k", **prices).rows
    for one in (row, whole):
        price = one.cache_share + 6 * (1 - one.cache_share)
        assert one.money == pytest.approx(one.tokens_sent * price / 1e6, rel=1e-3)
    assert row.cost == pytest.approx(row.money / whole.money, abs=1e-3)


@pytest.mark.parametrize(("ratio", "hidden"), [(1.3, 0), (1, 700)])
def test_recorded_counts_set_the_scale_and_reveal_a_prompt_that_was_not_saved(ratio, hidden):
    messages, recorded = history(20), []
    for position in range(1, len(messages), 2):
        recorded.append(tokens := hidden + round(ratio * count(messages[:position])))
        messages[position].usage_metadata = {"input_tokens": tokens, "output_tokens": 9, "total_tokens": 0}
    result = compare(messages, policies="oldest_first", windows="50k")
    assert result.counter == "calibrated"
    assert by_policy(result)["untrimmed"].tokens_sent == pytest.approx(sum(recorded), rel=0.05)
    assert any("were not saved. They are charged" in note for note in result.notes) == bool(hidden)


@pytest.mark.slow
def test_with_no_window_it_picks_ones_that_overflow_and_with_no_policy_all_that_need_no_model():
    result = compare(history(30), policy=earliest)
    assert len({row.window for row in result.rows}) == 2
    assert all(row.compactions for row in result.rows if row.policy != "untrimmed")
    assert {"summarize", "sliding_window", "earliest"} < by_policy(result).keys()


def test_a_window_that_it_picks_holds_a_long_prompt_and_the_first_calls_margin():
    result = compare(history(3), policies="excerpts", system_prompt=text(12_000))
    assert {row.fit for row in result.rows} == {1}


def test_a_replay_leaves_nothing_in_the_users_logs(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CONTEXT_BUDGET_LOG_FILE", str(tmp_path / "events.jsonl"))
    monkeypatch.setenv("CONTEXT_BUDGET_CAPTURE_DIR", str(tmp_path / "capture"))
    caplog.set_level(logging.INFO, "langchain_context_budget")
    events = []
    result = compare(history(14), policies="excerpts", windows="2k", mode="off", on_event=events.append)
    assert result.rows[0].compactions
    assert (events, caplog.records, list(tmp_path.iterdir())) == ([], [], [])


def test_the_users_spend_caps_and_per_run_function_do_not_touch_a_replay():
    runs, options = [], {"policies": "oldest_first", "windows": "2k"}
    capped = compare(history(14), max_run_tokens=100, per_run=runs.append, **options)
    assert (untimed(capped), runs) == (untimed(compare(history(14), **options)), [])


def test_the_default_is_billed_for_the_notes_that_the_agent_asks_for():
    agent = rig(reading_script(25), counter=count)
    # As many words as a request for notes allows in this window.
    agent.model.notes = text(60)
    result = compare(agent.run(), tools=[read], window=2_200, response_buffer=200, counter=count)
    rows, asked = by_policy(result), [e for e in agent.events.of("usage") if e.purpose == "summary"]
    assert rows["summarize"].tokens_sent == pytest.approx(
        sum(event.input_tokens for event in agent.events.of("usage")), rel=0.1
    )
    assert asked and rows["summarize"].fallbacks == 0
    assert rows["summarize"].cost > rows["excerpts"].cost and rows["excerpts"].notes_cost is None
    assert f"of which {rows['summarize'].notes_cost:.2f} is for notes" in result.recommendation.reason
    assert "filler stood in" in result.recommendation.reason
    assert "not for its figures" in result.recommendation.reason
    assert any("No model wrote the notes of summarize" in note for note in result.notes)


def test_notes_are_not_free_for_want_of_an_output_price():
    options = {"policies": "summarize", "windows": "2k", "input_price": 2}
    assumed, given, dear = (compare(history(14), **options, output_price=price) for price in (0, 10, 50))
    assert assumed.rows[0].money == given.rows[0].money < dear.rows[0].money
    assert ["OUTPUT_PRICE" in " ".join(one.notes) for one in (assumed, given)] == [True, False]


def test_a_policy_of_ones_own_that_asks_the_agents_model_is_billed_too():
    def brief(compaction):
        return Selection(summary=compaction.writer(None).ask([HumanMessage("Sum it up.")]))

    [row, _] = (result := compare(history(60), policies=[brief], windows="8k")).rows
    assert row.notes_cost and not row.fallbacks
    assert any("No model wrote the notes of brief" in note for note in result.notes)


def test_the_configured_writer_of_notes_is_not_called_unasked():
    writer = ScriptedModel(notes=None)
    result = compare(history(14), windows="2k", policy=Summarize(writer))
    assert by_policy(result)["summarize"].compactions and not writer.requests


def test_history_that_a_summariser_removed_is_not_taken_for_a_prompt():
    stored = rig(reading_script(4), window=100_000).run()
    # The first two replies were kept from a request that was 20,000 tokens larger.
    saved = [message.model_dump() for message in stored]
    for reply in saved[1:4:2]:
        reply["usage_metadata"]["input_tokens"] += 20_000
    result = compare(saved, policies="excerpts", windows="8k")
    assert (result.calls, {row.fit for row in result.rows}) == (5, {1})


def test_summaries_are_billed():
    def sent(tokens):
        writer = ScriptedModel(
            script=lambda _: "Pages were read.", report=lambda _: tokens, profile={"max_input_tokens": 4_000}
        )
        return compare(history(14), policies=[Summarize(writer)], windows="2k").rows[0]

    small, large = sent(100), sent(600)
    assert large.tokens_sent - small.tokens_sent == 500 * small.compactions > 0
    assert large.cost > small.cost


def test_a_policy_that_fails_is_named_and_never_recommended():
    def faulty(compaction):
        raise KeyError("a secret")

    result = compare(needing_the_first_result(), policies=[faulty, "oldest_first"], windows="2k")
    assert result.rows[0].fallbacks == result.rows[0].compactions > 0
    assert result.recommendation.policy == "oldest_first"
    assert "faulty failed at" in str(result)
    assert "a secret" not in str(result)


@pytest.mark.parametrize(("window", "fit", "advice"), [(50, 0, "larger"), (50_000, 1, "smaller")])
def test_a_window_that_decides_nothing_gives_no_recommendation(window, fit, advice):
    result = compare(history(5), policies="excerpts", windows=[window])
    assert (result.rows[0].fit, result.recommendation.policy) == (fit, None)
    assert f"Try a {advice} window" in result.recommendation.reason


def test_labels_stay_text_and_the_result_is_json_safe():
    result = compare(history(14), policies=dict.fromkeys(HOSTILE_NAMES, "oldest_first"), windows="2k")
    assert f"Recommended: {printable(HOSTILE_NAMES[0])}" in str(result)
    assert "[bold" in str(result)
    assert not set(str(result)) & set("\x1b\x07\x9b")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["rows"][2]["policy"] == HOSTILE_NAMES[2]


def test_two_policies_of_one_name_keep_their_own_rows():
    result = compare(history(3), policies=["excerpts", "Excerpts"], windows="2k")
    assert list(by_policy(result)) == ["excerpts", "excerpts (2)", "untrimmed"]


@pytest.mark.parametrize(
    ("source", "options", "error", "cause"),
    [
        ([], {}, InputError, "no user or assistant message"),
        (7, {}, InputError, "list of messages"),
        ({}, {}, InputError, "thread id"),
        (history(2), {"windows": [500], "response_buffer": 500}, ConfigurationError, "leaves no room"),
        (history(2), {"windwo": 500}, ConfigurationError, "Did you mean window"),
        (history(2), {"counter": lambda messages: 1}, ConfigurationError, "failed with TypeError"),
    ],
)
def test_bad_input_is_refused_with_its_cause(source, options, error, cause):
    with pytest.raises(error, match=cause):
        compare(source, **options)


def test_the_sample_is_valid_and_the_same_every_time():
    assert sample_conversations() == sample_conversations()
    for conversation in sample_conversations():
        assert_valid([*conversation.system, *conversation.messages])


@pytest.mark.parametrize(
    ("one", "other", "tool", "action"),
    [
        (call("read", "a", page=1, words=2), call("read", "b", words=2, page=1), True, True),
        (call("read", page=1), call("read", page=2), True, False),
        (call("read"), AIMessage("read"), False, False),
        (AIMessage("Look.\n```sh\nls\n```"), AIMessage("First:\n```bash\nls\n```"), True, True),
        (AIMessage("```sh\nls\n```"), AIMessage("```sh\npwd\n```"), True, False),
        (AIMessage(f"{text(30)} Thanks."), AIMessage(text(30)), True, True),
        (AIMessage("It is refunded."), AIMessage("I cannot do that."), True, False),
    ],
)
def test_two_replies_agree_on_what_they_do_not_on_how_they_say_it(one, other, tool, action):
    assert (same_tool(one, other), same_action(one, other)) == (tool, action)


def test_the_interval_is_wilsons():
    assert wilson(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
