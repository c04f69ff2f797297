"""Messages that a template or middleware puts around the stored history."""

import json
from itertools import count, pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from langchain_context_budget import ContextBudgetMiddleware, recall_tool, with_budget
from tests.support.agents import Events, config
from tests.support.conversations import assert_valid, extends, history, read, reading_script, shape, text

LIMIT = 2_000
SIZES = {"window": LIMIT + 200, "response_buffer": 200, "policy": "excerpts"}
REQUEST = "Now find the invoice from Lisbon."
OPENING = [("user", "Hello."), ("ai", "What shall I do?"), ("user", REQUEST)]
CLOCK = count()


def examples():
    return [HumanMessage("Example: add 2 and 2."), AIMessage("Example: 4.")]


def date():
    return HumanMessage(f"Added: the time is {next(CLOCK)}.")


def before_the_request(messages):
    at = max(n for n, message in enumerate(messages) if message.type == "human")
    return [*messages[:at], HumanMessage("Added: Lisbon is in Portugal."), *messages[at:]]


FRAMES = {
    "examples": lambda messages: [*examples(), *messages],
    "date": lambda messages: [*messages, date()],
    "both": lambda messages: [*examples(), *messages, date()],
    "context": before_the_request,
}


def is_added(message):
    return message.text.startswith(("Added", "Example"))


def in_middleware(model, frame, **settings):
    framing = wrap_model_call(lambda request, send: send(request.override(messages=frame(request.messages))))
    budget = [ContextBudgetMiddleware(**SIZES, **settings)] if settings else []
    return create_agent(model, [read], system_prompt="You read logs.", middleware=[framing, *budget])


def behind_a_template(model, frame, **settings):
    tools = [read, recall_tool()]
    prompt = ChatPromptTemplate([("system", "You read logs."), MessagesPlaceholder("messages")])
    chain = prompt | (with_budget(model, **SIZES, **settings) if settings else model).bind_tools(tools)
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    graph.add_node("think", lambda state: {"messages": chain.invoke({"messages": frame(state["messages"])})})
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile()


def recalling(ref):
    return AIMessage("", tool_calls=[{"id": "r", "name": "recall_context", "args": {"ref": ref}}])


entry_points = pytest.mark.parametrize("build", [in_middleware, behind_a_template])


@entry_points
@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.slow
def test_the_request_the_references_and_the_cache_survive_a_frame(hosted, build, frame):
    def script(messages):
        if pages:
            return pages.pop(0)
        if any(message.text.startswith("[#5 ") for message in messages):
            return "Done."
        return recalling("5")

    pages = reading_script(14)
    model, served = hosted(script, LIMIT)
    agent = build(model, FRAMES[frame], on_event=(events := Events()))
    stored = agent.invoke({"messages": OPENING}, config())["messages"]

    assert not served.refused and events.of("compaction")
    [recalled] = [message.text for message in served.requests[-1] if message.text.startswith("[#5 ")]
    assert stored[4].text.startswith("Page 0") and stored[4].text[:200] in recalled
    for request in served.requests:
        assert_valid(request)
        texts = [message.text for message in request]
        assert REQUEST in texts and "Hello." in texts
        assert (texts[1:3] == [m.text for m in examples()]) == (frame in ("examples", "both"))
        assert texts[-1].startswith("Added: the time") == (frame in ("date", "both"))
        assert texts[texts.index(REQUEST) - 1].startswith("Added: Lisbon") == (frame == "context")
    sent = [request[:-1] if is_added(request[-1]) else request for request in served.requests]
    assert sum(not extends(*pair) for pair in pairwise(sent)) == len(events.of("compaction"))
    assert {event.reason for event in events.of("compaction")} == {"window"}
    # A first journal is a kind of text that no count has covered, which its wider margin allows for.
    first = events.of("compaction")[0].step
    for meter, usage in [*zip(events.of("context_meter"), events.of("usage"), strict=True)][2:]:
        assert abs(usage.estimate_error) < (
            meter.margin / usage.input_tokens if usage.step == first else 0.06
        )


@entry_points
@pytest.mark.parametrize(
    "frame",
    [
        lambda messages: [
            *examples(),
            SystemMessage("Now in earnest."),
            *messages,
            SystemMessage("Be brief."),
        ],
        lambda messages: [*messages, AIMessage("The answer is")],
        lambda messages: [HumanMessage("Notes."), *messages[1:]],
        lambda messages: [*examples(), *messages[1:]],
        lambda messages: [*(m.model_copy(update={"id": None}) for m in messages), HumanMessage("Be brief.")],
        lambda messages: [
            *messages,
            AIMessage("", tool_calls=[{"id": "x", "name": "read", "args": {"page": 9}}]),
            ToolMessage("Retrieved.", tool_call_id="x"),
        ],
        before_the_request,
    ],
)
@pytest.mark.slow
def test_under_budget_any_frame_is_sent_as_it_was_given(hosted, build, frame):
    def run(**settings):
        model, served = hosted(reading_script(2, words=20))
        build(model, frame, **settings).invoke({"messages": OPENING})
        return [*map(shape, served.requests)]

    assert run(on_event=Events()) == run()


