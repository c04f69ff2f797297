"""Joins saved conversations that are moments of one, so that no call is counted twice."""

import json
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from langchain_core.messages import AIMessage, BaseMessage

from langchain_context_budget.core.conversation.parts import calls_of
from langchain_context_budget.lab.inputs.conversation import Conversation
from langchain_context_budget.lab.inputs.left_out import LeftOut

_COPIES = LeftOut("repeated record", "of a call that is counted once, as a resumed or forked log holds")


def gist(message: BaseMessage) -> int:
    """Equal for two copies of a message, though one has lost its id, its usage or a cache mark."""
    calls = json.dumps(
        [(call["name"], call["args"]) for call in calls_of(message)], sort_keys=True, default=str
    )
    return hash((message.type, str(message.text), calls))


def counted_once(one: Conversation, seen: set[tuple[str, int, int]]) -> Conversation:
    """Without the calls in `seen`, which gains the others."""

    def is_copy(reply: AIMessage) -> bool:
        if not (one.logged and reply.id and (usage := reply.usage_metadata)):
            return False
        known = len(seen)
        seen.add((reply.id, usage["input_tokens"], usage["output_tokens"]))
        return len(seen) == known

    copies = {position for position, reply in one.replies().items() if is_copy(reply)}
    others = [reply for reply in one.totals_only if not is_copy(reply)]
    if not (count := len(copies) + len(one.totals_only) - len(others)):
        return one
    left_out = {**one.left_out, _COPIES: count}
    return replace(one, carried=one.carried | copies, totals_only=others, left_out=left_out)


def without_prefixes(conversations: Iterable[Conversation]) -> list[Conversation]:
    """Drops each that a longer one of its thread goes on from. That one gains the counts that it lacks."""
    kept: dict[int, Conversation] = {}
    longer: dict[int, int] = {}
    for number, one in sorted(enumerate(conversations), key=lambda pair: -len(pair[1].messages)):
        chain = accumulate(map(gist, one.messages), lambda *pair: hash(pair), initial=hash(one.thread))
        *prefixes, whole = chain
        if (holder := longer.get(whole)) is None:
            kept[number] = one
            longer |= dict.fromkeys(prefixes, number)
            continue
        joined = kept[holder]
        for position, (copy, reply) in enumerate(zip(one.messages, joined.messages, strict=False)):
            if isinstance(copy, AIMessage) and isinstance(reply, AIMessage) and not reply.usage_metadata:
                joined.messages[position] = reply.model_copy(update={"usage_metadata": copy.usage_metadata})
        # A reply counts as a call if any copy of the conversation recorded it as its own.
        own = frozenset(range(len(one.messages))) - one.carried
        kept[holder] = replace(joined, carried=joined.carried - own)
    return [kept[number] for number in sorted(kept)]
