"""Imports Langfuse's traces and observations, from its web UI, its API or its SDKs."""

import re

from agentloop.importers.tracing.assembly import assemble
from agentloop.importers.tracing.containers import Container
from agentloop.importers.tracing.span import Span, flatten, parse_time, parsed
from agentloop.trace.fields import has, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_TYPES = {
    *("GENERATION", "SPAN", "EVENT", "TOOL", "AGENT", "CHAIN"),
    *("RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
}
_INGESTION_EVENT = re.compile(r"(generation|span|tool|agent|chain|observation)-(create|update)")
"""The types of the ingestion events in which an SDK sends an observation, in parts."""
_HOLDERS = ("trace", "traces", "data", "observations", "children", "batch")
_START = ("startTime", "start_time")
# The keys are the OpenTelemetry attribute names that Langfuse itself maps to these fields.
_ATTRIBUTES = {
    "type": ("type",),
    "input": ("input",),
    "output": ("output",),
    "model.name": ("model", "providedModelName", "provided_model_name"),
    "model.parameters": ("modelParameters", "model_parameters"),
    "usage_details": ("usageDetails", "usage_details", "usage"),
}


def _span_of(value: Json, _parent: Span | None) -> Span | None:
    if text_at(value, "type") in _TYPES and text_at(value, "id") and value_at(value, *_START):
        return _span(value)
    if (sent := _INGESTION_EVENT.fullmatch(text_at(value, "type"))) and has(value, "body.id"):
        kind = None if sent[1] == "observation" else sent[1].upper()
        return _span(non_empty_fields(type=kind) | value["body"])
    if text_at(value, "id") and type(value_at(value, "observations.0")) is str:
        # A list of traces has only the ids of their observations.
        return _span(value | {"traceId": value["id"], "startTime": value.get("timestamp")})
    return None


def _span(observation: Json) -> Span:
    metadata = parsed(observation.get("metadata"))
    sent = parsed(value_at(metadata, "attributes"))
    own = {
        f"langfuse.observation.{name}": value_at(observation, *fields)
        for name, fields in _ATTRIBUTES.items()
    }
    reason = text_at(observation, "statusMessage", "status_message")
    return Span(
        trace=text_at(observation, "traceId", "trace_id"),
        id=text_at(observation, "id"),
        parent=text_at(observation, "parentObservationId", "parent_observation_id"),
        name=text_at(observation, "name"),
        start=parse_time(value_at(observation, *_START)),
        end=parse_time(value_at(observation, "endTime", "end_time")),
        attributes=flatten(object_at([sent], "0")) | non_empty_fields(**own),
        error=reason if text_at(observation, "level") == "ERROR" else None,
    )


LANGFUSE = Container(_span_of, _HOLDERS).format("langfuse", "Langfuse exports", assemble)
"""Langfuse's observations as JSON, or its ingestion batches."""
