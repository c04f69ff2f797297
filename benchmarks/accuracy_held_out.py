"""Scores the meter on each folder of sessions with that folder's model family left out of the prior.

    uv run python benchmarks/accuracy_held_out.py TRACES

TRACES holds folders of sessions. accuracy.py describes them, and says where ours are published. For each
family, the prior is refitted into a scratch copy of the package, without the family's text, counts or
tokenizers, and accuracy.py runs on that copy. The fit needs uv, and two tokenizers from Hugging Face.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import recordings
from scripts.prior_fit.sessions import family_of

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "langchain_context_budget"


def folders_by_family(traces):
    families = defaultdict(list)
    for folder in sorted(traces.glob("*/")):
        if path := next(folder.glob("*.json"), None):
            session, _ = recordings.read(path)
            if "model" not in session:
                raise SystemExit(f"{path} needs a `model`, which tells its family.")
            families[family_of(session["model"])].append(folder)
    return families


def score_without(family, folders, fit_arguments):
    with tempfile.TemporaryDirectory() as scratch:
        [prior] = shutil.copytree(ROOT / PACKAGE, Path(scratch, PACKAGE)).rglob("prior.json")
        # Without a prior of its own the copy cannot run, so a refit that went elsewhere would not go unseen.
        prior.unlink()
        options = {"env": {**os.environ, "PYTHONPATH": os.pathsep.join([scratch, str(ROOT)])}, "check": True}
        fit = ["uv", "run", "--quiet", ROOT / "scripts" / "fit_prior.py", *fit_arguments]
        subprocess.run([*fit, "--without", family], stdout=subprocess.DEVNULL, **options)
        fitted_on = json.loads(prior.read_bytes())["fitted_on"]
        print(f"# without {family}: fitted on {', '.join(fitted_on)}", flush=True)
        subprocess.run([sys.executable, ROOT / "benchmarks" / "accuracy.py", *folders], **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--family", help="hold out only this one")
    parser.add_argument("--locales", default="/usr/share/locale", help="gettext catalogues, for the fit")
    args = parser.parse_args()
    families = folders_by_family(args.traces)
    if len(families) < 2:
        parser.error(f"{args.traces} must hold folders of sessions from at least two model families")
    if args.family and args.family not in families:
        parser.error(f"--family must be one of {', '.join(families)}")
    for family in [args.family] if args.family else families:
        score_without(family, families[family], [args.traces, "--locales", args.locales])
