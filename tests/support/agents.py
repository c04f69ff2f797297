"""Runs a scripted model in a real agent."""

import re
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from langchain_context_budget import ContextBudgetMiddleware, recall_tool
from tests.support.conversations import asking, read
from tests.support.models import ScriptedModel


class Events(list):
    """An `on_event` that keeps what it is given."""

    __call__ = list.append

    def of(self, operation):
        return [event for event in self if event.operation == operation]


def config(thread="t"):
    return {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}


@dataclass
class Rig:
    agent: Any
    model: ScriptedModel
    events: Events

    def run(self, messages="Find the faulty invoice.", thread="t"):
        """The stored messages after one run."""
        messages = [HumanMessage(messages)] if isinstance(messages, str) else messages
        return self.agent.invoke({"messages": messages}, config(thread))["messages"]

    def send(self, messages):
        """The last request that the model answered in one run."""
        self.run(messages)
        return self.model.requests[-1]


def rig(
    script=(), *, model=None, tools=(read,), system=None, checkpointer=None, outer=(), inner=(), **settings
):
    """By default the model refuses what is over `window` less `response_buffer`."""
    settings = {"window": 2_200, "response_buffer": 200, **settings}
    if model is None:
        limit = settings["window"] - settings["response_buffer"]
        model = ScriptedModel(script=script if callable(script) else list(script), limit=limit)
    middleware = ContextBudgetMiddleware(on_event=(events := Events()), **settings)
    stack = [*outer, middleware, *inner]
    agent = create_agent(
        model, list(tools), system_prompt=system, middleware=stack, checkpointer=checkpointer
    )
    return Rig(agent, model, events)


def _recall_graph():
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([recall_tool()]))
    return graph.add_edge(START, "tools").compile()


_RECALL = _recall_graph()


def recall(stored, **args):
    """What the recall tool answers when the agent calls it after these messages."""
    return _RECALL.invoke({"messages": [*stored, asking(**args)]})["messages"][-1].content


def recall_pages(stored, **args):
    """Every page of an answer, each asked for as the one before says."""
    pages = [recall(stored, **args)]
    while more := re.search(r"Go on with ((?:\w+=[\d-]+ ?)+)", pages[-1].rpartition("\n")[2]):
        args |= {"start": 0} | dict(pair.split("=") for pair in more[1].split())
        pages.append(recall(stored, **args))
    return pages


def body(page):
    """A page without its label and its closing line."""
    return page.partition("\n")[2].rpartition("\n")[0]
