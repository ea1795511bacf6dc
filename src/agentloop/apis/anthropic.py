"""Anthropic's Messages API. The trace uses its format, so requests pass through unchanged.

Streams are folded here because the SDK's own folding hides failures: it completes cut-off arguments
and accepts a stream that never ends. A folded reply has two keys beyond the API's, so that nothing
is lost: `raw_arguments` (by call id, text that was not a JSON object) and `unknown_events`.
"""

import re
from collections.abc import Iterator
from typing import Any

from agentloop.apis.base import Api, Memory
from agentloop.apis.providers import ANTHROPIC_PROVIDER
from agentloop.apis.streams import (
    EventReader,
    Folded,
    join_deltas,
    server_sent_event,
    server_sent_events,
)
from agentloop.apis.wire import without_keys
from agentloop.trace.blocks import are_messages, as_blocks, is_call, is_thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import object_at, text_at
from agentloop.trace.jsontext import Json, dumps, object_in, show

_PATH = r"(/messages|/publishers/anthropic/models/[^/]+:(streamR|r)awPredict)/?$"
_MESSAGE_FIELDS = ("type", "role", "content", "stop_reason", "usage", "raw_arguments")
_APPENDS_TO = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
_OVERWRITES = ("signature_delta", "compaction_delta")
_SENT_LAST = ("stop_reason", "stop_sequence", "stop_details")
_OUR_EXTRA_KEYS = ("raw_arguments", "unknown_events")
_PING = server_sent_event({"type": "ping"}, "ping")
"""Replaces each removed event, so that a client does not time out in a long gap."""


class Anthropic(Api):
    name = "anthropic"
    provider = ANTHROPIC_PROVIDER
    path = "/v1/messages"
    last_event = re.compile(rb"event: ?(message_stop|error)\r?\n")
    signs_history = True

    def asks_for_reply(self, path: str) -> bool:
        return re.search(_PATH, path) is not None

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        return body if are_messages(body.get("messages")) else None

    def answer_format(self, schema: Json) -> Json:
        """Leave out any limit on a list's length, which this API refuses."""
        fields = {name: without_keys(it, "maxItems") for name, it in schema["properties"].items()}
        schema = schema | {"properties": fields}
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def encode_request(self, target: str, request: Json) -> tuple[str, Json]:
        """Return both unchanged, since a trace already uses this API's format."""
        return target, request

    def decode_reply(self, body: Json) -> Message | None:
        if not isinstance(body.get("content"), list):
            return None
        content = as_blocks(body["content"])
        stop_reason, usage = body.get("stop_reason"), body.get("usage")
        raw_arguments = {key: str(text) for key, text in object_at(body, "raw_arguments").items()}
        for block in filter(is_call, content):
            if not isinstance(arguments := block.get("input", {}), dict):
                text = arguments if isinstance(arguments, str) else show(arguments)
                raw_arguments[str(block.get("id", ""))] = text
        return Message(
            role="assistant",
            producer="model",
            content=content,
            stop_reason=stop_reason if isinstance(stop_reason, str) else None,
            raw_arguments=raw_arguments or None,
            usage=usage if isinstance(usage, dict) else None,
            reply=without_keys(body, *_MESSAGE_FIELDS) or None,
        )

    def encode_reply(self, reply: Message, request: Json) -> Json:
        body = {
            "type": "message",
            "role": "assistant",
            **(reply.reply or {}),
            "content": reply.content,
            "stop_reason": reply.stop_reason,
            "usage": reply.usage or {"input_tokens": 0, "output_tokens": 0},
            "raw_arguments": reply.raw_arguments or {},
        }
        return body if request.get("stream") else without_keys(body, *_OUR_EXTRA_KEYS)

    def fold(self, stream: bytes) -> Folded:
        folder, events = _StreamFolder(), EventReader(stream)
        for kind, event in events:
            if kind == "message_stop":
                return Folded(folder.message(), folder.is_complete)
            try:
                folder.apply(event)
            except (ValueError, LookupError, TypeError, AttributeError):
                return Folded(folder.message(), False, show(event))
        return Folded(folder.message(), False, events.error)

    def unfold(self, folded: Folded, request: Json) -> bytes:
        events = list(_stream_events(folded.reply, folded.complete)) if folded.reply else []
        if isinstance(folded.error, dict):
            events.append({**folded.error, "type": "error"})
        return b"".join(server_sent_event(each, str(each.get("type"))) for each in events)

    def decode_error(self, body: Any) -> tuple[str, str] | None:
        details = body.get("error", body) if isinstance(body, dict) else None
        if isinstance(details, dict) and "message" in details:
            return text_at(details, "type"), str(details["message"])
        return None

    def encode_error(self, status: int, kind: str, message: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}

    def is_free_text(self, result: Json) -> bool:
        """Allow only text, images and documents: search results and tool references cannot mix."""
        kinds = (block.get("type") for block in as_blocks(result.get("content")))
        return all(kind in ("text", "image", "document") for kind in kinds)

    def settings_to_resend(self, settings: Json) -> Json:
        """Keep caching, and the stop sequences that keep a text agent from inventing results."""
        kept = ("stop_sequences", "cache_control")
        return {key: settings[key] for key in kept if settings.get(key)}

    def held_as(self, request: Json, reply: Message) -> str | None:
        return text_at(reply.reply, "id") if request.get("thread") else None

    def held_settings(self, request: Json) -> Json:
        return {key: request[key] for key in ("system", "tools") if key in request}

    def continued_from(self, request: Json) -> str | None:
        return text_at(request, "thread.previous_message_id") or None

    def without_held_history(self, request: Json) -> Json:
        return {**request, "thread": {"type": "create"}}


