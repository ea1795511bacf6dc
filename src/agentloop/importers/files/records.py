"""Text to JSON values, whether they stand a line each, in one array, or spread over lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from agentloop.importers.files.packing import MAX_DEPTH, read_whole
from agentloop.importers.files.signs import RESPELL, holds_turns, is_whole_run, turns_in_text
from agentloop.importers.files.text import strip_log_prefix
from agentloop.trace.jsontext import fault_in, loads
from agentloop.trace.reader import Problem, lines_of
from agentloop.trace.text import one_line

# A tuple that was saved as a list may have a few short names before its first object.
OPENS_AS_JSON = re.compile(rb'\s*(\[[\s\[\],]*("[\w:|.-]{1,200}"[\s\[\],]+){0,8})?\{\s*"')
CUT_OFF = "the JSON is cut off"
_BETWEEN_VALUES = re.compile(rb"(?<=\n)(?=[\[{])|(?<=\n\}\n)(?=\S)|(?<=\n\}\r\n)(?=\S)")
_START_OF_AN_ITEM = re.compile(r"[^\s,]")


class Record(NamedTuple):
    """A value at the top of a log."""

    value: Any
    line: int | None = None
    """Where it starts."""
    inner_line: int | None = None
    """Where each of its parts stands: known only if it takes one line."""

    def inside(self, values: Iterable[Any]) -> list["Record"]:
        """Its parts, as records of their own."""
        return [Record(value, self.inner_line, self.inner_line) for value in values]

    def describe(self) -> str:
        """Its shape, and none of its values, which may be secrets."""
        if isinstance(self.value, dict) and self.value:
            return f"an object with the keys {one_line(', '.join(map(str, self.value)))}"
        return "a value that is no object"

    def skipped(self) -> Problem:
        """Return the report that it was not read, which is an error if it holds turns."""
        if holds_turns(self.value):
            what = f"{self.describe()} holds replies or calls in an unsupported format"
            return Problem(self.line, f"{what}: {RESPELL}", unread=True)
        return Problem(self.line, f"skipped, since it holds no messages: {self.describe()}")


class Damage(NamedTuple):
    """Text that should have been a value."""

    line: int
    reason: str
    sound: bytes
    """The text up to the fault."""
    unread: bool = False
    """Whether it held turns, or may have."""

    def describe(self) -> str:
        return f"text that is not JSON (line {self.line}: {self.reason})"

    def salvage(self) -> list[Any]:
        """The values as far as they go, to tell a damaged log from a stray file."""
        from pydantic_core import from_json

        try:
            value = from_json(self.sound, allow_partial="trailing-strings")
        except ValueError:
            return []
        return value if isinstance(value, list) else [value]


def records_in(file: io.BufferedReader) -> Iterator[Record | Damage]:
    """A file that is one array gives its items. JSON Lines are streamed."""
    opens_as_json = OPENS_AS_JSON.match(file.peek())
    lines = ((line, number) for number, line in enumerate(lines_of(file), 1) if line.strip())
    text, number = next(lines, (b"", 1))
    first = _parse(text, number)
    if isinstance(first, Damage) and opens_as_json:
        return iter(_spread(text + read_whole(file), number))
    rest = (_parse(*line) for line in _with_indented(lines))
    second = list(islice(rest, 1))
    if not second and isinstance(first, Record) and isinstance(first.value, list):
        return iter(first.inside(first.value))
    return chain([first], second, rest)


def _with_indented(lines: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """An object that a program printed over several lines, among its other output, is one."""
    held: list[tuple[bytes, int]] = []
    for text, number in lines:
        if held and text.startswith((b" ", b"\t")):
            held.append((text, number))
        elif held and text.rstrip() == b"}":
            yield b"".join(line for line, _ in held) + text, held[0][1]
            held = []
        else:
            yield from held
            held = [(text, number)] if text.rstrip() == b"{" else []
            yield from () if held else [(text, number)]
    yield from held


def _spread(data: bytes, line: int) -> Iterable[Record | Damage]:
    """One value over several lines, or else many, each opened in column 1 as `jq .` does it."""
    whole = _parse(data, line)
    if isinstance(whole, Record):
        is_array = isinstance(whole.value, list)
        return _items(data.decode(errors="surrogatepass"), line) if is_array else [whole]
    pieces = []
    for piece in _BETWEEN_VALUES.split(data):
        pieces.append(_parse(piece, line))
        line += piece.count(b"\n")
    # The items of a broken array are no log: a message left out would go unnoticed.
    is_broken_array = isinstance(pieces[0], Damage) and data.lstrip().startswith(b"[")
    return [whole] if is_broken_array or Record not in map(type, pieces) else pieces


def _items(array: str, line: int) -> Iterator[Record]:
    """Those of a valid array, with their lines."""
    decoder, counted, end = json.JSONDecoder(), 0, array.index("[") + 1
    while (found := _START_OF_AN_ITEM.search(array, end)) and found[0] != "]":
        line += array.count("\n", counted, found.start())
        counted = found.start()
        value, end = decoder.raw_decode(array, counted)
        yield Record(value, line, None if array.count("\n", counted, end) else line)


def _parse(text: bytes, line: int) -> Record | Damage:
    entry = _value_of(text.rstrip(), line)
    if isinstance(entry, Record):
        return entry
    if (plain := strip_log_prefix(text)) != text and type(
        read := _value_of(plain.rstrip(), line)
    ) is Record:
        return read
    if entry.reason == CUT_OFF and not text.endswith(b"\n"):  # its writer was killed
        return entry._replace(unread=is_whole_run(text))
    return entry._replace(unread=text.startswith(b'{"') or turns_in_text(text))


def _value_of(text: bytes, line: int) -> Record | Damage:
    try:
        return Record(loads(text), line, None if b"\n" in text else line)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        if error.msg.startswith("Unterminated") or error.pos == len(error.doc):
            return Damage(line, CUT_OFF, text)
        reason = f"not valid JSON at column {error.colno} ({fault_in(error)})"
        return Damage(line, reason, error.doc[: error.pos].encode(errors="replace"))
    except UnicodeDecodeError as error:
        sound = text[: error.start]
        reason = f"byte {error.object[error.start]:#x} is not UTF-8 (save the file as UTF-8)"
        return Damage(line + sound.count(b"\n"), reason, sound)
    except ValueError as error:  # too deep, or an integer of thousands of digits
        return Damage(line, str(error), text[:MAX_DEPTH])
