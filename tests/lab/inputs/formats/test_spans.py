import gc
import json
import time
import tracemalloc

import pytest

from langchain_context_budget import InputError, compare
from langchain_context_budget.lab.inputs import load_thread
from langchain_context_budget.lab.report import build_report
from langchain_context_budget.lab.report.tiles import tiles_of
from tests.support import saved_runs
from tests.support.saved_runs import (
    CACHED,
    TOOL,
    chat,
    counts,
    exported,
    genai_spans,
    langfuse,
    langsmith,
    left_out,
    otlp,
    page,
    sizes,
    span,
)

each_tracer = pytest.mark.parametrize("tracer", [langsmith, langfuse, otlp])


@each_tracer
def test_a_trace_gives_the_conversation_and_the_servers_counts(save, tracer):
    found = load_thread(file := save(tracer(4)), "t")
    assert (found.system[0].text, found.tools) == ("Be brief.", [TOOL])
    assert [message.text for message in found.messages[::2]] == ["Count t.", page(0), page(1), page(2)]
    assert [m.tool_calls[0]["args"] for m in found.messages[1::2]] == [{"page": n} for n in range(4)]
    [(session, _)] = build_report([file]).sessions
    assert [(c.tokens, c.usage.cache_read_tokens) for c in session.calls] == [(n, CACHED) for n in counts(4)]
    assert compare(file, policies="excerpts", windows="8k").calls == 4


@each_tracer
@pytest.mark.parametrize(
    "resave",
    [
        lambda saved: "\ufeff" + json.dumps(saved, indent=4).replace("\n", "\r\n"),
        lambda saved: json.dumps([saved], sort_keys=True, ensure_ascii=False) + "\n\n",
        lambda saved: f"{json.dumps(saved)}\n" * 2,
    ],
    ids=["notepad", "sorted in a list", "exported twice"],
)
def test_a_trace_that_was_saved_again_reads_the_same(save, tracer, resave):
    assert sizes(save(resave(tracer(3)))) == [counts(3)]


@each_tracer
def test_two_exports_that_overlap_count_each_call_once(save, tmp_path, tracer):
    save(tracer(3), "a.json"), save(tracer(5), "b.json")
    assert sizes(tmp_path) == [counts(3), counts(5)[3:]]
    assert "3 repeated records" in left_out(tmp_path)[0]


def test_replies_from_before_the_export_are_not_its_calls(save):
    assert sizes(save(exported(framework=genai_spans(5)[3:]))) == [counts(5)[3:]]


def test_a_patch_in_a_later_batch_completes_its_run_and_a_run_with_none_is_noted(save):
    batch = langsmith(3)
    file = save([{"post": batch["post"]}, {"patch": batch["patch"][:2]}])
    assert (sizes(file), left_out(file)) == ([counts(2)], ["Left out: 1 request that got no answer."])


@pytest.mark.parametrize(
    "usage",
    [
        {"usageDetails": {"input": 20, "cache_read_input_tokens": 50, "input_cache_creation_5m": 30}},
        {"usageDetails": {"input": 100, "input_cache_read": 50, "output": 9, "total": 109}},
        {"usage_details": {"input": 100, "prompt_details.cache_read": 50}},
        {"usageDetails": {}, "usage": {"input": 100, "output": 9, "unit": "TOKENS"}},
    ],
)
def test_langfuses_buckets_add_up_to_the_whole_input(save, usage):
    observation = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": "2030", **usage}
    assert sizes(save({"data": [observation]})) == [[100]]


def test_spans_without_content_give_totals_and_claim_no_more(save):
    file = save(exported(client=[span(f"s{n}", n, chat(count)) for n, count in enumerate(counts(5))]))
    found = build_report([file]).overall.baselines
    assert (found.input_per_call.total, found.growth.per_call) == (sum(counts(5)), 260)
    shown = {tile.title: tile for tile in tiles_of(found)}
    assert shown["By category"].detail == "unknown"
    assert shown["Tool definitions"].value == shown["Typed by the user"].value == "n/a"
    with pytest.raises(InputError, match="holds no messages"):
        compare(file)


