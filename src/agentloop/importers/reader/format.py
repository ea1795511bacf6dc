"""The `Format` type, and helpers that define a format by its documents or its entries.

`lists.py` has the helper for lists of messages.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agentloop.importers.checks import INCOMPLETE
from agentloop.importers.files.records import Record
from agentloop.importers.reader.pairing import pair_results
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import AnyShape, ShapeError, has_kind_field, parse
from agentloop.importers.reader.written_actions import convert_written_actions
from agentloop.trace.events import Event, Message, Note, Parent
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Problem, Report

Read = Callable[[Iterable[Record], Report], Iterator[Event]]
Detect = Callable[[Json], object]


class Format(NamedTuple):
    """One kind of log. Its module defines it, and `registry.py` lists it."""

    name: str
    """The format's name in verdicts."""
    title: str
    """The format's name in messages to the user, such as `Codex rollouts`."""
    detect: Callable[[Any], object]
    """Given one of a file's first top-level values, returns whether the file has this format."""
    read: Read
    among_text: bool = False
    """Whether a program prints this format, so that a job's log may hold only a few such lines."""
    unpack: Callable[[io.BufferedReader, Report], Iterable[Record] | None] | None = None
    """For a file that is not JSON: returns its records, or None if it is of another format."""
    owns_zip: Callable[[list[str]], bool] | None = None
    """Whether a zip file with these members is one log, and not an archive of logs."""
    contiguous: bool = False
    """Whether all the events of a run come before the next run starts."""


def shape_problem(title: str, error: ShapeError, line: int | None) -> Problem:
    """Return the problem to report for a value that does not fit its format."""
    return Problem(line, f"an entry does not fit {title}: {error}", unread=True)


def document_format(
    name: str,
    title: str,
    detect: Detect,
    shape: type[AnyShape],
    read: Callable[[AnyShape], Iterable[RunBuilder]],
    split: Callable[[Json], Iterable[Any]] = lambda document: [document],
) -> Format:
    """Define a format in which one JSON object holds a whole run. A file may hold several.

    If an object holds many runs, `split` returns a value for each, to be parsed on its own.
    """

    def runs(records: Iterable[Record], report: Report) -> Iterator[RunBuilder]:
        for record in records:
            if type(record.value) is not dict or not detect(record.value):
                report(record.skipped())
                continue
            for value in split(record.value):
                try:
                    yield from list(read(parse(value, shape, record.inner_line)))
                except ShapeError as error:
                    unread = RunBuilder()
                    unread.problems.append(shape_problem(title, error, record.line))
                    yield unread

    return format_from_runs(name, title, _for_objects_only(detect), runs)


def entry_format(
    name: str,
    title: str,
    detect: Detect,
    shape: type[AnyShape],
    read: Callable[[Iterator[AnyShape]], Iterable[RunBuilder]],
    *,
    among_text: bool = False,
) -> Format:
    """Define a format with an entry on each line, or in one array. `read` is given all of them."""

    def runs(records: Iterable[Record], report: Report) -> Iterator[RunBuilder]:
        return read_entries(records, title, shape, read, report)

    format = format_from_runs(name, title, _for_objects_only(detect), runs)
    return format._replace(among_text=among_text)


def read_entries(
    records: Iterable[Record],
    title: str,
    shape: type[AnyShape],
    read: Callable[[Iterator[AnyShape]], Iterable[RunBuilder]],
    report: Report,
) -> Iterator[RunBuilder]:
    """Parse the records, and yield the non-empty runs. Parse errors attach to the next run."""
    problems: list[Problem] = []

    def entries() -> Iterator[AnyShape]:
        for record in records:
            try:
                yield parse(record.value, shape, record.line)
            except ShapeError as error:
                if has_kind_field(record.value, shape) or (skipped := record.skipped()).unread:
                    problems.append(shape_problem(title, error, record.line))
                else:  # the job's own JSON, among the program's entries
                    report(skipped)

    for run in read(entries()):
        if run.has_content or problems:
            run.problems += problems
            problems.clear()
            yield run


def format_from_runs(
    name: str,
    title: str,
    detect: Callable[[Any], object],
    runs: Callable[[Iterable[Record], Report], Iterable[RunBuilder]],
) -> Format:
    """Define a format by a function that builds its runs. A sub-agent comes after its caller."""

    def events(records: Iterable[Record], report: Report) -> Iterator[Event]:
        numbers: WeakKeyDictionary[RunBuilder, int] = WeakKeyDictionary()
        for number, run in enumerate(runs(records, report)):
            if run.caller and run.caller[0] in numbers:
                caller, turn = run.caller
                run.start.parent = Parent(run=numbers[caller], turn=turn)
                run.start.depth = caller.start.depth + 1
            run.start.origin, numbers[run] = name, number
            for problem in run.problems:
                report(problem)
            for event in _events_of(run):
                event.run = number
                yield event

    return Format(name, title, detect, events, contiguous=True)


def _events_of(run: RunBuilder) -> list[Event]:
    """Return a run's events, with each result in its call's turn, and the messages numbered."""
    run.start.line = run.events[0].line if run.events else run.line
    convert_written_actions(run.events)
    events: list[Event] = [run.start, *pair_results(run.events)]
    if any(problem.unread for problem in run.problems):
        events.append(Note(text=INCOMPLETE))
    for index, message in enumerate(each for each in events if type(each) is Message):
        message.index = index
    return [*events, run.end] if run.end else events


def _for_objects_only(detect: Detect) -> Callable[[Any], object]:
    return lambda value: type(value) is dict and detect(value)
