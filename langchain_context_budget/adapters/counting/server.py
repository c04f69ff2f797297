"""One server, reached through an SDK client: no retries, no redirects, and a deadline."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from langchain_context_budget.core.background import in_background
from langchain_context_budget.core.errors import ContextBudgetError
from langchain_context_budget.core.request import Usage

_T = TypeVar("_T")
Pay = Callable[[Callable[[], Usage | None]], Usage | None]
"""Makes a request that the server bills, if the caps allow, and puts it on the run's bill."""

# These vendors have none of the endpoints of llama.cpp or vLLM.
_VENDOR_HOST = re.compile(
    r"(?:^|\.)(?:openai\.com|azure\.com|anthropic\.com|deepseek\.com|mistral\.ai|googleapis\.com)$"
)


class CountingError(ContextBudgetError):
    """A server gave no count. The message never repeats the server's, which can quote the request."""


class CountingTimeoutError(CountingError):
    """Its own class, because an event names only the class."""


@dataclass(frozen=True, slots=True)
class Server:
    """Where to send a counting request, and with which client, headers and query."""

    client: Any
    """A synchronous `openai` or `anthropic` client. Both have the same `get` and `post`."""
    base_url: str
    headers: Mapping[str, Any] = field(default_factory=dict)
    query: Mapping[str, Any] = field(default_factory=dict)
    pay: Pay | None = None

    @property
    def root(self) -> str:
        """Where llama.cpp and vLLM keep their own endpoints."""
        return self.base_url.removesuffix("/v1")

    def get(self, url: str, deadline: float, **query: str) -> Mapping[str, Any]:
        return _object(self.client.get(url, cast_to=object, options=self._options(deadline, query)))

    def post(self, url: str, body: Mapping[str, Any], deadline: float) -> Mapping[str, Any]:
        return _object(self.client.post(url, cast_to=object, body=body, options=self._options(deadline, {})))

    def _options(self, deadline: float, query: Mapping[str, str]) -> dict[str, Any]:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return {
            "headers": self.headers,
            "params": {**self.query, **query},
            "timeout": left,
            "max_retries": 0,
            "follow_redirects": False,
        }


def server_for(client: Any, counter_url: str | None, keywords: Mapping[str, Any]) -> Server:
    """The model's own server, or the one at `counter_url`. Credentials stay with the model's origin."""
    own_url = None if client is None else str(client.base_url).rstrip("/")
    url = (counter_url or own_url or "").rstrip("/")
    if own_url is None or _origin(url) != _origin(own_url):
        return _anonymous(url)
    headers, query = keywords.get("extra_headers") or {}, keywords.get("extra_query") or {}
    if hasattr(client, "__aenter__"):
        # Counts are made in a thread, and an async client's connections belong to its event loop.
        stand_in = _anonymous(url)
        headers = {**stand_in.headers, **client.default_headers, **client.auth_headers, **headers}
        return Server(stand_in.client, url, headers, {**client.default_query, **query})
    if url != own_url:
        # Relative paths must resolve against `counter_url`, and the SDKs only ever join them to their own.
        client = client.with_options(base_url=url)
    return Server(client, url, headers, query)


@lru_cache(maxsize=128)
def is_vendor(base_url: str) -> bool:
    return bool(_VENDOR_HOST.search(urlsplit(base_url).hostname or ""))


def within(seconds: float, work: Callable[[float], _T]) -> _T:
    """Runs `work(deadline)`, or raises TimeoutError.

    An HTTP timeout bounds each read, so a server that trickles its answer never meets it.
    """
    deadline = time.monotonic() + seconds
    return in_background(lambda: work(deadline), "context-budget-count").result(seconds)


def timed_out(error: BaseException) -> bool:
    return isinstance(error, TimeoutError) or type(error).__name__ == "APITimeoutError"


def positive(value: object, *path: str) -> int | None:
    """The positive integer at this path of a JSON answer, if there is one."""
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if type(value) is int and value > 0 else None


@lru_cache(maxsize=16)
def _anonymous(url: str) -> Server:
    import openai

    client = openai.OpenAI(base_url=url, api_key="unused")
    # The SDK also takes an organisation, a project and arbitrary headers from the environment.
    private = {"Authorization", *client.default_headers} - {"Accept", "Content-Type", "User-Agent"}
    return Server(client, url, dict.fromkeys(private, openai.omit))


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _object(answer: object) -> Mapping[str, Any]:
    return answer if isinstance(answer, Mapping) else {}
