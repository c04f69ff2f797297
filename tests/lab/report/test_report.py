import json
from itertools import accumulate
from pathlib import Path
from uuid import uuid4

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import HumanMessage, messages_to_dict

from langchain_context_budget import InputError, Settings, tag
from langchain_context_budget.core.request import Usage
from langchain_context_budget.lab.inputs import CallSummary
from langchain_context_budget.lab.report import build_report
from langchain_context_budget.lab.report.growth import growth_of
from tests.support.captures import (
    call,
    capturing,
    changing_prompt,
    named_tool,
    planted,
    read_file,
    reads,
    session_file,
)
from tests.support.conversations import read, reading_script, text


def overall(path, **settings):
    return build_report([path], Settings(**settings)).overall


def findings(path, **settings):
    return {finding.kind: finding.text for finding in overall(path, **settings).findings}


def saved(folder, *turns):
    """A conversation of `(role, content)` or `(role, content, input tokens)`."""
    messages = [
        {
            "role": role,
            "content": content,
            "usage": {"prompt_tokens": count[0], "completion_tokens": 10} if count else None,
        }
        for role, content, *count in turns
    ]
    (file := folder / "chat.json").write_text(json.dumps(messages))
    return file


@pytest.mark.parametrize("content", [False, True])
def test_a_planted_timestamp_overlap_and_unused_tool_are_found_and_named(tmp_path, content):
    planted(tmp_path, content=content).run()
    found = findings(tmp_path)
    assert found["cache_timestamp"].startswith(
        "A timestamp in the system prompt broke the cache on 4 of 5 calls"
    )
    assert (
        "(message 7, result of read_file) repeats about 80% of its text, chiefly from message 3"
        in found["overlapping_read"]
    )
    assert found["unused_tool"].endswith(": send_fax.")


def test_a_sound_agent_gets_none_of_those_findings(tmp_path):
    capturing(tmp_path, reads((0, 20), (20, 40), (38, 58)), tools=[read_file]).run()
    assert findings(tmp_path).keys() <= {"tool_output"}


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (lambda n: f"Today is {['Monday, June 30', 'Tuesday, July 1'][n % 2]}.", "A timestamp in"),
        (lambda n: f"Now: {1_900_000_000 + n}", "A timestamp in"),
        (lambda n: f"Request:\n{uuid4()}", "An identifier in"),
        (lambda n: f"At 12:00 your mood is {['calm', 'keen'][n % 2]}.", "A change to"),
    ],
)
def test_a_changing_prompt_is_blamed_on_what_changed(tmp_path, prompt, cause):
    capturing(tmp_path, outer=[changing_prompt(prompt)]).run()
    assert any(
        text.startswith(f"{cause} the system prompt broke the cache on 3 of 4")
        for text in findings(tmp_path).values()
    )


def test_reordered_tools_are_named(tmp_path):
    @wrap_model_call
    def shuffle(request, handler):
        return handler(request.override(tools=request.tools[:: 1 if len(request.messages) % 4 == 1 else -1]))

    capturing(tmp_path, tools=[read, read_file], outer=[shuffle]).run()
    assert findings(tmp_path)["cache_tools"].startswith("A change in the order of the tools")


def test_a_captures_baselines_follow_the_servers_counts(tmp_path):
    agent = capturing(tmp_path, reading_script(6), input_price=2, output_price=0)
    agent.run()
    counts, found = agent.model.counts, overall(tmp_path).baselines
    assert (found.input_per_call.total, found.input_per_call.peak) == (sum(counts), counts[-1])
    assert sum(found.composition.categories.values()) == sum(counts)
    assert sum(found.composition.sources.values()) == pytest.approx(sum(counts), abs=3)
    assert found.stable_prefix.share == pytest.approx(sum(counts[:-1]) / sum(counts))
    assert found.growth.per_call == pytest.approx((counts[-1] - counts[0]) / 6)
    assert (found.growth.label, found.growth.driver) == ("steady", "tool_outputs")
    assert found.cost == pytest.approx(2 * sum(counts) / 1e6)
    assert overall(tmp_path, input_price=4).baselines.cost == pytest.approx(2 * found.cost)


def test_a_changing_prompt_is_repeated_across_calls_but_is_no_stable_prefix(tmp_path):
    planted(tmp_path).run()
    found = overall(tmp_path).baselines
    assert found.stable_prefix.share < 0.1 < 0.5 < found.repetition.across_calls


def test_compactions_are_counted_and_are_not_shrinkage_or_a_fault(tmp_path):
    agent = capturing(tmp_path, reading_script(30, words=90), window=3_000)
    agent.run()
    found = overall(tmp_path)
    assert found.baselines.compactions == len(agent.events.of("compaction")) > 0
    assert found.baselines.growth.per_call == pytest.approx(
        agent.model.counts[2] - agent.model.counts[1], rel=0.2
    )
    assert not [
        finding for finding in found.findings if finding.kind in ("cache_history", "cache_compaction")
    ]


