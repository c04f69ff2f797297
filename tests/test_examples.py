import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.dev_server import dev_server

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = [path for path in FOLDER.glob("*.py") if path.stem != "stand_ins"]


@pytest.mark.parametrize("path", sorted(EXAMPLES), ids=lambda path: path.stem)
@pytest.mark.slow
def test_an_example_runs_with_no_key(path, tmp_path):
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert done.stdout and "fallback=" not in done.stdout


@pytest.mark.server
def test_the_production_example_under_langgraph_dev(tmp_path):
    folder = shutil.copytree(FOLDER / "production", tmp_path / "app", ignore=shutil.ignore_patterns(".*"))
    with dev_server(folder) as url:
        command = [sys.executable, FOLDER / "production" / "client.py", url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    acme, trial, context, with_message, button, runaway, scraped = re.split(r"\n(?=\S)", done.stdout.strip())

    def gauge(section):
        return [(int(total), int(budget)) for total, budget in re.findall(r"(\d+) / (\d+)", section)]

    assert [budget for _, budget in gauge(acme)] == [14_400] * 9 and "compacted" not in acme
    assert [budget for _, budget in gauge(trial)] == [2_160] * 9 and "compacted (window)" in trial
    for live, line in zip((acme, trial), context.splitlines()[1:], strict=True):
        assert "{:,} / {:,}  compactions={}".format(*gauge(live)[-1], live.count("compacted")) in line

    for section in (with_message, button):
        [(before, after)] = re.findall(r"compacted \(requested\): (\d+) -> (\d+)", section)
        assert gauge(section)[0][0] == int(after) < 0.7 * int(before)

    assert runaway.index("max_run_tokens: nearly spent") < runaway.index("max_run_tokens: stopped")
    assert runaway.endswith("the spending limit was reached.")

    def metric(name):
        return [float(value) for value in re.findall(rf'{name}_total{{tenant="\w+"}} (\S+)', scraped)]

    # Each tenant's own calls: those of acme, then those of the trial.
    shown = [acme + with_message + button, trial + runaway]
    assert metric("compactions") == [text.count("compacted") for text in shown]
    assert metric("spend_limits") == [0, 2]
    before_runaway = int(re.findall(r"billed=([\d,]+)", context)[1].replace(",", ""))
    assert 16_000 < metric("input_tokens")[1] - before_runaway < 21_000
    for text, tokens, cost in zip(shown, metric("input_tokens"), metric("cost"), strict=True):
        # Calls for notes are billed too, and have no line on the gauge.
        assert 0.95 < tokens / sum(total for total, _ in gauge(text)) < 1.5
        assert 3 * tokens / 1e6 < cost < 4 * tokens / 1e6
