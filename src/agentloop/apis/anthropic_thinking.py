"""Taking the thinking out of a reply of the Messages API, while the reply is passing."""

import re

from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import server_sent_event, server_sent_events
from agentloop.trace.blocks import as_blocks, is_thinking
from agentloop.trace.fields import object_at, text_at
from agentloop.trace.jsontext import dumps, object_in

_PING = server_sent_event({"type": "ping"}, "ping")
"""Stands in for each event that is left out, so that a client does not time out in a long gap."""


class ThinkingRemover:
    """Takes each piece of a body, and at last an empty one. It gives what to pass on."""

    def __init__(self) -> None:
        self._unsent = b""
        self._is_stream = False
        self._removed: set[int] = set()

    def __call__(self, piece: bytes) -> bytes:
        self._unsent += piece
        self._is_stream = self._is_stream or ANTHROPIC.is_stream(self._unsent)
        if not self._is_stream:
            return b"" if piece else _whole(self._unsent)
        *events, self._unsent = re.split(rb"\r?\n\r?\n", self._unsent)
        return b"".join(map(self._event, events)) + (b"" if piece else self._unsent)

    def _event(self, text: bytes) -> bytes:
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


def _whole(body: bytes) -> bytes:
    if (reply := object_in(body)) is None or "content" not in reply:
        return body
    kept = [block for block in as_blocks(reply["content"]) if not is_thinking(block)]
    return dumps({**reply, "content": kept})
