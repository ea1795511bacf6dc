"""Parses a trace's lines into events, and reports the lines that are damaged."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from json import JSONDecodeError
from typing import IO, Any, NamedTuple, get_args

import msgspec

from agentloop.errors import AgentloopError
from agentloop.trace.events import VERSION, End, Event, Message, Note, RunStart
from agentloop.trace.fields import MILLISECONDS_FROM
from agentloop.trace.jsontext import Json, describe_json_error, loads
from agentloop.trace.secrets import mask_keys

MAX_LINE_BYTES = 128 * 2**20
"""Four times the largest request that the Messages API takes."""

TORN = "cut off in mid-write; all before it was read"
_INCOMPLETE = (
    "the recording could not be written whole, as when a disk fills: make room, and record again"
)
_HINT = "use the trace as it was recorded"
_KNOWN_TYPES = [kind.__struct_config__.tag for kind in get_args(Event)]
_MAY_BE_A_TURN = re.compile(rb'"(producer|content)" ?:|^\{"(?!type":"(note|setup|tool_|trace))')
_decode: Callable[[bytes], Event] = msgspec.json.Decoder(Event).decode


class Problem(NamedTuple):
    """A part of a log that was skipped, and why."""

    line: int | None
    text: str
    unread: bool = False
    """Whether it held replies or calls, so that the log can have no clean verdict."""

    def __str__(self) -> str:
        """Return the text with its line number. Keys are masked, since it may quote the log."""
        return mask_keys(self.text if self.line is None else f"line {self.line}: {self.text}")


Report = Callable[[Problem], None]


def lines_of(file: IO[bytes]) -> Iterator[bytes]:
    """Yield lines split at the newline byte alone. Raises for one that would exhaust memory."""
    for line in iter(partial(file.readline, MAX_LINE_BYTES), b""):
        if len(line) == MAX_LINE_BYTES:
            limit = f"the limit of {MAX_LINE_BYTES >> 20} MB"
            raise AgentloopError(f"a line is longer than {limit}: save a message on each line")
        yield line


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "trace" and "version" in value


def parse_event(line: bytes) -> Event | None:
    """Parse one line. Return None for a header or a blank, and raise `ValueError` if damaged."""
    event: Event | None
    try:
        event = _decode(line)
    except (ValueError, RecursionError):
        event = _parse_leniently(line) if line.strip() else None
    # Another program may write milliseconds, and waits of that length would excuse any loop.
    if event and event.time and event.time > MILLISECONDS_FROM:
        event.time /= 1000
    return event


def _parse_leniently(line: bytes) -> Event | None:
    value = loads(line)
    if is_header(value):
        _check_version(value["version"])
        return None
    if isinstance(value, dict) and value.get("type", "note") not in _KNOWN_TYPES:
        if "producer" in value:
            raise msgspec.ValidationError("a message under a type that is not `message`")
        text = f"A line of a type that this release does not know: {value['type']}"
        value = {"type": "note", "run": value.get("run", 0), "text": text, "data": value}
    event: Event = msgspec.convert(value, Event)
    return event


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise AgentloopError(f"the header names no trace version: found {version!r}: {_HINT}")
    if version > VERSION:
        raise AgentloopError(
            f"this trace has format version {version}, and this agentloop reads up to {VERSION}. "
            "Upgrade agentloop-debugger."
        )


class TraceReader:
    """Reads one trace from its start, and can resume as more lines are written.

    Whatever the file holds, runs come out numbered from 0, each opened by one `RunStart`,
    with message numbers that only rise.
    """

    def __init__(self, report: Report) -> None:
        self._report = report
        self._line = 0
        self._numbers: dict[int, int] = {}
        self._next_index: list[int] = []
        self._ended: set[int] = set()
        self._earlier_runs = 0
        """How many runs the traces before this one held, where several were joined."""

    def read(self, lines: Iterable[bytes]) -> Iterator[Event]:
        numbers, next_index = self._numbers, self._next_index
        for line in lines:
            self._line += 1
            try:
                event = parse_event(line)
            except ValueError as error:
                self._report_damage(line, error)
                continue
            if event is None:
                if line.strip():  # a header, after which the runs count from 0 again
                    self._begin_trace(loads(line))
                continue
            event.line = self._line
            # A second `run` line with a number in use comes from traces joined end to end.
            if type(event) is RunStart or event.run not in numbers:
                if type(event) is Note:
                    self._report(Problem(self._line, f"belongs to no run. {event.text}"))
                    continue
                self._open_run(event)
                if type(event) is not RunStart:
                    yield RunStart(run=numbers[event.run], time=event.time, line=self._line)
            event.run = run = numbers[event.run]
            if type(event) is Message:
                if event.index != next_index[run] and not self._check_out_of_sequence(event):
                    continue
                next_index[run] = event.index + 1
                if run in self._ended and event.producer == "model":
                    self._ended.remove(run)  # so that it is reported only once
                    self._report(Problem(self._line, f"a reply after its run's end: {_HINT}", True))
            elif type(event) is End:
                self._ended.add(run)
            yield event

    def _check_out_of_sequence(self, message: Message) -> bool:
        """Report an out-of-sequence message. Return True if it skips ahead, so can be read."""
        expected = self._next_index[message.run]
        is_later = expected < message.index < 2**31
        what = f"message {message.index} is out of order"
        if is_later:
            what = f"the messages of run {message.run} skip from {expected - 1} to {message.index}"
        self._report(Problem(self._line, f"{what}: {_HINT}", True))
        return is_later

    def _begin_trace(self, header: Json) -> None:
        self._numbers.clear()
        self._earlier_runs = len(self._next_index)
        if header.get("incomplete"):
            self._report(Problem(self._line, _INCOMPLETE, True))

    def _open_run(self, event: Event) -> None:
        if type(event) is RunStart and event.parent and event.parent.trace is None:
            event.parent.run = self._numbers.get(
                event.parent.run, self._earlier_runs + event.parent.run
            )
        self._numbers[event.run] = len(self._next_index)
        self._next_index.append(0)

    def _report_damage(self, line: bytes, error: ValueError) -> None:
        if line.endswith(b"\n") or isinstance(error, msgspec.ValidationError):
            reason = describe_json_error(error) if isinstance(error, JSONDecodeError) else error
            unread = bool(_MAY_BE_A_TURN.search(line))
            self._report(Problem(self._line, f"damaged, and left out ({reason}): {_HINT}", unread))
        else:
            self._report(Problem(self._line, TORN))
