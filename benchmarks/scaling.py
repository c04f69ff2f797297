"""The middleware's CPU time as histories and results grow, beside LangChain's own tools.

uv run python benchmarks/scaling.py [--tiny]
"""

import argparse
import json
import time
from statistics import mean, median

from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage

from benchmarks.workload import BUFFER, LINES, WINDOW, Thread, history, page, step, timed, timed_budget


class Summarizing(SummarizationMiddleware):
    def __init__(self):
        super().__init__(FakeListChatModel(responses=["Notes."]), trigger=("tokens", WINDOW - BUFFER))
        self.seconds = []

    def before_model(self, state, runtime):
        start = time.process_time()
        update = super().before_model(state, runtime)
        self.seconds.append(time.process_time() - start)
        return update


def row(label, seconds, trim=None):
    ratio = f"{seconds / trim:8.3f} x trim_messages" if trim else ""
    print(f"  {label:56}{1_000 * seconds:10.2f} ms {ratio}", flush=True)


def first_call(messages):
    return timed_budget(messages, 1)[0].seconds[0]


def on_history(size, lines, calls):
    print(f"{size:,} messages, results of {lines} lines")
    timing, compacting, quiet = timed_budget(history(size, lines), calls, lines)
    row("trim_messages", trim := median(timing.trim_seconds))
    row("ours, a call that does not compact", median(quiet), trim)
    row("ours, the first call", median(first_call(history(size, lines)) for _ in range(3)), trim)
    if compacting[1:]:
        row("ours, a later compaction", median(compacting[1:]), trim)
    label = f"ours, mean of {calls} calls with {len(compacting)} compactions"
    row(label, mean(timing.seconds), mean(timing.trim_seconds))
    sizes = [
        len(json.dumps(m.response_metadata.get("context_budget")))
        for m in timing.stored[size:]
        if m.type == "ai"
    ]
    print(f"  bytes stored on a reply: {median(sizes):,.0f} as a rule, and at most {max(sizes):,}")


def langchains(size):
    editing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=WINDOW - BUFFER)])
    row("ContextEditingMiddleware", median(timed(editing, history(size), 3).seconds))
    first, *later = timed(Summarizing(), history(size), 40).seconds
    row("SummarizationMiddleware, the first call", first)
    row("SummarizationMiddleware, once it has erased the history", median(later))


def lookups(size, window):
    print(f"{size:,} messages in a window of {window:,}")
    thread, stored, seconds = Thread(window), history(size), []
    thread.turn(stored)
    for result in stored[2 : size // 6 : size // 250 * 2]:
        if "lookup" in thread.turn([HumanMessage(f"What did the log say about {result.text.split()[0]}?")]):
            seconds.append(thread.stopwatch.seconds[-1])
    row(f"a lookup, median of {len(seconds)}", median(seconds))


def large_results(megabytes):
    print("One large result")
    megabyte = page(17_000)[: 10**6]
    for size in megabytes:
        row(f"{size} MB", median(first_call(history(20) + step(page(1) + megabyte * size)) for _ in range(3)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    tiny = parser.parse_args().tiny
    # Imports and lazy set-up are paid once a process, not once a thread.
    first_call(history(500))
    for size, calls in [(400, 5)] if tiny else [(500, 60), (5_000, 300), (50_000, 60)]:
        on_history(size, LINES, calls)
        if size <= 5_000:
            langchains(size)
    for lines in [] if tiny else [3, 60]:
        on_history(5_000, lines, 300)
    lookups(*((1_000, 16_000) if tiny else (5_000, 128_000)))
    large_results([1] if tiny else [1, 10, 100])


if __name__ == "__main__":
    main()
