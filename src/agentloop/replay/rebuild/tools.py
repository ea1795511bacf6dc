"""Building tool definitions for a rebuilt run: from the log, or inferred from the calls."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from agentloop.diagnosis.features.phrases import rejection_in, result_kind
from agentloop.trace.blocks import Call
from agentloop.trace.fields import non_empty_fields
from agentloop.trace.jsontext import Json
from agentloop.trace.toolbox import Toolbox

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object"}
_ALTERNATIVES = ("anyOf", "oneOf", "allOf")


def tool_name(logged: str) -> str:
    """Return a logged tool name in the characters and length that every provider accepts."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", logged)[-64:] or "unnamed"


def inferred_tools(calls: Iterable[Call]) -> dict[str, Json]:
    """Infer tool definitions, by name, from the calls that the harness did not refuse."""
    accepted: dict[str, list[Json]] = defaultdict(list)
    unknown = []
    for call in calls:
        failure = call.result.text if call.result and result_kind(call.result) == "error" else ""
        refusal = rejection_in(failure)
        if refusal == "unknown-tool":
            unknown.append(tool_name(call.name))
            continue
        is_valid = type(call.arguments) is dict and call.raw is None and not refusal
        accepted[tool_name(call.name)] += [call.arguments] if is_valid else []
    # A history with calls is refused without any tool, so even an unknown one is better than none.
    examples = accepted or {name: [] for name in unknown}
    return {name: {"name": name, "input_schema": _object(each)} for name, each in examples.items()}


def described_tools(logged: object, inferred: dict[str, Json]) -> list[Json]:
    """Return the logged tools in a form that every provider accepts. A bad schema is inferred."""
    tools = {}
    for name, tool in Toolbox(logged).tools.items():
        name, schema, about = tool_name(name), tool.get("input_schema"), tool.get("description")
        if type(schema) is not dict or any(key in schema for key in _ALTERNATIVES):
            schema = inferred[name]["input_schema"] if name in inferred else {}
        tools[name] = {"name": name, "input_schema": {**schema, "type": "object"}}
        tools[name] |= {"description": about} if about and type(about) is str else {}
    return list(tools.values())


def _object(examples: list[Json]) -> Json:
    keys = dict.fromkeys(key for example in examples for key in example)
    properties = {key: _schema([each[key] for each in examples if key in each]) for key in keys}
    required = [key for key in keys if all(key in example for example in examples)]
    return {"type": "object", "properties": properties, **non_empty_fields(required=required)}


def _schema(values: list[Any]) -> Json:
    """Infer a JSON schema for these values. It allows anything unless they share one type."""
    if values and all(type(value) is list for value in values):
        return {"type": "array", "items": _schema([item for value in values for item in value])}
    types = {_TYPES.get(type(value)) for value in values}
    return {"type": types.pop()} if len(types) == 1 and None not in types else {}
