"""Turns the configured sizes into token limits for one call."""

from dataclasses import dataclass

from langchain_context_budget.core.errors import ConfigurationError, env_name

DEFAULT_BUFFER_SHARE = 0.1

Size = int | str
"""Tokens, or a share of the window such as `25%`."""


def in_tokens(size: Size, window: int) -> int:
    return size if isinstance(size, int) else int(float(size.removesuffix("%")) * window / 100)


def least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


@dataclass(frozen=True, slots=True)
class Limits:
    """All in tokens. A zone that is None has no cap of its own."""

    window: int
    response_buffer: int
    input_limit: int | None = None
    system: int | None = None
    recent: int | None = None
    historical: int | None = None

    @property
    def budget(self) -> int:
        """What the input may take."""
        room = self.window - self.response_buffer
        return room if self.input_limit is None else min(room, self.input_limit)

    def room_for_a_step(self, fixed: int) -> int:
        """The most that a new step can take without being cut, beside a system zone of this size."""
        return min(max(self.budget - fixed, 0), self.recent or self.budget)

    def explain(self) -> str:
        if self.budget < self.window - self.response_buffer:
            return f"the model's input limit is {self.budget:,}"
        return (
            f"the window leaves {self.budget:,} "
            f"({self.window:,} less a response buffer of {self.response_buffer:,})"
        )


@dataclass(frozen=True)
class SizeSettings:
    """The size settings of one model, as the user gave them."""

    window: int | None = None
    input_limit: int | None = None
    response_buffer: Size | None = None
    system_zone: Size | None = None
    recent_zone: Size | None = None
    historical_zone: Size | None = None

    def resolve(self, window: int, output_cap: int | None, input_limit: int | None) -> Limits:
        zones = (self.system_zone, self.recent_zone, self.historical_zone)
        caps = [None if size is None else max(in_tokens(size, window), 1) for size in zones]
        return Limits(window, self._buffer(window, output_cap), input_limit, *caps)

    def check(self, window: int | None) -> None:
        """Refuses sizes that cannot share this window or, if it is not known yet, any window."""
        names = ("system_zone", "recent_zone", "historical_zone", "response_buffer")
        given = {name: size for name in names if (size := getattr(self, name)) is not None}
        if window is None:
            given = {name: size for name, size in given.items() if isinstance(size, str)}
        else:
            self._buffer(window, None)
        whole = window or 10_000
        if (
            claimed := sum(in_tokens(size, whole) for size in given.values())
        ) > whole or self.response_buffer == "100%":
            named = " + ".join(f"{env_name(name)}={size}" for name, size in given.items())
            amount = f"{claimed:,} tokens of a window of {window:,}" if window else f"{claimed / whole:.0%}"
            raise ConfigurationError(
                f"{named} would take {amount}. "
                f"Lower a size{' or raise ' + env_name('window') if window else ''}."
            )

    def _buffer(self, window: int, output_cap: int | None) -> int:
        if self.response_buffer is not None:
            buffer = in_tokens(self.response_buffer, window)
            cause = f"{env_name('response_buffer')}={self.response_buffer}"
            remedy = "Lower it"
        else:
            buffer = output_cap or int(window * DEFAULT_BUFFER_SHARE)
            cause = f"The model's output cap of {buffer:,} tokens"
            remedy = f"Lower the model's max_tokens, set {env_name('response_buffer')}"
        if buffer >= window:
            raise ConfigurationError(
                f"{cause} leaves no room for input in a window of {window:,}. "
                f"{remedy} or raise {env_name('window')}."
            )
        return buffer
