"""Picks a row: of those that fit every call, one that keeps a journal, or else the cheapest.

The text that a policy keeps does not enter. Policies that kept the most quotes in replays have failed tasks
that others finished, since a replayed agent makes its recorded move whatever it is shown.
"""

from collections.abc import Iterator, Sequence

from langchain_context_budget.lab.compare.results import UNTRIMMED, Recommendation, Row, spelt
from langchain_context_budget.lab.wording import counted

# These policies list every old step in a journal, so they rank above cheaper ones. The default is first.
JOURNALS = ("summarize", "excerpts")
# With fewer compactions than this, a row's figures hang on where each happened to fall.
FEW_COMPACTIONS = 5


def best_by_window(rows: Sequence[Row]) -> list[Row]:
    """Windows at which nothing was trimmed, or calls fail, have no best policy."""
    usable = _usable(rows)
    windows = sorted({row.window for row in usable if row.compactions})
    return [min((row for row in usable if row.window == window), key=_rank) for window in windows]


def recommend(rows: Sequence[Row]) -> Recommendation:
    if not (winners := best_by_window(rows)):
        return Recommendation(policy=None, window=None, reason=_no_ground(rows))
    # The largest window leaves the agent the most, and the reason gives the cost of each smaller one.
    *smaller, best = winners
    rivals = [row for row in _usable(rows) if row.window == best.window and row is not best]
    notes = f", of which {best.notes_cost:.2f} is for notes" if best.notes_cost else ""
    reasons = [
        f"It fits every call, and costs {_cost(best):.2f} times as much as sending everything{notes}.",
        *["That is an estimate, since filler stood in for the notes."] * best.filler_notes,
        *_grounds(best, rivals),
        *(f"At {spelt(row.window)}, {row.policy} costs {_cost(row):.2f}." for row in smaller),
    ]
    if best.compactions < FEW_COMPACTIONS:
        reasons.append(
            f"These figures rest on only {counted(best.compactions, 'compaction')}, which shows very little. "
            "Replay more or longer conversations, or a smaller window."
        )
    return Recommendation(policy=best.policy, window=best.window, reason=" ".join(reasons))


def _grounds(best: Row, rivals: Sequence[Row]) -> Iterator[str]:
    if best.policy not in JOURNALS:
        yield "No other that fits costs less." if rivals else "No other policy that fits was compared."
        yield f"That is no ground to prefer it to the default, {JOURNALS[0]}, which has no usable row here."
        return
    if best.policy == JOURNALS[0]:
        yield (
            f"{best.policy} comes first because it is the default and accounts for every old step, "
            "not for its figures."
        )
    else:
        yield (
            "It comes first because it accounts for every old step, not for its figures. "
            f"So does the default, {JOURNALS[0]}, which also takes notes."
        )
    cheaper = sorted((row for row in rivals if _cost(row) <= _cost(best) - 0.01), key=_cost)
    if cheaper:
        costs = ", ".join(f"{row.policy} {_cost(row):.2f}" for row in cheaper)
        yield f"Cheaper here, but only if the agent never has to fetch again what they drop: {costs}."


def _usable(rows: Sequence[Row]) -> list[Row]:
    # A row is unusable if its policy failed at most compactions, since its figures are then the fallback's.
    return [r for r in rows if r.policy != UNTRIMMED and r.fit == 1 and 2 * r.fallbacks <= r.compactions]


def _rank(row: Row) -> tuple[int, float]:
    return JOURNALS.index(row.policy) if row.policy in JOURNALS else len(JOURNALS), _cost(row)


def _cost(row: Row) -> float:
    return row.cost or 0


def _no_ground(rows: Sequence[Row]) -> str:
    tried = [row for row in rows if row.policy != UNTRIMMED]
    if any(row.fit < 1 for row in tried):
        return "Wherever trimming was needed, some calls could not be made to fit. Try a larger window."
    if any(row.fallbacks for row in tried):
        return "Every policy failed at most of its compactions."
    return "Every call fits untrimmed, so no policy had anything to do. Try a smaller window."
