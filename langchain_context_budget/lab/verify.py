"""Checks a frozen capture: its hashes, its sums, and each claim against the stored bytes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache

from langchain_context_budget.adapters.capture.folder import Folder
from langchain_context_budget.adapters.capture.items import Derived, claim_repetition, claim_stability, derive
from langchain_context_budget.adapters.capture.payload import digest
from langchain_context_budget.adapters.capture.record import Item, Record
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs.capture import Line, Records
from langchain_context_budget.lab.inputs.files import MANIFEST_NAME, reading
from langchain_context_budget.lab.inputs.manifest import changes, read_manifest, session_files

DEFAULT_TOLERANCE = 0.05

_STABILITY = ("stable", "age", "cache", "offset")


@dataclass
class Verification:
    tolerance: float
    allows_margin: bool
    """Whether a call outside the tolerance passes if it is inside the margin that the meter had stated."""
    files: int = 0
    calls: int = 0
    reconciled: int = 0
    """Calls that had a count from the server to compare with."""
    within_margin: int = 0
    """Of those, the calls that passed by their margin alone."""
    worst_error: float = 0
    items: int = 0
    items_with_bytes: int = 0
    mismatches: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(path: Path, tolerance: float | None = None) -> Verification:
    """`path` is a manifest, or a folder that holds one. A `tolerance` that is given holds for every call."""
    file = path / MANIFEST_NAME if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"There is no manifest at {file}. Write one with `context-budget freeze`.")
    manifest = read_manifest(file)
    result = Verification(
        tolerance=DEFAULT_TOLERANCE if tolerance is None else tolerance,
        allows_margin=tolerance is None,
        files=len(manifest.files),
        mismatches=list(changes(file, manifest)),
    )
    for session in session_files(file, manifest):
        try:
            _Session(session, result).check()
        except InputError as error:
            result.mismatches.append(str(error))
    if result.items_with_bytes < result.items:
        result.notes.append(
            "Without stored content, stability is checked against the digests, "
            "and repetition only for exact copies."
        )
    result.mismatches, result.notes = (
        list(dict.fromkeys(result.mismatches)),
        list(dict.fromkeys(result.notes)),
    )
    return result


class _Session:
    def __init__(self, file: Path, result: Verification) -> None:
        self.records, self.folder, self.result = Records(file), Folder(file.parent), result
        with reading(self.folder.salt_file):
            self.salt = self.folder.salt() if self.folder.salt_file.exists() else None
        self.derived: LRUCache[str, tuple[int, Derived] | None] = LRUCache(20_000)

    def check(self) -> None:
        previous = None
        for line in self.records:
            self.result.calls += 1
            self.result.items += len(line.record.items)
            problems = [*self._sums(line), *self._stability(line.record, previous), *self._bytes(line.record)]
            self.result.mismatches += [f"{line.place}: {problem}." for problem in problems]
            previous = previous if line.record.failed else line.record
        self.result.notes += [f"{self.records.file}, line {n} is cut off." for n in self.records.cut_off]

    def _sums(self, line: Line) -> Iterator[str]:
        meter, usage, items = line.meter, line.usage, line.record.items
        total = sum(item.tokens for item in items)
        if total != meter.total or total != meter.system + meter.tools + meter.history + meter.tool_outputs:
            yield f"the items sum to {total:,} tokens, which is not what the meter's total and categories say"
        # The other categories may differ, since the meter counts tool output in a user message as history.
        for category in ("system", "tools"):
            tokens, metered = sum(i.tokens for i in items if i.category == category), getattr(meter, category)
            if tokens != metered:
                yield f"the items of `{category}` sum to {tokens:,} tokens, but the meter says {metered:,}"
        # `estimate_error` is None where the server's count covers several requests.
        if usage is None or not usage.reported or usage.estimate_error is None:
            return
        self.result.reconciled += 1
        gap = abs(total - usage.input_tokens)
        error = gap / max(usage.input_tokens, 1)
        self.result.worst_error = max(self.result.worst_error, error)
        if error > self.result.tolerance and self.result.allows_margin and gap <= meter.margin:
            self.result.within_margin += 1
        elif error > self.result.tolerance:
            yield (
                f"the categories sum to {total:,} tokens and the server counted {usage.input_tokens:,}, "
                f"{error:.1%} apart, beyond the tolerance (the call's margin was {meter.margin:,})"
            )

    def _stability(self, record: Record, previous: Record | None) -> Iterator[str]:
        if record.previous != (previous.id if previous else None):
            yield "the call that it follows is missing or out of order"
            return
        expected = [item.model_copy() for item in record.items]
        same_model = previous is not None and previous.model == record.model
        claim_stability(expected, previous.items if previous else [], same_model)
        yield from _differences(record.items, expected, _STABILITY)

    def _bytes(self, record: Record) -> Iterator[str]:
        if not record.content:
            yield from _copies(record.items)
            return
        if self.salt is None:
            self.result.notes.append(f"{self.folder.salt_file} is absent, so digests are not recomputed.")
        if record.reply and not self._stored(record.reply.digest):
            yield "the bytes of the reply are missing or are not those that were captured"
        expected, prints = [], []
        for index, item in enumerate(record.items):
            if not (stored := self._stored(item.digest)):
                yield f"the bytes of item {index} are missing or are not those that were captured"
                continue
            size, derived = stored
            keyed = {} if self.salt is None else {"unmarked": derived.unmarked, "masked": derived.masked}
            expected.append(item.model_copy(update={"bytes": size, **keyed}))
            prints.append(derived.prints)
        self.result.items_with_bytes += len(record.items)
        if len(expected) == len(record.items):
            claim_repetition(expected, prints)
            yield from _differences(
                record.items, expected, ("bytes", "unmarked", "masked", "repeated", "repeat_of")
            )

    def _stored(self, key: str) -> tuple[int, Derived] | None:
        if key not in self.derived:
            try:
                data = self.folder.content_file(key).read_bytes()
                payload = json.loads(data)
                intact = isinstance(payload, dict) and (self.salt is None or digest(data, self.salt) == key)
                self.derived[key] = (len(data), derive(payload, data, self.salt or b"")) if intact else None
            except (OSError, ValueError, RecursionError):
                self.derived[key] = None
        return self.derived[key]


def _copies(items: list[Item]) -> Iterator[str]:
    seen: dict[str, int] = {}
    for index, item in enumerate(items):
        if seen.setdefault(item.digest, index) < index and item.repeated < 1:
            yield f"item {index} is a copy of an earlier one, but `repeated` says otherwise"


def _differences(claimed: list[Item], expected: list[Item], keys: tuple[str, ...]) -> Iterator[str]:
    for index, (claim, truth) in enumerate(zip(claimed, expected, strict=True)):
        for key in keys:
            if getattr(claim, key) != getattr(truth, key):
                yield f"item {index} claims `{key}` is {getattr(claim, key)}, but it is {getattr(truth, key)}"
