"""Detecting a file's log format, reading as little of the file as possible.

A file that matches no format is described instead, with advice if it may still be a log.
"""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import in_memory, with_peek_size
from agentloop.importers.files.records import CUT_OFF, OPENS_AS_JSON, Damage, Record, records_in
from agentloop.importers.files.text import as_utf8, has_log_prefixes, strip_log_prefixes
from agentloop.importers.files.turn_heuristics import (
    PRINTED_OBJECT,
    SAVE_AS_JSON,
    USE_KNOWN_FORMAT,
    holds_printed_objects,
    holds_turns,
    text_holds_turns,
)
from agentloop.importers.messages import from_json_text
from agentloop.importers.reader.format import Format
from agentloop.importers.registry import FORMATS, SPAN_FORMATS
from agentloop.trace.jsontext import dumps
from agentloop.trace.reader import TORN, Problem, Report
from agentloop.trace.text import one_line

_SAMPLE = 200
"""How many values are sampled to detect the format."""
_FEWEST_VALUES, _SAMPLE_BYTES = 30, 2**19
"""The first `_FEWEST_VALUES` are always sampled, and later ones only up to `_SAMPLE_BYTES`."""
_SHORT_LIST = 5
"""A list this short, such as a message's parts, is sampled whole even if its items are alike."""
_KIND_KEYS = {"role", "type", "kind", "from", "source"}
"""The keys whose values say what an object is."""
_MAX_SEARCH_BYTES = 16 * 2**20
"""JSON that shows no sign of a log within this many bytes is read no further."""
_MAX_RECORDS = 2_000_000
_OBJECT_ON_A_LINE = re.compile(rb'^(\[?\{ ?|\{\r?\n[ \t]+)"', re.MULTILINE)
_REPAIR_ADVICE = "fix that, or have the program write the log straight to a file"
_NAMED_AS_A_LOG = re.compile(r"(^|[/!])(?!\._)[^/!]*\.(jsonl|ndjson|har|traj|eval)(\.\w{2,4})?$")
_ARCHIVE_MAGIC = re.compile(
    rb"(?s)7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar"
)
_PICKLE_OR_DATABASE = re.compile(rb"\x80[\x02-\x05]|SQLite format 3|PAR1")
_BEFORE_JSON = re.compile(rb'\s*```|(\s*(//|/\*|#).*\n)\s*[\[{]\s*[{"]')
_TABLE_HEADER = re.compile(rb'[\w."]+([,;\t][\w." ]+)+\r?\n')
# Source code has the same values, but indented, assigned, or followed by a comma.
_LINE_OF_DATA = re.compile(rb"""(?m)^(?![\s<#/*>]|E |[^\n{]* = )[^\n{(]{0,200}\{['"].*[\]}]\r?$""")
_INDENTED_JSON = re.compile(rb'(?m)^[\[{]\r?\n(?:[ \t]+["\[\]{}].*\n)+')
_TRANSCRIPTS = (
    (rb"Action(?: \d+)?: ", rb"Observation(?: \d+)?:"),
    (rb"(?i:user|human):", rb"(?i:assistant|ai):(?s:.*?^(?i:assistant|ai):){2}|\[Tool call\]"),
    (rb"TO LLM \d", rb"LLM RESPONSE \d"),
    (rb"[- ]*role: ['\"]?assistant", rb"[- ]*tool_call_id: "),
    (rb"\"?user\"?[,;\t]", rb"\"?assistant\"?[,;\t]"),
)
"""For each plain-text transcript style, the patterns that start two of its kinds of line."""
_PLACEHOLDER = re.compile(rb"(?m)^[\w ]*:? ?\{\{? ?\w+ ?\}")
_OPENS_A_TRANSCRIPT = re.compile(rb"\s*# aider chat started at|[^`\"]*> Entering new \w+ chain")
_CODE = re.compile(rb'```|"""|(?m:^(?:import|from|const|export) )')


class UnknownFile(NamedTuple):
    """A file that matches no format."""

    found: str
    """What the file is, in words."""
    advice: str = ""
    """How to make it readable. Only a file that may be a log has this, and it is never skipped."""


EMPTY_FILE = UnknownFile("an empty file")
Identified = tuple[Format, Iterable[Record]] | UnknownFile


