"""Builds conversations, and checks requests the way a provider would."""

import random

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool

WORDS = (  # noqa: SIM905
    "order invoice ledger branch commit parser socket buffer window request client server schema record "
    "value index cursor handle stream packet the of and to with from into after before"
).split()
_SPEAKERS = (HumanMessage, AIMessage)


def text(words, seed=0):
    """Lines of made-up log output, different for each seed."""
    rng = random.Random(seed)
    pieces = [rng.choice(WORDS) if n % 9 else f"item_{rng.randrange(10**5)}" for n in range(words)]
    return "\n".join(" ".join(pieces[n : n + 9]) for n in range(0, words, 9))


@tool
def read(page: int, words: int = 150) -> str:
    """Read one page of the log."""
    return f"Page {page}\n{text(words, page)}"


def calling(*pages, words=150, content="", ids=None):
    """An assistant message that calls `read` once for each page."""
    ids = ids or [f"call_{page}" for page in pages]
    calls = [
        {"id": key, "name": "read", "args": {"page": page, "words": words}}
        for key, page in zip(ids, pages, strict=True)
    ]
    return AIMessage(content, tool_calls=calls)


def result(page, words=150, key=None):
    return ToolMessage(read.func(page, words), tool_call_id=key or f"call_{page}", name="read")


def step(name, output, status="success", **args):
    """A call of any tool, and its result."""
    call = {"id": "c", "name": name, "args": args}
    return [AIMessage("", tool_calls=[call]), ToolMessage(output, tool_call_id="c", name=name, status=status)]


def asking(**args):
    """An assistant message that calls the recall tool."""
    return AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": args}])


def reading_script(pages, words=150):
    return [calling(page, words=words) for page in range(pages)]


def history(steps, words=150, task="Find the faulty invoice."):
    pairs = ((calling(page, words=words), result(page, words)) for page in range(steps))
    return [HumanMessage(task), *(message for pair in pairs for message in pair)]


def talk(turns, words=20):
    """A chat with no tools, which ends in a reply."""
    return [speaker(text(words, 2 * n + k)) for n in range(turns) for k, speaker in enumerate(_SPEAKERS)]


def everything(messages):
    """All the text of these messages, their calls included."""
    calls = (getattr(m, "tool_calls", ()) for m in messages)
    return "\n".join(
        line
        for message, own in zip(messages, calls, strict=True)
        for line in (message.text, *(f"{call['name']}: {call['args']}" for call in own))
    )


def shape(messages):
    """What a provider sees of each message."""
    return [
        (m.type, m.content, getattr(m, "tool_calls", None), getattr(m, "tool_call_id", None))
        for m in messages
    ]


def extends(earlier, later):
    return shape(later[: len(earlier)]) == shape(earlier)


def assert_valid(request):
    """At most one system message, first; then a user's; each call directly followed by one result."""
    body = request[1:] if request[0].type == "system" else request
    assert body[0].type == "human"
    waiting = []
    for message in body:
        assert message.type != "system"
        if message.type == "tool":
            assert message.tool_call_id in waiting
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            calls = [*getattr(message, "tool_calls", []), *getattr(message, "invalid_tool_calls", [])]
            waiting = [call["id"] for call in calls]
    assert not waiting
