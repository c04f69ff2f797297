"""What each provider demands of a request, one file a provider."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langchain_context_budget.adapters.media import price, rates_for
from langchain_context_budget.adapters.providers import (
    alternating,
    bedrock,
    claude,
    deepseek,
    gemini,
    kimi,
    mistral,
    openai_responses,
)
from langchain_context_budget.adapters.providers.content import (
    holds_more_than_text_and_calls,
    is_cache_marker,
)
from langchain_context_budget.core.request import Rules, tool_name

_PROVIDERS = tuple(
    file.PROVIDER
    for file in (alternating, bedrock, claude, deepseek, gemini, kimi, mistral, openai_responses)
)
_ATOMIC_TESTS = tuple(provider.is_atomic for provider in _PROVIDERS if provider.is_atomic)
_STRIPPERS = tuple(
    provider.strip_stale_reasoning for provider in _PROVIDERS if provider.strip_stale_reasoning
)


class ProviderRules(Rules):
    """The rules of every provider that a model falls under: Mistral on Bedrock obeys both."""

    def __init__(self, provider: str, model_name: str, manual_thinking: bool) -> None:
        self._recipient = f"{provider}:{model_name}"
        serving = [candidate for candidate in _PROVIDERS if candidate.serves(self._recipient)]
        self._refused = [pair for candidate in serving for pair in candidate.refuses_in_a_row]
        # Claude takes a user's words beside a result as part of the turn that the result belongs to.
        self._refused += [(ToolMessage, HumanMessage)] * manual_thinking
        self.thinking_opens_turn = manual_thinking
        self._call_id = next((candidate.call_id for candidate in serving if candidate.call_id), None)
        self._rates = rates_for(model_name)
        self.pricing, self.pricing_variant = self._rates.name, self._rates.variant
        self.synthetic_calls = all(candidate.synthetic_calls for candidate in serving)

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, ProviderRules) and self._recipient == other._recipient
        return self is other or (same and vars(self) == vars(other))

    def __hash__(self) -> int:
        return hash(self._recipient)

    def given(self, tools: Sequence[Mapping[str, Any]]) -> Rules:
        deferred = {tool_name(schema): schema for schema in tools if _is_deferred(schema)}
        # Anthropic lets any tool load others. Elsewhere the flag means nothing without the provider's search.
        if not deferred or not (
            self._recipient.startswith("anthropic:") or any(map(_is_provider_search, tools))
        ):
            return self
        rules = copy(self)
        rules.deferred = deferred
        return rules

    def shown(self, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        if not (self.deferred and _is_deferred(schema)):
            return schema
        # OpenAI lists a deferred tool without its parameters, and Anthropic not at all.
        listed = schema.get("function", schema) if self._recipient.startswith("openai:") else {}
        return {key: listed[key] for key in ("name", "description") if key in listed}

    def call_id(self, tool: str, number: int) -> str:
        return (
            self._call_id.format(tool=tool, number=number) if self._call_id else super().call_id(tool, number)
        )

    def is_atomic(self, message: AIMessage) -> bool:
        return holds_more_than_text_and_calls(message) or any(test(message) for test in _ATOMIC_TESTS)

    def strip_stale_reasoning(self, message: AIMessage) -> AIMessage:
        for strip in _STRIPPERS:
            message = strip(message, self._recipient)
        return message

    def separates(self, before: BaseMessage, after: BaseMessage) -> bool:
        return any(isinstance(before, first) and isinstance(after, second) for first, second in self._refused)

    def price(self, block: Mapping[str, Any]) -> int:
        return 0 if is_cache_marker(block) else price(block, self._rates)


def _is_deferred(schema: Mapping[str, Any]) -> bool:
    """One of OpenAI's namespaces is if all its tools are."""
    inner = schema.get("tools") if schema.get("type") == "namespace" else None
    return all(tool.get("defer_loading") for tool in inner or [schema])


def _is_provider_search(schema: Mapping[str, Any]) -> bool:
    return str(schema.get("type")).startswith("tool_search")


@lru_cache(maxsize=256)
def rules_for(provider: str, model_name: str, manual_thinking: bool = False) -> Rules:
    """`provider` is the LangChain package less its prefix, such as `openai` or `google_genai`, or empty."""
    return ProviderRules(provider, model_name, manual_thinking)
