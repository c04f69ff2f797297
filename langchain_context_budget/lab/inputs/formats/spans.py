"""The one shape of a trace, and the conversations in it. LangSmith, Langfuse and OTLP map onto `Span`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Literal

from langchain_core.messages import AIMessage

from langchain_context_budget.core.compaction.journal.notes import AUTOMATIC
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.state.stamp import STAMP_KEY
from langchain_context_budget.lab.inputs.conversation import Conversation, assemble, from_request
from langchain_context_budget.lab.inputs.documents import too_deep
from langchain_context_budget.lab.inputs.formats.overlap import gist, without_prefixes
from langchain_context_budget.lab.inputs.left_out import FAILED, LeftOut
from langchain_context_budget.lab.inputs.messages.read import messages_from
from langchain_context_budget.lab.inputs.messages.responses import CALLS, reply_from
from langchain_context_budget.lab.inputs.messages.usage import usage_of

_EMBEDDINGS = LeftOut("call", "for embeddings")
_SUMS = LeftOut("span", "with counts but not marked as a model call, such as an agent's sum of its calls")
_BLANK = LeftOut("model call", "with neither readable messages nor a count")


@dataclass(slots=True)
class Span:
    """One run, observation or span."""

    place: str
    id: str | None
    parent: str | None
    trace: str | None
    kind: Literal["model", "embedding", "other"]
    start: str
    end: str = ""
    """Both times sort as text."""
    thread: str | None = None
    model: str | None = None
    input: Any = None
    output: Any = None
    """Both as the tracer saved them, which may be as JSON text."""
    system: Any = None
    tools: Any = None
    usage: Any = None
    """In any spelling that `usage_of` reads."""
    failed: bool = False
    tracer: str = ""
    """The library that wrote it, where several can write to one file."""


def decoded(value: Any) -> Any:
    """The value that JSON text holds, however often it was encoded. Anything else is given back as it is."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
            if too_deep(inner := json.loads(value)):
                break
            value = inner
    return value


def traced_conversations(spans: Iterable[Span], name: str) -> list[Conversation]:
    # An export may be newest first, and may hold a span twice.
    by_id = {(span.trace, span.id or id(span)): span for span in spans}
    ordered = sorted(by_id.values(), key=lambda span: span.start)
    threads = {span.trace: span.thread for span in reversed(ordered) if span.trace and span.thread}
    counted = {span.trace for span in ordered if span.kind == "model" and span.usage}
    left_out = Counter[LeftOut]()
    for span in ordered:
        span.thread = span.thread or threads.get(span.trace or "")
        # An agent's span sums its calls, so it counts only where it is the one record of them.
        if span.kind == "other" and span.usage and span.trace not in counted:
            span.kind = "model"
        if span.kind == "embedding" or (span.kind == "other" and span.usage):
            left_out[_EMBEDDINGS if span.kind == "embedding" else _SUMS] += 1
    calls = _calls(ordered)
    states, calls = _with_states(ordered, calls, name)
    found = [*states, *_joined(calls, name, left_out)]
    return [*found, Conversation(name, None, [], [], [], left_out=left_out)]


def _calls(spans: list[Span]) -> list[tuple[Span, AIMessage]]:
    """Each model call once, with its reply. A framework and the client under it may both trace a call."""
    replies = {id(span): _reply(span) for span in spans if span.kind == "model"}
    by_id: dict[object, Span] = {(span.trace, span.id): span for span in spans if span.id}
    inner: dict[int, list[Span]] = defaultdict(list)
    for span in spans:
        outer = by_id.get((span.trace, span.parent))
        if span.kind == "model" and outer and outer.kind == "model" and outer is not span:
            # The inner span is nearer the server, and the outer one may be the sum of several.
            kept, copy = (span, outer) if replies[id(span)].usage_metadata else (outer, span)
            inner[id(copy)].append(kept)
    found: list[tuple[Span, AIMessage]] = []
    latest: dict[tuple[int, int], Span] = {}
    for span in spans:
        if span.kind != "model":
            continue
        if held := inner.get(id(span)):
            if len(held) == 1:
                _lend(span, held[0])
            continue
        if usage := replies[id(span)].usage_metadata:
            twin = latest.get(key := (usage["input_tokens"], usage["output_tokens"]))
            if twin and twin.tracer != span.tracer and span.start < twin.end:
                _lend(span, twin)
                continue
            latest[key] = span
        found.append((span, replies[id(span)]))
    return [(span, reply if reply.content or reply.tool_calls else _reply(span)) for span, reply in found]


