"""The baselines in words, the same for the terminal and the page. A detail reads on from its value."""

from collections.abc import Mapping
from typing import NamedTuple

from langchain_context_budget.lab.report.baselines import Baselines
from langchain_context_budget.lab.report.figures import UNKNOWN
from langchain_context_budget.lab.wording import counted, listed, spaced

_NEEDS_ITEMS = "needs a capture or a conversation"


class Tile(NamedTuple):
    title: str
    value: str
    detail: str
    shares: tuple[tuple[str, float], ...] = ()
    """What the detail lists, largest first, for a page to draw."""


def tiles_of(b: Baselines) -> list[Tile]:
    size = b.input_per_call
    return [
        Tile(
            "Input per call",
            f"{size.mean:,.0f}",
            f"tokens on average; median {size.median:,.0f}, peak {size.peak:,}, total {size.total:,}",
        ),
        _breakdown("By category", b.composition.categories),
        _breakdown("By source", b.composition.sources),
        _share("Typed by the user", b.user_typed, "of all input"),
        _repetition(b),
        _growth(b),
        _stable_prefix(b),
        _tool_definitions(b),
        _tool_output(b),
        _files(b),
        _error(b),
        _cost(b),
    ]


def _share(title: str, share: float | None, detail: str) -> Tile:
    return Tile(title, UNKNOWN, _NEEDS_ITEMS) if share is None else Tile(title, f"{share:.1%}", detail)


def _breakdown(title: str, tokens: Mapping[str, int] | None) -> Tile:
    if not tokens or not (total := sum(tokens.values())):
        return Tile(title, UNKNOWN, _NEEDS_ITEMS)
    ranked = sorted(tokens.items(), key=lambda pair: -pair[1])
    (top, most), *rest = shares = tuple((spaced(name), n / total) for name, n in ranked if n)
    others = ", ".join(f"{name} {share:.1%}" for name, share in rest)
    return Tile(title, f"{most:.1%}", f"{top}; {others}" if rest else top, shares)


def _repetition(b: Baselines) -> Tile:
    if not (found := b.repetition):
        return Tile("Repeated material", UNKNOWN, _NEEDS_ITEMS)
    reads = f" ({counted(found.overlapping_reads, 'overlapping read')})" * bool(found.overlapping_reads)
    detail = (
        f"of input repeats text in its own request{reads}; {found.across_calls:.1%} was in the one before"
    )
    return _share("Repeated material", found.within_request, detail)


def _growth(b: Baselines) -> Tile:
    growth = b.growth
    jump = f"at call {growth.at_call}; " if growth.at_call else ""
    driver = f", driven by {spaced(growth.driver)}" if growth.driver else ""
    labels = ", ".join(f"{count} {label}" for label, count in growth.labels.items())
    spread = f"; sessions: {labels}" if b.sessions > 1 else ""
    return Tile("Growth", growth.label, f"{jump}{growth.per_call:+,.0f} tokens a call{driver}{spread}")


def _stable_prefix(b: Baselines) -> Tile:
    share, cached = b.stable_prefix.share, b.stable_prefix.server_cached
    server = (
        "no cache reads were recorded" if cached is None else f"the server read {cached:.1%} from its cache"
    )
    if share is None:
        return Tile("Stable prefix", UNKNOWN, f"{_NEEDS_ITEMS}; {server}")
    return _share("Stable prefix", share, f"of input opened the previous request too; {server}")


def _tool_definitions(b: Baselines) -> Tile:
    if not b.composition.known:
        return Tile("Tool definitions", UNKNOWN, _NEEDS_ITEMS)
    tools = b.tool_definitions
    offered = f" for {counted(tools.offered, 'tool')}" if tools.offered else ""
    unused = f"; never called: {listed(tools.never_called)}" if tools.never_called else ""
    return _share(
        "Tool definitions", tools.share, f"of input, {tools.per_call:,.0f} tokens a call{offered}{unused}"
    )


def _tool_output(b: Baselines) -> Tile:
    if not b.composition.known:
        return Tile("Tool-output growth", UNKNOWN, _NEEDS_ITEMS)
    output = b.tool_output
    part = "" if output.share_of_growth is None else f", {output.share_of_growth:.0%} of all growth"
    leaders = f"; most from {listed(output.by_tool, 3)}" if output.by_tool else ""
    return Tile("Tool-output growth", f"{output.added_per_call:+,.0f}", f"tokens a call{part}{leaders}")


def _files(b: Baselines) -> Tile:
    if not (found := b.files_and_retrieval):
        return Tile("Files and retrieval", UNKNOWN, _NEEDS_ITEMS)
    guessed = f"; {found.guessed:.1%} is guessed, not tagged" if found.guessed else ""
    detail = f"of input: files {found.files:.1%}, retrieval {found.retrieval:.1%}{guessed}"
    return _share("Files and retrieval", found.files + found.retrieval, detail)


def _error(b: Baselines) -> Tile:
    if not (error := b.estimator_error):
        return Tile("Estimator's error", UNKNOWN, "needs messages, and counts from the server")
    detail = f"of a request, the median of {counted(error.calls, 'call')}; worst {error.worst:.1%}"
    return Tile("Estimator's error", f"{error.median:.2%}", detail)


def _cost(b: Baselines) -> Tile:
    if b.cost is None:
        return Tile("Cost", UNKNOWN, "needs prices")
    return Tile("Cost", f"{b.cost:,.4f}", f"in the prices' currency, {b.cost / b.calls:,.4f} a call")
