"""Parsing text into JSON values: JSON Lines, one array, or values that follow each other."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from agentloop.importers.files.compression import MAX_DEPTH, read_whole
from agentloop.importers.files.text import strip_log_prefix
from agentloop.importers.files.turn_heuristics import (
    USE_KNOWN_FORMAT,
    holds_turns,
    is_whole_run,
    text_holds_turns,
)
from agentloop.trace.jsontext import describe_json_error, loads
from agentloop.trace.reader import Problem, lines_of
from agentloop.trace.text import one_line

# A tuple that was saved as a list may have a few short names before its first object.
OPENS_AS_JSON = re.compile(rb'\s*(\[[\s\[\],]*("[\w:|.-]{1,200}"[\s\[\],]+){0,8})?\{\s*"')
CUT_OFF = "the JSON is cut off"
_START_OF_A_VALUE = re.compile(r"[^\s,]")


class Record(NamedTuple):
    """A top-level JSON value of a log."""

    value: Any
    line: int | None = None
    """The line on which the value starts."""
    inner_line: int | None = None
    """The line of the values nested in it. It is known only if the record takes one line."""

    def inside(self, values: Iterable[Any]) -> list["Record"]:
        """Wrap values that are nested in this record as records of their own."""
        return [Record(value, self.inner_line, self.inner_line) for value in values]

    def describe(self) -> str:
        """Describe the record by its keys, and never by its values, which may be secrets."""
        if isinstance(self.value, dict) and self.value:
            return f"an object with the keys {one_line(', '.join(map(str, self.value)))}"
        return "a value that is not an object"

    def skipped(self) -> Problem:
        """Return the problem to report for skipping this record: an error if it holds turns."""
        if holds_turns(self.value):
            what = f"{self.describe()} holds replies or calls in an unsupported format"
            return Problem(self.line, f"{what}: {USE_KNOWN_FORMAT}", unread=True)
        return Problem(self.line, f"skipped, since it holds no messages: {self.describe()}")


class Damage(NamedTuple):
    """Text that could not be parsed as JSON."""

    line: int
    reason: str
    valid_prefix: bytes
    """The text before the error."""
    unread: bool = False
    """Whether it held turns, or may have."""

    def describe(self) -> str:
        return f"text that is not JSON (line {self.line}: {self.reason})"

    def salvage(self) -> list[Any]:
        """Parse as much as is valid, to tell a damaged log from an unrelated file."""
        from pydantic_core import from_json

        try:
            value = from_json(self.valid_prefix, allow_partial="trailing-strings")
        except ValueError:
            return []
        return value if isinstance(value, list) else [value]


def records_in(file: io.BufferedReader) -> Iterator[Record | Damage]:
    """Yield a file's top-level values, or the items of its only array. JSON Lines are streamed."""
    opens_as_json = OPENS_AS_JSON.match(file.peek())
    lines = enumerate(lines_of(file), 1)
    number, text = next(((number, text) for number, text in lines if text.strip()), (1, b""))
    first = _parse_entry(text, number)
    if isinstance(first, Damage) and opens_as_json:
        return iter(_parse_multiline(text + read_whole(file), number))
    rest = _parse_lines(lines)
    second = list(islice(rest, 1))
    if not second and isinstance(first, Record) and isinstance(first.value, list):
        return iter(first.inside(first.value))
    return chain([first], second, rest)


def _parse_lines(lines: Iterable[tuple[int, bytes]]) -> Iterator[Record | Damage]:
    """Parse numbered lines as a value each, except that an indented value takes several."""
    start, pending = 0, bytearray()
    for number, text in lines:
        if pending and text[:1].isspace():
            pending += text
            continue
        is_closing = pending and text.startswith((b"}", b"]"))
        if pending:
            yield _parse_entry(bytes(pending + text if is_closing else pending), start)
        is_opening = text.startswith((b"{", b"[")) and text.rstrip().endswith((b"{", b"[", b","))
        start, pending = number, bytearray(text if is_opening else b"")
        if text.strip() and not (pending or is_closing):
            yield _parse_entry(text, number)
    if pending:
        yield _parse_entry(bytes(pending), start)


def _parse_multiline(data: bytes, line: int) -> Iterable[Record | Damage]:
    """Parse values in any layout. If some text is not JSON, find the values by indentation."""
    whole = _parse_entry(data, line)
    if isinstance(whole, Record) and not isinstance(whole.value, list):
        return [whole]
    with suppress(ValueError, RecursionError):
        text = data.decode(errors="surrogatepass")
        if isinstance(whole, Record):
            return _values_in(text, line, text.index("[") + 1, text.rindex("]"))
        return list(_values_in(text, line, 0, len(text)))
    pieces = list(_parse_lines(enumerate(io.BytesIO(data), line)))
    # Do not read the items of a broken array: a missing message would go unnoticed.
    is_broken_array = isinstance(pieces[0], Damage) and data.lstrip().startswith(b"[")
    values = (piece.value for piece in pieces if isinstance(piece, Record))
    has_values = any(value and isinstance(value, dict | list) for value in values)
    return pieces if has_values and not is_broken_array else [whole]


def _values_in(text: str, line: int, start: int, end: int) -> Iterator[Record]:
    """Yield the values that follow each other in a range of text, with their line numbers."""
    decoder, counted = json.JSONDecoder(), 0
    while found := _START_OF_A_VALUE.search(text, start, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        value, start = decoder.raw_decode(text, counted)
        yield Record(value, line, None if text.count("\n", counted, start) else line)


def _parse_entry(text: bytes, line: int) -> Record | Damage:
    entry = _parse_json(text.rstrip(), line)
    if isinstance(entry, Record):
        return entry
    plain = strip_log_prefix(text)
    if plain != text and isinstance(stripped := _parse_json(plain.rstrip(), line), Record):
        return stripped
    if entry.reason == CUT_OFF and not text.endswith(b"\n"):  # its writer was killed
        return entry._replace(unread=is_whole_run(text))
    return entry._replace(unread=text.startswith(b'{"') or text_holds_turns(text))


def _parse_json(text: bytes, line: int) -> Record | Damage:
    try:
        return Record(loads(text), line, None if b"\n" in text else line)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        if error.msg.startswith("Unterminated") or error.pos == len(error.doc):
            return Damage(line, CUT_OFF, text)
        reason = f"not valid JSON at column {error.colno} ({describe_json_error(error)})"
        return Damage(line, reason, error.doc[: error.pos].encode(errors="replace"))
    except UnicodeDecodeError as error:
        valid_prefix = text[: error.start]
        reason = f"byte {error.object[error.start]:#x} is not UTF-8 (save the file as UTF-8)"
        return Damage(line + valid_prefix.count(b"\n"), reason, valid_prefix)
    except ValueError as error:  # too deep, or an integer of thousands of digits
        return Damage(line, str(error), text[:MAX_DEPTH])
