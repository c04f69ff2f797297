"""Checkpoint size, memory, event-loop stalls and start-up time: uv run python benchmarks/footprint.py

Name any of checkpoints, long_thread, memory, tenants, stalls and start_up to run only those. long_thread
also measures PostgreSQL if POSTGRES_URL is set. With --tiny, each takes seconds, not minutes.
"""

import asyncio
import gc
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.workload import BUFFER, PIECE, WINDOW, WORDS, Reader, history, reading
from langchain_context_budget import ContextBudgetMiddleware, DeltaState

TINY = "--tiny" in sys.argv
THREADS, CALLS, MESSAGES, SAMPLES = (10, 10, 400, 1) if TINY else (10_000, 100, 5_000, 5)
PRICES = {"input_price": 3, "output_price": 15}
# Runs of turns to average over. The first leaves out the pages that an empty table takes at once, which
# would flatter the rest. LangGraph snapshots this chat at turns 1,667 and 3,334, so the last run
# shares one whole snapshot among the turns around 3,000.
SPANS = [(20, 50), (70, 100)] if TINY else [(50, 150), (2_900, 3_000), (1_700, 3_400)]
MOST_GROWTH = 3


def sentences(rng, count):
    """Each is about one of 200 things, so that a question has earlier passages to look up."""
    return " ".join(
        f"The part{rng.randrange(200)} {' '.join(rng.choices(WORDS, k=8))}." for _ in range(count)
    )


class Talker(Reader):
    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        text = sentences(random.Random(messages[-1].text), 4)
        read, written = sum(5 + len(PIECE.findall(m.text)) for m in messages), len(PIECE.findall(text))
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, usage_metadata=usage))])


def chat(middleware, saver, config):
    agent, rng = create_agent(Talker(), middleware=middleware, checkpointer=saver), random.Random(0)
    for _ in range(CALLS):
        agent.invoke({"messages": [sentences(rng, 1)]}, config)


def tool_loop(middleware, saver, config):
    agent = create_agent(Reader(calls_left=CALLS), [reading(32)], middleware=middleware, checkpointer=saver)
    agent.invoke({"messages": history(0)}, config)


def file_size(work, middleware):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoints.sqlite")
        with SqliteSaver.from_conn_string(str(path)) as saver:
            saver.conn.execute("PRAGMA synchronous = OFF")
            work(middleware, saver, {"configurable": {"thread_id": "t"}, "recursion_limit": 10 * CALLS})
        return path.stat().st_size


def checkpoints():
    for work, windows in [(chat, [WINDOW, 4_000]), (tool_loop, [128_000, WINDOW])]:
        bare = file_size(work, [])
        for window in windows:
            events = []
            size = file_size(work, [ContextBudgetMiddleware(window=window, on_event=events.append, **PRICES)])
            done = Counter(event.operation for event in events)
            print(
                f"{work.__name__}, window {window:,}, {done['compaction']} compactions, {done['lookup']} "
                f"lookups: {size / bare:.3f} times {bare / 1e6:.1f} MB",
                flush=True,
            )


@contextmanager
def sqlite():
    """A saver, and a function that gives the bytes that it takes on disk, indexes included."""
    with tempfile.TemporaryDirectory() as folder, SqliteSaver.from_conn_string(f"{folder}/threads") as saver:
        saver.conn.execute("PRAGMA synchronous = OFF")
        saver.setup()
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        yield saver, lambda: saver.conn.execute(query).fetchone()[0]


@contextmanager
def postgres():
    schema = f"footprint_{uuid.uuid4().hex}"
    query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = %s"
    with PostgresSaver.from_conn_string(os.environ["POSTGRES_URL"]) as saver:
        saver.conn.execute(f"CREATE SCHEMA {schema}")
        try:
            saver.conn.execute(f"SET search_path = {schema}")
            saver.setup()
            yield saver, lambda: int(saver.conn.execute(query, [schema]).fetchone()["sum"])
        finally:
            saver.conn.execute(f"DROP SCHEMA {schema} CASCADE")


