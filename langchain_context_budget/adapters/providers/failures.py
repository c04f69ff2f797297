"""Tells whether a server read a request that failed, and so will bill it."""

import socket
from collections.abc import Iterator, Mapping

from langchain_core.exceptions import (
    ContextOverflowError,
    ModelAuthenticationError,
    ModelInvalidRequestError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
    ModelRateLimitError,
)

from langchain_context_budget.adapters.providers.overflow import read_overflow
from langchain_context_budget.core.errors import ContextBudgetError

_TURNED_AWAY = (
    *(ContextOverflowError, ModelAuthenticationError, ModelInvalidRequestError, ModelNotFoundError),
    *(ModelPermissionDeniedError, ModelRateLimitError, ContextBudgetError),
    *(ConnectionRefusedError, socket.gaierror),
)
# These errors are matched by name, so that httpx and botocore need not be imported.
_NOT_SENT = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),
    *("EndpointConnectionError", "ConnectTimeoutError", "NoCredentialsError"),
}
_BROKE = {"ReadTimeout", "ReadError", "RemoteProtocolError", "ReadTimeoutError", "CancelledError"}
# A gateway stopped waiting for a model that was at work.
_GATEWAY_TIMEOUTS = {408, 499, 504, 524}
_MAX_CAUSES = 8


def times_read(error: BaseException) -> int:
    """How often the server may have read the request. In doubt it did, so that no cap is passed unseen."""
    for cause in _causes(error):
        status, name = _status(cause), type(cause).__name__
        if name in _BROKE or status in _GATEWAY_TIMEOUTS:
            break
        if status >= 400 or name in _NOT_SENT or isinstance(cause, _TURNED_AWAY):
            return 0
    return 0 if read_overflow(error) else 1 + _client_retries(error)


def _client_retries(error: BaseException) -> int:
    """OpenAI's and Anthropic's SDKs number the tries that they make by themselves."""
    headers = getattr(vars(error).get("request"), "headers", {})
    count = str(headers.get("x-stainless-retry-count"))
    return int(count) if count.isdecimal() else 0


def _status(error: BaseException) -> int:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):
        status = (response.get("ResponseMetadata") or {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    status = status or getattr(error, "code", None)
    return status if isinstance(status, int) and status < 600 else 0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
