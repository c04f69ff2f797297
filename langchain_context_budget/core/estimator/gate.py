"""The outlier gate: decides whether a reported count is the size of the request.

Usage summed over stream chunks is a multiple of the truth, and a server that truncates in silence reports
less than it was sent. But the estimate can be wrong too, not least after a wrong count. So rejected counts
in a row are compared: if they move as the text does, they are true, and the filter restarts from them.
"""

import math
from typing import Literal, NamedTuple

from langchain_context_budget.core.estimator.components import Vector, by_component
from langchain_context_budget.core.estimator.filter_state import MAX_COUNT, FilterState, prior_state
from langchain_context_budget.core.estimator.predict import Prediction

Verdict = Literal["learnt", "hidden_prompt", "too_high", "too_low"]

# A sum over chunks or iterations is about twice the truth or more, so anything less is accepted.
_MAX_RATIO = 1.75
_SLACK_TOKENS = 30
# Two requests must be this far apart for their difference to be evidence.
_MIN_STEP_TOKENS = 8
# The most that a server or a proxy is taken to add to a request: on one count, and on two that agree.
_MAX_UNCONFIRMED_PROMPT, _MAX_HIDDEN_PROMPT = 20_000, 200_000
# A tokenizer's count as a multiple of the prior's. A higher one is taken for summed usage.
_MIN_SCALE, _MAX_SCALE = 0.1, 2.5
# After this many accepted counts, only a run of counts at a usual scale can change the tokenizer's.
_SETTLED_UPDATES = 3
_MIN_USUAL_SCALE, _MAX_USUAL_SCALE = 0.4, 1.6
_RUN = 3
# A provider may leave these out of its count altogether.
_OPTIONAL = by_component({"reasoning": 1, "media": 1, "schemas": 1})


class GateResult(NamedTuple):
    """Whether to learn from a count, and the state to go on from."""

    verdict: Verdict
    state: FilterState
    """Remembers the count, if it is rejected."""
    restart: bool = False
    """The count is believed although it contradicts the earlier ones."""


def check_count(state: FilterState, prediction: Prediction, vector: Vector, count: int) -> GateResult:
    if not 0 < count < MAX_COUNT:
        return GateResult("too_high" if count > 0 else "too_low", state)
    verdict = _check_range(state, prediction, vector, count)
    if verdict == "learnt":
        # A hidden prompt's share falls as requests grow, so an in-range second count may still include it.
        return GateResult(verdict, state, restart=bool(unconfirmed_prompt(state, vector)))
    certain, error = vector * (1 - _OPTIONAL), count - prediction.total
    if 0 < -error < 2 * state.constant and _covers(state, certain, count):
        # The count is low by about the learnt hidden-prompt size, so the gateway has stopped adding it.
        return GateResult("learnt", state, restart=True)

    size = min(max(round(vector.sum()), 1), MAX_COUNT)
    rejected = state._replace(rejected_count=count, rejected_size=size, agreements=0)
    if not state.rejected_count:
        # Nothing contradicts a thread's first count, so its excess is a hidden prompt until the next count.
        is_prompt = not state.counted and 0 < error < _MAX_UNCONFIRMED_PROMPT
        return GateResult(verdict, rejected._replace(agreements=int(is_prompt)))
    if abs(step := size - state.rejected_size) < _MIN_STEP_TOKENS:
        return GateResult(verdict, state)

    # How fast the count moves: `rate` against the prior, and `slope` against the learnt weights.
    rate, run = (count - state.rejected_count) / step, min(state.agreements + 1, 255)
    slope, scale = rate / state.scale(vector), count / max(prediction.total, 1)
    follows_weights = 0.55 < slope < 1.7 and abs(math.log(slope)) < abs(math.log(slope / scale))
    follows_prior = _MIN_USUAL_SCALE < rate < _MAX_USUAL_SCALE and count > 0.85 * rate * certain.sum()
    if follows_weights and _is_shift(state, prediction, certain, count, run):
        return GateResult("learnt", state, restart=True)
    if not follows_weights and 0.6 < slope / scale < 1.5 and _is_scale(state, size, count):
        return GateResult("learnt", _without_weights(state), restart=bool(state.counted))
    if follows_prior and run >= _RUN and error < _MAX_HIDDEN_PROMPT:
        return GateResult("learnt", _without_weights(state), restart=True)
    return GateResult(verdict, rejected._replace(agreements=run if follows_weights or follows_prior else 0))


def unconfirmed_prompt(state: FilterState, vector: Vector) -> float:
    """The tokens that a thread's first count had too many, while they may be a hidden prompt."""
    if state.counted or not state.agreements:
        return 0
    excess = state.rejected_count - state.rejected_size * state.scale(vector)
    return min(max(excess - state.constant, 0), _MAX_UNCONFIRMED_PROMPT)


def _check_range(state: FilterState, prediction: Prediction, vector: Vector, count: int) -> Verdict:
    deviation = math.sqrt(prediction.variance)
    if count > max(_MAX_RATIO * prediction.total, prediction.total + 5 * deviation) + _SLACK_TOKENS:
        return "too_high"
    missing = prediction.total - count - _SLACK_TOKENS
    if missing <= 0:
        return "learnt"
    # Cap the tolerated shortfall at 80% of the tokens just added, plus half of those removed.
    allowed = min(
        max(3.5 * deviation, 0.45 * prediction.added), 0.8 * prediction.added + 0.5 * prediction.removed
    )
    return "too_low" if missing > allowed + (state.mean[:-1] * vector) @ _OPTIONAL else "learnt"


def _covers(state: FilterState, certain: Vector, count: int) -> bool:
    """Whether the count is enough for the text that was sent."""
    text = state.mean[:-1] @ certain
    return bool(count > 0.9 * (text if state.updates >= _SETTLED_UPDATES else min(text, certain.sum())))


def _is_shift(state: FilterState, prediction: Prediction, certain: Vector, count: int, run: int) -> bool:
    """Whether counts that move with the estimate can be true, apart from a constant offset."""
    if count > prediction.total:
        return count - prediction.total < _MAX_HIDDEN_PROMPT
    # A server that drops old messages also moves with the estimate between drops. So a low count must
    # cover the text that was sent, or else keep agreeing and be well past the last accepted one.
    past = count > state.counted - prediction.removed + 0.1 * prediction.added
    return _covers(state, certain, count) or (run >= _RUN and past)


def _is_scale(state: FilterState, size: int, count: int) -> bool:
    """Whether counts in proportion to the estimate can be those of an unusual tokenizer."""
    return state.updates < _SETTLED_UPDATES and _MIN_SCALE * size < count < _MAX_SCALE * size


def _without_weights(state: FilterState) -> FilterState:
    return state._replace(mean=prior_state().mean) if state.counted else state
