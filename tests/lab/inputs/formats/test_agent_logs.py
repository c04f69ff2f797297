"""Every call that a coding agent's log records is counted once, at the server's size."""

import pytest

from langchain_context_budget import InputError, compare
from langchain_context_budget.lab.inputs import load_conversations, load_thread
from langchain_context_budget.lab.report import build_report
from tests.support.saved_runs import ClaudeLog, claude_code, counts, left_out, page, sizes


def replayed(file):
    return compare(file, policies="excerpts", windows="20k")


@pytest.mark.parametrize("change", [10_000, -900], ids=["tools loaded", "results cleared"])
def test_a_count_that_jumps_or_falls_is_still_the_figure(save, change):
    recorded = [count + change * (n >= 6) for n, count in enumerate(counts(10))]
    (log := ClaudeLog()).user("Count.")
    for n, count in enumerate(recorded):
        log.read(n, count)
    [(session, summary)] = build_report([save(log)]).sessions
    assert [call.tokens for call in session.calls] == recorded
    assert [call.contents.tokens.sum() for call in session.calls] == pytest.approx(recorded)
    assert sum(summary.baselines.composition.sources.values()) == pytest.approx(sum(recorded), abs=2)
    assert {call.usage.output_tokens for call in session.calls} == {9}


def test_the_order_of_two_records_in_the_file_does_not_matter(save):
    expected = load_thread(save(log := claude_code(3))).messages
    for n in range(len(log) - 1):
        swapped = [*log[:n], log[n + 1], log[n], *log[n + 2 :]]
        assert load_thread(save(swapped)).messages == expected


def test_a_retry_and_a_shell_command_fork_the_chain_but_rewind_nothing(save):
    task = (log := ClaudeLog()).user("Count.")
    error = log.add("system", subtype="api_error")
    first = log.reply(500, parent=task)
    log.user("Again.", error)
    log.reply(520)
    log.user("<bash-input>ls</bash-input>", first)
    log.user("<bash-stdout>a.txt</bash-stdout>")
    log.user("Once more.")
    log.reply(560)
    assert sizes(file := save(log)) == [[500, 520, 560]]
    assert left_out(file) == ["Left out: 1 request that got no answer."]


def test_a_rewound_branch_is_paid_for_but_not_in_the_history(save):
    (log := ClaudeLog()).user("Count.")
    fork = log.reply(500)
    log.user("The pears.")
    log.read(0, 520)
    log.reply(780)
    log.user("The plums.", fork)
    log.reply(521)
    assert sizes(file := save(log)) == [[500, 521], [520, 780]]
    assert [m.text for m in load_thread(file).messages] == ["Count.", "Done.", "The plums.", "Done."]
    assert "Left out: 2 calls with counts but no messages, which `report` includes." in replayed(file).notes


def test_a_subagents_log_may_open_with_a_reply(save):
    (log := ClaudeLog()).read(0, 500)
    log.reply(760)
    assert sizes(file := save(log)) == [[500, 760]]
    assert "Left out: 1 call whose prompt was not saved." in replayed(file).notes


def test_subagents_that_ran_side_by_side_in_one_file_are_told_apart(save):
    log = ClaudeLog()
    one, other = log.user("Pears.", None), log.user("Plums.", None)
    one, other = log.read(0, 500, one), log.read(1, 600, other)
    log.reply(760, parent=one), log.reply(860, parent=other)
    assert sizes(save(log)) == [[500, 760], [600, 860]]


def test_replies_that_a_compaction_kept_are_history_and_not_calls(save):
    log = claude_code(3)
    log.compact(preservedMessages={"uuids": [record["uuid"] for record in log[-3:]]})
    log.reply(800)
    assert (sizes(file := save(log)), replayed(file).calls) == ([counts(3), [800]], 4)
    assert load_conversations(file)[1].messages[2].text == page(2)


def test_a_folder_counts_a_resumed_session_once_and_passes_over_other_files(save, tmp_path):
    save(claude_code(2), "a.jsonl"), save(claude_code(3), "b.jsonl")
    index = save({"version": 1, "entries": []}, "index.json")
    assert sizes(tmp_path) == [counts(2), counts(3)[2:]]
    assert sorted((note[:26] for note in left_out(tmp_path)), reverse=True) == [
        "Left out: 2 repeated recor",
        "Left out: 1 file in no for",
    ]
    with pytest.raises(InputError, match="none of the formats"):
        build_report([tmp_path, index])


def test_reading_again_what_a_compaction_took_is_thrashing(save):
    log = claude_code(2)
    assert not build_report([save(log)]).overall.baselines.fetches.repeats
    for _ in range(2):
        log.compact()
        log.read(0, 500), log.read(1, 760), log.read(1, 1_020)
    found = build_report([save(log)]).overall
    assert found.baselines.fetches.repeats == 4
    assert "4 times in 8 calls" in next(f.text for f in found.findings if f.kind == "thrashing")


