"""A conversation in one form, whatever it was saved as."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Annotated, Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field, ValidationError

from langchain_context_budget.adapters.formats.usage import read_usage
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.files import FORMATS
from langchain_context_budget.lab.inputs.left_out import FAILED, LeftOut
from langchain_context_budget.lab.inputs.messages.read import TOOL_OUTPUT, messages_from, paired, said_by
from langchain_context_budget.lab.inputs.messages.responses import as_messages
from langchain_context_budget.lab.inputs.messages.vendors import camel_keys

Placed = list[tuple[str, Any]]
"""Saved values, each with the words that locate it in an error."""
# Where OpenAI and Anthropic, the Responses API, Gemini, ShareGPT and SWE-agent keep the messages.
MESSAGE_LISTS = ("messages", "input", "contents", "conversations", "history")
_PROMPT_KEYS = ("system", "instructions", "systemInstruction", "systemPrompt")
_RETRIED = LeftOut("call", "that the history lacks, whose tokens are shared out over the others")
CARRIED = "context_budget_carried"
"""The key by which a reader marks a saved reply as no call of this conversation."""

_Quotes = Annotated[list[Annotated[str, Field(pattern=r"\S")]], Field(min_length=1)]


class Question(BaseModel):
    """Something that a successor would need to know of a conversation."""

    question: str
    evidence: list[_Quotes] = Field(min_length=1)
    """Alternatives, each a list of quotes that together give the answer."""
    answer: Any = None
    kind: str | None = None


class Quiz(BaseModel):
    """A conversation's questions, and the sizes at which they are meant to be asked."""

    questions: list[Question] = []
    window: int | None = Field(None, gt=0)
    reserve: int | None = Field(None, ge=0)


@dataclass(frozen=True, slots=True)
class Conversation:
    name: str
    model: str | None
    system: list[BaseMessage]
    """The system messages that open it."""
    messages: list[BaseMessage]
    """The rest. Recorded usage is the `usage_metadata` of the assistant's messages."""
    tools: list[dict[str, Any]]
    """Schemas in OpenAI's format."""
    folder: str = ""
    """Where it was found. A report sets folders side by side."""
    thread: str | None = None
    carried: frozenset[int] = frozenset()
    """Positions of the messages that came from another conversation, whose calls those replies are."""
    compacted: bool = False
    """Whether it opens with what another program's compaction kept."""
    questions: Sequence[Question] = ()
    window: int | None = None
    reserve: int | None = None
    """These two are the window and the response buffer that a file gives with its questions."""
    notes: Sequence[str] = ()
    left_out: Mapping[LeftOut, int] = field(default_factory=dict)
    totals_only: Sequence[AIMessage] = ()
    """The replies of paid calls whose requests are not known. A conversation of these has no messages."""
    total_input: int = 0
    """Of all its calls together, where a file records only that."""
    secret: str = field(default="", repr=False)
    """The thread's own, which opens the notes in its stamps."""
    logged: bool = False
    """Whether it is from a log or a trace, where a reply with one id in two files is one call."""

    def replies(self) -> dict[int, AIMessage]:
        """By position, the assistant's messages that answered a request of this conversation."""
        return {
            position: message
            for position, message in enumerate(self.messages)
            if isinstance(message, AIMessage) and position not in self.carried
            # A greeting that a script wrote answered no request.
            if position or message.usage_metadata
        }


