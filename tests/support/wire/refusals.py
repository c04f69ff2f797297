"""How each provider refuses a request, on the wire, and what that should be read as."""

from langchain_context_budget.core.request import Overflow
from tests.support.wire import clients
from tests.support.wire.loopback import Answer


def openai_error(message, status=400, **fields):
    return Answer(status, {"error": {"message": message, "type": "invalid_request_error", **fields}})


def anthropic_error(message, status=400, kind="invalid_request_error", **fields):
    return Answer(status, {"type": "error", "error": {"type": kind, "message": message, **fields}})


def gemini_error(message, status=400, kind="INVALID_ARGUMENT"):
    return Answer(status, {"error": {"code": status, "message": message, "status": kind}})


def bedrock_error(message, status=400, kind="ValidationException"):
    return Answer(status, {"message": message}, {"x-amzn-ErrorType": kind})


def mistral_error(message, status=400, code=None):
    return Answer(
        status, {"object": "error", "message": message, "type": "invalid_request_error", "code": code}
    )


def vllm_at_least(window, output):
    return openai_error(
        f"This model's maximum context length is {window} tokens. However, you requested {output} output "
        f"tokens and your prompt contains at least {window - output + 1} input tokens, for a total of at "
        f"least {window + 1} tokens.",
        type="BadRequestError",
        code=400,
    )


LIMIT = "This model's maximum context length is 4000 tokens. However, "
NO_NUMBERS = "Your input exceeds the context window of this model. Please adjust your input and try again."
MISTRAL = (
    "Prompt contains 5000 tokens and 0 draft tokens, too large for model with 4000 maximum context length"
)
LLAMA = "the request exceeds the available context size, try increasing it"
LLAMA_FIELDS = {"n_prompt_tokens": 5000, "n_ctx": 4000}
CODE = "context_length_exceeded"
OF_WINDOW = Overflow(prompt_tokens=5000, window=4000)
OF_INPUT = Overflow(prompt_tokens=5000, input_limit=4000)
WITH_OUTPUT = Overflow(prompt_tokens=5000, window=4000, output_tokens=200)

