import json
from pathlib import Path

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import InputError, pin
from langchain_context_budget.lab.explain import explain
from langchain_context_budget.lab.inputs import load_sessions
from tests.support.agents import config, rig
from tests.support.captures import call, named_tool
from tests.support.conversations import calling, history, read, reading_script, shape, text
from tests.support.models import count
from tests.support.wire.chat_servers import OpenAIChat
from tests.support.wire.clients import openai_chat

CARD = "4000-1234-5678-9010"
FACT = "the spare key is under the third flowerpot"


def line_of(page, number=7, words=150):
    return read.func(page, words).splitlines()[number]


class TakesNotes(OpenAIChat):
    """A request for notes is answered, and is no call of the agent's."""

    def __call__(self, request):
        if "[Automatic request" in str(request.body["messages"][-1]["content"]):
            return self.reply(request.body, len(json.dumps(request.body)) // 4, "notes", text(30), [])
        return super().__call__(request)


@pytest.mark.slow
def test_each_of_a_hundred_calls_is_rebuilt_as_the_server_received_it(database, serve):
    # The server answers under another name than the client's, as a gateway does.
    model = openai_chat(serve(server := TakesNotes()).url)
    agent = rig(
        model=model, system="Be brief.", checkpointer=database.saver, policy="summarize", window=5_000
    )
    for turn in range(20):
        agent.run(f"What was {line_of(max(5 * turn - 19, 1), 3 + turn % 9).split()[0]} about?")
    assert len(server.bodies) == 100 and not server.faults
    before, fates = database.dump(), set()
    for number, body in enumerate(server.bodies, 1):
        explained = explain(database.source, thread="t", call=number)
        assert model._get_request_payload(explained.request)["messages"] == body["messages"][1:], number
        assert [row.message for row in explained.rows if row.message] == explained.request
        positions = [row.position for row in explained.rows if row.position is not None]
        assert positions == list(range(len(positions)))
        assert "Unconfirmed" not in str(explained)
        fates |= {(row.fate, row.within) for row in explained.rows}
    assert database.dump() == before
    assert len(agent.events.of("compaction")) > 5 and len(agent.events.of("lookup")) > 2
    assert fates >= {
        *(("whole", ""), ("whole", "journal"), ("row", "notes"), ("folded", "notes")),
        *(("looked up", "lookup"), ("added", "")),
    }


def test_each_message_has_its_fate_and_its_tokens_before_and_after():
    agent = rig(reading_script(10), policy="oldest_first", system="Be brief.")
    stored = agent.run()
    explained, [session] = explain(stored), load_sessions(stored)
    assert explained.call == 11 and shape(explained.request) == shape(agent.model.requests[-1][1:])
    rows = [row for row in explained.rows if row.position is not None]
    sent = {message.id for message in agent.model.requests[-1]}
    assert [row.fate for row in rows] == ["whole" if m.id in sent else "left out" for m in stored[:-1]]
    assert (rows[2].name, rows[2].fate, rows[2].tokens_after) == ("message 3, result of read", "left out", 0)
    assert rows[2].tokens_before == pytest.approx(count([stored[2]]), rel=0.15)
    assert [row.tokens_after for row in explained.rows if row.tokens_after] == [
        round(tokens) for tokens in session.calls[-1].contents.tokens
    ]
    event = agent.events.of("compaction")[0]
    figures = f"from {event.tokens_before:,} to {event.tokens_after:,} tokens"
    assert figures in str(explain(stored, call=event.step))


def showing(agent, words):
    return [n for n, sent in enumerate(agent.model.requests, 1) if any(words in m.text for m in sent)]


@pytest.mark.parametrize(
    "policy", ["summarize", "excerpts", "oldest_first", "mask_tool_results", "sliding_window"]
)
@pytest.mark.slow
def test_the_calls_that_showed_a_text_are_those_that_the_model_saw_it_in(policy):
    agent = rig(reading_script(14), policy=policy)
    stored = agent.run()
    for words in (line_of(0), line_of(1, 1), line_of(5, 16), line_of(13)):
        assert explain(stored, find=words.upper().replace(" ", "\n ")).visible_in == showing(agent, words)


def test_a_loss_is_traced_to_its_compaction_and_the_remedy_works():
    def run(**settings):
        agent = rig([calling(0, words=60), *reading_script(14)[1:]], tools=tools, **settings)
        agent.model.script[0].tool_calls[0]["name"] = "rules"
        return agent, explain(agent.run(), find=line_of(0, 4))

    tools = read, read.model_copy(update={"name": "rules"})
    agent, explained = run()
    [event] = [e for e in agent.events.of("compaction") if e.step == explained.visible_in[-1] + 1]
    assert "came in with message 3, from a result of rules, before call 2." in str(explained)
    assert f"Calls {event.step} to 15: not visible.\n    Compacted from {event.tokens_before:,}" in str(
        explained
    )
    assert "Policy: summarize. Reason: over the budget." in str(explained)
    assert "left out. The model's notes cover that message, but do not have this text." in str(explained)
    assert 'in_force_tools=["rules"]' in str(explained) and 'recall_context(ref="3")' in str(explained)
    assert "`lookup`" not in str(explained)
    _, kept = run(in_force_tools=["rules"])
    assert kept.visible_in == list(range(2, 16)) and "To keep it" not in str(kept)


def test_in_force_tools_is_not_advised_for_a_result_that_newer_ones_would_push_out():
    advice = str(explain(rig(reading_script(14)).run(), find=line_of(0, 4)))
    assert "`pin(message)`" in advice and "in_force_tools" not in advice


def test_a_users_words_are_kept_by_a_pin_and_come_back_in_a_lookup():
    def run(mark, question):
        agent = rig(reading_script(10), policy="oldest_first", recall="off")
        opening = [
            HumanMessage("Hello."),
            AIMessage("Hi."),
            mark(HumanMessage(f"{text(150)}\n{FACT}")),
            AIMessage("Noted."),
        ]
        stored = agent.run([*opening, HumanMessage("Read the log.")])
        return str(explain(agent.run([*stored, HumanMessage(question)]), find=FACT))

    lost = run(lambda message: message, "Thanks.")
    assert all(part in lost for part in ("from the user", "`pin(message)`", "`lookup`", 'recall="on"'))
    assert "in_force_tools" not in lost
    assert "Call 14: visible in a lookup." in run(lambda message: message, "Where is the spare key?")
    assert "Calls 3 to 14: visible in message 3." in run(pin, "Thanks.")


def test_a_result_that_never_fitted_is_not_promised_a_pin():
    agent = rig(reading_script(1, words=3_000))
    explained = explain(agent.run(), find=line_of(0, 170, 3_000))
    assert explained.visible_in == [] and "did not fit when it arrived" in str(explained)
    assert "raise `window`" in str(explained) and "`pin(" not in str(explained)


def test_an_early_compaction_is_put_down_to_compact_at():
    agent = rig(reading_script(20), window=50_000, compact_at=3_000)
    told = str(explain(agent.run(), find=line_of(0)))
    assert "`compact_at` made this compaction" in told and "larger `window`" not in told


def test_the_notes_are_shown_and_a_text_that_only_they_had_is_found_there():
    agent = rig(reading_script(12))
    agent.model.notes = f"{FACT}\n\x1b[2J"
    stored = agent.run()
    explained = explain(stored, find=FACT)
    assert explained.visible_in == showing(agent, FACT) != []
    assert "in no stored message" in str(explained) and "visible in the model's notes" in str(explained)
    assert f":\n    | {FACT}\n    | \\x1b[2J\n" in str(explain(stored))
    assert explain(stored, find="nowhere at all").visible_in == []


def test_notes_open_only_with_the_threads_secret():
    agent = rig(reading_script(12), checkpointer=InMemorySaver())
    agent.model.notes = FACT
    returned = agent.run()
    without = explain(returned, find=line_of(0))
    assert without.request is None and {note.text for note in without.model_notes} == {""}
    assert "unless in the notes, which cannot be opened" in str(without)
    assert "graph.get_state(config)" in str(without)
    with_secret = explain(agent.agent.get_state(config()), find=FACT)
    assert with_secret.visible_in == showing(agent, FACT) != []


def test_each_form_of_the_journal_is_named_for_what_the_request_holds():
    rows = [{"id": f"order{n}", "total": 7 * n, "kind": "a parcel for the north"} for n in range(20)]
    tools = [read, named_tool("orders", json.dumps(rows)), named_tool("pay", "Paid as ref 77.")]
    script = [call("pay", "p"), *reading_script(40), call("orders", "o"), *reading_script(46)[40:]]
    agent = rig(script, tools=tools, window=3_000, policy="excerpts")
    stored, seen = agent.run(), set()
    for number in (event.step for event in agent.events.of("compaction")):
        sent = "\n".join(message.text for message in agent.model.requests[number - 1])
        for row in explain(stored, call=number).rows:
            if row.position and (result := stored[row.position]).type == "tool" and not row.message:
                seen.add(row.fate)
                label = next((own for own in sent.split("[#") if own.startswith(f"{row.position + 1} ")), "")
                assert (row.fate == "folded") == (not label)
                assert (row.fate == "row") == ("not shown:" in label)
                assert (row.fate == "whole") == (result.text.strip() in sent)
    assert seen == {"whole", "digest", "row", "folded"}


def test_a_masked_result_is_left_out_though_its_message_is_sent():
    rows = explain(rig(reading_script(10), policy="mask_tool_results").run()).rows
    masked = [row for row in rows if row.message and "characters left out" in row.message.text]
    assert masked and {row.fate for row in masked} == {"left out"}


@wrap_model_call
def redact(request, handler):
    clean = [m.model_copy(update={"content": m.text.replace(CARD, "[card]")}) for m in request.messages]
    return handler(request.override(messages=clean))


@pytest.mark.parametrize("usage", [True, False], ids=["counted", "no usage"])
@pytest.mark.parametrize("place", [None, "outer", "inner"])
def test_a_redacted_text_is_never_said_to_have_been_seen(place, usage):
    agent = rig(reading_script(12), **({place: [redact]} if place else {}))
    agent.model.report = lambda total: total if usage else None
    stored = agent.run(f"Bill my card {CARD}.")
    explained = explain(stored, find=CARD)
    assert explained.visible_in == showing(agent, CARD) == ([] if place else list(range(1, 14)))
    assert explained.unconfirmed_in == (list(range(1, 14)) if place else [])
    assert (explained.request is None) == bool(place)
    assert (CARD in explain(stored).text(full=True)) == (place != "outer")
    # What a compaction took is still told.
    lost = str(explain(stored, find=line_of(0)))
    assert "its text was left out" in lost and "To keep it" in lost


def test_a_redacted_system_message_is_not_said_to_have_been_seen():
    def told(**stack):
        opening = [SystemMessage(f"The card is {CARD}."), HumanMessage("Hello.")]
        return explain(rig(**stack).run(opening), find=CARD)

    assert told().visible_in == [1] and CARD in told().request[0].text
    redacted = told(outer=[redact])
    assert redacted.visible_in == [] and CARD not in redacted.text(full=True)


def test_a_history_that_changed_is_not_passed_off_as_the_request():
    stored = rig(reading_script(10)).run()
    shifted = explain([HumanMessage(text(30)), *stored], find=line_of(0))
    assert shifted.request is None and not shifted.rows and "cannot be rebuilt" in str(shifted)
    stored[2] = stored[2].model_copy(update={"content": "Edited."})
    edited = explain(stored, call=2, find="Edited.")
    assert edited.request is None and edited.visible_in == [] and "differs from the stored" in str(edited)
    assert explain(stored, call=1).request == stored[:1]


def test_calls_without_a_record_are_said_to_be_assumed():
    stored = rig(reading_script(1)).run(history(2))
    assumed = explain(stored, call=2)
    assert assumed.request is None and "no record" in str(assumed)
    assert [row.message for row in assumed.rows if row.message] == stored[:3]
    assert explain(stored, call=3).request == stored[:5] and "no record" not in str(explain(stored, call=3))
    found = explain(stored, find="faulty invoice")
    assert (found.unconfirmed_in, found.visible_in) == ([1, 2], [3, 4])


def older_thread(number):
    return json.loads((Path(__file__).parents[1] / f"fixtures/thread-format-{number}.json").read_text())


@pytest.mark.parametrize("number", [1, 2])
def test_a_plan_of_an_older_release_gives_fates_but_confirms_no_text(number):
    stored = messages_from_dict(older_thread(number)["messages"])
    explained = explain(stored, find=stored[0].text)
    assert explained.request is None and "an older release made the plan" in str(explained)
    assert explained.call in explained.unconfirmed_in and explained.call not in explained.visible_in
    assert {row.fate for row in explained.rows} > {"whole", "added"}


def test_a_plan_of_the_first_format_gives_its_passages_but_not_its_labels():
    saved = older_thread(1)
    stored, then = messages_from_dict(saved["messages"]), "\n".join(saved["last_request"])
    explained = explain(stored)
    assert "labels cannot be rebuilt" in str(explained)
    now = "\n".join(row.message.text for row in explained.rows if row.message)
    lines = [line for message in stored for line in message.text.splitlines() if line.startswith("item_")]
    assert [line in now for line in lines] == [line in then for line in lines]
    assert "did not record why" in str(explain(stored, find=next(own for own in lines if own not in then)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"call": 0}, "has 2 answered"), ({"call": 3}, "has 2 answered"), ({"find": " "}, "is empty")],
)
def test_a_call_that_is_not_there_or_an_empty_text_is_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        explain(history(2), **arguments)
