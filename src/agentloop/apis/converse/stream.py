"""Assembling the binary frames of a ConverseStream reply into the body that Converse returns."""

import struct
from collections.abc import Iterator
from zlib import crc32

from agentloop.apis.base import Folded
from agentloop.trace.fields import list_at, object_at, text_at
from agentloop.trace.jsontext import Json, object_in

_PRELUDE = struct.Struct(">III")
"""The length of the frame, that of its headers, and a checksum of those two."""
_CHECKSUM_SIZE = 4
_STRING_TYPE = 7
"""The type of every header that Bedrock sends."""


def is_framed(body: bytes) -> bool:
    return len(body) >= _PRELUDE.size and _PRELUDE.unpack_from(body)[2] == crc32(body[:8])


def fold(stream: bytes) -> Folded:
    blocks: dict[str, Json] = {}
    about: Json = {}
    error = None
    for headers, event in _frames(stream):
        kind = headers.get(":event-type")
        if fault := headers.get(":exception-type") or headers.get(":error-code"):
            error = {"__type": fault, "message": headers.get(":error-message", ""), **event}
            break
        if kind in ("contentBlockStart", "contentBlockDelta"):
            block = blocks.setdefault(text_at(event, "contentBlockIndex"), {})
            start = object_at(event, "start")
            block |= {key: start[key] for key in start if object_at(start, key)}
            _apply_delta(block, object_at(event, "delta"))
        elif kind in ("messageStop", "metadata"):
            about |= event
    message = {"role": "assistant", "content": [block for block in blocks.values() if block]}
    reply = {**about, "output": {"message": message}} if blocks or about else None
    return Folded(reply, "stopReason" in about and not error, error)


def _apply_delta(block: Json, delta: Json) -> None:
    if "text" in delta:
        _append(block, "text", text_at(delta, "text"))
    elif "toolUse" in delta:
        _append(_ensure_object(block, "toolUse"), "input", text_at(delta, "toolUse.input"))
    elif "reasoningContent" in delta:
        thought = _ensure_object(_ensure_object(block, "reasoningContent"), "reasoningText")
        _append(thought, "text", text_at(delta, "reasoningContent.text"))
    elif parts := list_at(delta, "toolResult"):
        result = _ensure_object(block, "toolResult")
        result["content"] = list_at(result, "content") + parts


def _ensure_object(holder: Json, key: str) -> Json:
    holder[key] = inner = object_at(holder, key)
    return inner


def _append(holder: Json, key: str, text: str) -> None:
    holder[key] = text_at(holder, key) + text


def _frames(stream: bytes) -> Iterator[tuple[dict[str, str], Json]]:
    """Yield each frame's headers and payload, up to the first that is cut off or corrupt."""
    start = 0
    while is_framed(stream[start : start + _PRELUDE.size]):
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
