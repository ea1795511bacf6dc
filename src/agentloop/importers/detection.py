"""Telling a log of another program from a stray file, with as little reading as will do."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from agentloop.errors import AgentloopError
from agentloop.importers.base import Format
from agentloop.importers.files.packing import in_memory
from agentloop.importers.files.records import OPENS_AS_JSON, Damage, Record, records_in
from agentloop.importers.registry import FORMATS
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import one_line

_SAMPLE = 200
"""How many values are looked at to tell the format."""
_TELLING_BYTES = 16 * 2**20
"""JSON that shows no sign of a log by here is read no further."""
_MAX_RECORDS = 2_000_000

_OBJECT_ON_A_LINE = re.compile(rb'^\{ ?"', re.MULTILINE)
_NEARLY_A_LOG = {
    rb"\xff\xfe|\xfe\xff": "UTF-16 text: save it as UTF-8",
    rb"\s*```": "a Markdown code fence: remove the lines of backticks",
    rb'\s*(//|/\*|#).*\n\s*[\[{]\s*[{"]': "a comment before the JSON: remove it",
}

Found = tuple[Format, Iterable[Record]] | str
"""The format and the records of a log, or else what the file is, in words."""


def identify(file: io.BufferedReader, report: Report) -> Found:
    if file.peek().startswith(BOM_UTF8):
        file.read(len(BOM_UTF8))
    head = file.peek()
    if OPENS_AS_JSON.match(head):
        return _json(io.BufferedReader(file, _TELLING_BYTES), report)
    flaw = next((words for start, words in _NEARLY_A_LOG.items() if re.match(start, head)), None)
    for format in () if flaw else FORMATS:
        if format.unpack and (records := format.unpack(file, report)) is not None:
            return format, records
    if b"\0" in head:
        return flaw or "binary data"
    start = one_line(head.decode(errors="replace"), 40)
    text = f"text that starts with {start!r}" if start else "an empty file"
    return (_OBJECT_ON_A_LINE.search(head) and _among_text(file, report)) or flaw or text


def supported() -> str:
    *titles, last = (format.title for format in FORMATS)
    return f"agentloop reads {', '.join(titles)} and {last}."


def _recognise(values: list[Any]) -> Format | None:
    return next((format for format in FORMATS if any(map(format.detect, values))), None)


def _json(file: io.BufferedReader, report: Report) -> Found:
    if len(start := file.peek()) == _TELLING_BYTES:
        sample = list(islice(records_in(in_memory(start)), _SAMPLE))
        if not (_recognise(_values(sample)) or _damaged_log(sample)):
            return f"JSON with no messages in its first {_TELLING_BYTES >> 20} MB"
    return _by_sample(records_in(file), report)


def _by_sample(entries: Iterator[Record | Damage], report: Report) -> Found:
    sample = list(islice(entries, _SAMPLE))
    if format := _recognise(_values(sample)):
        return format, _whole(chain(sample, entries), report)
    if error := _damaged_log(sample):
        raise error
    return sample[0].describe()


def _among_text(file: io.BufferedReader, report: Report) -> Found | None:
    """Lines of JSON after other lines: a program's output, but not prose with an example in it."""
    entries = records_in(file)
    sample = list(islice(entries, 10 * _SAMPLE))
    values = _values(sample)
    format = _recognise(values[:_SAMPLE])
    if format and (format.among_text or 2 * len(values) > len(sample)):
        return format, _whole(chain(sample, entries), report)
    return None


def _values(sample: list[Record | Damage]) -> list[object]:
    return [entry.value for entry in sample if isinstance(entry, Record)]


def _damaged_log(sample: list[Record | Damage]) -> AgentloopError | None:
    for entry in sample:
        if isinstance(entry, Damage) and (format := _recognise(entry.salvage()[:_SAMPLE])):
            return AgentloopError(
                f"line {entry.line}: {entry.reason}, so this {format.name} log cannot be read"
            )
    return None


def _whole(entries: Iterable[Record | Damage], report: Report) -> Iterator[Record]:
    for number, entry in enumerate(entries):
        if number == _MAX_RECORDS:
            raise AgentloopError(f"it has more entries than the limit of {_MAX_RECORDS:,}")
        if isinstance(entry, Record):
            yield entry
        else:
            report(Problem(entry.line, f"left out: {entry.reason}"))
