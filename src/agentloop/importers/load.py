"""Opening a source as a log: one stream of events, whatever its format."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from agentloop.errors import AgentloopError
from agentloop.importers.files.packing import MAX_DEPTH, gunzipped
from agentloop.importers.sources import Source, find_sources
from agentloop.trace.events import OUR_FORMAT, Event, RunStart
from agentloop.trace.jsontext import loads
from agentloop.trace.reader import Problem, Report, TraceReader, is_header, lines_of

_HEADER_START = b'{"type":"trace",'
_MAX_PROBLEMS = 100_000
_CUT_OFF = Problem(None, "the gzip file is cut off; all before that was read")
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class NotATrace(AgentloopError):  # noqa: N818
    """A file of no format that we read, as opposed to a log that is damaged."""


@dataclass
class Log:
    """A file of runs, which are numbered from 0, as are the messages of each."""

    source: str
    format: str = OUR_FORMAT
    events: Iterator[Event] = field(default_factory=lambda: iter(()))
    problems: list[Problem] = field(default_factory=list)
    """What was passed over. It fills as the events are consumed."""
    path: Path | None = None
    """Set for a trace of ours that lies on disk as it was written, so `TraceFile` can open it."""

    def report(self, problem: Problem) -> None:
        self.problems.append(problem)
        if len(self.problems) > _MAX_PROBLEMS:
            raise AgentloopError(
                f"more than {_MAX_PROBLEMS:,} entries cannot be read, from {self.problems[0]}"
            )


@contextmanager
def open_log(source: Source) -> Iterator[Log]:
    """Raises `NotATrace` for a stray file, and `AgentloopError` for a log that cannot be read."""
    with _naming(source.name):
        packed = source.open()
    with packed:
        log = Log(source.name)
        with _naming(source.name):
            file = gunzipped(packed, partial(log.report, _CUT_OFF))
            if _opens_with_header(file):
                events = TraceReader(log.report).read(lines_of(file))
                log.path = source.path if file is packed else None
            else:
                log.format, events = _imported(file, log.report)
        log.events = _named(events, source.name)
        try:
            yield log
        except RecursionError:  # within what the parser takes, but not what its reader does
            raise AgentloopError(f"{source.name}: {TOO_DEEP}") from None


def _opens_with_header(file: io.BufferedReader) -> bool:
    line, newline, _ = file.peek().lstrip().partition(b"\n")
    try:
        return is_header(loads(line))
    except ValueError:  # a recorder may be killed even within its first line
        is_torn = bool(line) and not newline and b"}" not in line
        return is_torn and _HEADER_START.startswith(line[: len(_HEADER_START)])


def _imported(file: io.BufferedReader, report: Report) -> tuple[str, Iterator[Event]]:
    from agentloop.importers import base, detection  # none for a trace of ours

    found = detection.identify(file, report)
    if isinstance(found, str):
        raise NotATrace(f"not a trace: found {found}. {detection.supported()}")
    format, records = found
    return format.name, base.events_of(format, records, report)


def _named(events: Iterator[Event], name: str) -> Iterator[Event]:
    with _naming(name):
        yield from events


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Whatever goes wrong in reading a file is an error of ours that names it."""
    try:
        yield
    except AgentloopError as error:
        raise type(error)(f"{name}: {error}") from None
    except OSError as error:
        raise AgentloopError(f"{name}: {error.strerror or error}") from None
    except RecursionError:
        raise AgentloopError(f"{name}: {TOO_DEEP}") from None
    except MemoryError:
        raise AgentloopError(f"{name}: there is not enough memory to read it") from None


def events_at(path: str, warn: Callable[[str], None]) -> Iterator[Event]:
    """In a folder or an archive, each file's runs are numbered on from those before."""
    runs = 0
    for source in find_sources([path]):
        earlier = runs
        try:
            with open_log(source) as log:
                for event in log.events:
                    runs += type(event) is RunStart
                    event.run += earlier
                    yield event
        except NotATrace:
            if source.named:
                raise
            warn(f"{source.name}: not a trace, and left out")
        else:
            for problem in log.problems:
                warn(f"{source.name}: {problem}")
