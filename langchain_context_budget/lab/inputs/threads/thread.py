"""What the stamps on a stored thread's replies tell of the requests that were sent."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

from langchain_core.messages import AIMessage

from langchain_context_budget.adapters.capture.fates import omitted_from
from langchain_context_budget.adapters.capture.record import Omitted
from langchain_context_budget.adapters.formats.usage import served_model
from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.core.estimator.message_features import combined_digest, features_of
from langchain_context_budget.core.recall.results import with_current_recalls
from langchain_context_budget.core.state.notes import opened
from langchain_context_budget.core.state.stamp import Stamp, read_stamp
from langchain_context_budget.core.state.store import ReplyStore
from langchain_context_budget.core.view.render import Renderer
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.inputs.conversation import Conversation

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


def view_at(
    conversation: Conversation, position: int, stamp: Stamp, earlier: Stamp | None = None
) -> View | None:
    """The request that the reply at this position answered, made from the messages as they are stored.

    Only `confirms` tells whether their text is what was sent. None if messages have come or gone since.
    An `earlier` call under the same plan can still tell the provider's rules after a later message is edited.
    """
    messages, reply = conversation.messages, conversation.messages[position]
    plan = ReplyStore(History(messages[: position + 1])).load(stamp.model, stamp.basis).plan
    if stamp.seen != position or (plan and plan.id) != stamp.plan_id:
        return None
    model, provider = str(served_model(reply) or ""), reply.response_metadata.get("model_provider")
    # A thread does not record its client, so try each provider's rules until the stored digest matches.
    names = [(model, str(provider or "")), (model, ""), *((name, "") for name in _FAMILIES)]
    history, found = History(messages[:position]), None
    by_source, recall = bool((plan and plan.by_source) or stamp.handed_on), bool(plan and plan.recall)
    if plan:
        readable = {note.sealed: note for note in opened(plan.notes, history, conversation.secret)}
        plan = replace(plan, notes=tuple(readable.get(note.sealed, note) for note in plan.notes))
        recall = any(map(calls_of, messages)) if plan.recall is None else recall
    history = with_current_recalls(history, None, by_source)
    for name in sorted(names, key=lambda name: name != _worked.get(stamp.model)):
        renderer = Renderer(history, named_target(*name).rules, recall, by_source, len)
        view = renderer.render(plan)
        if plan and view.plan != plan:
            # A message was rewritten, or the plan is of an older layout. The plan still says which messages
            # were shown.
            return renderer.apply(plan) if plan.lines_up_with(history) else None
        if confirms(stamp, view) or (earlier and confirms(earlier, next(views_before(view, [earlier.seen])))):
            _worked[stamp.model] = name
            return view
        found = found or view
        if _digest(stamp) is None:
            break
    return found


def views_before(view: View, positions: Iterable[int]) -> Iterator[View]:
    """The requests that the replies at these positions answered, each a prefix of this view.

    They have only the plan, the messages and their digests.
    """
    reached = [*accumulate((-1 if at is None else at for at in view.positions), max)]
    for position in positions:
        end = bisect_left(reached, position)
        yield View(view.plan, view.messages[:end], digests=view.digests[:end])


def omitted_in(conversation: Conversation, view: View) -> Omitted:
    """The form in which a view of this thread shows each stored message."""
    history = History(conversation.messages[: view.plan.end if view.plan else 0])
    history = with_current_recalls(history, None, bool(view.plan and view.plan.by_source))
    return omitted_from(view, view.messages, history.since(0))


def confirms(stamp: Stamp, view: View) -> bool:
    """Whether these are the messages that the budget sent."""
    return _digest(stamp) == combined_digest(view.digests)


def confirms_system(stamp: Stamp, conversation: Conversation) -> bool:
    """Whether the stored system messages were the whole prompt, which only a counted request records."""
    rules = named_target(*_worked.get(stamp.model, ("", ""))).rules
    digests = [features_of(message, rules).digest for message in conversation.system]
    return stamp.shown is None and bool(stamp.counted and stamp.counted.system == combined_digest(digests))


def _digest(stamp: Stamp) -> int | None:
    return stamp.counted.messages if stamp.shown is None and stamp.counted else stamp.shown
