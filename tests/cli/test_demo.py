import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.captures import HOSTILE_NAMES, call
from tests.support.completions import PATH, completions
from tests.support.conversations import assert_valid, text
from tests.support.models import ScriptedModel
from tests.support.wire.loopback import Answer

BAR = re.compile(r"^ *\d+ \[[█▒▓·]+\] +\d+% ([\d,]+) / ([\d,]+)", re.MULTILINE)
# As in a plain install, where neither can be imported.
PLAIN_INSTALL = "import sys; sys.modules.update(tiktoken=None, langchain_openai=None{}); "
MAIN = "from langchain_context_budget.cli.app import main; main()"


def bars(shown):
    return [[int(number.replace(",", "")) for number in found] for found in BAR.findall(shown.out)]


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for number in range(10):
        (folder / f"{number}.txt").write_text(f"Note {number} opens here.\n{text(260, number)}")
    return folder


def reader(messages):
    asked = messages[-1].type == "human" and re.match(r"Read (\S+)\. ", messages[-1].text)
    return call("read_file", path=asked[1]) if asked else "It is a note."


def at(server):
    return "--base-url", f"{server.url}/v1", "--model", "small"


def test_with_no_arguments_it_fills_compacts_and_totals_and_says_that_it_is_scripted(command):
    shown = command("demo")
    totals = [total for total, _ in bars(shown)]
    compactions = re.findall(r"compaction step=\d+ policy=summarize [\d,]+ -> [\d,]+ tokens", shown.out)
    assert (shown.code, shown.err) == (0, "")
    assert "token counts are scripted" in shown.words
    assert all(total <= budget == 3_600 for total, budget in bars(shown))
    assert len(compactions) == sum(later < earlier for earlier, later in pairwise(totals)) >= 2
    assert f"Session {len(totals)} model calls, {len(compactions)} compactions" in shown.words


def test_it_shows_the_notes_that_the_model_takes_from_the_files(command, notes):
    shown = command("demo", notes, "--window", "3k")
    taken = shown.words.count("the model takes notes")
    assert "about to leave: 0.txt: Note 0 opens here." in shown.words and "fallback" not in shown.words
    assert re.search(rf"compactions?, {taken} notes?, 1 recall", shown.words)
    assert "The first file, 0.txt, begins: Note 0 opens here." in shown.words


def test_the_answer_comes_from_a_real_file_by_way_of_recall(command, notes):
    shown = command("demo", notes, "--window", "2k", "--policy", "oldest_first")
    assert "recalled from the stored history" in shown.out
    assert "The first file, 0.txt, begins: Note 0 opens here." in shown.words


def test_without_recall_it_admits_what_it_lost(command, notes):
    Path(".env").write_text(
        "CONTEXT_BUDGET_RECALL=off\nCONTEXT_BUDGET_WINDOW=2k\nCONTEXT_BUDGET_INPUT_PRICE=3"
    )
    shown = command("demo", notes, "--policy", "oldest_first")
    assert "0.txt has left my context" in shown.words
    assert re.search(r"^Cost +0\.0\d+", shown.out, re.MULTILINE)


@pytest.mark.parametrize("columns", [40, 80])
def test_no_line_is_wider_than_the_terminal(command, notes, columns):
    assert max(map(len, command("demo", notes, columns=columns).out.splitlines())) <= columns


def test_names_and_contents_stay_text(command, tmp_path):
    (tmp_path / "[bold]a.txt").write_text(" ".join(HOSTILE_NAMES[1:]), encoding="utf-8")
    shown = command("demo", tmp_path)
    assert f"[bold]a.txt, begins: {HOSTILE_NAMES[1]} \\x1b[2J" in shown.words
    assert "\x1b" not in shown.out
    assert "nothing was compacted" in shown.words


def test_a_server_answers_within_the_window_that_it_serves(command, notes, serve):
    model = ScriptedModel(script=reader, limit=1_800)
    server = serve(completions(model) | {"/props": {"default_generation_settings": {"n_ctx": 2_000}}})
    shown = command("demo", notes, *at(server))
    assert "window of 2,000 tokens" in shown.words
    assert "scripted" not in shown.out
    assert "for the model" not in shown.out
    assert "compaction step=" in shown.out
    assert f"Tokens {sum(model.counts):,} in" in shown.words
    assert not model.refused


def test_a_model_that_calls_no_tool_is_read_to_and_the_output_says_so(command, notes, serve):
    model = ScriptedModel(script=lambda _: "No idea.")
    shown = command("demo", notes, "--window", "2k", *at(serve(completions(model))))
    assert "read_file 1.txt (called for the model)" in shown.out
    assert "compaction step=" in shown.out
    assert "Note 1 opens here." in model.requests[1][-1].text
    for request in model.requests:
        assert_valid(request)


def test_a_model_that_loops_is_stopped_and_reads_nothing_hidden_or_outside(command, notes, serve):
    for file in (notes / ".env", notes.parent / "outside.txt"):
        file.write_text("sk-secret")
    (notes / "0-link.txt").symlink_to(notes.parent / "outside.txt")
    paths = [".env", "../outside.txt", str(notes.parent / "outside.txt"), "0-link.txt"]
    model = ScriptedModel(script=lambda messages: call("read_file", path=paths[len(model.requests) % 4]))
    server = serve(completions(model))
    assert command("demo", notes, *at(server)).code == 0
    assert 4 < len(model.requests) < 30
    assert "sk-secret" not in str(server.bodies(PATH))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(401, {"error": {"message": "No."}}), "--api-key-env"),
        (Answer(400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}), "WINDOW"),
    ],
)
def test_a_server_that_refuses_gives_a_message(command, notes, serve, answer, cause):
    refused = command("demo", notes, *at(serve({PATH: answer})))
    assert refused.code == 2
    assert re.fullmatch(f"error: .*{cause}.*\n", refused.err)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "missing is not a folder"),
        (["."], "holds no visible UTF-8 text file"),
        (["--window", "100"], "raise CONTEXT_BUDGET_WINDOW"),
        (["--policy", "newest"], "use excerpts"),
        (["--model", "small"], "go together"),
    ],
)
def test_bad_input_gives_a_message(command, arguments, cause):
    refused = command("demo", *arguments)
    assert refused.code == 2
    assert cause in refused.err


def started(prelude, *arguments, folder, **environment):
    words = [sys.executable, "-c", prelude + MAIN, *arguments]
    done = subprocess.run(words, cwd=folder, env=os.environ | environment, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


@pytest.mark.slow
def test_it_runs_without_tiktoken_and_on_a_terminal_without_unicode(notes):
    shown = started(PLAIN_INSTALL.format(""), "demo", folder=notes, PYTHONIOENCODING="ascii", COLUMNS="80")
    assert re.search(rb"\[#+=+\++\.*\]", shown)


def test_help_starts_without_langgraph_or_langchain(notes):
    prelude = PLAIN_INSTALL.format(", langgraph=None, langchain=None, langchain_core=None")
    assert b"compare" in started(prelude, "--help", folder=notes)
