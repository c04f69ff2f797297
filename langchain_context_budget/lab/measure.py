"""Sizes a repository in tokens."""

import os
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.estimator.calibration import Calibration, EstimatorInput
from langchain_context_budget.core.estimator.features import ZERO, message_vector, text_vector
from langchain_context_budget.lab.repo_files import NotTextError, repo_files, text_chunks


@dataclass(frozen=True, slots=True)
class PathSize:
    """A file, or a folder with everything under it."""

    path: str
    files: int
    characters: int
    tokens: int


@dataclass(frozen=True, slots=True)
class RepoSize:
    commit: str | None
    whole: PathSize
    margin: int
    folders: list[PathSize]
    files: list[PathSize]
    """Both largest first."""
    skipped: dict[str, int]

    def fits(self, budget: int) -> Literal["yes", "maybe", "no"]:
        if self.whole.tokens + self.margin <= budget:
            return "yes"
        return "maybe" if self.whole.tokens - self.margin <= budget else "no"


def measure_repo(path: Path, calibration: Calibration) -> RepoSize:
    """Counts the files' contents, without their names or any framing."""
    skipped: Counter[str] = Counter()
    files, everything = [], ZERO
    root, is_folder = os.path.realpath(path), os.path.isdir(path)  # noqa: PTH112 (it never raises)
    # The margin treats each file as a message, since the errors of many files partly cancel.
    one_file = message_vector("human", "")
    for file in repo_files(path, skipped):
        vector, characters = ZERO, 0
        try:
            for chunk in text_chunks(file):
                vector, characters = vector + text_vector(chunk), characters + len(chunk)
        except NotTextError as reason:
            if not is_folder:
                raise InputError(f"{path} is {reason}. Name a folder or a file of UTF-8 text.") from None
            skipped[str(reason)] += 1
            continue
        name = file.relative_to(root).as_posix() if is_folder else path.name
        files.append(PathSize(name, 1, characters, round(float(calibration.weights @ vector))))
        if characters:
            everything = everything + vector + one_file

    under = defaultdict(list)
    for part in files:
        for folder in PurePosixPath(part.path).parents[:-1]:
            under[f"{folder}/"].append(part)
    return RepoSize(
        commit=_commit(path if is_folder else path.parent),
        whole=_together(str(path), files),
        margin=calibration.predict(EstimatorInput(everything)).margin if everything.any() else 0,
        folders=_largest_first([_together(name, parts) for name, parts in under.items()]),
        files=_largest_first(files),
        skipped=dict(skipped.most_common()),
    )


def _together(path: str, parts: list[PathSize]) -> PathSize:
    return PathSize(
        path, len(parts), sum(part.characters for part in parts), sum(part.tokens for part in parts)
    )


def _largest_first(parts: list[PathSize]) -> list[PathSize]:
    return sorted(parts, key=lambda part: (-part.tokens, part.path))


def _commit(folder: Path) -> str | None:
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode().strip()
    except (OSError, subprocess.SubprocessError):
        return None
