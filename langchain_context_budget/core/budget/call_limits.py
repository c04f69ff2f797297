"""The limits in force during one call: the settings and the model's own, lowered by what replies teach."""

from dataclasses import replace
from typing import NamedTuple, Self

from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.limits import DEFAULT_BUFFER_SHARE, Limits, SizeSettings, least
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.errors import ConfigurationError, env_name
from langchain_context_budget.core.request import Overflow, Target
from langchain_context_budget.core.state.stamp import Stamp

# What is left of the conversation on each retry, when an overflow does not say by how much it was over.
SHRINK = (0.75, 0.75, 0.4, 0.15)
# Accepted calls for which a learnt limit holds before it grows back. Even a limit that the server stated
# expires, because routers fail over. A guessed limit is held only if the thread has overflowed before.
STATED_HOLD, REPEATED_GUESS_HOLD = 40, 20
# After the hold, a learnt limit grows on each accepted call by the window divided by this.
GROWTH_CALLS = 8
# A model that reasons gets half as much again as its longest reply, and loses 2% of that on each call. The
# conversation always keeps a quarter of what the system zone leaves.
REPLY_HEADROOM, REPLY_DECAY, MAX_REPLY_SHARE = 1.5, 0.98, 0.75
NO_ROOM_TO_REPLY = (
    "the model used all {tokens:,} tokens that the window left it, and gave no answer. Raise "
    f"{env_name('response_buffer')} or {env_name('window')}, or have the model reason less."
)


