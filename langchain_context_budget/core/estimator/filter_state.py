"""The Kalman filter's state, which is everything that a calibration knows, and its stored form."""

import base64
import struct
import zlib
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langchain_context_budget.core.estimator.components import (
    COMPONENTS,
    INDEX,
    IS_TEXT,
    Vector,
    by_component,
)
from langchain_context_budget.core.estimator.hidden_reasoning import (
    MAX_CARRIED,
    MAX_LOG_ODDS,
    HiddenReasoning,
)
from langchain_context_budget.core.estimator.prior import TOKENS_PER_CHARACTER, load_prior

SIZE = len(COMPONENTS) + 1
"""The unknowns: a weight for each component, then the tokens that every request has besides."""
CONSTANT_UNIT = 100.0
"""That constant is kept in hundreds of tokens, near the scale of the weights."""
MIN_WEIGHT, MAX_WEIGHT = 0.01, 500.0
MAX_COUNT = 10**9
MAX_DEVIATION = 10_000.0
MIN_NOISE_SCALE, MAX_NOISE_SCALE = 0.5, 100.0

# A chat template's own opening, and how much it varies, in tokens.
_USUAL_CONSTANT, _CONSTANT_DEVIATION = 5.0, 14.0


class FilterState(NamedTuple):
    """A normal distribution over the unknowns, and the last counts. `encode` relies on the field order."""

    mean: Vector
    covariance: NDArray[np.float64]
    anchor: Vector = by_component({})
    """The last request whose count was accepted."""
    counted: int = 0
    """That count, or 0 if there has been none."""
    output: int = 0
    """The output tokens of that call, or 0 if unknown."""
    noise_scale: float = 1.0
    """The variance of recent errors, as a multiple of the usual."""
    output_error: float = 0.0
    """By how many tokens recent output counts have differed from their visible reply."""
    updates: int = 0
    """How many counts have been accepted, up to 255."""
    rejected_count: int = 0
    """The last count, if the gate rejected it."""
    rejected_size: int = 0
    """The size of that request by the prior."""
    agreements: int = 0
    """How many rejected counts in a row have moved as the text did."""
    hidden_reasoning: HiddenReasoning = HiddenReasoning()

    @property
    def constant(self) -> float:
        """The tokens that every request has besides its content."""
        return float(self.mean[-1]) * CONSTANT_UNIT

    def scale(self, vector: Vector) -> float:
        """What the weights make of this content, as a multiple of what the prior does."""
        return float((self.mean[:-1] @ vector + 1) / (vector.sum() + 1))


@cache
def prior_state() -> FilterState:
    mean, covariance = np.ones(SIZE), np.zeros((SIZE, SIZE))
    covariance[:-1, :-1] = load_prior().covariance
    mean[-1], covariance[-1, -1] = _USUAL_CONSTANT / CONSTANT_UNIT, (_CONSTANT_DEVIATION / CONSTANT_UNIT) ** 2
    mean.flags.writeable = covariance.flags.writeable = False
    return FilterState(mean, covariance)


@cache
def wide_covariance() -> NDArray[np.float64]:
    """A covariance wide enough for counters unlike any tokenizer, such as the scripted models of tests."""
    by_characters = (
        by_component({"length": 0.28 / TOKENS_PER_CHARACTER, "schemas": 1, "reasoning": 1}) - IS_TEXT
    )
    by_words = by_component({"words": 1}) - by_component({}, 1)
    directions = np.zeros((3, SIZE))
    directions[:, : len(COMPONENTS)] = by_characters, by_words, 0.5 * IS_TEXT
    directions[2, INDEX["length"]] = 4
    return 4 * prior_state().covariance + directions.T @ directions


