"""Replays a conversation's recorded counts through the estimator, once, for `report` and `compare` alike."""

from itertools import pairwise

import numpy as np

from langchain_context_budget.adapters.formats.usage import read_usage
from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.core.estimator.calibration import Calibration, EstimatorInput
from langchain_context_budget.core.estimator.message_features import features_of, schema_features
from langchain_context_budget.core.state.stamp import plan_id_of
from langchain_context_budget.lab.inputs.conversation import Conversation

_FALL = 0.9
# How far above the server's count the estimate of the same messages may be.
_SLACK = 0.2


class RecordedCounts:
    """What the server's counts say of a conversation. Every key is the position of a reply."""

    def __init__(self, conversation: Conversation, calibration: Calibration) -> None:
        messages, rules = conversation.messages, named_target(conversation.model or "").rules
        vectors = [schema_features(tool).vector for tool in conversation.tools]
        vectors += [features_of(message, rules).vector for message in (*conversation.system, *messages)]
        self.opening = len(vectors) - len(messages)
        """The number of tools and system messages."""
        self.usages = {position: read_usage(reply) for position, reply in conversation.replies().items()}
        # The count of a request that was trimmed says nothing about the whole history.
        self.counts = {
            position: usage.prompt_tokens
            for position, usage in self.usages.items()
            if usage and usage.prompt_tokens and not plan_id_of(messages[position])
        }
        self.errors: dict[int, float] = {}
        """How far off the meter would have been, knowing only the counts before each call."""
        running, learnt = np.cumsum(vectors, axis=0), list[int]()
        for position, count in self.counts.items():
            requests = (running[self.opening + end - 1] for end in (position, *learnt[-1:]))
            sample = EstimatorInput(*requests)
            self.errors[position] = calibration.predict(sample).total / count - 1
            calibration, verdict = calibration.learn(sample, count)
            learnt += [position] * (verdict == "learnt")
        self.fitted, self.weights = bool(learnt), calibration.weights
        self.tokens = np.array(vectors) @ self.weights
        """Of each tool, system message and message, by what the counts taught."""
        self._ends = np.r_[0, np.cumsum(self.tokens)][self.opening :]
        # The first request is the smallest, so it is where an error in the weights matters least.
        excess = self._excess(learnt[0]) if learnt else 0
        # A summariser keeps the newest replies, whose counts include the history that it removed. After
        # that the count falls, but still covers all that is stored.
        falls = [b for a, b in pairwise(self.counts) if self.counts[b] < _FALL * self.counts[a]]
        if falls and self._excess(falls[-1]) > -_SLACK * self.counts[falls[-1]]:
            excess = min(excess, self._excess(falls[-1]))
        self.unrecorded = max(round(excess), 0)
        """Tokens that the server counted on every call and that nothing saved accounts for."""

    def _excess(self, position: int) -> float:
        return float(self.counts[position] - self._ends[position])
