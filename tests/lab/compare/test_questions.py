import json
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages

from langchain_context_budget import InputError, compare
from langchain_context_budget.policies import Summarize
from tests.support.conversations import text
from tests.support.models import ScriptedModel

EARLY = "The spare key to the boathouse hangs behind the green barometer in the upstairs hall."
LATE = "The ferry leaves at nine."
ELSEWHERE = "Zyxqv?"
"""A question that shares no word with the chat, so that nothing is looked up for it."""


def chat():
    turns = [m for n in range(20) for m in (HumanMessage(text(120, n)), AIMessage("Noted."))]
    return [
        *turns[:2],
        HumanMessage("Hi."),
        AIMessage(EARLY),
        *turns[2:],
        HumanMessage(LATE),
        AIMessage("Bye now."),
    ]


@pytest.fixture
def save(tmp_path):
    def save(*evidence, question=ELSEWHERE, name="chat", **sizes):
        questions = [{"question": question, "evidence": one} for one in evidence]
        saved = {"messages": convert_to_openai_messages(chat()), "questions": questions, **sizes}
        (file := tmp_path / f"{name}.json").write_text(json.dumps(saved))
        return file

    return save


def earliest(compaction):
    return compaction.old


@pytest.mark.parametrize(
    ("evidence", "unasked", "asked"),
    [
        ([[LATE]], 1, 1),
        ([[EARLY]], 0, 0),
        ([[EARLY, LATE]], 0, 0),
        ([[EARLY], [LATE]], 1, 1),
        # The last reply is in no recorded request.
        ([["Bye now."]], 0, 1),
    ],
)
def test_a_question_is_answerable_if_every_quote_of_an_alternative_is_shown(save, evidence, unasked, asked):
    row, whole = compare(save(evidence), policies="oldest_first", windows="2k").rows
    assert (row.unasked, row.asked, whole.asked) == (unasked, asked, 1)


@pytest.mark.parametrize(
    ("quote", "found"),
    [
        (f"{EARLY.upper()} Really.", True),
        (f"{EARLY} It really does hang there.", False),
        (LATE.upper(), False),
    ],
)
def test_only_a_long_quote_may_differ_a_little_and_one_that_is_nowhere_is_reported(save, quote, found):
    result = compare(save([[quote]]), policies="oldest_first", windows="50k")
    assert result.rows[0].asked == found
    assert any("lacks the evidence for 1 question." in note for note in result.notes) != found


@pytest.mark.parametrize(("lookup", "asked"), [("on", 1), ("off", 0)])
def test_a_question_goes_through_the_engine_and_so_is_looked_up(save, lookup, asked):
    file = save([[EARLY]], question="Where is the spare key to the boathouse?")
    row = compare(file, policies="oldest_first", windows="2k", lookup=lookup).rows[0]
    assert (row.unasked, row.asked) == (0, asked)


def test_asking_enters_no_other_figure(save):
    # So long that each question sets off a compaction.
    files = save(*[[[LATE]]] * 3, question=text(900)), save(name="plain")
    asked, plain = (
        compare(file, policies="oldest_first", windows="2k", input_price=1).rows[0] for file in files
    )
    blank = {"unasked": None, "asked": None, "milliseconds_per_call": None}
    assert replace(asked, **blank) == replace(plain, **blank)
    assert (asked.unasked, plain.unasked) == (1, None)


def test_a_policy_that_is_an_object_is_left_out_of_the_settings(save):
    result = compare(save([[EARLY]]), policies=[earliest], windows="2k")
    assert (result.recommendation.policy, result.recommendation.settings) == ("earliest", {"window": 2_000})
    assert result.rows[0].unasked == 1
    assert str(result).endswith("ContextBudgetMiddleware(policy=policy, window=2000)")


def test_a_summary_in_its_own_words_is_not_evidence_and_the_notes_say_so(save):
    writer = ScriptedModel(script=lambda _: "Key: behind the barometer.", profile={"max_input_tokens": 4_000})
    result = compare(save([[EARLY]]), policies=[Summarize(writer)], windows="2k")
    assert any("own words are not evidence" in note for note in result.notes)


def test_a_files_own_sizes_are_replayed_at_three_multiples(save):
    file = save([[EARLY]], [[LATE]], window=2_000, reserve=600)
    own = compare(file, policies="oldest_first")
    given = compare(file, policies="oldest_first", windows=[1_600, 2_000, 2_500], response_buffer=600)
    assert (own.own_windows, given.own_windows, own.questions, own.calls) == (True, False, 2, given.calls)
    assert own.rows[0].tokens_sent == sum(row.tokens_sent for row in given.rows[::2])
    assert own.rows[0].unasked == 0.5
    assert own.recommendation.settings == {"policy": "oldest_first", "window": 2_000, "response_buffer": 600}


def test_each_file_keeps_its_own_window_and_none_is_recommended_for_all(save):
    files = [save([[EARLY]], name=str(window), window=window) for window in (2_000, 50_000)]
    result = compare(files, policies="oldest_first")
    assert (result.rows[0].unasked, result.recommendation.settings) == (0.5, {"policy": "oldest_first"})
    assert compare(files, policies="oldest_first", window="50k").rows[0].unasked == 1


def test_a_reserve_that_leaves_no_room_is_refused(save):
    with pytest.raises(InputError, match="chat: a `reserve` of 900"):
        compare(save([[LATE]], window=1_000, reserve=900))
