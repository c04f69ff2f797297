"""Under budget, each provider's client sends the same payloads with and without us, beside any middleware."""

import json
import re
from functools import partial
from itertools import product

import langchain.agents.middleware as chain
import langchain_anthropic.middleware as claude
import pytest
from langchain.agents import create_agent
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.tools import tool

from langchain_context_budget import ContextBudgetMiddleware
from tests.support.agents import Events
from tests.support.conversations import read
from tests.support.models import ScriptedModel
from tests.support.wire import clients, replies
from tests.support.wire.loopback import NOT_FOUND, Loopback

pytestmark = pytest.mark.filterwarnings("ignore")
CALL = "call00001"


@tool
def book(room: str) -> str:
    """Book a meeting room."""
    return "Booked."


def chat(tokens, words, name, args):
    call = {"id": CALL, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    return replies.chat(tokens, {"content": words, "tool_calls": [call] if name else None})


def responses(tokens, words, name, args):
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": CALL,
        "name": name,
        "arguments": json.dumps(args),
    }
    output = [replies.output_message(f"msg_{name}", words), *([call] if name else [])]
    return replies.responses(tokens, output, f"resp_{name}")


def anthropic(tokens, words, name, args):
    call = {"type": "tool_use", "id": CALL, "name": name, "input": args}
    return replies.anthropic(tokens, [{"type": "text", "text": words}, *([call] if name else [])])


def gemini(tokens, words, name, args):
    call = {"functionCall": {"name": name, "args": args}, "thoughtSignature": "c2lnbmVk"}
    return replies.gemini(tokens, [{"text": words}, *([call] if name else [])])


def bedrock(tokens, words, name, args):
    call = {"toolUse": {"toolUseId": CALL, "name": name, "input": args}}
    return replies.bedrock(tokens, [{"text": words}, *([call] if name else [])])


def ollama(tokens, words, name, args):
    call = {"function": {"name": name, "arguments": args}}
    return replies.ollama(tokens, {"content": words, "tool_calls": [call] if name else []})


PROVIDERS = {
    "openai_chat": (clients.openai_chat, chat),
    "openai_responses": (clients.openai_responses, responses),
    "anthropic": (partial(clients.anthropic, max_tokens=None), anthropic),
    "gemini": (clients.gemini, gemini),
    "bedrock": (clients.bedrock, bedrock),
    "mistral": (clients.mistral, chat),
    "deepseek": (clients.deepseek, chat),
    # Without `num_ctx`, the budget would add it.
    "ollama": (partial(clients.ollama, num_ctx=32_000), ollama),
}


class Decider(BaseDecisionModel):
    """Finds every call safe, and picks the route called `only`."""

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        route = {"type": "choice", "choice": "only", "probabilities": {"only": 1}, "confidence": 1}
        answers = {"is_risky": {"type": "noul", "noul": 0}, "model_route": route}
        return ClassifierResponse(model="scripted", answers={key: answers[key] for key in questions})


def arguments(model, folder):
    """For every middleware that LangChain and langchain-anthropic ship: one set of keywords for each case."""
    route = {"only": chain.ModelChoice(model, "Anything.")}
    return {
        "AutoModeMiddleware": [{"tools": ["read"], "classifier": Decider(model="scripted")}],
        "ContextEditingMiddleware": [{}],
        "FilesystemFileSearchMiddleware": [{"root_path": folder}],
        "HumanInTheLoopMiddleware": [{"interrupt_on": {"book": True}}],
        "LLMToolEmulator": [{"tools": ["read"], "model": ScriptedModel(script=lambda _: "Page 0")}],
        "LLMToolSelectorMiddleware": [{}],
        "ModelCallLimitMiddleware": [{"run_limit": 5}],
        "ModelFallbackMiddleware": [{"first_model": model}],
        "ModelRefusalMiddleware": [{}],
        "ModelRetryMiddleware": [{"max_retries": 0, "on_failure": "error"}],
        "ModelRouterMiddleware": [
            {"choices": route, "instructions": "Choose.", "classifier": Decider(model="scripted")}
        ],
        "PIIMiddleware": [{"pii_type": "email"}],
        "ProviderToolSearchMiddleware": [{"searchable_tools": ["book"]}],
        "ShellToolMiddleware": [{"workspace_root": folder}],
        "SummarizationMiddleware": [{"model": model, "trigger": ("messages", 100)}],
        "TodoListMiddleware": [{}],
        "ToolCallLimitMiddleware": [{"run_limit": 5}],
        "ToolErrorMiddleware": [{"on_error": lambda *_: "Failed."}],
        "ToolRetryMiddleware": [{}],
        "ToolSearchMiddleware": [
            {"searchable_tools": ["book"], "loading": mode} for mode in ("bind", "dispatch", None, "native")
        ],
        "AnthropicPauseTurnMiddleware": [{}],
        "AnthropicPromptCachingMiddleware": [{}],
        "ClaudeBashToolMiddleware": [{"workspace_root": folder}],
        "FilesystemClaudeMemoryMiddleware": [{"root_path": folder}],
        "FilesystemClaudeTextEditorMiddleware": [{"root_path": folder}],
        "StateClaudeMemoryMiddleware": [{}],
        "StateClaudeTextEditorMiddleware": [{}],
        "StateFileSearchMiddleware": [{}],
    }


