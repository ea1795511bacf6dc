"""Random access to a run: its events, its turns, and what the model saw at each request."""

import os
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from agentloop.errors import AgentloopError
from agentloop.trace.blocks import Call, answered_id, as_sent, is_call, renamed_in
from agentloop.trace.events import (
    End,
    Event,
    Intervention,
    Message,
    Outcome,
    Request,
    Revision,
    RunStart,
    Setup,
)
from agentloop.trace.history import History, indexes_in
from agentloop.trace.interventions import apply_interventions
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report, TraceReader, lines_of, parse_event
from agentloop.trace.turns import Turn, TurnBuilder, closes_turn, is_reply

_BUFFER_BYTES = 2**16
"""With this, lines are read twice as fast as with the default."""


@dataclass(frozen=True)
class Context:
    """The settings and the message numbers of a request. Contents are fetched on demand."""

    settings: Json
    indexes: list[int]
    revisions: dict[int, Json]
    """By message number, what was sent in place of the original."""
    edits: dict[int, Revision]
    """By message number, the revisions that only edit the original."""
    request: Request | None
    """None where the log holds no request, and all earlier messages are assumed."""
    original: Callable[[int], Message | None]
    interventions: tuple[Intervention, ...] = ()
    """What the guard or a fork added to the request on its way to the model."""

    def message(self, index: int) -> Json | None:
        """Return message `index` as the client sent it, or None if its line was lost."""
        if index in self.revisions:
            return self.revisions[index]
        message = self.original(index)
        return None if message is None else as_sent(message, self.edits.get(index))

    def seen(self) -> Json:
        """Return the request as the model saw it, with server-held parts and interventions."""
        known = {index: message for index in self.indexes if (message := self.message(index))}
        body = {**self.settings, "messages": list(known.values())}
        return (
            apply_interventions(body, list(known), self.interventions)
            if self.interventions
            else body
        )

    def as_asked(self) -> "Context":
        """Return the context as the client sent it, without our interventions."""
        return replace(self, interventions=())

    def sent(self) -> Json:
        """Return the body that went to the server, without the parts that the server held."""
        body = self.seen()
        if self.request is None:
            return body
        del body["messages"][: self.request.held_messages]
        return {key: value for key, value in body.items() if key not in self.request.held_settings}


class TraceFile:
    """A trace file whose events are fetched by line number, using eight bytes for each line.

    One thread may scan while others fetch.
    """

    def __init__(self, path: Path, report: Report) -> None:
        self._file = path.open("rb", _BUFFER_BYTES)
        self._reader = TraceReader(report)
        self._line_ends = array("q", [0])
        self.event_at = lru_cache(maxsize=512)(self._event_at)

    def read_new(self, *, growing: bool = False) -> Iterator[Event]:
        """Read the events not yet seen. If `growing`, leave a half-written line for later."""
        return self._reader.read(self._new_lines(growing))

    def raw_line(self, line: int) -> bytes:
        start, end = self._line_ends[line - 1], self._line_ends[line]
        return os.pread(self._file.fileno(), end - start, start)

    @property
    def share_read(self) -> float:
        return self._line_ends[-1] / max(os.fstat(self._file.fileno()).st_size, 1)

    def close(self) -> None:
        self._file.close()

    def _new_lines(self, growing: bool) -> Iterator[bytes]:
        offset = self._file.seek(self._line_ends[-1])
        for line in lines_of(self._file):
            if growing and not line.endswith(b"\n"):
                return
            offset += len(line)
            self._line_ends.append(offset)
            yield line

    def _event_at(self, line: int) -> Event:
        try:
            event = parse_event(self.raw_line(line))
        except ValueError:
            event = None
        if event is None:
            raise AgentloopError(f"{self._file.name}: line {line} changed while it was open")
        event.line = line
        return event


