"""Work is counted in lines of our code that run, which unlike time is the same on every run."""

import json
import sys
from itertools import count
from pathlib import Path

import pytest
from langchain_core.messages import messages_to_dict

import langchain_context_budget
from langchain_context_budget.lab.report import build_report
from langchain_context_budget.lab.report.page import for_browser
from tests.support.agents import rig
from tests.support.conversations import reading_script

PACKAGE = str(Path(langchain_context_budget.__file__).parent)
CALLS_A_TRACE = 5
# Numbers of one length make every text unlike the others, and as large.
_serial = count(10**6)


def said(role):
    return {"role": role, "content": f"Line {next(_serial)} of the ledger."}


def claude_code(calls):
    for n in range(2 * calls):
        usage = {"id": f"m{n}", "usage": {"input_tokens": 5_000 + 12 * n, "output_tokens": 9}}
        message = said("assistant") | usage if n % 2 else said("user")
        yield {"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "message": message}


def cline(calls):
    for n in range(calls):
        yield {"role": "user", "content": f"[read_file for 'a.py'] Result: {next(_serial)}"}
        yield said("assistant") | {"metrics": {"tokens": {"prompt": 5_000 + 24 * n, "completion": 9}}}


def traced(calls):
    for trace in range(calls // CALLS_A_TRACE):
        messages = []
        for _ in range(CALLS_A_TRACE):
            messages = [*messages, said("user"), said("assistant")]
            yield f"t{trace}", str(next(_serial)), messages[:-1], messages[-1]


def langsmith(calls):
    for trace, key, sent, reply in traced(calls):
        outputs = {"choices": [{"message": reply}], "usage": {"prompt_tokens": 12 * len(sent)}}
        ids = {"id": key, "trace_id": trace, "start_time": key}
        yield ids | {"run_type": "llm", "inputs": {"messages": sent}, "outputs": outputs}


def langfuse(calls):
    for trace, key, sent, reply in traced(calls):
        ids = {"id": key, "traceId": trace, "startTime": key, "type": "GENERATION"}
        yield ids | {"input": sent, "output": reply, "usageDetails": {"input": 12 * len(sent)}}


def otlp(calls):
    for trace, key, sent, reply in traced(calls):
        told = {
            "operation.name": "chat",
            "input.messages": json.dumps(sent),
            "output.messages": json.dumps([reply]),
        }
        attributes = [{"key": f"gen_ai.{name}", "value": {"stringValue": one}} for name, one in told.items()]
        span = {"spanId": key, "traceId": trace, "startTimeUnixNano": key, "attributes": attributes}
        yield {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def thread_that_never_compacts(calls):
    script = reading_script(calls - 1, words=5)
    return messages_to_dict(rig(script, window=1_000_000).run(f"Find invoice {next(_serial)}."))


def lines_run_and_page_size(file, calls):
    lines = count()

    def on_line(*_):
        next(lines)
        return on_line

    tracer = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        page = for_browser(report := build_report(file))
    finally:
        sys.settrace(tracer)
    assert report.overall.baselines.calls == calls
    return next(lines), len(page)


@pytest.mark.parametrize(
    "records", [claude_code, cline, langsmith, langfuse, otlp, thread_that_never_compacts]
)
def test_a_reports_work_and_its_page_grow_in_step_with_the_file(records, tmp_path):
    def measured(calls):
        (file := tmp_path / "saved.jsonl").write_text("\n".join(map(json.dumps, records(calls))))
        # The second reading is counted, since what the first finds cached depends on the tests before it.
        build_report(file)
        return lines_run_and_page_size(file, calls)

    for small, medium, large in zip(*map(measured, (30, 60, 120)), strict=True):
        # Differences leave out the fixed cost. Twice the added calls may add twice the work.
        assert large - medium < 2.1 * (medium - small)
