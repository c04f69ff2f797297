import openai
import pytest
from langchain_core.exceptions import ContextOverflowError, ModelRateLimitError

from langchain_context_budget.adapters.providers.overflow import read_overflow
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.request import Overflow
from tests.support.wire import clients
from tests.support.wire.loopback import event_stream
from tests.support.wire.refusals import (
    CODE,
    LLAMA,
    LLAMA_FIELDS,
    NO_NUMBERS,
    OF_INPUT,
    OF_WINDOW,
    OTHER_ERRORS,
    OVERFLOWS,
    openai_error,
)


def raised_by(call):
    try:
        call()
    except Exception as error:
        return error
    pytest.fail("The client raised nothing.")


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", OVERFLOWS)
@pytest.mark.slow
def test_an_overflow_is_read_through_the_real_client(serve, name, streamed):
    client, answer, expected = OVERFLOWS[name]
    model = client(serve(answer).url)
    assert (
        read_overflow(raised_by(lambda: list(model.stream("hi")) if streamed else model.invoke("hi")))
        == expected
    )


@pytest.mark.parametrize("name", [name for name, case in OVERFLOWS.items() if case[0] is clients.openai_chat])
def test_an_overflow_is_read_from_the_plain_openai_client(serve, name):
    _, answer, expected = OVERFLOWS[name]
    chat = openai.OpenAI(base_url=serve(answer).url, api_key="fake-key", max_retries=0).chat.completions
    assert read_overflow(raised_by(lambda: chat.create(model="m", messages=[]))) == expected


@pytest.mark.parametrize("name", OTHER_ERRORS)
def test_throttling_and_other_errors_are_not_overflows(serve, name):
    client, answer = OTHER_ERRORS[name]
    server = serve(answer)
    assert read_overflow(raised_by(lambda: client(server.url).invoke("hi"))) is None
    assert server.received


WORDINGS = {
    "Input length (5000 tokens) exceeds the maximum allowed length (4000 tokens).": OF_INPUT,
    "Input length 5000 exceeds the maximum allowed input length of 4000 tokens.": OF_INPUT,
    "prompt token count of 5000 exceeds the limit of 4000": OF_INPUT,
    "Your request exceeded model token limit: 4000 (requested: 5000)": Overflow(window=4000),
    "Range of input length should be [1, 4000]": Overflow(input_limit=4000),
    "invalid params, context window exceeds limit": Overflow(),
    "The number of tokens to keep from the initial prompt is greater than the context length": Overflow(),
    "Prompt exceeds max length": Overflow(),
    "Please reduce the length of the messages or completion.": Overflow(),
    "Too much media: 0 document pages + 107 images > 100": Overflow("images", image_limit=100),
    "Too many images in request. Max is 10.": Overflow("images", image_limit=10),
    "Exceeded maximum number of images (50) allowed in the request.": Overflow("images", image_limit=50),
    "request contains 52 images, exceeding the maximum of 50 allowed": Overflow("images", image_limit=50),
    "Image count 5 exceeds limit 4 per request.": Overflow("images", image_limit=4),
    "At most 0 image(s) may be provided in one prompt.": None,
    "Too many images per minute.": None,
}


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_compatible_servers_wording_is_read_without_a_code(serve, wording):
    model = clients.openai_chat(serve(openai_error(wording)).url)
    assert read_overflow(raised_by(lambda: model.invoke("hi"))) == WORDINGS[wording]


FAILED = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1,
    "model": "m",
    "status": "failed",
    "output": [],
}


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        (CODE, NO_NUMBERS, Overflow()),
        (CODE, "Too much.", Overflow()),
        ("rate_limit_exceeded", "Too much.", None),
    ],
)
@pytest.mark.parametrize(
    "event",
    [
        lambda error: {"type": "error", "error": error},
        lambda error: {"type": "error", **error},
        lambda error: {"type": "response.failed", "response": {**FAILED, "error": error}},
    ],
    ids=["nested", "flat", "failed"],
)
def test_an_error_inside_a_responses_stream_is_read(serve, event, code, message, expected):
    model = clients.openai_responses(serve(event_stream(event({"code": code, "message": message}))).url)
    assert read_overflow(raised_by(lambda: list(model.stream("hi")))) == expected


def test_llama_cpps_error_inside_a_stream_keeps_its_numbers(serve):
    error = {"code": 400, "type": "exceed_context_size_error", "message": LLAMA, **LLAMA_FIELDS}
    model = clients.openai_chat(serve(event_stream({"error": error})).url)
    assert read_overflow(raised_by(lambda: list(model.stream("hi")))) == OF_WINDOW


def test_a_bare_overflow_error_counts_with_or_without_numbers():
    assert read_overflow(ContextOverflowError("prompt is too long: 5000 tokens > 4000 maximum")) == OF_INPUT
    assert read_overflow(ContextOverflowError("no room")) == Overflow()


def test_the_cause_of_a_wrapped_error_decides():
    wrapper = RuntimeError("the model failed")
    wrapper.__cause__ = ContextOverflowError("prompt is too long: 5000 tokens > 4000 maximum")
    assert read_overflow(wrapper) == OF_INPUT
    wrapper.__cause__.__cause__ = ModelRateLimitError("slow down")
    assert read_overflow(wrapper) is None


def test_an_error_that_is_its_own_cause_is_read_once():
    error = ValueError("odd")
    error.__cause__ = error
    assert read_overflow(error) is None


def test_our_own_refusal_is_not_retried_by_an_outer_budget():
    error = BudgetExceededError("it cannot fit")
    error.__cause__ = ContextOverflowError("no room")
    assert read_overflow(error) is None
