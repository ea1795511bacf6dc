"""Chooses the trace files that a recording is written to."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from itertools import count
from pathlib import Path

from agentloop.capture.live_trace import LiveTrace
from agentloop.errors import AgentloopError
from agentloop.trace.permissions import create_folder

FOLDER = Path("traces")
LARGE = 32 * 2**20
"""In a folder, new runs go to a new file once the current one has this many bytes."""


class Destination:
    """A recording's files: one trace at `path`, or a series if it is a folder (None is `traces/`).

    A series is named by the time and `name`. If a worker finds `path` taken, it writes beside it.
    With neither a path nor a name, no file is written.
    """

    def __init__(
        self, path: Path | None, name: str | None, *, required: bool = True, is_worker: bool = False
    ) -> None:
        if path == Path("-"):
            raise AgentloopError("a recording goes to a file, and not to standard output.")
        self.folder, self._name = folder_of(path), name or ""
        if path is None and name is None:
            paths = None
        elif path is None or self.folder:
            paths = self._paths_in(self.folder or FOLDER)
        else:
            paths = _worker_paths(path) if is_worker else iter([path])
        self._absolute_folder = self.folder and self.folder.absolute()
        self.files = [LiveTrace(paths, required=required)]

    @property
    def incomplete(self) -> bool:
        """True if a write error has kept events out of any file."""
        return any(file.incomplete for file in self.files)

    def is_usable(self) -> bool:
        """Return whether the current file still exists and has had no write error."""
        return not self.files[-1].incomplete and self.files[-1].path.exists()

    def file_for_new_run(self) -> LiveTrace:
        if self._absolute_folder and (full := self.files[-1]).size >= LARGE:
            self.files.append(LiveTrace(self._paths_in(self._absolute_folder), required=False))
            self.close_if_done(full)
        return self.files[-1]

    def close_if_done(self, file: LiveTrace) -> None:
        if file is not self.files[-1] and not file.open_runs:
            file.close()

    def close(self) -> None:
        for file in self.files:
            file.close()

    def _paths_in(self, folder: Path) -> Iterator[Path]:
        words = re.findall(r"[^\W_]+", self._name.lower().replace("'", ""))
        slug = "-".join(words)[:40].strip("-") or "run"
        return _numbered_paths(folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{slug}.jsonl")


def output_path(given: str | os.PathLike[str] | None) -> Path | None:
    """Convert a user's path to a `Path`, creating it as a folder if it ends in a slash."""
    if given and os.fspath(given).endswith("/"):
        with suppress(OSError):  # creating the trace will say why
            create_folder(Path(given))
    return Path(given) if given else None


def folder_of(path: Path | None) -> Path | None:
    """Return the folder that a recording at `path` fills, or None if it is one file."""
    return FOLDER if path is None else path if path.is_dir() else None


def siblings_of(path: Path) -> list[Path]:
    """Return the traces that worker processes wrote beside this one."""
    return sorted(path.parent.glob(f"{escape(path.stem)}.pid[0-9]*{escape(path.suffix)}"))


def _worker_paths(path: Path) -> Iterator[Path]:
    yield path
    yield from _numbered_paths(path.with_name(f"{path.stem}.pid{os.getpid()}{path.suffix}"))


def _numbered_paths(path: Path) -> Iterator[Path]:
    yield path
    for number in count(2):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")
