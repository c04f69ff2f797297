import random

import pytest
from langchain_core.messages import AIMessage

from benchmarks.bill import Bill
from benchmarks.closed_loop import DEFAULT, MOST_CALLS, NO_LIMIT, SUMMARISER, Solver, play
from benchmarks.scripted import SIDE, ScriptedModel
from benchmarks.suite import TASKS, contracts, ledger
from benchmarks.tasks import main


def scripted_run(make, subject, window=10_000):
    task = make(random.Random(0))
    return play(task, Solver(task=task), subject, window, 1_000)


@pytest.mark.slow
@pytest.mark.parametrize("make", TASKS)
@pytest.mark.parametrize("subject", [DEFAULT, "excerpts", SUMMARISER])
def test_every_task_outgrows_the_window_and_is_still_solved(make, subject):
    # By the scripted model's four characters a token, the German task would just fit in 10,000.
    run = scripted_run(make, subject, window=8_000)
    assert (run.error, run.solved) == (None, True)
    assert run.compactions > 0


def test_a_run_holds_the_events_and_is_billed_for_every_call():
    run = scripted_run(contracts, "summarize")
    used = [event for event in run.events if event.operation == "usage"]
    assert run.solved
    assert run.bill.side_calls == sum(event.purpose != "reply" for event in used) > 0
    assert run.bill.sent == sum(event.input_tokens for event in used)
    assert run.bill.largest <= 9_000 < scripted_run(contracts, NO_LIMIT).bill.largest


class Looping(ScriptedModel):
    def reply(self, messages):
        return AIMessage("", tool_calls=[{"name": "submit", "args": {}, "id": f"call_{len(messages)}"}])


def test_an_agent_that_never_ends_is_stopped_and_has_not_solved_its_task():
    run = play(ledger(random.Random(0)), Looping(), NO_LIMIT, 10_000, 1_000)
    assert (run.solved, run.bill.calls, run.tool_calls["submit"]) == (False, MOST_CALLS, MOST_CALLS)
    assert "TimeoutError" in run.error


class Flat(ScriptedModel):
    def reply(self, messages):
        return AIMessage("Yes.")

    def count(self, messages, tools=()):
        return 1_000 * len(messages)


def test_a_shared_prefix_is_billed_as_a_cache_read():
    bill, first, second = Bill(), "a" * 40_000, "b" * 40_000
    Flat().invoke([first], {"callbacks": [bill]})
    assert bill.cost == pytest.approx(1_250 + 5_000)
    Flat().invoke([first, second], {"callbacks": [bill], "tags": [SIDE]})
    assert bill.cost == pytest.approx(6_250 + 100 + 1_250 + 5_000, rel=0.001)
    assert (bill.calls, bill.side_calls) == (1, 1)


def test_the_command_runs_a_hosted_model_and_bills_its_counts(serve, monkeypatch, capsys):
    def respond(request):
        message = {"role": "assistant", "content": "I give up."}
        usage = {"prompt_tokens": 800, "completion_tokens": 10, "total_tokens": 810}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}

    server = serve({"/v1/chat/completions": respond})
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    main(["--model", "openai:small", "--tasks", "ledger", "--count", "context_meter"])
    totals = [line.split()[-8:] for line in capsys.readouterr().out.splitlines() if line.startswith("all")]
    assert totals == [["0/1", "0/11", "1,050", "1", "0", "0", "800", metered] for metered in "100"]
