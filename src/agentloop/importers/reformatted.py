"""A trace of ours that no longer has a line an event, as after `jq .`, or has lost its header."""

from collections.abc import Iterable, Iterator

from agentloop.importers.files.records import Record
from agentloop.trace.events import Event
from agentloop.trace.jsontext import dumps
from agentloop.trace.reader import Problem, Report, TraceReader


def read(records: Iterable[Record], report: Report) -> Iterator[Event]:
    line = None
    reader = TraceReader(lambda problem: report(Problem(line, problem.text)))
    for record in records:
        line = record.line
        for event in reader.read([dumps(record.value) + b"\n"]):
            event.line = line
            yield event
