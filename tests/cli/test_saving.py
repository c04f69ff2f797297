import json
from pathlib import Path

from langchain_core.messages import messages_to_dict

from tests.support.bills import PRICES, counted_chat


def test_report_and_compare_give_one_saving_and_the_setting_to_copy(command, monkeypatch):
    Path("chat.json").write_text(json.dumps(messages_to_dict(counted_chat(120, 2_000))))
    assert "cheapest" not in command("report", "chat.json").out
    for name, price in PRICES.items():
        monkeypatch.setenv(f"CONTEXT_BUDGET_{name.upper()}", str(price))
    overall = json.loads(command("report", "chat.json", "--json").out)["overall"]
    replay = ("compare", "chat.json", "--policy", "oldest_first", "--window", "1000k", "--json")
    assert json.loads(command(*replay).out)["saving"] == overall["saving"]
    assert overall["saving"]["cheapest_cost"] < 0.7 * overall["baselines"]["cost"]
    assert "\nCONTEXT_BUDGET_COMPACT_AT=cheapest" in command("report", "chat.json").out
