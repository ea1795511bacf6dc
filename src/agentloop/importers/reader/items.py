"""The items of a list of messages or steps, converted to events when they are first needed."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Generic, NamedTuple

from msgspec import Struct

from agentloop.importers.files.records import Record
from agentloop.importers.messages import from_json_text
from agentloop.importers.reader.shapes import AnyShape, ShapeError, parse
from agentloop.importers.responses_items import item_event
from agentloop.trace.blocks import is_call, is_result, prose_in, result_of
from agentloop.trace.events import Event, Message
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json, dumps

_UNIQUE_LENGTH = 16
"""A shorter id may be a counter, which other conversations have too."""
_NAME_AND_COUNTER = re.compile(r"[a-z_.-]+|.*[:_#.-]\d{1,4}")
_MAX_SUMMARIES = 100_000


class Summary(NamedTuple):
    """The fingerprint of an item, which stays the same when the item is logged again."""

    digest: int | None
    """A hash of the item's text and calls. None for a note or a thought, which clients drop."""
    own_id: str
    """The item's id, if that is long enough to be unique."""
    call_ids: str
    """The ids of its calls or results, if they are random."""
    speakers: tuple[str, ...]


class Spelling(Generic[AnyShape]):
    """How to recognise, parse and convert the list items of one program's logs."""

    def __init__(
        self,
        is_own: Callable[[Json], object],
        shape: type[AnyShape],
        convert: Callable[[AnyShape], Sequence[Event]] | None,
        identity: Callable[[AnyShape], str] = lambda item: text_at(item.raw, "id"),
    ) -> None:
        """`is_own` must tell an item from a plain chat message, which any list may also hold.

        Without `convert`, items are not parsed, and are read as plain chat messages are.
        """
        self._is_own, self.shape, self.convert, self.identity = is_own, shape, convert, identity
        self.summaries: dict[int, Summary] = {}
        """A cache, by a hash of the item. A log of requests holds each item many times."""

    def is_item(self, value: Any) -> bool:
        return type(value) is dict and bool(self._is_own(value))

    def messages(self, value: Json) -> list[Message]:
        """Convert one item on its own. Raises `ShapeError`."""
        assert self.convert
        return [each for each in self.convert(parse(value, self.shape)) if type(each) is Message]


class _Converted(Struct, Generic[AnyShape]):
    parsed: AnyShape | None
    events: Sequence[Event]
    error: ShapeError | None = None


class Item(Generic[AnyShape]):
    __slots__ = ("_converted", "_spelling", "_summary", "is_response", "line", "request", "value")

    def __init__(
        self,
        record: Record,
        spelling: Spelling[AnyShape],
        request: Json,
        *,
        is_response: bool = False,
    ) -> None:
        self.value, self.line, self._spelling = record.value, record.line, spelling
        self.request = request
        """The object that held the item's list, with the settings."""
        self.is_response = is_response
        """Whether this is not a message, but the API response that held the preceding reply."""
        self._converted: _Converted[AnyShape] | None = _Converted(None, []) if is_response else None
        self._summary = Summary(None, "", "", ()) if is_response else None

    @property
    def parsed(self) -> AnyShape | None:
        """The item in its format's shape. None for a plain chat message or any other entry."""
        return self._convert().parsed

    @property
    def events(self) -> Sequence[Event]:
        return self._convert().events

    @property
    def error(self) -> ShapeError | None:
        return self._convert().error

    @property
    def messages(self) -> list[Message]:
        return [event for event in self.events if type(event) is Message]

    @property
    def summary(self) -> Summary:
        if self._summary is None:
            known, key = self._spelling.summaries, hash(dumps(self.value))
            if len(known) > _MAX_SUMMARIES:
                known.clear()
            self._summary = known.get(key) or known.setdefault(key, self._summarise())
        return self._summary

    def _convert(self) -> _Converted[AnyShape]:
        if self._converted is None:
            spelling, value = self._spelling, self.value
            try:
                if spelling.convert and spelling.is_item(value):
                    parsed = parse(value, spelling.shape, self.line)
                    self._converted = _Converted(parsed, spelling.convert(parsed))
                else:
                    self._converted = _Converted(None, [item_event(value)])
            except ShapeError as error:
                self._converted = _Converted(None, [], error)
        return self._converted

    def _summarise(self) -> Summary:
        blocks = [block for message in self.messages for block in message.content]
        calls = [
            [one.get("name"), from_json_text(one.get("input"))] for one in blocks if is_call(one)
        ]
        ids = [text_at(b, "id", "tool_use_id") for b in blocks if is_call(b) or is_result(b)]
        # A client may shorten old results, so a result is known by its text only if it has no id.
        texts = [result_of(b).text for b in blocks if is_result(b) and not b.get("tool_use_id")]
        prose = prose_in(blocks).strip()
        own_id = self._spelling.identity(self.parsed) if self.parsed else ""
        speakers = tuple(message.producer for message in self.messages)
        return Summary(
            hash(dumps([prose, calls, ids, texts], sort_keys=True)) if ids or prose else None,
            own_id if len(own_id) >= _UNIQUE_LENGTH else "",
            f"{speakers} {ids}" if any(map(_is_random, ids)) else "",
            speakers,
        )


def count_replies(items: Sequence[Item[AnyShape]]) -> int:
    """Count the model's turns. Several of its messages in a row are one."""
    speakers = [speaker for item in items for speaker in item.summary.speakers]
    return sum(speaker == "model" for speaker, _ in groupby(speakers))


def _is_random(call_id: str) -> bool:
    return len(call_id) >= _UNIQUE_LENGTH and not _NAME_AND_COUNTER.fullmatch(call_id)
