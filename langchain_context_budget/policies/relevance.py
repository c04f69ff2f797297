"""Keeps the old steps that best match what is being asked now."""

from collections.abc import Iterator

from langchain_context_budget.core.compaction.journal.in_force import in_force
from langchain_context_budget.core.compaction.policy import Compaction
from langchain_context_budget.core.conversation.entries import entries_of
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.search.bm25 import scores

# Only this much of each step and of the query is indexed, so that one huge text cannot slow a compaction.
INDEXED_CHARACTERS = 20_000
# The share of the room for instructions that are in force and for the user's latest words.
INSTRUCTIONS_SHARE = 0.6


class Relevance:
    """Keeps what is in force and the user's words, then whole steps by BM25 against the current request."""

    def __call__(self, compaction: Compaction) -> Iterator[Step]:
        old, steps = compaction.old[::-1], compaction.steps
        entries = [entry for step in steps for entry in entries_of(step)]
        said = [entry for entry in reversed(entries) if entry.role == "human" and not entry.call]
        binding = [
            *in_force(entries, compaction.in_force_tools, "\n".join(entry.text for entry in said)),
            *said,
        ]
        asked = [step for step in compaction.pinned if step.role == "human"][-1:]
        query = "\n".join(step.text[:INDEXED_CHARACTERS] for step in (*asked, compaction.recent[-1]))
        ranks = dict(zip(old, scores([step.text[:INDEXED_CHARACTERS] for step in old], query), strict=True))
        spent = 0
        for ranking, share in (
            ([e.step for e in binding], INSTRUCTIONS_SHARE),
            (sorted(old, key=ranks.__getitem__, reverse=True), 1),
        ):
            for step in ranking:
                if step in ranks and spent + step.tokens <= share * compaction.room:
                    spent += step.tokens
                    del ranks[step]
                    yield step