@pytest.mark.parametrize(
    "metrics",
    [
        {"tokens": {"prompt": 100, "completion": 9, "cached": 900}},
        {"inputTokens": 1_000, "outputTokens": 9, "cacheReadTokens": 900, "cacheWriteTokens": 0},
    ],
    ids=["extension", "sdk"],
)
def test_clines_counts_are_read(save, metrics):
    reply = {"role": "assistant", "content": "Done.", "metrics": metrics, "modelInfo": {"modelId": "m"}}
    [(session, _)] = build_report([save([{"role": "user", "content": "Count."}, reply])]).sessions
    assert [(call.tokens, call.usage.cache_read_tokens, call.model) for call in session.calls] == [
        (1_000, 900, "m")
    ]


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def token_count(count):
    info = {"last_token_usage": {"input_tokens": count}, "total_token_usage": {"input_tokens": 2 * count}}
    return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def usage_record(count):
    return {
        "type": "token_usage_record",
        "payload": {"response_id": f"r{count}", "usage": {"input_tokens": count}},
    }


@pytest.mark.parametrize(
    "written",
    [
        lambda items, count: [token_count(count), *items],
        lambda items, count: [*items, token_count(count), token_count(count)],
        lambda items, count: [*items, usage_record(count), token_count(count)],
    ],
    ids=["count first", "count twice", "record and count"],
)
def test_a_codex_reply_of_many_items_is_one_call_wherever_its_count_stands(save, written):
    log = [item("message", role="user", content="Count.")]
    for n, count in enumerate(counts(3)):
        items = [item("message", role="assistant", content=said) for said in ("First.", "Second.")]
        for key in (f"a{n}", f"b{n}"):
            items += [item("function_call", call_id=key, name="read", arguments="{}")]
            items += [item("function_call_output", call_id=key, output=page(n))]
        log += written([item("web_search_call"), *items], count)
    log += [item("message", role="user", content="More."), item("message", role="assistant", content="I wi")]
    assert sizes(file := save(log)) == [counts(3)]
    assert [note[:29] for note in left_out(file)] == [
        "Left out: 3 items that only t",
        "Left out: 1 assistant message",
    ]


def test_pi_counts_what_was_paid_for_and_replays_each_call_once(save):
    log = [{"type": "session", "version": 3, "id": "s"}]

    def add(parent=None, **fields):
        parent = parent or (log[-1]["id"] if log[1:] else None)
        log.append({"type": "message", "id": f"e{len(log)}", "parentId": parent, **fields})

    def turn(count, parent=None, stop="stop"):
        add(parent, message={"role": "user", "content": page(len(log))})
        content = [{"type": "text", "text": "Done."}]
        add(message={"role": "assistant", "content": content, "stopReason": stop, "usage": {"input": count}})

    turn(500), turn(700), turn(701, parent="e2"), turn(0, stop="error"), turn(900, stop="aborted")
    add(type="compaction", summary="Counted.", firstKeptEntryId="e5", usage={"input": 950})
    turn(600)
    assert sizes(file := save(log)) == [[500, 701], [600], [700, 900, 950]]
    assert (left_out(file), replayed(file).calls) == (["Left out: 1 request that got no answer."], 3)


def test_swe_agents_sum_is_shared_out_and_its_demonstration_is_no_call(save):
    turns = [{"role": role, "content": page(n)} for n in range(3) for role in ("user", "assistant")]
    history = [*({**one, "is_demo": True} for one in turns[:2]), *turns[2:]]
    info = {"model_stats": {"tokens_sent": 4_321, "api_calls": 2}}
    [[first, second]] = sizes(save({"trajectory": [], "history": history, "info": info}))
    assert first + second == 4_321 and first < second


def test_a_whole_response_is_one_reply(save):
    output = [
        {"type": "reasoning"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Reading."}]},
        {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"},
    ]
    response = {"object": "response", "output": output, "usage": {"input_tokens": 70}}
    _, reply = load_thread(
        file := save({"messages": [{"role": "user", "content": "Count."}, response]})
    ).messages
    assert (reply.text, reply.tool_calls[0]["id"], sizes(file)) == ("Reading.", "c", [[70]])


def test_calls_without_ids_pair_by_position_though_their_results_have_ids(save):
    calls = [{"role": "assistant", "tool_calls": [{"name": "read", "args": {"page": n}}]} for n in range(2)]
    results = [{"role": "tool", "tool_call_id": f"x{n}", "content": {"pears": n}} for n in range(2)]
    _, *replies, first, second = load_thread(
        save([{"role": "user", "content": "Count."}, *calls, *results])
    ).messages
    assert [reply.tool_calls[0]["id"] for reply in replies] == [first.tool_call_id, second.tool_call_id]
    assert second.text == '{"pears": 1}'
