"""What a reader passed over, counted by kind, so that a report can sum it and say so."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from langchain_context_budget.lab.wording import counted


class LeftOut(NamedTuple):
    noun: str
    reason: str


FAILED = LeftOut("request", "that got no answer")


def left_out_notes(tallies: Iterable[Mapping[LeftOut, int]]) -> list[str]:
    total = Counter[LeftOut]()
    for tally in tallies:
        total.update(tally)
    return [f"Left out: {counted(count, kind.noun)} {kind.reason}." for kind, count in total.items() if count]
