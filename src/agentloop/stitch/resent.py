"""Reading a request without parsing, decoding or digesting again the history that it resends.

A long request nearly always begins with the very bytes of an earlier one. Those are compared in
full and then cut out, so a change to any of them is still seen.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import is_

import msgspec

from agentloop.apis.base import Api, Memory
from agentloop.stitch.sent import Digested, Sent, chained
from agentloop.trace.blocks import SYSTEM_WIRE
from agentloop.trace.jsontext import Json, dumps, loads, object_in
from agentloop.trace.text import shared_start

_REMEMBERED_REQUESTS = 8
_MOST_NEWS = 8
"""A request seldom brings more new messages than this."""
_LONG_HISTORY = 32
"""So many items, in the whole history or after its bookmark, are worth a new bookmark."""
_UNSETTLED = range(8, 16)
"""How many items may follow a new bookmark. Clients move cache markers among the latest."""
_OPENING = 4
"""So many messages reach past a prompt that is always kept, into the turns that may be trimmed."""
_MOST_WASTED = 4
"""After so many long requests that no bookmark helped, one is made only for a known opening."""
_MOST_BOOKMARKS = 64
_MOST_BOOKMARKED_BYTES = 16 * 2**20

_NOTHING = Digested([], [0])
_Decode = Callable[[bytes], Json | None]


@dataclass(eq=False)
class _Bookmark:
    """A place in a request's history where a reply begins."""

    api: Api
    text: bytes
    """The request up to there."""
    opening: bytes
    """The request with only its first items. They may hold settings, so they are always read."""
    opening_messages: int
    messages: list[Json]
    """Those before the place."""
    reply: Json
    known: Digested
    """The first so many of `messages`."""


class Resent:
    """Remembers how the latest requests began."""

    def __init__(self) -> None:
        self._bookmarks: deque[_Bookmark] = deque(maxlen=_MOST_BOOKMARKS)
        self._openings: deque[int] = deque(maxlen=_MOST_BOOKMARKS)
        self._wasted = 0
        self._latest: deque[tuple[list[bytes], list[Sent]]] = deque(maxlen=_REMEMBERED_REQUESTS)

    def decode(self, api: Api, target: str, text: bytes, memory: Memory) -> Json | None:
        """A request in the trace's spelling. Its messages are shared, and must not be changed."""
        decode = partial(_decoded, api, target, memory)
        for old in self._bookmarks:
            if old.api is api and text.startswith(old.text):
                self._bookmarks.remove(old)
                short = old.opening + text[len(old.text) :]
                request = decode(short)
                rest = request["messages"][old.opening_messages :] if request else []
                # Anything else in the reply's place might belong to the message before it.
                if request is None or rest[:1] != [old.reply]:
                    break
                request = {**request, "messages": old.messages + rest}
                is_far = len(rest) >= _LONG_HISTORY
                moved = is_far and _bookmark_in(api, text, short, request, decode, old.known)
                self._keep(moved or old)
                self._wasted = 0
                return request
        request = decode(text)
        if request and len(request["messages"]) >= _LONG_HISTORY:
            self._begin_bookmark(api, text, request, decode)
        return request

    def read(self, messages: list[Json]) -> Digested:
        for mark in self._bookmarks:
            length = len(mark.messages)
            if length < len(messages) and all(map(is_, mark.messages, messages)):
                whole = self._read_after(mark.known, messages)
                if len(mark.known.sent) < length:
                    mark.known = Digested(whole.sent[:length], whole.beginnings[: length + 1])
                return whole
        return self._read_after(_NOTHING, messages)

    def _read_after(self, known: Digested, messages: list[Json]) -> Digested:
        rest = self._digested(messages[len(known.sent) :])
        beginnings = known.beginnings + chained(rest, known.beginnings[-1])[1:]
        return Digested(known.sent + rest, beginnings)

    def _begin_bookmark(self, api: Api, text: bytes, request: Json, decode: _Decode) -> None:
        """A client that slides a window over its history never begins the same way twice."""
        opening = hash(dumps(request["messages"][:_OPENING]))
        is_worth_it = self._wasted < _MOST_WASTED or opening in self._openings
        self._openings.append(opening)
        self._wasted += 1
        if is_worth_it and (new := _bookmark_in(api, text, text, request, decode, _NOTHING)):
            self._keep(new)

    def _keep(self, mark: _Bookmark) -> None:
        marks = self._bookmarks
        while marks and sum(len(each.text) for each in marks) > _MOST_BOOKMARKED_BYTES:
            marks.pop()
        marks.appendleft(mark)

    def _digested(self, messages: list[Json]) -> list[Sent]:
        # As text, since a client may edit its messages in place, and to Python `1 == True`.
        texts = list(map(dumps, messages))
        sent: list[Sent] = []
        for old_texts, old_sent in self._latest:
            middle = len(old_texts) // 2
            if old_texts[middle : middle + 1] == texts[middle : middle + 1]:
                shared = shared_start(old_texts, texts)
                texts[:shared], sent = old_texts[:shared], old_sent[:shared]
                break
        # A client that trims its history shares no beginning with its latest request.
        is_trimmed = len(texts) - len(sent) > _MOST_NEWS and self._latest
        known = dict(zip(*self._latest[0], strict=True)) if is_trimmed else {}
        sent += (known.get(text) or Sent(loads(text)) for text in texts[len(sent) :])
        self._latest.appendleft((texts, sent))
        return sent


def _decoded(api: Api, target: str, memory: Memory, text: bytes) -> Json | None:
    body = object_in(text)
    return None if body is None else api.decode_request(target, body, memory)


def _bookmark_in(
    api: Api, text: bytes, short: bytes, request: Json, decode: _Decode, known: Digested
) -> _Bookmark | None:
    """One near the end. `short` is the request's `text`, perhaps with older items cut out.

    A place will do if what follows it decodes the same without the items before it.
    """
    starts, messages = _item_starts(short, api.history_key), request["messages"]
    if len(starts) <= _UNSETTLED.stop:
        return None
    first = 0 if SYSTEM_WIRE in request else 1
    # The settings may be in one item, or in two: the tools, and then the system prompt.
    for opening, items in product((short[: starts[1]], short[: starts[2]]), _UNSETTLED):
        start = starts[-items]
        trial = decode(opening + short[start:]) or {"messages": []}
        rest = trial["messages"][first:]
        begins_reply = rest and rest[0]["role"] == "assistant"
        if begins_reply and trial == {
            **request,
            "messages": messages[:first] + messages[-len(rest) :],
        }:
            before = text[: start - len(short)]
            return _Bookmark(api, before, opening, first, messages[: -len(rest)], rest[0], known)
    return None


def _item_starts(text: bytes, key: str) -> list[int]:
    """Where each item of a request's history begins. Empty if that cannot be told."""
    with suppress(ValueError, KeyError, RecursionError):
        history = bytes(msgspec.json.decode(text, type=dict[str, msgspec.Raw])[key])
        items = msgspec.json.decode(history, type=list[msgspec.Raw])
        starts, end = [], text.index(history)
        if text.find(history, end + 1) < 0:  # else another field holds the same
            for item in items:
                starts.append(text.index(b"{", end))
                end = starts[-1] + len(item)
        return starts
    return []
