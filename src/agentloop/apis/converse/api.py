"""Decoding Bedrock Converse requests and replies. The URL gives the model and if it streams."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import unquote
from zlib import crc32

from agentloop.apis.base import Api, Memory, Response
from agentloop.apis.converse import messages as converse
from agentloop.apis.providers import BEDROCK_PROVIDER
from agentloop.apis.streams import Folded, join_deltas
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import are_messages, is_call
from agentloop.trace.events import Failure, Message
from agentloop.trace.fields import list_at, object_at, text_at
from agentloop.trace.jsontext import Json, object_in

_PATH = re.compile(r"/model/(?P<model>[^?]+)/converse(?P<stream>-stream)?/?(?=\?|$)")
_PRELUDE = struct.Struct(">III")
"""The length of the frame, that of its headers, and a checksum of those two."""
_CHECKSUM_SIZE = 4
_STRING_TYPE = 7
"""The type of every header that Bedrock sends."""


class Converse(Api):
    name = "converse"
    provider = BEDROCK_PROVIDER
    path = ""
    is_read_only = True

    def asks_for_reply(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def decode_request(self, target: str, body: Json, memory: Memory) -> Json | None:
        if not (called := _PATH.search(target)) or not are_messages(body.get("messages")):
            return None
        messages = [
            {"role": message.role, "content": message.content}
            for sent in body["messages"]
            for message in converse.messages_of(sent)
        ]
        request = converse.settings(body) | {"model": unquote(called["model"])}
        return request | ({"stream": True} if called["stream"] else {}) | {"messages": messages}

    def decode_reply(self, body: Json) -> Message | None:
        reply = converse.reply_in(body)
        for call in filter(is_call, reply.content) if reply else ():
            call.setdefault("input", {})  # a stream gives nothing for a call with no arguments
        return reply

    def is_stream(self, body: bytes) -> bool:
        return _is_framed(body)

    def fold(self, stream: bytes) -> Folded:
        pieces: dict[str, list[Json]] = defaultdict(list)
        about: Json = {}
        error = None
        for headers, event in _frames(stream):
            kind = headers.get(":event-type")
            if fault := headers.get(":exception-type") or headers.get(":error-code"):
                error = {"__type": fault, "message": headers.get(":error-message", ""), **event}
                break
            if kind in ("contentBlockStart", "contentBlockDelta"):
                pieces[text_at(event, "contentBlockIndex")].append(_piece_of_block(event))
            elif kind in ("messageStop", "metadata"):
                about |= event
        blocks = [join_deltas(each, ("text", "input")) for each in pieces.values()]
        message = {"role": "assistant", "content": list(filter(None, blocks))}
        reply = {**about, "output": {"message": message}} if blocks or about else None
        return Folded(reply, "stopReason" in about, error)

    def decode_error(self, body: Any) -> tuple[str, str] | None:
        message = text_at(body, "message", "Message")
        return (text_at(body, "__type").rpartition("#")[2], message) if message else None

    def read_reply(
        self, response: Response, error: BaseException | None = None
    ) -> Message | Failure:
        """Parse a response, taking an error's kind from the `x-amzn-errortype` header."""
        answer = super().read_reply(response, error)
        if isinstance(answer, Failure):
            kind = text_at(answer.headers, "x-amzn-errortype").partition(":")[0]
            answer.error = kind or answer.error
        return answer

    def encode_error(self, status: int, kind: str, message: str) -> Json:
        return {"__type": kind, "message": message}

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise AgentloopError("Bedrock's Converse API can be recorded, but not sent or replayed.")

    encode_request = encode_reply = unfold = _refuse


CONVERSE = Converse()


def _piece_of_block(event: Json) -> Json:
    """Return what an event adds to its content block, in the shape of a whole block."""
    start, delta = object_at(event, "start"), object_at(event, "delta")
    text = text_at(delta, "text", "toolUse.input", "reasoningContent.text")
    if "text" in delta:
        return {"text": text}
    if "toolUse" in delta:
        return {"toolUse": {"input": text}}
    if "reasoningContent" in delta:
        return {"reasoningContent": {"reasoningText": {"text": text}}}
    if parts := list_at(delta, "toolResult"):
        return {"toolResult": {"content": parts}}
    return {key: start[key] for key in start if object_at(start, key)}


def _is_framed(body: bytes) -> bool:
    """Whether the body begins with a binary frame of an AWS event stream."""
    return len(body) >= _PRELUDE.size and _PRELUDE.unpack_from(body)[2] == crc32(body[:8])


def _frames(stream: bytes) -> Iterator[tuple[dict[str, str], Json]]:
    """Yield each frame's headers and payload, up to the first that is cut off or corrupt."""
    start = 0
    while _is_framed(stream[start : start + _PRELUDE.size]):
        length, headers_length, _ = _PRELUDE.unpack_from(stream, start)
        if not _PRELUDE.size + headers_length + _CHECKSUM_SIZE <= length <= len(stream) - start:
            return
        end = start + length - _CHECKSUM_SIZE
        if crc32(stream[start:end]) != int.from_bytes(stream[end : end + _CHECKSUM_SIZE], "big"):
            return
        inside = stream[start + _PRELUDE.size : end]
        yield _parse_headers(inside[:headers_length]), object_in(inside[headers_length:]) or {}
        start += length


def _parse_headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        name, data = data[1 : 1 + data[0]], data[1 + data[0] :]
        if not data or data[0] != _STRING_TYPE:
            break
        end = 3 + int.from_bytes(data[1:3], "big")
        headers[name.decode(errors="replace")] = data[3:end].decode(errors="replace")
        data = data[end:]
    return headers