def test_content_that_the_tracer_cut_short_still_gives_its_count(save):
    cut = span("cut", 9, chat(7_000) | {"gen_ai.input.messages": '[{"role": "user", "par'})
    file = save(exported(framework=[*genai_spans(2), cut]))
    assert sizes(file) == [counts(2), [7_000]]
    assert any("1 call with counts but no messages" in note for note in compare(file, windows="8k").notes)


@pytest.mark.parametrize("nested", [True, False])
def test_a_call_that_two_libraries_traced_counts_once(save, nested):
    client = [
        span(f"c{n}", n, chat(count), parentSpanId=f"t-{n}" if nested else None)
        for n, count in enumerate(counts(3))
    ]
    file = save(exported(client=client, framework=genai_spans(3)))
    assert sizes(file) == [counts(3)]
    assert len(load_thread(file).messages) == 6


def test_like_calls_in_parallel_and_a_call_under_a_tool_are_all_counted(save):
    tool = span("tool", 1, {"gen_ai.operation.name": "execute_tool"}, parentSpanId="a")
    spans = [
        span("a", 0, chat(500)),
        span("b", 0, chat(500)),
        tool,
        span("c", 2, chat(400), parentSpanId="tool"),
    ]
    assert sizes(save(exported(client=spans))) == [[500, 500, 400]]


def test_an_agents_sum_counts_only_where_its_calls_were_not_traced(save):
    agent = span("agent", 0, chat(sum(counts(2))) | {"gen_ai.operation.name": "invoke_agent"})
    assert sizes(file := save(exported(framework=[agent, *genai_spans(2)]))) == [counts(2)]
    assert "1 span with counts but not marked as a model call" in left_out(file)[0]
    assert sizes(save(exported(framework=[agent]))) == [[sum(counts(2))]]


def test_what_is_no_counted_call_is_noted_with_a_number(save):
    others = [
        span("e", 5, chat(800) | {"gen_ai.operation.name": "embeddings"}),
        span("f", 6, {"gen_ai.operation.name": "chat"}, status={"code": 2}),
        span("g", 7, {"gen_ai.operation.name": "chat"}),
    ]
    assert left_out(save(exported(framework=[*genai_spans(1), *others]))) == [
        "Left out: 1 call for embeddings.",
        "Left out: 1 request that got no answer.",
        "Left out: 1 model call with neither readable messages nor a count.",
    ]


def test_the_older_attributes_with_one_field_each_are_read(save):
    attributes = {
        "llm.request.type": "chat",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Count.",
        "gen_ai.completion.0.tool_calls.0.name": "read",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"page": 1}',
        "gen_ai.usage.prompt_tokens": 5,
        "gen_ai.usage.cache_read_input_tokens": 95,
    }
    task, reply = load_thread(save(exported(client=[span("s", 0, attributes)]))).messages
    assert (task.text, reply.tool_calls[0]["args"]) == ("Count.", {"page": 1})
    assert reply.usage_metadata["input_tokens"] == 100


def test_a_count_that_is_no_number_is_refused_without_its_value(save):
    with pytest.raises(InputError, match=r"saved\.jsonl.*gen_ai\.usage\.input_tokens") as raised:
        sizes(save(exported(client=[span("s", 0, chat("SECRET"))])))
    assert "SECRET" not in str(raised.value)


def many(tracer):
    return lambda size: [tracer(8, f"t{n}") for n in range(size // 8)]


def bare_spans(size):
    return exported(client=[span(f"s{n}", n, chat(500 + n)) for n in range(10 * size)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved",
    [*map(many, (langsmith, langfuse, otlp)), bare_spans, lambda size: saved_runs.claude_code(4 * size)],
    ids=["langsmith", "langfuse", "otlp", "otlp without content", "claude code"],
)
def test_ten_times_the_file_takes_about_ten_times_the_time_and_memory(save, saved):
    def cost(size):
        file = save(saved(size))
        # Or a collection would charge this run for all that earlier tests have left in the process.
        gc.freeze()
        tracemalloc.start()
        started = time.process_time()
        build_report([file]).to_dict()
        found = time.process_time() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        gc.unfreeze()
        return found

    cost(8)
    (seconds, peak), (more_seconds, higher_peak) = cost(24), cost(240)
    assert more_seconds < 16 * seconds and higher_peak < 12 * peak
