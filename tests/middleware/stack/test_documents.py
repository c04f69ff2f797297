"""Retrieved documents that the user marks as trimmable."""

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_context_budget import (
    BudgetExceededError,
    ConfigurationError,
    ContextBudgetMiddleware,
    trimmable,
    with_budget,
)
from tests.support.agents import Events, config, recall
from tests.support.conversations import calling, read, reading_script, text
from tests.support.wire import clients, replies

LIMIT = 3_000
DOCUMENTS = [f"<doc {n}>\n{text(180, 100 + n)}\n</doc {n}>" for n in range(20)]
QUESTION = "Which invoice is overdue?"


def holding(kind, documents=DOCUMENTS, **fields):
    return kind("Sources:\n" + "\n\n".join(documents) + f"\n\n{QUESTION}", **fields)


def agent_of(model, system=None, **settings):
    settings = {
        "window": LIMIT + 200,
        "response_buffer": 200,
        "policy": "excerpts",
        "on_event": Events(),
        **settings,
    }
    budget = ContextBudgetMiddleware(**settings)
    agent = create_agent(
        model, [read], system_prompt=system, middleware=[budget], checkpointer=InMemorySaver()
    )
    return agent, settings["on_event"]


def kept_in(request):
    """The numbers of the documents that were sent, none of which may be there in part."""
    sent = "\n".join(message.text for message in request)
    whole = [n for n, document in enumerate(DOCUMENTS) if document in sent]
    assert sent.count("<doc ") == sent.count("</doc ") == len(whole)
    assert "Sources:" in sent and QUESTION in sent
    return whole


def test_unmarked_documents_in_the_system_prompt_are_refused_with_the_remedy(hosted):
    agent, _ = agent_of(hosted()[0], holding(SystemMessage))
    with pytest.raises(BudgetExceededError, match="trimmable"):
        agent.invoke({"messages": ["Go."]}, config())


@pytest.mark.parametrize("place", ["system", "user", "result"])
def test_documents_give_way_whole_and_last_first(hosted, place):
    model, served = hosted(limit=LIMIT)
    system = trimmable(holding(SystemMessage), DOCUMENTS) if place == "system" else None
    messages = {
        "system": ["Go."],
        "user": [trimmable(holding(HumanMessage), DOCUMENTS)],
        "result": ["Go.", calling(0), trimmable(holding(ToolMessage, tool_call_id="call_0"), DOCUMENTS)],
    }[place]
    agent, events = agent_of(model, system)
    stored = agent.invoke({"messages": messages}, config())["messages"]

    kept = kept_in(served.requests[0])
    assert kept == [*range(len(kept))] and served.counts[0] > 0.6 * LIMIT and not served.refused
    assert [(event.documents, event.frame_cut) for event in events.of("trim")] == [(20 - len(kept), False)]
    if place != "system":
        assert DOCUMENTS[-1] in stored[-2].text
        assert "doc 19" in recall(stored, query="doc 19")


def test_the_order_of_the_list_decides_and_not_that_of_the_text(hosted):
    model, served = hosted(limit=LIMIT)
    ranked = [Document(document) for document in reversed(DOCUMENTS)]
    system = trimmable(SystemMessage(["Sources:", *DOCUMENTS, QUESTION]), ranked)
    with_budget(model, window=LIMIT).invoke([system, "Go."])
    kept = kept_in(served.requests[0])
    assert 0 < len(kept) < 20 and kept == [*range(20 - len(kept), 20)]


def test_the_same_documents_stay_through_a_long_run(hosted):
    model, served = hosted(reading_script(20, words=60), LIMIT)
    agent, events = agent_of(model, trimmable(holding(SystemMessage), DOCUMENTS))
    agent.invoke({"messages": ["Go."]}, config())
    assert events.of("compaction") and not served.refused and not events.of("context_spike")
    assert len({request[0].text for request in served.requests[3:]}) == 1
    assert len(kept_in(served.requests[-1])) >= 4


def test_documents_in_a_message_that_a_template_adds_give_way_too(hosted):
    model, served = hosted(limit=LIMIT)
    context = trimmable(holding(HumanMessage), DOCUMENTS)
    with_budget(model, window=LIMIT).invoke([HumanMessage("Go.", id="stored"), context])
    assert 0 < len(kept_in(served.requests[0])) < 20


def test_documents_give_way_to_the_system_zone(hosted):
    model, served = hosted()
    agent, events = agent_of(
        model, trimmable(holding(SystemMessage), DOCUMENTS), window="100k", system_zone=1_500
    )
    agent.invoke({"messages": ["Go."]}, config())
    assert kept_in(served.requests[0]) and 1_100 < events.of("context_meter")[0].zones.system <= 1_500


def test_documents_give_way_to_a_server_that_is_smaller_than_we_were_told(hosted):
    model, served = hosted(limit=LIMIT)
    agent, _ = agent_of(model, trimmable(holding(SystemMessage), DOCUMENTS), window="100k")
    agent.invoke({"messages": ["Go."]}, config())
    assert len(served.refused) == 1 and kept_in(served.requests[0])


@pytest.mark.parametrize("mode", ["enforce", "observe", "off"])
def test_the_mark_changes_nothing_that_is_sent(serve, mode):
    server = serve(lambda _: replies.anthropic(100))
    plain = [holding(SystemMessage, DOCUMENTS[:2]), holding(HumanMessage, DOCUMENTS[:2])]
    clients.anthropic(server.url).invoke(plain)
    budgeted = with_budget(clients.anthropic(server.url), window="100k", mode=mode)
    budgeted.invoke([trimmable(message, DOCUMENTS[:2]) for message in plain])
    without, marked = server.bodies("/v1/messages")
    assert marked == without


@pytest.mark.parametrize("marks", [7, [7], [[0, -5, 10**9, "x"]], [[0, "a", None, 1]], [[9, 0, 1, "x"]]])
def test_a_corrupt_mark_is_ignored(hosted, marks):
    model, served = hosted(limit=LIMIT)
    message = holding(HumanMessage, response_metadata={"context_budget_trimmable": marks})
    with_budget(model, window=LIMIT).invoke([message])
    assert "characters left out" in served.requests[0][0].text


def test_a_mark_does_not_outlast_the_text_under_it(hosted):
    edited = trimmable(holding(SystemMessage), DOCUMENTS)
    edited.content = f"Never guess. {edited.content}"
    with pytest.raises(BudgetExceededError):
        with_budget(hosted()[0], window=LIMIT).invoke([edited, "Go."])


@pytest.mark.parametrize("documents", ["Sources", [7], ["Not there."], [DOCUMENTS[0], DOCUMENTS[0]]])
def test_what_is_not_a_list_of_the_messages_documents_is_refused(documents):
    with pytest.raises(ConfigurationError, match=r"documents|Documents"):
        trimmable(holding(SystemMessage), documents)