def identify(file: io.BufferedReader, name: str, report: Report) -> Identified:
    """Return the format and the records of a log, or else a description of the file."""
    # A binary format comes before decoding, since its first bytes may look like UTF-16.
    if b"\0" in file.peek() and (found := _identify_non_json(file, report)):
        return found
    text = as_utf8(file)
    is_output = has_log_prefixes(text.peek())
    file = strip_log_prefixes(text, has_prefixes=is_output)
    head = file.peek()
    if OPENS_AS_JSON.match(head):
        return _identify_json(with_peek_size(_MAX_SEARCH_BYTES, file), name, report)
    found = _identify_non_json(file, report)
    if not found and b"\0" not in head and _OBJECT_ON_A_LINE.search(head):
        found = _identify_json_in_text(file, report, is_output=is_output)
    return found or _flag_if_named_as_log(_describe_file(head, is_output=is_output), name)


def supported_formats() -> str:
    *titles, last = (format.title for format in FORMATS)
    return f"agentloop reads {', '.join(titles)} and {last}."


def _identify_non_json(file: io.BufferedReader, report: Report) -> Identified | None:
    head = file.peek()
    for format in () if OPENS_AS_JSON.match(head) or _BEFORE_JSON.match(head) else FORMATS:
        if format.unpack and (records := format.unpack(file, report)) is not None:
            return format, records
    return None


def _detect_format(values: list[Any]) -> Format | None:
    sizes = accumulate(len(dumps(value)) for value in values[_FEWEST_VALUES:])
    looked_at = _drop_alike(values[: _FEWEST_VALUES + sum(size < _SAMPLE_BYTES for size in sizes)])
    return next((format for format in FORMATS if any(map(format.detect, looked_at))), None)


def _drop_alike(value: Any, depth: int = 6) -> Any:
    """Copy a value, dropping each list item that has the same structure as an earlier one.

    A log has many messages of a few kinds, and every format searches through what is left.
    """
    if type(value) is dict and depth:
        return value | {key: _drop_alike(value[key], depth - 1) for key in islice(value, _SAMPLE)}
    if type(value) is list and depth:
        kinds: dict[object, Any] = {}
        for place, item in enumerate(value[:_SAMPLE]):
            kinds.setdefault(_structure_key(item) if len(value) > _SHORT_LIST else place, item)
        return [_drop_alike(item, depth - 1) for item in kinds.values()]
    return value


def _structure_key(value: Any, depth: int = 9) -> object:
    """Return a key that is equal for values that differ only in their ids, numbers and prose."""
    if type(value) is list and depth:
        return frozenset([_structure_key(item, depth - 1) for item in value[:_SAMPLE]])
    if type(value) is not dict or not depth:
        return type(value)
    fields: list[object] = []
    depth = min(depth, 4) if "role" in value else depth  # a message's parts, but not their data
    for key, part in value.items():
        if type(part) is not str:
            fields.append((key, _structure_key(part, depth - 1) if part else part is None))
        elif part.startswith(("[{", "[\n", "[ ")):  # a list that was saved as JSON text
            fields.append((key, _structure_key(from_json_text(part), depth - 1)))
        else:
            fields.append((key, part) if key in _KIND_KEYS else key)
    return tuple(fields)


def _identify_json(file: io.BufferedReader, name: str, report: Report) -> Identified:
    if len(start := file.peek()) == _MAX_SEARCH_BYTES:
        sample = list(islice(records_in(in_memory(start)), _SAMPLE))
        if not (_detect_format(_parsed_values(sample)) or _damaged_log_error(sample)):
            unknown = _describe_json(sample)
            nothing = f"JSON with no messages in its first {_MAX_SEARCH_BYTES >> 20} MB"
            return unknown if unknown.advice else UnknownFile(nothing)
    entries = records_in(file)
    sample = list(islice(entries, _SAMPLE))
    if format := _detect_format(_parsed_values(sample)):
        return format, _valid_records(chain(sample, entries), report)
    if error := _damaged_log_error(sample):
        raise error
    unknown = _describe_json(sample)
    return _flag_if_named_as_log(unknown, name) if Damage in map(type, sample) else unknown


def _describe_json(sample: list[Record | Damage]) -> UnknownFile:
    values = [one.value if isinstance(one, Record) else one.salvage() for one in sample]
    texts = b"".join(one.valid_prefix for one in sample if isinstance(one, Damage) and one.unread)
    if holds_printed_objects(values):
        return UnknownFile("an SDK's objects saved as text, as by `default=str`", SAVE_AS_JSON)
    if text_holds_turns(texts, 2):
        return UnknownFile(sample[0].describe(), _REPAIR_ADVICE)
    return UnknownFile(sample[0].describe(), USE_KNOWN_FORMAT if holds_turns(values, 2) else "")