SHIPPED = {
    name: kind
    for package in (chain, claude)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type) and chain.AgentMiddleware in kind.__mro__[1:]
}


def runs_on(provider, name, keywords):
    """Whether the two work together at all: some middleware adds a tool that only its provider has."""
    if name == "ProviderToolSearchMiddleware" or keywords.get("loading") == "native":
        return provider in ("anthropic", "openai_responses")
    return "Claude" not in name or provider == "anthropic"


@pytest.fixture(scope="module")
def hosts():
    """Gives a provider's client and its server. They are shared, since a client is slow to build."""
    started = {}

    def answer(write, request):
        sent = json.dumps(request.body)
        if not request.body or request.path.endswith("/show"):
            return NOT_FOUND
        if "select the most relevant tools" in sent:
            as_a_call = request.body.get("tools") or request.body.get("toolConfig")
            choice = {"tools": ["read"]}
            return write(100, json.dumps(choice), "ToolSelectionResponse" if as_a_call else None, choice)
        call = (None, None) if "Page 0" in sent else ("read", {"page": 0, "words": 9})
        return write(len(sent) // 4, "Working on it.", *call)

    def host(provider):
        if provider not in started:
            client, write = PROVIDERS[provider]
            server = Loopback(partial(answer, write))
            started[provider] = client(server.url), server
        return started[provider]

    yield host
    for _, server in started.values():
        server.close()


def without_recall(value):
    """Leaves out the innermost entry of a list that names the recall tool."""
    if isinstance(value, dict):
        return {key: without_recall(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [inner for inner in map(without_recall, value) if '"recall_context"' not in json.dumps(inner)]
    return value


def payloads(model, server, middleware):
    server.received.clear()
    agent = create_agent(model, [read, book], system_prompt="You read logs.", middleware=middleware)
    stored = agent.invoke({"messages": "Mail page 0 to ann@example.org."})["messages"]
    assert [message.type for message in stored] == ["human", "ai", "tool", "ai"]
    sent = json.dumps([[request.path, request.body] for request in server.received if request.body])
    # Some clients make up a random id for each call.
    return json.loads(re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "id", sent))


def assert_transparent(model, server, make_others, places):
    bare = payloads(model, server, make_others())
    for place in places:
        stack = make_others()
        stack.insert(place, ContextBudgetMiddleware(window="32k", on_event=(events := Events())))
        sent = payloads(model, server, stack)
        assert [without_recall(body) for _, body in sent] == [body for _, body in bare]
        assert [path for path, _ in sent] == [path for path, _ in bare]
        assert '"recall_context"' in json.dumps(sent[-1])
        # A tool selector that is listed after ours makes calls of its own, which are billed too.
        own = [event for event in events if getattr(event, "purpose", None) != "discarded"]
        assert [event.operation for event in own] == ["context_meter", "usage"] * 2


def test_every_shipped_middleware_is_listed():
    assert set(arguments(ScriptedModel(), "")) == set(SHIPPED)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_client_at_its_defaults_sends_the_same(hosts, provider):
    assert_transparent(*hosts(provider), list, [0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "name"), [pair for pair in product(PROVIDERS, SHIPPED) if runs_on(*pair, {})]
)
def test_it_sends_the_same_beside_each_middleware(hosts, provider, name, tmp_path):
    model, server = hosts(provider)
    cases = [case for case in arguments(model, str(tmp_path))[name] if runs_on(provider, name, case)]
    # Order matters only to middleware that wraps the model call.
    wraps = SHIPPED[name].wrap_model_call is not chain.AgentMiddleware.wrap_model_call
    for case in cases:
        assert_transparent(model, server, lambda case=case: [SHIPPED[name](**case)], [1, 0] if wraps else [1])
