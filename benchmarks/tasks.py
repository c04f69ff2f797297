"""Does an agent finish its tasks in a small window, and at what cost?

    uv run python -m benchmarks.tasks --model anthropic:MODEL --policy default excerpts

Each task runs under each policy, under LangChain's summariser, and with no limit. A full run sends about a
million input tokens for each of those that has a limit, and three million with none. The `debug` task runs
the model's edits on this machine, so use a container or leave it out with --tasks.

`--model scripted` needs no key. It plays solutions that forget nothing, so it only shows that all this runs.

    solved       runs that won every mark, within 70 model calls
    cost         in input tokens, notes and summaries included. Counts are the server's and the cache is
                 modelled: a cache read is 0.1, other input 1.25, and output 5
    compactions  for LangChain's summariser, its summaries
    recalls      calls of recall_context
    largest      the largest request. The model's real window is larger, so nothing is refused for its size
"""

import argparse
import random
import sys
from itertools import product
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from langchain.chat_models import init_chat_model

from benchmarks.closed_loop import DEFAULT, NO_LIMIT, SUMMARISER, Solver, middleware_for, play
from benchmarks.suite import TASKS

COLUMNS = ["solved", "marks", "cost", "calls", "compactions", "recalls", "largest"]


def print_row(task, subject, cells):
    print(f"{task:14}{subject:24}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def figures(runs, operations):
    won, of = map(sum, zip(*(run.marks for run in runs), strict=True))
    numbers = [
        round(sum(run.bill.cost for run in runs)),
        sum(run.bill.calls for run in runs),
        sum(run.compactions for run in runs),
        sum(run.recalls for run in runs),
        max(run.bill.largest for run in runs),
        *(sum(run.count(operation) for run in runs) for operation in operations),
    ]
    return [f"{sum(run.solved for run in runs)}/{len(runs)}", f"{won}/{of}", *(f"{n:,}" for n in numbers)]


def main(argv=None):
    makers = {make.__name__: make for make in TASKS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True, help="provider:name, as for init_chat_model, or `scripted`")
    parser.add_argument("--policy", nargs="+", default=[DEFAULT])
    parser.add_argument("--tasks", nargs="+", choices=makers, default=[*makers])
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--window", type=int, default=10_000)
    parser.add_argument("--reserve", type=int, default=1_000, help="the response buffer")
    parser.add_argument("--count", nargs="+", default=[], metavar="OPERATION", help="events to count as well")
    args = parser.parse_args(argv)
    try:
        hosted = None if args.model == "scripted" else init_chat_model(args.model)
        for policy in args.policy:
            middleware_for(policy, hosted, args.window, args.reserve)
    except Exception as error:  # Each provider has errors of its own for a missing package or key.
        parser.error(str(error))

    runs = {subject: [] for subject in [*args.policy, SUMMARISER, NO_LIMIT]}
    print_row("task", "", [*COLUMNS, *args.count])
    for name, seed, subject in product(args.tasks, args.seed, runs):
        task = makers[name](random.Random(seed))
        run = play(task, hosted or Solver(task=task), subject, args.window, args.reserve)
        runs[subject].append(run)
        print_row(f"{name} {seed}", subject, figures([run], args.count))
        if run.error:
            print(f"  stopped by {run.error}", flush=True)
    print()
    for subject, own in runs.items():
        print_row("all", subject, figures(own, args.count))


if __name__ == "__main__":
    main()
