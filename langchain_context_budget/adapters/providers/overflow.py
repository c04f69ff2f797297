"""Recognises a context overflow in any client's exception, and reads the numbers that it gives."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.exceptions import ContextOverflowError, ModelRateLimitError

from langchain_context_budget.core.errors import ContextBudgetError
from langchain_context_budget.core.request import Overflow


def _patterns(*templates: str) -> tuple[re.Pattern[str], ...]:
    """`<name>` stands for a number, with or without thousands separators."""
    number = r"(?P<\1>\\d{1,3}(?:,\\d{3}){1,3}|\\d{1,12})"
    return tuple(re.compile(re.sub(r"<(\w+)>", number, text), re.IGNORECASE) for text in templates)


# Any of these makes an error an overflow.
_OVERFLOW_PHRASES = _patterns(
    # OpenAI, DeepSeek, vLLM, SGLang, OpenRouter
    r"maximum context length (?:is|of) <window>",
    r"exceed the configured limit of <input_limit>",
    # Anthropic
    r"prompt is too long: <prompt> tokens > <input_limit>",
    r"exceed context limit: <prompt> \+ <output> > <window>",
    # Gemini
    r"input token count (?:\(<prompt>\) )?exceeds the maximum number of tokens allowed \(?<input_limit>",
    r"input token count is <prompt> but model only supports up to <input_limit>",
    # Mistral
    r"too large for model with <window> maximum context length",
    # llama.cpp
    r"\(<prompt> tokens\) exceeds the available context size \(<window> tokens\)",
    # llama.cpp, when its slots have filled the cache that they share. That says nothing of the window.
    r"context size has been exceeded",
    # llama-cpp-python
    r"requested tokens \(<prompt>\) exceed context window of <window>",
    # Text Generation Inference
    r"`max_new_tokens` must be <= <window>\. Given: <prompt> `inputs` tokens and <output> `max_new_tokens`",
    # vLLM and SGLang
    r"prompt \(length <prompt>\) is longer than the maximum model length of <window>",
    r"\(<prompt> tokens\) is longer than the model's context length \(<window> tokens\)",
    # Bedrock
    r"prompt tokens \(<prompt>\) exceed model maximum \(<input_limit>\)",
    # xAI
    r"maximum prompt length is <input_limit> but the request contains <prompt>",
    # SGLang and OpenRouter
    r"\(<prompt> tokens\) exceeds the maximum allowed length \(<input_limit> tokens\)",
    r"(?:input length <prompt> )?exceeds the maximum allowed input length of <input_limit>",
    # Kimi
    r"exceeded model token limit(?:: <window>)?",
    # DashScope
    r"range of input length should be \[1, ?<input_limit>\]",
    # GitHub Copilot
    r"prompt token count of <prompt> exceeds the limit of <input_limit>",
    # MiniMax, LM Studio, z.ai and Groq
    r"context window exceeds limit|greater than the context length|prompt exceeds max length"
    r"|reduce the length of the messages",
    # The same servers, Bedrock, Ollama and LiteLLM, where they name no number
    r"context_length_exceeded|exceed_context_size_error|ContextWindowExceededError|maximum context length"
    r"|exceeds the (?:available )?context (?:window|size|length)|(?:input|prompt) is too long"
    r"|input tokens exceeded|too many input tokens|(?:prompt|input) tokens.{0,20} exceed model maximum"
    r"|prompt too long|longer than the (?:model's )?context length"
    r"|exceeds the maximum number of tokens allowed",
)

# These only add numbers. The first to give a number wins.
_NUMBER_PHRASES = _patterns(
    r"at least <at_least> input tokens",
    r"resulted in <prompt> tokens",
    r"prompt contains <prompt> (?:input )?tokens",
    r"request has <prompt> input tokens",
    r"you requested <total> tokens \(.{0,80}?\b<output> (?:in|for) the completion",
    r"you requested <prompt> tokens in the messages",
    r"<prompt> tokens from the input messages and <output> tokens for the completion",
    r"you requested <output> output tokens",
    r"max_(?:completion_)?tokens'? is too large: <output>",
)

# Refusals for the number of images, those that name the limit first.
_IMAGE_PHRASES = _patterns(
    # Anthropic and Bedrock
    r"too (?:many images|much media)[^>\n]{0,80}> <limit>",
    # vLLM. A model that takes no image at all is the wrong model, and the user should hear of it.
    r"at most (?!0 )<limit> image\(s\)",
    # OpenAI, Azure and gateways
    r"(?:too many|contains \d+) images.{0,80}?max(?:imum)? (?:is|of|allowed:?) <limit>",
    r"maximum number of images \(<limit>\)",
    r"image count \d+ exceeds limit <limit>",
    r"too many images",
)

# Early llama.cpp builds answer 500, and an error inside a stream has 200 or no status at all.
_POSSIBLE_STATUSES = {200, 400, 413, 422, 424, 500}
_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_THROTTLE_CODE = re.compile(r"rate_?limit|quota|throttl|resource_exhausted|too_?many_?requests|overloaded")
_THROTTLE_WORDS = re.compile(
    r"rate.?limit|quota|throttl|resource.exhausted|too many requests|per (?:min|hour|day|month)|"
    r"(?:daily|monthly) (?:token )?limit|\bTP[MD]\b",
    re.IGNORECASE,
)
_MAX_CAUSES = 8
# Some servers echo the whole request after the message.
_MAX_TEXT = 4_000


def read_overflow(error: BaseException) -> Overflow | None:
    """What the server said, or None if the error is anything but a request that is too large."""
    chain = _causes(error)
    if any(isinstance(link, ContextBudgetError | ModelRateLimitError) for link in chain):
        return None
    seen = _Evidence()
    for link in chain:
        seen.add(link)
    if seen.statuses - _POSSIBLE_STATUSES or any(map(_THROTTLE_CODE.search, seen.codes)):
        return None

    text = "\n".join(seen.texts)
    if match := next(filter(None, (pattern.search(text) for pattern in _IMAGE_PHRASES)), None):
        limit = int(match.groupdict().get("limit", "0").replace(",", ""))
        return None if _THROTTLE_WORDS.search(text) else Overflow("images", image_limit=limit or None)
    worded = _read_wording(text)
    if seen.codes & _OVERFLOW_CODES:
        overflow = worded or Overflow()
        return replace(
            overflow,
            prompt_tokens=seen.number("n_prompt_tokens") or overflow.prompt_tokens,
            window=seen.number("n_ctx") or overflow.window,
        )
    if _THROTTLE_WORDS.search(text):
        return None
    if worded:
        return worded
    if 413 in seen.statuses or "request_too_large" in seen.codes:
        return Overflow(kind="bytes")
    return Overflow() if any(isinstance(link, ContextOverflowError) for link in chain) else None


def _read_wording(text: str) -> Overflow | None:
    """The overflow that the text spells out, if it does. A count of characters is not taken for tokens."""
    phrases = [match for pattern in _OVERFLOW_PHRASES if (match := pattern.search(text))]
    if not phrases:
        return None
    found: dict[str, int] = {}
    for match in (*phrases, *filter(None, (pattern.search(text) for pattern in _NUMBER_PHRASES))):
        for name, digits in match.groupdict().items():
            if digits:
                found.setdefault(name, int(digits.replace(",", "")))
    # OpenAI lists messages and functions apart, so the prompt is whatever the completion is not.
    remainder = max(found.get("total", 0) - found.get("output", 0), 0)
    return Overflow(
        prompt_tokens=found.get("at_least") or found.get("prompt") or remainder or None,
        prompt_is_lower_bound="at_least" in found,
        window=found.get("window") or None,
        input_limit=found.get("input_limit") or None,
        output_tokens=found.get("output") or None,
    )


@dataclass(slots=True)
class _Evidence:
    """What an exception and its causes say, gathered from the places that each SDK keeps it."""

    statuses: set[int] = field(default_factory=set)
    codes: set[str] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)

    def add(self, error: BaseException) -> None:
        response = getattr(error, "response", None)
        self._note(getattr(error, name, None) for name in ("status_code", "code", "type", "status"))
        self._note([getattr(response, "status_code", None)])
        self.texts.append(str(error)[:_MAX_TEXT])
        body = getattr(error, "body", None) or getattr(error, "details", None) or _body_of(response)
        for _ in range(3):
            if not isinstance(body, Mapping):
                break
            self._note(body.get(name) for name in ("code", "Code", "type", "status"))
            self._note([(body.get("ResponseMetadata") or {}).get("HTTPStatusCode")])
            self.texts.append(str(body.get("message") or "")[:_MAX_TEXT])
            self.fields.update(body)
            body = body.get("error") or body.get("Error")

    def _note(self, values: Iterable[object]) -> None:
        for value in values:
            if isinstance(value, int) and 200 <= value < 600:
                self.statuses.add(value)
            elif isinstance(value, str):
                self.codes.add(value.lower())

    def number(self, name: str) -> int | None:
        value = self.fields.get(name)
        return value if type(value) is int and value > 0 else None


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while chain[-1].__cause__ is not None and len(chain) < _MAX_CAUSES:
        chain.append(chain[-1].__cause__)
    return chain


def _body_of(response: Any) -> object:
    if response is None or isinstance(response, Mapping):
        return response
    # An HTTP response may be unread, closed or not JSON, and each library has its own error for that.
    with suppress(Exception):
        return response.json()
    return None
