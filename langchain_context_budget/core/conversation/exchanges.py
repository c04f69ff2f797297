"""Tells the user's requests from tool output that arrives as user messages, and finds their replies.

An exchange is a request and everything up to the next one. Its closing reply is the last that calls nothing.
"""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import calls_of, role_of
from langchain_context_budget.core.conversation.steps import Step, step_at
from langchain_context_budget.core.conversation.vocabulary import OUTPUT_LABEL

Messages = History | Sequence[BaseMessage]

# An agent without tools writes its action last: a fenced block, a tag, or ReAct's `Action Input:` line.
_ACTION_END = re.compile(r"(?:```|</\w+>|Action Input:.*)\s*\Z")


def is_output(messages: Messages, at: int) -> bool:
    """Whether this user message answers an action, in a run of such. Anything else is the user's own."""
    return (
        _answers_action(messages, at) and sum(_answers_action(messages, at + n) for n in (-4, -2, 2, 4)) > 1
    )


def written_call(messages: Messages, at: int) -> dict[str, Any] | None:
    """The action that this reply ends in, as a call, if the next message is its output."""
    if not is_output(messages, at + 1):
        return None
    action = (text := _text(messages[at]))[action_start(text) :].strip()
    command = action.partition("\n")[2].removesuffix("```").strip() if action.startswith("```") else action
    return {"id": None, "name": "command", "args": command}


def is_request(messages: Messages, at: int) -> bool:
    return role_of(messages[at]) == "human" and not is_output(messages, at)


def request_before(messages: Messages, at: int) -> int | None:
    return next((n for n in reversed(range(at)) if is_request(messages, n)), None)


def closing_reply(messages: Messages, request: int) -> int | None:
    """None while the exchange is open, or if it was broken off in the middle of a call."""
    last = None
    for at in range(request + 1, len(messages)):
        if role_of(messages[at]) == "ai":
            last = at
        elif last is not None and is_request(messages, at):
            return None if calls_of(messages[last]) else last
    return None


def step_around(history: History, position: int) -> Step:
    """The step that holds this message, for reading only: its tokens are not counted."""
    while position and role_of(history[position]) == "tool":
        position -= 1
    return step_at(history, position, lambda _: 0)


def action_start(text: str) -> int:
    """Where the action begins in a reply that ends in one."""
    text = text.rstrip()
    if text.endswith("```"):
        return max(text.rfind("```", 0, len(text) - 3), 0)
    tag = re.search(r"</(\w+)>\Z", text[-60:])
    return max(text.rfind(f"<{tag[1]}" if tag else "Action:"), 0)


def _answers_action(messages: Messages, at: int) -> bool:
    if not 0 < at < len(messages) or role_of(messages[at]) != "human" or role_of(messages[at - 1]) != "ai":
        return False
    end = _text(messages[at - 1])[-300:].rstrip()
    # The cheap string tests come first, so that an ordinary chat never runs the regular expression.
    if not ((end.endswith(("```", ">")) or "Action Input:" in end) and _ACTION_END.search(end)):
        return False
    # A person answers a shell block too, and must never be taken for its output.
    return bool(OUTPUT_LABEL.match(_text(messages[at])))


def _text(message: BaseMessage) -> str:
    # `.text` copies the whole content.
    return message.content if isinstance(message.content, str) else str(message.text)