def _identify_json_in_text(
    file: io.BufferedReader, report: Report, *, is_output: bool
) -> Identified | None:
    """Detect JSON lines mixed into a program's output, but not an example in prose."""
    head = file.peek()
    is_prose = not is_output and b"```" in head[: head.find(b"{")]
    entries = records_in(file)
    sample = list(islice(entries, 10 * _SAMPLE))
    values = _parsed_values(sample)
    format = _detect_format(values[:_SAMPLE])
    # Spans may spread their turns over attributes, which `holds_turns` cannot see.
    are_spans = format in SPAN_FORMATS and format and sum(map(bool, map(format.detect, values))) > 2
    is_long = not is_prose and (are_spans or holds_turns(values, 3))
    if format and (format.among_text or 2 * len(values) > len(sample) or is_long):
        return format, _valid_records(chain(sample, entries), report)
    return _describe_json([one for one in sample if isinstance(one, Record)]) if is_long else None


def _parsed_values(sample: list[Record | Damage]) -> list[object]:
    return [entry.value for entry in sample if isinstance(entry, Record)]


def _damaged_log_error(sample: list[Record | Damage]) -> AgentloopError | None:
    for entry in sample:
        if isinstance(entry, Damage) and (format := _detect_format(entry.salvage()[:_SAMPLE])):
            what = f"line {entry.line}: {entry.reason}, so this {format.name} log cannot be read"
            return AgentloopError(f"{what}: {_REPAIR_ADVICE}")
    return None


def _valid_records(entries: Iterable[Record | Damage], report: Report) -> Iterator[Record]:
    for number, entry in enumerate(entries):
        if number == _MAX_RECORDS:
            raise AgentloopError(f"it has more than the limit of {number:,} entries: split it")
        if isinstance(entry, Record):
            yield entry
        elif entry.unread:
            report(Problem(entry.line, f"{entry.reason}: {_REPAIR_ADVICE}", unread=True))
        elif entry.reason == CUT_OFF and entry.valid_prefix.startswith(b"{"):
            report(Problem(entry.line, TORN))
        else:
            report(Problem(entry.line, f"left out: {entry.reason}"))


def _describe_file(head: bytes, *, is_output: bool) -> UnknownFile:
    """Describe a file by its first bytes. With `is_output`, no text counts as a mere example."""
    if _ARCHIVE_MAGIC.match(head):
        return UnknownFile("an unsupported kind of archive or compression", "unpack it first")
    if _PICKLE_OR_DATABASE.match(head) and b"assistant" in head:
        return UnknownFile("a pickle or a database, which is never loaded", SAVE_AS_JSON)
    if b"\0" in head or "\ufffd".encode() in head[:12] or _PICKLE_OR_DATABASE.match(head):
        return UnknownFile("binary data")
    text = head.decode(errors="replace").lstrip()
    is_printed = text.startswith(("[{'", "{'")) or PRINTED_OBJECT.match(text.removeprefix('["'))
    data = b"" if b"```" in head[: head.find(b"{")] else _json_like_lines(head)
    is_among_text = text_holds_turns(data, 3) and (is_output or 2 * len(data) > len(head))
    if (is_printed and text_holds_turns(head)) or (is_among_text and b"{'" in data[:300]):
        return UnknownFile("Python objects as `print` writes them, which is not JSON", SAVE_AS_JSON)
    if _BEFORE_JSON.match(head) and head.count(b"```") <= 2 and text_holds_turns(head, 2):
        return UnknownFile("JSON after a comment or a line of backticks", "remove those lines")
    if is_among_text:
        return UnknownFile("messages among other text", "save them as JSON in a file of their own")
    if _is_transcript(head):
        return UnknownFile("a conversation as text, YAML or a table", USE_KNOWN_FORMAT)
    opening = one_line(text, 40)
    return UnknownFile(f"text that starts with {opening!r}") if opening else EMPTY_FILE


def _flag_if_named_as_log(unknown: UnknownFile, name: str) -> UnknownFile:
    """Add advice if the file is named like a log: it may be an empty or overwritten one."""
    if unknown.advice or not _NAMED_AS_A_LOG.search(name):
        return unknown
    return unknown._replace(advice="check the step that writes it, or remove the file")


def _json_like_lines(head: bytes) -> bytes:
    return b"\n".join(_INDENTED_JSON.findall(head) or _LINE_OF_DATA.findall(head))


def _is_transcript(head: bytes) -> bool:
    """Return whether text is a transcript. Turns after code or with placeholders are examples."""
    if _OPENS_A_TRANSCRIPT.match(head) or (_TABLE_HEADER.match(head) and text_holds_turns(head, 2)):
        return True
    for starts in _TRANSCRIPTS:
        one, other = (re.search(rb"(?m)^" + start, head) for start in starts)
        if one and other and not (_CODE.search(head, 0, one.start()) or _PLACEHOLDER.search(head)):
            return True
    return False
