"""Writing runs as one OTLP request, which a collector takes at `/v1/traces`."""

import time
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentloop import __version__
from agentloop.exporters.runs import Export, diagnose_run_trees
from agentloop.exporters.spans import OutgoingSpan, spans_in
from agentloop.exporters.timestamps import SECOND, Interval
from agentloop.trace.fields import non_empty_fields
from agentloop.trace.jsontext import Json, dumps

_INTERNAL, _CLIENT = 1, 3
_ERROR = 2


def as_otlp(export: Export, *, protobuf: bool = False) -> Iterator[bytes]:
    """Yield one OTLP request, as JSON or protobuf, with a trace for each top-level run."""
    roots, written = diagnose_run_trees(export), _modified_time(export.path)
    spans = []
    for root in roots:
        fallback = Interval(max(SECOND, written - (len(root.events) + 1) * SECOND), written)
        trace = root.id("trace", 32)
        spans += [_span(trace, span) for span in spans_in(root, None, fallback)]
    scope = {"scope": {"name": "agentloop", "version": __version__}, "spans": spans}
    resource = {"attributes": _attributes({"service.name": "agentloop"})}
    request = {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}
    yield _in_protobuf(request, spans) if protobuf else dumps(request) + b"\n"


def _in_protobuf(request: Json, spans: list[Json]) -> bytes:
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    for span in spans:  # OTLP's JSON has ids in hex, where protobuf's own has base64
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = b64encode(bytes.fromhex(span[key])).decode()
    return bytes(ParseDict(request, TracesData()).SerializeToString())


def _modified_time(path: str) -> int:
    """Return the file's mtime in nanoseconds, to date untimed runs: viewers search by date."""
    try:
        return int(Path(path).stat().st_mtime) * SECOND
    except OSError:  # standard input, or a member of an archive
        return int(time.time()) * SECOND


def _span(trace: str, span: OutgoingSpan) -> Json:
    events = [
        {"timeUnixNano": str(moment), "name": name, "attributes": _attributes(attributes)}
        for name, moment, attributes in span.events
    ]
    return non_empty_fields(
        traceId=trace,
        spanId=span.id,
        parentSpanId=span.parent,
        name=_valid_utf8(span.name),
        kind=_CLIENT if span.attributes["gen_ai.operation.name"] == "chat" else _INTERNAL,
        startTimeUnixNano=str(span.during.start),
        endTimeUnixNano=str(span.during.end),
        attributes=_attributes(span.attributes),
        events=events,
        status=span.error and {"code": _ERROR, "message": _valid_utf8(span.error)},
    )


def _attributes(values: Json) -> list[Json]:
    return [
        {"key": key, "value": _any_value(value)}
        for key, value in non_empty_fields(**values).items()
    ]


def _any_value(value: Any) -> Json:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_any_value, value))}}
    return {"stringValue": _valid_utf8(value)}


def _valid_utf8(text: str) -> str:
    """Replace lone surrogates, which would make protobuf refuse the whole request."""
    return text.encode(errors="replace").decode()