def test_a_fresh_start_in_one_thread_is_no_shrinkage_and_no_fault(tmp_path):
    for task in ("Find the faulty invoice.", "Find the missing one."):
        (agent := capturing(tmp_path, reading_script(4))).run(task)
    first, *_, last = agent.model.counts
    assert overall(tmp_path).baselines.growth.per_call == pytest.approx((last - first) / 4)
    assert "cache_history" not in findings(tmp_path)


def test_tagged_and_guessed_files_are_told_apart(tmp_path):
    tools = [read_file, tag(named_tool("ask", text(300)), "retrieved_document")]
    capturing(tmp_path, [call("ask"), *reads((0, 30))], tools=tools).run()
    found = overall(tmp_path).baselines.files_and_retrieval
    assert found.retrieval > found.files == found.guessed > 0.1


def test_an_event_log_gives_the_totals_and_names_what_it_cannot(tmp_path):
    log = tmp_path / "events.jsonl"
    capturing(tmp_path / "capture", reading_script(14), window=2_200, log_file=log).run()
    logged, captured = overall(log), overall(tmp_path / "capture").baselines
    assert logged.baselines.input_per_call == captured.input_per_call
    # A log splits each call afresh, where a capture carries over the sizes of the items that it knows.
    near = pytest.approx(captured.composition.categories, abs=0.05 * captured.input_per_call.total)
    assert logged.baselines.composition.categories == near
    assert logged.baselines.compactions == captured.compactions > 0
    assert (logged.baselines.repetition, logged.baselines.user_typed) == (None, None)
    assert "cannot show sources" in logged.notes[0]
    assert overall(tmp_path).baselines == captured


def test_the_stored_event_log_keeps_opening():
    log = Path(__file__).parents[2] / "fixtures" / "events-format-1.jsonl"
    written = [json.loads(line) for line in log.read_text().splitlines()]
    [(session, found)] = build_report([log]).sessions
    assert [event.operation for event in session.events] == [line["operation"] for line in written]
    assert len({event.operation for event in session.events}) == 6
    replies = [line["input_tokens"] for line in written if line.get("purpose") == "reply"]
    assert [call.tokens for call in session.calls] == replies
    assert found.baselines.cost == pytest.approx(written[-1]["session_cost"])
    assert {"refused", "repaired", "spike", "fallback"} <= {finding.kind for finding in found.findings}


@pytest.mark.parametrize("kind", ["capture", "event log"])
def test_what_we_wrote_is_known_by_its_keys_under_any_name_and_line_ending(tmp_path, kind):
    capturing(tmp_path / "capture", log_file=(log := tmp_path / "events.jsonl")).run()
    original = session_file(tmp_path / "capture") if kind == "capture" else log
    lines = original.read_bytes().splitlines()
    for ending in (b"\r\n", b"\r", b"\n \n"):
        (copy := tmp_path / "COPY.TXT").write_bytes(b"\xef\xbb\xbf" + ending.join(lines))
        assert overall(copy) == overall(original)
    for indent in (None, 2):
        copy.write_text(json.dumps(list(map(json.loads, lines)), indent=indent))
        with pytest.raises(InputError, match=r"COPY\.TXT, line 1: .* one JSON object a line"):
            overall(copy)


def test_events_saved_by_a_users_own_sink_are_a_log(tmp_path):
    agent = capturing(None)
    agent.run()
    (log := tmp_path / "mine.jsonl").write_text("\n".join(json.dumps(e.to_dict()) for e in agent.events))
    assert overall(log).baselines.input_per_call.total == sum(agent.model.counts)


def test_a_large_result_is_named_and_our_own_excerpts_never_are(tmp_path):
    capturing(tmp_path / "one", reads((0, 300), (300, 305)), tools=[read_file]).run()
    assert "(message 3, result of read_file)" in findings(tmp_path / "one")["large_result"]
    capturing(tmp_path / "many", reading_script(40, words=400), window=16_000).run()
    found = overall(tmp_path / "many")
    assert found.baselines.composition.sources["library"]
    assert "large_result" not in [finding.kind for finding in found.findings]
    assert list(found.baselines.tool_output.by_tool) == ["read"]


def test_a_cut_off_log_line_costs_only_its_call(tmp_path):
    capturing(None, log_file=(log := tmp_path / "events.jsonl")).run()
    first, *rest = log.read_text().splitlines()
    log.write_text("\ufeff" + "\r\n".join([first[:40], *rest]))
    found = overall(log)
    assert found.baselines.calls == 3
    assert "cut off or not JSON, on line 1." in found.notes[-1]


