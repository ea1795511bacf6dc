"""Removing thinking blocks from a Messages API response while it is being forwarded."""

import re

from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.streams import server_sent_event, server_sent_events
from agentloop.trace.blocks import as_blocks, is_thinking
from agentloop.trace.fields import object_at, text_at
from agentloop.trace.jsontext import dumps, object_in

_PING = server_sent_event({"type": "ping"}, "ping")
"""Replaces each removed event, so that a client does not time out in a long gap."""


class ThinkingRemover:
    """Removes the thinking blocks from a response while it is being forwarded.

    Call it with each chunk of the body, and then with `b""`. It returns the bytes to forward.
    """

    def __init__(self) -> None:
        self._unsent = b""
        self._is_stream = False
        self._removed: set[int] = set()

    def __call__(self, piece: bytes) -> bytes:
        self._unsent += piece
        self._is_stream = self._is_stream or ANTHROPIC.is_stream(self._unsent)
        if not self._is_stream:
            return b"" if piece else _without_thinking(self._unsent)
        *events, self._unsent = re.split(rb"\r?\n\r?\n", self._unsent)
        return b"".join(map(self._filter_event, events)) + (b"" if piece else self._unsent)

    def _filter_event(self, text: bytes) -> bytes:
        name, data = next(server_sent_events(text))
        event = object_in(data) or {}
        if type(index := event.get("index")) is not int:
            return text + b"\n\n"
        if is_thinking(object_at(event, "content_block")):
            self._removed.add(index)
        if index in self._removed:
            return _PING
        index -= sum(removed < index for removed in self._removed)
        return server_sent_event({**event, "index": index}, name or text_at(event, "type"))


def _without_thinking(body: bytes) -> bytes:
    if (reply := object_in(body)) is None or "content" not in reply:
        return body
    kept = [block for block in as_blocks(reply["content"]) if not is_thinking(block)]
    return dumps({**reply, "content": kept})
