"""Parses OpenTelemetry spans from the JSON layouts that SDKs, collectors and viewers save."""

import re
from typing import Any

from agentloop.importers.tracing.containers import Container
from agentloop.importers.tracing.span import Span, flatten, parse_time, parsed
from agentloop.trace.fields import list_at, number_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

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
_EVENT_NAME = ("eventName", "event_name")


def _span_of(value: Json, _parent: Span | None) -> Span | None:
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
    parents = (each for each in list_at(fields, "references") if text_at(each, "spanID"))
    span = Span(
        trace=_clean_id(text_at(fields, *_TRACE)),
        id=_clean_id(text_at(fields, *_ID, "id")),
        parent=_clean_id(text_at(fields, *_PARENT) or text_at(next(parents, None), "spanID")),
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
    name = text_at(fields, *_EVENT_NAME) or str(attributes.get("event.name", ""))
    body = parsed(_any_value(fields["body"]))
    event = name, attributes | (body if isinstance(body, dict) else {})
    return Span(
        _clean_id(text_at(fields, *_TRACE)), _clean_id(text_at(fields, *_ID)), events=[event]
    )


def _event(event: Any) -> tuple[str, Json]:
    attributes = _attributes(value_at(event, "attributes", "fields", "Attributes"))
    return text_at(event, "name", "event_name", "Name") or text_at(attributes, "event"), attributes


def _clean_id(text: str) -> str:
    return text.removeprefix("0x") if text.removeprefix("0x").strip("0") else ""


def _time(value: Any) -> float | None:
    match value:
        case [int(seconds), int(nanoseconds)]:  # Node's SDK
            return parse_time(seconds + nanoseconds / 1e9)
    return parse_time(value)


def _attributes(given: Any) -> Json:
    given = parsed(given)
    if isinstance(given, list):
        return {key: _any_value(value) for key, value in map(_key_and_value, given) if key}
    return flatten(given) if isinstance(given, dict) else {}


def _key_and_value(pair: Any) -> tuple[str, Any]:
    return text_at(pair, "key", "Key", "name"), value_at(pair, "value", "Value.Value")


def _any_value(value: Any) -> Any:
    """Unwrap an OTLP `AnyValue`, whose key is its type. The other types' keys may be null."""
    if not isinstance(value, dict) or not all(map(_TYPE.fullmatch, value)):
        return value
    kind, inner = next(((key, each) for key, each in value.items() if each is not None), ("", None))
    if kind.lower().startswith("array"):
        return [_any_value(item) for item in list_at(inner, "values")]
    if kind.lower().startswith("kvlist"):
        pairs = map(_key_and_value, list_at(inner, "values"))
        return {key: _any_value(each) for key, each in pairs if key}
    return inner


SPANS = Container(_span_of, _HOLDERS)
