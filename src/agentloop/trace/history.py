"""Encodes each request as changed settings and spans of message numbers, and decodes that."""

from collections.abc import Iterable, Iterator
from itertools import chain

from agentloop.trace.events import Request, Setup, Span
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.text import shared_start

_FEW_SPANS = 4
"""A request with no more spans than this lists them all, so that it can be read on its own."""


class History:
    """The settings and the messages of one run's latest request."""

    def __init__(self) -> None:
        self.settings: Json = {}
        self.spans: list[Span] = []

    def apply(self, event: Setup | Request) -> None:
        """Update the settings or the spans from an event of a trace."""
        if isinstance(event, Request):
            self.spans[event.kept :] = event.messages
        else:
            kept = {key: value for key, value in self.settings.items() if key not in event.removed}
            self.settings = kept | event.changed

    def setup(self, settings: Json, time: float | None = None) -> list[Setup]:
        """Store these settings, and return a `Setup` event for the changes, if there are any."""
        changed = {
            key: value
            for key, value in settings.items()
            if key not in self.settings or not _equal_as_json(value, self.settings[key])
        }
        removed = tuple(key for key in self.settings if key not in settings)
        self.settings = dict(settings)
        return [Setup(time=time, changed=changed, removed=removed)] if changed or removed else []

    def request(self, spans: list[Span], time: float | None = None) -> Request:
        """Store these message spans, and return the `Request` event that records them."""
        kept = shared_start(spans, self.spans) if len(spans) > _FEW_SPANS else 0
        self.spans = list(spans)
        return Request(time=time, kept=kept, messages=spans[kept:])

    def holds(self, index: int) -> bool:
        """Return whether the latest request includes message `index`."""
        return any(first <= index <= last for first, last in reversed(self.spans))


def tool_choice_in(settings: Json) -> Json | None:
    """Return the `tool_choice` in force. It defaults to `auto` if tools are offered."""
    choice = settings.get("tool_choice")
    if isinstance(choice, dict):
        return choice
    return {"type": "auto"} if settings.get("tools") else None


def _equal_as_json(one: object, other: object) -> bool:
    """Return whether two values are equal as JSON, where `1`, `1.0` and `true` differ."""
    return one is other or dumps(one, sort_keys=True) == dumps(other, sort_keys=True)


def spans_of(indexes: Iterable[int], after: Iterable[Span] = ()) -> list[Span]:
    """Return message numbers as spans of consecutive ones, appended to the spans `after`."""
    spans = list(after)
    for index in indexes:
        if spans and spans[-1][1] == index - 1:
            spans[-1] = (spans[-1][0], index)
        else:
            spans.append((index, index))
    return spans


def indexes_in(spans: Iterable[Span], below: int) -> Iterator[int]:
    """Iterate over the message numbers in `spans`, kept under `below` in case of damage."""
    return chain.from_iterable(range(max(first, 0), min(last + 1, below)) for first, last in spans)
