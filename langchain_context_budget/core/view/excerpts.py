"""Writes out chosen passages of steps: where they are, or quoted under their sources."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy

from langchain_context_budget.core.conversation import labels
from langchain_context_budget.core.conversation.effects import LaterCalls
from langchain_context_budget.core.conversation.entries import Entry, entries_of
from langchain_context_budget.core.conversation.exchanges import is_output, step_around
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.outcomes import body_of, outcome
from langchain_context_budget.core.conversation.parts import Part, arguments_of, with_texts
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.results.digester import Digester
from langchain_context_budget.core.results.shapes import shape_of
from langchain_context_budget.core.state.plan import Span, joined

# A label would cost as much as a text this short, and a call makes no sense without its short arguments.
SHORT_CHARACTERS = {"text": 48, "argument": labels.HINT_CHARACTERS, "media": 0}
_VISIBLE = re.compile(r"\S")

Texts = dict[int, dict[int, str]]
"""The new text of each part that changes, by position and slot."""
_Chosen = Mapping[tuple[int, int], list[Span]]


def in_place(step: Step, spans: Sequence[Span], recall: bool, atomic: bool) -> Texts:
    """An `atomic` reply is left whole."""
    chosen = _by_part(spans)
    texts: Texts = defaultdict(dict)
    cut_arguments: dict[int, int] = defaultdict(int)
    for part in step.parts:
        own = [span for span in chosen.get((part.position, part.slot), []) if span.start < span.end]
        missing = len(part.text) - sum(span.end - span.start for span in own)
        if part.kind == "media":
            own, missing = [], not own
        whole = missing <= (SHORT_CHARACTERS["text"] if own else 0) or (atomic and part.role == "ai")
        text = None
        if not whole and len(part.text) > SHORT_CHARACTERS[part.kind]:
            text = _quote(part, own, labels.cut(part, missing, recall))
            if part.kind == "argument":
                # Models copy a marker from their own arguments into files, so the result says it instead.
                text = "\n".join(part.text[span.start : span.end] for span in own)
                cut_arguments[id(part.call)] += missing
        if part.role == "tool" and part.kind == "text" and (cut := cut_arguments.pop(id(part.call), 0)):
            text = f"{part.text if text is None else text}\n{labels.cut_arguments(step.position, cut)}"
        if text is not None:
            texts[part.position][part.slot] = text
    return texts


def digested(step: Step, recall: bool) -> Step:
    """The step with its largest results as digests, where they are tables or logs. Else the step itself."""
    results = [part for part in step.parts if part.role == "tool" and part.kind == "text"]
    mean = sum(len(part.text) for part in results) / max(len(results), 1)
    texts: Texts = defaultdict(dict)
    for part in results:
        shape = shape_of(part.text[slice(*body_of(part.text))])
        if len(part.text) >= 0.9 * mean and shape.kind in ("records", "log"):
            digest = (digester := Digester([shape])).digest(shape)
            label = labels.too_large(part.position, digest.what, recall)
            # A table hides the result's own syntax, which an agent needs if it is to edit or parse it.
            opening = f"It begins: {part.text[: labels.HINT_CHARACTERS // 2]}{labels.BREAK}"
            text = f"{label} " + "\n".join(map(labels.escape_labels, (opening, digester.header, digest.text)))
            # The agent has not read this yet, so a digest that drops its substance is worse than a cut.
            if digest.is_complete and len(text) < len(part.text):
                texts[part.position][part.slot] = text
    if not texts:
        return step
    pairs = zip(step.positions, step.messages, strict=True)
    (step := copy(step)).messages = [with_texts(m, texts[at]) if at in texts else m for at, m in pairs]
    vars(step).pop("parts"), vars(step).pop("tokens", None)
    return step


def quotes(history: History, spans: Sequence[Span], length: int) -> list[Entry]:
    """Each passage under its source, and each call with how it ended. `spans` are in order."""
    steps = {(step := step_around(history, at)).position: step for at in {span.position for span in spans}}
    chosen, later = _by_part(spans), LaterCalls(history, length)
    return [quote for _, step in sorted(steps.items()) for quote in _quotes(history, step, chosen, later)]


def _quotes(history: History, step: Step, chosen: _Chosen, later: LaterCalls) -> Iterator[Entry]:
    shown = [part for part in step.parts if (part.position, part.slot) in chosen]
    for at in dict.fromkeys(p.position for p in shown if not (p.call or is_output(history, p.position))):
        said = [part for part in shown if part.position == at and not part.call]
        if text := "\n".join(_quote(part, chosen[at, part.slot]) for part in said).strip():
            label = labels.label(at, labels.speaker(said[0].role, history[at].name))
            yield Entry(step, at, said[0].role, history[at].name, f"{label}\n{text}")
    for entry in entries_of(step, history) if step.messages else ():
        own = [part for part in step.parts if step.role == "human" or part.call == entry.call]
        if entry.call and any(part in shown for part in own):
            entry.text = _call(entry, own, chosen, later)
            yield entry


def _call(entry: Entry, parts: Sequence[Part], chosen: _Chosen, later: LaterCalls) -> str:
    assert entry.call
    lines, quoted, missing, names = [], [], 0, iter(arguments_of(entry.call))
    for part in parts:
        spans = chosen.get((part.position, part.slot), [])
        if part.kind == "argument":
            name = labels.brief(str(next(names, "")))
            if len(part.text) > labels.HINT_CHARACTERS and (text := _quote(part, spans)):
                quoted += [f"Its argument {name}:", text]
            continue
        if not entry.is_long:
            lines = [labels.escape_labels(entry.text)] if entry.text else []
            continue
        start, end = body_of(part.text)
        wanted = [*spans, *map(Span.of, outcome(entry.step, part))]
        inside = joined(Span(s.position, s.slot, max(s.start, start), min(s.end, end)) for s in wanted)
        missing += end - start - sum(max(span.end - span.start, 0) for span in inside)
        lines += filter(None, [_quote(part, inside)])
    amount = ("in part" if lines else "result left out") if missing > 2 else "" if lines else "no output"
    author = entry.step.messages[0].name if entry.step.role == "ai" else None
    outdated = later.remark(entry.call, entry.position)
    label = labels.label(
        entry.position, labels.called(entry.call, author), "failed" * entry.failed, amount, outdated
    )
    return "\n".join([label, *lines, *quoted])


def _by_part(spans: Sequence[Span]) -> dict[tuple[int, int], list[Span]]:
    chosen = defaultdict(list)
    for span in spans:
        chosen[span.position, span.slot].append(span)
    return chosen


def _quote(part: Part, spans: Sequence[Span], label: str | None = None) -> str:
    """Every gap is marked. `label` stands at the first."""
    text, at, gap = part.text, 0, label or labels.BREAK
    pieces: list[str] = []
    for span in (span for span in spans if span.start < span.end):
        if (pieces or label) and _VISIBLE.search(text, at, span.start):
            pieces.append(gap)
            gap = labels.GAP if label else labels.BREAK
        pieces.append(labels.escape_labels(text[span.start : span.end]).strip("\n"))
        at = span.end
    if (label and at < len(text)) or (pieces and at < body_of(text)[1]):
        pieces.append(gap)
    return "\n".join(pieces)