@pytest.mark.parametrize(
    ("edit", "cause"), [({"format": 2}, "format 2 is newer"), ({"total": "many"}, "`total` has a value")]
)
def test_a_log_line_that_is_whole_but_wrong_is_refused(tmp_path, edit, cause):
    capturing(None, log_file=(log := tmp_path / "events.jsonl")).run()
    first, *rest = log.read_text().splitlines()
    log.write_text("\n".join([json.dumps(json.loads(first) | edit), *rest]))
    with pytest.raises(InputError, match=f"events.jsonl, line 1: {cause}"):
        overall(log)


def test_a_conversation_is_reconciled_with_its_recorded_counts(tmp_path):
    turns = [
        ("system", "Be brief."),
        ("assistant", "Welcome."),
        ("user", text(100)),
        ("assistant", "One.", 170),
    ]
    file = saved(tmp_path, *turns, ("user", text(200)), ("assistant", "Two.", 500))
    report = build_report([file], Settings(window=500, input_price=1, output_price=10))
    assert [call.tokens for call in report.sessions[0][0].calls] == [170, 500]
    assert report.overall.baselines.cost == pytest.approx((670 + 200) / 1e6)
    assert report.overall.findings[0].text == "1 of 2 calls went over the budget, by up to 50 tokens."


def test_a_count_from_a_trimmed_request_is_the_figure_and_is_noted(tmp_path):
    turns = [("system", "Be brief."), ("user", text(300)), ("assistant", "One.", 480)]
    found = overall(saved(tmp_path, *turns, ("user", text(100)), ("assistant", "Two.", 200)))
    assert found.baselines.input_per_call.total == 680
    assert any("On 1 call the server counted less than the history holds" in note for note in found.notes)


def test_a_prompt_and_tools_that_were_not_saved_are_not_put_down_to_the_user(tmp_path):
    agent = capturing(None, system=text(600))
    (file := tmp_path / "state.json").write_text(json.dumps(messages_to_dict(agent.run())))
    found = overall(file).baselines
    assert found.input_per_call.total == sum(agent.model.counts)
    assert next(iter(found.composition.sources)) == "unrecorded"
    assert found.user_typed < 0.02


def test_output_in_user_messages_is_not_what_the_user_typed(tmp_path):
    said = [
        ("user", "<output> is missing from the page. Fix it."),
        ("assistant", "```bash\ncd src && cat page.html\n```"),
        ("user", f"<returncode>0</returncode>\n<output>{text(400)}</output>"),
        ("assistant", "No command."),
        ("user", "Reply as in <example>ls</example>."),
        ("assistant", "Shall I go on?"),
        ("user", "Yes, the output looks right."),
        ("assistant", "Done."),
    ]
    [(session, found)] = build_report([saved(tmp_path, *said)]).sessions
    assert [item.source for item in session.items[::2]] == ["user", "tool_output", "tool_output", "user"]
    assert found.baselines.user_typed < 0.1 < 0.8 < found.baselines.files_and_retrieval.files
    assert any("not as typed: 2 user messages" in note for note in found.notes)


def test_shortened_output_in_a_user_message_is_still_output(tmp_path):
    agent = capturing(tmp_path, lambda messages: "Next.", window=2_200, tools=[])
    said = [HumanMessage("Go.")]
    for page in range(12):
        said = [*agent.run(said), HumanMessage(f"Observation: {text(200, page)}")]
    assert agent.events.of("compaction")
    assert overall(tmp_path).baselines.user_typed < 0.02


@pytest.mark.parametrize(
    ("history", "outputs", "expected"),
    [
        ([50] * 8, [100, 300, 90, 250, 120, 280, 100, 260], ("steady", "tool_outputs", None)),
        ([10, 20, 40, 80, 160, 320, 640, 1280], [400] * 8, ("accelerating", "history", None)),
        ([900] * 8, [0, 0, 0, 6_000, 0, 0, 0, 0], ("step change", "tool_outputs", 5)),
        ([0] * 8, [0] * 8, ("steady", None, None)),
        ([50], [900], ("too few calls", "tool_outputs", None)),
    ],
)
def test_growth_is_labelled_with_the_category_behind_it(history, outputs, expected):
    sizes = zip(accumulate([100, *history]), accumulate([0, *outputs]), strict=True)
    calls = [
        CallSummary(
            step, "m", {"system": 500, "tools": 0, "history": h, "tool_outputs": o}, Usage(0, 0), False
        )
        for step, (h, o) in enumerate(sizes, 1)
    ]
    found = growth_of(calls)
    assert (found.label, found.driver, found.at_call) == expected


def test_sessions_share_a_label_only_if_most_have_it(tmp_path):
    def label():
        return overall(tmp_path).baselines.growth.label

    capturing(tmp_path, reading_script(6)).run(thread="steady")
    capturing(tmp_path, []).run(thread="short")
    assert label() == "steady"
    capturing(tmp_path, reads((0, 2), (2, 4), (4, 300), (300, 302)), tools=[read_file]).run(thread="jump")
    assert label() == "mixed"