@entry_points
@pytest.mark.parametrize("part", ["request", "reply"])
@pytest.mark.slow
def test_a_message_that_was_rewritten_keeps_its_place(hosted, build, part):
    def frame(messages):
        rewritten = (
            {1: AIMessage("Yes?")} if part == "reply" else {2: HumanMessage(f"In Portugal: {REQUEST}")}
        )
        return [*(rewritten.get(n, message) for n, message in enumerate(messages)), date()]

    model, served = hosted([*reading_script(14), recalling("5")], LIMIT)
    stored = build(model, frame, on_event=Events()).invoke({"messages": OPENING}, config())["messages"]
    assert any(message.text.endswith(REQUEST) for message in served.requests[-1])
    assert any(stored[4].text in message.text for message in served.requests[-1][-2:])


@entry_points
def test_a_frame_larger_than_the_window_loses_its_middle_and_says_so(hosted, build):
    context = HumanMessage(f"Added: start\n{text(4_000)}\nend")
    model, served = hosted(reading_script(3), LIMIT)
    agent = build(model, lambda messages: [*messages, context], on_event=(events := Events()))
    agent.invoke({"messages": OPENING})

    assert not served.refused
    assert [event.frame_cut for event in events.of("trim")] == [True] * 4
    for request in served.requests:
        assert REQUEST in [message.text for message in request]
        assert request[-1].text.startswith("Added: start") and request[-1].text.endswith("end")
        assert "[...]" in request[-1].text and len(request[-1].text) > 1_500


@entry_points
def test_recall_numbers_the_messages_as_they_reached_us_and_shows_none_that_was_taken_away(hosted, build):
    model, served = hosted([*reading_script(2), recalling("3")])
    build(model, lambda messages: messages[2:], on_event=Events()).invoke({"messages": OPENING})
    assert read.func(0) in (answer := served.requests[-1][-1].text) and "Hello." not in answer


@entry_points
@pytest.mark.parametrize("frame", ["both", "context"])
def test_the_real_request_is_looked_up_through_a_frame(hosted, build, frame):
    messages = history(14)
    messages[6].content += "\nThe invoice from Lisbon is INV-4471."
    model, served = hosted(limit=LIMIT)
    agent = build(model, FRAMES[frame], on_event=(events := Events()))
    agent.invoke({"messages": [*messages, AIMessage("I have read it all."), HumanMessage(REQUEST)]})

    assert_valid(request := served.requests[0])
    assert events.of("lookup") and any("INV-4471" in message.text for message in request)
    assert is_added(request[-1] if frame == "both" else request[-2])


def test_outside_a_graph_a_date_after_the_history_does_not_unpin_the_request(hosted):
    model, served = hosted(limit=LIMIT)
    prompt = ChatPromptTemplate([MessagesPlaceholder("messages"), ("user", "Added: it is {day}.")])
    request = f"{REQUEST}\n{text(300)}"
    messages = [*OPENING[:2], *history(14, task=request)]
    (prompt | with_budget(model, **SIZES)).invoke({"messages": messages, "day": "Monday"})
    assert request in [message.text for message in served.requests[0]]


def test_the_system_zone_does_not_cap_a_frame(hosted):
    context = HumanMessage(text(400))
    model, served = hosted()
    in_middleware(model, lambda messages: [*messages, context], system_zone=400).invoke({"messages": OPENING})
    assert served.requests[0][-1].text == context.text


def test_a_long_conversation_from_elsewhere_is_compacted_like_any_other(hosted):
    earlier = [kind(text(40, n)) for n in range(50) for kind in (HumanMessage, AIMessage)]
    model, served = hosted(limit=LIMIT)
    agent = in_middleware(model, lambda messages: [*earlier, *messages], on_event=(events := Events()))
    agent.invoke({"messages": OPENING})
    assert events.of("compaction") and not events.of("trim")
    assert served.requests[0][-1].text == REQUEST


def test_a_capture_has_the_frame_in_its_place(hosted, tmp_path):
    in_middleware(hosted()[0], FRAMES["both"], capture_dir=tmp_path).invoke({"messages": OPENING})
    [record] = map(json.loads, next(tmp_path.glob("*.jsonl")).read_text().splitlines())
    items = [(item["source"], item["position"]) for item in record["items"] if item["category"] == "history"]
    assert items == [
        *[("user", None), ("assistant", None)],
        *[("user", 0), ("assistant", 1), ("user", 2)],
        ("user", None),
    ]
    assert sum(item["tokens"] for item in record["items"]) == record["events"][0]["total"]
