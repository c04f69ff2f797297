"""Writes the journal's entries: each result whole, as a digest or as a row, and what the rest folds into."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.effects import LaterCalls
from langchain_context_budget.core.conversation.entries import Entry, entries_of
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.outcomes import ending, reports_failure
from langchain_context_budget.core.conversation.steps import Cost, Step, steps_from
from langchain_context_budget.core.results.digester import Digest, Digester, family
from langchain_context_budget.core.results.shapes import shape_of
from langchain_context_budget.core.state.plan import Detail

# A fold names this many tools, and this many failures.
NAMED = 6


class Journal:
    """A history up to `length`, read as steps and entries. Each is worked out once, when it is needed."""

    def __init__(self, history: History, length: int, cost: Cost) -> None:
        self.history, self.length, self._cost = history, length, cost
        self.later = LaterCalls(history, length)
        self._entries: dict[Step, list[Entry]] = {}

    @cached_property
    def steps(self) -> list[Step]:
        return [step for step in steps_from(self.history, 0, self._cost) if step.messages]

    @cached_property
    def _starts(self) -> list[int]:
        return [step.position for step in self.steps]

    def step_at(self, position: int) -> Step:
        return self.steps[bisect_right(self._starts, position) - 1]

    def between(self, start: int, end: int) -> list[Step]:
        return self.steps[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def entries(self, steps: Iterable[Step]) -> list[Entry]:
        found = []
        for step in steps:
            if step not in self._entries:
                self._entries[step] = entries_of(step, self.history)
            found += self._entries[step]
        return found

    def texts(self, shown: Sequence[tuple[Entry, str]]) -> list[str]:
        """Each entry in its detail, for one message of the journal. Like digests share a header."""
        digesters = digesters_for(entry for entry, detail in shown if detail == Detail.DIGEST)
        texts, first = [], dict[Digester, Entry]()
        for entry, detail in shown:
            if digester := digesters.get(entry):
                digest, head = digester.digest(shape_of(entry.text)), first.setdefault(digester, entry)
                if head is entry:
                    digest = digest._replace(text=f"{digester.header}\n{digest.text}".strip())
                elif digester.header:
                    digest = digest._replace(what=f"{digest.what}, as in #{head.position + 1}")
                texts.append(self.text(entry, detail, digest))
            else:
                texts.append(self.text(entry, detail))
        return texts

    def text(self, entry: Entry, detail: str, digest: Digest | None = None) -> str:
        whole, remark, text = detail == Detail.WHOLE, None, entry.text
        if digest:
            remark, text = digest.what, digest.text
        elif entry.is_long and not whole and entry.call:
            remark = f"not shown: {shape_of(text).outline}"
            text = "\n".join(text[a:b].strip() for a, b in ending(text, entry.failed))
        elif entry.is_long and not whole:
            # A message says what it is about at its start, and asks at its end.
            remark, text = (
                "in part",
                f"{labels.brief(text)} {labels.brief(text[-labels.HINT_CHARACTERS // 2 :])}",
            )
        if call := entry.call:
            author = entry.step.messages[0].name if entry.step.role == "ai" else None
            later = self.later.changed(call, entry.position), self.later.repeated(call, entry.position)
            remarks = "failed" * entry.failed, remark or "no output" * (not text), labels.outdated(*later)
            label = labels.label(entry.position, labels.called(call, author, whole), *remarks)
        else:
            label = labels.label(entry.position, labels.speaker(entry.role, entry.name), remark)
        gap = "\n" if "\n" in text or digest else " "
        return f"{label}{gap}{labels.escape_labels(text)}" if text else label


def digesters_for(entries: Iterable[Entry]) -> dict[Entry, Digester]:
    """One for each family of results. A result without structure has none."""
    families: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.call and (shape := shape_of(entry.text)).kind != "text":
            families[family(entry.call["name"], shape)].append(entry)
    made = ((own, Digester([shape_of(entry.text) for entry in own])) for own in families.values())
    return {entry: digester for own, digester in made for entry in own}


def fold(entries: Sequence[Entry]) -> str:
    """One line for the entries that are not listed: what they hold, and which failed."""
    tools = Counter(labels.brief(entry.call["name"] or "", 40) for entry in entries if entry.call)
    said = Counter(entry.role for entry in entries if not entry.call)
    held = [f"{n} {'call' if n == 1 else 'calls'} of {tool}" for tool, n in tools.most_common(NAMED)]
    held += [f"{rest} other calls"] if (rest := sum(n for _, n in tools.most_common()[NAMED:])) else []
    owners = {"human": "the user's", "ai": "your", "system": "the system's"}
    held += [f"{n} of {owners[role]} messages" for role, n in said.items() if role in owners]
    failed = [f"#{e.position + 1}" for e in entries if e.call and (e.failed or reports_failure(e.text))]
    how = "; none failed" * bool(tools)
    if failed:
        how = f"; {len(failed)} reported a failure ({', '.join(failed[-NAMED:])})"
    span = labels.references(entries[0].position, entries[-1].position + 1)
    return f"[#{span} also held, not listed: {', '.join(held)}{how}]"
