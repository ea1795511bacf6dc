"""Importing an agentloop trace that was reformatted, as by `jq .`, or has lost its header."""

from collections.abc import Iterable, Iterator
from typing import Any

from agentloop.importers.files.records import Record
from agentloop.importers.reader.format import Format
from agentloop.trace.events import OUR_FORMAT, Event
from agentloop.trace.fields import has, text_at
from agentloop.trace.jsontext import dumps
from agentloop.trace.reader import Report, TraceReader, is_header


def _read_trace(records: Iterable[Record], report: Report) -> Iterator[Event]:
    line = None
    reader = TraceReader(lambda problem: report(problem._replace(line=line)))
    for record in records:
        line = record.line
        for event in reader.read([dumps(record.value) + b"\n"]):
            event.line = line
            yield event


def _is_trace_line(value: Any) -> bool:
    kind = text_at(value, "type")
    return is_header(value) or (kind == "message" and has(value, "run", "index", "producer"))


TRACE = Format(OUR_FORMAT, "its own traces", _is_trace_line, _read_trace)
"""A trace, which is a log that agentloop recorded."""
