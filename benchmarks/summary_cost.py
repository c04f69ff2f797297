"""What a long chat costs under the default policy and under LangChain's SummarizationMiddleware.

    uv run python benchmarks/summary_cost.py [FOLDER or CHAT.json]

Each file holds `messages` in OpenAI's format. Without any, the chat is made up. Our figures are for LoCoMo
(https://github.com/snap-research/locomo, CC BY-NC 4.0), with one speaker cast as the assistant.

Replies are the recorded ones, and every summary or note is the same 280 words. Costs are in plain input
tokens, those calls included: a cache read is 0.1, other input 1.25, and output 5.
"""

import argparse
import random
from itertools import pairwise
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, merge_message_runs

from benchmarks import recordings
from benchmarks.bill import Bill
from benchmarks.closed_loop import summariser
from benchmarks.scripted import SIDE, ScriptedModel
from langchain_context_budget import ContextBudgetMiddleware


class Replier(ScriptedModel):
    text: str = ""

    def reply(self, messages):
        return AIMessage(self.text)


def made_up(turns):
    rng = random.Random(0)
    words = ["".join(rng.choices("aeioubdklmnrst", k=rng.randint(2, 7))) for _ in range(5_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    sentences = (" ".join(rng.choices(words, weights, k=12)) + "." for _ in iter(int, 1))
    return [[" ".join(next(sentences) for _ in range(n)) for n in (2, 6)] for _ in range(turns)]


def recorded(path):
    pairs = pairwise(merge_message_runs(recordings.read(path)[1]))
    turns = [(said.text, reply.text) for said, reply in pairs if (said.type, reply.type) == ("human", "ai")]
    if not turns:
        raise SystemExit(f"{path} holds no user message with a reply.")
    return turns


def subjects(window):
    """Ours, with the default first, and LangChain's."""
    reserve, writer = window // 10, Replier(tags=[SIDE])
    sizes, limit = {"window": window, "response_buffer": reserve}, window - reserve
    return {
        "default": ContextBudgetMiddleware(**sizes),
        "default, lookup off": ContextBudgetMiddleware(**sizes, lookup="off"),
        "excerpts": ContextBudgetMiddleware(**sizes, policy="excerpts"),
    }, {
        "summariser at the limit": SummarizationMiddleware(writer, trigger=("tokens", limit)),
        "summariser at 70% of it": SummarizationMiddleware(writer, trigger=("tokens", limit * 7 // 10)),
        "summariser as in tasks.py": summariser(writer, window, reserve),
    }


def bill_for(turns, middleware):
    model, bill, stored = Replier(), Bill(), []
    agent = create_agent(model, middleware=[middleware])
    for said, model.text in turns:
        stored = agent.invoke({"messages": [*stored, HumanMessage(said)]}, {"callbacks": [bill]})["messages"]
    return bill


def compare(name, turns, window):
    heading = f"{name}, {len(turns)} turns"
    print(f"{heading:32}{'sent':>12}{'summaries':>12}{'input cost':>12}{'with output':>12}")
    (ours, theirs), bills = subjects(window), {}
    for subject, middleware in (ours | theirs).items():
        bill = bills[subject] = bill_for(turns, middleware)
        figures = bill.sent, bill.side_calls, bill.input_cost, bill.cost
        print(f"  {subject:30}" + "".join(f"{figure:12,.0f}" for figure in figures), flush=True)
    inputs = bills["default"].input_cost / min(bills[subject].input_cost for subject in theirs)
    whole = bills["default"].cost / min(bills[subject].cost for subject in theirs)
    print(f"  {'default over the cheapest summariser':54}{inputs:12.2f}{whole:12.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chats", nargs="?", type=Path)
    parser.add_argument("--turns", type=int, default=260, help="the most to take from each chat")
    parser.add_argument("--window", type=int, default=8_000, help="a tenth is kept for the reply")
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    if args.chats:
        chats = {path.stem: recorded(path)[: args.turns] for path in recordings.files_in(args.chats)}
    else:
        chats = {"made up": made_up(args.turns)}
    for name, turns in chats.items():
        compare(name, turns, args.window)


if __name__ == "__main__":
    main()
