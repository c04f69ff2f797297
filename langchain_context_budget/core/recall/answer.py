"""Answers one call of the recall tool, a page at a time."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from langchain_context_budget.core.bisection import largest
from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.effects import LaterCalls
from langchain_context_budget.core.conversation.entries import entries_of
from langchain_context_budget.core.conversation.exchanges import step_around
from langchain_context_budget.core.conversation.fingerprints import fingerprint
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import blocks_of, calls_of, parts_of, role_of
from langchain_context_budget.core.estimator.calibration import Calibration
from langchain_context_budget.core.estimator.features import text_vector
from langchain_context_budget.core.recall.matches import (
    Match,
    by_fields,
    by_pattern,
    by_query,
    finder,
    full_text,
)
from langchain_context_budget.core.search.index import is_recall
from langchain_context_budget.core.search.ranking import Embedder
from langchain_context_budget.core.state.stamp import Stamp

# A page takes a quarter of the room, so that several can be read side by side.
PAGE_SHARE, PAGE_TOKENS, PAGE_TOKENS_WITHOUT_STAMP = 0.25, 4_000, 500
# The best few passages answer a query, so its page is smaller.
QUERY_SHARE = 0.6
CLOSING_TOKENS = 40
ALL = "That is all."


class Answer(NamedTuple):
    """The content of a result, and the mark that says what it quotes."""

    content: str | list[Any]
    mark: dict[str, Any]


class Recall:
    """Reads the messages before the call. `stamp` is that of the reply which made it."""

    def __init__(
        self, history: History, stamp: Stamp | None, embedder: Embedder | None = None, by_source: bool = False
    ) -> None:
        """With `by_source`, a page quotes one tool or one speaker, for later middleware to recognise."""
        self._history, self._embedder, self._by_source = history, embedder, by_source
        self._later = LaterCalls(history, len(history))
        room = int(stamp.room * PAGE_SHARE) if stamp and stamp.room else PAGE_TOKENS_WITHOUT_STAMP
        self._room = min(room, PAGE_TOKENS) - CLOSING_TOKENS
        self._weights = ((stamp and stamp.learnt()) or Calibration.prior()).weights

    def answer(self, arguments: Mapping[str, Any]) -> Answer:
        """A mistaken call gets advice, not an error, since it is the model that has to read it."""
        ref, pattern, fields, query = (
            str(arguments.get(k) or "") for k in ("ref", "pattern", "fields", "query")
        )
        start, length = str(arguments.get("start") or 0), len(self._history)
        searches = bool(pattern or fields.strip() or query.strip())
        first, last = labels.read_reference(ref) or (int(searches and not ref.strip("al* ")), length)
        if not 1 <= first <= min(last, length) or not (
            start.isascii() and start.isdigit() and len(start) < 12
        ):
            advice = f"Give ref, from 1 to {length} or a range, or a pattern, fields or a query."
            return self._answer(advice)
        positions = range(first - 1, min(last, length))
        if first == last and calls_of(self._history[first - 1]):
            # A call's number stands for its results too.
            positions = range(first - 1, step_around(self._history, first - 1).end)
        own = [at for at in positions if len(positions) == 1 or not is_recall(self._history, at)]
        if not searches:
            return self._read(own, int(start), "ref" if first == last else "range")
        try:
            return self._search(own, int(start), pattern, fields, query)
        except TimeoutError:
            return self._answer("That pattern takes too long. Give a simpler one, or a range in ref.")

    def _read(self, positions: Sequence[int], start: int, kind: str) -> Answer:
        pages, left, rest = [], self._room, ""
        for n, position in enumerate(positions):
            text = full_text(self._history[position])
            if not n and start >= max(len(text), 1):
                return self._answer(f"#{position + 1} has {len(text)} characters. Give a start below that.")
            end = min(len(text), start + 20 * self._room)
            if n and (
                self._source(position) != self._source(positions[0]) or self._count(text[:end]) > left - 20
            ):
                rest = f"ref={labels.references(position, positions[-1] + 1)}"
                break
            if not n:
                end = self._page_end(text, start, end)
            part = f"characters {start}-{end} of {len(text)}" if end - start < len(text) else None
            body = text[start:end] if len(positions) == 1 else labels.escape_labels(text[start:end])
            pages.append(f"{self._label(position, part)}\n{body}")
            left, start = left - self._count(pages[-1]), 0
            if end < len(text):
                rest = f"ref={labels.references(position, positions[-1] + 1)} start={end}"
                break
        read, closing = positions[: len(pages)], f"[More remains. Go on with {rest}]" if rest else f"[{ALL}]"
        text = "\n".join([*pages, closing])
        # Media that came in a result goes back in one. The view puts a user's in a user message.
        parts = (
            [part for at in read for part in parts_of(self._history[at], at)]
            if kind == "ref" and not rest
            else []
        )
        media = [
            blocks_of(self._history[p.position])[p.slot]
            for p in parts
            if (p.kind, p.role) == ("media", "tool")
        ]
        return self._answer([{"type": "text", "text": text}, *media] if media else text, read)

    def _page_end(self, text: str, start: int, most: int) -> int:
        return largest(min(start + 16, most), most, lambda at: self._count(text[start:at]) <= self._room - 20)

    def _search(self, positions: Sequence[int], start: int, pattern: str, fields: str, query: str) -> Answer:
        history, remark, heading, room = self._history, "", [], self._room
        if names := [name.strip(" \"'[]") for name in fields.split(",") if name.strip()]:
            kind, heading = "fields", [labels.brief("|".join(names), 300)]
            found = [*by_fields(history, positions, names)]
            if pattern:
                find = finder(pattern)
                found = [match for match in found if any(find(match.text))]
        elif pattern:
            kind, found = "pattern", [*by_pattern(history, positions, finder(pattern))]
        else:
            kind, room = "query", int(room * QUERY_SHARE)
            found, remark = by_query(history, positions, query, self._embedder)
        if self._by_source:
            sources = {match.position: (*self._source(match.position).values(),) for match in found}
            order = {source: n for n, source in enumerate(dict.fromkeys(sources.values()))}
            found.sort(key=lambda match: order[sources[match.position]])
        page: list[Match] = []
        for match in found[start:]:
            is_labelled = any(
                match.position == own.position for own in page[-(1 if kind != "query" else len(page)) :]
            )
            room -= (
                self._count(match.text) + 1 + (0 if is_labelled else self._count(self._label(match.position)))
            )
            if page and (room < 0 or self._source(match.position) != self._source(page[0].position)):
                break
            page.append(match)
        lines = []
        for position, own in groupby(
            sorted(page, key=lambda match: match.position), lambda match: match.position
        ):
            lines += [self._label(position), *(labels.escape_labels(match.text) for match in own)]
        left = max(len(found) - start - len(page), 0)
        closing = f"{left} more. Go on with start={start + len(page)}, or narrow it." if left else ALL
        count = f"{len(page)} of {len(found)} matches" if found else "No match"
        text = "\n".join(
            [*heading * bool(page), *lines, f"[{labels.escape_labels(remark)}{count}. {closing}]"]
        )
        return self._answer(text, sorted({match.position for match in page}))

    def _label(self, position: int, remark: str | None = None) -> str:
        step = step_around(self._history, position)
        entries = entries_of(step, self._history) if step.messages else []
        if entry := next((e for e in entries if e.position == position and e.call), None):
            assert entry.call
            outdated = self._later.remark(entry.call, position)
            return labels.label(
                position, labels.called(entry.call), "failed" * entry.failed, outdated, remark
            )
        message = self._history[position]
        return labels.label(position, labels.speaker(role_of(message), message.name), remark)

    def _source(self, position: int) -> dict[str, Any]:
        message = self._history[position]
        # The agent's own words can hold nothing that was hidden from it.
        is_hidden = self._by_source and role_of(message) != "ai"
        return {"role": role_of(message), "name": message.name} if is_hidden else {}

    def _answer(self, content: Any, quoted: Sequence[int] = ()) -> Answer:
        mark = {"quotes": [*quoted]}
        source = self._source(quoted[0]) if quoted else {}
        return Answer(content, mark | source | {"check": fingerprint(self._history.at(quoted))})

    def _count(self, text: str) -> int:
        return round(float(self._weights @ text_vector(text)))
