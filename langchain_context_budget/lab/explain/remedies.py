"""Says what became of a message whose text a request lost, and which settings would keep it."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from langchain_context_budget.adapters.capture.fates import shown_notes
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.state.plan import Plan
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.core.view.view import View
from langchain_context_budget.lab.wording import REASONS

_JOURNAL_POLICIES = ("excerpts", "summarize")
_EARLY = ("compact_at", "cheapest", "price_step")
# About how many characters of results stay in force for each token of the conversation's room.
_CHARACTERS_IN_FORCE = 1.3
_BECAME = {
    "digest": "became a digest, which does not have the text in these words",
    "row": "became a row of the journal, and its text was left out",
    "folded": "was folded into a range of the journal, and its text was left out",
    "shortened": "was shortened, and this part was left out",
    "left out": "was left out",
}


def compactions_of(stamp: Stamp) -> Iterator[str]:
    for one in stamp.compactions or ():
        yield (
            f"Compacted from {one.tokens_before:,} to {one.tokens_after:,} tokens by our estimate, and from "
            f"{one.messages_before:,} to {one.messages_after:,} messages. "
            f"Policy: {one.policy}. Reason: {REASONS.get(one.reason, one.reason)}."
        )


@dataclass(frozen=True)
class Loss:
    """The first call that lacked a text, and the newest message that had it."""

    stamp: Stamp
    view: View
    position: int
    fate: str
    tool: str | None
    tool_characters: int
    """The length of this result and of the tool's later ones."""
    is_new: bool
    """Whether the message had just arrived."""
    is_pinned: bool

    def cause(self) -> Iterator[str]:
        stamp, at = self.stamp, self.position
        if stamp.compactions:
            yield from compactions_of(stamp)
        elif stamp.plan:
            yield "A compaction removed it. The release that wrote this reply did not record why."
        else:
            yield "Nothing was compacted here. The call followed an earlier plan, or the history was mended."
        if self.is_new and at in self.view.shortened:
            how = "so a digest stood in for it" if self.fate == "digest" else "and this part was cut"
            yield f"Message {at + 1} did not fit when it arrived, {how}."
        else:
            yield f"Message {at + 1} {_BECAME.get(self.fate, 'was sent without it')}.{self._notes()}"

    def remedies(self, missed_lookup: bool) -> Iterator[str]:
        """Only those that can bear on this loss. `missed_lookup`: a later user message did not find it."""
        plan, made, ref = self.view.plan or Plan(), self.stamp.compactions, self.position + 1
        policy, reason = (made[-1].policy, made[-1].reason) if made else ("", "")
        limit = reason if reason.endswith("_zone") else "window"
        if self.is_new or self.is_pinned:
            yield f"Make the message smaller, or raise `{limit}`. No pin or policy keeps what does not fit."
        else:
            # Newer results of the same tool would push this one out again.
            if self.tool and self.tool_characters <= _CHARACTERS_IN_FORCE * (self.stamp.room or inf):
                needs = "" if policy in _JOURNAL_POLICIES else ", under the policy `summarize` or `excerpts`"
                yield f'`in_force_tools=["{self.tool}"]` keeps that tool\'s newest results whole{needs}.'
            yield "`pin(message)`, as the message enters the thread, keeps it in every request."
            if reason == "requested":
                yield "`request_compaction` takes `keep`, to say what matters, and a higher `to` leaves more."
            elif reason in _EARLY:
                yield (
                    "`compact_at` made this compaction before the budget was full. Give it a larger size, or "
                    "unset it, and messages stay whole for longer."
                )
            elif not plan.slides:
                yield f"A higher `compact_to`, or a larger `{limit}`, leaves more after each compaction."
            yield self._about_notes(policy)
        if missed_lookup and not plan.slides:
            yield (
                "`lookup` did not bring it back for a later user message. It must be on, and the message "
                "must share words with the text, unless `lookup_embeddings` is set."
            )
        if plan.recall:
            yield f'The model could have called {RECALL_TOOL}(ref="{ref}"). Your prompt can say when to.'
        else:
            yield f'With `recall="on"` the model can read it again, by {RECALL_TOOL}(ref="{ref}").'

    def _notes(self) -> str:
        plan, shown = self.view.plan or Plan(), shown_notes(self.view)
        covering = [note for note in plan.notes if note.covers(self.position)]
        if not covering:
            is_owed = self.position in range(*plan.owed or (0, 0))
            return " Notes on it were still to be written." if is_owed else ""
        if not any(note in shown for note in covering):
            return " The request had no room for the notes on it."
        if not all(note.text for note in covering):
            return " The model's notes cover it, but cannot be opened."
        return " The model's notes cover that message, but do not have this text."

    @staticmethod
    def _about_notes(policy: str) -> str:
        if policy == "summarize":
            return "Notes keep what the work seems to need, so say in the task or the prompt what matters."
        # The stamp names `excerpts` also where it stood in for a policy that failed.
        failed = " If it is set, it failed here: see `fallback` in the compaction event."
        return (
            '`policy="summarize"`, the default, has the model take notes first, which may keep its sense.'
            + failed * (policy == "excerpts")
        )