def conversation_from(
    messages: Iterable[Any],
    name: str = "conversation",
    *,
    model: str | None = None,
    tools: Iterable[Any] = (),
) -> Conversation:
    """A conversation from LangChain messages, or from dicts in any form that a file may hold."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InputError(f'{name}: give a list of messages, such as `state.values["messages"]`.')
    placed = ((f"{name}, message {number}", saved) for number, saved in enumerate(messages, 1))
    return assemble(placed, name, name, model, tools)


def from_request(
    saved: Mapping[str, Any],
    name: str,
    place: str,
    places: Callable[[str], list[str]] | None = None,
    *,
    thread: str | None = None,
) -> Conversation:
    """From a request, a state or a record of a data set. `places` locates the messages under a key."""
    if (key := next((key for key in MESSAGE_LISTS if isinstance(saved.get(key), list)), None)) is None:
        raise InputError(f"{place}: there is no list of `messages`. {FORMATS}")
    messages, wheres = saved[key], places(key) if places else [place] * len(saved[key])
    if key == "history" and "trajectory" in saved:
        messages = _with_observations(messages)
    placed = [
        (f"{where}, message {n}", m) for n, (where, m) in enumerate(zip(wheres, messages, strict=True), 1)
    ]
    # Gemini's Python SDK keeps the prompt and the tools under `config`.
    fields = camel_keys({**saved["config"], **saved} if isinstance(saved.get("config"), dict) else saved)
    if system := next(filter(None, map(fields.get, _PROMPT_KEYS)), None):
        prompt = system if isinstance(system, dict) else {"content": system}
        placed.insert(0, (f"{place}, system prompt", {**prompt, "role": "system"}))
    model = fields.get("model") or fields.get("modelId")
    found = assemble(
        placed, name, place, model if isinstance(model, str) else None, _tools(fields, place), thread
    )
    match saved:
        case {"info": {"model_stats": {"tokens_sent": int(total), "api_calls": int(calls)}}} if (
            0 < total < 10**12
        ):
            retried = max(calls - len(found.replies()), 0)
            found = replace(found, total_input=total, left_out={**found.left_out, _RETRIED: retried})
    # A graph's state may have `questions` of its own, which come with no evidence.
    asked = saved["questions"] if isinstance(saved.get("questions"), list) else []
    if not any(isinstance(one, dict) and "evidence" in one for one in asked):
        return found
    try:
        return replace(found, **dict(Quiz.model_validate(saved)))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{place}: `{key}` is missing or wrong. Each of the `questions` needs a `question`, and "
            "`evidence` that is a list of lists of quotes."
        ) from None


def numbered(conversations: Iterable[Conversation]) -> list[Conversation]:
    """Those that share a name are told apart by a number."""
    found, so_far = list(conversations), Counter[str]()
    counts = Counter(one.name for one in found)
    for index, one in enumerate(found):
        so_far[one.name] += 1
        if counts[one.name] > 1:
            found[index] = replace(one, name=f"{one.name}#{so_far[one.name]}")
    return found


def assemble(
    placed: Iterable[tuple[str, Any]],
    name: str,
    place: str,
    model: str | None = None,
    tools: Iterable[Any] = (),
    thread: str | None = None,
) -> Conversation:
    messages: list[BaseMessage] = []
    waiting: list[ToolCall] = []
    carried, left_out = set[int](), Counter[LeftOut]()
    for where, saved in as_messages(placed, left_out):
        try:
            for message in messages_from(saved):
                # SWE-agent opens a history with demonstrations, which no model of this run wrote.
                if isinstance(saved, dict) and (saved.get(CARRIED) or saved.get("is_demo")):
                    carried.add(len(messages))
                messages.append(paired(message, messages, waiting))
        except InputError as error:
            raise InputError(f"{where}: {error}. Mend the message or delete it.") from None
    system = list(takewhile(lambda message: isinstance(message, SystemMessage), messages))
    if len(system) == len(messages):
        raise InputError(f"{place}: there is no user or assistant message. Give a conversation that has one.")
    schemas = [_schema(tool, f"{place}, tool {number}") for number, tool in enumerate(tools, 1)]
    return Conversation(
        name,
        model or _model_of(messages),
        system,
        messages[len(system) :],
        schemas,
        thread=thread,
        carried=frozenset(position - len(system) for position in carried if position >= len(system)),
        left_out=left_out,
    )


def totals_only(replies: Placed, name: str, left_out: Counter[LeftOut]) -> Conversation:
    """The calls of a log that are in none of its histories. One with no count was not paid for."""
    found = assemble(replies, name, name).replies().values() if replies else ()
    paid = [reply for reply in found if read_usage(reply)]
    unpaid = sum(not saved.get(CARRIED) for _, saved in replies) - len(paid)
    return Conversation(
        name, None, [], [], [], left_out=left_out + Counter({FAILED: unpaid}), totals_only=paid
    )


def _with_observations(history: list[Any]) -> list[Any]:
    """SWE-agent has no user but the one who sets the task."""
    roles = [item.get("role") if isinstance(item, dict) else None for item in history]
    pairs = zip(history, pairwise([None, *roles]), strict=True)
    return [item | said_by(TOOL_OUTPUT) if turn == ("assistant", "user") else item for item, turn in pairs]


def _tools(fields: Mapping[str, Any], place: str) -> list[Any]:
    tools = fields.get("tools") or fields.get("functions") or fields.get("toolConfig") or []
    if isinstance(tools, dict) and "toolConfig" in fields:
        tools = tools.get("tools", [])
    # ShareGPT keeps them as a string of JSON.
    with suppress(ValueError, RecursionError):
        tools = json.loads(tools) if isinstance(tools, str) else tools
    if not isinstance(tools, list):
        raise InputError(f"{place}: `tools` is not a list. Give a list of tool schemas, or leave it out.")
    found = []
    for tool in tools:
        match camel_keys(tool) if isinstance(tool, dict) else tool:
            case {"functionDeclarations": list(declared)}:
                found += declared
            case {"toolSpec": {"inputSchema": {"json": parameters}} as spec}:
                found.append({**spec, "parameters": parameters})
            case {"cachePoint": _}:
                pass
            case {"googleSearch": _} | {"codeExecution": _} | {"urlContext": _} as built_in:
                found.append({"type": next(iter(built_in))})
            case _:
                found.append(tool)
    return found


def _model_of(messages: list[BaseMessage]) -> str | None:
    names = (m.response_metadata.get(key) for m in reversed(messages) for key in ("model_name", "model"))
    return next((name for name in names if isinstance(name, str)), None)


def _schema(tool: Any, place: str) -> dict[str, Any]:
    match tool:
        case {"function": {"name": str()}}:
            return {"type": "function", **tool}
        case {"type": str(kind)} if kind not in ("function", "custom"):
            return dict(tool)
        case {"name": str(name)}:
            parameters = (
                tool.get("parameters")
                or tool.get("input_schema")
                or camel_keys(tool).get("parametersJsonSchema")
            )
            given = {"name": name, "description": tool.get("description"), "parameters": parameters}
            return {"type": "function", "function": {k: v for k, v in given.items() if v is not None}}
        case _ if callable(tool) or hasattr(tool, "args_schema"):
            return convert_to_openai_tool(tool)
    raise InputError(f"{place}: it has no `name`. Give a tool schema in OpenAI's or Anthropic's format.")
