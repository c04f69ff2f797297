import pytest

from langchain_context_budget import compare
from langchain_context_budget.lab.compare.recommend import recommend
from langchain_context_budget.lab.compare.results import Row
from tests.support.conversations import history


def row(policy, cost, lost=0.1, fit=1, window=8_000, compactions=9):
    rest = {"fallbacks": 0, "tokens_sent": 1, "cache_share": 0, "money": None, "milliseconds_per_call": 1}
    kept = {"names_lost": lost, "quotes_lost": lost, "loss": lost, "asked": 1 - lost, "unasked": 1 - lost}
    return Row(policy=policy, window=window, fit=fit, compactions=compactions, cost=cost, **kept, **rest)


@pytest.mark.parametrize(
    ("rival", "winner", "reason"),
    [
        (row("b", 0.61, lost=0), "a", "No other that fits costs less"),
        (row("b", 0.5, lost=0.9), "b", "no ground to prefer it to the default"),
        (row("b", 0.1, fit=0.99), "a", "fits every call"),
        (row("summarize", 0.9, lost=0.9), "summarize", "what they drop: a 0.60"),
        (row("summarize", 0.1, fit=0.99), "a", "summarize, which has no usable row"),
        (row("excerpts", 0.9), "excerpts", "summarize, which also takes notes"),
        (row("b", 1.4, window=16_000), "b", "At 8k, a costs 0.60"),
    ],
)
def test_fit_then_a_journal_then_cost_decide_and_kept_quotes_do_not(rival, winner, reason):
    choice = recommend([row("a", 0.6), rival])
    assert choice.policy == winner
    assert reason in choice.reason


def test_no_policy_is_best_at_a_window_where_calls_fail():
    nearly = recommend([row("a", 0.6, fit=0.999), row("b", 0.7, fit=0.999)])
    assert (nearly.policy, "larger window" in nearly.reason) == (None, True)
    assert "4k" not in recommend([row("a", 0.6), row("a", 0.3, fit=0.9, window=4_000)]).reason


def test_few_compactions_are_said_to_show_little():
    assert "only 1 compaction, which shows very little" in recommend([row("a", 0.6, compactions=1)]).reason
    assert "very little" not in recommend([row("a", 0.6)]).reason


def test_the_setting_to_copy_does_not_turn_notes_off():
    result = compare(history(14), windows="2k")
    assert result.recommendation.settings == {"policy": "summarize", "window": 2_000}
    assert "benchmarks.tasks" in str(result)
