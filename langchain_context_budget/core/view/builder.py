"""Lays out one plan: the steps that it shows, and the journal, notes and lookups between them.

Text keeps the role that it came in. A user's words are quoted in a user message, a result in a result.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage

from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.entries import Entry
from langchain_context_budget.core.conversation.parts import blocks_of, calls_of, parts_of, role_of
from langchain_context_budget.core.conversation.server_state import is_compaction
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.request import Rules
from langchain_context_budget.core.state.plan import Form, Lookup, Plan, Span
from langchain_context_budget.core.view import excerpts
from langchain_context_budget.core.view.cache import Progress
from langchain_context_budget.core.view.excerpts import Texts
from langchain_context_budget.core.view.journal import Journal
from langchain_context_budget.core.view.sequence import MessageSequence
from langchain_context_budget.core.view.view import View

# Up to FEW_STEPS brief calls stay real. A made-up recall call would cost as much, and invite imitation.
FEW_STEPS, BRIEF_CHARACTERS = 2, 300

_Source = tuple[str, str | None]
"""A role and, where later middleware may go by it, the name of a speaker or a tool."""


class ViewBuilder(MessageSequence):
    """Takes the steps that a plan shows, in order, and writes what stands for the gaps between them."""

    def __init__(self, journal: Journal, rules: Rules, start: Progress) -> None:
        super().__init__(journal.history, rules, start)
        self._journal, self._shown = journal, self._plan or Plan()
        self._recall = bool(self._shown.recall)
        self._makes_up_calls = self._recall and rules.synthetic_calls and not self._shown.by_source
        self.quoted: list[int] = []
        """The positions of the stored messages that a journal or a lookup has read."""
        self._merged: list[Span] = []
        self._explained = False
        """Whether the request has said yet that something is left out."""
        self._notes = [] if start.reached else [*self._shown.notes[self._shown.hidden_notes :]]
        self._late = {note for above, note in pairwise(self._notes) if note.start < above.end}
        self._lookups = {lookup.before: lookup for lookup in self._shown.lookups}

    def show(self, step: Step, form: Form = Form.WHOLE, spans: Sequence[Span] = ()) -> None:
        if form == Form.MERGED:
            self._merged += spans
            return
        self.reach(step.position)
        if step.role == "ai":
            self._begin_turn(step.position)
        if lookup := self._lookups.get(step.position):
            self._write_lookup(lookup)
        if form == Form.DIGESTED:
            self.view.shortened.update(range(step.position + 1, step.end))
            step = excerpts.digested(step, self._recall)
        self.send(step, self._in_place(step, spans) if form else {})
        if self._plan and not form and step.role == "ai":
            self._send_recalled_media(step)

    def finish(self, rest: Iterable[Step]) -> View:
        for step in rest:
            self.show(step)
        if not self.view.messages and len(self._history):
            self.open()
        self._begin_turn(len(self._history))
        return self.view

    def reach(self, end: int) -> None:
        """Writes what stands for the messages between the last step shown and this position."""
        if self._plan is None:
            return
        if not self.view.messages and end < len(self._history) and is_compaction(self._history[end]):
            # The provider's own summary must come first, and it covers whatever our notes did up to here.
            self.reached, self._notes = end, [note for note in self._notes if note.end > end]
        if end > (start := self.reached):
            breaks = [at for at in self._plan.breaks if start < at < end]
            for chapter in pairwise([start, *breaks, end]):
                self._write_gap(*chapter, alone=not breaks)
            self.reached = end
        if end >= self._plan.end:
            self._write_notes(len(self._history))

    def _write_gap(self, start: int, end: int, alone: bool) -> None:
        plan, self.separator = self._shown, labels.CONTINUED
        if plan.details:
            listed, folded = self._journal.listed(plan, start, end)
        else:
            listed, folded = excerpts.quotes(self._history, self._merged, self._journal.length), ""
            self._merged = []
        if not (listed or folded):
            self._mark_gap(start, end)
            return
        steps = dict.fromkeys(entry.step for entry in listed)
        self.quoted += [at for step in steps for at in range(step.position, step.end)]
        self.view.quoted.update(entry.position for entry in listed)
        are_brief = all(calls_of(step.messages[0]) and _size(step) <= BRIEF_CHARACTERS for step in steps)
        if alone and not folded and len(steps) <= FEW_STEPS and are_brief:
            self._send_briefly(listed, end)
        else:
            self._write_journal(start, end, listed, folded)
        self._write_notes(end)

    def _mark_gap(self, start: int, end: int) -> None:
        """Other gaps are marked by a separator, or lie between two steps of a tool loop."""
        mark, following = labels.left_out(start, end, recall=False), self._history.since(end)[:1]
        before_user = bool(following) and role_of(following[0]) == "human"
        if self.last_role == "ai" and before_user:
            # Unmarked, two exchanges from far apart would read as one conversation.
            self.write(HumanMessage(mark, id=labels.own_id(start, "gap")))
        elif self._makes_up_calls and self.last_role != "ai" and not (before_user or self._explained):
            self._explained = True
            text = "\n".join([labels.left_out(start, end, self._recall), *self._due_notes(end).values()])
            self.write_recall(start, end, text, labels.own_id(start, "gap"))
        else:
            self.separator = mark

    def _write_journal(self, start: int, end: int, listed: list[Entry], folded: str) -> None:
        groups = self._by_source(
            listed,
            ("tool", None)
            if self._makes_up_calls
            and folded
            and any(len(step.messages) > 1 for step in self._journal.between(start, end))
            else None,
        )
        main, carriers = [*groups][-1], defaultdict[Step, Texts](lambda: defaultdict(dict))
        for (role, name), entries in groups.items():
            lines: list[tuple[float, str]] = [
                *zip((entry.position for entry in entries), self._texts(entries), strict=True)
            ]
            if (role, name) == main:
                lines += [(-1, folded)] if folded else []
                lines += self._due_notes(end).items() if role == "tool" else ()
            if (role == "human" and entries) or not self._explained:
                lines.append((-2, labels.journal_heading(self._recall, bool(self._shown.details))))
            text, self._explained = "\n".join(text for _, text in sorted(lines, key=_first)), True
            key = labels.own_id(start, f"journal-{len(self.view.messages)}")
            if role == "human":
                self.write(HumanMessage(text, name=name, id=key))
            elif self._makes_up_calls:
                self.write_recall(start, end, text, key)
            else:
                # No call may be made up, so the briefest real one carries the journal as its result.
                carrier = min(
                    (e for e in entries if e.position > e.step.position), key=lambda e: _size(e.step)
                )
                _replace_result(carriers[carrier.step], carrier, text)
        for step in sorted(carriers, key=lambda step: step.position):
            self._send_carrier(step, carriers[step])

    def _send_briefly(self, entries: list[Entry], end: int) -> None:
        """Each call stays a real one, and its own entry is its result."""
        results = [entry for entry in entries if entry.call]
        texts: Texts = defaultdict(dict)
        for entry, text in zip(results, self._texts(results), strict=True):
            notes = self._due_notes(end).values() if entry is results[-1] else ()
            if notes or entry.is_long or entry.has_media or not self._shown.details:
                _replace_result(texts, entry, "\n".join([text, *notes]))
        for step in dict.fromkeys(entry.step for entry in entries):
            self.send(step, texts)
            self.separator = labels.CONTINUED

    def _send_carrier(self, step: Step, journals: Texts) -> None:
        """The journal repeats the step, so the step itself is as short as it can be."""
        openings = [Span.of(part.passage(0, labels.HINT_CHARACTERS)) for part in step.parts]
        texts = self._in_place(step, openings)
        for part in step.parts:
            if part.position > step.position:
                texts[part.position][part.slot] = journals[part.position].get(part.slot, labels.SEE_JOURNAL)
        self.send(step, {**journals, **texts})
        self.separator = labels.CONTINUED

    def _by_source(
        self, entries: Sequence[Entry], default: _Source | None = None
    ) -> dict[_Source, list[Entry]]:
        """Users' words first. The agent's own go with the results, if there are any."""

        def source(entry: Entry) -> _Source | None:
            is_stored = entry.position > entry.step.position
            if entry.role == "human" or (entry.role == "tool" and is_stored):
                return entry.role, entry.name if self._shown.by_source else None
            return None

        sources = [*map(source, entries)]
        known = sorted(dict.fromkeys(filter(None, [*sources, default])), key=_first) or [("human", None)]
        groups: dict[_Source, list[Entry]] = {own: [] for own in known}
        for own, entry in zip(sources, entries, strict=True):
            groups[own or known[-1]].append(entry)
        return groups

    def _texts(self, entries: Sequence[Entry]) -> list[str]:
        if not self._shown.details:
            return [entry.text for entry in entries]
        return self._journal.texts([(entry, self._shown.detail(entry.position)) for entry in entries])

    def _due_notes(self, end: int) -> dict[float, str]:
        """The unwritten notes that end by this position, keyed by where they sort among the entries."""
        due = [note for note in self._notes if note.end <= end]
        self._notes = [note for note in self._notes if note.end > end]
        return {
            n.end - 1 / (k + 2): labels.notes(n.text, n.start, n.end, n in self._late)
            for k, n in enumerate(due)
        }

    def _write_notes(self, end: int) -> None:
        """Writes the notes that no journal message holds. They are a model's, so never a user message."""
        if notes := "\n".join(self._due_notes(end).values()):
            self.separator, key = labels.CONTINUED, labels.own_id(len(self.view.messages), "notes")
            follows = self._history.since(self.reached)[:1]
            if (
                self._makes_up_calls
                and self.last_role in ("human", "tool")
                and follows
                and follows[0].type == "ai"
            ):
                self.write_recall(0, self.reached, notes, key)
            else:
                self.write(AIMessage(notes, id=key))

    def _write_lookup(self, lookup: Lookup) -> None:
        entries = excerpts.quotes(self._history, lookup.spans, lookup.before)
        self.quoted += [at for entry in entries for at in range(entry.step.position, entry.step.end)]
        self.view.looked_up.update(span.position for span in lookup.spans)
        self.separator, key = labels.CONTINUED, labels.own_id(lookup.before, "lookup")
        groups = self._by_source(entries)
        if all(role == "tool" for role, _ in groups):
            self.write(HumanMessage(labels.LOOK_UP, id=labels.own_id(lookup.before, "look-up")))
        for n, ((role, name), own) in enumerate(groups.items()):
            text = "\n".join([labels.lookup_heading(self._recall), *(entry.text for entry in own)])
            if role == "human":
                self.write(HumanMessage(text, name=name, id=f"{key}-{n}"))
            else:
                self.write_recall(own[0].position, lookup.before, text, f"{key}-{n}", name)

    def _begin_turn(self, position: int) -> None:
        """A compaction takes the thinking out of the open turn, and only a new turn can begin with some."""
        if self._rules.thinking_opens_turn and position == self._shown.made_at and self.last_role == "tool":
            self.separator = labels.CONTINUED
            self.write(HumanMessage(labels.GO_ON, id=labels.own_id(position, "turn")))

    def _send_recalled_media(self, step: Step) -> None:
        """A user's picture comes back in a user message, since not every provider takes one in a result."""
        for call in calls_of(step.messages[0]):
            if call["name"] != labels.RECALL_TOOL or not isinstance(call["args"], dict):
                continue
            asked = labels.read_reference(call["args"].get("ref"))
            if not asked or asked[0] != asked[1] or not 0 < asked[0] <= step.position:
                continue
            message = self._history[at := asked[0] - 1]
            if slots := [p.slot for p in parts_of(message) if (p.kind, p.role) == ("media", "human")]:
                self.quoted.append(at)
                self.separator = labels.CONTINUED
                blocks = [
                    {"type": "text", "text": labels.media_again(at)},
                    *(blocks_of(message)[n] for n in slots),
                ]
                self.write(HumanMessage(blocks, id=labels.own_id(len(self.view.messages), "media")))

    def _in_place(self, step: Step, spans: Sequence[Span]) -> Texts:
        atomic = isinstance(first := step.messages[0], AIMessage) and self._rules.is_atomic(first)
        return excerpts.in_place(step, spans, self._recall, atomic)


def _replace_result(texts: Texts, result: Entry, text: str) -> None:
    if result.position > result.step.position:
        own = [p.slot for p in result.step.parts if p.position == result.position and p.call == result.call]
        texts[result.position] |= dict.fromkeys(own[1:], labels.GAP) | {next(iter(own), 0): text}


def _first(pair: tuple[Any, object]) -> Any:
    return pair[0]


def _size(step: Step) -> int:
    """The characters of the reply itself."""
    return sum(len(part.text) for part in step.parts if part.role == "ai")
