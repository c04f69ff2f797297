"""The journal, with no model call."""

from langchain_context_budget.core.compaction.policy import Compaction, Selection


class Excerpts:
    """Accounts for every old step, and shows each result whole, as a digest or as a row."""

    def __call__(self, compaction: Compaction) -> Selection:
        return Selection(journal=True)
