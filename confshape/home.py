"""The folder that holds all state, and how files are written into it."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO

from confshape.errors import InputError, SweepError

_MAX_OPEN_DRAFTS = 32


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        return cls(Path(path or os.environ.get("CONFSHAPE_HOME") or ".confshape").expanduser().absolute())

    def create(self) -> None:
        try:
            if not self.path.is_dir():
                self.path.mkdir(parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(f"Cannot create the home folder {self.path}: {error.strerror}.") from None

    @property
    def sweeps(self) -> Path:
        return self.path / "sweeps"

    @property
    def downloads(self) -> Path:
        return self.path / "downloads"

    @property
    def inputs(self) -> Path:
        return self.path / "inputs"

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def slug(name: str) -> str:
    """As much of a name as is safe in a file name on every system."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "sweep"


@contextmanager
def atomic_file(path: str | Path) -> Iterator[BinaryIO]:
    """After a crash, `path` holds either all that was written or what it held before."""
    draft_path = _create_draft_path(path)
    try:
        with open(draft_path, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft_path, path)
    except BaseException:
        Path(draft_path).unlink(missing_ok=True)
        raise


def write_atomically(path: str | Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


@contextmanager
def stage_files(contents: Mapping[str, bytes]) -> Iterator[dict[str, str]]:
    """Write durable drafts of files, and yield each draft's path by the final path.

    The caller publishes a draft with `os.replace`; the others are removed. Flushing after all writes, rather
    than after each, halves the processor time for small files.
    """
    draft_paths = {path: _create_draft_path(path) for path in contents}
    try:
        for paths in batched(contents, _MAX_OPEN_DRAFTS):
            with ExitStack() as open_files:
                files = [open_files.enter_context(open(draft_paths[path], "wb")) for path in paths]
                for path, file in zip(paths, files, strict=True):
                    file.write(contents[path])
                    file.flush()
                for file in files:
                    os.fsync(file.fileno())
        yield draft_paths
    finally:
        for draft_path in draft_paths.values():
            with suppress(FileNotFoundError):
                os.unlink(draft_path)


def write_missing_files(contents: Mapping[str, bytes]) -> None:
    """Atomically write those of the content-addressed files in `contents`, by path, that do not exist."""
    missing = {path: content for path, content in contents.items() if not os.path.exists(path)}
    with stage_files(missing) as draft_paths:
        for path in missing:
            os.replace(draft_paths.pop(path), path)


def _create_draft_path(path: str | Path) -> str:
    # Sweeps write several files per trial, and pathlib would cost more than the system calls.
    directory = os.path.dirname(path) or "."
    if not os.path.isdir(directory):
        os.makedirs(directory, exist_ok=True)
    return f"{directory}/.{secrets.token_hex(16)}.tmp"


def check_file(path: Path, example: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / example}.")


def check_format(actual_version: object, max_version: int, path: str | Path) -> None:
    """Raise `SweepError` unless the file at `path` has a format version from 1 to `max_version`."""
    if actual_version not in range(1, max_version + 1):
        raise SweepError(
            f"{path} has format {actual_version}, and this confshape reads up to format {max_version}. "
            "Upgrade confshape."
        )
