"""Names what the input does not allow, and what was inferred from it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from langchain_context_budget.core.events import UsageEvent
from langchain_context_budget.lab.inputs import Session
from langchain_context_budget.lab.inputs.left_out import left_out_notes
from langchain_context_budget.lab.inputs.session import UNKNOWN
from langchain_context_budget.lab.report.baselines import Baselines
from langchain_context_budget.lab.report.item_totals import ItemTotal
from langchain_context_budget.lab.wording import counted


def notes_of(
    sessions: Sequence[Session], entries: Sequence[ItemTotal], baselines: Baselines
) -> Iterator[str]:
    kinds = {session.kind for session in sessions}
    if "event log" in kinds:
        yield (
            "An event log has totals but no items, so it cannot show sources, repetition, the stable prefix, "
            "unused tools, files and retrieval, or what the user typed. "
            "Set CONTEXT_BUDGET_CAPTURE_DIR for those."
        )
    if "conversation" in kinds:
        yield (
            "A saved conversation is not what the model received. Each call is taken to have sent the whole "
            "history, so trimming and changes to the prompt or tools cannot show. A capture shows them."
        )
    as_user = {
        (id(e.session), e.item.position)
        for e in entries
        if e.item.authority == "user" and e.item.category == "tool_outputs"
    }
    if as_user:
        yield (
            f"Counted as tool output, not as typed: {counted(len(as_user), 'user message')}. "
            "They follow the assistant's and open as output does (<output>, Observation:), "
            "or carry markup after one that did."
        )
    if opaque := {entry.item.identity for entry in entries if "opaque" in entry.item.blocks}:
        yield f"Blocks that cannot be read are counted as opaque, in {counted(len(opaque), 'message')}."
    if baselines.files_and_retrieval and baselines.files_and_retrieval.guessed:
        yield "Files and retrieval are guessed from tool names and commands. Use tag() to be sure."
    if estimated := sum(not call.reported for session in sessions for call in session.calls):
        yield f"Tokens are estimates on {counted(estimated, 'call')} with no count from the server."
    if unknown := sum(UNKNOWN in call.categories for session in sessions for call in session.calls):
        yield (
            f"Only the server's counts are known of {counted(unknown, 'call')}, which are in the totals as "
            "`unknown`: spans without content, rewound or aborted replies, or requests for summaries."
        )
    doubts = Counter(call.doubt for session in sessions for call in session.calls if call.doubt)
    for doubt, calls in doubts.items():
        yield (
            f"Unconfirmed on {calls:,} of {counted(baselines.calls, 'call')}: the items are rebuilt from the "
            f"messages as they are stored now, but {doubt}. So the split by item and source may be "
            "wrong. Recorded totals stand. `context-budget explain` tells more of any one call."
        )
    if shrunk := sum(session.shrunk for session in sessions):
        yield (
            f"On {counted(shrunk, 'call')} the server counted less than the history holds, as happens when "
            "it is trimmed. The totals are the server's, shared out over all the messages."
        )
    events = (event for session in sessions for event in session.events)
    if others := [e for e in events if isinstance(e, UsageEvent) and e.purpose != "reply"]:
        purposes = ", ".join(f"{n:,} {name}" for name, n in Counter(e.purpose for e in others).items())
        yield (
            f"In the cost but in no other figure: {counted(len(others), 'request')} besides the replies "
            f"({purposes}), with {sum(event.input_tokens for event in others):,} input tokens."
        )
    yield from left_out_notes(session.left_out for session in sessions)
    if baselines.cost is None:
        yield "For the cost, set CONTEXT_BUDGET_INPUT_PRICE and CONTEXT_BUDGET_OUTPUT_PRICE."
    for note, count in Counter(note for session in sessions for note in session.notes).items():
        yield note if count == len(sessions) else f"In {counted(count, 'session')}: {note}"