OVERFLOWS = {
    "llama.cpp with a full shared cache": (
        clients.openai_chat,
        openai_error("Context size has been exceeded.", 500, type="server_error", code=500),
        Overflow(),
    ),
    "llama-cpp-python": (
        clients.openai_chat,
        openai_error("Requested tokens (5000) exceed context window of 4000", 500),
        OF_WINDOW,
    ),
    "text generation inference": (
        clients.openai_chat,
        openai_error(
            "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4000. Given: 5000 "
            "`inputs` tokens and 200 `max_new_tokens`",
            422,
        ),
        WITH_OUTPUT,
    ),
    "openai": (
        clients.openai_chat,
        openai_error(LIMIT + "your messages resulted in 5000 tokens.", code=CODE),
        OF_WINDOW,
    ),
    "openai with functions": (
        clients.openai_chat,
        openai_error(
            LIMIT + "you requested 5200 tokens (4900 in the messages, 100 in the functions, and 200 in the "
            "completion).",
            code=CODE,
        ),
        WITH_OUTPUT,
    ),
    "openai without numbers": (clients.openai_responses, openai_error(NO_NUMBERS, code=CODE), Overflow()),
    "openai by code alone": (clients.openai_chat, openai_error("Too much.", code=CODE), Overflow()),
    "openai input limit": (
        clients.openai_chat,
        openai_error(
            "Input tokens exceed the configured limit of 4,000 tokens. "
            "Your messages resulted in 5,000 tokens.",
            code=CODE,
        ),
        OF_INPUT,
    ),
    "anthropic": (
        clients.anthropic,
        anthropic_error("prompt is too long: 5000 tokens > 4000 maximum"),
        OF_INPUT,
    ),
    "anthropic before 4.5": (
        clients.anthropic,
        anthropic_error("input length and `max_tokens` exceed context limit: 5000 + 200 > 4000, decrease it"),
        WITH_OUTPUT,
    ),
    "anthropic bytes": (
        clients.anthropic,
        anthropic_error("Request exceeds the maximum allowed number of bytes.", 413, "request_too_large"),
        Overflow(kind="bytes"),
    ),
    "proxy bytes": (
        clients.openai_chat,
        Answer(413, headers={"Content-Type": "text/html"}, chunks=[b"<h1>413 Request Entity Too Large</h1>"]),
        Overflow(kind="bytes"),
    ),
    "gemini": (
        clients.gemini,
        gemini_error("The input token count (5000) exceeds the maximum number of tokens allowed (4000)."),
        OF_INPUT,
    ),
    "gemini without the count": (
        clients.gemini,
        gemini_error("The input token count exceeds the maximum number of tokens allowed 4000."),
        Overflow(input_limit=4000),
    ),
    "bedrock": (clients.bedrock, bedrock_error("Input is too long for requested model."), Overflow()),
    "bedrock claude": (
        clients.bedrock,
        bedrock_error(
            "The model returned the following errors: prompt is too long: 5000 tokens > 4000 maximum"
        ),
        OF_INPUT,
    ),
    "bedrock mistral": (clients.bedrock, bedrock_error(MISTRAL), OF_WINDOW),
    "bedrock kimi": (
        clients.bedrock,
        bedrock_error("prompt tokens (5000) exceed model maximum (4000)"),
        OF_INPUT,
    ),
    "mistral 3051": (clients.mistral, mistral_error(MISTRAL, code="3051"), OF_WINDOW),
    "mistral without a code": (clients.mistral, mistral_error(MISTRAL), OF_WINDOW),
    "deepseek": (
        clients.deepseek,
        openai_error(
            LIMIT + "you requested 5200 tokens (5000 in the messages, 200 in the completion).",
            code="invalid_request_error",
        ),
        WITH_OUTPUT,
    ),
    "vllm": (
        clients.openai_chat,
        openai_error(LIMIT + "your request has 5000 input tokens.", code=400),
        OF_WINDOW,
    ),
    "vllm lower bound": (
        clients.openai_chat,
        vllm_at_least(4000, 200),
        Overflow(prompt_tokens=3801, prompt_is_lower_bound=True, window=4000, output_tokens=200),
    ),
    "vllm characters": (
        clients.openai_chat,
        openai_error(
            LIMIT + "you requested 200 output tokens and your prompt contains 900000 characters (more than "
            "486400 characters, which is the upper bound for 3800 input tokens).",
            code=400,
        ),
        Overflow(window=4000, output_tokens=200),
    ),
    "llama.cpp": (
        clients.openai_chat,
        openai_error(LLAMA, type="exceed_context_size_error", code=400, **LLAMA_FIELDS),
        OF_WINDOW,
    ),
    "llama.cpp as a 500": (
        clients.openai_chat,
        openai_error(LLAMA, 500, type="exceed_context_size_error", code=500, **LLAMA_FIELDS),
        OF_WINDOW,
    ),
    "llama.cpp as anthropic": (
        clients.anthropic,
        anthropic_error(LLAMA, kind="exceed_context_size_error", **LLAMA_FIELDS),
        OF_WINDOW,
    ),
    "ollama": (
        clients.ollama,
        Answer(400, {"error": "the input length exceeds the context length"}),
        Overflow(),
    ),
    "litellm": (
        clients.openai_chat,
        openai_error("litellm.ContextWindowExceededError: litellm.BadRequestError: too big", code="400"),
        Overflow(),
    ),
}

OTHER_ERRORS = {
    "openai tokens a minute": (
        clients.openai_chat,
        openai_error("Request too large: Limit 30000, Requested 50000.", 429, code="rate_limit_exceeded"),
    ),
    "a rate limit sent as 413": (
        clients.openai_chat,
        openai_error("Request too large: Limit 6000, Requested 9000.", 413, code="rate_limit_exceeded"),
    ),
    "overflow's words in a 429": (clients.openai_chat, openai_error("prompt is too long", 429)),
    "anthropic rate limit": (
        clients.anthropic,
        anthropic_error("Reduce the prompt length or the maximum tokens requested.", 429, "rate_limit_error"),
    ),
    "gemini quota": (
        clients.gemini,
        gemini_error("You have reached your token limit.", 429, "RESOURCE_EXHAUSTED"),
    ),
    "gemini quota sent as 400": (clients.gemini, gemini_error("Daily quota: token limit reached.")),
    "bedrock throttling": (
        clients.bedrock,
        bedrock_error("Too many tokens, please wait before trying again.", 429, "ThrottlingException"),
    ),
    "bedrock throttling sent as 400": (
        clients.bedrock,
        bedrock_error("Too many input tokens.", 400, "ThrottlingException"),
    ),
    "mistral rate limit": (clients.mistral, mistral_error("Tokens rate limit exceeded", 429)),
    "a bad key": (clients.openai_chat, openai_error("Incorrect API key.", 401, code="invalid_api_key")),
    "an output cap too high": (
        clients.openai_chat,
        openai_error("max_tokens is too large: 99999. This model supports at most 16384 completion tokens."),
    ),
    "a broken sequence": (
        clients.anthropic,
        anthropic_error("thinking is bound to a different conversation"),
    ),
}
