"""Finds the results that are instructions and still hold, wherever they arrived."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from langchain_context_budget.core.conversation import effects
from langchain_context_budget.core.conversation import vocabulary as words
from langchain_context_budget.core.conversation.effects import Effect
from langchain_context_budget.core.conversation.entries import Entry
from langchain_context_budget.core.conversation.labels import RECALL_TOOL

# A shorter name, such as `a.c`, would be found in a user's words by chance.
SHORTEST_NAME = 5


def in_force(
    entries: Sequence[Entry],
    tools: Collection[str],
    said: str,
    effect_of: Callable[[Any], Effect] = effects.effect_of,
) -> Iterator[Entry]:
    """Newest first, with files that the user names in `said` last. A later edit of a file comes with it."""
    has_list, named = False, []
    texts: set[str] = set()
    edits: dict[str, list[Entry]] = {}
    for entry in reversed(entries):
        if not entry.call:
            yield from [entry] if entry.role == "system" else ()
        elif _is_a_decision(entry):
            yield entry
        elif entry.failed or entry.call["name"] == RECALL_TOOL:
            continue
        elif (name := entry.call["name"] or "") in words.LISTS:
            yield from () if has_list else [entry]
            has_list = True
        elif (effect := effect_of(entry.call)).writes and name not in tools:
            for subject in effect.subjects:
                edits.setdefault(subject, []).append(entry)
        elif entry.text not in texts:
            texts.add(entry.text)
            amended = [edit for subject in effect.subjects for edit in edits.get(subject, ())]
            if name in tools or _instructs(name) or any(map(words.INSTRUCTION_FILE.search, effect.subjects)):
                yield from [*amended, entry]
            elif entry.is_long and not amended and any(_is_named(path, said) for path in effect.subjects):
                # A file that the user names counts as instructions, unless the agent has edited it.
                named.append(entry)
    yield from named


def may_be_in_force(call: Mapping[str, Any], tools: Collection[str], said: str) -> bool:
    """A quick test that passes whatever `in_force` could choose for its tool or its file."""
    name, values = call["name"] or "", call["args"].values() if isinstance(call["args"], dict) else ()
    paths = (v[-100:].rpartition(" ")[2] for v in values if isinstance(v, str) and "." in v[-20:])
    is_known = name in tools or name in words.LISTS or _instructs(name)
    return bool(is_known) or any(words.INSTRUCTION_FILE.search(p) or _is_named(p, said) for p in paths)


_instructs = lru_cache(maxsize=1_024)(words.INSTRUCTING.search)


def _is_named(path: str, said: str) -> bool:
    name = path.rpartition("/")[2]
    is_file = "." in name and name.rpartition(".")[2].isalpha() and "@" not in name
    return is_file and len(name) >= SHORTEST_NAME and (path in said or name in said)


def _is_a_decision(entry: Entry) -> bool:
    """Whether a person wrote this result, at an approval."""
    sources = (str(message.additional_kwargs.get("lc_source")) for message in entry.step.messages[1:])
    return entry.text.startswith(words.REJECTION) or any(source.startswith("hitl") for source in sources)
