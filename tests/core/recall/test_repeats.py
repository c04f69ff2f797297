"""The events that tell of an agent fetching what it has had."""

import pytest
from langchain_core.messages import HumanMessage

from langchain_context_budget import context_status
from tests.support.agents import rig
from tests.support.conversations import asking, calling, history, reading_script
from tests.support.thrashing import thrashing_script


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"ref": "3"}, ("ref", 1, True)),
        ({"ref": "2-40"}, ("range", 3, False)),
        ({"pattern": r"^Page 1\d"}, ("pattern", 10, True)),
        ({"pattern": r"^item_"}, ("pattern", 340, False)),
        ({"fields": "id"}, ("fields", 0, True)),
        ({"query": "zeppelin"}, ("query", 0, True)),
    ],
    ids=str,
)
def test_each_recall_is_reported_once(args, expected):
    agent = rig([asking(**args), calling(50, words=5)])
    agent.run(history(20))
    [event] = agent.events.of("recall")
    assert (event.kind, event.matches, event.complete) == expected and event.tokens > 0


def test_reading_again_what_was_left_out_is_a_repeat_but_not_yet_thrashing():
    agent = rig([*reading_script(12), calling(0)])
    agent.run()
    assert [(e.kind, e.tool, e.times) for e in agent.events.of("repeat")] == [("reread", "read", 2)]
    assert not agent.events.of("thrashing")


def test_reading_again_what_is_still_shown_is_none():
    agent = rig([*reading_script(12), calling(11)])
    agent.run()
    assert agent.events.of("compaction") and not agent.events.of("repeat")


def test_recalling_again_what_was_left_out_is_a_repeat():
    agent = rig([asking(ref="3"), *(calling(page) for page in range(30, 50)), asking(ref="3")])
    agent.run(history(20))
    assert [(e.kind, e.times) for e in agent.events.of("repeat")] == [("recall", 2)]


def test_thrashing_is_reported_once_for_a_thread_whichever_worker_serves_it():
    first, second = rig(thrashing_script()), rig(thrashing_script()[:10])
    stored = second.run([*first.run(), HumanMessage("Again.")])
    assert len(first.events.of("thrashing")) == 1 and not second.events.of("thrashing")
    assert (
        context_status(stored)["repeats"] == len(first.events.of("repeat") + second.events.of("repeat")) > 10
    )
