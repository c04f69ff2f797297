"""What `compact_at` does to the bill in a window of a million tokens. It says nothing of the work's quality.

    uv run python -m benchmarks.compact_at [CONVERSATION.json ...]

A scripted agent reads 2,000 new tokens a call. A file with `messages` in OpenAI's format is replayed too; our
figure is for the longest session of https://github.com/badlogic/pi-mono's test fixtures (MIT).

A cache read costs 0.1 of the input price, a write 1.25, and output 5. Every note is the same 280 words, and
is billed. With the price step, a request above 200,000 tokens costs double for input and 1.5 for output.
"""

import argparse
import sys
from functools import cache
from itertools import takewhile
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from langchain_core.messages import AIMessage, HumanMessage

from benchmarks import recordings
from benchmarks.bill import CACHE_READ, CACHE_WRITE, OUTPUT, written
from benchmarks.scripted import ScriptedModel
from benchmarks.workload import PIECE, page, reading, step
from langchain_context_budget import recall_tool, with_budget

PRICES = {
    "input_price": 1,
    "cache_read_price": CACHE_READ,
    "cache_write_price": CACHE_WRITE,
    "output_price": OUTPUT,
}
STEP = {"long_context_above": 200_000, "long_context_input_factor": 2, "long_context_output_factor": 1.5}
# The sweep begins at the least room that "cheapest" leaves an agent. Below it, the bill alone always falls.
SWEEP = ["24k", "32k", "48k", "64k", "100k", "200k"]
LINES_A_CALL = 150


@cache
def tokens(text):
    return len(PIECE.findall(text))


class Server(ScriptedModel):
    """Gives `next_reply`, and keeps the bill. Its cache holds the last request of the agent's own."""

    has_cache: bool = True
    has_step: bool = False
    next_reply: AIMessage | None = None
    previous: tuple = ()
    cost: float = 0

    def reply(self, messages):
        return self.next_reply.model_copy()

    def count(self, messages, tools=()):
        return 200 * bool(tools) + sum(tokens(written(message)) for message in messages)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        result = super()._generate(messages, stop, run_manager, **kwargs)
        reply, parts = result.generations[0].message, [*map(written, messages)]
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(parts, self.previous, strict=False))
        cached = sum(tokens(part) for part, _ in shared) if self.has_cache else 0
        self.previous = parts if reply.content == self.next_reply.content else self.previous
        usage = reply.usage_metadata
        new = usage["input_tokens"] - cached
        usage["input_token_details"] = {"cache_read": cached, "cache_creation": new * self.has_cache}
        dearer = self.has_step and usage["input_tokens"] > STEP["long_context_above"]
        self.cost += (cached * CACHE_READ + new * (CACHE_WRITE if self.has_cache else 1)) * (1 + dearer)
        self.cost += usage["output_tokens"] * OUTPUT * (1 + dearer / 2)
        return result


def scripted(calls):
    steps = (step(page(LINES_A_CALL)) for _ in range(calls))
    return [HumanMessage("Find the faulty invoice."), *(message for own in steps for message in own)]


def bill(conversation, compact_at, **server):
    """Without `compact_at`, there is no middleware."""
    model = server = Server(**server)
    if compact_at:
        prices = PRICES | (STEP if server.has_step else {})
        model = with_budget(server, window="1m", compact_at=compact_at, **prices)
    model, stored = model.bind_tools([reading(), recall_tool()]), []
    for message in conversation:
        if message.type == "ai":
            server.next_reply = message
            message = model.invoke(stored)
        stored.append(message)
    return server.cost


def compare(name, conversation, sweep, **server):
    bare, cheapest = (bill(conversation, setting, **server) for setting in (None, "cheapest"))
    best, size = min((bill(conversation, size, **server), size) for size in sweep)
    print(
        f"{name:32}{bare:14,.0f}{cheapest / bare:10.3f}{size:>8}{best / bare:8.3f}{cheapest / best:12.3f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("conversations", nargs="*", type=Path)
    parser.add_argument("--calls", type=int, nargs="+", default=[20, 400])
    parser.add_argument("--sweep", nargs="+", default=SWEEP, help="the fixed sizes to try")
    args = parser.parse_args()
    runs = [(f"{calls} calls", scripted(calls)) for calls in args.calls]
    runs += [(path.stem[-18:], recordings.read(path)[1]) for path in args.conversations]
    print(f"{'':32}{'no middleware':>14}{'cheapest':>10}{'best fixed':>16}{'over best':>12}")
    for name, conversation in runs:
        compare(name, conversation, args.sweep)
        compare(f"{name}, no cache", conversation, args.sweep, has_cache=False)
        compare(f"{name}, price step", conversation, args.sweep, has_step=True)


if __name__ == "__main__":
    main()
