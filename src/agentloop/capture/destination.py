"""Chooses a recording's trace files, and appends to them. A write error never fails a run."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import escape
from itertools import count
from pathlib import Path
from threading import RLock

from agentloop.capture.alerts import log_warning
from agentloop.errors import AgentloopError
from agentloop.trace.events import Event, RunStart
from agentloop.trace.permissions import create_file, create_folder
from agentloop.trace.writer import INCOMPLETE_HEADER, LIVE_HEADER, line_of

FOLDER = Path("traces")
LARGE = 32 * 2**20
"""In a folder, new runs go to a new file once the current one has this many bytes."""
_MOST_OPEN = 16
"""How many trace files a process keeps open. A service may wrap a client for each request."""

_lock = RLock()
_descriptors: dict["LiveTrace", int] = {}
"""The open files' descriptors, with the most recently written last."""


class LiveTrace:
    """A new trace at the first of `paths` that is free. Any thread may write to it.

    A file that cannot be made is an error if `required`. Any other fault is a single warning.
    With no `paths`, it writes nothing.
    """

    def __init__(self, paths: Iterable[Path] | None, *, required: bool) -> None:
        self.incomplete = False
        """True if a write error has kept events out of the file."""
        self.size = self.runs = 0
        self._lines, self._process = 0, os.getpid()
        self.path, self._has_file = Path(), paths is not None
        if paths is None:
            return
        try:
            with _lock:
                self._create(paths)
                self._append(LIVE_HEADER)
        except OSError as error:
            self.close()
            problem = f"cannot write the trace {self.path}: {error.strerror}."
            if required:
                raise AgentloopError(f"{problem} Choose another place for it.") from None
            self.incomplete = True
            log_warning(f"{problem} The run goes on unrecorded.")

    def start_run(self, start: RunStart) -> None:
        """Write a run's first line, and give it the run's number in this file."""
        with _lock:
            start.run = self.runs
            self.runs += 1
            start.line = self.write(start, start.run)

    def write(self, event: Event, run: int) -> int | None:
        """Append an event of that run. Return its line number, or None if it was not written."""
        line = line_of(event, run)
        with _lock:
            if self.incomplete or not self._has_file or self._process != os.getpid():
                return None
            try:
                self._append(line)
            except OSError as error:
                self._give_up(error)
                return None
            return self._lines

    def close(self) -> None:
        """Close the file until the next write, if there is one."""
        with _lock, suppress(KeyError, OSError):
            os.close(_descriptors.pop(self))

    def delete(self) -> None:
        if self._has_file:
            self.path.unlink(missing_ok=True)

    def _create(self, paths: Iterable[Path]) -> None:
        for self.path in paths:
            with suppress(FileExistsError):
                _descriptors[self] = create_file(self.path)
                self._absolute_path = self.path.absolute()
                return
        raise AgentloopError(
            f"{self.path} exists, and a recording never overwrites. Choose another name."
        )

    def _append(self, line: bytes) -> None:
        if (descriptor := _descriptors.pop(self, None)) is None:
            descriptor = os.open(self._absolute_path, os.O_WRONLY | os.O_APPEND)
        _descriptors[self] = descriptor
        if len(_descriptors) > _MOST_OPEN:
            next(iter(_descriptors)).close()
        self.size += len(line)
        while line:
            line = line[os.write(descriptor, line) :]
        self._lines += 1

    def _give_up(self, error: OSError) -> None:
        """Mark the trace incomplete and stop writing: a line after a partial one is corrupt too."""
        self.incomplete = True
        self.close()
        with suppress(OSError), self._absolute_path.open("r+b", buffering=0) as file:
            file.write(INCOMPLETE_HEADER)  # in place, which a full disk still allows
        log_warning(
            f"cannot write to {self.path}: {error.strerror}. It keeps its first "
            f"{self._lines} lines, and the run goes on unrecorded."
        )


def _reset_after_fork() -> None:
    global _lock
    _lock = RLock()
    for file in list(_descriptors):
        file.close()


os.register_at_fork(after_in_child=_reset_after_fork)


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
        folder, self._name = folder_of(path), name or ""
        if path is None and name is None:
            paths = None
        elif path is None or folder:
            paths = self._paths_in(folder or FOLDER)
        else:
            paths = _worker_paths(path) if is_worker else iter([path])
        self._absolute_folder = folder and folder.absolute()
        self.files = [LiveTrace(paths, required=required)]

    @property
    def incomplete(self) -> bool:
        """True if a write error has kept events out of any file."""
        return any(file.incomplete for file in self.files)

    def is_usable(self) -> bool:
        """Return whether the current file still exists and has had no write error."""
        return not self.files[-1].incomplete and self.files[-1].path.exists()

    def file_for_new_run(self) -> LiveTrace:
        if self._absolute_folder and self.files[-1].size >= LARGE:
            self.files[-1].close()
            self.files.append(LiveTrace(self._paths_in(self._absolute_folder), required=False))
        return self.files[-1]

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
