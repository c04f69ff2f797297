"""Keeps what the provider acts on, under any policy: system messages in mid-history, and loaded tools."""

from collections.abc import Sequence

from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.truncate import head_and_tail
from langchain_context_budget.core.conversation.server_state import loaded_tools
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.state.plan import ShownStep

# Some agents add a system message on every turn, so only the newest get this share of the free room.
DIRECTIVE_SHARE = 0.4
# A tool stays loaded however little is shown of the results beside it.
RESULT_CHARACTERS, RESULT_TOKENS = 200, 100


def directives(candidates: Candidates, held: Sequence[Step], free: float) -> list[ShownStep]:
    """Newest first, less those that a later one repeats and those that are `held` already."""
    kept, seen, room = [], set[str](), DIRECTIVE_SHARE * free
    for step in reversed(candidates.steps):
        if step.role != "system" and all(isinstance(message.content, str) for message in step.messages):
            continue
        given = {name for message in step.messages for name in loaded_tools(message)}
        if step.role == "system":
            given = {str(step.messages[0].content)}
        if not given <= seen and step not in held:
            loading = [m for n, m in enumerate(step.messages) if n == 0 or loaded_tools(m)]
            tokens = min(
                step.tokens,
                candidates.meter.cost(loading) + RESULT_TOKENS * (len(step.messages) - len(loading)),
            )
            if tokens > room:
                continue
            room -= tokens
            cut = (
                passage
                for part in step.parts
                for passage in (
                    head_and_tail(part, RESULT_CHARACTERS) if part.role == "tool" else [part.passage()]
                )
                if part.kind != "media"
            )
            kept += candidates.kept([step] if tokens == step.tokens else cut) or [ShownStep(step.position)]
        seen |= given
    return kept
