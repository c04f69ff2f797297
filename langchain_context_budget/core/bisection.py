"""Finds how much fits, in few tries."""

from collections.abc import Callable


def largest(low: int, high: int, holds: Callable[[int], bool], within: int = 1) -> int:
    """About the largest number up to `high` for which this holds, given that it holds for `low`."""
    if high <= low or holds(high):
        return max(low, high)
    while high - low > within:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
