"""What the middleware costs in CPU time, and how long one thread's compaction holds up the others.

    uv run python benchmarks/speed.py [--against REVISION]

With --against, that git revision of the package is measured too. Each side runs the same workload in
processes of its own, by turns, so that both meet the same machine. Figures are medians, in milliseconds.
The rise is in elapsed time and needs an idle machine. By the CPU clock it is steadier, but misses waiting.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage

import langchain_context_budget
from benchmarks.workload import BUFFER, WINDOW, Reader, Thread, calling, history, reading, steps, timed_budget
from langchain_context_budget import ContextBudgetMiddleware

ROOT = Path(__file__).resolve().parents[1]
MODEL_SECONDS = 0.05


class Size(NamedTuple):
    messages: int
    large_window: int
    concurrent_runs: int
    samples: int


FULL, TINY = Size(5_000, 128_000, 50, 3), Size(400, 16_000, 3, 1)


class RemoteReader(Reader):
    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(MODEL_SECONDS)
        return self._generate(messages, stop, run_manager, **kwargs)


class ShortLoop(RemoteReader):
    """Reads three pages and answers. Fifty such runs last long enough to meet the whole of a compaction."""

    def reply(self, messages):
        return calling() if sum(message.type == "tool" for message in messages) < 3 else AIMessage("Done.")


def turns_of_work(size):
    """Each fills about a fifteenth of the large window, so a compaction is due well before they end."""
    for _ in range(60):
        yield steps(size.large_window // 3_200)
    raise RuntimeError("The thread grew by several windows and never compacted.")


def cpu_times(size):
    first = [timed_budget(history(size.messages), 1)[0].seconds[0] for _ in range(size.samples)]
    _, _, ordinary = timed_budget(history(size.messages), 15 * size.samples)
    thread, compactions = Thread(size.large_window), []
    thread.turn(history(size.messages))
    for _ in range(size.samples):
        next(new for new in turns_of_work(size) if "compaction" in thread.turn(new))
        compactions.append(thread.stopwatch.seconds[-1])
    return {
        f"CPU of a compaction in a window of {size.large_window:,}": median(compactions),
        # Shows work that has only moved from the compaction to the calls before it.
        "CPU of all calls from one of those to the next": sum(thread.stopwatch.seconds[1:]) / size.samples,
        f"CPU of a first call on {size.messages:,} messages": median(first),
        "CPU of an ordinary call after it": median(ordinary),
    }


async def median_of_runs(agent, number):
    """Seconds by the wall clock, and by this process's CPU clock."""

    def clocks():
        return np.array([time.perf_counter(), time.process_time()])

    async def short_run(start):
        await agent.ainvoke({"messages": history(0)})
        return clocks() - start

    return np.median(await asyncio.gather(*map(short_run, [clocks()] * number)), axis=0)


async def delays(size):
    events, medians, messages = [], [], []
    budget = ContextBudgetMiddleware(window=WINDOW, response_buffer=BUFFER)
    others = partial(
        median_of_runs, create_agent(ShortLoop(), [reading()], middleware=[budget]), size.concurrent_runs
    )

    @wrap_model_call
    async def beside_others(request, handler):
        """Starts the other runs just as the long thread enters our middleware, so that they overlap."""
        response, seconds = await asyncio.gather(handler(request), others())
        medians.append(seconds)
        return response

    large = ContextBudgetMiddleware(window=size.large_window, response_buffer=BUFFER, on_event=events.append)
    agent = create_agent(RemoteReader(), [reading()], middleware=[beside_others, large])

    async def compacts(new):
        events.clear()
        messages[:] = (await agent.ainvoke({"messages": [*messages, *new]}))["messages"]
        return any(event.operation == "compaction" for event in events)

    await compacts(history(size.messages))
    before = await others()
    for new in turns_of_work(size):
        if await compacts(new):
            break
    alone = (before + await others()) / 2
    rise = medians[-1] - alone
    return {
        f"Median of {size.concurrent_runs} concurrent async runs": alone[0],
        "Its rise while one thread compacts": rise[0],
        "The same by the process's CPU clock": rise[1],
    }


def measure(size):
    # Imports and lazy set-up are paid once a process, not once a thread.
    timed_budget(history(400), 2)
    return cpu_times(size) | asyncio.run(delays(size))


def measure_in_subprocess(tree, tiny):
    command = [sys.executable, __file__, "--worker", *["--tiny"] * tiny]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tree), str(ROOT)])}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    package, figures = json.loads(done.stdout)
    if not Path(package).is_relative_to(tree):
        raise SystemExit(f"Python imported {package}, and not the package in {tree}.")
    return figures


def unpack(revision, folder):
    archive = folder / "package.zip"
    command = ["git", "archive", "--output", archive, revision, langchain_context_budget.__name__]
    if subprocess.run(command, cwd=ROOT, check=False).returncode:
        raise SystemExit(f"git cannot export {revision}. In a shallow clone, run `git fetch --unshallow`.")
    shutil.unpack_archive(archive, folder)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", metavar="REVISION")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each side")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.worker:
        print(json.dumps([langchain_context_budget.__file__, measure(TINY if args.tiny else FULL)]))
        return
    with tempfile.TemporaryDirectory() as folder:
        trees = [ROOT, unpack(args.against, Path(folder))] if args.against else [ROOT]
        rounds = [[measure_in_subprocess(tree, args.tiny) for tree in trees] for _ in range(args.rounds)]
    print(
        f"{'Milliseconds':50}{'this tree':>12}" + (f"{args.against:>12}{'ratio':>8}" if args.against else "")
    )
    for label in rounds[0][0]:
        ours, *theirs = (1_000 * median(one[label] for one in side) for side in zip(*rounds, strict=True))
        print(f"{label:50}{ours:12.1f}" + "".join(f"{other:12.1f}{ours / other:8.2f}" for other in theirs))


if __name__ == "__main__":
    main()
