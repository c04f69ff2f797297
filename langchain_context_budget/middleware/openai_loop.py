"""The budget for a plain loop over the `openai` client."""

import json
import uuid
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, Self, Unpack, overload

from langchain_core.messages import AIMessage, BaseMessage
from openai import AsyncOpenAI, OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionFunctionToolParam

from langchain_context_budget.adapters.async_bridge import wait_for
from langchain_context_budget.adapters.formats.langchain_requests import build_request, schema_of
from langchain_context_budget.adapters.formats.openai_messages import OpenAIMessages, ReplyBuilder
from langchain_context_budget.adapters.models.runs import calling_ledger
from langchain_context_budget.adapters.models.targets import client_target
from langchain_context_budget.adapters.models.tuning import takes_stream_options
from langchain_context_budget.core.compaction.asked import COMPACT_KEY, Asked
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.errors import ConfigurationError, InputError
from langchain_context_budget.core.recall.answer import Recall
from langchain_context_budget.core.request import Origin, Request
from langchain_context_budget.core.search.ranking import embedder_for
from langchain_context_budget.core.spend.ledger import Ledger
from langchain_context_budget.core.state.stamp import Stamp, read_stamp
from langchain_context_budget.core.state.store import ListStore
from langchain_context_budget.middleware.recall import recall_tool
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.middleware.running_call import RunningCall
from langchain_context_budget.middleware.streaming import astreamed, streamed
from langchain_context_budget.settings import Options, Settings, settings_from


