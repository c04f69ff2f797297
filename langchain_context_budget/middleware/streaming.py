"""Sends a request whose reply is a stream.

A server may refuse after it has opened the stream, so chunks are held until one has part of the reply.
After that nothing is resent, since the caller has seen it. A stream that its reader leaves early is
finished all the same, because the server bills it.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, Protocol

from langchain_core.messages import AIMessage

from langchain_context_budget.adapters.formats.opening_chunks import only_opens
from langchain_context_budget.core.request import Request
from langchain_context_budget.middleware.running_call import RunningCall


class Relay(Protocol):
    def passing(self, chunk: Any) -> list[Any]:
        """What to yield for this chunk."""

    def reply(self) -> AIMessage | None:
        """The chunks so far, as one message."""

    def closing(self) -> list[Any]:
        """Finishes the call, and gives what is left to yield."""


def streamed(running: RunningCall, send: Callable[[Request], Any], relay: Relay) -> Generator[Any]:
    def begin(request: Request) -> tuple[list[Any], Any]:
        stream, first = send(request), []
        for chunk in stream:
            first.append(chunk)
            if not only_opens(chunk):
                break
        return [ready for chunk in first for ready in relay.passing(chunk)], stream

    with running:
        first, stream = running.send(begin)
        with closing(stream), _finishing_if_left(running, relay):
            yield from first
            for chunk in stream:
                yield from relay.passing(chunk)
        running.check_stream(relay.reply())
        last = relay.closing()
    yield from last


async def astreamed(
    running: RunningCall, send: Callable[[Request], Awaitable[Any]], relay: Relay
) -> AsyncGenerator[Any]:
    async def begin(request: Request) -> tuple[list[Any], Any]:
        stream, first = await send(request), []
        async for chunk in stream:
            first.append(chunk)
            if not only_opens(chunk):
                break
        return [ready for chunk in first for ready in relay.passing(chunk)], stream

    async with running:
        first, stream = await running.asend(begin)
        async with aclosing(stream):
            with _finishing_if_left(running, relay):
                for ready in first:
                    yield ready
                async for chunk in stream:
                    for ready in relay.passing(chunk):
                        yield ready
        await running.acheck_stream(relay.reply())
        last = relay.closing()
    for ready in last:
        yield ready


@contextmanager
def _finishing_if_left(running: RunningCall, relay: Relay) -> Iterator[None]:
    try:
        yield
    except GeneratorExit:
        running.left_early = True
        relay.closing()
        raise
