"""Keeps the recall tool's stored results from showing what the model may not see.

The tool runs on graph state, which earlier middleware has not redacted. Unless that is just what reached us,
the tool stores `PENDING`, and each request answers the call from its own messages. A stored answer is
withdrawn once a message that it quotes has changed or moved.
"""

import threading
from typing import Any

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from langchain_context_budget.core.conversation.exchanges import step_around
from langchain_context_budget.core.conversation.fingerprints import fingerprint, signature
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.marks import RECALL_KEY
from langchain_context_budget.core.digests import digest
from langchain_context_budget.core.recall.answer import Answer, Recall
from langchain_context_budget.core.search.ranking import Embedder
from langchain_context_budget.core.state.stamp import read_stamp
from langchain_context_budget.core.state.store import ReplyStore

PENDING = "[The answer is put into the model's request, and is not stored.]"
WITHDRAWN = (
    "[Withdrawn: messages that this quoted have been changed or removed since. Recall again if need be.]"
)

_answers: LRUCache[int, Answer] = LRUCache(512)
_lock = threading.Lock()


def with_current_recalls(history: History, embedder: Embedder | None, by_source: bool) -> History:
    """The history with each result of the recall tool as the model may see it now."""
    messages = None
    for at in history.where("name", RECALL_TOOL):
        if (message := history[at]).content == PENDING:
            content, mark = _answered(history, at, embedder, by_source)
            update = {
                "content": content,
                "response_metadata": {**message.response_metadata, RECALL_KEY: mark},
            }
            message = message.model_copy(update=update | ({"name": mark["name"]} if "role" in mark else {}))
        elif not _holds(message.response_metadata.get(RECALL_KEY), history):
            message = withdrawn(message)
        if message is not history[at]:
            messages = messages or [*history.system, *history.since(0)]
            messages[len(history.system) + at] = message
    return History(messages) if messages else history


def withdrawals(stored: History) -> list[BaseMessage]:
    """Replacements for the stored results that quote something which the application has erased."""
    results = (stored[at] for at in stored.where("name", RECALL_TOOL))
    return [withdrawn(m) for m in results if m.id and not _holds(m.response_metadata.get(RECALL_KEY), stored)]


def withdrawn(result: BaseMessage) -> BaseMessage:
    metadata = {key: value for key, value in result.response_metadata.items() if key != RECALL_KEY}
    return result.model_copy(update={"content": WITHDRAWN, "response_metadata": metadata})


def _holds(mark: Any, history: History) -> bool:
    try:
        return mark is None or fingerprint(history.at(mark["quotes"])) == mark["check"]
    except (TypeError, KeyError, IndexError):
        return False


def _answered(history: History, at: int, embedder: Embedder | None, by_source: bool) -> Answer:
    step = step_around(history, at)
    call = next((part.call for part in step.parts if part.position == at), None)
    stamp = read_stamp(ReplyStore(history).at(step.position))
    if (
        not call
        or not isinstance(call["args"], dict)
        or (stamp and stamp.seen != step.position and call["args"].get("ref"))
    ):
        return Answer(WITHDRAWN, {})
    earlier = history.until(step.position)
    key = digest((signature(earlier), call["args"], by_source, stamp and stamp.room))
    with _lock:
        answer = _answers.get(key)
    if answer is None:
        answer = Recall(History(earlier), stamp, embedder, by_source).answer(call["args"])
        with _lock:
            _answers[key] = answer
    return answer
