"""Opening a log of any format as one stream of events."""

import gc
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from agentloop.errors import AgentloopError
from agentloop.importers.checks import ReadingCheck
from agentloop.importers.files.compression import MAX_DEPTH, decompressed
from agentloop.importers.files.turn_heuristics import USE_KNOWN_FORMAT, holds_requests, holds_turns
from agentloop.importers.renumbering import RunNumbering
from agentloop.importers.sources import Source, find_sources
from agentloop.trace.events import OUR_FORMAT, Event
from agentloop.trace.jsontext import loads
from agentloop.trace.reader import Problem, TraceReader, is_header, lines_of
from agentloop.trace.text import one_line

_HEADER_START = b'{"type":"trace",'
_MAX_PROBLEMS = 100_000
_MAX_CAUSES = 3
_CUT_OFF = Problem(None, "the compressed file is cut off: copy or download it again", unread=True)
_WHY_EMPTY = " Check that the agent ran, and that it writes its log to this file."
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels: remove that value"


class NotATrace(AgentloopError):  # noqa: N818
    """Raised for a file that is not a log, as opposed to a damaged or unsupported log."""


class NotUnderstoodError(AgentloopError):
    """Raised for a file that seems to hold replies or calls, in an unsupported format."""


@dataclass
class Log:
    """An opened log. Its runs, and the messages of each run, are numbered from 0.

    `problems`, `warnings`, `error` and `trusted` are complete only once `events` is consumed.
    """

    source: str
    format: str = OUR_FORMAT
    events: Iterator[Event] = field(default_factory=lambda: iter(()))
    problems: list[Problem] = field(default_factory=list)
    """What was skipped or could not be read. The list fills as the events are consumed."""
    path: Path | None = None
    """Set for an uncompressed, unmodified trace on disk, so that `TraceFile` can open it."""
    contiguous: bool = False
    """Whether all the events of a run come before the next run starts."""

    def __post_init__(self) -> None:
        self.check = ReadingCheck(self.report)

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if not problem.unread]

    @property
    def error(self) -> str | None:
        """The error message if some replies or calls were not read, or else None."""
        first: dict[str, Problem] = {}
        for problem in self.problems:
            if problem.unread:
                first.setdefault(problem.text, problem)
        unread = list(first.values())
        if not unread:
            return None
        causes = "; ".join(map(str, unread[:_MAX_CAUSES]))
        more = f"; and {len(unread) - _MAX_CAUSES:,} more" if unread[_MAX_CAUSES:] else ""
        return f"{self.source}: not all of its turns were read: {causes}{more}."

    def trusted(self, runs: Iterable[tuple[int, bool]]) -> set[int]:
        """Return the runs whose verdicts can be trusted, given (number, is runaway) pairs."""
        lost = [problem.line for problem in self.problems if problem.unread and problem.line]
        return self.check.trusted(runs, lost, is_cut_off=_CUT_OFF in self.problems)

    def report(self, problem: Problem) -> None:
        self.problems.append(problem)
        if len(self.problems) > _MAX_PROBLEMS:
            raise AgentloopError(
                f"more than {_MAX_PROBLEMS:,} entries cannot be read, from {self.problems[0]}"
            )


@contextmanager
def open_log(source: Source) -> Iterator[Log]:
    """Open a source. Raises `NotATrace` if it is not a log, and `AgentloopError` for a bad log."""
    with _named_errors(source.name):
        packed = source.open()
    with packed:
        log = Log(source.name)
        with _named_errors(source.name):
            file = decompressed(packed, partial(log.report, _CUT_OFF))
            if _opens_with_header(file):
                events = log.check.watch_trace(TraceReader(log.report).read(lines_of(file)))
                log.path = source.path if file is packed else None
            else:
                events = _import_events(file, log, source)
        log.events = _with_named_errors(events, source.name)
        try:
            yield log
        except RecursionError:  # shallow enough to parse, but too deep to process
            raise AgentloopError(f"{source.name}: {TOO_DEEP}") from None


def _opens_with_header(file: io.BufferedReader) -> bool:
    line, newline, _ = file.peek().lstrip().partition(b"\n")
    try:
        return is_header(loads(line.decode(errors="replace")))
    except ValueError:  # a recorder may be killed even within its first line
        is_torn = bool(line) and not newline and b"}" not in line
        return is_torn and _HEADER_START.startswith(line[: len(_HEADER_START)])


