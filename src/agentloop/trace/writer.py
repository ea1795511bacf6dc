"""Serialises events as the JSON lines of a trace."""

from typing import BinaryIO

import msgspec

from agentloop import __version__
from agentloop.trace.events import VERSION, Event, Message
from agentloop.trace.jsontext import Json, dumps

# Written even when null or 0, and in this order, so that a `jq` filter can rely on them.
_EVERY_LINE = ("run", "time")
_EVERY_MESSAGE = (*_EVERY_LINE, "index", "role", "producer", "tool_choice", "stop_reason")

_HEADER = {"type": "trace", "version": VERSION, "writer": f"agentloop {__version__}"}
INCOMPLETE_HEADER = dumps(_HEADER | {"incomplete": True}) + b"\n"
LIVE_HEADER = dumps(_HEADER).ljust(len(INCOMPLETE_HEADER) - 1) + b"\n"
"""Padded, so that a recording which loses events can say so without making the file grow."""


def as_json(event: Event) -> Json:
    """Return the JSON object that represents `event` in a trace."""
    line: Json = {"type": event.__struct_config__.tag}
    for name in _EVERY_MESSAGE if isinstance(event, Message) else _EVERY_LINE:
        line[name] = getattr(event, name)
    line |= msgspec.to_builtins(event)
    line.pop("line", None)
    if event.time is not None:
        line["time"] = round(event.time, 3)
    return line


def line_of(event: Event, run: int) -> bytes:
    """Return the trace line for `event`, with `run` as its run number."""
    return dumps(as_json(event) | {"run": run}) + b"\n"


class TraceWriter:
    """Writes a whole trace to a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(dumps(_HEADER) + b"\n")

    def write(self, event: Event) -> None:
        self._file.write(line_of(event, event.run))
        self._file.flush()
