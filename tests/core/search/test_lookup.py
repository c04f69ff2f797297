import functools
import itertools

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver
from openai import OpenAI

from langchain_context_budget import ConfigurationError, ContextBudget, with_budget
from tests.support import agents
from tests.support.completions import completions
from tests.support.conversations import assert_valid, extends, history, shape, step, text
from tests.support.models import ScriptedModel

FACT = "The zeppelin was leased from Orla for the regatta."
QUESTION = "Who leased us the zeppelin?"
# The journal would keep so unusual a message, and leave nothing to look up.
FORGETFUL = {"policy": "oldest_first"}
rig = functools.partial(agents.rig, **FORGETFUL)


def chat(said=FACT, reply="Noted.", turns=60):
    messages = [speaker(text(20, n)) for n in range(turns) for speaker in (HumanMessage, AIMessage)]
    messages[30:32] = [HumanMessage(said), AIMessage(reply)]
    return messages


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        (FACT, QUESTION),
        (FACT, "Draft a thank-you note about leasing zeppelins."),
        (FACT, "Thanks, that helps a lot. One more thing. Who leased us the zeppelin?"),
        ("那艘飞艇是从林先生那里租来的。", "飞艇是谁租给我们的？"),
        ("เรือเหาะเช่ามาจากคุณสมชาย", "ใครให้เช่าเรือเหาะ"),
    ],
)
def test_what_a_message_refers_to_is_shown_just_before_it_with_its_reply(said, asked):
    agent = rig(tools=())
    *before, lookup, last = agent.send([*chat(said), HumanMessage(asked)])
    assert last.content == asked and said not in str(shape(before))
    assert f"[#31 user]\n{said}\n[#32 you]\nNoted." in lookup.text
    [event] = agent.events.of("lookup")
    assert (event.ranking, event.embeddings_error) == ("bm25", None) and 0 < event.tokens <= 0.35 * 2_000
    assert "zeppelin" not in f"{event} {event.to_dict()}"


@pytest.mark.parametrize("asked", ["Thanks!", "What is the capital of Peru?", "the order of the invoice"])
def test_nothing_is_added_when_nothing_matches_well(asked):
    given = [*chat(), HumanMessage(asked)]
    assert shape(rig(tools=()).send(given)) == shape(rig(tools=(), lookup="off").send(given))


def test_nothing_is_looked_up_under_budget():
    given = [*chat(turns=17), HumanMessage(QUESTION)]
    assert shape(rig(tools=()).send(given)) == shape(given)


@pytest.mark.parametrize(("model", "recall"), [("scripted", "on"), ("scripted", "off"), ("gemini-3", "on")])
def test_tool_output_is_looked_up_in_the_tool_role_under_its_call(model, recall):
    given = [*history(30), AIMessage("Read."), HumanMessage(QUESTION)]
    given[6].content += f"\n{FACT}"
    request = rig(model=ScriptedModel(model_name=model), recall=recall).send(given)
    assert_valid(request)
    assert [message.type for message in request if FACT in message.text] == ["tool"]
    above = request[-2].text.partition(FACT)[0]
    assert above[above.rindex("[#") :].startswith("[#7 read(page=2, words=150)")


@pytest.mark.parametrize(
    ("asked", "quoted"),
    [
        ("What did the zeppelin kite of order W24327 cost?", ["W24327"]),
        ("What did the zeppelin kite of order W99999 cost?", []),
        ("What did the zeppelin kite cost?", ["W24327", "W81408"]),
    ],
)
def test_a_message_that_names_a_record_is_not_shown_the_same_thing_in_another(asked, quoted):
    orders = {"W24327": "zeppelin kite, cost 12", "W81408": "zeppelin kite, cost 95"}
    fetched = [message for key, order in orders.items() for message in step("get_order", order, order=key)]
    task, *work = history(30)
    request = rig().send([task, *fetched, *work, AIMessage("Read."), HumanMessage(asked)])
    assert [key for key, order in orders.items() if order in str(shape(request))] == quoted


def test_under_the_default_policy_a_lookup_finds_what_the_notes_missed():
    given = [*history(30), AIMessage("Read."), HumanMessage(QUESTION)]
    given[6].content = f"{text(70)}\n{FACT}\n{text(70, 1)}"
    *before, lookup, _ = agents.rig().send(given)
    assert FACT in lookup.text and FACT not in str(shape(before))


def test_a_lookup_stays_until_the_next_compaction_whichever_worker_serves_the_thread():
    saver, requests = InMemorySaver(), []
    for said in ([*chat(), HumanMessage("Hello.")], QUESTION, "Thanks.", "And the regatta?", "Fine."):
        requests.append(rig(tools=(), checkpointer=saver).send(said))
    assert [FACT in str(shape(request)) for request in requests] == [False, True, True, True, True]
    assert all(itertools.starmap(extends, itertools.pairwise(requests)))


