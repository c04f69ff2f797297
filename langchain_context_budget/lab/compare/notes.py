"""What a reader must know to trust the table."""

from collections import Counter
from collections.abc import Iterator, Mapping

from langchain_context_budget.core.errors import env_name
from langchain_context_budget.lab.compare.replay import RowTotals
from langchain_context_budget.lab.compare.results import UNTRIMMED, spelt
from langchain_context_budget.lab.compare.setup import PROPORTIONS, SCALES, Setup
from langchain_context_budget.lab.wording import counted
from langchain_context_budget.policies import Summarize
from langchain_context_budget.settings.settings import prices_for

# More than any chat template adds.
_UNRECORDED_TOKENS = 400
_FEW_CALLS = 10


def counter_of(setup: Setup) -> str:
    if callable(setup.settings.counter):
        return "custom"
    return "calibrated" if any(one.counter.fitted for one in setup.recordings) else "estimate"


def notes_on(
    setup: Setup, by_row: Mapping[tuple[str, int], RowTotals], needy_calls: Counter[str]
) -> Iterator[str]:
    found = by_row[UNTRIMMED, setup.windows[0]].sums["asked"] // setup.repeats
    if absent := setup.questions - found:
        yield f"The whole history lacks the evidence for {counted(absent, 'question')}. Check the quotes."
    yield from _writers(setup, by_row)
    yield _counter(setup)
    yield _cost(setup)
    if setup.own_windows:
        yield (
            f"Each conversation is replayed at {', '.join(map(str, SCALES))} times the window in its file. "
            "Shares are over all of these, and tokens, money and compactions are their sums."
        )
    if setup.windows_chosen:
        yield "No window was given, so they were chosen from the length of the conversations."
    yield from _gaps(setup)
    yield from _troubles(setup, by_row)
    for kind, calls in needy_calls.items():
        if 0 < calls < _FEW_CALLS:
            yield f"Only {counted(calls, 'call')} needed earlier {kind}: too few to judge that column by."


def _writers(setup: Setup, by_row: Mapping[tuple[str, int], RowTotals]) -> Iterator[str]:
    for label, policy in setup.policies.items():
        if requests := sum(by_row[label, window].sums["stand_ins"] for window in setup.windows):
            yield (
                f"No model wrote the notes of {label}. Its {counted(requests, 'request')} for notes got "
                "filler of the full length allowed, billed as the agent's own model. So its cost is an "
                "estimate, and what real notes would keep is not counted. For real ones, give --policy "
                "summarize with --base-url and --model, or Summarize(model)."
            )
        elif isinstance(policy, Summarize) and policy.model is not None:
            yield f"The notes' own words are not evidence: only quotes count, so {label} is underrated here."
    models = {one.model for one in setup.recordings}
    unpriced = setup.priced and not all(prices_for(setup.settings, model).output for model in models)
    if unpriced and any(totals.notes_cost for totals in by_row.values()):
        yield (
            f"Writing notes is billed at {PROPORTIONS.output:g} times your input price. "
            f"Set {env_name('output_price')} for the real figure."
        )


def _counter(setup: Setup) -> str:
    if counter_of(setup) == "custom":
        return "Counter: your own function."
    fitted, every = sum(one.counter.fitted for one in setup.recordings), len(setup.recordings)
    if fitted:
        share = f"{fitted:,} of {counted(every, 'conversation')}"
        return f"Counter: the estimator, fitted to the server's recorded counts in {share}."
    start = "starting from the calibration file" if setup.settings.calibration_file else "not calibrated"
    return f"Counter: the estimator, {start}. No counts from a server were recorded."


def _cost(setup: Setup) -> str:
    if setup.priced:
        return "Cost is at your prices, with the previous request cached."
    return (
        f"Cost assumes a cache that reads at {PROPORTIONS.cache_read:g} and writes at "
        f"{PROPORTIONS.cache_write:g} times the price, and notes written at {PROPORTIONS.output:g} times. "
        f"For money, set {env_name('input_price')} and the "
        "other prices, which also shows what `compact_at` would save."
    )


def _gaps(setup: Setup) -> Iterator[str]:
    yield from setup.caveats
    if setup.skipped:
        yield f"Left out: {counted(setup.skipped, 'conversation')} with no reply to replay."
    if missing := sum(one.tools_missing for one in setup.recordings):
        yield f"Tool schemas were not saved with {counted(missing, 'conversation')}. Bare names stand in."
    if (most := max(one.counter.unrecorded for one in setup.recordings)) > _UNRECORDED_TOKENS:
        yield (
            f"Recorded counts exceed the saved messages by up to {most:,} tokens, probably a prompt or tools "
            "that were not saved. They are charged to every call."
        )


def _troubles(setup: Setup, by_row: Mapping[tuple[str, int], RowTotals]) -> Iterator[str]:
    at = {window: "their own windows" if setup.own_windows else spelt(window) for window in setup.windows}
    refusals = {window: totals.refusal for (_, window), totals in by_row.items() if totals.refusal}
    for window, refusal in refusals.items():
        yield f"At {at[window]}, some calls fail, and no policy with a failed call is recommended: {refusal}"
    for (label, window), totals in by_row.items():
        if totals.fallbacks:
            yield (
                f"At {at[window]}, {label} failed at {totals.fallbacks.total():,} of "
                f"{counted(totals.sums['compactions'], 'compaction')} ({', '.join(totals.fallbacks)}), "
                "and excerpts stood in."
            )
