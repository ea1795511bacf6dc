"""The items of a logged list of messages or steps: how they are converted, compared and ordered."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple

from agentloop.importers.files.records import Record
from agentloop.importers.messages import from_json_text, item_event
from agentloop.importers.reader.shapes import AnyShape, ShapeError, parse
from agentloop.trace.blocks import is_call, is_result, prose_in, result_of
from agentloop.trace.events import Event, Message
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json, dumps

_UNIQUE_LENGTH = 16
"""A shorter id may be a counter, which other conversations have too."""
_NAME_AND_COUNTER = re.compile(r"[a-z_.-]+|.*[:_#.-]\d{1,4}")
_MAX_SUMMARIES = 100_000
_ORDER_SAMPLE = 40
"""How many of a list's first items show its order: enough for a turn with many calls."""


class Summary(NamedTuple):
    """The fingerprint of an item, which stays the same when the item is logged again."""

    digest: int | None
    """A hash of the item's text and calls. None for a note or a thought, which clients drop."""
    own_id: str
    """The item's id, if that is long enough to be unique."""
    call_ids: str
    """The ids of its calls or results, if they are random."""
    speakers: tuple[str, ...]


@dataclass
class ItemFormat(Generic[AnyShape]):
    """How to recognise, parse and convert the list items of one program's logs."""

    is_own: Callable[[Json], object]
    """Tells one of the program's items from a plain chat message, which any list may also hold."""
    shape: type[AnyShape]
    convert: Callable[[AnyShape], Sequence[Event]] | None
    """If None, items are not parsed, and are read as plain chat messages are."""
    identity: Callable[[AnyShape], str] = lambda item: text_at(item.raw, "id")
    settings: Callable[[Json], Json] = lambda request: {}
    """Reads the settings from the object that holds the list, which may be a logged request."""
    read_response: Callable[[Message, Json], None] = lambda reply, response: None
    """Adds to a reply what the logged API response says of it, such as its usage."""
    summaries: dict[int, Summary] = field(default_factory=dict)
    """A cache, by a hash of the item. A log of requests holds each item many times."""

    def is_item(self, value: Any) -> bool:
        return type(value) is dict and bool(self.is_own(value))

    def messages(self, value: Json) -> list[Message]:
        """Convert one item on its own. Raises `ShapeError`."""
        assert self.convert
        return [each for each in self.convert(parse(value, self.shape)) if type(each) is Message]


class Item(Generic[AnyShape]):
    """One entry of a list. It is converted only when needed, since it may be a mere repeat."""

    _summary: Summary | None = None

    def __init__(self, record: Record, item_format: ItemFormat[AnyShape], request: Json) -> None:
        self.value, self.line, self._format = record.value, record.line, item_format
        self.request = request
        """The object that held the item's list, with the settings."""

    @property
    def parsed(self) -> AnyShape | None:
        """The item in its format's shape. None for a plain chat message or any other entry."""
        return self._converted[0]

    @property
    def events(self) -> Sequence[Event]:
        return self._converted[1]

    @property
    def error(self) -> ShapeError | None:
        return self._converted[2]

    @property
    def messages(self) -> list[Message]:
        return [event for event in self.events if type(event) is Message]

    @property
    def summary(self) -> Summary:
        if self._summary is None:
            known, key = self._format.summaries, hash(dumps(self.value))
            if len(known) > _MAX_SUMMARIES:
                known.clear()
            self._summary = known.get(key) or known.setdefault(key, self._summarise())
        return self._summary

    @cached_property
    def _converted(self) -> tuple[AnyShape | None, Sequence[Event], ShapeError | None]:
        try:
            if self._format.convert and self._format.is_item(self.value):
                parsed = parse(self.value, self._format.shape, self.line)
                return parsed, self._format.convert(parsed), None
            return None, [item_event(self.value)], None
        except ShapeError as error:
            return None, [], error

    def _summarise(self) -> Summary:
        blocks = [block for message in self.messages for block in message.content]
        calls = [[b.get("name"), from_json_text(b.get("input"))] for b in blocks if is_call(b)]
        ids = [text_at(b, "id", "tool_use_id") for b in blocks if is_call(b) or is_result(b)]
        # A client may shorten old results, so a result is known by its text only if it has no id.
        texts = [result_of(b).text for b in blocks if is_result(b) and not b.get("tool_use_id")]
        prose = prose_in(blocks).strip()
        own_id = self._format.identity(self.parsed) if self.parsed else ""
        speakers = tuple(message.producer for message in self.messages)
        return Summary(
            hash(dumps([prose, calls, ids, texts], sort_keys=True)) if ids or prose else None,
            own_id if len(own_id) >= _UNIQUE_LENGTH else "",
            f"{speakers} {ids}" if any(map(_is_random, ids)) else "",
            speakers,
        )


class LoggedResponse(Item[AnyShape]):
    """The API response that held the preceding reply. It has metadata, but no events of its own."""

    _summary = Summary(None, "", "", ())
    _converted = None, (), None


def _is_random(call_id: str) -> bool:
    return len(call_id) >= _UNIQUE_LENGTH and not _NAME_AND_COUNTER.fullmatch(call_id)


def is_newest_first(items: list[Item[AnyShape]]) -> bool:
    """Return whether times, call ids or the first and last roles show a list to be reversed."""
    if not items or not (first := items[0].messages) or first[0].producer == "loop":
        return False
    last = items[-1].messages
    if not last or (first[0].producer == "user" != last[-1].producer and first[0].time is None):
        return False
    opening = [message for item in items[:_ORDER_SAMPLE] for message in item.messages]
    is_reversed = _results_precede_calls(opening)
    if is_reversed is None:
        is_reversed = first[0].producer == "tool" and last[-1].producer in ("user", "loop")
    # A prompt and its reply may be timed by two clocks.
    fewest = 3 if first[0].producer == "user" else 2
    return is_reversed or is_descending([message.time for message in (*opening, *last)], fewest)


def is_descending(numbers: list[float | None], fewest: int = 3) -> bool:
    """Return whether the numbers that are known never rise, and take at least `fewest` values."""
    known = [number for number in numbers if number is not None]
    return len(set(known)) >= fewest and known == sorted(known, reverse=True)


def _results_precede_calls(messages: list[Message]) -> bool | None:
    """Return whether results precede their calls, or None if ids are missing or all the same."""
    answered: set[str] = set()
    asked: set[str] = set()
    for block in (block for message in messages for block in message.content):
        if is_result(block):
            if (call_id := text_at(block, "tool_use_id")) in asked and call_id not in answered:
                return False
            answered.add(call_id)
        elif is_call(block):
            asked.add(text_at(block, "id"))
            if len(asked & answered) > 1:
                return True
    return None
