import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "footprint.py"


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_a_turn_stays_small_in_the_delta_state_and_grows_in_the_default_one(database, request):
    variables = {name: value for name, value in os.environ.items() if name != "POSTGRES_URL"}
    if database == "postgres":
        variables["POSTGRES_URL"] = request.getfixturevalue("postgres_url")
    command = [sys.executable, SCRIPT, "long_thread", "--tiny"]
    done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    written = re.findall(rf"^{database}, .*: (\S+) kB", done.stdout, re.MULTILINE)
    early, late, default_early, default_late = map(float, written)
    assert late < 1.5 * early and default_late > max(1.5 * default_early, 5 * late)
