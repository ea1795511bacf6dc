"""Validates a tool call against the offered tools, for both the agent loop and the rules."""

import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from itertools import count, islice
from typing import Any, NamedTuple

from agentloop.trace.blocks import Call
from agentloop.trace.fields import object_at
from agentloop.trace.jsontext import Json, dumps, loads
from agentloop.trace.secrets import PLACEHOLDER
from agentloop.trace.text import one_line

_MOST_ERRORS = 5
_MOST_CHECKS = 50_000
"""The limit on keyword checks, since a few lines of `anyOf` and `$ref` can ask for billions."""

_checks: ContextVar[Iterator[int]] = ContextVar("checks")


class Fault(NamedTuple):
    """What is wrong with a call."""

    rule: str
    message: str
    """Written for the model, which has to act on it."""
    path: tuple[str | int, ...] = ()
    """The path to the first invalid field."""


class Toolbox:
    """The tools that a request offered."""

    def __init__(self, tools: object, added: tuple[Json, ...] = ()) -> None:
        self._declared, self.added = tools, added
        offered = [*_flatten_namespaces(tools), *(added if tools else ())]
        self.tools = {str(tool["name"]): tool for tool in offered if "name" in tool}
        # A toolset has no name of its own, and stands for tools that we cannot list.
        self._complete = bool(offered) and all("name" in tool for tool in offered)

    def with_additions(self, content: list[Json]) -> "Toolbox":
        """Return a toolbox that also has the tools which this message defines mid-run."""
        added = [
            object_at(block, "tool.definition")
            for block in content
            if block.get("type") == "tool_addition"
        ]
        added += (tool for block in content for tool in _flatten_namespaces(block.get("tools")))
        new = [tool for tool in added if tool and tool not in self.added]
        return Toolbox(self._declared, (*self.added, *new)) if new else self

    def fault(self, call: Call, *, cut_off: bool = False) -> Fault | None:
        """Return a call's first fault: cut off, unknown tool, not JSON, or schema violation."""
        if cut_off:
            return Fault(
                "truncated-call",
                "The reply reached its token limit before this call was complete, so it was not "
                "run. Send it again in smaller pieces.",
            )
        if self._complete and not {call.name, call.name.rpartition(".")[2]} & self.tools.keys():
            names = ", ".join(self.tools)
            return Fault("unknown-tool", f"There is no tool {call.name!r}. The tools are: {names}.")
        if call.raw is not None:
            return Fault(
                "invalid-json", f"The arguments are not a JSON object{_parse_error(call.raw)}."
            )
        schema = self.tools.get(call.name, {}).get("input_schema")
        if not isinstance(schema, dict) or call.arguments is None:
            return None
        return _schema_violation(dumps(schema), dumps(call.arguments, sort_keys=True))


def _flatten_namespaces(tools: object) -> Iterator[Json]:
    """Yield the tool definitions, replacing each namespace with the tools inside it."""
    for tool in tools if isinstance(tools, list) else []:
        if isinstance(tool, dict):
            is_namespace = tool.get("type") == "namespace" and "tools" in tool
            yield from _flatten_namespaces(tool["tools"]) if is_namespace else [tool]


NO_TOOLS = Toolbox(None)


def _parse_error(raw: str) -> str:
    try:
        loads(raw)
    except ValueError as error:
        return f": {error}"
    return ""


@lru_cache(maxsize=64)
def _schema_violation(schema: bytes, arguments: bytes) -> Fault | None:
    _checks.set(count())
    try:
        errors = list(islice(_validator(schema).iter_errors(loads(arguments)), _MOST_ERRORS))
    except Exception:  # a schema from a log may be unusable in any way, through no call's fault
        return None
    # A placeholder has another length and spelling than the value that was sent.
    errors = [each for each in errors if not re.fullmatch(PLACEHOLDER, str(each.instance))]
    if not errors:
        return None
    problems = [
        f"{'.'.join(map(str, error.path)) or 'arguments'}: {_shorten_error(error.message)}"
        for error in errors
    ]
    return Fault("schema-violation", f"Invalid {'; '.join(problems)}.", tuple(errors[0].path))


def _shorten_error(message: str) -> str:
    """Cut the middle of a long error: the bad value comes first, and what is allowed last."""
    return message if len(message) < 600 else f"{one_line(message, 100)} {message[-500:]}"


@lru_cache(maxsize=256)
def _validator(text: bytes) -> Any:
    import referencing
    from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, validators

    schema = loads(text)
    # Few schemas name their draft, so the newest under which this one makes sense is taken.
    newest_first = (Draft202012Validator, Draft7Validator, Draft4Validator)
    drafts: list[Any] = [validators.validator_for(schema, newest_first[0]), *newest_first]
    safe = _safe_schema(schema)
    draft = next((each for each in drafts if each(each.META_SCHEMA).is_valid(safe)), drafts[0])
    loosened = b'"pattern' in text and dumps(safe).count(b'"pattern') < text.count(b'"pattern')
    # An empty registry keeps `$ref` away from files and the network.
    registry: referencing.Registry[Any] = referencing.Registry()
    return _bounded_validator_class(draft, loosened)(safe, registry=registry)


@cache
def _bounded_validator_class(draft: Any, loosened: bool) -> Any:
    """Return a validator class that gives up after `_MOST_CHECKS` keyword checks.

    A `loosened` schema has lost its patterns, so more values match it. The keywords under which a
    match can be an error are then relaxed too.
    """
    from jsonschema import validators

    def counted(check: Callable[..., Any], *arguments: Any) -> Any:
        if next(_checks.get()) > _MOST_CHECKS:
            raise TimeoutError
        return check(*arguments)

    checks = dict(draft.VALIDATORS)
    if loosened:
        checks |= dict.fromkeys(("not", "if", "contains"), lambda *_: ())
        checks["oneOf"] = checks["anyOf"]
    keywords = {key: partial(counted, check) for key, check in checks.items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _safe_schema(schema: Any) -> Any:
    """Drop a schema's regexes, which are untrusted, and `$schema`, which evades the check limit."""
    if isinstance(schema, list):
        return [_safe_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    dropped = {key for key in ("pattern", "$schema") if isinstance(schema.get(key), str)}
    if "patternProperties" in schema:
        dropped |= {"patternProperties", "additionalProperties", "unevaluatedProperties"}
    return {key: _safe_schema(value) for key, value in schema.items() if key not in dropped}
