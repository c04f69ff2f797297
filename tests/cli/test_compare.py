import json
import re
from pathlib import Path

import pytest
from langchain_core.messages import convert_to_openai_messages, messages_to_dict

from langchain_context_budget import Settings
from tests.support.captures import call, capturing
from tests.support.completions import PATH, completions
from tests.support.conversations import history, reading_script
from tests.support.models import ScriptedModel
from tests.support.wire.loopback import Answer

SMALL = ("--window", "2k", "--policy", "oldest_first")


@pytest.fixture
def saved(tmp_path):
    (file := tmp_path / "session.json").write_text(json.dumps(convert_to_openai_messages(history(14))))
    return file


def figures(shown):
    assert shown.code == 0, shown.err
    rows = json.loads(shown.out)["rows"]
    return [{key: value for key, value in row.items() if key != "milliseconds_per_call"} for row in rows]


def at(server):
    return "--base-url", f"{server.url}/v1", "--model", "small"


@pytest.mark.slow
def test_with_no_path_it_compares_the_sample_and_says_what_the_figures_are(command):
    shown = command("compare", columns=80)
    assert (shown.code, shown.err) == (0, "")
    for name in ("summarize", "oldest_first", "mask_tool_results", "relevance", "sliding_window"):
        assert (
            len(re.findall(rf"^[* ] {name} +100% +[\d.]+% +[\d.]+% +\d\.\d\d ", shown.out, re.MULTILINE)) == 2
        )
    assert re.search(r"\(made-up sample[^)]*\) It fits every call", shown.words)
    for words in (
        "cache share: input that repeats the previous request's start",
        "answerable asked: the same, once put as the next user message",
        "Fewer tokens can cost more",
        "cannot tell whether the agent would finish its task",
        "Counter: the estimator",
    ):
        assert words in shown.words


@pytest.mark.parametrize("policy", ["Oldest_First", "tests.lab.compare.test_compare:earliest"])
@pytest.mark.parametrize("window", [2_000, 2_345])
def test_it_ends_in_settings_that_the_library_accepts(command, saved, policy, window):
    shown = command("compare", saved, "--policy", policy, "--window", window, columns=40)
    *_, code, _, _, first, second = shown.out.splitlines()
    Path("copied.env").write_text(f"{first}\n{second}")
    for settings in (eval(code, {"ContextBudgetMiddleware": Settings}), Settings(env_file="copied.env")):
        assert (settings.policy, settings.window) == (policy.lower(), window)
    assert {Settings(window=spelt).window for spelt in re.findall(r"window (\d\S*)", shown.words)} == {window}
    assert "made-up" not in shown.words


def test_a_narrow_terminal_cuts_no_figure(command, saved):
    row = figures(command("compare", saved, *SMALL, "--json"))[0]
    shown = command("compare", saved, *SMALL, columns=40).out
    # The settings are left unwrapped, so that they can be pasted.
    assert max(map(len, shown.partition("To see whether")[0].splitlines())) <= 40
    assert f" {row['cost']:.2f}" in shown.partition("Recommended")[0]


def test_every_saved_form_gives_the_same_figures(command, saved):
    Path("lines.jsonl").write_text("\r\n".join(map(json.dumps, json.loads(saved.read_text()))), "utf-8-sig")
    Path("langchain.json").write_text(json.dumps(messages_to_dict(history(14))))
    first, *others = (
        figures(command("compare", file, *SMALL, "--json"))
        for file in (saved, "lines.jsonl", "langchain.json")
    )
    assert first[0]["compactions"]
    assert others == [first, first]


def test_a_capture_with_content_is_replayed_from_its_whole_history(command):
    agent = capturing("capture", reading_script(12), content=True, window=2_200)
    agent.run()
    shown = command("compare", "capture", "--window", "50k", "--policy", "excerpts", "--json")
    assert agent.events.of("compaction")
    assert json.loads(shown.out)["calls"] == 13
    assert figures(shown)[0]["tokens_sent"] > 1.2 * sum(agent.model.counts)


def test_a_capture_of_shapes_names_the_setting_that_it_lacks(command):
    capturing("capture").run()
    assert "CONTEXT_BUDGET_CAPTURE_CONTENT" in command("compare", "capture").err


def test_the_env_file_gives_the_window_and_the_prices(command, saved):
    Path(".env").write_text("CONTEXT_BUDGET_WINDOW=3k\nCONTEXT_BUDGET_INPUT_PRICE=2")
    row = figures(command("compare", saved, "--policy", "oldest_first", "--json"))[0]
    assert (row["window"], row["money"]) == (3_000, pytest.approx(2 * row["tokens_sent"] / 1e6))


