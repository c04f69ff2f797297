"""The ways to make one budgeted call to a real client. Each gives the reply's text."""

import asyncio

from langchain.agents import create_agent

from langchain_context_budget import ContextBudgetMiddleware, with_budget


def _agent(model, settings):
    return create_agent(model, middleware=[ContextBudgetMiddleware(**settings)])


async def _joined(chunks):
    return "".join([chunk.text async for chunk in chunks])


def invoke(model, messages, **settings):
    return _agent(model, settings).invoke({"messages": messages})["messages"][-1].text


def ainvoke(model, messages, **settings):
    return asyncio.run(_agent(model, settings).ainvoke({"messages": messages}))["messages"][-1].text


def stream_agent(model, messages, **settings):
    chunks = _agent(model, settings).stream({"messages": messages}, stream_mode="messages")
    return "".join(chunk.text for chunk, _ in chunks)


def stream(model, messages, **settings):
    return "".join(chunk.text for chunk in with_budget(model, **settings).stream(messages))


def astream(model, messages, **settings):
    return asyncio.run(_joined(with_budget(model, **settings).astream(messages)))


WAYS = [invoke, ainvoke, stream_agent, stream, astream]
