import json
import re
from pathlib import Path

import pytest

from langchain_context_budget import Settings
from tests.support.captures import HOSTILE_NAMES


def test_every_setting_is_listed_with_its_value_and_where_it_came_from(command, monkeypatch):
    Path(".env").write_text(
        "\nCONTEXT_BUDGET_RECENT_ZONE=25%\nCONTEXT_BUDGET_MODE=off\nCONTEXT_BUDGET_WINDOW=1k"
    )
    monkeypatch.setenv("CONTEXT_BUDGET_MODE", "observe")
    shown = command("config", "--window", "8k")
    for line in ("window 8,000 --window", "recent_zone 25% .env, line 2", "mode observe environment"):
        assert line in shown.words
    assert "policy summarize default" in shown.words
    assert set(re.findall(r"^\w+", shown.out, re.MULTILINE)) >= Settings.model_fields.keys() - {"on_event"}
    assert "only if you pass env_file=" in shown.words


def test_zones_are_resolved_for_the_window_and_for_each_model(command):
    Path("other.env").write_text(
        "CONTEXT_BUDGET_WINDOW=10k\nCONTEXT_BUDGET_RECENT_ZONE=25%\nCONTEXT_BUDGET_SYSTEM_ZONE=500\n"
        'CONTEXT_BUDGET_MODELS={"small": {"window": "4k", "response_buffer": 100, "input_limit": 3000}}'
    )
    zones = json.loads(command("config", "--env-file", "other.env", "--json").out)["zones"]
    tokens = {model: [zone["tokens"] for zone in own.values()] for model, own in zones.items()}
    assert tokens == {
        "": [10_000, 1_000, 9_000, 500, 2_500, None],
        "small": [4_000, 100, 3_000, 500, 1_000, None],
    }


def test_a_window_that_is_not_set_is_not_guessed(command):
    assert "window - asked of the server" in command("config").words


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("http://localhost:8080/openai/v1", "http://localhost:8080/openai/v1"),
        ("https://me:sk-secret@host/v1", "https://***@host/v1"),
        ("https://me:sk-secret/#x@host/v1", "https://***@host/v1"),
        ("me:sk-secret@host/v1", "***@host/v1"),
        ("https://host/v1?key=sk-secret", "https://host/v1?***"),
        ("https://host/v1?key=a@sk-secret", "***"),
        ("https://host/sk-secret/v1", "https://host/***/v1"),
        ("https://host/v1?key=${OPENAI_API_KEY}", "https://host/v1?***"),
    ],
)
def test_no_secret_is_printed(command, address, shown):
    Path(".env").write_text(
        f"OPENAI_API_KEY=sk-secret\nCONTEXT_BUDGET_API_KEY=sk-secret\nCONTEXT_BUDGET_COUNTER_URL='{address}'"
    )
    table, data = command("config"), command("config", "--json")
    assert json.loads(data.out)["settings"]["counter_url"]["value"] == shown
    assert "sk-secret" not in table.out + table.err + data.out + data.err


def test_a_misspelt_variable_is_one_plain_warning(command, monkeypatch):
    monkeypatch.setenv("CONTEXT_BUDGET_WINDW", "8k")
    shown = command("config")
    assert shown.code == 0
    assert re.fullmatch(r"warning: CONTEXT_BUDGET_WINDW .* Did you mean CONTEXT_BUDGET_WINDOW\?\n", shown.err)


def test_a_bad_value_is_a_message_that_says_where_it_stands(command):
    assert "'wide' (given as a flag)" in command("config", "--window", "wide").err
    Path(".env").write_text("\nCONTEXT_BUDGET_WINDOW=wide")
    refused = command("config")
    assert refused.code == 2
    assert refused.err.startswith("error: CONTEXT_BUDGET_WINDOW='wide' (.env, line 2)")


def test_a_folder_called_dot_env_is_a_virtual_environment_and_is_left_alone(command):
    Path(".env").mkdir()
    assert command("config").code == 0


def test_names_stay_text(command, monkeypatch):
    monkeypatch.setenv("CONTEXT_BUDGET_MODELS", json.dumps({name: {"window": 900} for name in HOSTILE_NAMES}))
    shown = command("config", columns=400).out
    assert f"Zones of {HOSTILE_NAMES[1]}" in shown
    assert not set(shown) & set("\x1b\x07\x9b")
