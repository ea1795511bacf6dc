"""Anthropic's Messages API. The trace uses its format, so requests pass through unchanged.

Streams are folded here because the SDK's own folding hides failures: it completes cut-off arguments
and accepts a stream that never ends. A folded reply has two keys beyond the API's, so that nothing
is lost: `raw_arguments` (by call id, text that was not a JSON object) and `unknown_events`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agentloop.apis.base import Api, Folded, Memory, server_sent_event, server_sent_events
from agentloop.apis.providers import ANTHROPIC_PROVIDER
from agentloop.trace.blocks import are_messages, as_blocks, is_call
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields, object_at, text_at
from agentloop.trace.jsontext import Json, dumps, loads, object_in, show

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
        properties = {  # this API refuses a limit on a list's length
            name: {key: value for key, value in field.items() if key != "maxItems"}
            for name, field in schema["properties"].items()
        }
        schema = schema | {"properties": properties}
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
            reply={key: value for key, value in body.items() if key not in _MESSAGE_FIELDS} or None,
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
        return body if request.get("stream") else _unstreamed(body)

    def fold(self, stream: bytes) -> Folded:
        folder = _StreamFolder()
        events = [
            (name, data) for name, data in server_sent_events(stream) if data and name != "ping"
        ]
        for position, (name, data) in enumerate(events, 1):
            if name == "error":  # a gateway's error may not be JSON, or may have no type
                return Folded(folder.message(), False, object_in(data) or data)
            try:
                event = loads(data)
                if event["type"] == "error":
                    return Folded(folder.message(), False, event)
                if event["type"] == "message_stop":
                    return Folded(folder.message(), folder.is_complete)
                folder.apply(event)
            except (ValueError, LookupError, TypeError, AttributeError):
                cut_off = position == len(events)
                return Folded(folder.message(), False, None if cut_off else data)
        return Folded(folder.message(), False)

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
        return non_empty_fields(
            **{key: settings.get(key) for key in ("stop_sequences", "cache_control")}
        )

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
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._open: set[int] = set()

    @property
    def is_complete(self) -> bool:
        """Whether a stop reason came or every block closed. Gateways omit one, a break both."""
        return bool(self._message) and bool(self._message.get("stop_reason") or not self._open)

    def apply(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._message = {**event["message"]}
                given = self._message.get("content") or []
                self._blocks = {index: {**block} for index, block in enumerate(given)}
                self._pieces.clear()  # a gateway that starts again has dropped its first try
                self._open.clear()
            case "content_block_start":
                self._blocks[event["index"]] = {**event["content_block"]}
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
        raw_arguments = {}
        for index, block in self._blocks.items():
            if text := self._join_deltas(index, block):
                arguments = object_in(text)
                if arguments is None:
                    raw_arguments[str(block.get("id", ""))] = text
                else:
                    block["input"] = arguments
        message = {**self._message, "content": list(self._blocks.values())}
        return {**message, "raw_arguments": raw_arguments} if raw_arguments else message

    def _extend_block(self, event: Json) -> None:
        block, delta = self._blocks[event["index"]], {**event["delta"]}
        kind = delta.pop("type")
        if field := _APPENDS_TO.get(kind):
            self._pieces[event["index"]][field].append(str(delta[field]))
        elif kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]
        elif kind in _OVERWRITES:
            block |= delta
        else:
            self._message.setdefault("unknown_events", []).append(event)

    def _extend_message(self, event: Json) -> None:
        # Counts are totals so far, and a null keeps the earlier value.
        usage = {**(self._message.get("usage") or {}), **_non_null(event.get("usage") or {})}
        beside = {key: value for key, value in event.items() if key not in ("type", "delta")}
        for key in event["delta"]:
            self._message.setdefault(key, None)
        self._message |= {**_non_null(event["delta"]), **_non_null(beside), "usage": usage}

    def _move_to_incomplete(self, index: int) -> None:
        """Move a block that the server abandoned to where an unstreamed reply would hold it."""
        block = self._blocks.pop(index)
        arguments = self._join_deltas(index, block)
        if block.pop("input", None) is not None:
            block |= {"tool_use_id": block.pop("id", None), "partial_json": arguments}
        self._message["incomplete_content"] = [{**block, "type": f"incomplete_{block['type']}"}]

    def _join_deltas(self, index: int, block: Json) -> str:
        """Join a block's text deltas into the block, and return the JSON text of its arguments."""
        pieces = self._pieces.pop(index, {})
        arguments = "".join(pieces.pop("partial_json", []))
        for field, parts in pieces.items():
            block[field] = str(block.get(field) or "") + "".join(parts)
        return arguments


def _non_null(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _unstreamed(message: Json) -> Json:
    """Return a folded reply without our extra keys, as the API sends it when not streaming."""
    return {key: value for key, value in message.items() if key not in _OUR_EXTRA_KEYS}


def _stream_events(message: Json, complete: bool) -> Iterator[Json]:
    ending = {key: message[key] for key in _SENT_LAST if key in message}
    start = {**_unstreamed(message), **dict.fromkeys(ending), "content": []}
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
