"""Finding logs that are split over several files of a folder, and reading each as one file.

OpenHands keeps a file for each event, or for each request. An exporter of spans may start a new
file at any moment, so files that hold different spans of one trace belong together.
"""

import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from agentloop.errors import AgentloopError
from agentloop.importers.files.archives import Opener
from agentloop.importers.files.compression import (
    HEAD_BYTES,
    MAX_WHOLE_BYTES,
    decompressed,
    from_chunks,
    in_memory,
    read_whole,
)
from agentloop.importers.files.text import as_utf8
from agentloop.trace.fields import number_at, text_at
from agentloop.trace.jsontext import loads

BINARY_IDS = re.compile(rb"\n\x10(.{16})\x12\x08(.{8})", re.DOTALL)
"""The first two fields of a span in protobuf: its trace's id and its own."""

_SOURCE = rb'"source"\s*:\s*"(?:agent|user|environment|hook)"'
_HAS_A_SOURCE = re.compile(_SOURCE)
_OPENS_WITH_A_SOURCE = re.compile(rb"\s*\{[^{\[]*?" + _SOURCE)
_NUMBERED = re.compile(r"event-(\d{1,12})\b[^/]*\Z")
_TIMED = re.compile(r"-(\d{10}\.\d+)(-\w+)?\.json\Z")
_BESIDE_EVENTS = re.compile(r"(.*[/!]|)(?:(base_state)|event_cache/[\d-]+)\.json", re.DOTALL)
_TRACE_ID = re.compile(rb'"(?:traceI[dD]|trace_id)": ?"([^"]+)"')
_SPAN_ID = re.compile(rb'"(?:spanI[dD]|span_id)": ?"([^"]+)"')
_LINE_ENDS = bytes.maketrans(b"\r\n", b"  ")


class LogPart(NamedTuple):
    """The role that a file may have in a log that is split over several files."""

    kind: Literal["event", "state", "copy", "request", "spans", "binary spans"]
    order: tuple[float, str] = (0, "")
    of: str = ""
    """For a file that accompanies a log, such as its state: the name of that log."""


def as_log_part(name: str, file: io.BufferedReader) -> LogPart | None:
    """Return which part of a log a file may be, or None if it is whole, as most are."""
    if found := _BESIDE_EVENTS.fullmatch(name):  # the SDK's usage and ending, or copies of events
        return LogPart("state" if found[2] else "copy", (float("inf"), ""), f"{found[1]}events")
    if name.endswith("ui_messages.json"):  # Cline's display of its history
        return LogPart("copy", of=name.replace("ui_messages.json", "api_conversation_history.json"))
    with suppress(AgentloopError, ValueError, RecursionError):
        head = as_utf8(decompressed(in_memory(file.peek()), lambda: None)).peek()
        if _SPAN_ID.search(head) and _TRACE_ID.search(head):
            return LogPart("spans")
        if b"\0" in file.peek() and BINARY_IDS.search(file.peek()):
            return LogPart("binary spans")
        if (timed := _TIMED.search(name)) and re.search(rb'"(messages|input)": ?\[', head):
            return LogPart("request", (float(timed[1]), ""))
        return _as_openhands_event(name, file)
    return None


def _as_openhands_event(name: str, file: io.BufferedReader) -> LogPart | None:
    head = file.peek()
    is_whole = len(head) < HEAD_BYTES
    if not (_HAS_A_SOURCE.search(head) if is_whole else _OPENS_WITH_A_SOURCE.match(head)):
        return None
    from agentloop.importers.coding_agents import openhands, openhands_sdk  # only where needed

    event = loads(head if is_whole or b"}\n{" in head else read_whole(file))
    if not (openhands.is_event(event) or openhands_sdk.is_event(event)):
        return None
    numbered = _NUMBERED.search(name)
    number = int(numbered[1]) if numbered else number_at(event, "id")
    return LogPart("event", (number or 0, text_at(event, "timestamp")))


def group_by_trace(openers: Iterable[Opener]) -> list[int]:
    """Number each file by the first that it shares a trace with. A duplicate stays on its own."""
    links: list[int] = []  # each file's link to itself, or to an earlier file of its group
    first_with_trace: dict[bytes, int] = {}
    seen: set[object] = set()

    def first_of_group(place: int) -> int:
        while links[place] != place:
            place = links[place]
        return place

    for place, (traces, spans) in enumerate(map(_ids_in, openers)):
        links.append(place)
        if (key := (frozenset(traces), hash(frozenset(spans)))) not in seen:
            seen.add(key)
            groups = {first_of_group(first_with_trace.setdefault(t, place)) for t in traces}
            first = min(groups, default=place)
            for each in (place, *groups):
                links[each] = first
    return list(map(first_of_group, range(len(links))))


def _ids_in(opener: Opener) -> tuple[set[bytes], set[bytes]]:
    with suppress(AgentloopError, OSError):  # reported later, when it is read as a log
        data = _read_decoded(opener)
        if b"\0" in data[:HEAD_BYTES]:
            pairs = BINARY_IDS.findall(data)
            return {trace for trace, _ in pairs}, {span for _, span in pairs}
        traces = {trace for trace in set(_TRACE_ID.findall(data)) if trace.strip(b"0x")}
        return traces, set(_SPAN_ID.findall(data))
    return set(), set()


def _read_decoded(opener: Opener) -> bytes:
    with opener() as file:
        content = decompressed(file)
        return read_whole(content if BINARY_IDS.search(content.peek()) else as_utf8(content))


def open_as_one(parts: Sequence[tuple[LogPart, Opener]]) -> io.BufferedReader:
    """Open the parts as one file. They are read in the order given: tar is slow to seek back."""
    if (kind := parts[0][0].kind).endswith("spans"):  # their order does not matter
        return from_chunks(_read_decoded(opener) + b"\n" * (kind == "spans") for _, opener in parts)
    lines, size = [], 0
    for part, opener in parts:
        lines.append((part.order, line := _read_decoded(opener).translate(_LINE_ENDS)))
        if (size := size + len(line)) > MAX_WHOLE_BYTES:
            limit = f"the limit of {MAX_WHOLE_BYTES >> 20} MB"
            raise AgentloopError(f"its files come to more than {limit}: join them into one file")
    return in_memory(b"\n".join(line for _, line in sorted(lines)))
