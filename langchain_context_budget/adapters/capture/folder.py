"""Where a capture keeps things, and how they are written so that a crash or another process does no harm."""

import json
import mmap
import os
import secrets
from pathlib import Path
from tempfile import NamedTemporaryFile

from filelock import FileLock

from langchain_context_budget.adapters.capture.record import Record

SESSION_SUFFIX = ".capture.jsonl"
_LOCK_SECONDS = 10


class Folder:
    """A capture directory: its session files, stored content, locks and salt."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.salt_file = root / ".salt"

    def session_file(self, name: str) -> Path:
        return self.root / f"{name}{SESSION_SUFFIX}"

    def content_file(self, digest: str) -> Path:
        return self.root / "content" / digest

    def lock(self, name: str) -> FileLock:
        """Sessions share 256 locks, so that few wait for each other and lock files do not pile up."""
        return FileLock(self.root / ".locks" / name[:2], timeout=_LOCK_SECONDS, mode=0o600)

    def prepare(self) -> bytes:
        """Creates the folder if it is not there, and returns its salt."""
        if not self.salt_file.exists():
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            with self.lock("salt"):
                if not self.salt_file.exists():
                    _write_whole(self.salt_file, secrets.token_hex(16).encode())
        return self.salt()

    def salt(self) -> bytes:
        return self.salt_file.read_bytes().strip()[:64]

    def store(self, digest: str, data: bytes) -> None:
        file = self.content_file(digest)
        if not file.exists():
            file.parent.mkdir(0o700, exist_ok=True)
            _write_whole(file, data)


def last_answered(file: Path) -> Record | None:
    """Reads from the end, so that a long session costs no more than a short one."""
    if not file.exists() or not file.stat().st_size:
        return None
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = len(data)
        while end > 0:
            start = data.rfind(b"\n", 0, end)
            try:
                record = Record.model_validate(json.loads(data[start + 1 : end]))
                if not record.failed:
                    return record
            except ValueError:
                pass
            end = start
    return None


def append(file: Path, record: Record) -> None:
    fields = {**record.model_dump(), "time": record.time.isoformat()}
    line = json.dumps(fields, separators=(",", ":"), default=str).encode() + b"\n"
    with open(file, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        if size := stream.seek(0, os.SEEK_END):
            stream.seek(size - 1)
            # If a crash cut the last record off, start a new line so that this record stays readable.
            line = line if stream.read(1) == b"\n" else b"\n" + line
        stream.write(line)


def _write_whole(file: Path, data: bytes) -> None:
    """A temporary file is the owner's alone, and the rename shows readers all of it or nothing."""
    with NamedTemporaryFile(dir=file.parent, prefix=".", delete=False) as stream:
        temporary = Path(stream.name)
    try:
        temporary.write_bytes(data)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