class ChunkStream:
    def __init__(self, chunks: Generator[ChatCompletionChunk]) -> None:
        # Read now, so that the request is sent and fails in `create`, as it does with the SDK.
        self._chunks, self._first = chunks, list(islice(chunks, 1))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChatCompletionChunk:
        return self._first.pop() if self._first else next(self._chunks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._chunks.close()


class AsyncChunkStream:
    def __init__(
        self, chunks: AsyncGenerator[ChatCompletionChunk], first: ChatCompletionChunk | None
    ) -> None:
        self._chunks, self._first = chunks, [first] if first else []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ChatCompletionChunk:
        return self._first.pop() if self._first else await anext(self._chunks)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._chunks.aclose()


class ContextBudget:
    """Sends one conversation's Chat Completions calls, metered and inside the budget.

    Takes `Settings`, or its fields as keywords. `session_id` names the conversation in events, and
    `state` takes it up where an earlier object's `state` left it.
    """

    def __init__(
        self,
        client: OpenAI | AsyncOpenAI,
        settings: Settings | None = None,
        /,
        *,
        session_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not hasattr(client, "chat"):
            raise ConfigurationError(
                f"Expected an openai client, not {type(client).__name__}. Write ContextBudget(OpenAI())."
            )
        if state is not None and not (isinstance(state, Mapping) and isinstance(state.get("stamps"), list)):
            raise InputError(
                "state is not that of a ContextBudget. Pass the dict that its `state` gave, or None."
            )
        saved, trace_id = state or {}, str(uuid.uuid4())
        self._origin = Origin(str(session_id or saved.get("session_id") or trace_id), trace_id, None)
        self._store = ListStore(deepcopy(saved.get("stamps", ())))
        self._asked = Asked.read(saved["compact"]) if "compact" in saved else None
        # This object is one run.
        self._client, self._ledger = client, Ledger(calling_ledger.get())
        config = {"configurable": {"thread_id": self._origin.session_id}}
        self._runner = Runner(settings_from(settings, options)).for_run(config)
        self.settings = self._runner.settings

    @property
    def state(self) -> dict[str, Any]:
        """The plan, the calibration and the totals, JSON-safe. Save it beside the messages."""
        asked = {"compact": self._asked.model_dump()} if self._asked else {}
        return {"session_id": self._origin.session_id, "stamps": deepcopy(self._store.entries), **asked}

    def compact(self, *, to: float | None = None, keep: str = "") -> None:
        """Makes the next call compact. `to` is the share to leave, and `keep` says what matters most."""
        self._asked = Asked.read({"to": to, "keep": keep})

    @property
    def recall_schema(self) -> ChatCompletionFunctionToolParam:
        """Put it in `tools` to offer recall, and answer its calls with `recall`."""
        return deepcopy(schema_of(recall_tool()))  # type: ignore[return-value]

    def recall(self, messages: Iterable[Any], arguments: str) -> Any:
        """The content of the result for a call of the recall tool, given the call's JSON `arguments`."""
        try:
            given = dict(json.loads(arguments))
        except (ValueError, TypeError):
            # The model wrote bad arguments. Recall answers with advice, so that the loop goes on.
            given = {}
        history, stamp = History(OpenAIMessages(messages).messages), read_stamp(self._store.at(0))
        return Recall(history, stamp, embedder_for(self.settings.lookup_embeddings)).answer(given).content

    @overload
    def create(self, *, messages: Iterable[Any], stream: Literal[True], **keywords: Any) -> ChunkStream: ...
    @overload
    def create(
        self, *, messages: Iterable[Any], stream: Literal[False] | None = ..., **keywords: Any
    ) -> ChatCompletion: ...
    def create(self, *, messages: Iterable[Any], **keywords: Any) -> Any:
        """Stands in for `client.chat.completions.create`. `messages`, the whole history, is not changed."""
        if isinstance(self._client, AsyncOpenAI):
            raise ConfigurationError("The client is async. Use `await budget.acreate(...)`.")
        if self.settings.mode == "off":
            return self._client.chat.completions.create(messages=messages, **keywords)
        running, send, relay = self._begin(messages, keywords)
        if keywords.get("stream"):
            return ChunkStream(streamed(running, send, relay))
        with running:
            return relay.whole(running.send(send, _reply_in))

    @overload
    async def acreate(
        self, *, messages: Iterable[Any], stream: Literal[True], **keywords: Any
    ) -> AsyncChunkStream: ...
    @overload
    async def acreate(
        self, *, messages: Iterable[Any], stream: Literal[False] | None = ..., **keywords: Any
    ) -> ChatCompletion: ...
    async def acreate(self, *, messages: Iterable[Any], **keywords: Any) -> Any:
        """`create`, for an async client."""
        if isinstance(self._client, OpenAI):
            raise ConfigurationError(
                "The client is not async. Use `budget.create(...)`, or pass an AsyncOpenAI."
            )
        if self.settings.mode == "off":
            return await self._client.chat.completions.create(messages=messages, **keywords)
        running, send, relay = self._begin(messages, keywords)
        if keywords.get("stream"):
            chunks = astreamed(running, send, relay)
            return AsyncChunkStream(chunks, await anext(chunks, None))
        async with running:
            return relay.whole(await running.asend(send, _reply_in))

    def _begin(
        self, messages: Iterable[Any], keywords: dict[str, Any]
    ) -> tuple[RunningCall, Callable[[Request], Any], "_Relay"]:
        transcript, create = OpenAIMessages(messages), self._client.chat.completions.create
        if tools := list(keywords.get("tools") or ()):
            # It may be an iterator, which can be read only once.
            keywords["tools"] = tools

        def send(sent: Request) -> Any:
            if self.settings.mode == "observe":
                return create(messages=transcript.items, **keywords)
            messages = transcript.outgoing([*sent.system, *sent.messages])
            options = keywords.get("stream_options") or {}
            unasked = bool(keywords.get("stream")) and "include_usage" not in options
            relay.hides_usage = unasked and takes_stream_options(self._client)
            added: Any = {"stream_options": {**options, "include_usage": True}} if relay.hides_usage else {}
            return create(messages=messages, **keywords | added)

        def ask(prompt: Sequence[BaseMessage]) -> AIMessage:
            access = {k: v for k, v in keywords.items() if k in ("model", "extra_headers", "extra_query")}
            return reply_to(prompt, access)

        def aside(sent: Request) -> AIMessage:
            unstreamed = {k: v for k, v in keywords.items() if k not in ("stream", "stream_options")}
            return reply_to([*sent.system, *sent.messages], unstreamed)

        def reply_to(prompt: Sequence[BaseMessage], given: dict[str, Any]) -> AIMessage:
            return _reply_in(wait_for(create(messages=transcript.outgoing(prompt), **given)))

        if self._asked and transcript.messages:
            # The mark goes on our converted copy, so the caller's message is not changed.
            transcript.messages[-1].response_metadata[COMPACT_KEY] = self._asked.model_dump()
        request = build_request((), transcript.messages, tools, keywords.get("response_format") or None)
        target = replace(client_target(self._client, keywords, self.settings), ask=ask)
        running = RunningCall(
            self._runner,
            request,
            target,
            self._origin,
            self._store,
            aside,
            tab=self._runner.tab(ledger=self._ledger),
            sees_requests=False,
        )
        relay = _Relay(running, self._record)
        return running, send, relay

    def _record(self, stamp: Stamp) -> None:
        self._store.record(stamp)
        self._asked = None


def _reply_in(completion: Any) -> AIMessage:
    return ReplyBuilder().add(completion).message()


class _Relay:
    """Reads the response on its way to the caller, and keeps its stamp."""

    def __init__(self, running: RunningCall, record: Callable[[Stamp], None]) -> None:
        self._running, self._record, self._reply = running, record, ReplyBuilder()
        self.hides_usage = False
        """Set if we asked for the chunk of usage. It has no choices, which the caller does not expect."""

    def passing(self, chunk: Any) -> list[Any]:
        self._reply.add(chunk)
        return [] if self.hides_usage and getattr(chunk, "usage", None) and not chunk.choices else [chunk]

    def reply(self) -> AIMessage:
        return self._reply.message()

    def closing(self) -> list[Any]:
        self._record(self._running.finish(self.reply(), self._reply.usage))
        return []

    def whole(self, completion: Any) -> Any:
        self.passing(completion)
        self.closing()
        return completion
