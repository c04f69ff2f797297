"""Tells the stored conversation from the frame: messages that a template or middleware adds for one call."""

from collections.abc import Container, Sequence
from itertools import groupby

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.state.stamp import STAMP_KEY

# More than this is a conversation from somewhere else, which is better compacted than sent whole.
MAX_MESSAGES = 64

Frame = list[tuple[int, BaseMessage]]
"""In order, each message with the number of stored ones that come before it."""


def split_frame(history: History, stored: Sequence[BaseMessage] | None) -> tuple[History, Frame]:
    """`stored` is the conversation in graph state. If none of it is in the request, no frame is found."""
    # The usual call ends here, without a pass over the thread. So does one with rewritten messages.
    if not stored or len(history) == len(History(stored)):
        return history, []
    messages, at, ids = history.since(0), 0, {getattr(message, "id", None) for message in stored} - {None}
    if not any(message.id in ids for message in messages):
        return history, []
    own: list[BaseMessage] = []
    frame: Frame = []
    for is_stored, group in groupby(_which_are_stored(messages, ids)):
        run = messages[at : (at := at + len([*group]))]
        before, after = (
            role_of(own[-1]) if own else None,
            role_of(messages[at]) if at < len(messages) else None,
        )
        kept = range(len(run)) if is_stored else _stand_ins([*map(role_of, run)], before, after)
        for n, message in enumerate(run):
            if n in kept:
                own.append(message)
            else:
                frame.append((len(own), message))
    return (History(own), frame) if 0 < len(frame) <= MAX_MESSAGES else (history, [])


def _which_are_stored(messages: Sequence[BaseMessage], ids: Container[object]) -> list[bool]:
    flags: list[bool] = []
    for message in messages:
        if (role := role_of(message)) == "tool" and flags:
            # A result goes with its call.
            flags.append(flags[-1])
        else:
            # Positions skip the system messages that open the state. A reply of ours is about to be stored.
            is_known = message.id in ids or STAMP_KEY in message.response_metadata
            flags.append(is_known and (role != "system" or any(flags)))
    return flags


def _stand_ins(roles: list[str], before: str | None, after: str | None) -> Sequence[int]:
    """Which of a run of unknown messages belong to the conversation, given the roles on either side."""
    if before and roles.count("ai") > (0 if before != "ai" and after == "human" else 1):
        # Replies that middleware has rebuilt, or an exchange that a node keeps to itself.
        return range(len(roles))
    if before in (None, "ai") and after in (None, "ai"):
        # The user's turn is missing here: a template has filled it in, or middleware has rewritten it.
        asked = [n for n, role in enumerate(roles) if role == "human"]
        return asked[-1:] if asked else range(len(roles))
    return ()
