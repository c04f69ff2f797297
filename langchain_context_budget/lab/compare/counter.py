"""Counts a replay's requests in the place of the server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.async_bridge import wait_for
from langchain_context_budget.adapters.calibration_file import starting_calibration
from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.core.errors import ConfigurationError, env_name
from langchain_context_budget.core.estimator.message_features import features_of, schema_features
from langchain_context_budget.lab.inputs import Conversation
from langchain_context_budget.lab.inputs.recorded_counts import RecordedCounts
from langchain_context_budget.settings import Settings


@dataclass(frozen=True, slots=True)
class RequestCount:
    """The size of a request, and what is needed to tell how much of it the next one repeats."""

    total: int
    digests: list[int]
    running: list[float]
    """The estimate of what comes before the messages, then of each longer prefix."""

    def shared_with(self, later: "RequestCount") -> int:
        """The tokens of this request with which the later one opens, if both have the same tools."""
        pairs = enumerate(zip(self.digests, later.digests, strict=False))
        common = next((n for n, (a, b) in pairs if a != b), min(len(self.digests), len(later.digests)))
        return min(round(self.total * self.running[common] / (self.running[-1] or 1)), later.total)


class ReplayCounter:
    """The user's own counter, or else the estimator fitted once to the conversation's recorded counts.

    It does not change during a replay, so every policy is measured alike.
    """

    def __init__(self, conversation: Conversation, settings: Settings) -> None:
        self._rules = named_target(conversation.model or "").rules
        self._custom: Callable[..., Any] | None = settings.counter if callable(settings.counter) else None
        start = starting_calibration(settings.calibration_file, conversation.model or "")
        recorded = RecordedCounts(conversation, start)
        self._weights, self.fitted = recorded.weights, recorded.fitted
        self.unrecorded = 0 if self._custom else recorded.unrecorded
        self._known: dict[int, tuple[int, float, object]] = {}

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[Mapping[str, Any]]) -> RequestCount:
        known = [self._known.get(id(message)) or self._weigh(message) for message in messages]
        fixed = self.unrecorded + sum((self._known.get(id(tool)) or self._weigh(tool))[1] for tool in tools)
        running = [*accumulate((one[1] for one in known), initial=fixed)]
        total = self._exact(messages, tools) if self._custom else round(running[-1])
        return RequestCount(total, [one[0] for one in known], running)

    def prefixes(
        self,
        system: Sequence[BaseMessage],
        messages: Sequence[BaseMessage],
        tools: Sequence[Mapping[str, Any]],
        ends: Sequence[int],
    ) -> dict[int, int]:
        """The size of the request that holds the messages up to each end."""
        if self._custom:
            return {end: self._exact([*system, *messages[:end]], tools) for end in ends}
        running = self.count([*system, *messages], tools).running
        return {end: round(running[len(system) + end]) for end in ends}

    def forget(self) -> None:
        """Lets go of the messages of a replay that has ended."""
        self._known.clear()

    def _weigh(self, item: BaseMessage | Mapping[str, Any]) -> tuple[int, float, object]:
        features = features_of(item, self._rules) if isinstance(item, BaseMessage) else schema_features(item)
        # Consecutive requests share most messages, so cache by id. Keeping the item stops its id being
        # reused.
        self._known[id(item)] = known = features.digest, float(self._weights @ features.vector), item
        return known

    def _exact(self, messages: Sequence[BaseMessage], tools: Sequence[Mapping[str, Any]]) -> int:
        assert self._custom
        try:
            return int(wait_for(self._custom(list(messages), list(tools))))
        except Exception as error:
            raise ConfigurationError(
                f"The function in {env_name('counter')} failed with {type(error).__name__}. It is given "
                "messages and tool schemas, and must return a number of tokens."
            ) from None
