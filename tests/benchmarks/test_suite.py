import random

import pytest

from benchmarks.suite import TASKS, debug

each_task = pytest.mark.parametrize("make", TASKS)


def marks_of(make, seed=0, alter=lambda call: [call]):
    """Plays the solution against the tools, making the calls that `alter` gives for each of its own."""
    task = make(random.Random(seed))
    tools, solution = {tool.__name__: tool for tool in task.tools}, task.solve(task.turns[0])
    move, said = next(solution), []
    for turn in [*task.turns[1:], None]:
        while not isinstance(move, str):
            results = [tools[call["name"]](**call["args"]) for call in alter(move)]
            move = solution.send(results[0] if results else "")
        said.append(move)
        move = turn and solution.send(turn)
    return task.check(said)


@each_task
@pytest.mark.parametrize("seed", range(4))
def test_a_task_can_be_won_from_what_its_tools_show(make, seed):
    won, of = marks_of(make, seed)
    assert won == of > 0


@each_task
def test_doing_nothing_wins_under_half_of_the_marks(make):
    won, of = make(random.Random(0)).check([])
    assert won < of / 2


def changed(argument, change):
    return lambda name, args: [(name, {**args, argument: change(args[argument])})]


@pytest.mark.parametrize(
    ("task", "tool", "mistake"),
    [
        ("contracts", "submit", changed("rows", lambda rows: rows[1:])),
        ("contracts", "submit", changed("rows", lambda rows: [{**row, "notice_days": 45} for row in rows])),
        ("ledger", "submit", changed("outstanding", lambda owed: {**owed, "INV-1": 5})),
        ("migrate", "edit_file", changed("new", lambda new: new.replace(", idempotency_key=order.id", ""))),
        ("event", "bestelle", changed("datum", lambda _: "2027-06-12")),
        ("debug", "edit_file", lambda name, args: [] if "sched" in args["path"] else [(name, args)]),
        ("debug", "submit", changed("faults", lambda faults: {**faults, "vendor/copy.py": "copy"})),
        ("support", "refund_item", changed("method", lambda _: "original")),
        ("support", "refund_item", lambda name, args: [(name, args)] * 2),
        ("support", "get_order", lambda name, args: [(name, args), ("cancel_order", args)]),
        ("support", "change_address", changed("line1", lambda _: "7 Mill Street")),
        ("oncall", "submit_handover", changed("jobs", lambda jobs: [*jobs, "rotate-logs"])),
        ("oncall", "submit_handover", changed("incidents", lambda owners: dict.fromkeys(owners, "Chen"))),
    ],
)
def test_wrong_work_loses_marks(task, tool, mistake):
    def alter(call):
        calls = mistake(tool, call["args"]) if call["name"] == tool else [(call["name"], call["args"])]
        return [{"name": name, "args": args} for name, args in calls]

    won, of = marks_of(next(make for make in TASKS if make.__name__ == task), alter=alter)
    assert won < of


def test_the_tests_of_the_debugging_task_cannot_be_edited():
    tools = {tool.__name__: tool for tool in debug(random.Random(0)).tools}
    assert "read-only" in tools["edit_file"]("tests.py", "unittest.main(verbosity=2)", "")
    assert "FAILED" in tools["run_tests"]()


@pytest.mark.parametrize("seed", range(6))
def test_each_fault_of_the_debugging_task_fails_a_test(seed):
    assert debug(random.Random(seed)).check([]) == (0, 16)
