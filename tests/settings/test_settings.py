import pytest

from langchain_context_budget import ConfigurationError, ContextBudgetMiddleware, Settings
from langchain_context_budget.settings import Options
from langchain_context_budget.settings.per_run import overridden
from langchain_context_budget.settings.settings import compact_at_for
from tests.support.agents import rig
from tests.support.conversations import history


@pytest.mark.parametrize(
    ("written", "tokens"),
    [("8000", 8_000), ("8_000", 8_000), ("8k", 8_000), (" 1.5K ", 1_500), ("1M", 10**6)],
)
def test_a_size_can_be_spelt_several_ways(monkeypatch, written, tokens):
    monkeypatch.setenv("CONTEXT_BUDGET_WINDOW", written)
    assert Settings().window == tokens


def test_keywords_beat_the_environment_which_beats_the_file(monkeypatch, tmp_path):
    file = tmp_path / ".env"
    file.write_text("CONTEXT_BUDGET_WINDOW=1k\nCONTEXT_BUDGET_INPUT_PRICE=1\nCONTEXT_BUDGET_MODE=observe\n")
    monkeypatch.setenv("CONTEXT_BUDGET_WINDOW", "2k")
    monkeypatch.setenv("CONTEXT_BUDGET_INPUT_PRICE", "2")
    settings = Settings(env_file=file, window=3_000)
    assert (settings.window, settings.input_price, settings.mode) == (3_000, 2, "observe")


def test_a_blank_variable_is_unset(monkeypatch):
    monkeypatch.setenv("CONTEXT_BUDGET_WINDOW", " ")
    assert Settings().window is None


def test_the_library_reads_no_file_unasked(monkeypatch, tmp_path):
    (tmp_path / ".env").write_text("CONTEXT_BUDGET_WINDOW=1k\n")
    monkeypatch.chdir(tmp_path)
    assert Settings().window is None


def test_the_environment_alone_configures_an_agent(monkeypatch):
    for name, value in {"WINDOW": "2k", "RESPONSE_BUFFER": "10%", "POLICY": "Oldest_First"}.items():
        monkeypatch.setenv(f"CONTEXT_BUDGET_{name}", value)
    agent = rig(model=rig().model, window=None, response_buffer=None)
    agent.run(history(20))
    assert agent.events.of("context_meter")[0].budget == 1_800
    assert agent.events.of("compaction")[0].policy == "oldest_first"


def test_keywords_beside_settings_override_them():
    settings = ContextBudgetMiddleware(Settings(window=4_000, mode="observe"), window="8k").settings
    assert (settings.window, settings.mode) == (8_000, "observe")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WINDOW", "lots"),
        ("WINDOW", "0"),
        ("WINDOW", "-5"),
        ("WINDOW", "8.000"),
        ("WINDOW", "25%"),
        ("RECENT_ZONE", "0.25"),
        ("RECENT_ZONE", "120%"),
        ("COMPACT_AT", "cheap"),
        ("COMPACT_AT", "0"),
        ("COMPACT_AT", "0.5"),
        ("COMPACT_TO", "1.5"),
        ("INPUT_PRICE", "nan"),
        ("MODE", "loud"),
        ("PIN_FIRST", "perhaps"),
        ("POLICY", "newest_first"),
        ("POLICY", "no_such_module:policy"),
        ("COUNTER", "tiktoken"),
        ("LABELS", "tenant=acme"),
        ("LABELS", '["acme"]'),
        ("LABELS", '{"my tenant": "acme"}'),
        ("LABELS", '{"gen_ai.request.model": "mine"}'),
        ("LABELS", '{"le": "1"}'),
        ("LABELS", '{"tenant": {"id": 7}}'),
        ("MODELS", "{small"),
        ("ON_EVENT", "print"),
    ],
)
def test_a_bad_value_is_refused_at_construction_with_its_variable(monkeypatch, name, value):
    monkeypatch.setenv(f"CONTEXT_BUDGET_{name}", value)
    with pytest.raises(ConfigurationError) as refusal:
        ContextBudgetMiddleware()
    assert str(refusal.value).startswith(f"CONTEXT_BUDGET_{name}={value!r} (environment): ")


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (
            {"window": 4_000, "recent_zone": 3_000, "historical_zone": "50%"},
            r"RECENT_ZONE=3000.*5,000 tokens",
        ),
        ({"recent_zone": "60%", "historical_zone": "50%"}, r"HISTORICAL_ZONE=50% would take 110%"),
        ({"window": 4_000, "response_buffer": 4_000}, r"RESPONSE_BUFFER=4000 leaves no room"),
        ({"window": "8k", "recent_zone": "5k", "models": {"small": {"window": "4k"}}}, r"For small in"),
    ],
)
def test_sizes_that_cannot_share_the_window_are_refused(sizes, message):
    with pytest.raises(ConfigurationError, match=message):
        Settings(**sizes)


def test_zones_may_fill_the_window_exactly():
    zones = {"system_zone": 500, "recent_zone": 1_500, "historical_zone": 1_500, "response_buffer": 500}
    agent = rig(window=4_000, **zones)
    agent.run(history(30))
    sent = agent.events.of("context_meter")[0].zones
    assert all(0 < getattr(sent, name.removesuffix("_zone")) <= cap for name, cap in zones.items())


def test_a_misspelt_variable_gets_the_nearest_name(monkeypatch):
    monkeypatch.setenv("CONTEXT_BUDGET_RECNT_ZONE", "1k")
    with pytest.warns(UserWarning, match="RECNT_ZONE .* Did you mean CONTEXT_BUDGET_RECENT_ZONE"):
        assert Settings().recent_zone is None


def test_a_misspelt_keyword_is_refused_with_the_nearest_name():
    with pytest.raises(ConfigurationError, match=r"widow is not a setting\. Did you mean window"):
        ContextBudgetMiddleware(widow=4_000)


def test_every_setting_is_a_typed_keyword():
    assert set(Options.__annotations__) == {*Settings.model_fields, "env_file"}


def test_compact_at_can_differ_by_model_and_by_run(monkeypatch):
    assert compact_at_for(Settings(), "any") is None
    monkeypatch.setenv("CONTEXT_BUDGET_COMPACT_AT", "120K")
    settings = Settings(models={"a": {"compact_at": " Cheapest", "input_price": 3}, "b": {"window": "1m"}})
    assert [compact_at_for(settings, model) for model in "abc"] == ["cheapest", 120_000, 120_000]
    assert compact_at_for(overridden(settings, {"compact_at": "50%"}), "b") == "50%"


def test_cheapest_without_prices_names_what_to_set():
    with pytest.raises(ConfigurationError, match=r"cheapest needs .* Set CONTEXT_BUDGET_INPUT_PRICE"):
        ContextBudgetMiddleware(compact_at="cheapest")
    settings = Settings(compact_at="cheapest", models={"priced": {"input_price": 3}})
    assert compact_at_for(settings, "priced") == "cheapest"
    with pytest.raises(ConfigurationError, match="needs the prices of other"):
        compact_at_for(settings, "other")
