"""A synthetic tool loop, and a real agent that times one middleware alone."""

import random
import re
import time
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, trim_messages
from langchain_core.tools import tool

from benchmarks.scripted import ScriptedModel
from langchain_context_budget import ContextBudgetMiddleware

WINDOW, BUFFER = 32_000, 2_000
LINES = 12
WORDS = ["order", "invoice", "ledger", "branch", "parser", "socket", "client", "schema", "the", "of", "with"]
PIECE = re.compile(r"[A-Za-z]+|\d{1,2}|\S")
# No two pages are alike, in one run or across runs, so that nothing is served from a cache by accident.
_pages = count()


def page(lines):
    rng = random.Random(next(_pages))
    return "\n".join(f"item_{rng.randrange(10**6)} {' '.join(rng.choices(WORDS, k=8))}" for _ in range(lines))


def reading(lines=LINES):
    @tool
    def read(number: int) -> str:
        """Read one page of the log."""
        return page(lines)

    return read


def calling():
    number = next(_pages)
    call = {"id": f"call_{number}", "name": "read", "args": {"number": number}}
    return AIMessage(f"Reading page {number} next.", tool_calls=[call])


def step(text):
    asked = calling()
    return [asked, ToolMessage(text, tool_call_id=asked.tool_calls[0]["id"], name="read")]


def steps(number, lines=LINES):
    return [message for _ in range(number) for message in step(page(lines))]


def history(messages, lines=LINES):
    return [HumanMessage("Find the faulty invoice."), *steps(messages // 2, lines)]


class Reader(ScriptedModel):
    """Reads a page on each of its calls but the last."""

    calls_left: int = 1

    def reply(self, messages):
        self.calls_left -= 1
        return calling() if self.calls_left > 0 else AIMessage("Done.")

    def count(self, messages, tools=()):
        return 200 * bool(tools) + sum(
            len(PIECE.findall(m.text)) + (25 if m.type == "ai" else 5) for m in messages
        )


class Stopwatch:
    """The CPU seconds that one middleware takes on each call, without the model's for replies or notes."""

    def __init__(self):
        self.seconds, self._left_out = [], 0.0

    @contextmanager
    def paused(self):
        # Set, not added to, since one pause may hold another.
        before, start = self._left_out, time.process_time()
        yield
        self._left_out = before + time.process_time() - start

    def around(self, middleware):
        @wrap_model_call
        def outer(request, handler):
            self._left_out, start = 0.0, time.process_time()
            response = handler(request)
            self.seconds.append(time.process_time() - start - self._left_out)
            return response

        @wrap_model_call
        def inner(request, handler):
            with self.paused():
                return handler(request)

        return [outer, middleware, inner]


class UntimedReader(Reader):
    """Pauses the stopwatch, for a middleware that calls the model directly."""

    stopwatch: Any

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        with self.stopwatch.paused():
            return super()._generate(messages, stop, run_manager, **kwargs)


class Yardstick(AgentMiddleware):
    """Times trim_messages on each call's own history, afterwards, so that both meet the same machine."""

    def __init__(self):
        self.seconds = []

    def wrap_model_call(self, request, handler):
        response = handler(request)
        start = time.process_time()
        trim_messages(request.messages, max_tokens=WINDOW - BUFFER, token_counter="approximate")
        self.seconds.append(time.process_time() - start)
        return response


class Timing(NamedTuple):
    seconds: list
    """What the middleware itself took on each call."""
    trim_seconds: list
    stored: list


def timed(middleware, messages, calls, lines=LINES):
    trim, stopwatch = Yardstick(), Stopwatch()
    model = UntimedReader(calls_left=calls, stopwatch=stopwatch)
    agent = create_agent(model, [reading(lines)], middleware=[trim, *stopwatch.around(middleware)])
    stored = agent.invoke({"messages": messages}, {"recursion_limit": 10 * calls + 10})["messages"]
    # A middleware that works in a graph node of its own keeps its own time.
    return Timing(getattr(middleware, "seconds", stopwatch.seconds), trim.seconds, stored)


def timed_budget(messages, calls, lines=LINES):
    """The timing of our middleware, and the seconds of the calls that compacted and of those that did not."""
    events = []
    middleware = ContextBudgetMiddleware(window=WINDOW, response_buffer=BUFFER, on_event=events.append)
    timing = timed(middleware, messages, calls, lines)
    compacted = {event.step - events[0].step for event in events if event.operation == "compaction"}
    return timing, *(
        [s for n, s in enumerate(timing.seconds) if (n in compacted) == c] for c in (True, False)
    )


class Thread:
    """One conversation under our middleware, with one timed model call a turn."""

    def __init__(self, window):
        self.messages, self._events, self.stopwatch = [], [], Stopwatch()
        budget = ContextBudgetMiddleware(window=window, response_buffer=BUFFER, on_event=self._events.append)
        model = UntimedReader(stopwatch=self.stopwatch)
        self._agent = create_agent(model, [reading()], middleware=self.stopwatch.around(budget))

    def turn(self, new):
        """Gives the operations that the call reported."""
        self._events.clear()
        self.messages = self._agent.invoke({"messages": [*self.messages, *new]})["messages"]
        return {event.operation for event in self._events}
