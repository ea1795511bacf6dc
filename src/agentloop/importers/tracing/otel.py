"""Parses OpenTelemetry spans from OTLP protobuf, and the JSON that SDKs and viewers save."""

import io
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any

from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import read_whole
from agentloop.importers.files.records import Record
from agentloop.importers.split_logs import BINARY_IDS
from agentloop.importers.tracing.containers import Container
from agentloop.importers.tracing.span import Span, flatten, parse_time, parsed
from agentloop.trace.fields import list_at, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report

_HOLDERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "instrumentation_library_spans"),
    *("resourceLogs", "resource_logs", "scopeLogs", "scope_logs", "logRecords", "log_records"),
    *("spans", "child_spans", "children", "data", "traces", "trace", "result"),
)
_ID = (
    *("spanId", "span_id", "spanID", "context.span_id", "spanContext.spanId", "SpanId"),
    "SpanContext.SpanID",
)
_TRACE = (
    *("traceId", "trace_id", "traceID", "context.trace_id", "spanContext.traceId", "TraceId"),
    "SpanContext.TraceID",
)
_PARENT = (
    *("parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parentId", "ParentSpanId"),
    *("parent.span_id", "parentSpanContext.spanId", "Parent.SpanID"),
)
_NAME = ("name", "operationName", "span_name", "SpanName", "Name")
_START = (
    *("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"),
    *("start_timestamp", "timestamp", "Timestamp", "StartTime"),
)
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime", "end_timestamp", "EndTime")
_ATTRIBUTES = ("attributes", "tags", "span_attributes", "SpanAttributes", "Attributes")
_STATUS = (
    *("status.code", "status.status_code", "status_code", "otel_status_code", "StatusCode"),
    "Status.Code",
)
_REASON = (
    *("status.message", "status.description", "status_message", "otel_status_message"),
    "Status.Description",
)
_TYPE = re.compile(r"(?i)(string|bool|int|double|bytes|array|kvlist)_?value")
_OPENING = re.compile(rb"(?P<length>[\0-\x09]...)?\n[\x80-\xff]{0,4}[\0-\x7f][\n\x12]", re.DOTALL)


def _span_of(value: Json, _parent: Span | None) -> Span | None:
    """Convert a span or a log record. Return None for any other object."""
    fields = _nest_columns(value)
    if "body" in fields and text_at(fields, *_ID) and not text_at(fields, *_NAME):
        return _log_record(fields)
    return _span(fields) if _is_span(fields) else None


def _nest_columns(row: Json) -> Json:
    """Nest the `context.*` and `attributes.*` columns of a row of Phoenix's table."""
    if "context.span_id" not in row:
        return row
    fields = dict(row)
    for holder in ("context", "attributes"):
        columns = {key: row[key] for key in row if key.startswith(f"{holder}.")}
        fields[holder] = object_at(row, holder) | {
            key.partition(".")[2]: value for key, value in columns.items() if value is not None
        }
    return fields


def _is_span(fields: Json) -> bool:
    # Node's SDK and Zipkin name a span's id `id`.
    has_id = text_at(fields, *_ID) or (text_at(fields, "id") and text_at(fields, "traceId"))
    is_timed = value_at(fields, *_START) is not None and bool(text_at(fields, *_ID))
    is_described = any(key in fields for key in _ATTRIBUTES)
    is_named, is_traced = bool(text_at(fields, *_NAME)), bool(text_at(fields, *_TRACE))
    return bool(has_id) and is_named + is_described + (is_timed and is_traced) >= 2


def _span(fields: Json) -> Span:
    attributes = _attributes(value_at(fields, *_ATTRIBUTES))
    if kind := text_at(fields, "span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    start, microseconds = _time(value_at(fields, *_START)), number_at(fields, "duration")
    end = _time(value_at(fields, *_END))
    if end is None and start and microseconds is not None:
        end = start + microseconds / 1e6
    span = Span(
        trace=_id_at(fields, *_TRACE),
        id=_id_at(fields, *_ID, "id"),
        parent=_id_at(fields, *_PARENT, "references.0.spanID"),
        name=text_at(fields, *_NAME),
        start=start,
        end=end,
        attributes=attributes,
        events=[_event(event) for event in list_at(fields, "events", "logs", "Events")],
        dropped=int(number_at(fields, "droppedAttributesCount", "dropped_attributes_count") or 0),
    )
    status = text_at(fields, *_STATUS, "status") or span.text("otel.status_code")
    if status == "2" or status.upper().endswith("ERROR") or attributes.get("error") is True:
        span.error = text_at(fields, *_REASON) or span.text("otel.status_description")
    return span


def _log_record(fields: Json) -> Span:
    """Convert a log record to an event of its span. Some instrumentations log messages this way."""
    attributes = _attributes(fields.get("attributes"))
    name = text_at(fields, "eventName", "event_name") or str(attributes.get("event.name", ""))
    body = parsed(_any_value(fields["body"]))
    event = name, attributes | (body if isinstance(body, dict) else {})
    return Span(_id_at(fields, *_TRACE), _id_at(fields, *_ID), events=[event])


def _event(event: Any) -> tuple[str, Json]:
    attributes = _attributes(value_at(event, "attributes", "fields", "Attributes"))
    return text_at(event, "name", "event_name", "Name") or text_at(attributes, "event"), attributes


def _id_at(fields: Json, *paths: str) -> str:
    """Return an id without its `0x`. One that is all zeros stands for none, and becomes empty."""
    text = text_at(fields, *paths).removeprefix("0x")
    return text if text.strip("0") else ""


def _time(value: Any) -> float | None:
    match value:
        case [int(seconds), int(nanoseconds)]:  # Node's SDK
            return parse_time(seconds + nanoseconds / 1e9)
    return parse_time(value)


def _attributes(given: Any) -> Json:
    """Convert attributes that are an object, or a list of keys with their values."""
    given = parsed(given)
    if not isinstance(given, list):
        return flatten(given) if isinstance(given, dict) else {}
    values = {text_at(p, "key", "Key", "name"): value_at(p, "value", "Value.Value") for p in given}
    return {key: _any_value(value) for key, value in values.items() if key}


def _any_value(value: Any) -> Any:
    """Unwrap an OTLP `AnyValue`, whose key is its type. The other types' keys may be null."""
    if not isinstance(value, dict) or not all(map(_TYPE.fullmatch, value)):
        return value
    kind, inner = next(((key, each) for key, each in value.items() if each is not None), ("", None))
    if kind.lower().startswith("array"):
        return [_any_value(item) for item in list_at(inner, "values")]
    if kind.lower().startswith("kvlist"):
        return _attributes(list_at(inner, "values"))
    return inner


def unpack(file: io.BufferedReader, _report: Report) -> Iterable[Record] | None:
    """Return the records of an OTLP protobuf file, or None for any other file."""
    # Protobuf has no signature, and its first bytes could be text, so also look for span ids.
    head = file.peek()
    if not (opening := _OPENING.match(head)) or not BINARY_IDS.search(head):
        return None
    data = read_whole(file)
    return map(_decode_protobuf, _split_frames(data) if opening["length"] else [data])


def _split_frames(data: bytes) -> Iterator[bytes]:
    """Split a collector's file, in which each request follows its length."""
    start = 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "big")
        if end > len(data):
            raise AgentloopError("its OTLP protobuf is cut off: export it again")
        yield data[start + 4 : end]
        start = end


def _decode_protobuf(message: bytes) -> Record:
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
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = b64decode(span[key]).hex()  # as in OTLP's JSON and every viewer
    return Record(document)


SPANS = Container(_span_of, _HOLDERS)