@pytest.mark.parametrize("limits", [{"lookup": 120}, {"historical_zone": 400, "recent_zone": 300}])
def test_a_lookup_keeps_to_its_size_and_to_the_zones(limits):
    given = chat()
    given[10:50:4] = [HumanMessage(f"Zeppelin {n} was leased in year {n}.") for n in range(10)]
    (agent := rig(tools=(), **limits)).run([*given, HumanMessage(QUESTION)])
    [lookup], [meter] = agent.events.of("lookup"), agent.events.of("context_meter")
    assert lookup.tokens <= limits.get("lookup", 700)
    assert meter.zones.historical <= limits.get("historical_zone", 2_000)


def test_every_question_in_a_row_is_looked_up_though_earlier_lookups_filled_the_room():
    things, given = ["zeppelin", "gondola", "trombone", "telescope", "marquee", "kayak"], chat(turns=120)
    for n, thing in enumerate(things):
        given[10 + 30 * n : 34 + 30 * n : 4] = [
            HumanMessage(f"The {thing} was leased from Orla in year {year}.") for year in range(6)
        ]
    (agent := rig(tools=(), checkpointer=InMemorySaver())).send([*given, HumanMessage("Hello.")])
    for thing in things:
        assert f"The {thing} was leased" in agent.send(f"Who leased us the {thing}?")[-2].text


def test_a_looked_up_fact_brings_its_correction():
    given = chat()
    given[60] = HumanMessage("Sorry, the regatta balloon came from Nils instead.")
    assert "came from Nils" in rig(tools=()).send([*given, HumanMessage(QUESTION)])[-2].text


def test_the_wrapped_model_and_the_plain_loop_look_up_too(serve):
    given, sizes = [*chat(), HumanMessage(QUESTION)], {"window": 2_200, "response_buffer": 200, **FORGETFUL}
    with_budget(model := ScriptedModel(), **sizes).invoke(given)
    client = OpenAI(base_url=f"{serve(completions(model)).url}/v1", api_key="none")
    (budget := ContextBudget(client, **sizes)).create(model="m", messages=convert_to_openai_messages(given))
    later = convert_to_openai_messages([*given, AIMessage("Done."), HumanMessage("Thanks.")])
    ContextBudget(client, state=budget.state, **sizes).create(model="m", messages=later)
    assert all(FACT in request[-2].text for request in model.requests[:2])
    assert extends(*model.requests[1:])


@pytest.mark.parametrize("corrupt", ["5,900,0,0,9", "x", "121,1,0,0"])
def test_a_corrupt_lookup_in_a_stamp_only_rebuilds_the_plan(corrupt):
    stored = rig(tools=()).run([*chat(), HumanMessage(QUESTION)])
    stored[-1].response_metadata["context_budget"]["lookup"] = corrupt
    (agent := rig(tools=())).run([*stored, HumanMessage("Thanks.")])
    assert [event.reason for event in agent.events.of("compaction")] == ["plan_rebuilt"]


class Synonyms(Embeddings):
    """Knows that a zeppelin is an airship."""

    def __init__(self, fails=False):
        self.fails, self.embedded = fails, []

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(own) for own in texts]

    def embed_query(self, text):
        if self.fails:
            raise ConnectionError(text)
        return [float("zeppelin" in text or "airship" in text), 0.1]


def test_embeddings_find_what_shares_no_word_and_each_passage_is_embedded_once():
    agent = rig(tools=(), lookup_embeddings=(embeddings := Synonyms()))
    for _ in range(2):
        assert FACT in agent.send([*chat(), HumanMessage("Whose airship was it?")])[-2].text
    assert embeddings.embedded.count(FACT) == 1
    assert agent.events.of("lookup")[0].ranking == "bm25+embeddings"


def test_embeddings_that_fail_leave_bm25():
    agent = rig(tools=(), lookup_embeddings=Synonyms(fails=True))
    assert FACT in agent.send([*chat(), HumanMessage(QUESTION)])[-2].text
    [event] = agent.events.of("lookup")
    assert (event.ranking, event.embeddings_error) == ("bm25", "ConnectionError")


@pytest.mark.parametrize(
    ("setting", "remedy"), [({"lookup": "some"}, "on or off"), ({"lookup_embeddings": 3}, "Embeddings")]
)
def test_a_bad_setting_names_the_remedy(setting, remedy):
    with pytest.raises(ConfigurationError, match=remedy):
        rig(**setting)
