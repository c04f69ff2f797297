"""LangChain's ways to offer many tools, beside the budget, and the recipe in docs/many-tools.md."""

import json
import re
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    LLMToolSelectorMiddleware,
    ProviderToolSearchMiddleware,
    ToolSearchMiddleware,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

from langchain_context_budget import BudgetExceededError, ContextBudgetMiddleware
from tests.support.agents import Events, config
from tests.support.conversations import read, reading_script, text
from tests.support.models import ScriptedModel, count
from tests.support.wire import clients, replies

pytestmark = pytest.mark.filterwarnings("ignore:.*beta")
LIMIT = 14_400
TASK = {"messages": ["Review the log, then book a room."]}


def make_tool(name, description, fields):
    properties = {field: {"type": "string", "description": text(18, n)} for n, field in enumerate(fields)}
    schema = {"type": "object", "properties": properties}
    return StructuredTool(name=name, description=description, args_schema=schema, func=lambda **_: "Booked.")


CATALOG = [
    make_tool("book_room", "Book a meeting room.", ["building", "guests", "catering"]),
    *(make_tool(f"operation_{n}", text(30, n), ["first", "second", "third"]) for n in range(119)),
]


def call(name, /, **args):
    return AIMessage("", tool_calls=[{"id": f"call_{name}", "name": name, "args": args}])


def names(tools):
    return [tool["function"]["name"] for tool in tools]


def search_read_and_book(loading):
    booking = {"building": "North"}
    use = {
        "bind": [call("book_room", **booking)],
        "dispatch": [call("call_tool", name="book_room", arguments=booking)],
    }
    return [call("tool_search", query="book meeting room"), *reading_script(12, 900), *use.get(loading, [])]


def test_too_many_schemas_are_refused_with_the_recipe(hosted):
    agent = create_agent(hosted()[0], CATALOG, middleware=[ContextBudgetMiddleware(window="16k")])
    with pytest.raises(BudgetExceededError, match=r"121 tool schemas.*ToolSearchMiddleware.*many-tools\.md"):
        agent.invoke(TASK)


def test_the_recipe_runs_120_tools_in_a_16k_window(hosted):
    model, served = hosted(search_read_and_book("bind"), LIMIT)
    page = (Path(__file__).parents[3] / "docs" / "many-tools.md").read_text(encoding="utf-8")
    scope = {"model": model, "tools": [*CATALOG[:-1], read]}
    served.script.insert(0, call("tool_search", query="read page of the log"))
    # The server cannot tell a request for notes, which takes one of these replies.
    served.script[-1:-1] = reading_script(15, 900)[12:]
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    stored = scope["agent"].invoke(TASK, config())["messages"]

    assert len(scope["tools"]) == 120 and stored[-2].text == "Booked."
    assert not served.refused and count(stored) > LIMIT
    assert names(served.tools_seen[0]) == ["tool_search", "recall_context"]
    assert {"book_room", "read"} <= set(names(served.tools_seen[-1]))


@pytest.mark.parametrize("loading", ["dispatch", None])
def test_a_schema_that_a_search_found_outlasts_compactions(hosted, loading):
    model, served = hosted(search_read_and_book(loading), LIMIT)
    search = ToolSearchMiddleware(searchable_tools=CATALOG, loading=loading)
    budget = ContextBudgetMiddleware(window="16k", policy="excerpts", on_event=(events := Events()))
    stored = create_agent(model, [read, *CATALOG], middleware=[search, budget]).invoke(TASK, config())[
        "messages"
    ]

    assert not served.refused and {event.reason for event in events.of("compaction")} == {"window"}
    assert any(stored[2].text in message.text for message in served.requests[-1])
    assert (stored[-2].text == "Booked.") == (loading == "dispatch")


@pytest.mark.parametrize(
    "search",
    [
        ProviderToolSearchMiddleware(searchable_tools=CATALOG),
        lambda: ToolSearchMiddleware(searchable_tools=CATALOG, loading="native"),
    ],
    ids=["provider", "native"],
)
def test_tools_that_the_provider_searches_do_not_fill_the_window(serve, search):
    server = serve({"/v1/messages": replies.anthropic(400)})
    stack = [search() if callable(search) else search, ContextBudgetMiddleware(window="16k")]
    create_agent(clients.anthropic(server.url), CATALOG, middleware=stack).invoke(TASK)
    [body] = server.bodies("/v1/messages")
    deferred = {tool["name"] for tool in body["tools"] if tool.get("defer_loading")}
    assert deferred == {tool.name for tool in CATALOG}


def selecting(hosted, *chosen, **options):
    return LLMToolSelectorMiddleware(model=hosted(lambda _: json.dumps({"tools": chosen}))[0], **options)


@pytest.mark.filterwarnings("ignore:.*listed after")
@pytest.mark.parametrize("always_include", [[], ["recall_context"]])
@pytest.mark.parametrize("recall", ["auto", "on"])
@pytest.mark.parametrize("place", [0, 1])
def test_recall_stays_beside_the_selector_in_either_order(hosted, place, recall, always_include):
    model, served = hosted([*reading_script(1), call("recall_context", ref="3")])
    stack = [selecting(hosted, "read", always_include=always_include)]
    stack.insert(place, ContextBudgetMiddleware(window="16k", recall=recall))
    stored = create_agent(model, [read, *CATALOG[:3]], middleware=stack).invoke(TASK)["messages"]
    assert [sorted(names(tools)) for tools in served.tools_seen] == [["read", "recall_context"]] * 3
    assert stored[2].text in stored[-2].text


def test_recall_stays_when_the_selector_chooses_none_of_120(hosted):
    model, served = hosted(limit=LIMIT)
    stack = [selecting(hosted), ContextBudgetMiddleware(window="16k")]
    create_agent(model, CATALOG, middleware=stack).invoke(TASK)
    assert names(served.tools_seen[0]) == ["recall_context"]


@pytest.mark.parametrize(
    "kind", [ToolSearchMiddleware, ProviderToolSearchMiddleware, LLMToolSelectorMiddleware]
)
def test_middleware_that_hides_tools_after_the_budget_is_warned_of(kind):
    with pytest.warns(UserWarning, match=f"{kind.__name__} is listed after") as caught:
        create_agent(ScriptedModel(), [read], middleware=[ContextBudgetMiddleware(window="16k"), kind()])
    assert sum("listed after" in str(warning.message) for warning in caught) == 1