def _import_events(file: io.BufferedReader, log: Log, source: Source) -> Iterator[Event]:
    from agentloop.importers import detection  # no format is loaded for a trace of ours

    found = detection.identify(file, source.name, log.report)
    if isinstance(found, detection.UnknownFile):
        if _CUT_OFF in log.problems:
            raise AgentloopError(_CUT_OFF.text)
        if found.advice:
            what = f"it may be a log, and was not read: found {found.found}"
            raise NotUnderstoodError(f"{what}: {found.advice}.")
        is_empty = found is detection.EMPTY_FILE
        advice = _WHY_EMPTY if is_empty else f" {detection.supported_formats()}"
        raise NotATrace(f"not a trace: found {found.found}.{advice * source.named}")
    format, records = found
    log.format, log.contiguous = format.name, format.contiguous
    events = _validate_types(format.read(records, log.report), format.title)
    if log.format == OUR_FORMAT:
        return log.check.watch_trace(events)
    return _check_import(events, log, source)


def _validate_types(events: Iterator[Event], title: str) -> Iterator[Event]:
    """Yield the events, and raise if a field has the wrong type or is nested too deeply."""
    try:
        for event in events:
            fields = msgspec.structs.asdict(event)
            msgspec.convert(fields, type(event))
            level = [part for part in fields.values() if part and type(part) in (dict, list)]
            for _ in range(MAX_DEPTH):
                if not (level := gc.get_referents(*level)):  # the items of each list and object
                    break
            else:
                raise RecursionError
            yield event
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        what = f"{type(error).__name__}: {one_line(str(error), 120)}"
        raise AgentloopError(
            f"a field does not fit {title} ({what}): {USE_KNOWN_FORMAT}"
        ) from error


def _check_import(events: Iterator[Event], log: Log, source: Source) -> Iterator[Event]:
    """Yield the events, and then report runs that are empty, or a log that gave no turn."""
    yield from log.check.watch_import(events)
    empty = log.check.empty
    if not log.check.found_nothing:
        log.problems += (Problem(None, f"run {run} has no turn, and no verdict") for run in empty)
    elif not log.error and _seems_to_hold_turns(source):
        what = f"none of its replies could be read as {log.format}"
        left_out = "".join(f" ({problem})" for problem in log.warnings[:1])
        log.problems.insert(0, Problem(None, f"{what}{left_out}: {USE_KNOWN_FORMAT}", unread=True))
    elif empty:  # in a folder, prompts and unused sessions lie beside the logs
        what = "it holds no reply of a model: save the messages after the run"
        log.problems.append(Problem(None, what, unread=source.named))


def _seems_to_hold_turns(source: Source) -> bool:
    """Return whether a log seems to hold turns. It is read again, so no records need be kept."""
    from agentloop.importers.detection import UnknownFile, identify

    problems: list[Problem] = []
    with source.open() as packed:
        found = identify(decompressed(packed, lambda: None), source.name, problems.append)
        values = [] if isinstance(found, UnknownFile) else [record.value for record in found[1]]
    return holds_turns(values) or holds_requests(values) or bool(problems and not values)


def _with_named_errors(events: Iterator[Event], name: str) -> Iterator[Event]:
    with _named_errors(name):
        yield from events


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    """Convert any read error to an `AgentloopError` that starts with the file's name."""
    try:
        yield
    except AgentloopError as error:
        raise type(error)(f"{name}: {error}") from None
    except OSError as error:
        raise AgentloopError(f"{name}: {error.strerror or error}") from None
    except RecursionError:
        raise AgentloopError(f"{name}: {TOO_DEEP}") from None
    except MemoryError:
        raise AgentloopError(f"{name}: there is not enough memory to read it: split it") from None


def events_at(path: str, warn: Callable[[str], None]) -> Iterator[Event]:
    return events_in(find_sources([path]), warn)


def events_in(sources: Iterable[Source], warn: Callable[[str], None]) -> Iterator[Event]:
    """Yield the events of all the sources, numbering the runs consecutively across files."""
    numbering = RunNumbering()
    for source in sources:
        try:
            with open_log(source) as log:
                yield from numbering.next_log(log.events)
        except NotATrace:
            if source.named:
                raise
            warn(f"{source.name}: not a trace, and left out")
        else:
            for problem in log.warnings:
                warn(f"{source.name}: {problem}")
            if error := log.error:
                raise AgentloopError(error)