class RunIndex:
    """Finds a run's events by place (their order in the run), by message and by turn.

    Given the `TraceFile` that they come from, it keeps line numbers and not the events.
    """

    def __init__(self, start: RunStart, file: TraceFile | None = None) -> None:
        self.start = start
        self.end: End | None = None
        self.file = file
        self.message_places = array("l")
        self.turn_places = array("l")
        self.request_places = array("l")
        self.intervention_places: list[int] = []
        self._events: list[Event] = []
        self._lines = array("l")
        self._indexes = array("l")
        self._calls_before = array("l", [0])
        self._setting_places: dict[str, list[int]] = {}
        self._revision_places: dict[int, list[int]] = {}
        self.add(start)

    def add(self, event: Event) -> None:
        place = len(self._lines)
        if self.file is None:
            self._events.append(event)
        self._lines.append(event.line or 0)
        if type(event) is Message:
            self.message_places.append(place)
            self._indexes.append(event.index)
            if event.producer == "model":
                self._calls_before.append(self._calls_before[-1] + sum(map(is_call, event.content)))
                self.turn_places.append(place)
        elif type(event) is Request:
            self.request_places.append(place)
        elif type(event) is Setup:
            for key in (*event.changed, *event.removed):
                self._setting_places.setdefault(key, []).append(place)
        elif type(event) is Revision:
            self._revision_places.setdefault(event.index, []).append(place)
        elif type(event) is Intervention:
            self.intervention_places.append(place)
        elif type(event) is End:
            self.end = event

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, place: int) -> Event:
        return self.file.event_at(self._lines[place]) if self.file else self._events[place]

    def __iter__(self) -> Iterator[Event]:
        return map(self.__getitem__, range(len(self)))

    @property
    def outcome(self) -> Outcome:
        return self.end.outcome if self.end else "unknown"

    @property
    def was_cut_short(self) -> bool:
        """Whether the run was ended from outside, perhaps just before another request."""
        return self.end is None or self.end.outcome in ("capped", "stopped", "interrupted")

    def renamed_calls(self) -> Iterator[tuple[str, str]]:
        """Yield the model's id and the client's for each call sent back under another id."""
        for index, places in self._revision_places.items():
            message, revision = self.message(index), self[places[0]]
            edits = revision.edits if isinstance(revision, Revision) else ()
            yield from renamed_in(message.content if message else [], edits)

    def place_of(self, index: int) -> int | None:
        """Return the place of message `index`, or None if the run lacks it."""
        position = bisect_left(self._indexes, index)
        found = position < len(self._indexes) and self._indexes[position] == index
        return self.message_places[position] if found else None

    def message(self, index: int) -> Message | None:
        place = self.place_of(index)
        event = None if place is None else self[place]
        return event if isinstance(event, Message) else None

    def messages(self, start: int = 0, stop: int | None = None) -> list[Message]:
        """Return the messages from place `start`, up to place `stop` or the end."""
        events = map(self.__getitem__, range(start, len(self) if stop is None else stop))
        return [event for event in events if type(event) is Message]

    def turn(self, number: int) -> Turn:
        """Build this turn from the events that have been read so far."""
        events = map(self.__getitem__, range(self.turn_places[number], len(self)))
        reply, builder = next(events), TurnBuilder(number, self._calls_before[number])
        assert is_reply(reply)
        builder.open(reply, self.settings_at(self.turn_places[number]))
        for event in takewhile(lambda event: not closes_turn(event), events):
            if type(event) is Message:
                builder.add(event)
        turn = builder.close()
        assert turn is not None
        return turn

    def turns(self) -> Iterator[Turn]:
        return map(self.turn, range(len(self.turn_places)))

    def result_block(self, call: Call) -> Json | None:
        """Return the content block that holds this call's result."""
        message = None if call.result_message is None else self.message(call.result_message)
        blocks = message.content if message else []
        return next((block for block in blocks if answered_id(block) == call.id), None)

    def turn_at(self, place: int) -> int:
        """Return the number of the latest turn at or before `place`, or -1 before the first."""
        return bisect_right(self.turn_places, place) - 1

    def settings_at(self, place: int) -> Json:
        settings = {}
        for key, places in list(self._setting_places.items()):
            setup = self._latest(places, place)
            if isinstance(setup, Setup) and key in setup.changed:
                settings[key] = setup.changed[key]
        return settings

    def context(self, place: int, only: frozenset[int] | None = None) -> Context:
        """Return what the model saw for the request, the failure or the reply at `place`.

        With `only`, the revisions of other messages are left out, since each takes a read.
        """
        requests = bisect_right(self.request_places, place)
        earlier_turns = bisect_left(self.turn_places, place)
        earlier_reply = self.turn_places[earlier_turns - 1] if earlier_turns else -1
        if not requests or self.request_places[requests - 1] < earlier_reply:
            indexes = self._indexes[: bisect_left(self.message_places, place)].tolist()
            return Context(self.settings_at(place), indexes, {}, {}, None, self.message)

        place = self.request_places[requests - 1]
        chain = self._request_chain(requests)
        history = History()
        for request in chain:
            history.apply(request)
        known = bisect_left(self.message_places, place)
        indexes = list(indexes_in(history.spans, self._indexes[known - 1] + 1 if known else 0))
        wanted = indexes if only is None else only
        revised = self._revision_places.keys() & wanted if self._revision_places else ()
        latest = [
            revision
            for index in revised
            if isinstance(revision := self._latest(self._revision_places[index], place), Revision)
        ]
        revisions = {one.index: one.message for one in latest if one.message is not None}
        edits = {one.index: one for one in latest if one.message is None}
        earlier = (self[at] for at in self.intervention_places if at < place)
        interventions = tuple(event for event in earlier if isinstance(event, Intervention))
        settings = self.settings_at(place)
        return Context(settings, indexes, revisions, edits, chain[-1], self.message, interventions)

    def _request_chain(self, requests: int) -> list[Request]:
        """Return the first `requests` requests, from the last one that lists all its spans."""
        chain = []
        for position in reversed(range(requests)):
            request = self[self.request_places[position]]
            assert isinstance(request, Request)
            chain.append(request)
            if not request.kept:
                break
        return chain[::-1]

    def _latest(self, places: list[int], place: int) -> Event | None:
        position = bisect_right(places, place)
        return self[places[position - 1]] if position else None


def index_runs(events: Iterator[Event], file: TraceFile | None = None) -> list[RunIndex]:
    """Group a log's events by run, and return an index for each run."""
    runs: list[RunIndex] = []
    for event in events:
        if type(event) is RunStart:
            runs.append(RunIndex(event, file))
        else:
            runs[event.run].add(event)
    return runs