def turns(database, state, marks, messages=()):
    """At each of these turns of one chat: the database's size, and the messages."""
    rng, config = random.Random(len(messages)), {"configurable": {"thread_id": "t"}}
    with database() as (saver, size):
        # Rebuilding the thread from its writes takes most of a turn's time and writes nothing. So the saver
        # hands back the last turn's messages, and the thread is really read only once, to check it.
        saver.get_delta_channel_history = lambda **_: {"messages": {"seed": [*messages], "writes": []}}
        budget = ContextBudgetMiddleware(window=WINDOW, **PRICES)
        agent = create_agent(Talker(), middleware=[budget], checkpointer=saver, state_schema=state)
        found, given = {}, [*messages]
        for turn in range(1, max(marks) + 1):
            messages, given = agent.invoke({"messages": [*given, sentences(rng, 1)]}, config)["messages"], []
            if turn in marks:
                found[turn] = size(), messages
        del saver.get_delta_channel_history
        if agent.get_state(config).values["messages"] != messages:
            sys.exit("The database does not hold the thread that was run.")
        return found


def kilobytes_a_turn(found, first, last):
    return (found[last][0] - found[first][0]) / (last - first) / 1e3


def long_thread():
    growths = []
    for database in [sqlite, postgres] if "POSTGRES_URL" in os.environ else [sqlite]:
        found = turns(database, DeltaState, {turn for span in SPANS for turn in span})
        for first, last in SPANS:
            written = kilobytes_a_turn(found, first, last)
            growths.append(written / kilobytes_a_turn(found, *SPANS[0]))
            print(
                f"{database.__name__}, DeltaState, turns {first + 1:,}-{last:,}: {written:,.1f} kB a turn "
                f"({growths[-1]:.2f} times the first)",
                flush=True,
            )
        for _, last in SPANS[:2]:
            # The default state would fill gigabytes on the way here, so it is handed the thread so far.
            written = kilobytes_a_turn(turns(database, None, {1, 11}, found[last][1]), 1, 11)
            print(f"{database.__name__}, default state, turn {last:,}: {written:,.1f} kB a turn", flush=True)
    if max(growths) > MOST_GROWTH:
        sys.exit(f"With DeltaState, the bytes of a turn grew more than {MOST_GROWTH} times.")


def memory_over(label, run):
    for number in range(1, THREADS + 1):
        run({"configurable": {"thread_id": number}})
        if number == 1 or number % 2_000 == 0:
            gc.collect()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024
            print(
                f"after {number:6,} {label}: {sys.getallocatedblocks():9,} blocks, peak {peak:.0f} MB",
                flush=True,
            )


def memory():
    """Every thread compacts and then makes one more call, so it leaves something in every cache."""
    model = Reader()
    agent = create_agent(model, [reading()], middleware=[ContextBudgetMiddleware(window=2_000)])

    def run(config):
        model.calls_left = 2
        agent.invoke({"messages": history(16)}, config)

    memory_over("threads", run)


def tenants():
    """Every run has settings and a cap of its own."""

    def own_settings(run):
        return {"window": 2_000, "max_run_tokens": 100_000 + run.config["configurable"]["thread_id"]}

    agent = create_agent(Talker(), middleware=[ContextBudgetMiddleware(per_run=own_settings, **PRICES)])
    memory_over("runs", lambda config: agent.invoke({"messages": history(0)}, config))


async def longest_stall(middleware, messages):
    agent = create_agent(Reader(), [reading()], middleware=middleware)
    call, longest = asyncio.create_task(agent.ainvoke({"messages": messages})), 0.0
    while not call.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    await call
    return longest


def stalls():
    def slow_count(messages, schemas):
        time.sleep(1)
        return 5_000

    sizes = {"window": WINDOW, "response_buffer": BUFFER}
    for label, middleware, size in [
        (f"{MESSAGES:,} messages, no middleware", [], MESSAGES),
        (f"{MESSAGES:,} messages, compacted", [ContextBudgetMiddleware(**sizes)], MESSAGES),
        ("40 messages, a count that takes 1 s", [ContextBudgetMiddleware(**sizes, counter=slow_count)], 40),
    ]:
        stall = median(asyncio.run(longest_stall(middleware, history(size))) for _ in range(SAMPLES))
        print(f"longest stall of the loop, {label}: {1_000 * stall:.0f} ms", flush=True)


def start_up():
    def once():
        start = time.perf_counter()
        subprocess.run(["context-budget", "--help"], check=True, capture_output=True)
        return time.perf_counter() - start

    print(f"context-budget --help: {1_000 * median(once() for _ in range(SAMPLES)):.0f} ms")


if __name__ == "__main__":
    for part in (checkpoints, long_thread, memory, tenants, stalls, start_up):
        if part.__name__ in sys.argv or set(sys.argv[1:]) <= {"--tiny"}:
            part()