class Learnt(NamedTuple):
    """What a thread's replies and overflows say of the server. The stamp has each under the same name."""

    window: int | None = None
    input_limit: int | None = None
    hold: int | None = None
    overflows: int | None = None
    reply_room: int | None = None

    def aged(self, window: int) -> "Learnt":
        """The learnt limits after one more accepted call, which lets them grow back towards `window`."""
        aged = self._replace(reply_room=int((self.reply_room or 0) * REPLY_DECAY) or None)
        if self.hold:
            return aged._replace(hold=self.hold - 1 or None)
        step = -(-window // GROWTH_CALLS)
        grown = [limit + step if limit and limit + step < window else None for limit in self[:2]]
        return aged._replace(window=grown[0], input_limit=grown[1])


class CallLimits:
    """Tracks the limits through a call's retries."""

    def __init__(self, sizes: SizeSettings, target: Target, window: int) -> None:
        sizes.check(window)
        self._sizes, self._target, self.window = sizes, target, window
        self.learnt, self.retries, self.is_set_aside = Learnt(), 0, False
        self._retry_limit: int | None = None
        self.current = self.configured = self._within(self.learnt)
        self.outgrew_plan = False
        """Whether the limit from the thread's only overflow has just expired, so its plan is too small."""

    @classmethod
    def of(cls, sizes: SizeSettings, target: Target) -> Self | None:
        """None if the window is unknown."""
        if not sizes.window and target.served_window and (served := target.served_window()):
            # A profile goes by name, and says nothing about a local server that answers to that name.
            return cls(sizes, replace(target, profile_limit=None, profile_window=None), served)
        window = sizes.window or target.profile_window or target.profile_limit or sizes.input_limit
        return cls(sizes, target, window) if window else None

    def follow(self, last: Stamp) -> None:
        """Takes up what the thread had learnt by its last call."""
        stored = Learnt(*(getattr(last, name) for name in Learnt._fields))
        self.learnt = stored.aged(self.window)
        self.current = self._within(self.learnt)
        stray = least(*stored[:2]) and not least(*self.learnt[:2]) and (stored.overflows or 1) == 1
        self.outgrew_plan = bool(stray and 3 * sum(last.sent) < self.current.budget)

    def lower(self, overflow: Overflow, refused: Measurement, meter: Meter) -> Measurement:
        """Sets limits that the refused request is over, and measures it with what the server said of it."""
        self.retries += 1
        if overflow.kind == "reply":
            return self._make_room(overflow, refused)
        if self.retries > len(SHRINK):
            raise BudgetExceededError(
                f"the server refused {self.retries} ever smaller requests as too large, the last of about "
                f"{refused.total:,} tokens. Check the model's max_tokens, and set {env_name('window')} to "
                "the server's own limit."
            )
        if overflow.kind == "images":
            return refused
        size = overflow.prompt_tokens
        exact = size and not overflow.prompt_is_lower_bound
        if size and (exact or size > refused.total):
            meter.learn(refused, size, trusted=True)
        measured = meter.measure(refused.view)
        shrunk = max(measured.fixed + int(SHRINK[self.retries - 1] * (measured.total - measured.fixed)), 1)
        if overflow.window or overflow.input_limit:
            self._learn(overflow.window, _input_limit(overflow), STATED_HOLD)
        elif overflow.kind == "tokens":
            self._learn(None, shrunk, REPEATED_GUESS_HOLD if self.learnt.overflows else 0)
        self._retry_limit = least(self._retry_limit, max(measured.total - 1, 1) if exact else shrunk)
        input_limit = least(self.learnt.input_limit, self._retry_limit)
        self.current, self.is_set_aside = self._within(self.learnt._replace(input_limit=input_limit)), False
        return measured

    def expect_reply(self, tokens: int, fixed: int) -> None:
        """Keeps room for replies of this size, beside a system zone of `fixed` tokens."""
        window = min(self.current.window, self.learnt.window or self.window)
        room = int(min(tokens * REPLY_HEADROOM, MAX_REPLY_SHARE * (window - fixed)))
        if room > max(self.learnt.reply_room or 0, self.configured.response_buffer):
            self.learnt = self.learnt._replace(reply_room=room)

    def output_cap(self, tokens: int) -> int | None:
        """What to lower the client's default cap to, since many servers refuse one that passes the window."""
        target = self._target
        window = least(self.learnt.window, target.profile_window or target.profile_limit) or self.window
        room = max(window - tokens, self.current.response_buffer, 1)
        return room if target.cap_is_default and room < (target.output_cap or 0) else None

    def set_aside(self) -> None:
        """Ignores what was learnt, so that the smallest request can be put to the server."""
        self.current, self.is_set_aside = self.configured, True

    def accept(self, sent: Measurement, meter: Meter, unlearnt: float) -> bool:
        """Notes that the server took the request, and that its count took this much off a learnt offset.

        Returns whether the plan is worth keeping, as it is not if a wrong figure has squeezed it.
        """
        if self.is_set_aside and (lowest := least(*self.learnt[:2])):
            sent = meter.measure(sent.view)
            if sent.total - sent.margin > lowest:
                self.learnt = Learnt(overflows=self.learnt.overflows)
        return not self.is_set_aside and unlearnt < self.current.budget / 4

    def _learn(self, window: int | None, input_limit: int | None, hold: int) -> None:
        was = self.learnt
        hold, overflows = max(was.hold or 0, hold), (was.overflows or 0) + 1
        limits = least(was.window, window), least(was.input_limit, input_limit)
        self.learnt = Learnt(*limits, hold or None, overflows, was.reply_room)

    def _make_room(self, overflow: Overflow, starved: Measurement) -> Measurement:
        if overflow.window:
            self._learn(overflow.window, None, STATED_HOLD)
        self.expect_reply(had := overflow.output_tokens or 0, starved.fixed)
        self.current = self._within(self.learnt)
        if self.retries > len(SHRINK) or not starved.exceeded_limit(self.current):
            raise BudgetExceededError(NO_ROOM_TO_REPLY.format(tokens=had))
        return starved

    def _own_window(self) -> int | None:
        """What input and output share by the profile, which the `input_limit` setting overrules."""
        sizes, target = self._sizes, self._target
        if sizes.input_limit or not target.profile_limit:
            return None
        # A bare input limit may be the whole window, unless the user's window has room for a reply on top.
        agrees = sizes.resolve(self.window, None, None).budget <= target.profile_limit
        return target.profile_window or (None if agrees else target.profile_limit)

    def _within(self, learnt: Learnt) -> Limits:
        sizes, target = self._sizes, self._target
        window = least(learnt.window, self._own_window(), self.window) or self.window
        input_limit = least(sizes.input_limit or target.profile_limit, learnt.input_limit)
        cap, usual = target.output_cap, int(window * DEFAULT_BUFFER_SHARE)
        reserved = min(cap or 0, usual) if target.cap_is_default else cap
        try:
            limits = sizes.resolve(window, reserved, input_limit)
        except ConfigurationError:
            if window == self.window:
                raise
            # The reply's room does not fit the smaller window, but that figure may be wrong.
            return sizes.resolve(self.window, reserved, least(input_limit, window - usual))
        room = min(learnt.reply_room or 0, cap or window, int(MAX_REPLY_SHARE * window))
        return replace(limits, response_buffer=room) if room > limits.response_buffer else limits


def _input_limit(overflow: Overflow) -> int | None:
    if not (overflow.window and overflow.output_tokens):
        return overflow.input_limit
    if overflow.output_tokens >= overflow.window:
        raise ConfigurationError(
            f"The model's output cap of {overflow.output_tokens:,} tokens leaves no room for input "
            f"in the server's window of {overflow.window:,}. Lower the model's max_tokens."
        )
    return least(overflow.input_limit, overflow.window - overflow.output_tokens)
