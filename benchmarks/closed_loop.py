"""Runs one task through a real agent, under one way of keeping it in its window."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.bill import Bill
from benchmarks.scripted import SIDE, ScriptedModel
from langchain_context_budget import ContextBudgetMiddleware

MOST_CALLS, MOST_PARALLEL = 70, 3
SUMMARISER, NO_LIMIT, DEFAULT = "LangChain's summariser", "no limit", "default"


class Solver(ScriptedModel):
    """Plays a task's scripted solution. It forgets nothing, so it says nothing about what a policy keeps."""

    task: Any
    solution: Any = None
    calls: int = 0
    turns: int = 0
    waiting_for: str | None = None

    def reply(self, messages):
        if self.waiting_for:
            results = {message.tool_call_id: message.text for message in messages if message.type == "tool"}
            move = self.solution.send(results[self.waiting_for])
        elif self.solution:
            move = self.solution.send(self.task.turns[self.turns])
        else:
            self.solution = self.task.solve(self.task.turns[0])
            move = next(self.solution)
        if isinstance(move, str):
            self.waiting_for, self.turns = None, self.turns + 1
            return AIMessage(move)
        self.calls += 1
        self.waiting_for = f"call_{self.calls}"
        return AIMessage("", tool_calls=[{**move, "id": self.waiting_for}])


@dataclass
class Run:
    subject: str
    marks: tuple[int, int] = (0, 1)
    error: str | None = None
    bill: Bill = field(default_factory=Bill)
    tool_calls: Counter = field(default_factory=Counter)
    events: list = field(default_factory=list)
    """All that the library reported."""

    @property
    def solved(self):
        return self.marks[0] == self.marks[1] and not self.error

    @property
    def compactions(self):
        return self.bill.side_calls if self.subject == SUMMARISER else self.count("compaction")

    @property
    def recalls(self):
        return self.tool_calls["recall_context"]

    def count(self, operation):
        return sum(event.operation == operation for event in self.events)


def summariser(model, window, reserve):
    """At the best settings that we found for it, among them all of the history as its input."""
    return SummarizationMiddleware(
        model.model_copy(update={"tags": [SIDE]}),
        trigger=("tokens", int(0.75 * (window - reserve))),
        keep=("tokens", int(0.15 * window)),
        trim_tokens_to_summarize=None,
    )


def middleware_for(subject, model, window, reserve, on_event=None):
    """A subject is SUMMARISER, NO_LIMIT, DEFAULT or the name of a policy."""
    if subject == NO_LIMIT:
        return []
    if subject == SUMMARISER:
        return [summariser(model, window, reserve)]
    policy = {} if subject == DEFAULT else {"policy": subject}
    return [ContextBudgetMiddleware(window=window, response_buffer=reserve, on_event=on_event, **policy)]


def play(task, model, subject, window, reserve):
    run, said = Run(subject), []

    @wrap_model_call
    def limit_calls(request, handler):
        if run.bill.calls >= MOST_CALLS:
            raise TimeoutError(f"not finished after {MOST_CALLS} model calls")
        response = handler(request)
        run.tool_calls.update(call["name"] for call in response.result[0].tool_calls)
        return response

    @wrap_tool_call
    def report_errors(request, handler):
        try:
            return handler(request)
        except Exception as error:  # A model may pass a tool anything, and can put it right if it is told.
            return ToolMessage(f"Error: {error!r}", tool_call_id=request.tool_call["id"], status="error")

    agent = create_agent(
        model,
        task.tools,
        system_prompt=f"{task.system} Make at most {MOST_PARALLEL} tool calls at a time.",
        middleware=[
            limit_calls,
            report_errors,
            *middleware_for(subject, model, window, reserve, run.events.append),
        ],
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": "task"}, "recursion_limit": 1_000, "callbacks": [run.bill]}
    try:
        for turn in task.turns:
            said.append(agent.invoke({"messages": [turn]}, config)["messages"][-1].text)
    except Exception as error:  # A failed run is a result.
        run.error = f"{type(error).__name__}: {error}"
    run.marks = task.check(said)
    return run
