"""Writes the journal's entries: each result whole, as a digest or as a row, and what the rest folds into."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from cachetools import LRUCache, cached

from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.effects import LaterCalls
from langchain_context_budget.core.conversation.entries import SHORT_WORDS, Entry, entries_of
from langchain_context_budget.core.conversation.exchanges import is_output, written_call
from langchain_context_budget.core.conversation.fingerprints import BLOCK, SIGNED, signature
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.outcomes import ending, reports_failure
from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.core.conversation.steps import Cost, Step, steps_from
from langchain_context_budget.core.results.digester import Digest, Digester, family
from langchain_context_budget.core.results.shapes import shape_of
from langchain_context_budget.core.state.plan import Detail, Plan

_LISTED = re.compile(f"[^{Detail.FOLDED}]")


class Journal:
    """A history up to `length`, read as steps and entries. Each is worked out once, when it is needed."""

    def __init__(self, history: History, length: int, cost: Cost) -> None:
        self.history, self.length, self._cost = history, length, cost
        self.later = LaterCalls(history, length)
        self.text = cache(self._text)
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

    def listed(self, plan: Plan, start: int, end: int) -> tuple[list[Entry], str]:
        """The entries that the plan lists in this stretch, and one line for the rest, if there is any."""
        shown = (start + letter.start() for letter in _LISTED.finditer(plan.details[start:end]))
        entries = self.entries(
            dict.fromkeys(step for at in shown if start <= (step := self.step_at(at)).position)
        )
        listed = [entry for entry in entries if plan.detail(entry.position) != Detail.FOLDED]
        return listed, self._fold(self.between(start, end), {entry.position for entry in listed})

    def _fold(self, steps: Sequence[Step], listed: set[int]) -> str:
        """What the other messages hold, and which failed."""
        unlisted: list[tuple[int, str, bool, bool]] = []
        for start in range(0, len(steps), BLOCK):
            unlisted += (
                own for own in _glance(self.history, steps[start : start + BLOCK]) if own[0] not in listed
            )
        tools = Counter(name for _, name, is_result, _ in unlisted if is_result)
        said = Counter(role for _, role, is_result, _ in unlisted if not is_result)
        failed = [position for position, _, _, has_failed in unlisted if has_failed]
        return labels.fold(unlisted[0][0], unlisted[-1][0] + 1, tools, said, failed) if unlisted else ""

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

    def _text(self, entry: Entry, detail: str, digest: Digest | None = None) -> str:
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
                f"{labels.brief(text, SHORT_WORDS * 2 // 3)} {labels.brief(text[-SHORT_WORDS // 3 :])}",
            )
        if call := entry.call:
            author = entry.step.messages[0].name if entry.step.role == "ai" else None
            outdated = self.later.remark(call, entry.position)
            remarks = "failed" * entry.failed, remark or "no output" * (not text), outdated
            label = labels.label(entry.position, labels.called(call, author, whole), *remarks)
        else:
            label = labels.label(entry.position, labels.speaker(entry.role, entry.name), remark)
        gap = "\n" if "\n" in text or digest else " "
        return f"{label}{gap}{labels.escape_labels(text)}" if text else label


def _key(history: History, steps: Sequence[Step]) -> tuple[int, int, int]:
    # Whether a user message is tool output depends on the few around it.
    start, end = steps[0].position, steps[-1].end
    return (
        start,
        end,
        signature(history.at(range(max(start - 5, 0), min(end + 5, len(history)))), (*SIGNED, "type")),
    )


@cached(LRUCache(1_000), key=_key, lock=threading.Lock())
def _glance(history: History, steps: Sequence[Step]) -> list[tuple[int, str, bool, bool]]:
    """For each result and each message with text: (position, tool or role, is a result, has failed)."""
    found = []
    for step in steps:
        calls = calls_of(step.messages[0])
        for n, (at, message) in enumerate(zip(step.positions, step.messages, strict=True)):
            text = message.content if isinstance(message.content, str) else str(message.text)
            if at is not None and (n or (step.role == "human" and is_output(history, at))):
                tool = calls[min(n, len(calls)) - 1]["name"] or "" if calls else "command"
                found.append(
                    (at, tool, True, vars(message).get("status") == "error" or reports_failure(text))
                )
            elif at is not None and (text or not calls) and not written_call(history, at):
                found.append((at, step.role, False, False))
    return found


def digesters_for(entries: Iterable[Entry]) -> dict[Entry, Digester]:
    """One for each family of results. A result without structure has none."""
    families: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.call and (shape := shape_of(entry.text)).kind != "text":
            families[family(entry.call["name"], shape)].append(entry)
    made = ((own, Digester([shape_of(entry.text) for entry in own])) for own in families.values())
    return {entry: digester for own, digester in made for entry in own}
