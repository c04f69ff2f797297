"""Runs every script in benchmarks/ at a tiny size, on data that is made here."""

import json
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The arguments, and a pattern for what the script prints.
TINY = {
    "accuracy": ("traces/gpt-4o", r"gpt-4o, 39 calls: ours \d\.\d\d / "),
    "accuracy_held_out": (
        "traces --family anthropic --locales locales",
        r"without anthropic: fitted on .*, gpt2, openai\nclaude-opus, 39 calls: ours \d",
    ),
    "compact_at": (
        "traces/gpt-4o/session.json --calls 30 --sweep 24k",
        r"30 calls, no cache +[\d,]+ +0\.\d+ +24k",
    ),
    "footprint": ("--tiny", r"context-budget --help: \d+ ms"),
    "scaling": ("--tiny", r"a lookup, median of \d+ .*\nOne large result\n  1 MB +\d"),
    "speed": (
        "--tiny --rounds 1 --against HEAD",
        r"CPU of a compaction in a window of 16,000( +[\d.]+){3}\n",
    ),
    "summary_cost": (
        "traces/gpt-4o --window 2000",
        r"summariser at the limit +[\d,]+ +[1-9](.*\n)+  default over",
    ),
    "tasks": (
        "--model scripted --tasks debug support",
        r"all +default +2/2 .*\n.* 2/2 .*\nall +no limit +2/2 ",
    ),
}
DOWNLOADS = {"accuracy_held_out"}
# These have no command line. minilm has a test of its own below, and the scripts import the rest.
MODULES = {"bill", "closed_loop", "minilm", "recordings", "scripted", "workload"}


def write_session(folder):
    rng, messages, tokens = random.Random(folder.name), [], 0
    words = ["the", "parcel", "left", "our", "depot", "on", "Monday", "and", "should", "arrive", "soon"]
    for _ in range(40):
        said, reply = (" ".join(rng.choices(words, k=rng.randrange(20, 60))) for _ in range(2))
        tokens += len(said.split()) + 4
        usage = {"prompt_tokens": tokens, "completion_tokens": len(reply.split())}
        messages += [
            {"role": "user", "content": said},
            {"role": "assistant", "content": reply, "usage": usage},
        ]
        tokens += len(reply.split()) + 4
    folder.mkdir(parents=True)
    (folder / "session.json").write_text(
        json.dumps({"model": folder.name, "tools": [], "messages": messages})
    )


def write_catalogue(folder):
    """A gettext catalogue of one sentence."""
    source, translation = b"key", b"This sentence stands in for a translation."
    header = struct.pack("<7I", 0x950412DE, 0, 1, 28, 36, 0, 44)
    tables = struct.pack("<4I", len(source), 44, len(translation), 45 + len(source))
    folder.mkdir(parents=True)
    (folder / "tiny.mo").write_bytes(header + tables + source + b"\0" + translation + b"\0")


@pytest.fixture
def data(tmp_path):
    for model in ("gpt-4o", "claude-opus"):
        write_session(tmp_path / "traces" / model)
    corpus = (ROOT / "scripts" / "prior_fit" / "corpus.py").read_text("utf-8")
    for language in {*" ".join(re.findall(r'LATIN = "(.+)"', corpus)).split()}:
        write_catalogue(tmp_path / "locales" / language / "LC_MESSAGES")
    return tmp_path


def run(script, arguments, folder):
    command = [sys.executable, ROOT / "benchmarks" / f"{script}.py", *arguments.split()]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, encoding="utf-8"
    )


def test_every_script_has_a_tiny_size():
    sources = {path.stem: path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py")}
    assert {name for name, source in sources.items() if "__main__" in source} == {*TINY}
    assert {*sources} - {*TINY} == MODULES


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", [pytest.param(name, marks=[pytest.mark.bench] * (name in DOWNLOADS)) for name in TINY]
)
def test_a_script_runs_at_its_tiny_size(script, data):
    arguments, printed = TINY[script]
    done = run(script, arguments, data)
    assert done.returncode == 0, done.stderr
    assert re.search(printed, done.stdout), done.stdout


@pytest.mark.slow
@pytest.mark.bench
def test_minilm_puts_a_question_nearest_to_its_answer():
    from benchmarks.minilm import embeddings

    question = embeddings.embed_query("Which pet does she have?")
    passages = embeddings.embed_documents(["Her dog is a beagle.", "The invoice is overdue."])
    dog, invoice = (sum(a * b for a, b in zip(question, passage, strict=True)) for passage in passages)
    assert dog > invoice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        ("summary_cost", "locales", "locales holds no .json file"),
        ("accuracy", "missing.json", "missing.json must be JSON with `messages`"),
        ("accuracy_held_out", "locales", "at least two model families"),
        ("speed", "--against no-such-revision", "git cannot export no-such-revision"),
        ("tasks", "--model scripted --policy no_such_policy", "no_such_policy"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(script, arguments, message, data):
    done = run(script, arguments, data)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
