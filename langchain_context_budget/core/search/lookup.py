"""Looks up what a new user message refers to, among the passages that the request leaves out."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from math import inf
from statistics import fmean
from typing import Any

import numpy as np

from langchain_context_budget.core.budget.limits import Limits, Size, in_tokens
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.conversation.exchanges import is_output, is_request
from langchain_context_budget.core.conversation.parts import Part, Passage
from langchain_context_budget.core.search.gate import SMALL, asks, share_deserved
from langchain_context_budget.core.search.index import Index
from langchain_context_budget.core.search.look_alikes import LookAlikes
from langchain_context_budget.core.search.prerequisites import Prerequisites
from langchain_context_budget.core.search.ranking import Embedder, Ranking, embedder_for, rank
from langchain_context_budget.core.search.terms import terms_of
from langchain_context_budget.core.state.plan import Lookup, Plan, Span, joined
from langchain_context_budget.core.view.render import Renderer

# The default size is a share of the window within these bounds, and at most a share of the room.
WINDOW_SHARE, LEAST_TOKENS, MOST_TOKENS, ROOM_SHARE = 0.25, 2_500, 4_000, 0.55
# What people said comes in short passages, and a lookup is paid for until the next compaction.
CHAT_TOKENS = 1_000
# A conversation is no chat if a tool's output came as a user message within so many messages.
LATELY = 20
# Passages that score under this share of the best are left alone.
FLOOR = 0.1
# A plan should last PLAN_CALLS calls, so lookups shrink to leave those calls up to GROWTH_SHARE of the
# budget. The plan's first lookup and its first full-size one do not shrink.
PLAN_CALLS, GROWTH_SHARE = 12, 0.28
# A lookup was of full size if it quotes this many characters for each token of the size.
FULL_CHARACTERS = 1.3
CANDIDATES, MOST_MISFITS = 120, 5
LABEL_TOKENS, FRAME_TOKENS = 8, 40


@dataclass(frozen=True, slots=True)
class LookupSettings:
    """The settings that a lookup follows."""

    size: Size
    """Or `on`, for the default size, or `off`."""
    embeddings: Any = None
    embedder: Embedder | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "embedder", embedder_for(self.embeddings))

    def tokens(self, limits: Limits, fixed: int) -> int:
        if self.size == "on":
            return int(
                min(
                    max(WINDOW_SHARE * limits.window, LEAST_TOKENS),
                    ROOM_SHARE * (limits.budget - fixed),
                    MOST_TOKENS,
                )
            )
        return 0 if self.size == "off" else in_tokens(self.size, limits.window)


@dataclass(frozen=True, slots=True)
class Found:
    """A request with a lookup before its newest message. If none of it fits, `tokens` is 0."""

    measured: Measurement
    lookup: Lookup
    tokens: int
    embedded: bool
    embeddings_error: str | None
    needs_room: bool
    """Whether so little of it fits that a compaction should come first."""


def look_up(
    renderer: Renderer, meter: Meter, limits: Limits, settings: LookupSettings, measured: Measurement
) -> Found | None:
    history, view, plan = renderer.history, measured.view, measured.view.plan
    at = len(history) - 1
    if not (plan and (size := settings.tokens(limits, measured.fixed)) and is_request(history, at)):
        return None
    if (
        not terms_of(query := str(history[at].text))
        or plan.slides
        or any(lookup.before == at for lookup in plan.lookups)
    ):
        return None
    index = Index(history, at)
    sent = (p for p in view.positions if p is not None and p not in view.shortened)
    whole = np.array([*sent, *(p for p in view.quoted if view.is_whole(p, history))])
    ranking = rank(index, query, lambda positions: ~np.isin(positions, whole), settings.embedder)
    is_chat = not any(view.is_result) and not any(is_output(history, n) for n in range(at - LATELY, at))
    size = min(size, CHAT_TOKENS) if is_chat and settings.size == "on" else size
    share = share_deserved(query, ranking, is_chat and bool(plan.notes))
    spare = _spare(measured, plan, at, limits, size, is_full=share == 1)
    if share == 1 and asks(query):
        # A plain question about the past is never turned away, even if that takes a compaction.
        spare = max(spare, SMALL * size)
    if (size := int(min(size * share, spare))) <= FRAME_TOKENS:
        return None
    shown = [*chain(*(step.spans for step in plan.kept), *(lookup.spans for lookup in plan.lookups))]
    groups = [
        *_best_passages(index, query, ranking, meter.count, size - FRAME_TOKENS, {*whole.tolist()}, shown)
    ]
    wanted, fitting, lookup = len(groups), measured, Lookup(at, ())
    while groups:
        lookup = Lookup(at, joined(span for group in groups for span in group))
        trial = meter.measure(renderer.with_lookup(plan, lookup))
        if not trial.exceeded_limit(limits) and trial.total - measured.total <= size:
            fitting = trial
            break
        groups = groups[: len(groups) * 9 // 10]
    tokens, embedded = fitting.total - measured.total, ranking.standout is not None
    return Found(fitting, lookup, tokens, embedded, ranking.error, len(groups) < 0.6 * wanted)


def _spare(measured: Measurement, plan: Plan, at: int, limits: Limits, size: int, is_full: bool) -> float:
    """What a lookup may take without making compactions frequent, where every message finds something."""
    calls_left = PLAN_CALLS - (at - (plan.made_at or 0)) // 2
    had_full = any(
        sum(span.end - span.start for span in own.spans) > FULL_CHARACTERS * size for own in plan.lookups
    )
    if calls_left <= 0 or not plan.lookups or (is_full and not had_full):
        return inf
    stored = [
        n for n, p in zip(measured.message_tokens, measured.view.positions, strict=True) if p is not None
    ]
    growth = min(calls_left * 2 * fmean(stored[-12:]), GROWTH_SHARE * limits.budget)
    return (limits.budget - measured.total - measured.margin - growth - (0 if had_full else size)) / 2


def _best_passages(
    index: Index,
    query: str,
    ranking: Ranking,
    count: Callable[[str], int],
    room: int,
    whole: Container[int],
    quoted: Iterable[Span],
) -> Iterator[list[Span]]:
    """Each with its prerequisites, best first, less the `whole` messages and the `quoted` spans."""
    shown: dict[tuple[int, int], list[Span]] = defaultdict(list)
    for span in quoted:
        shown[span[:2]].append(span)

    def is_new(passage: Passage) -> bool:
        part, start, end = passage
        held = any(span.start <= start and end <= span.end for span in shown[part.position, part.slot])
        return part.position not in whole and not held

    scores, prerequisites = ranking.scores, Prerequisites(index.history, index.step_of, in_turns=False)
    texts, labelled, misfits = set[str](), set[Part](), 0
    look_alikes = LookAlikes(query)
    above = np.flatnonzero(scores > FLOOR * scores.max(initial=0))
    if len(above) > CANDIDATES:
        # A common word matches every passage, and only the best few are worth sorting.
        above = above[scores[above] >= np.partition(scores[above], -CANDIDATES)[-CANDIDATES]]
    # Among equal scores the newest comes first.
    for n in above[np.argsort(scores[above], kind="stable")[::-1][:CANDIDATES]]:
        if room < 2 * LABEL_TOKENS or misfits > MOST_MISFITS:
            return
        passage = index.passage(index.everything.spans[n])
        if not passage or not is_new(passage) or look_alikes.holds(passage.part):
            continue
        if (text := _text(passage).strip()) in texts:
            continue
        # Only the best match brings its corrections, since those of every match would pull in the whole chat.
        group = [
            item
            for item in prerequisites.of(passage, corrected=not texts)
            if isinstance(item, Passage) and is_new(item)
        ]
        parts = {item.part for item in group} - labelled
        cost = count("\n".join(map(_text, group))) + sum(LABEL_TOKENS * (4 if p.call else 1) for p in parts)
        misfits += cost > room
        if cost <= room:
            room -= cost
            texts.add(text)
            labelled |= parts
            yield (spans := [Span.of(item) for item in group])
            for span in spans:
                shown[span[:2]].append(span)


def _text(passage: Passage) -> str:
    return passage.part.text[passage.start : passage.end]