# Version 1 is "1.", the prior's fingerprint, a space, and in base64: a CRC-32 of everything else; the fields
# of _HEAD; the anchor; and the covariance's Cholesky factor, each row as a scale and bytes. Rounding a
# factor, unlike rounding a covariance, cannot make it invalid.
_VERSION = "1."
_HEAD = struct.Struct(f"<IIeeBIIB3e{SIZE - 1}ef{SIZE}e")
_TRIANGLE = np.flatnonzero(np.tri(SIZE))
_BODY_BYTES = _HEAD.size + 4 * len(COMPONENTS) + len(_TRIANGLE)
_JITTER = 1e-6 * np.eye(SIZE)
# What `decode` accepts: the mean, the factor's scales, the anchor, then the other fields in their order.
_BOUNDS = [
    *[(0.99 * MIN_WEIGHT, MAX_WEIGHT)] * len(COMPONENTS),
    (0, MAX_COUNT / CONSTANT_UNIT),
    *[(0, MAX_DEVIATION)] * SIZE,
    *[(0, 1000 * MAX_COUNT)] * len(COMPONENTS),
    *[(0, MAX_COUNT)] * 2,
    (MIN_NOISE_SCALE, MAX_NOISE_SCALE),
    (0, MAX_DEVIATION),
    (0, 255),
    *[(0, MAX_COUNT)] * 2,
    (0, 255),
    *[(-MAX_LOG_ODDS, MAX_LOG_ODDS)] * 2,
    (0, MAX_CARRIED),
]
_LOWER_BOUNDS, _UPPER_BOUNDS = np.array(_BOUNDS).T.copy()


def encode(state: FilterState) -> str:
    try:
        factor = np.linalg.cholesky(state.covariance + _JITTER)
    except np.linalg.LinAlgError:  # rounding can make an extreme stored covariance indefinite
        factor = np.linalg.cholesky(prior_state().covariance)
    scales = np.abs(factor).max(axis=1)
    rounded = np.rint(factor * (127 / scales)[:, None]).take(_TRIANGLE).astype(np.int8)
    head = _HEAD.pack(
        *state[3:-1],
        *state.hidden_reasoning,
        *state.mean.tolist(),
        *np.minimum(scales, MAX_DEVIATION).tolist(),
    )
    body = head + state.anchor.astype("<f4").tobytes() + rounded.tobytes()
    label = _VERSION + load_prior().fingerprint
    return f"{label} {base64.b64encode(_checksum(label, body) + body).decode()}"


def decode(text: str) -> FilterState:
    if not isinstance(text, str) or not text.startswith(_VERSION):
        raise ValueError("not a calibration of a version that this release reads")
    return _decoded(text)


# Cached, since consecutive calls decode the same stored calibrations several times.
@lru_cache(maxsize=256)
def _decoded(text: str) -> FilterState:
    label, _, coded = text.partition(" ")
    try:
        raw = base64.b64decode(coded, validate=True)
    except ValueError:
        raw = b""
    body = raw[4:]
    if len(body) != _BODY_BYTES or _checksum(label, body) != raw[:4]:
        raise ValueError("the calibration is damaged")
    values = _HEAD.unpack_from(body)
    scalars, arrays = values[: -2 * SIZE], values[-2 * SIZE :]
    numbers = np.array([*arrays, *struct.unpack_from(f"<{len(COMPONENTS)}f", body, _HEAD.size), *scalars])
    # NaN fails both comparisons.
    if not ((numbers >= _LOWER_BOUNDS) & (numbers <= _UPPER_BOUNDS)).all():
        raise ValueError("the calibration holds an impossible number")
    numbers.flags.writeable = False
    mean, scales, anchor = numbers[:SIZE], numbers[SIZE : 2 * SIZE], numbers[2 * SIZE : -len(scalars)]
    factor = np.zeros((SIZE, SIZE))
    factor.put(_TRIANGLE, np.frombuffer(body, np.int8, len(_TRIANGLE), len(body) - len(_TRIANGLE)))
    factor *= (scales / 127)[:, None]
    covariance = factor.dot(factor.T)
    if label != _VERSION + load_prior().fingerprint:
        # Another release's prior measures the same text a little differently. The weights remain a good
        # start, but the anchor can no longer be subtracted from a request.
        return FilterState(mean, covariance + 0.25 * prior_state().covariance)
    return FilterState._make([mean, covariance, anchor, *scalars[:-3], HiddenReasoning(*scalars[-3:])])


def _checksum(label: str, body: bytes) -> bytes:
    return zlib.crc32(label.encode(errors="replace") + body).to_bytes(4, "little")
