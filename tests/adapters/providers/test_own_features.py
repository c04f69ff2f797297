"""Providers' own features, through real agents and clients."""

import json
from functools import partial
from itertools import pairwise

import openai
import pytest
from langchain.agents.middleware import ProviderToolSearchMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import StructuredTool, tool

from langchain_context_budget import BudgetExceededError, ContextBudget, ContextMeterCallback
from tests.support.agents import Events, recall
from tests.support.conversations import calling, history, read, result, text
from tests.support.wire import clients, replies
from tests.support.wire.files import encoded, png
from tests.support.wire.refusals import anthropic_error, openai_error
from tests.support.wire.sessions import (
    TASK,
    blocks,
    claude_done,
    claude_says,
    responses_done,
    run,
    size,
    tool_use,
)

policies = pytest.mark.parametrize(
    "settings", [{}, {"policy": "oldest_first"}, {"policy": "excerpts"}, {"policy": "sliding_window"}]
)


def reading(pages):
    return [message for page in pages for message in (calling(page), result(page))]


@pytest.mark.parametrize(
    ("model", "cap", "window", "budget"),
    [
        ("claude-sonnet-5-5", None, 32_000, 28_800),
        ("claude-sonnet-5-5", None, 128_000, 115_200),
        ("claude-haiku-4-5", None, None, 180_000),
        ("a-local-model", None, 2_000, 1_800),
        ("a-local-model", None, 100_000, 100_000 - 4_096),
        ("claude-sonnet-5-5", 20_000, 32_000, 12_000),
    ],
)
def test_only_a_cap_that_the_user_chose_comes_off_the_window_whole(serve, model, cap, window, budget):
    client = partial(clients.anthropic, model=model, max_tokens=cap, timeout=20)
    session = run(serve, client, claude_done, window=window)
    assert session.events.of("context_meter")[0].budget == budget
    sent, own = session.bodies[0]["max_tokens"], client("http://127.0.0.1").max_tokens
    assert 1_000 < sent < window if (model, window) == ("a-local-model", 2_000) else sent == own


def test_a_callback_also_knows_a_default_cap(serve):
    model = clients.anthropic(serve({"/v1/messages": replies.anthropic(20)}).url, max_tokens=None, timeout=20)
    model.invoke(TASK, {"callbacks": [ContextMeterCallback(window=32_000, on_event=(events := Events()))]})
    assert events.of("context_meter")[0].budget == 28_800


@pytest.mark.parametrize(
    ("model", "cap", "budget"),
    [
        ("gpt-5.2", 128_000, 272_000),
        ("gpt-5.4-mini", None, 272_000),
        ("gpt-6-sol", 1_000, 922_000),
        ("gpt-4o", 16_384, 128_000 - 16_384),
    ],
)
def test_the_budget_is_what_the_model_takes_as_input(serve, model, cap, budget):
    session = run(serve, partial(clients.openai_responses, model=model, max_tokens=cap), responses_done)
    assert session.events.of("context_meter")[0].budget == budget


def deferred(count, description=200, parameter=1):
    def one(n):
        schema = {"type": "object", "properties": {"q": {"type": "string", "description": text(parameter)}}}
        return StructuredTool(
            name=f"tool_{n}",
            description=text(description, n),
            args_schema=schema,
            func=str,
            extras={"defer_loading": True},
        )

    return [read, *map(one, range(count))]


def loading(name):
    references = [{"type": "tool_reference", "tool_name": name}]
    content = {"type": "tool_search_tool_search_result", "tool_references": references}
    return [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {}},
        {"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": content},
    ]


def test_claudes_deferred_tool_counts_only_once_it_is_loaded(serve):
    def estimate(tools, messages):
        options = {"tools": tools, "outer": [ProviderToolSearchMiddleware()], "window": 4_000}
        return (
            run(serve, clients.anthropic, claude_done, messages, **options)
            .events.of("context_meter")[0]
            .total
        )

    assert estimate(deferred(40), [TASK]) == estimate(deferred(1), [TASK])
    searched = [TASK, AIMessage(loading("tool_3")), "Go on."]
    assert 250 < estimate(deferred(40), searched) - estimate(deferred(1), searched) < 600


def test_openai_lists_a_deferred_tool_without_its_parameters(serve):
    def estimate(outer):
        tools = deferred(10, description=9, parameter=200)
        session = run(
            serve, clients.openai_responses, responses_done, tools=tools, outer=outer, window=20_000
        )
        return session.events.of("context_meter")[0].total

    assert 200 < estimate([ProviderToolSearchMiddleware()]) < 800 < 3_000 < estimate([])


