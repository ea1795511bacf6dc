"""Reading and writing server-sent events, and joining a stream's deltas, for every API."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json, dumps, object_in

DONE = "[DONE]"
ERROR_EVENTS = ("error", "response.failed")


class Folded(NamedTuple):
    """One reply body, assembled from a stream's events by `Api.fold`. `unfold` is the inverse."""

    reply: Json | None
    """The reply so far, in the API's own format. None if it never began."""
    complete: bool
    error: Any = None
    """The error event, or the text of an event that could not be parsed."""


class EventReader:
    """Yields the type and the JSON of each server-sent event, up to `[DONE]` or the first error."""

    def __init__(self, stream: bytes) -> None:
        events = server_sent_events(stream)
        self._events = [(name, data) for name, data in events if data and name != "ping"]
        self.reached_done = False
        self.error: Json | str | None = None

    def __iter__(self) -> Iterator[tuple[str, Json]]:
        for position, (name, data) in enumerate(self._events, 1):
            if data == DONE:
                self.reached_done = True
                return
            event = object_in(data)
            if event is None and position == len(self._events) and name != "error":
                return  # the stream was cut off inside its last event
            kind = text_at(event, "type") or name
            has_error = event is None or event.get("error") or event.get("object") == "error"
            if has_error or name == "error" or kind in ERROR_EVENTS:
                self.error = event or data  # a gateway's error may not be JSON
                return
            yield kind, event or {}


def server_sent_events(stream: bytes) -> Iterator[tuple[str, str]]:
    """Parse a stream of server-sent events, and yield the name and the data of each."""
    text = re.sub("\r\n?", "\n", stream.decode("utf-8-sig", errors="replace"))
    for event in text.split("\n\n"):
        name, data = "", []
        for line in event.split("\n"):
            if line.startswith("data:"):
                data.append(line[5:])
            elif line.startswith("event:"):
                name = line[6:]
        yield name.strip(), "\n".join(data).strip()


def server_sent_event(data: Any, name: str = "") -> bytes:
    heading = f"event: {name}\n".encode(errors="replace") if name else b""
    return b"%sdata: %s\n\n" % (heading, dumps(data))


def join_deltas(deltas: Iterable[Json], growing: Container[str]) -> Json:
    """Join the deltas of one object. `growing` names the fields that are streamed in pieces.

    Lists and growing texts are concatenated, and inner objects are joined likewise. Any other
    field takes its last value that is not empty.
    """
    values_by_key = defaultdict(list)
    for delta in deltas:
        for key, value in delta.items():
            values_by_key[key].append(value)
    joined: Json = {}
    for key, values in values_by_key.items():
        given = list(filter(None, values)) or [each for each in values if each is not None][:1]
        alike = [each for each in given if type(each) is type(given[-1])]
        match alike:
            case [dict(), _, *_] if key not in growing:
                joined[key] = join_deltas(alike, growing)
            case [list(), *_]:
                joined[key] = list(chain.from_iterable(alike))
            case [str(), *_] if key in growing:
                joined[key] = "".join(alike)
            case _:
                joined[key] = given[-1] if given else None
    return joined
