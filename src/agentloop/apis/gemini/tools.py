"""Translating Gemini's tools and tool choice to the trace format, and back."""

from typing import Any

from agentloop.apis.gemini.parts import field
from agentloop.apis.wire import (
    apply_wire,
    cached_decoder,
    strip_wire,
    wire_at,
    with_wire,
    with_wire_diff,
)
from agentloop.trace.fields import non_empty_fields, text_at
from agentloop.trace.jsontext import Json

_BEGINS_GROUP = "~group"
"""The hint on a function that begins a further list of declarations."""
_OWN_SCHEMA = "~parameters"
"""The hint that the schema was in Gemini's own dialect, with types in `upper` or `lower` case."""
_MODES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "any", "NONE": "none"}


def decode_tools(sent: Any) -> list[Json]:
    """Flatten all groups of functions into one list. Other tools stay as they are, unnamed."""
    tools: list[Json] = []
    for group in sent if isinstance(sent, list) else [sent]:
        declared = field(group, "functionDeclarations")
        if isinstance(declared, list) and declared:
            hint = {_BEGINS_GROUP: 1} if tools else {}
            first, *rest = (
                _decode_function(each if type(each) is dict else {}) for each in declared
            )
            tools += [with_wire(first, hint), *rest]
        elif isinstance(group, dict):
            tools.append(group)
    return tools


def encode_tools(tools: list[Json]) -> list[Json]:
    groups: list[Json] = []
    declared: list[Json] = []
    for tool in tools:
        if "name" not in tool:
            groups.append(strip_wire(tool))
            continue
        if not declared or wire_at(tool, _BEGINS_GROUP):
            groups.append({"functionDeclarations": (declared := [])})
        declared.append(apply_wire(tool, _usual_function(tool)))
    return groups


@cached_decoder
def _decode_function(sent: Json) -> Json:
    tool = {"name": text_at(sent, "name")} | non_empty_fields(description=sent.get("description"))
    if isinstance(schema := sent.get("parameters"), dict):
        case = "upper" if text_at(schema, "type").isupper() else "lower"
        tool["input_schema"] = _convert_types(schema, to_gemini=False)
        tool = with_wire(tool, {_OWN_SCHEMA: case})
    elif isinstance(schema := field(sent, "parametersJsonSchema"), dict):
        tool["input_schema"] = schema
    return with_wire_diff(tool, _usual_function(tool), sent)


def _usual_function(tool: Json) -> Json:
    declared: Json = {key: tool[key] for key in ("name", "description") if key in tool}
    if (schema := tool.get("input_schema")) is None:
        return declared
    if case := wire_at(tool, _OWN_SCHEMA):
        schema = _convert_types(schema, to_gemini=True) if case == "upper" else schema
        return {**declared, "parameters": schema}
    return {**declared, "parametersJsonSchema": schema}


def _convert_types(schema: Any, *, to_gemini: bool) -> Any:
    """Convert a schema's types to Gemini's dialect, or to JSON Schema's for validating calls."""
    if isinstance(schema, list):
        return [_convert_types(each, to_gemini=to_gemini) for each in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: _convert_types(value, to_gemini=to_gemini) for key, value in schema.items()}
    if isinstance(kind := schema.get("type"), str):
        standard = [kind.lower(), "null"] if schema.get("nullable") else kind.lower()
        converted["type"] = kind.upper() if to_gemini else standard
    return converted


def decode_choice(tool_config: Any) -> Json | None:
    config = field(tool_config, "functionCallingConfig")
    kind = _MODES.get(text_at(config, "mode").upper())
    match field(config, "allowedFunctionNames"):
        case [str(name)] if kind == "any":
            return {"type": "tool", "name": name}
    return {"type": kind} if kind else None


def encode_choice(choice: Any) -> Json | None:
    kind, name = text_at(choice, "type"), text_at(choice, "name")
    config = {"mode": "ANY", "allowedFunctionNames": [name]} if name else {"mode": kind.upper()}
    return {"functionCallingConfig": config} if kind else None
