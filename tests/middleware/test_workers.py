"""One thread, passed between processes that share nothing but PostgreSQL."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from itertools import pairwise

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.postgres import PostgresSaver

from tests.core.spend.team import delegating
from tests.middleware.worker import build
from tests.support.agents import config
from tests.support.completions import PATH, completions
from tests.support.conversations import calling, extends, read, shape
from tests.support.models import ScriptedModel

pytestmark = pytest.mark.postgres

TURNS, PAGES = 4, 24
CALLS = TURNS * (PAGES + 1)


def reader(messages):
    """Reads each page of a chapter, then answers. The reply depends on the request alone."""
    kind, number = re.match(r"(Page|Read chapter) (\d+)", messages[-1].text).groups()
    if kind != "Page":
        return calling(int(number) * PAGES)
    return calling(page) if (page := int(number) + 1) % PAGES else "Nothing is wrong."


class Job:
    """A thread, its model's server, and the workers that are started on it one after another."""

    def __init__(self, serve, entry_point, folder, kill_at=None):
        self.thread, self.entry_point, self.kill_at = str(uuid.uuid4()), entry_point, kill_at
        self.log, self.workers = folder / f"{self.thread}.jsonl", []
        self.model = ScriptedModel(script=reader, limit=3_800)
        self.writer = ScriptedModel(script=lambda _: "The pages so far are sound.", limit=3_800)
        self.calls = []
        self.server = serve({PATH: self.answer})

    def answer(self, request):
        if "[Automatic request" in json.dumps(request.body["messages"][-1]):
            return completions(self.writer)[PATH](request)
        self.calls.append(request.body)
        if len(self.calls) == self.kill_at:
            self.workers[-1].kill()
            return self.server.hang(request)
        return completions(self.model)[PATH](request)

    def work(self, *options):
        settings = {"WINDOW": "4000", "RESPONSE_BUFFER": "200", "LOG_FILE": str(self.log)}
        environment = {f"CONTEXT_BUDGET_{name}": value for name, value in settings.items()}
        environment["PYTHONHASHSEED"] = str(len(self.workers) + 1)
        command = [sys.executable, "-m", build.__module__, self.entry_point, self.server.url, self.thread]
        with subprocess.Popen([*command, *options], env=os.environ | environment) as worker:
            self.workers.append(worker)
            try:
                return worker.wait(timeout=240), len(self.model.requests)
            finally:
                worker.kill()

    def stored(self, saver):
        graph = build(self.entry_point, self.server.url, saver)
        return graph.get_state(config(self.thread)).values["messages"]

    def bills(self, key="session_input_tokens"):
        lines = map(json.loads, self.log.read_text().splitlines())
        return [(e["step"], e[key]) for e in lines if e.get("purpose") == "reply"]


@pytest.fixture
def saver(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        yield saver


@pytest.mark.parametrize("entry_point", ["middleware", "with_budget"])
def test_four_workers_one_killed_mid_call_send_what_one_process_does(
    serve, saver, entry_point, tmp_path, monkeypatch, pytestconfig
):
    monkeypatch.chdir(pytestconfig.rootpath)
    alone = Job(serve, entry_point, tmp_path)
    assert alone.work(f"--turns={TURNS}") == (0, CALLS)
    compacting = [n for n, pair in enumerate(pairwise(alone.model.requests), start=2) if not extends(*pair)]
    assert len(compacting) >= 5

    # The worst moment to die: the new plan exists nowhere but in the worker's memory.
    fatal = next(call for call in compacting if call > 60)
    shared = Job(serve, entry_point, tmp_path, kill_at=fatal)
    assert shared.work("--turns=1") == (0, PAGES + 1)
    status, calls = shared.work("--turns=2", "--steps=20")
    assert status == 0 and PAGES + 1 < calls < 2 * PAGES
    assert shared.work(f"--turns={TURNS}") == (-signal.SIGKILL, fatal - 1)
    assert shared.work(f"--turns={TURNS}") == (0, CALLS)

    assert shared.calls == [*alone.calls[:fatal], *alone.calls[fatal - 1 :]]
    assert "The pages so far are sound." in json.dumps(shared.calls[-1])
    assert not shared.model.refused
    stored = shared.stored(saver)
    assert shape(stored) == shape(alone.stored(saver))
    assert len(stored) == 2 * CALLS
    assert [m.content for m in stored if m.type == "tool"] == [read.func(n) for n in range(TURNS * PAGES)]
    assert shared.bills() == alone.bills()
    assert shared.bills()[-1] == (CALLS, sum(shared.model.counts) + sum(alone.writer.counts))
    assert shared.bills("thread_input_tokens") == shared.bills()


# The twentieth call follows the second turn's subagents, whose cost only their results then hold.
@pytest.mark.parametrize(("entry_point", "kill_at"), [("team", 20), ("with_budget team", None)])
def test_the_threads_whole_bill_is_held_across_workers(
    serve, saver, entry_point, kill_at, tmp_path, monkeypatch, pytestconfig
):
    def delegate(messages):
        return delegating([HumanMessage("Split 2 2")] if messages[-1].text.startswith("Read") else messages)

    monkeypatch.chdir(pytestconfig.rootpath)
    job = Job(serve, entry_point, tmp_path, kill_at)
    job.model.script = delegate
    assert job.work("--turns=1") == (0, 10)
    assert job.work("--turns=2") == ((-signal.SIGKILL, 19) if kill_at else (0, 20))
    assert job.work("--turns=3") == (0, 30)
    assert job.bills("thread_input_tokens")[-1] == (6, sum(job.model.counts))
    assert job.bills()[-1][1] < sum(job.model.counts) / 2
