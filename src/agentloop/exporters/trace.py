"""Writing the runs of any log as a trace of ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from agentloop.errors import AgentloopError
from agentloop.importers.load import TOO_DEEP, events_at
from agentloop.trace.events import RunStart
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count
from agentloop.trace.writer import TraceWriter


def export_runs(path: str, run: int | None, file: BinaryIO, warn: Callable[[str], None]) -> None:
    """Write every run, or that one as run 0. Nothing is written unless there is such a run."""
    masker, writer, runs = Masker(), None, 0
    for event in events_at(path, warn):
        runs += type(event) is RunStart
        if run in (None, event.run):
            event.run -= run or 0
            writer = writer or TraceWriter(file)
            try:
                writer.write(masker.event(event))
            except RecursionError:
                raise AgentloopError(f"{path}: line {event.line}: {TOO_DEEP}") from None
    if not runs:
        raise AgentloopError(f"{path}: no run was found")
    if writer is None:
        raise AgentloopError(f"{path}: there is no run {run}; it has {count(runs, 'run')}, from 0")


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Never one that exists, and none is left behind by a failure."""
    try:
        file = path.open("xb")
    except FileExistsError:
        raise AgentloopError(f"{path} exists, and a trace is never overwritten") from None
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise
