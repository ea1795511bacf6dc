"""Decodes OTLP protobuf: one request, or a collector's file of length-prefixed requests."""

import io
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any

from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import read_whole
from agentloop.importers.files.records import Record
from agentloop.importers.split_logs import BINARY_IDS
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report

_OPENING = re.compile(rb"(?P<length>[\0-\x09]...)?\n[\x80-\xff]{0,4}[\0-\x7f][\n\x12]", re.DOTALL)


def unpack(file: io.BufferedReader, report: Report) -> Iterable[Record] | None:
    """Return the records of an OTLP protobuf file, or None for any other file."""
    # Protobuf has no signature, and its first bytes could be text, so also look for span ids.
    head = file.peek()
    if not (opening := _OPENING.match(head)) or not BINARY_IDS.search(head):
        return None
    data = read_whole(file)
    return (
        Record(_decode(each)) for each in (_split_frames(data) if opening["length"] else [data])
    )


def _split_frames(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "big")
        if end > len(data):
            raise AgentloopError("its OTLP protobuf is cut off: export it again")
        yield data[start + 4 : end]
        start = end


def _decode(message: bytes) -> Json:
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        document: Json = MessageToDict(TracesData.FromString(message))
    except DecodeError:
        raise AgentloopError("its OTLP protobuf is cut off or damaged: export it again") from None
    for resource in document.get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                _convert_ids_to_hex(span)
    return document


def _convert_ids_to_hex(span: Any) -> None:
    """Convert a span's ids from protobuf's base64 to hex, as in OTLP's JSON and every viewer."""
    for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
        span[key] = b64decode(span[key]).hex()
