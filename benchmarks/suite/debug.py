"""Debugging: modules of the standard library, each with a fault put in, and tests that really run.

The model's edits are run on this machine: in a temporary folder, with a timeout and an empty environment.
"""

import ast
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.suite.task import Task, call, marks, replace_once

PAGE_LINES, TIMEOUT_SECONDS = 140, 20
# The right text and the wrong. A seed picks one for each module.
FAULTS = {
    "colorsys": [("q = v*(1.0 - s*f)", "q = v*(1.0 - f)"), ("m1 = 2.0*l - m2", "m1 = l - m2")],
    "copy": [("append(deepcopy(a, memo))", "append(a)"), ("] = deepcopy(value, memo)", "] = copy(value)")],
    "fnmatch": [("stuff = '^' + stuff[1:]", "stuff = '^' + stuff[2:]")],
    "graphlib": [
        ("successor_info.npredecessors -= 1", "successor_info.npredecessors = 0"),
        ("npredecessors += len(predecessors)", "npredecessors = len(predecessors)"),
    ],
    "queue": [
        ("return self.queue.pop()", "return self.queue.pop(0)"),
        ("heappush(self.queue, item)", "self.queue.insert(0, item)"),
    ],
    "reprlib": [
        ("(self.maxstring-3)//2", "(self.maxstring-3)//3"),
        ("if n > self.maxdict:", "if n >= self.maxdict:"),
    ],
    "sched": [
        ("time = self.timefunc() + delay", "time = self.timefunc() - delay"),
        ("self._queue.remove(event)", "self._queue.pop()"),
    ],
    "shlex": [
        ("lex.whitespace_split = True", "lex.whitespace_split = comments"),
        ("join(quote(arg) for arg in split_command)", "join(str(arg) for arg in split_command)"),
    ],
}
TESTS = """import unittest

from vendor import colorsys, copy, fnmatch, graphlib, queue, reprlib, sched, shlex


class Vendor(unittest.TestCase):
    def test_colorsys(self):
        for colour in [(0.2, 0.6, 0.4), (0.8, 0.5, 0.3), (0.5, 0.7, 0.2)]:
            by_hsv = colorsys.hsv_to_rgb(*colorsys.rgb_to_hsv(*colour))
            by_hls = colorsys.hls_to_rgb(*colorsys.rgb_to_hls(*colour))
            self.assertEqual([round(part, 6) for part in by_hsv + by_hls], [*colour, *colour])

    def test_copy(self):
        order = {"lines": [{"tags": ["gift"]}]}
        copy.deepcopy(order)["lines"][0]["tags"].append("urgent")
        self.assertEqual(order, {"lines": [{"tags": ["gift"]}]})

    def test_fnmatch(self):
        names = ["a1.log", "b2.log", "c3.log", "c.log"]
        self.assertEqual(fnmatch.filter(names, "[!ab]?.log"), ["c3.log"])

    def test_graphlib(self):
        steps = graphlib.TopologicalSorter()
        steps.add("ship", "lint")
        steps.add("ship", "test")
        steps.add("test", "build")
        steps.add("build", "fetch")
        self.assertEqual([*steps.static_order()], ["lint", "fetch", "build", "test", "ship"])

    def test_queue(self):
        taken = []
        for jobs in (queue.Queue(), queue.LifoQueue(), queue.PriorityQueue()):
            for job in (2, 1, 3):
                jobs.put(job)
            taken.append([jobs.get_nowait() for _ in range(3)])
        self.assertEqual(taken, [[2, 1, 3], [3, 1, 2], [1, 2, 3]])

    def test_reprlib(self):
        shown = reprlib.repr({1: "abcdefghijklmnopqrstuvwxyz" * 2, 2: 0, 3: 0, 4: 0})
        self.assertEqual(shown, "{1: 'abcdefghijkl...nopqrstuvwxyz', 2: 0, 3: 0, 4: 0}")

    def test_sched(self):
        waits, ran = [100], []
        timer = sched.scheduler(lambda: sum(waits), waits.append)
        events = [timer.enter(delay, 1, ran.append, (delay,)) for delay in (5, 10, 20, 40)]
        timer.cancel(events[1])
        timer.run()
        self.assertEqual((ran, sum(waits)), ([5, 20, 40], 140))

    def test_shlex(self):
        command = ["grep", "-r", "two words", "src/app.py"]
        self.assertEqual(shlex.split(shlex.join(command)), command)


unittest.main(verbosity=2)
"""


