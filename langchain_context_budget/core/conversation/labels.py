"""Every word that the library itself puts into a request.

A message's reference is its position plus one. Labels hold nothing that changes between calls,
since that would break the prompt cache.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_context_budget.core.conversation.parts import Part, argument_text, arguments_of

RECALL_TOOL = "recall_context"
NOT_RUN = "This call was not run."
OPENING = "[The conversation continues.]"
CONTINUED = "[continued]"
GAP = "[...]"
# Shorter than GAP, for the many cuts in a journal.
BREAK = "…"
LOOK_UP = "[Automatic lookup for the next message]"
SEE_JOURNAL = "[See the journal.]"
SEE_NEXT_MESSAGE = "[See the next user message.]"
GO_ON = "[Automatic message, not from the user] Go on."
HINT_CHARACTERS = 100
# A label names at most this many fields, tools or failures.
MOST_NAMED = 8

_REFERENCE = re.compile(r"\s*#?(\d{1,9})(?:\s*-\s*#?(\d{1,9}))?\s*", re.ASCII)
_LOOKALIKE = re.compile(r"\[(?=#\d)")


def own_id(position: int, suffix: object) -> str:
    return f"context-budget-{position}-{suffix}"


def escape_labels(text: str) -> str:
    """Quoted text in which nothing reads as one of our labels."""
    return _LOOKALIKE.sub(r"[\\", text) if "[#" in text else text


def references(start: int, end: int) -> str:
    return f"{end}" if end - start == 1 else f"{start + 1}-{end}"


def read_reference(ref: object) -> tuple[int, int] | None:
    """The first and last number of `12` or `12-20`."""
    match = _REFERENCE.fullmatch(str(ref))
    return (int(match[1]), int(match[2] or match[1])) if match else None


def left_out(start: int, end: int, recall: bool) -> str:
    """Stands for whole messages."""
    return f"[#{references(start, end)} left out{_remedy(recall)}]"


def cut(part: Part, characters: int, recall: bool) -> str:
    """Stands at the first gap in a part that is shortened where it is."""
    what = part.text.strip("[]") if part.kind == "media" else f"{characters:,} characters"
    return f"[#{part.position + 1}: {escape_labels(what)} left out{_remedy(recall and part.role != 'ai')}]"


def too_large(position: int, what: str, recall: bool) -> str:
    """Heads the digest that stands in a result's own place."""
    # It does not open as other labels do, since those are escaped if the digest is then cut.
    return f"[Result #{position + 1} is too large to show whole, so this is {what}{_remedy(recall)}]"


def cut_arguments(position: int, characters: int) -> str:
    """Ends the result of a call whose arguments are shortened."""
    return f"[#{position + 1}: the tool received {characters:,} more characters of arguments than shown]"


def journal_heading(recall: bool, complete: bool) -> str:
    """`complete` says that the journal accounts for every step."""
    remedy = f" {RECALL_TOOL} reads or searches what is not shown." * recall
    if complete:
        return f"[Journal of every earlier step, oldest first. All of these were done already.{remedy}]"
    return f"[Earlier steps in brief. Many are left out, and those may have changed what is shown.{remedy}]"


def lookup_heading(recall: bool) -> str:
    remedy = f" {RECALL_TOOL}(ref=N) gives one in full." * recall
    return f"[Quoted automatically from earlier, oldest first, with gaps. Not new requests.{remedy}]"


def media_again(position: int) -> str:
    return f"[#{position + 1} had this attached]"


def speaker(role: str, name: str | None) -> str:
    if role == "ai":
        return brief(name) if name else "you"
    return {"human": "user"}.get(role, role) + (f" {brief(name)}" if name else "")


def called(call: Mapping[str, Any], author: str | None = None, whole: bool = False) -> str:
    """A call on one line, short arguments first. Several agents may share a history, so it has its author."""
    texts: dict[str, str] = {}
    for name, value in arguments_of(call).items():
        # In a long record, the short fields are the ones that say what it was about.
        is_record = isinstance(value, dict) and len(argument_text(value)) > HINT_CHARACTERS and not whole
        fields = sorted(value.items(), key=str)[:MOST_NAMED] if is_record else ()
        texts |= {f"{name}.{key}": argument_text(own) for key, own in fields} or {name: argument_text(value)}
    most = HINT_CHARACTERS if len(texts) < 3 else HINT_CHARACTERS // 2
    shown = sorted(
        (
            (name, text if whole else brief(text, most if " " in text else HINT_CHARACTERS))
            for name, text in texts.items()
        ),
        key=_length,
    )
    listed = shown[0][1] if len(shown) == 1 else ", ".join(f"{name}={text}" for name, text in shown)
    return escape_labels(f"{f'{brief(author)} called ' if author else ''}{call['name']}({listed})")


def label(position: int, source: str, *remarks: str | None) -> str:
    """Heads an entry of a journal."""
    said = "; ".join(filter(None, remarks))
    return f"[#{position + 1} {source}{' -> ' * bool(said)}{said}]"


def outdated(changed: int | None, repeated: int | None) -> str | None:
    if changed:
        return f"may be outdated: #{changed + 1} changed it later"
    return f"called again at #{repeated + 1}" if repeated else None


def fold(start: int, end: int, tools: Counter[str], said: Counter[str], failed: Sequence[int]) -> str:
    """Accounts for the messages of a stretch that a journal does not list."""
    named = tools.most_common(MOST_NAMED)
    held = [f"{n} call{'s' * (n > 1)} of {brief(tool, 40)}" for tool, n in named]
    held += [f"{rest} other calls"] if (rest := tools.total() - sum(n for _, n in named)) else []
    owners = {"ai": "your", "human": "the user's", "system": "the system's"}
    held += [f"{n} of {owners[role]} messages" for role, n in said.items()]
    which = ", ".join(f"#{position + 1}" for position in failed[-MOST_NAMED:])
    # Not "none failed", since a result can report a failure in words that we do not know.
    how = f"; {len(failed)} reported a failure ({which})" * bool(failed)
    return f"[#{references(start, end)} also held, not listed: {', '.join(held)}{how}]"


def notes(text: str, start: int, end: int, is_late: bool = False) -> str:
    """A late note covers a result that stayed while earlier notes were taken on newer ones."""
    warning = "; some of it is older than the notes above" * is_late
    heading = f"[#{references(start, end)} in the model's own notes, taken from the full text{warning}]"
    return f"{heading}\n{escape_labels(text)}"


def brief(text: str, characters: int = HINT_CHARACTERS) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[:characters].split()) if not text[:characters].isprintable() else text[:characters]
    return escape_labels(line) + BREAK * (len(text) > characters)


def _length(named: tuple[str, str]) -> int:
    return len(named[1])


def _remedy(recall: bool) -> str:
    return f"; see {RECALL_TOOL}" if recall else ""
