"""Tracks one intercepted request, from the hooks' decision to the last byte of its response."""

import time
from collections.abc import Callable, Mapping

from agentloop.apis.base import Api, Response
from agentloop.capture.budget import Reservation
from agentloop.capture.hooks import Decision, Send, Stop
from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.events import Message
from agentloop.trace.jsontext import Json

_OVERLAP = 64
"""Bytes to search again, in case a stop reason is split between two chunks."""


class AbandonedError(Exception):
    """The error recorded when the client stops waiting for a reply."""

    def __init__(self) -> None:
        super().__init__("The client stopped waiting for the reply.")


class LiveExchange:
    """Holds the hooks' decision on a request, and collects its response as that arrives.

    `request` is in the trace's format. Without `deliver`, the response is not recorded.
    """

    def __init__(
        self,
        api: Api,
        request: Json,
        decision: Decision | None = None,
        run: int | None = None,
        deliver: Callable[[Response | None, BaseException | None], None] | None = None,
    ) -> None:
        self.api, self.request, self.decision, self.run = api, request, decision or Send(), run
        self.verdict: Verdict | None = None
        """The run's verdict, if the request was refused."""
        self.rewrite: Callable[[bytes], bytes] | None = None
        """Transforms each chunk of the body for the client. An empty chunk flushes it."""
        self.reservation: Reservation | None = None
        """Under a cost cap, what has been set aside for the request."""
        self.on_end: Callable[[LiveExchange], None] | None = None
        """Called by `finish`, whether the request was sent, served or refused."""
        self.began = time.monotonic()
        self._deliver = deliver
        self._head: Response | None = None
        self._body = bytearray()
        self._has_stopped = False

    def served(self) -> Response | None:
        """Build the response to a served or refused request. None means a broken connection."""
        decision = self.decision
        assert not isinstance(decision, Send)
        answer = self.api.refusal(decision.end) if isinstance(decision, Stop) else decision.answer
        return self.api.write_reply(answer, self.request)

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Note the response's status and headers, before any of its body."""
        self._head = Response(status, headers, b"")
        if status != 200:
            self.rewrite = None

    def add(self, decoded: bytes) -> None:
        """Buffer a chunk. Call before forwarding it: a client may act on a stream's last event."""
        if self._deliver:
            self._body += decoded
            if (stop := self.api.stop_event) and not self._has_stopped:
                start = max(len(self._body) - len(decoded) - _OVERLAP, 0)
                self._has_stopped = stop.search(self._body, start) is not None
            if self.api.last_event and self.api.last_event.match(_last_event_in(self._body)):
                self.finish()

    def must_be_read(self, *, is_success: bool) -> bool:
        """Return whether to read the whole response before the client is given it.

        An SDK would close an error unread before its retry, and a cost cap may need the price.
        """
        return not is_success or bool(self.reservation and self.reservation.must_settle)

    def note_reading(self, is_reading: bool) -> None:
        """Tell the cost reservation whether the client is reading the body."""
        if self.reservation:
            self.reservation.note_reading(is_reading)

    def reply_so_far(self) -> Message | None:
        """Return the reply if its stream has sent a stop reason but is still open."""
        if not (self._deliver and self._head and self._has_stopped):
            return None
        answer = self.api.read_reply(self._head._replace(body=bytes(self._body)))
        return answer if isinstance(answer, Message) else None

    def finish(self, error: BaseException | None = None) -> None:
        """Record the response received so far. Only the first call has an effect."""
        deliver, on_end = self._deliver, self.on_end
        self._deliver = self.on_end = None
        if deliver:
            deliver(self._head and self._head._replace(body=bytes(self._body)), error)
        if on_end:
            on_end(self)


def _last_event_in(stream: bytearray) -> bytes:
    """Return the stream's last server-sent event, or no bytes if that is incomplete."""
    for gap in (b"\n\n", b"\r\n\r\n"):
        if stream.endswith(gap):
            return bytes(stream[max(stream.rfind(gap, 0, -len(gap)), 0) :].lstrip())
    return b""
