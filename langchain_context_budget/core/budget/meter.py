"""Measures a request: its total, its margin, and each piece's share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from langchain_core.messages import BaseMessage

from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.conversation.marks import PIN_KEY
from langchain_context_budget.core.conversation.parts import role_of
from langchain_context_budget.core.errors import env_name
from langchain_context_budget.core.estimator.calibration import Calibration, EstimatorInput, Verdict
from langchain_context_budget.core.estimator.features import ZERO, Vector, text_vector
from langchain_context_budget.core.estimator.message_features import (
    Features,
    combined_digest,
    features_of,
    schema_features,
)
from langchain_context_budget.core.events import Zones
from langchain_context_budget.core.request import Request, Rules
from langchain_context_budget.core.state.stamp import Counted, Sent
from langchain_context_budget.core.view.view import View

# Of the conversation's room, when neither the recent zone nor the historical one is set.
RECENT_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Measurement:
    """The size of one request, whole and piece by piece."""

    view: View
    sample: EstimatorInput
    total: int
    margin: int
    system_tokens: list[int]
    tool_tokens: list[int]
    message_tokens: list[int]
    """These three sum to `total`."""

    @property
    def fixed(self) -> int:
        return sum(self.system_tokens) + sum(self.tool_tokens)

    def pinned_tokens(self) -> int:
        shown = self.view.messages
        stored = [n for n, position in enumerate(self.view.positions) if position is not None]
        said = [n for n in stored if role_of(shown[n]) == "human"]
        pins = {*said[:1], *said[-1:], *(n for n in stored if PIN_KEY in shown[n].response_metadata)}
        return sum(self.message_tokens[n] for n in pins)

    def sources(self) -> Sent:
        outputs = sum(compress(self.message_tokens, self.view.is_result))
        return Sent(
            sum(self.system_tokens), sum(self.tool_tokens), self.total - self.fixed - outputs, outputs
        )

    def zones(self, limits: Limits | None) -> Zones:
        """The newest whole steps that fit the recent zone are recent; the newest one always is."""
        fixed = self.fixed
        conversation = self.total - fixed
        if limits is None or (limits.recent is None and limits.historical is not None):
            cap = float(conversation)
        else:
            cap = limits.recent or RECENT_SHARE * (limits.budget - fixed)
        recent, end = 0, len(self.message_tokens)
        for start in reversed(self.view.recent_starts):
            wider = recent + sum(self.message_tokens[start:end])
            if recent and wider > cap:
                break
            recent, end = wider, start
        return Zones(fixed, recent, conversation - recent, limits.response_buffer if limits else 0)

    def estimate_hint(self, limits: Limits) -> str:
        """A sentence for the error, if the request is refused although it may fit."""
        if self.total - self.margin > limits.budget:
            return ""
        return (
            f" This is an estimate, so it may fit: to use the server's own count, set {env_name('counter')}="
            "near_limit or run `context-budget calibrate`."
        )

    def exceeded_limit(self, limits: Limits) -> str | None:
        """The limit that the request is over, if any."""
        if self.total + self.margin > limits.budget:
            return "window"
        if limits.recent is None and limits.historical is None:
            return None
        zones = self.zones(limits)
        if limits.recent is not None and zones.recent > limits.recent:
            return "recent_zone"
        if limits.historical is not None and zones.historical > limits.historical:
            return "historical_zone"
        return None


class Meter:
    """Measures the requests of one call, in which the system prompt and the schemas stay the same."""

    def __init__(
        self,
        request: Request,
        rules: Rules,
        start: Calibration,
        learnt: Calibration | None = None,
        counted: Counted | None = None,
    ) -> None:
        self.calibration, self.counted, self._start, self._rules = learnt or start, counted, start, rules
        self._is_exact = False
        self._system = [features_of(message, rules) for message in request.system]
        self._tools = [schema_features(rules.shown(schema)) for schema in request.schemas]
        self._digests = [combined_digest([w.digest for w in own]) for own in (self._system, self._tools)]
        self._counted_messages: list[int] = []
        self._reply: Features | None = None

    def set_system(self, messages: Sequence[BaseMessage]) -> bool:
        """For a prompt that has been trimmed. Returns whether the last counted request had this one."""
        self._system = [features_of(message, self._rules) for message in messages]
        self._digests[0] = combined_digest([features.digest for features in self._system])
        return self.counted is not None and self.counted.system == self._digests[0]

    def cost(self, messages: Sequence[BaseMessage]) -> int:
        return round(sum(self._price(features_of(message, self._rules).vector) for message in messages))

    def count(self, text: str) -> int:
        return round(self._price(text_vector(text)))

    def fixed_cost(self) -> int:
        """The system zone by estimate alone, without its share of what the server's count adds.

        It can refuse a call, so only an exact count lifts it above what a new thread would estimate.
        """
        vector = sum((features.vector for features in (*self._system, *self._tools)), ZERO)
        price = self._price(vector)
        return round(price if self._is_exact else min(price, float(self._start.weights @ vector)))

    def measure(self, view: View) -> Measurement:
        fixed = [*self._system, *self._tools]
        vectors = np.concatenate([[ZERO, *(features.vector for features in fixed)], view.vectors()])
        sample = EstimatorInput(vectors.sum(axis=0), *self._already_counted(view, vectors[1 + len(fixed) :]))
        estimate = self.calibration.predict(sample)
        # Rounding the running sum, not each piece, makes the pieces add up to the total.
        running = vectors.dot(self.calibration.weights).cumsum()
        total = estimate.total if running[-1] > 0 else 0
        rounded = np.rint(running * (total / (running[-1] or 1))).astype(int)
        tokens = (rounded[1:] - rounded[:-1]).tolist()
        split = len(self._system)
        return Measurement(
            view,
            sample,
            total,
            estimate.margin,
            tokens[:split],
            tokens[split : len(fixed)],
            tokens[len(fixed) :],
        )

    def learn(
        self, measured: Measurement, tokens: int, output: int | None = None, trusted: bool = False
    ) -> Verdict:
        self.calibration, verdict = self.calibration.learn(measured.sample, tokens, output, trusted=trusted)
        self._is_exact |= trusted
        if verdict == "learnt":
            digests, (system, tools) = measured.view.digests, self._digests
            self.counted = Counted(len(digests), combined_digest(digests), system, tools)
            self._counted_messages, self._reply = digests, None
        return verdict

    def forget(self) -> None:
        """Goes back to what a new thread knows."""
        self.calibration, self.counted = self._start, None

    def _price(self, vector: Vector) -> float:
        return float(self.calibration.weights @ vector)

    def _already_counted(self, view: View, vectors: Vector) -> tuple[Vector, Vector | None]:
        """The part of this request that the last counted one had too, and that call's reply if it is here."""
        if self.counted is None:
            return ZERO, None
        length, messages, *digests = self.counted
        shared = ZERO
        for weights, then, now in zip((self._system, self._tools), digests, self._digests, strict=True):
            if then == now:
                shared = sum((features.vector for features in weights), shared)
        if combined_digest(view.digests[:length]) == messages:
            # The stamp stores one digest of all the counted messages. It matches, so these are they.
            self._counted_messages = view.digests[:length]
            # A reply that is shortened is no longer what the server counted as output.
            is_whole = length < len(view.messages) and view.positions[length] not in view.shortened
            if is_whole and role_of(view.messages[length]) == "ai":
                self._reply = Features(view.digests[length], vectors[length])
            shared = shared + vectors[:length].sum(axis=0)
        else:
            left = Counter(self._counted_messages)
            for digest, vector in zip(view.digests, vectors, strict=True):
                if left[digest] > 0:
                    left[digest] -= 1
                    shared = shared + vector
        reply = self._reply
        return shared, reply.vector if reply and reply.digest in view.digests else None