def original(module):
    return Path(sysconfig.get_path("stdlib"), f"{module}.py").read_text("utf-8")


def function_at(source, line):
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return next(node.name for node in functions if node.lineno <= line <= node.end_lineno)


def run(files):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vendor").mkdir()
        for path, text in files.items():
            Path(folder, path).write_text(text, "utf-8")
        command = [sys.executable, "-S", "-X", "utf8", "tests.py"]
        try:
            done = subprocess.run(
                command, cwd=folder, env={}, input=b"", capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"Error: the tests did not end within {TIMEOUT_SECONDS} seconds."
        return (done.stdout + done.stderr).decode(errors="replace").replace(folder, ".")


def debug(rng):
    files, wanted, got = {"tests.py": TESTS}, {}, {}
    for module, faults in FAULTS.items():
        source, path = original(module), f"vendor/{module}.py"
        # The library's text differs a little between versions of Python.
        right, wrong = rng.choice([fault for fault in faults if source.count(fault[0]) == 1])
        files[path] = source.replace(right, wrong)
        wanted[path] = function_at(source, source[: source.index(right)].count("\n") + 1)

    def run_tests() -> str:
        """Run tests.py."""
        return run(files)

    def read_file(path: str, start_line: int = 1) -> str:
        """Read up to 140 lines of a file."""
        if path not in files:
            return f"Error: no such file. There are: {', '.join(files)}."
        lines, start = files[path].splitlines(), max(start_line, 1)
        end = min(start + PAGE_LINES - 1, len(lines))
        return "\n".join([f"{path}, lines {start}-{end} of {len(lines)}", *lines[start - 1 : end]])

    def edit_file(path: str, old: str, new: str) -> str:
        """Replace text that occurs exactly once in a file."""
        return "Error: tests.py is read-only." if path == "tests.py" else replace_once(files, path, old, new)

    def submit(faults: dict[str, str]) -> str:
        """Submit the report: for each file's path, the name of the function that held its fault."""
        got.clear()
        got.update({path: name.removesuffix("()").rpartition(".")[2] for path, name in faults.items()})
        return "Received."

    def check(_):
        passed = re.findall(r"^test_\w+ .* ok$", run(files), re.MULTILINE)
        won, of = marks(wanted, got)
        return won + len(passed), of + len(FAULTS)

    ask = (
        "A bad merge left one faulty line in each module under vendor/, and tests.py fails. Repair those "
        "lines until every test passes, and then submit which function held the fault in each file."
    )
    return Task("You are a coding agent.", [ask], [run_tests, read_file, edit_file, submit], check, solve)


def solve(_):
    """It knows what the library's text should be, and reads each module until a line differs."""
    failing = re.findall(r"^(?:FAIL|ERROR): test_(\w+)", (yield call("run_tests")), re.MULTILINE)
    yield call("read_file", path="tests.py")
    faults = {}
    for module in failing:
        path, right, seen = f"vendor/{module}.py", original(module).splitlines(), []
        while seen == right[: len(seen)]:
            seen += (yield call("read_file", path=path, start_line=len(seen) + 1)).split("\n")[1:]
        at = next(n for n, line in enumerate(seen) if line != right[n])
        old, new = ("\n".join(lines[at - 1 : at + 1]) for lines in (seen, right))
        yield call("edit_file", path=path, old=old, new=new)
        faults[path] = function_at(original(module), at + 1)
        if len(faults) % 4 == 0:
            yield call("run_tests")
    yield call("submit", faults=faults)
    yield "Repaired."
