"""What the stamps on a stored thread's replies tell of the requests that were sent."""

from dataclasses import replace
from itertools import product

from langchain_core.messages import AIMessage

from langchain_context_budget.adapters.formats.usage import served_model
from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.core.estimator.message_features import combined_digest
from langchain_context_budget.core.recall.results import with_current_recalls
from langchain_context_budget.core.state.notes import opened
from langchain_context_budget.core.state.plan import LAYOUT
from langchain_context_budget.core.state.stamp import Stamp, read_stamp
from langchain_context_budget.core.state.store import ReplyStore
from langchain_context_budget.core.view.render import Renderer
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.inputs.conversation import Conversation

OLDER_PLAN = (
    "An older release made a plan of this thread. It tells which passages were shown, but that release's "
    "labels cannot be rebuilt, so today's stand in for them, and an edit to the history would go unnoticed."
)
# A gateway may answer under another name than the client's. One name for each set of rules and media rates.
_FAMILIES = (
    "",
    "gpt-4",
    "gpt-6",
    "gpt-5-mini",
    "claude",
    "claude-3",
    "gemini",
    "gemini-2",
    "deepseek",
    "mistral",
)
# The name that last rebuilt a call to a model is tried first. This only saves time.
_worked: dict[str, tuple[str, str]] = {}


def stamps_of(conversation: Conversation) -> dict[int, Stamp]:
    """By the position of the reply, less those that came from another conversation."""
    store = ReplyStore(History(conversation.messages))
    replies = (n for n, message in enumerate(conversation.messages) if isinstance(message, AIMessage))
    own = (position for position in replies if position not in conversation.carried)
    return {position: stamp for position in own if (stamp := read_stamp(store.at(position)))}


def view_at(conversation: Conversation, position: int, stamp: Stamp) -> View | None:
    """The messages that the reply at this position answered. None if the history has changed since."""
    messages, reply = conversation.messages, conversation.messages[position]
    plan = ReplyStore(History(messages[: position + 1])).load(stamp.model, stamp.basis).plan
    if stamp.seen != position or (plan and plan.id) != stamp.plan_id:
        return None
    model, provider = str(served_model(reply) or ""), reply.response_metadata.get("model_provider")
    # A thread does not record its client, nor an older plan the recall tool. The digests pick both.
    names = [(model, str(provider or "")), (model, ""), *((name, "") for name in _FAMILIES)]
    recalls = (plan.recall,) if plan and plan.recall is not None else (True, False) if plan else (False,)
    history, found = History(messages[:position]), None
    by_source = bool(plan and plan.by_source)
    if plan:
        readable = {note.sealed: note for note in opened(plan.notes, history, conversation.secret)}
        plan = replace(plan, notes=tuple(readable.get(note.sealed, note) for note in plan.notes))
    history = with_current_recalls(history, None, by_source)
    for name, recall in product(sorted(names, key=lambda name: name != _worked.get(stamp.model)), recalls):
        view = Renderer(history, named_target(*name).rules, recall, by_source, len).render(plan)
        if view.plan == plan:
            if confirms(stamp, view):
                _worked[stamp.model] = name
                return view
            found = found or view
            if not stamp.counted or stamp.counted.length != len(view.messages):
                break
    if not found and plan and plan.layout < LAYOUT and plan.end <= position:
        # Its check covers labels that are gone, but its offsets still say what was shown.
        recall = any(map(calls_of, messages))
        return Renderer(history, named_target(*names[0]).rules, recall, False, len).apply(plan)
    return found


def confirms(stamp: Stamp, view: View) -> bool:
    """Whether these are the messages of the last request that the server counted."""
    return bool(stamp.counted and stamp.counted.messages == combined_digest(view.digests))
