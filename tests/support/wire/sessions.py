"""Runs a real agent and a real client against a server that a test writes as one function."""

import json
from dataclasses import dataclass

from langchain.agents import create_agent

from langchain_context_budget import ContextBudgetMiddleware
from langchain_context_budget.core.compaction.journal.notes import AUTOMATIC
from tests.support.agents import Events, config
from tests.support.conversations import read
from tests.support.wire import replies

TASK = "Find the faulty invoice."


@dataclass
class Session:
    bodies: list
    events: Events
    stored: list


def run(serve, client, answer, messages=(TASK,), *, tools=(read,), outer=(), system=None, **settings):
    """`answer` takes a request's body and its number, from 1. Requests for notes do not reach it."""
    bodies, events = [], Events()

    def respond(request):
        if not request.body:
            return {}
        if AUTOMATIC in json.dumps(request.body):
            done = {"/v1/messages": replies.anthropic, "/v1/responses": replies.responses}
            return done.get(request.path, replies.chat)(size(request.body))
        bodies.append(request.body)
        return answer(request.body, len(bodies))

    stack = [*outer, ContextBudgetMiddleware(on_event=events, **settings)]
    agent = create_agent(client(serve(respond).url), list(tools), system_prompt=system, middleware=stack)
    return Session(bodies, events, agent.invoke({"messages": list(messages)}, config())["messages"])


def size(value):
    return len(json.dumps(value)) // 4


def claude_says(body, content=None, tokens=None):
    """A reply without an id of its own, since graph state merges messages that share one."""
    return {**replies.anthropic(tokens or size(body), content), "id": None}


def claude_done(body, _number):
    return claude_says(body)


def responses_done(body, number):
    return replies.responses(size(body), response_id=f"resp_{number}")


def tool_use(page, **fields):
    return {"type": "tool_use", "id": f"toolu_{page}", "name": "read", "input": {"page": page}, **fields}


def blocks(body, *kinds):
    """The blocks of these types in an Anthropic request."""
    listed = (message["content"] for message in body["messages"] if isinstance(message["content"], list))
    return [block for content in listed for block in content if block["type"] in kinds]
