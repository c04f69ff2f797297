"""Moves the weights towards a count: a Kalman update, guarded against outliers."""

import math

import numpy as np
from numpy.typing import NDArray

from langchain_context_budget.core.estimator.components import Vector, by_component
from langchain_context_budget.core.estimator.filter_state import (
    CONSTANT_UNIT,
    MAX_COUNT,
    MAX_DEVIATION,
    MAX_NOISE_SCALE,
    MAX_WEIGHT,
    MIN_NOISE_SCALE,
    MIN_WEIGHT,
    SIZE,
    FilterState,
    prior_state,
    wide_covariance,
)
from langchain_context_budget.core.estimator.hidden_reasoning import HiddenReasoning
from langchain_context_budget.core.estimator.predict import Prediction, passage_noise

# Errors beyond this many standard deviations are down-weighted.
_OUTLIER_SIGMAS = 2.5
# The part of a count that the weights cannot explain goes into the constant, beyond this many deviations.
_CONSTANT_SIGMAS = 3.5
# The share of the variance lost since the prior that comes back on each call, as subjects drift.
_DRIFT = 0.001
_NOISE_DECAY = 0.9
# As a multiple of the prior's variance. No tokenizer is further off than this.
_MAX_WIDENING = 25
_LOWER_BOUNDS = np.append(by_component({}, MIN_WEIGHT), 0)
_UPPER_BOUNDS = np.append(by_component({}, MAX_WEIGHT), MAX_COUNT / CONSTANT_UNIT)


def update(
    state: FilterState, prediction: Prediction, vector: Vector, count: int, output: int
) -> FilterState:
    """The state once a request with this vector is known to have this count."""
    row, error = prediction.row, count - prediction.total
    changed = prediction.added + prediction.removed
    covariance = state.covariance.copy()
    variances = covariance.reshape(-1)[:: SIZE + 1]
    variances += _DRIFT * np.maximum(prior_state().covariance.diagonal() - variances, 0)

    noise = prediction.noise + 1
    squared_z = error**2 / (prediction.parameter_variance + noise)
    outlier = squared_z > _OUTLIER_SIGMAS**2
    informative = changed >= 1
    if outlier:
        noise = error**2 / _OUTLIER_SIGMAS - prediction.parameter_variance
        if informative:
            for explanation in (_unusual_tokenizer, _unfamiliar_text):
                widening = explanation(state, prediction, max(noise - prediction.noise - 1, 0))
                covariance += widening
                noise -= float(row @ widening @ row)

    cross_covariance = covariance.dot(row)
    variance = float(row.dot(cross_covariance)) + noise
    mean = state.mean + cross_covariance * (error / variance)
    covariance -= (cross_covariance / variance)[:, None] * cross_covariance
    if outlier:
        # Put what content cannot explain into the constant: a server or a proxy may add text of its own.
        residual = error * noise / variance
        jump = max(abs(residual) - (changed if state.counted else 0), 0)
        mean[-1] = max(mean[-1] + math.copysign(jump, residual) / CONSTANT_UNIT, 0)
        variances[-1] += min(min(jump, changed + 0.1 * jump) / 3 / CONSTANT_UNIT, MAX_DEVIATION) ** 2

    mean = _within_bounds(mean, covariance)
    _refit_constant(mean, covariance, vector, count, state.hidden_reasoning)
    mean.flags.writeable = False

    scale = state.noise_scale
    if state.counted and informative:
        scale *= _NOISE_DECAY + (1 - _NOISE_DECAY) * min(squared_z, 16)
    return FilterState(
        mean,
        covariance,
        vector.copy(),
        count,
        output,
        min(max(scale, MIN_NOISE_SCALE), MAX_NOISE_SCALE),
        min(prediction.output_error, MAX_DEVIATION),
        min(state.updates + 1, 255),
        hidden_reasoning=state.hidden_reasoning,
    )


def _refit_constant(
    mean: Vector, covariance: NDArray[np.float64], vector: Vector, count: int, hidden: HiddenReasoning
) -> None:
    """Makes the constant what the weights leave of the count, in place, if it is far from that.

    Successive counts say nothing of the constant, so an error in it would only show after a compaction.
    """
    left, noise = count - hidden.carried - float(mean[:-1] @ vector), passage_noise(vector)
    error = left - mean[-1] * CONSTANT_UNIT
    # Hidden reasoning that is counted for good adds up too, but leaves with its messages.
    if error**2 < _CONSTANT_SIGMAS**2 * noise or (error > 0 and hidden.across_turns > 0):
        return
    mean[-1] = min(max(left / CONSTANT_UNIT, 0), MAX_COUNT / CONSTANT_UNIT)
    # Correlate the constant negatively with the weights, so that correcting them keeps the same total.
    cross = covariance[:-1, :-1] @ vector / CONSTANT_UNIT
    covariance[-1, :-1] = covariance[:-1, -1] = -cross
    covariance[-1, -1] = (cross @ vector + noise / CONSTANT_UNIT) / CONSTANT_UNIT


def _unusual_tokenizer(state: FilterState, prediction: Prediction, excess: float) -> NDArray[np.float64]:
    """The covariance to add for an outlier with this much unexplained variance.

    Either the tokenizer is of an unusual kind, or this one request was odd. The first is likely early on
    and when outliers keep coming, and it widens only the components that were sent.
    """
    probability = min(1 / (1 + state.updates) ** 2 + 0.05 * (state.noise_scale - MIN_NOISE_SCALE), 1)
    row = prediction.row
    sizes = np.abs(row)
    present = np.minimum(sizes / (0.03 * sizes.sum() + 1e-9), 1)
    wide: NDArray[np.float64] = wide_covariance() * present * present[:, None]
    return wide * (probability * min(excess / (float(row @ wide @ row) + 1), 1))


def _unfamiliar_text(state: FilterState, prediction: Prediction, excess: float) -> NDArray[np.float64]:
    """The same, where earlier counts have said little about this kind of text, so the prior is at fault.

    Only the variance along this request's row grows, which leaves alone what was learnt of other text.
    """
    row, parameter_variance = prediction.row, prediction.parameter_variance + 1e-9
    prior_variance = float(row @ prior_state().covariance @ row) + 1e-9
    novelty = min(parameter_variance / prior_variance, 1) if state.counted else 0
    share = novelty * parameter_variance / (parameter_variance + prediction.noise + 1)
    direction = state.covariance @ row / parameter_variance
    return np.outer(direction, direction) * min(share * excess, _MAX_WIDENING * prior_variance)


def _within_bounds(mean: Vector, covariance: NDArray[np.float64]) -> Vector:
    # Lifting a weight to its floor moves those correlated with it too, or the fit would be lost.
    for _ in range(3):
        short = _LOWER_BOUNDS - mean
        worst = short.argmax()
        if short[worst] < 0.02:
            break
        mean = mean + covariance[worst] * (short[worst] / covariance[worst, worst])
    bounded: Vector = np.minimum(np.maximum(mean, _LOWER_BOUNDS), _UPPER_BOUNDS)
    return bounded
