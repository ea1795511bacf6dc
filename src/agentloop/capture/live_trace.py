"""Appends events to a new trace file. A write error never makes the run fail."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import RLock

from agentloop.capture.logs import log_warning
from agentloop.errors import AgentloopError
from agentloop.trace.events import End, Event, RunStart
from agentloop.trace.permissions import create_file
from agentloop.trace.writer import INCOMPLETE_HEADER, LIVE_HEADER, line_of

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
        self.size = self.runs = self.open_runs = 0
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
            self.open_runs += 1
            start.line = self.write(start, start.run)

    def write(self, event: Event, run: int) -> int | None:
        """Append an event of that run. Return its line number, or None if it was not written."""
        line = line_of(event, run)
        with _lock:
            self.open_runs -= isinstance(event, End)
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
