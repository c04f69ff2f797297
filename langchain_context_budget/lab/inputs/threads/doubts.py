"""Why a request that was rebuilt from a thread may not be the one that the model saw."""

from collections.abc import Iterable
from typing import NamedTuple

from langchain_context_budget.adapters.capture.fates import shown_notes
from langchain_context_budget.core.state.plan import LAYOUT
from langchain_context_budget.core.state.short_form import STAMP_FORMAT
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.inputs.threads.thread import confirms

_CAPTURE = "A capture with content shows what was sent."


class Doubt(NamedTuple):
    brief: str
    """Ends a sentence, after "but"."""
    note: str
    shows_text: bool
    """False where the stored text may well be what was kept from the model."""


NO_RECORD = Doubt(
    "the call has no record of a budget",
    f"This reply has no record of a budget, so the whole history is taken to have been sent. {_CAPTURE}",
    True,
)
OLDER = Doubt(
    "an older release made the plan",
    "An older release made a plan of this thread. It tells which passages were shown, but that release's "
    "labels cannot be rebuilt, so today's stand in for them, and an edit to the history would go unnoticed.",
    True,
)
NO_DIGEST = Doubt(
    "the reply has no digest of the request",
    "The reply has no digest of its request, so an edit or a redaction would go unnoticed. Older releases "
    "stored one only with the server's count.",
    True,
)
SEALED = Doubt(
    "the notes cannot be opened",
    "The model's notes cannot be opened, so the request cannot be confirmed, and no text is shown. They open "
    "with the thread's secret, which a run's result and a saved conversation lack: give the checkpointer, or "
    "graph.get_state(config). If you did, a message that they cover was redacted or has been edited since.",
    False,
)
CHANGED = Doubt(
    "what was sent differs from what is stored",
    "What was sent differs from the stored messages, so no text is shown. Middleware listed before the "
    f"budget, such as a redactor, rewrote a message, or one has been edited since. {_CAPTURE}",
    False,
)
HANDED_ON = Doubt(
    "later middleware may have changed it",
    "This is the request as the budget handed it on. Middleware listed after the budget, such as a redactor, "
    "may have changed it. With the budget listed last, a request can be confirmed.",
    True,
)


def doubt_of(stamp: Stamp, view: View, thread: Iterable[Stamp]) -> Doubt | None:
    """None only if the reply's record confirms that the model was sent these messages."""
    if view.plan and view.plan.layout < LAYOUT:
        return OLDER
    if confirms(stamp, view):
        return HANDED_ON if _was_handed_on(stamp, thread) else None
    if has_sealed_notes(view):
        return SEALED
    # An older stamp keeps the digest of an earlier call's request if the server did not count this one.
    is_own = stamp.counted and (stamp.format == STAMP_FORMAT or stamp.counted.length == len(view.messages))
    return CHANGED if is_own or stamp.shown is not None else NO_DIGEST


def has_sealed_notes(view: View) -> bool:
    return not all(note.text for note in shown_notes(view))


def _was_handed_on(stamp: Stamp, thread: Iterable[Stamp]) -> bool:
    if stamp.format == STAMP_FORMAT:
        return bool(stamp.handed_on)
    # Older releases recorded this only with a plan.
    return any(isinstance(one.plan, dict) and one.plan.get("by_source") for one in thread)
