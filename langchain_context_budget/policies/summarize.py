"""The default: the journal, with a model's notes on what it cannot keep."""

from dataclasses import dataclass
from typing import Any

from langchain_context_budget.core.compaction.policy import Compaction, Selection

# Notes keep what old steps said, so whole ones fill only this share of the room.
WHOLE_STEPS_SHARE = 0.4


@dataclass(frozen=True)
class Summarize:
    """As `Excerpts`, and `model`, or else the agent's own, takes notes on prose and talk before they leave.

    If the model fails, the call goes on without those notes, and the next compaction asks for them again.
    """

    model: Any = None

    def __call__(self, compaction: Compaction) -> Selection:
        return Selection(journal=True, writer=compaction.writer(self.model), share=WHOLE_STEPS_SHARE)
