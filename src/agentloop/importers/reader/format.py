"""The `Format` type, and helpers to define one by documents or entries. See also `lists.py`."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from agentloop.importers.files.records import Record
from agentloop.importers.reader.numbering import number_runs
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import AnyShape, ShapeError, has_kind_field, parse
from agentloop.trace.events import Event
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

    return format_from_runs(name, title, _of_objects(detect), runs)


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

    return format_from_runs(name, title, _of_objects(detect), runs)._replace(among_text=among_text)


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
    """Define a format by a function that builds its runs, which are then numbered."""
    return Format(
        name,
        title,
        detect,
        lambda records, report: number_runs(runs(records, report), name, report),
        contiguous=True,
    )


def _of_objects(detect: Detect) -> Callable[[Any], object]:
    return lambda value: type(value) is dict and detect(value)
