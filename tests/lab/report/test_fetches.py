"""A report counts recalls, repeats and refusals, and says when an agent thrashes."""

import json

from langchain_context_budget.lab.report import build_report
from langchain_context_budget.lab.report.figures import scope_of
from tests.support.agents import rig
from tests.support.captures import call
from tests.support.conversations import reading_script


def kinds(summary):
    return {finding.kind for finding in summary.findings}


def test_a_thread_that_reads_its_pages_again_after_compactions_is_thrashing():
    once = reading_script(10)
    # Some servers give every call the same id.
    again = [call("read", **reply.tool_calls[0]["args"]) for reply in once * 3]
    calm = build_report(rig(once).run()).overall
    stuck = build_report((agent := rig([*again, "Done."])).run()).overall
    assert calm.baselines.compactions and not calm.baselines.fetches.repeats
    assert stuck.baselines.fetches.repeats == len(agent.events.of("repeat")) > 10
    assert "thrashing" in kinds(stuck) - kinds(calm)


def test_an_agent_that_mostly_recalls_is_reported():
    recalls = [call("recall_context", f"r{n}", ref=str(3 + 2 * n)) for n in range(8)]
    found = build_report(rig([*reading_script(8), *recalls, "Done."]).run()).overall
    assert (found.baselines.fetches.recalls, "frequent_recall" in kinds(found)) == (8, True)


def test_an_event_log_gives_the_counts_and_the_findings(tmp_path):
    rig(reading_script(1), log_file=(log := tmp_path / "events.jsonl")).run()
    first = json.loads(log.read_text().splitlines()[0])
    shared = {
        key: first[key] for key in ("format", "time", "session_id", "trace_id", "step", "model", "node")
    }
    events = [
        *[{"operation": "recall", "kind": "ref", "matches": 1, "tokens": 90, "complete": True}] * 2,
        {"operation": "repeat", "kind": "recall", "tool": "recall_context", "times": 2, "tokens": 90},
        {"operation": "repeat", "kind": "reread", "tool": "read", "times": 2, "tokens": 90},
        {"operation": "thrashing", "repeats": 2},
        {"operation": "refusal", "error": "BudgetExceededError", "labels": {"tenant": "a"}},
    ]
    with log.open("a") as stream:
        stream.writelines(json.dumps(shared | event) + "\n" for event in events)
    found = build_report([log]).overall
    assert scope_of(found.baselines) == "2 calls, 2 recalls, 2 repeated reads, 1 refusal"
    assert {"thrashing", "refusal"} <= kinds(found)
