import subprocess
import sys

import openai
import pytest
from langchain.chat_models import init_chat_model
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import ConfigurableField, RunnableLambda

from langchain_context_budget.adapters.models.targets import (
    client_target,
    named_target,
    target_for,
    traced_target,
)
from langchain_context_budget.settings.settings import Settings
from tests.support.wire import clients

SETTINGS = Settings()
SCHEMA = {"title": "Reply", "type": "object", "properties": {}}


@pytest.fixture
def url(serve):
    server = serve({})
    yield server.url
    assert server.received == [], "Describing a model must send nothing."


@pytest.mark.parametrize(
    ("client", "cap", "provider", "name"),
    [
        (clients.openai_chat, "max_tokens", "openai", "gpt-4o"),
        (clients.anthropic, "max_tokens", "anthropic", "claude-fable-5-1"),
        (clients.gemini, "max_output_tokens", "google_genai", "gemini-3-flash-preview"),
        (clients.bedrock, "max_tokens", "aws", "us.anthropic.claude-fable-5-1"),
        (clients.mistral, "max_tokens", "mistralai", "mistral-large-latest"),
        (clients.deepseek, "max_tokens", "deepseek", "deepseek-reasoner"),
        (clients.ollama, "num_predict", "ollama", "qwen3.5"),
    ],
)
def test_each_providers_model_gives_its_name_and_output_cap(url, client, cap, provider, name):
    target = target_for(client(url, **{cap: 321}), {}, SETTINGS)
    assert (target.provider, target.name, target.output_cap) == (provider, name, 321)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model.bind_tools([SCHEMA]).with_retry(),
        lambda model: model.with_structured_output(SCHEMA),
        lambda model: model.with_structured_output(SCHEMA, include_raw=True),
        lambda model: model.with_fallbacks([FakeListChatModel(responses=["no"])]),
    ],
)
def test_a_wrapped_model_is_found(url, wrap):
    target = target_for(wrap(clients.openai_chat(url, max_tokens=50)), {}, SETTINGS)
    assert (target.name, target.profile_limit, target.output_cap) == ("gpt-4o", 128_000, 50)


def test_the_calls_cap_beats_a_bound_one_which_beats_the_models(url):
    bound = clients.openai_chat(url, max_tokens=50).bind(max_tokens=60)
    assert target_for(bound, {}, SETTINGS).output_cap == 60
    assert target_for(bound, {"max_tokens": 70}, SETTINGS).output_cap == 70


def test_a_model_named_in_the_call_does_not_inherit_the_others_profile(url):
    target = target_for(clients.openai_chat(url), {"model": "tiny"}, SETTINGS)
    assert (target.name, target.profile_limit) == ("tiny", None)


def test_a_configurable_model_is_the_one_that_the_run_chose(url):
    by_init = init_chat_model(
        "openai:gpt-4o", configurable_fields=["model"], base_url=url, api_key="fake-key"
    )
    by_field = clients.openai_chat(url).configurable_fields(model_name=ConfigurableField("model"))
    for model in (by_init.bind_tools([SCHEMA]), by_field):
        name_in_run = RunnableLambda(lambda given: target_for(given, {}, SETTINGS).name)
        assert name_in_run.invoke(model) == "gpt-4o"
        assert name_in_run.invoke(model, {"configurable": {"model": "gpt-4.1"}}) == "gpt-4.1"


def test_a_fake_is_named_by_its_class_and_has_no_server():
    target = target_for(FakeListChatModel(responses=["hi"]), {}, SETTINGS)
    assert target.name == "FakeListChatModel"
    assert (target.profile_limit, target.output_cap, target.served_window, target.count) == (None,) * 4


def test_a_vendors_api_is_never_asked_for_its_window():
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    client = openai.OpenAI(api_key="fake-key", base_url="https://api.openai.com/v1")
    for target in (
        target_for(
            ChatOpenAI(model="gpt-4o", api_key="fake-key", base_url=str(client.base_url)), {}, SETTINGS
        ),
        target_for(
            ChatAnthropic(model="m", api_key="fake-key", base_url="https://api.anthropic.com"), {}, SETTINGS
        ),
        client_target(client, {"model": "gpt-4o"}, SETTINGS),
    ):
        assert target.served_window is None
        assert target.count is not None


def test_ollamas_window_is_its_num_ctx_and_an_unlimited_cap_is_no_cap(url):
    model = clients.ollama(url, num_ctx=4096, num_predict=-1)
    assert target_for(model, {}, SETTINGS).served_window() == 4096
    assert target_for(model, {}, SETTINGS).output_cap is None
    assert target_for(model, {"options": {"num_ctx": 8192}}, SETTINGS).served_window() == 8192
    assert target_for(clients.ollama(url), {}, SETTINGS).served_window is None


def test_a_loop_without_a_client_still_has_its_models_rules():
    target = client_target(None, {"model": "deepseek-chat", "max_completion_tokens": 40}, SETTINGS)
    assert (target.output_cap, target.count, target.served_window) == (40, None, None)
    assert not target.rules.synthetic_calls
    assert not named_target("deepseek-chat").rules.synthetic_calls


@pytest.mark.slow
def test_describing_a_model_imports_no_sdk_and_no_parser():
    heavy = {"openai", "anthropic", "tiktoken", "langchain_openai", "pypdf", "tinytag", "imagesize"}
    script = (
        "import sys; from langchain_context_budget.adapters.models.targets import named_target; "
        f"named_target('gpt-4o'); print(sorted({heavy} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_azure_is_told_from_openai_and_has_its_rules(url):
    from langchain_openai import AzureChatOpenAI
    from openai import AzureOpenAI

    access = {"azure_endpoint": url, "api_key": "fake-key", "api_version": "2025-01-01"}
    targets = [
        target_for(AzureChatOpenAI(model="gpt-4o", **access), {}, SETTINGS),
        client_target(AzureOpenAI(**access), {"model": "gpt-4o"}, SETTINGS),
        traced_target({}, {"ls_provider": "azure", "ls_model_name": "gpt-4o"}, SETTINGS),
    ]
    openais = target_for(clients.openai_chat(url), {}, SETTINGS).rules
    assert [(target.on_azure, target.rules) for target in targets] == [(True, openais)] * 3
