"""Replays every recording through every policy at every window."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, Unpack

from langchain_core.messages import SystemMessage

from langchain_context_budget.adapters.formats.langchain_requests import schema_of
from langchain_context_budget.core.request import Request
from langchain_context_budget.lab.compare.notes import counter_of, notes_on
from langchain_context_budget.lab.compare.progress import progress_bar
from langchain_context_budget.lab.compare.recommend import recommend
from langchain_context_budget.lab.compare.recording import Recording
from langchain_context_budget.lab.compare.replay import Replay, RowTotals
from langchain_context_budget.lab.compare.results import UNTRIMMED, Results, Row
from langchain_context_budget.lab.compare.setup import Setup
from langchain_context_budget.lab.compare.terminal import as_text
from langchain_context_budget.lab.inputs import load_conversations
from langchain_context_budget.lab.sample_sessions import sample_conversations
from langchain_context_budget.settings import Options, Settings, settings_from

Moment = tuple[Recording, int]
"""A call: its recording, and the position of its reply."""
Requests = dict[Moment, dict[tuple[str, int], Request]]
"""What was sent at some calls, by policy and window."""


@dataclass(frozen=True, kw_only=True)
class Comparison(Results):
    """What `compare` returns. `str()` of it is the table."""

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON-safe data."""
        return asdict(self)

    def __str__(self) -> str:
        return as_text(self)


def compare(
    source: Any = None,
    /,
    *,
    policies: Iterable[Any] | Mapping[str, Any] = (),
    windows: Iterable[int | str] = (),
    system_prompt: str | None = None,
    tools: Iterable[Any] = (),
    settings: Settings | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Comparison:
    """Replays conversations through each policy at each window. No model is called, except by `Summarize`.

    `source` is a path, a list of messages, a snapshot from `graph.get_state`, or a list of any of these;
    without one, a bundled sample is used. A graph's state holds neither the `system_prompt` nor the
    `tools`, so pass them too. `policies` are names or objects, or a mapping from labels to those. Any
    other keyword is a setting.
    """
    conversations = sample_conversations() if source is None else load_conversations(source)
    if system_prompt is not None:
        prompt = SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt
        conversations = [replace(one, system=[prompt]) for one in conversations]
    if schemas := [dict(schema_of(tool)) for tool in tools]:
        conversations = [replace(one, tools=schemas) for one in conversations]
    setup = Setup(conversations, settings_from(settings, options), policies, windows, sample=source is None)
    return run(setup, progress)[0]


def run(setup: Setup, progress: bool, keep: Collection[Moment] = ()) -> tuple[Comparison, Requests]:
    by_row = {
        (label, window): RowTotals() for window in setup.windows for label in (*setup.policies, UNTRIMMED)
    }
    requests: Requests = defaultdict(dict)
    needed: Counter[str] = Counter()
    needy_calls: Counter[str] = Counter()
    steps = sum(len(one.calls) + len(one.questions) for one in setup.replayed)
    with progress_bar("Replaying", steps * len(setup.policies) * len(setup.windows), progress) as advance:
        for recording in setup.replayed:
            replay = Replay(setup, recording, advance)
            positions = {position for one, position in keep if one is recording}
            for window, (label, policy) in product(setup.windows, setup.policies.items()):
                for position, request in replay.run(policy, window, by_row[label, window], positions).items():
                    requests[recording, position][label, window] = request
            # Every row is scored on the same calls, or a larger window could seem to lose more.
            for names, quotes in replay.needs.values():
                needed.update(names=len(names), quotes=len(quotes))
                needy_calls.update(names=bool(names), quotes=bool(quotes))
            for window in setup.windows:
                replay.untrimmed(window, by_row[UNTRIMMED, window])
    rows = tuple(_row(*key, totals, needed, needy_calls, setup) for key, totals in by_row.items())
    choice = recommend(rows)
    if choice.policy is not None and choice.window:
        choice = replace(choice, settings=setup.keywords(choice.policy, choice.window))
    comparison = Comparison(
        conversations=len(setup.recordings),
        calls=sum(len(one.calls) for one in setup.recordings),
        questions=setup.questions,
        sample=setup.sample,
        own_windows=setup.own_windows,
        counter=counter_of(setup),
        names_needed=needed["names"],
        quotes_needed=needed["quotes"],
        rows=rows,
        recommendation=choice,
        saving=setup.saving,
        notes=tuple(notes_on(setup, by_row, needy_calls)),
    )
    return comparison, requests


def _row(
    label: str, window: int, totals: RowTotals, needed: Counter[str], needy_calls: Counter[str], setup: Setup
) -> Row:
    sums, replayed = totals.sums, label != UNTRIMMED
    questions = sum(len(one.questions) for one in setup.replayed)
    lost = {kind: sums[f"{kind}_lost"] / total for kind, total in needed.items() if total and replayed}
    # One action can hold dozens of quotes, so the evidence for a share is counted in calls.
    weighted = sum(share * needy_calls[kind] for kind, share in lost.items())
    return Row(
        policy=label,
        window=window,
        fit=sums["fit"] / sums["calls"],
        compactions=sums["compactions"],
        fallbacks=totals.fallbacks.total(),
        tokens_sent=sums["sent"],
        cache_share=_ratio(sums["cached"], sums["sent"]) or 0.0,
        cost=_ratio(totals.cost, totals.untrimmed_cost),
        notes_cost=_ratio(totals.notes_cost, totals.untrimmed_cost) or None,
        filler_notes=bool(sums["stand_ins"]),
        money=round(totals.cost, 6) if setup.priced else None,
        names_lost=_ratio(sums["names_lost"], needed["names"]) if replayed else None,
        quotes_lost=_ratio(sums["quotes_lost"], needed["quotes"]) if replayed else None,
        loss=_ratio(weighted, needy_calls.total()) or 0.0,
        milliseconds_per_call=round(1000 * totals.seconds / sums["calls"], 2) if replayed else None,
        unasked=_ratio(sums["unasked"], questions),
        asked=_ratio(sums["asked"], questions),
    )


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
