"""Makes steps old, and reads what a request says of them."""

import re

from langchain_core.messages import HumanMessage

from tests.support.agents import rig
from tests.support.conversations import assert_valid, everything, step, text

TASK = "Find the faulty invoice."


def aged(steps, task=TASK, window=6_000):
    """A history in which these steps lie before a result that alone is larger than the window."""
    # Fewer than three old calls would stay real ones, with no journal.
    later = [
        step("ping", "pong", to=1),
        step("ping", "pong", to=2),
        step("browse", text(window)),
        step("wait", "Ok."),
    ]
    return [HumanMessage(task), *steps, *(message for own in later for message in own)]


def journal(steps, task=TASK, window=6_000, policy="excerpts", **options):
    """All the text of the request, once these steps are old."""
    agent = rig(policy=policy, window=window, **options)
    assert_valid(request := agent.send(aged(steps, task, window)))
    assert [event.fallback for event in agent.events.of("compaction")] == [None]
    return everything(request)


def entry(shown, reference):
    """The journal's label for this message, and the text under it."""
    found = re.search(rf"^\[#{reference} .*?(?=\n\[#\d|\n\nwait: |\Z)", shown, re.MULTILINE | re.DOTALL)
    return found[0] if found else ""


def unaccounted(stored, request):
    """The references of the messages with text that are not sent, listed or counted in a fold."""
    shown = everything(request)
    named = {int(number) for number in re.findall(r"\[(?:Result )?#(\d+)[ :]", shown)}
    for first, last in re.findall(r"\[#(\d+)(?:-(\d+))? also held", shown):
        named.update(range(int(first), int(last or first) + 1))
    # A result's own text may be followed by a label for its call's arguments.
    missing = (
        n
        for n, m in enumerate(stored, 1)
        if m.text and not any(own.text.startswith(m.text) for own in request)
    )
    return [n for n in missing if n not in named]
