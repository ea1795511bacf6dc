"""Caching the history that requests resend, so that it is not parsed or hashed again.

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
from agentloop.stitch.digests import Digested, Sent, prefix_digests
from agentloop.trace.blocks import SYSTEM_WIRE
from agentloop.trace.jsontext import Json, dumps, loads, object_in
from agentloop.trace.text import shared_start

_REMEMBERED_REQUESTS = 8
_MOST_NEW_MESSAGES = 8
"""A request seldom brings more new messages than this."""
_LONG_HISTORY = 32
"""A new bookmark is worth making for this many items, in all or after the last bookmark."""
_TAIL_LENGTHS = range(8, 16)
"""How many items may follow a new bookmark. Clients move cache markers among the latest."""
_OPENING_MESSAGES = 4
"""This many messages reach past a prompt that is always kept, into turns that may be trimmed."""
_MOST_MISSES = 4
"""After this many long requests with no cache hit, only an opening seen before is bookmarked."""
_MOST_BOOKMARKS = 64
_MOST_BOOKMARKED_BYTES = 16 * 2**20

_NOTHING = Digested([], [0])
_Decode = Callable[[bytes], Json | None]


@dataclass(eq=False)
class _Bookmark:
    """A cached prefix of a request, which ends where a reply begins in its history."""

    api: Api
    text: bytes
    """The request's bytes up to the bookmark."""
    opening: bytes
    """The request with only its first items. They may hold settings, so they are always read."""
    opening_messages: int
    messages: list[Json]
    """The decoded messages before the bookmark."""
    reply: Json
    known: Digested
    """The digests computed so far, for a prefix of `messages`."""


class HistoryCache:
    """Decodes and digests requests, with a cache of the latest requests' prefixes."""

    def __init__(self) -> None:
        self._bookmarks: deque[_Bookmark] = deque(maxlen=_MOST_BOOKMARKS)
        self._openings: deque[int] = deque(maxlen=_MOST_BOOKMARKS)
        self._misses = 0
        self._latest: deque[tuple[list[bytes], list[Sent]]] = deque(maxlen=_REMEMBERED_REQUESTS)

    def decode(self, api: Api, target: str, text: bytes, memory: Memory) -> Json | None:
        """Decode a request to the trace format. Its messages are shared: do not change them."""
        decode = partial(_decode_bytes, api, target, memory)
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
                moved = is_far and _make_bookmark(api, text, short, request, decode, old.known)
                self._keep(moved or old)
                self._misses = 0
                return request
        request = decode(text)
        if request and len(request["messages"]) >= _LONG_HISTORY:
            self._maybe_bookmark(api, text, request, decode)
        return request

    def read(self, messages: list[Json]) -> Digested:
        for mark in self._bookmarks:
            length = len(mark.messages)
            if length < len(messages) and all(map(is_, mark.messages, messages)):
                whole = self._read_after(mark.known, messages)
                if len(mark.known.sent) < length:
                    mark.known = Digested(whole.sent[:length], whole.prefixes[: length + 1])
                return whole
        return self._read_after(_NOTHING, messages)

    def _read_after(self, known: Digested, messages: list[Json]) -> Digested:
        rest = self._digest_messages(messages[len(known.sent) :])
        prefixes = known.prefixes + prefix_digests(rest, known.prefixes[-1])[1:]
        return Digested(known.sent + rest, prefixes)

    def _maybe_bookmark(self, api: Api, text: bytes, request: Json, decode: _Decode) -> None:
        """Bookmark a request, unless recent ones never hit the cache, as with a sliding window."""
        opening = hash(dumps(request["messages"][:_OPENING_MESSAGES]))
        is_worth_it = self._misses < _MOST_MISSES or opening in self._openings
        self._openings.append(opening)
        self._misses += 1
        if is_worth_it and (new := _make_bookmark(api, text, text, request, decode, _NOTHING)):
            self._keep(new)

    def _keep(self, mark: _Bookmark) -> None:
        marks = self._bookmarks
        while marks and sum(len(each.text) for each in marks) > _MOST_BOOKMARKED_BYTES:
            marks.pop()
        marks.appendleft(mark)

    def _digest_messages(self, messages: list[Json]) -> list[Sent]:
        # Compare as JSON text, since a client may edit its messages in place, and `1 == True`.
        texts = list(map(dumps, messages))
        sent: list[Sent] = []
        for old_texts, old_sent in self._latest:
            middle = len(old_texts) // 2
            if old_texts[middle : middle + 1] == texts[middle : middle + 1]:
                shared = shared_start(old_texts, texts)
                texts[:shared], sent = old_texts[:shared], old_sent[:shared]
                break
        # A client that trims its history shares no prefix with its latest request.
        is_trimmed = len(texts) - len(sent) > _MOST_NEW_MESSAGES and self._latest
        known = dict(zip(*self._latest[0], strict=True)) if is_trimmed else {}
        sent += (known.get(text) or Sent(loads(text)) for text in texts[len(sent) :])
        self._latest.appendleft((texts, sent))
        return sent


def _decode_bytes(api: Api, target: str, memory: Memory, text: bytes) -> Json | None:
    body = object_in(text)
    return None if body is None else api.decode_request(target, body, memory)


def _make_bookmark(
    api: Api, text: bytes, short: bytes, request: Json, decode: _Decode, known: Digested
) -> _Bookmark | None:
    """Make a bookmark near the request's end. `short` is `text`, perhaps without older items.

    A position is usable if what follows it decodes the same without the items before it.
    """
    starts, messages = _item_starts(short, api.history_key), request["messages"]
    if len(starts) <= _TAIL_LENGTHS.stop:
        return None
    first = 0 if SYSTEM_WIRE in request else 1
    # The settings may be in one item, or in two: the tools, and then the system prompt.
    for opening, items in product((short[: starts[1]], short[: starts[2]]), _TAIL_LENGTHS):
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
    """Return the byte offset of each item in a request's history, or `[]` if that is unclear."""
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
