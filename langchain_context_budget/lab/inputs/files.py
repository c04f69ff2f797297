"""Finds the input files, and tells what each is."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from langchain_context_budget.adapters.capture.folder import SESSION_SUFFIX
from langchain_context_budget.core.errors import InputError

MANIFEST_NAME = "manifest.json"
SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
FORMATS = (
    "These can be read: a capture, an event log, a LangGraph checkpointer (a SQLite file or a postgresql:// "
    "URL), a saved state or state history, LangSmith runs, Langfuse traces, OTLP JSON spans, messages of "
    "LangChain, OpenAI, Anthropic, Bedrock Converse, Gemini, Ollama or ShareGPT, and sessions of Claude "
    "Code, Cline, Codex, pi or SWE-agent."
)

Kind = Literal["capture", "event log", "manifest", "checkpointer", "conversation"]

_KEY = re.compile(r'"(\w{1,20})"\s*:')
_ADDRESS = re.compile(r"^[\w+:]{2,}:/|:.*@|password\s*=", re.IGNORECASE)
_SNIFFED_CHARACTERS = 16_384


class InputFile(NamedTuple):
    path: Path
    kind: Kind


def json_files(path: Path) -> list[Path]:
    """The file itself, or the JSON files anywhere under a folder, less the hidden ones."""
    if not path.exists():
        if _ADDRESS.search(str(path)):
            # It is not repeated, since it may hold a password.
            raise InputError(f"The address that was given is not one that this command reads. {FORMATS}")
        raise InputError(f"{path} does not exist. Name a file or a folder.")
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)
        # Claude Code keeps a note of this name beside each subagent's session.
        and not file.match("agent-*.meta.json")
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise InputError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the folder that does, or a file.")
    return found


def input_files(paths: Iterable[Path]) -> list[InputFile]:
    """Each file under these paths, once, with what it is."""
    files = {file.resolve(): file for path in paths for file in json_files(Path(path))}
    return [InputFile(file, kind_of(file)) for file in files.values()]


def kind_of(file: Path) -> Kind:
    if file.name.endswith(SESSION_SUFFIX):
        return "capture"
    if not file.is_file():
        # A pipe can be read only once.
        return "conversation"
    with opened(file, errors="replace") as stream:
        start = stream.read(_SNIFFED_CHARACTERS)
    if start.startswith("SQLite format 3\0"):
        return "checkpointer"
    # A quote inside a string is escaped, so what a conversation says cannot pass for these keys.
    keys = set(_KEY.findall(start))
    if "manifest_format" in keys or file.name == MANIFEST_NAME:
        return "manifest"
    if {"format", "previous", "trace_id", "history_length"} <= keys:
        return "capture"
    is_log = {"operation", "session_id", "trace_id", "step"} <= keys and "content" not in keys
    return "event log" if is_log else "conversation"


@contextmanager
def opened(file: Path, errors: str = "strict") -> Iterator[TextIO]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    with reading(file), opener(file, "rt", encoding="utf-8-sig", errors=errors) as stream:
        yield stream


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{file} is not a whole gzip file. Fetch it again, or drop the .gz.") from None
    except OSError as error:
        raise InputError(
            f"{file} cannot be read: {error.strerror}. Check its path and permissions."
        ) from None