def test_a_policy_in_the_current_folder_is_found_by_a_flag_but_not_by_the_env_file(command, saved):
    Path("policy_in_this_folder.py").write_text("def nothing(compaction):\n    return []\n")
    Path(".env").write_text("CONTEXT_BUDGET_POLICY=policy_in_this_folder:nothing")
    assert "cannot be imported" in command("compare", saved).err
    Path(".env").unlink()
    shown = command("compare", saved, "--policy", "policy_in_this_folder:nothing", "--json")
    assert figures(shown)[0]["policy"] == "nothing"


def test_the_page_is_written_beside_clean_json(command, saved):
    shown = command("compare", saved, *SMALL, "--json", "--html", "page.html")
    assert figures(shown)
    assert "Recommended: oldest_first at window 2k" in Path("page.html").read_text(encoding="utf-8")


def test_a_terminal_gets_a_progress_bar_on_standard_error(command, saved, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = command("compare", saved, *SMALL, "--json")
    assert "Replaying" in shown.err
    assert figures(shown)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.json"], "missing.json does not exist"),
        (["cut.json"], "cut.json, line 2"),
        (["unanswered.json"], "no model call to replay"),
        (["--window", "10%"], "'10%' is not a window"),
        (["--policy", "newest"], "'newest' is not a policy"),
        (["--html", "missing/page.html"], "cannot be written"),
        (["--base-url", "localhost", "--model", "small"], "not an HTTP address"),
    ],
)
def test_bad_input_gives_a_message(command, arguments, cause):
    Path("cut.json").write_text('[\n{"role": "user", "cont')
    Path("unanswered.json").write_text('[{"role": "user", "content": "Hello?"}]')
    refused = command("compare", *arguments)
    assert (refused.code, refused.out) == (2, "")
    assert cause in refused.err


@pytest.mark.parametrize("typed", ["", "\n", "n\n"])
def test_the_check_sends_nothing_until_it_is_confirmed(command, saved, serve, typed):
    server = serve(completions(ScriptedModel()))
    refused = command("compare", saved, *SMALL, *at(server), typed=typed)
    assert refused.code == 2
    assert "input tokens" in refused.err
    assert "Nothing was sent" in refused.err
    assert not any(request.body for request in server.received)


def test_the_check_keeps_to_its_statement_and_tells_policies_apart(command, saved, serve):
    Path("policy_of_the_check.py").write_text("def earliest(compaction):\n    return compaction.old\n")
    # It acts on the first page, for as long as it can see it.
    model = ScriptedModel(script=lambda seen: call("read", first=any("Page 0\n" in m.text for m in seen)))
    own = ("--policy", "policy_of_the_check:earliest", "--window", "3k", "--policy", "oldest_first")
    shown = command("compare", saved, *own, *at(serve(completions(model))), "--samples", 4, "--json", "-y")
    stated = re.search(r"makes (\d+) calls .* about ([\d,]+) input tokens", shown.err)
    assert int(stated[1]) == len(model.requests) == 16
    assert 0.6 < sum(model.counts) / int(stated[2].replace(",", "")) < 1.3
    found = {one["policy"]: one for one in json.loads(shown.out)["agreement"]}
    assert {name: one["same_action"] for name, one in found.items()} == {
        "earliest": 4,
        "oldest_first": 0,
        "untrimmed": 4,
    }
    assert (found["oldest_first"]["same_tool"], found["oldest_first"]["interval"]) == (4, [0, 0.4899])


def test_a_late_failure_keeps_what_was_answered(command, saved, serve):
    respond = completions(model := ScriptedModel())[PATH]
    server = serve({PATH: lambda request: respond(request) if len(model.requests) < 7 else Answer(403, {})})
    shown = command("compare", saved, *SMALL, *at(server), "--samples", 5, typed="y\n")
    assert "oldest_first 2k 2/2 34%-100%" in shown.words
    assert "3 sampled calls had to be left out. The server answered HTTP 403" in shown.words


def test_a_server_that_never_answers_is_given_up_on(command, saved, serve):
    refused = command("compare", saved, *SMALL, *at(server := serve({})), "--yes")
    assert "No sampled call was answered. The server answered HTTP 404" in refused.err
    assert len(server.bodies(PATH)) == 3


def test_the_check_needs_histories_that_the_model_can_take_whole(command, saved, serve):
    server = serve({"/props": {"default_generation_settings": {"n_ctx": 2_000}}})
    assert "Give a smaller --window" in command("compare", saved, *SMALL, *at(server), "--yes").err


def test_summarize_is_announced_and_written_by_the_server(command, saved, serve):
    model = ScriptedModel(script=lambda _: "Some pages were read.")
    options = ("--policy", "summarize", "--window", "2k", "--samples", 0, "--json", "--yes")
    shown = command("compare", saved, *options, *at(serve(completions(model))))
    row = figures(shown)[0]
    assert "summarize calls the model at each compaction" in shown.err
    assert (row["compactions"], row["fallbacks"]) == (len(model.requests), 0)
    assert model.requests