def _lend(copy: Span, call: Span) -> None:
    """Of two spans of one call, often only one has the messages."""
    call.thread = call.thread or copy.thread
    if call.input is None:
        call.input, call.output, call.system, call.tools = copy.input, copy.output, copy.system, copy.tools


def _reply(span: Span) -> AIMessage:
    """With the span's usage if it has none of its own. It is empty if the output cannot be read."""
    match output := decoded(span.output):
        case {"generations": [[{"message": saved}, *_], *_] | [{"message": saved}, *_]}:
            pass
        case {"generations": [[{"text": text}, *_], *_] | [{"text": text}, *_]} | str(text):
            saved = {"role": "assistant", "content": text}
        case {"output": list(items)} | (list([{"type": "reasoning" | "message"}, *_]) as items):
            saved = reply_from(items)
        case [{"type": str(kind)}, *_] if kind in CALLS:
            saved = reply_from(output)
        case {"messages": [*_, saved]} | [saved, *_] | {"content": {"parts": _} as saved}:
            pass
        case _:
            saved = {"role": "assistant", **output} if isinstance(output, dict) else None
    reply = AIMessage("")
    with suppress(InputError):
        reply = next((one for one in messages_from(saved) if isinstance(one, AIMessage)), reply)
    try:
        beside = usage_of(output) if isinstance(output, dict) and span.usage is None else None
        reply.usage_metadata = reply.usage_metadata or usage_of({"usage": span.usage}) or beside
    except InputError as error:
        raise InputError(f"{span.place}: {error}. Mend the count or delete it.") from None
    # A stamp refers to positions in the stored thread, which a request does not keep.
    reply.response_metadata.pop(STAMP_KEY, None)
    reply.response_metadata.setdefault("model_name", span.model)
    reply.id = f"{span.trace} {span.id}" if span.id else None
    return reply


def _request(span: Span, name: str) -> Conversation | None:
    """None if the input was not saved, was cut short, or is no list of messages."""
    given = decoded(span.input)
    saved = {**given} if isinstance(given, dict) else {"messages": given}
    match saved:
        # LangChain traces a batch of one request.
        case {"messages": [list(messages)] | list(messages)}:
            # Langfuse lists the tools among the messages.
            tools = [one["content"] for one in messages if _is_definition(one)]
            saved |= {"messages": [one for one in messages if not _is_definition(one)]}
            saved["tools"] = saved.get("tools") or tools
        case (
            {"messages": str(text)} | {"input": str(text)} | {"prompt": str(text)} | {"prompts": [str(text)]}
        ):
            saved["messages"] = None if text.startswith(("[", "{")) else [{"role": "user", "content": text}]
    saved["tools"] = saved.get("tools") or decoded(span.tools)
    if system := decoded(span.system):
        saved["system"] = {"parts": system} if isinstance(system, list) else system
    with suppress(InputError):
        return from_request({"model": span.model, **saved}, name, span.place, thread=span.thread)
    return None


def _is_definition(message: Any) -> bool:
    match message:
        case {"role": "tool", "content": {"function": _} | {"name": _}}:
            return "tool_call_id" not in message
    return False