def test_the_servers_count_is_asked_with_the_tools_still_deferred(serve):
    def answer(body, number):
        return {"input_tokens": 500} if number == 1 else claude_says(body, tokens=500)

    options = {"tools": deferred(2), "outer": [ProviderToolSearchMiddleware()], "counter": "server"}
    counted, sent = run(serve, clients.anthropic, answer, window=4_000, **options).bodies
    assert counted["tools"] == sent["tools"]


@policies
def test_a_loaded_tool_stays_loaded_after_a_compaction(serve, settings):
    first = calling(0, words=900).model_copy(update={"content": loading("tool_3")})
    given = [TASK, first, result(0, 900), *reading(range(1, 16))]
    session = run(serve, clients.anthropic, claude_done, given, tools=deferred(5), window=3_500, **settings)
    assert session.events.of("compaction")
    assert blocks(session.bodies[0], "server_tool_use", "tool_search_tool_result") == loading("tool_3")


def signature(messages):
    return str(hash(json.dumps([(m["role"], m.get("content") or "") for m in messages])))


def thinking_proxy(key):
    def answer(body, n):
        signed = [{"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "Hm."}]
        signed[0]["signature"] = signature(body["messages"])
        call = {"name": "read", "arguments": json.dumps({"page": n})}
        message = {
            "content": "",
            key: signed,
            "tool_calls": [{"id": f"c{n}", "type": "function", "function": call}],
        }
        reply = replies.chat(size(body), message if n < 14 else None)
        return {**reply, "id": f"gen-{n}", "model": "anthropic/claude-opus-5.5", "system_fingerprint": "x"}

    return answer


def assert_only_valid_thinking_is_sent(bodies, key):
    assert any(len(a["messages"]) > len(b["messages"]) for a, b in pairwise(bodies))
    for before, body in pairwise(bodies):
        messages = body["messages"]
        for n, message in enumerate(messages):
            assert key not in message or message[key][0]["signature"] == signature(messages[:n])
        if messages[:-2] == before["messages"]:
            assert key in messages[-2]


@pytest.mark.slow
def test_stale_thinking_is_not_sent_through_openrouter(serve):
    session = run(serve, clients.openrouter, thinking_proxy("reasoning_details"), window=2_500)
    assert_only_valid_thinking_is_sent(session.bodies, "reasoning_details")


@pytest.mark.parametrize("key", ["reasoning_details", "thinking_blocks"])
def test_stale_thinking_is_not_sent_from_a_plain_loop(serve, key):
    server = serve(lambda request: thinking_proxy(key)(request.body, len(server.received)))
    budget = ContextBudget(
        openai.OpenAI(base_url=server.url, api_key="fake-key"), window=2_000, policy="excerpts"
    )
    messages = [{"role": "user", "content": TASK}]
    for page in range(13):
        reply = budget.create(model="anthropic/claude-opus-5.5", messages=messages).choices[0].message
        messages += [
            reply,
            {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": text(150, page)},
        ]
    assert_only_valid_thinking_is_sent([request.body for request in server.received], key)


SUMMARY = {"type": "compaction", "content": "The ledger is sound.", "signature": "EuYB"}


@policies
@pytest.mark.parametrize("before", [0, 20], ids=["on demand", "at a threshold"])
def test_a_compaction_block_stays_first_after_ours(serve, settings, before):
    given = [*(history(before) if before else ()), AIMessage([SUMMARY]), "Go on.", *reading(range(30, 45))]
    session = run(serve, clients.anthropic, claude_done, given, window=2_500, **settings)
    assert session.events.of("compaction")
    assert session.bodies[0]["messages"][0] == {"role": "assistant", "content": [SUMMARY]}


def test_under_budget_nothing_is_put_before_a_compaction_block(serve):
    session = run(serve, clients.anthropic, claude_done, [AIMessage([SUMMARY]), "Go on."], window=2_500)
    assert [message["content"] for message in session.bodies[0]["messages"]] == [[SUMMARY], "Go on."]


def test_what_precedes_a_compaction_block_is_sent_and_costs_nothing(serve):
    counts = []

    def answer(body, n):
        messages = body["messages"]
        start = max((n for n, m in enumerate(messages) if "compaction" in json.dumps(m)), default=0)
        counts.append(size([messages[start:], body["tools"]]))
        summary = [{"type": "compaction", "content": f"Read {n} pages."}] if counts[-1] > 1_500 else []
        return claude_says(body, [*summary, tool_use(n)] if n < 20 else None, counts[-1])

    session = run(serve, partial(clients.anthropic, betas=["compact-2026-01-12"]), answer, window=3_000)
    assert not session.events.of("compaction")
    assert len(session.bodies[-1]["messages"]) == 39
    estimates = [event.total for event in session.events.of("context_meter")]
    assert estimates[8:] == pytest.approx(counts[8:], rel=0.3)


def test_a_failed_compaction_hides_nothing(serve):
    given = [*history(20), AIMessage([{"type": "compaction", "content": None}]), "Go on."]
    assert size(run(serve, clients.anthropic, claude_done, given, window=2_500).bodies[0]) < 2_500


@policies
def test_system_messages_in_mid_history_stay_where_claude_allows_them(serve, settings):
    rules = ["Never deploy.", "Answer in French."]
    given = [*history(3), SystemMessage(rules[0]), *reading(range(3, 6)), SystemMessage(rules[1])]
    given += [AIMessage("Oui."), HumanMessage("Next."), *reading(range(6, 18))]
    session = run(serve, clients.anthropic, claude_done, given, system="Help.", window=2_500, **settings)
    sent = session.bodies[0]["messages"]
    places = [n for n, message in enumerate(sent) if message["role"] == "system"]
    assert [sent[n]["content"] for n in places] == rules
    assert [(sent[n - 1]["role"], sent[n + 1]["role"]) for n in places] == [("user", "assistant")] * 2


def test_for_mistral_a_system_message_follows_a_user_message(serve):
    given = [*history(8), AIMessage("Hm."), "Go on.", SystemMessage("Never deploy."), *reading(range(8, 20))]
    body = run(serve, clients.mistral, lambda *_: replies.chat(900), given, window=2_500).bodies[0]
    roles = [message["role"] for message in body["messages"]]
    assert roles[roles.index("system") - 1] == "user"
    assert ("tool", "user") not in pairwise(roles)


def test_a_system_message_on_every_turn_does_not_fill_the_window(serve):
    turns = (
        [f"Question {n}.", SystemMessage(f"Note {n}: {text(60, n)}"), AIMessage("Yes.")] for n in range(80)
    )
    given = [*(message for turn in turns for message in turn), "And now?"]
    body = run(serve, clients.anthropic, claude_done, given, system="Help.", window=2_500).bodies[0]
    assert size(body) < 2_500
    assert "Note 79" in json.dumps(body)


def picture(n):
    return {"type": "image", "base64": encoded(png(28, 28 + n)), "mime_type": "image/png"}


@tool
def screenshots(page: int) -> list:
    """Take two screenshots."""
    return [{"type": "text", "text": f"Screen {page}."}, picture(2 * page), picture(2 * page + 1)]


@pytest.mark.parametrize(
    ("wording", "refusals"), [("too many images and documents: {} + 0 > 10", 3), ("Too many images.", 4)]
)
def test_old_images_give_way_and_their_text_stays(serve, wording, refusals):
    accepted = []

    def answer(body, _number):
        if (count := json.dumps(body).count('"type": "image"')) > 10:
            return anthropic_error(wording.format(count))
        accepted.append(body)
        page = len(accepted)
        return claude_says(body, [tool_use(page, name="screenshots")] if page < 15 else None, 500 + 50 * page)

    session = run(serve, clients.anthropic, answer, tools=[screenshots], window=100_000)
    last = json.dumps(accepted[-1])
    assert all(f"Screen {page}." in last for page in range(1, 15))
    assert [picture(n)["base64"] in last for n in (2, 28, 29)] == [False, True, True]
    assert len(session.bodies) - len(accepted) <= refusals
    assert {event.budget for event in session.events.of("context_meter")} == {99_800}
    assert picture(2) in recall(session.stored, ref="3")


def test_a_server_that_takes_one_image_gets_the_newest(serve):
    def answer(body, _number):
        too_many = json.dumps(body).count("data:image") > 1
        return (
            openai_error("At most 1 image(s) may be provided in one prompt.")
            if too_many
            else replies.chat(900)
        )

    asked = [HumanMessage([{"type": "text", "text": f"Picture {n}?"}, picture(n)]) for n in range(2)]
    sent = json.dumps(
        run(serve, clients.openai_chat, answer, [asked[0], AIMessage("A cat."), asked[1]]).bodies[-1]
    )
    assert [picture(n)["base64"] in sent for n in range(2)] == [False, True]
    assert "Picture 0?" in sent


def test_a_refusal_for_images_that_are_not_there_is_an_error(serve):
    with pytest.raises(BudgetExceededError, match="fewer images"):
        run(serve, clients.openai_chat, lambda *_: openai_error("Too many images in request. Max is 10."))
