"""Puts a report together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.lab.inputs import Session, load_sessions
from langchain_context_budget.lab.report.baselines import Baselines, baselines_of
from langchain_context_budget.lab.report.findings import Finding, findings_of
from langchain_context_budget.lab.report.item_totals import (
    ItemTotal,
    LargeItem,
    ToolTotal,
    largest_of,
    tools_of,
    totals_of,
)
from langchain_context_budget.lab.report.notes import notes_of
from langchain_context_budget.lab.saving import Saving, pooled, savings_of
from langchain_context_budget.lab.wording import listed
from langchain_context_budget.settings.settings import Settings, prices_for, sizes_for

REPORT_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Summary:
    """Of one session, or of all."""

    baselines: Baselines
    findings: list[Finding]
    largest_items: list[LargeItem]
    tools: list[ToolTotal]
    notes: list[str]
    """What the input does not allow, and what was inferred."""
    saving: Saving | None
    """What `compact_at="cheapest"` would have saved. None without prices."""


@dataclass(frozen=True, slots=True)
class Report:
    overall: Summary
    sessions: list[tuple[Session, Summary]]
    folders: dict[str, Baselines]
    against: Baselines | None
    """Of the earlier input."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": REPORT_FORMAT,
            "overall": asdict(self.overall),
            "against": asdict(self.against) if self.against else None,
            "folders": {name: asdict(baselines) for name, baselines in self.folders.items()},
            "sessions": [
                {"name": session.name, "kind": session.kind, **asdict(summary), "calls": _calls(session)}
                for session, summary in self.sessions
            ],
        }


def build_report(
    source: Any,
    settings: Settings | None = None,
    *,
    against: Iterable[Any] = (),
    session: str | None = None,
) -> Report:
    """`settings` give the prices, and the budget of calls that recorded none. `session` picks by name."""
    settings = settings or Settings()
    prices = cache(partial(prices_for, settings))
    sessions = _chosen(load_sessions(source, session), session)
    by_session = {}
    for one in sessions:
        budgets = {model: _budget(settings, model) for model in {call.model for call in one.calls}}
        one.calls = [replace(call, budget=call.budget or budgets[call.model]) for call in one.calls]
        by_session[id(one)] = totals_of(one)
    savings = dict(zip(map(id, sessions), savings_of(sessions, settings), strict=True))

    def item_totals(group: Sequence[Session]) -> list[ItemTotal]:
        return [entry for one in group for entry in by_session[id(one)]]

    def summary(group: Sequence[Session]) -> Summary:
        entries = item_totals(group)
        baselines = baselines_of(group, entries, prices)
        notes = list(dict.fromkeys(notes_of(group, entries, baselines)))
        findings = findings_of(group, entries, baselines)
        saving = pooled([savings[id(one)] for one in group])
        return Summary(baselines, findings, largest_of(entries), tools_of(group, entries), notes, saving)

    before = None
    if against := list(against):
        earlier = load_sessions(against)
        # Two runs of one task need not have the same thread ids.
        earlier = _named(earlier, session) or earlier
        before = baselines_of(earlier, [entry for one in earlier for entry in totals_of(one)], prices)
    return Report(
        overall=summary(sessions),
        sessions=[(one, summary([one])) for one in sessions],
        folders={
            name: baselines_of(group, item_totals(group), prices)
            for name, group in by_folder(sessions).items()
        },
        against=before,
    )


def by_folder(sessions: Sequence[Session]) -> dict[str, list[Session]]:
    """A folder goes by its last name, unless another shares that."""
    names = Counter(Path(folder).name for folder in {one.folder for one in sessions})
    groups = defaultdict(list)
    for one in sessions:
        name = Path(one.folder).name
        groups[name if name and names[name] == 1 else one.folder].append(one)
    return groups


def _named(sessions: list[Session], name: str | None) -> list[Session]:
    return [one for one in sessions if one.name == name] or [s for s in sessions if (name or "") in s.name]


def _chosen(sessions: list[Session], name: str | None) -> list[Session]:
    if chosen := _named(sessions, name):
        return chosen
    raise InputError(
        f"No session has {name!r} in its name. Choose from: {listed([s.name for s in sessions])}."
    )


def _budget(settings: Settings, model: str) -> int | None:
    sizes = sizes_for(settings, model)
    return sizes.resolve(sizes.window, None, None).budget if sizes.window else sizes.input_limit


def _calls(session: Session) -> list[dict[str, Any]]:
    return [
        {
            "step": call.step,
            "tokens": call.tokens,
            "categories": call.categories,
            "reported": call.reported,
            "estimate_error": call.error,
            "budget": call.budget,
            "compacted": call.compacted,
            "unconfirmed": call.doubt,
            "stable_prefix": round(call.contents.prefix) if call.contents else None,
            "cache_read": call.usage.cache_read_tokens,
        }
        for call in session.calls
    ]
