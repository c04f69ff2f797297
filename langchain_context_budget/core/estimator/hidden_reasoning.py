"""Learns whether reasoning that a reply does not show comes back as input.

Some providers never count it again, some until the turn ends, and some for good. Only the output count
reveals its size.
"""

from typing import NamedTuple

MAX_LOG_ODDS = 8.0
MAX_CARRIED = 60_000.0
# Below these log odds the margin no longer allows for it.
_RULED_OUT = -4.0


class HiddenOutput(NamedTuple):
    """The part of the previous call's output that its reply does not account for."""

    tokens: float = 0.0
    ends_turn: bool = False
    """The reply called no tool."""


class HiddenReasoning(NamedTuple):
    """What has been learnt of whether this provider counts hidden output again as input."""

    within_turn: float = -1.0
    """Log odds that the next request of the same turn counts hidden output."""
    across_turns: float = -2.0
    """Log odds that a turn's hidden output is still counted once the turn has ended."""
    carried: float = 0.0
    """Hidden tokens of this turn that are in the anchor's count."""

    def predict(self, hidden: HiddenOutput, kept: float) -> tuple[float, float]:
        """The likelier change in the count, and how much more it could be.

        `kept` is the share of the anchor that remains.
        """
        log_odds, tokens = self._hypothesis(hidden, kept)
        change = tokens * (log_odds > 0) - hidden.ends_turn * kept * self.carried
        return change, tokens * (_RULED_OUT < log_odds <= 0)

    def update(
        self, hidden: HiddenOutput, kept: float, error: float, variance: float
    ) -> tuple["HiddenReasoning", float]:
        """The posterior after a count, and the correction to the change that `predict` gave."""
        log_odds, tokens = self._hypothesis(hidden, kept)
        assumed = tokens * (log_odds > 0)
        # The log of the ratio of two normal likelihoods, whose means are `tokens` apart.
        log_ratio = tokens * (error + assumed - tokens / 2) / variance
        counted = tokens * (log_odds + log_ratio > 0)
        log_odds = min(max(log_odds + log_ratio, -MAX_LOG_ODDS), MAX_LOG_ODDS)
        if hidden.ends_turn:
            # A provider that counts reasoning after its turn ends also counts it during the turn.
            return HiddenReasoning(max(self.within_turn, min(log_odds, 1)), log_odds), counted - assumed
        carried = min(kept * self.carried + counted, MAX_CARRIED)
        return HiddenReasoning(log_odds, self.across_turns, carried), counted - assumed

    def _hypothesis(self, hidden: HiddenOutput, kept: float) -> tuple[float, float]:
        """The log odds that the next count includes hidden output, and how many tokens that would be."""
        if hidden.ends_turn:
            return self.across_turns, hidden.tokens + kept * self.carried
        return self.within_turn, hidden.tokens