def _with_states(
    spans: list[Span], calls: list[tuple[Span, AIMessage]], name: str
) -> tuple[list[Conversation], list[tuple[Span, AIMessage]]]:
    """The graphs' final states that tell more than the model calls do, and the calls that they do not hold.

    That is a state whose calls were not exported, or one with our stamps, which record its compactions.
    """
    traces, states = {span.trace for span, _ in calls}, []
    for span in spans:
        output = decoded(span.output) if span.kind == "other" and not span.parent else None
        if isinstance(output, dict) and isinstance(saved := output.get("messages"), list):
            with suppress(InputError):
                state = assemble([(span.place, one) for one in saved], name, span.place, thread=span.thread)
                if span.trace not in traces or any(STAMP_KEY in m.response_metadata for m in state.messages):
                    states.append(state)
    if not calls:
        return without_prefixes(states), calls
    waiting: dict[object, list[Span]] = defaultdict(list)
    for span, reply in reversed(calls):
        waiting[span.thread, gist(reply), _input_tokens(reply)].append(span)
    found, held = [], set()
    for state in without_prefixes(states):
        own = {
            position: waiting[key].pop()
            for position, reply in state.replies().items()
            if waiting[key := (state.thread, gist(reply), _input_tokens(reply))]
        }
        held |= set(map(id, own.values()))
        # A state holds neither the system prompt nor the tools, and may hold the calls of other traces.
        if own and (request := _request(own[max(own)], name)):
            carried = frozenset(state.replies().keys() - own.keys())
            state = replace(
                state, system=state.system or request.system, tools=request.tools, carried=carried
            )
        found.append(state)
    return found, [(span, reply) for span, reply in calls if id(span) not in held]


def _input_tokens(reply: AIMessage) -> int | None:
    return reply.usage_metadata["input_tokens"] if reply.usage_metadata else None


def _joined(
    calls: list[tuple[Span, AIMessage]], name: str, left_out: Counter[LeftOut]
) -> Iterator[Conversation]:
    """A call goes on from the one whose request opens its own. Any other reply in a request is not a call."""
    found: list[tuple[Conversation, dict[int, AIMessage]]] = []
    open_ends: dict[int, list[int]] = defaultdict(list)
    unread: dict[tuple[str | None, str | None], list[AIMessage]] = defaultdict(list)
    seen = set[str | None]()
    for span, reply in calls:
        scope = span.thread or span.trace
        if not reply.usage_metadata and (span.failed or not (span.output or span.end)):
            left_out[FAILED] += 1
        # Our own request for notes is no turn of the conversation, so it counts with its total only.
        elif (request := _request(span, name)) and not request.messages[-1].text.startswith(AUTOMATIC):
            messages = request.messages
            prefixes = [*accumulate(map(gist, messages), lambda *pair: hash(pair), initial=hash(span.thread))]
            answered = [n for n, message in enumerate(messages) if isinstance(message, AIMessage)]
            if ends := next(filter(None, (open_ends.get(prefixes[n]) for n in reversed(answered))), None):
                earlier, own = found[index := ends.pop()]
                found[index] = replace(request, compacted=earlier.compacted), own
            else:
                index, own = len(found), {}
                found.append((replace(request, compacted=bool(answered and scope and scope in seen)), own))
            own[len(messages)] = reply
            open_ends[prefixes[-1]].append(index)
            seen.add(scope)
        elif reply.usage_metadata:
            unread[span.thread, scope].append(reply)
        else:
            left_out[_BLANK] += 1
    for request, own in found:
        messages = [*request.messages, own[len(request.messages)]]
        for position, message in enumerate(messages):
            # A reply keeps the content that the next request had, and takes its usage and metadata from its
            # own span.
            told = own.get(position, message)
            metadata = {key: value for key, value in told.response_metadata.items() if key != STAMP_KEY}
            usage = {"usage_metadata": told.usage_metadata} if isinstance(told, AIMessage) else {}
            messages[position] = message.model_copy(
                update={"id": told.id, "response_metadata": metadata} | usage
            )
        yield replace(request, messages=messages, carried=frozenset(range(len(messages)) - own.keys()))
    for (thread, _), replies in unread.items():
        yield Conversation(name, None, [], [], [], thread=thread, totals_only=replies)
