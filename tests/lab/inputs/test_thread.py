import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget.lab.inputs import load_sessions, load_thread
from langchain_context_budget.lab.inputs.threads.thread import stamps_of, view_at
from langchain_context_budget.lab.report import build_report
from tests.support.agents import config, rig
from tests.support.captures import capturing
from tests.support.conversations import history, reading_script, shape, text
from tests.support.models import count


def figures(session):
    return [(call.step, call.categories, call.compacted) for call in session.calls]


@pytest.mark.parametrize("settings", [{}, {"recall": "off"}, {"policy": "sliding_window"}], ids=str)
def test_each_request_is_rebuilt_from_the_stored_thread(settings):
    agent = rig(reading_script(14), **settings)
    thread = load_thread(agent.run())
    rebuilt = [view_at(thread, position, stamp).messages for position, stamp in stamps_of(thread).items()]
    assert agent.events.of("compaction")
    assert list(map(shape, rebuilt)) == list(map(shape, agent.model.requests))


def test_a_request_with_notes_is_rebuilt_from_a_checkpointed_state():
    agent = rig(reading_script(14), checkpointer=InMemorySaver())
    agent.run()
    thread = load_thread(agent.agent.get_state(config()))
    position, stamp = [*stamps_of(thread).items()][-1]
    assert "Notes so far." in str(agent.model.requests[-1])
    assert shape(view_at(thread, position, stamp).messages) == shape(agent.model.requests[-1])


def test_one_run_gives_one_figure_from_its_capture_its_log_and_its_thread(tmp_path):
    log = tmp_path / "events.jsonl"
    agent = capturing(tmp_path / "capture", reading_script(14), window=2_200, log_file=log, input_price=3)
    [thread], [captured], [logged] = map(load_sessions, (agent.run(), tmp_path / "capture", log))
    assert figures(thread) == figures(captured) == figures(logged)
    assert [call.tokens for call in thread.calls] == agent.model.counts
    assert sum(call.compacted for call in thread.calls) == len(agent.events.of("compaction")) > 0
    assert [call.error for call in thread.calls] == pytest.approx([c.error for c in logged.calls], abs=1e-3)
    assert thread.recorded_cost == pytest.approx(
        3 * sum(e.input_tokens for e in agent.events.of("usage")) / 1e6
    )
    for ours, theirs in zip(thread.calls, captured.calls, strict=True):
        assert ours.contents.prefix == pytest.approx(theirs.contents.prefix, abs=3)


def test_like_messages_have_like_sizes_in_a_capture(tmp_path):
    # The server's count holds a constant that no item explains.
    agent, stored = capturing(tmp_path, lambda messages: "Noted.", system=None, tools=[]), []
    agent.model.report = lambda total: total + 25
    for _ in range(3):
        stored = agent.run([*stored, HumanMessage("Please note the same thing.")])
    first, second, third = load_sessions(tmp_path)[0].calls[-1].contents.tokens[::2]
    assert first == pytest.approx(second, abs=1.1) and first == pytest.approx(third, abs=1.1)


def test_a_result_that_was_cut_on_arrival_is_known_at_its_whole_size():
    stored = rig(reading_script(1, words=3_000)).run()
    [unsent] = load_sessions(stored)[0].calls[-1].omitted.unsent
    assert (unsent.position, unsent.tool) == (2, "read")
    assert unsent.tokens == pytest.approx(count([stored[2]]), rel=0.1)


def test_calls_from_before_the_budget_are_counted_too():
    agent = rig(reading_script(2))
    [session] = load_sessions(agent.run(history(2)))
    assert [call.reported for call in session.calls] == [False, False, True, True, True]


def test_a_thread_that_was_edited_keeps_its_totals_and_invents_no_items():
    agent = rig(reading_script(14))
    stored = agent.run()
    [session] = load_sessions([HumanMessage(text(30)), *stored])
    assert [call.tokens for call in session.calls] == agent.model.counts
    assert not any(call.contents for call in session.calls)
    assert "has changed since 15 calls" in session.notes[-1]


def unconfirmed(source):
    """The steps that the report doubts, and what its notes say of them."""
    report = build_report(source).to_dict()
    steps = [call["step"] for call in report["sessions"][0]["calls"] if call["unconfirmed"]]
    return steps, " ".join(note for note in report["overall"]["notes"] if note.startswith("Unconfirmed"))


def edited(stored, position):
    return [m.model_copy(update={"content": "Edited."}) if n == position else m for n, m in enumerate(stored)]


@pytest.mark.parametrize("policy", ["summarize", "excerpts", "sliding_window", "mask_tool_results"])
def test_every_call_of_an_untouched_thread_is_confirmed(policy):
    agent = rig(reading_script(14), checkpointer=InMemorySaver(), policy=policy)
    agent.run()
    agent.run("What did page 2 say about item_7412?")
    assert unconfirmed(agent.agent.get_state(config())) == ([], "")


def test_the_calls_that_were_sent_a_message_before_its_edit_are_counted():
    steps, note = unconfirmed(edited(rig(reading_script(4)).run(), 4))
    assert steps == [3, 4, 5]
    assert "on 3 of 5 calls" in note and "what was sent differs from what is stored" in note


def test_an_edit_shows_even_though_later_calls_were_sent_it():
    agent = rig(reading_script(2))
    stored = agent.run([*edited(agent.run(), 2), HumanMessage("Go on.")])
    assert unconfirmed(stored)[0] == [2, 3]


def test_an_edit_under_a_plan_is_counted():
    agent = rig(reading_script(14), policy="excerpts")
    assert unconfirmed(edited(agent.run(), 0))[0] == [*range(1, 16)]


def test_notes_that_cannot_be_opened_are_not_taken_for_an_edit():
    note = unconfirmed(rig(reading_script(14), checkpointer=InMemorySaver()).run())[1]
    assert "the notes cannot be opened" in note and "differs" not in note
