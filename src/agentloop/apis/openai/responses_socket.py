"""Translating the Responses API's WebSocket frames to HTTP requests and responses, and back.

A client sends only its new items, and names the reply that they follow. Requests are recorded with
their whole history, so a trace is the same whichever way the client connected.
"""

from typing import Any, NamedTuple
from uuid import uuid4

from agentloop.apis.base import Response
from agentloop.apis.openai.responses import FINAL_EVENTS, OPENAI_RESPONSES
from agentloop.apis.streams import ERROR_EVENTS, Folded, server_sent_event, server_sent_events
from agentloop.apis.wire import without_keys
from agentloop.trace.fields import list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json, dumps, object_in

_PREVIOUS = "previous_response_id"
_FRAME_KEYS = ("type", "stream_id")


class _History(NamedTuple):
    previous: str | None
    """The id of a reply from before this connection, whose history comes first."""
    items: list[Any]
    is_on_server: bool


class HeldHistories:
    """The histories that the client expects the server to hold, for one connection's replies."""

    _MOST_REPLIES = 64

    def __init__(self) -> None:
        self._by_reply: dict[str, _History] = {}

    def in_full(self, frame: Json) -> Json:
        """Return the equivalent HTTP request body, with the earlier history filled in."""
        body = without_keys(frame, *_FRAME_KEYS) | {"stream": True}
        if (held := self._by_reply.get(text_at(frame, _PREVIOUS))) is None:
            return body
        body = without_keys(body, _PREVIOUS) | {"input": held.items + _items_in(frame)}
        return body | non_empty_fields(previous_response_id=held.previous)

    def is_on_server(self, frame: Json) -> bool:
        """Whether the server has the frame's history. It does not if we made or changed that."""
        held = self._by_reply.get(text_at(frame, _PREVIOUS))
        return held is None or held.is_on_server

    def remember(self, body: Json, stream: bytes, *, on_server: bool) -> None:
        reply = OPENAI_RESPONSES.fold(stream).reply
        if name := text_at(reply, "id"):
            items = _items_in(body) + list_at(reply, "output")
            self._by_reply[name] = _History(body.get(_PREVIOUS), items, on_server)
        if len(self._by_reply) > self._MOST_REPLIES:
            del self._by_reply[next(iter(self._by_reply))]


def is_request(frame: Json) -> bool:
    return frame.get("type") == "response.create"


def is_warm_up(frame: Json) -> bool:
    """Whether the frame only warms the server up, and generates nothing."""
    return frame.get("generate") is False or bool(value_at(frame, "prompt_cache_options.prewarm"))


def begins_reply(event: Json) -> bool:
    return event.get("type") == "response.created"


def ends_reply(event: Json) -> bool:
    return event.get("type") in (*FINAL_EVENTS, *ERROR_EVENTS)


def lane_of(frame: Json) -> str:
    """Return the frame's `stream_id`. Requests with the same one are answered in order."""
    return text_at(frame, "stream_id")


def frame_for(frame: Json, body: Json, edited: Json | None) -> Json:
    """Build the frame to send in place of the client's, with the whole history.

    `edited` is in the trace format, and replaces `body`.
    """
    if edited:
        messages = list(map(OPENAI_RESPONSES.self_contained, edited["messages"]))
        _, body = OPENAI_RESPONSES.encode_request("", {**edited, "messages": messages})
    own = {key: frame[key] for key in (*_FRAME_KEYS, "stream") if key in frame}
    return own | without_keys(body, "stream")


def as_http(event: Json, *, is_first: bool) -> tuple[int, bytes]:
    """Return the HTTP status and the chunk of the body that correspond to this event."""
    status = event.get("status")
    if is_first and event.get("type") == "error" and type(status) is int:
        return status, dumps({"error": event.get("error")})
    return 200, server_sent_event(without_keys(event, "stream_id"))


def events_of(response: Response, frame: Json) -> list[Json]:
    """Convert an HTTP response that we made into the events that answer this frame."""
    if response.status == 200:
        events = [object_in(data) for _, data in server_sent_events(response.body)]
    else:
        error = object_at(object_in(response.body), "error")
        events = [{"type": "error", "status": response.status, "error": error}]
    return [event | non_empty_fields(stream_id=frame.get("stream_id")) for event in events if event]


def warm_up_response(body: Json) -> Response:
    """Build an empty reply to a warm-up request, for when there is no server to give one."""
    reply = {"id": f"resp_{uuid4().hex}", "object": "response", "model": body.get("model")}
    reply |= {"status": "completed", "output": []}
    return Response(200, {}, OPENAI_RESPONSES.unfold(Folded(reply, True), body))


def _items_in(body: Json) -> list[Any]:
    if isinstance(text := body.get("input"), str):
        return [{"role": "user", "content": text}]
    return list_at(body, "input")
