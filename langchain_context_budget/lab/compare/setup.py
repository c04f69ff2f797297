"""Settles what is to be compared, and refuses what cannot be, before any work is done."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from statistics import median, median_low
from typing import Any

from pydantic import TypeAdapter, ValidationError

from langchain_context_budget.adapters.models.targets import named_target
from langchain_context_budget.core.budget.limits import DEFAULT_BUFFER_SHARE, Limits, SizeSettings
from langchain_context_budget.core.compaction.policy import Policy
from langchain_context_budget.core.errors import ConfigurationError, InputError
from langchain_context_budget.core.events import MeterEvent
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.request import Origin, Request
from langchain_context_budget.lab.compare.recommend import JOURNALS
from langchain_context_budget.lab.compare.recording import Recording
from langchain_context_budget.lab.compare.results import UNTRIMMED
from langchain_context_budget.lab.inputs import Conversation
from langchain_context_budget.lab.inputs.left_out import left_out_notes
from langchain_context_budget.lab.inputs.threads.session import session_from_thread
from langchain_context_budget.lab.saving import pooled, savings_of
from langchain_context_budget.middleware.runner import Runner
from langchain_context_budget.policies import Summarize
from langchain_context_budget.settings import Settings
from langchain_context_budget.settings.plugins import BY_NAME, find_policy, policy_name
from langchain_context_budget.settings.settings import prices_for, sizes_for
from langchain_context_budget.settings.values import Tokens, folded

# Not prices but their usual proportions, for a user who has set none.
PROPORTIONS = Prices(input=1, output=5, cache_read=0.1, cache_write=1.25)
# With no window given, these shares of the median conversation are tried.
SHARES = (0.3, 0.6)
# Multiples of a file's own window. With one alone, a score would hang on how lately it had compacted.
SCALES = (0.8, 1, 1.25)
_LEAST_ROOM = 500
_BOUNDLESS = 10**9
ORIGIN = Origin(None, "replay", None)


class Setup:
    """The recordings, policies and windows of one comparison."""

    def __init__(
        self,
        conversations: Sequence[Conversation],
        settings: Settings,
        policies: Iterable[Any] | Mapping[str, Any] = (),
        windows: Iterable[int | str] = (),
        *,
        sample: bool = False,
        summariser: Any = None,
    ) -> None:
        self.settings, self.sample = settings, sample
        self._given = _labelled(policies, settings)
        # A model writes notes only for a policy that was asked for.
        summariser = summariser if policies else None
        self.policies = {label: _policy(value, summariser) for label, value in self._given.items()}
        given = sorted({_window(one) for one in ([windows] if isinstance(windows, int | str) else windows)})
        recordings = [Recording(one, settings) for one in conversations]
        self.recordings = [one for one in recordings if one.calls]
        self.caveats = [*dict.fromkeys(note for one in conversations for note in one.notes)]
        self.caveats += left_out_notes(one.left_out for one in recordings)
        self.skipped = len(conversations) - len(self.recordings)
        if not self.recordings:
            raise InputError("No assistant message answers anything, so there is no model call to replay.")
        given = given or sorted({sizes_for(settings, one.model).window or 0 for one in self.recordings} - {0})
        self.own_windows = not given and all(one.window for one in self.recordings)
        self.replayed, self.repeats = self.recordings, len(SCALES) if self.own_windows else 1
        """The recordings, with one for each multiple if they have their own windows."""
        if self.own_windows:
            given = [median_low(one.window or 0 for one in self.recordings)]
            self.replayed = [_scaled(one, scale) for one in self.recordings for scale in SCALES]
        self.windows, self.windows_chosen = given or self._choose_windows(), not given
        self.priced = all(prices_for(settings, one.model).input for one in self.recordings)
        sessions = [*map(session_from_thread, conversations)] if self.priced else []
        self.saving = pooled(savings_of([one for one in sessions if one.calls], settings))
        self.questions = sum(len(one.questions) for one in self.recordings)
        for sizes in {self._sizes(one, window) for one in self.replayed for window in self.windows}:
            sizes.check(sizes.window)

    def keywords(self, label: str, window: int) -> dict[str, str | int]:
        """What makes the middleware act as a row did. A size on which the files differ is left out."""
        given = self._given[label]
        found: dict[str, str | int] = {"policy": given.strip()} if isinstance(given, str) else {}
        for name in ("window", "response_buffer") if self.own_windows else ("window",):
            value, *others = {getattr(self._sizes(one, window), name) for one in self.recordings}
            found |= {} if others or value is None else {name: value}
        return found

    def limits(self, recording: Recording, window: int) -> Limits:
        sizes = self._sizes(recording, window)
        return sizes.resolve(sizes.window or window, None, sizes.input_limit)

    def prices(self, model: str) -> Prices:
        # A replay takes every uncached token for a cache write, so it assumes no premium that was not given.
        own = prices_for(self.settings, model)
        if not self.priced:
            return PROPORTIONS
        # Notes are the only output that a replay bills, and they are never free.
        output = own.output or PROPORTIONS.output * own.input
        return replace(own, output=output, cache_write=min(own.cache_write, own.dearest_given))

    def settings_for(self, recording: Recording, policy: Policy, window: int) -> Settings:
        """The user's settings, cut off from their capture, their tracer and their server.

        A copy, because new settings would take the capture folder from the environment again.
        """
        settings = self.settings
        replayed = {
            "capture_dir": None,
            "otel": False,
            "mode": "enforce",
            "policy": policy,
            "counter": settings.counter if callable(settings.counter) else "estimate",
            "models": {name: own for name, own in settings.models.items() if name != recording.model},
        }
        return settings.model_copy(update=replayed | asdict(self._sizes(recording, window)))

    def _sizes(self, recording: Recording, window: int) -> SizeSettings:
        sizes = sizes_for(self.settings, recording.model)
        if not self.own_windows:
            return replace(sizes, window=window)
        buffer = recording.reserve if sizes.response_buffer is None else sizes.response_buffer
        return replace(sizes, window=recording.window, response_buffer=buffer)

    def _choose_windows(self) -> list[int]:
        opening = max(one.sizes[one.calls[0]] for one in self.recordings)
        growth = median(one.sizes[one.calls[-1]] - one.sizes[one.calls[0]] for one in self.recordings)
        least = max(map(self._first_claim, self.recordings)) + _LEAST_ROOM
        budgets = (max(opening + share * growth, least) for share in SHARES)
        buffer = self.settings.response_buffer
        windows = (b + buffer if isinstance(buffer, int) else b / (1 - DEFAULT_BUFFER_SHARE) for b in budgets)
        return sorted({int(-(-window // 1000) * 1000) for window in windows})

    def _first_claim(self, recording: Recording) -> int:
        """The room that the engine asks for on a first call, before any count has narrowed its margin."""
        settings = self.settings_for(recording, find_policy("excerpts"), _BOUNDLESS)
        runner = Runner(settings.model_copy(update={"mode": "observe"}))
        request = Request(recording.system, recording.messages[: recording.calls[0]], recording.offered)
        (call := runner.call(request, named_target(recording.model), ORIGIN)).prepare()
        meter = next(event for event in call.reporter.events if isinstance(event, MeterEvent))
        return max(meter.total + meter.margin, recording.sizes[recording.calls[0]])


def _scaled(recording: Recording, scale: float) -> Recording:
    scaled = recording if scale == 1 else copy(recording)
    scaled.window = int(scale * (recording.window or 0))
    if (recording.reserve or 0) >= scaled.window:
        raise InputError(
            f"{recording.name}: a `reserve` of {recording.reserve or 0} leaves no room at {scale} times its "
            f"`window` of {recording.window}. Lower the one or raise the other."
        )
    return scaled


def _window(value: int | str) -> int:
    try:
        return TypeAdapter[int](Tokens).validate_python(value)
    except ValidationError:
        raise ConfigurationError(f"{value!r} is not a window. Give tokens: 8000, 8_000 or 8k.") from None


def _labelled(given: Iterable[Any] | Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """Each policy as it was given, by name or as an object, under a label of its own."""
    if isinstance(given, Mapping):
        labelled = [(str(label), value) for label, value in given.items()]
    else:
        values = [given] if isinstance(given, str) or callable(given) else given
        labelled = [(policy_name(_found(value)), value) for value in values]
    found: dict[str, Any] = {}
    for label, value in labelled or _defaults(settings):
        taken = (*found, UNTRIMMED)
        numbered = (f"{label} ({number})" for number in range(2, len(taken) + 2))
        found[next(free for free in (label, *numbered) if free not in taken)] = value
    return found


def _defaults(settings: Settings) -> list[tuple[str, Any]]:
    """The built-in policies and the configured one. `summarize` is named, so a stand-in writes its notes."""
    built_in = [*JOURNALS, *(name for name in BY_NAME if name not in JOURNALS)]
    own = [] if isinstance(_found(settings.policy), Summarize) else [settings.policy]
    return [*{policy_name(_found(value)): value for value in (*built_in, *own)}.items()]


def _found(value: Any) -> Policy:
    try:
        return find_policy(value if ":" in str(value) else folded(value))
    except ValueError as error:
        raise ConfigurationError(f"{value!r} is not a policy: {error}.") from None


def _policy(value: Any, model: Any) -> Policy:
    policy = _found(value)
    return replace(policy, model=model) if isinstance(policy, Summarize) and policy.model is None else policy