ANTHROPIC = Anthropic()


class _StreamFolder:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, list[Json]] = {}
        """Each block as it was opened, followed by its deltas."""
        self._open: set[int] = set()

    @property
    def is_complete(self) -> bool:
        """Whether a stop reason came or every block closed. Gateways omit one, a break both."""
        return bool(self._message) and bool(self._message.get("stop_reason") or not self._open)

    def apply(self, event: Json) -> None:
        match event["type"]:
            case "message_start":  # a gateway that starts again has dropped its first try
                self._message = {**event["message"]}
                given = self._message.get("content") or []
                self._blocks = {index: [{**block}] for index, block in enumerate(given)}
                self._open.clear()
            case "content_block_start":
                self._blocks[event["index"]] = [{**event["content_block"]}]
                self._open.add(event["index"])
                if self._message.get("incomplete_content"):  # the reply went on after all
                    self._message["incomplete_content"] = []
                if event["content_block"].get("type") == "fallback":
                    self._message["model"] = event["content_block"]["to"]["model"]
            case "content_block_delta":
                self._extend_block(event)
            case "content_block_stop":
                self._open.discard(event.get("index", 0))
                if event.get("incomplete"):
                    self._move_to_incomplete(event["index"])
            case "message_delta":
                self._extend_message(event)
            case "ping":
                pass
            case _:
                self._message.setdefault("unknown_events", []).append(event)

    def message(self) -> Json | None:
        if not self._message:
            return None
        content, raw_arguments = [], {}
        for block, text in map(_join_block, self._blocks.values()):
            if (arguments := object_in(text)) is not None:
                block["input"] = arguments
            elif text:
                raw_arguments[str(block.get("id", ""))] = text
            content.append(block)
        message = {**self._message, "content": content}
        return {**message, "raw_arguments": raw_arguments} if raw_arguments else message

    def _extend_block(self, event: Json) -> None:
        pieces, delta = self._blocks[event["index"]], event["delta"]
        if field := _APPENDS_TO.get(delta["type"]):
            pieces.append({field: str(delta[field])})
        elif delta["type"] == "citations_delta":
            pieces.append({"citations": [delta["citation"]]})
        elif delta["type"] in _OVERWRITES:
            pieces[0] |= without_keys(delta, "type")
        else:
            self._message.setdefault("unknown_events", []).append(event)

    def _extend_message(self, event: Json) -> None:
        # Counts are totals so far, and a null keeps the earlier value.
        usage = {**(self._message.get("usage") or {}), **_non_null(event.get("usage") or {})}
        beside = without_keys(event, "type", "delta")
        for key in event["delta"]:
            self._message.setdefault(key, None)
        self._message |= {**_non_null(event["delta"]), **_non_null(beside), "usage": usage}

    def _move_to_incomplete(self, index: int) -> None:
        """Move a block that the server abandoned to where an unstreamed reply would hold it."""
        block, arguments = _join_block(self._blocks.pop(index))
        if block.pop("input", None) is not None:
            block |= {"tool_use_id": block.pop("id", None), "partial_json": arguments}
        self._message["incomplete_content"] = [{**block, "type": f"incomplete_{block['type']}"}]


def _join_block(pieces: list[Json]) -> tuple[Json, str]:
    """Join a block with its deltas, and return it apart from the JSON text of its arguments."""
    block = join_deltas(pieces, _APPENDS_TO.values())
    return without_keys(block, "partial_json"), text_at(block, "partial_json")


def _non_null(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _stream_events(message: Json, complete: bool) -> Iterator[Json]:
    ending = {key: message[key] for key in _SENT_LAST if key in message}
    start = {**without_keys(message, *_OUR_EXTRA_KEYS), **dict.fromkeys(ending), "content": []}
    yield {"type": "message_start", "message": start}
    unknown = message.get("unknown_events", [])
    for index, block in enumerate(message["content"]):
        raw = message.get("raw_arguments", {}).get(str(block.get("id", "")))
        opening, deltas = _split_block(block, raw)
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield from (event for event in unknown if event.get("index") == index)
        if complete or index < len(message["content"]) - 1:
            yield {"type": "content_block_stop", "index": index}
    yield from (event for event in unknown if "index" not in event)
    if complete or ending.get("stop_reason"):
        yield {"type": "message_delta", "delta": ending, "usage": message.get("usage") or {}}
    if complete:
        yield {"type": "message_stop"}


def _split_block(block: Json, raw_arguments: str | None) -> tuple[Json, list[Json]]:
    """Split a block into the form that starts it in a stream, and the deltas that fill it."""
    kind = block.get("type")
    if raw_arguments is not None or isinstance(block.get("input"), dict):
        text = dumps(block["input"]).decode() if raw_arguments is None else raw_arguments
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    if kind not in ("text", "thinking"):
        return block, []
    opening, deltas = {**block, kind: ""}, [{"type": f"{kind}_delta", kind: block.get(kind, "")}]
    if block.get("signature"):
        opening["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    if isinstance(block.get("citations"), list):
        opening["citations"] = []
        deltas += [{"type": "citations_delta", "citation": each} for each in block["citations"]]
    return opening, deltas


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
