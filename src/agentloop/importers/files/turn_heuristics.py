"""Heuristics for whether a value or text holds a model's replies or tool calls, in any format.

Nothing here converts a turn. It decides which unread data can be skipped, and which is an error.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from agentloop.trace.fields import has, text_at
from agentloop.trace.jsontext import Json, loads

LIKE_A_CALL = re.compile(r"(tool|function)[-_. ]?(call|use|invocation|request)s?", re.IGNORECASE)
PRINTED_OBJECT = re.compile(
    r"\[?\w*(Message|Block|ToolCall|FunctionCall|Part|Call)(Param)?\(\w+=|content=.* tool_calls=\["
)
"""Matches the start of the `str()` of an SDK's message, block or call."""
USE_KNOWN_FORMAT = "save messages in OpenAI's or Anthropic's format, or use `agentloop record`"
SAVE_AS_JSON = "save it with `json.dump(messages, file, default=lambda value: value.model_dump())`"

# Quotes are single in a printed list, and escaped or doubled where JSON stands inside other text.
_TURN_IN_TEXT = re.compile(
    rb"""\b(role|type|from)[\\"']*\s*[:=]\s*[\\"']+(assistant|ai|model|gpt|tool"""
    rb"""|tool[-_](use|call|result)"""
    rb"""|function_call(_output)?)[\\"']|["'](tool_?[cC]alls|functionCall|toolUse)[\\"']+\s*:\s*[\[{]"""
    rb"""|\b\w*(Message|Block|ToolCall)\(\w+=|\btool_calls=\["""
)
_PROMPT_IN_TEXT = re.compile(rb'"role"\s*:\s*"(user|system|human)"')

_SPEAKER_KEYS = ("role", "from", "speaker", "sender", "author")
_KIND_KEYS = ("type", "kind", "event", "source", "content_type", "block_type", "part_kind", "$type")
_CLASS_OF_A_CALL = re.compile(rf"{LIKE_A_CALL.pattern}_?(request)?_?(event|content|message|part)?")
_CALL_ID = ("toolCallId", "tool_call_id", "call_id", "toolUseId")
_ID_OF_A_CALL = re.compile(r"(toolu|tooluse|call)_\w{16}")
_MODEL_ROLES = {"assistant", "ai", "aimessage", "gpt", "llm", "bot"}
_CONTENT_KEYS = ("content", "text", "parts", "value", "message", "data", "tool_calls")
_TOOL = ("tool", "tool_name", "toolName", "function_name")
_ARGUMENTS = ("args", "arguments", "input", "tool_input", "tool_args", "toolInput")
_MODEL_API_URL = re.compile(
    r"(/chat/completions|/v1/(messages|responses|completions)|/api/chat|/converse(-stream)?"
    r"|/model/.*/invoke[\w-]*|[gG]enerateContent|[rR]awPredict)($|\?)"
)
_EXAMPLES = {"example", "examples"}
_EXAMPLES_AND_SCHEMAS = {*_EXAMPLES, "properties"}
_MAX_VALUES = 20_000
"""At most this many nested values are examined, so that unrelated JSON costs little."""


def text_holds_turns(text: bytes, enough: int = 1) -> bool:
    return len(list(islice(_TURN_IN_TEXT.finditer(text), enough))) == enough


def is_whole_run(text: bytes) -> bool:
    """Return whether a line holds a whole conversation, and not just one message."""
    return bool(_PROMPT_IN_TEXT.search(text)) and text_holds_turns(text)


def holds_turns(value: Any, enough: int = 1) -> bool:
    """Return whether at least `enough` replies or calls are nested anywhere in a value."""
    return len(list(islice(filter(_is_turn, _walk(value)), enough))) == enough


def looks_like_turn(value: Json) -> bool:
    """Return whether an object, or one directly within it, is a reply or a call."""
    return any(type(part) is dict and _is_turn(part) for part in (value, *value.values()))


def holds_printed_objects(value: Any) -> bool:
    printed = (part for part in _walk(value) if type(part) is str and PRINTED_OBJECT.match(part))
    return len(list(islice(printed, 2))) == 2


def holds_calls(value: Any) -> bool:
    return any(type(part) is dict and _is_call(part) for part in _walk(value))


def holds_requests(value: Any) -> bool:
    """Return whether the value holds the URL of a model API, as an HTTP recording does."""
    urls = (part.get("url", part.get("uri")) for part in _walk(value) if type(part) is dict)
    return any(type(url) is str and _MODEL_API_URL.search(url) for url in urls)


def _walk(value: Any) -> Iterator[Any]:
    """Yield the value and all values nested in it, including those in JSON strings."""
    stack = [value]
    for _ in range(_MAX_VALUES):
        if not stack:
            return
        yield (part := stack.pop())
        if type(part) is dict:
            # In an event with a dotted type, `properties` is data, and not a JSON Schema.
            skipped = _EXAMPLES if "." in text_at(part, "type") else _EXAMPLES_AND_SCHEMAS
            stack += (part[key] for key in islice(part, _MAX_VALUES) if key not in skipped)
        elif type(part) is list:
            stack += reversed(part[:_MAX_VALUES])
        elif type(part) is str and part.startswith(("{", "[")):
            with suppress(ValueError):
                stack.append(loads(part))


def _is_turn(value: Any) -> bool:
    if type(value) is str:
        return bool(PRINTED_OBJECT.match(value))
    if type(value) is dict and "Role" in value:  # as .NET and Go name fields by default
        value = {str(key)[:1].lower() + str(key)[1:]: inner for key, inner in value.items()}
    return type(value) is dict and (_is_reply(value) or _is_call(value))


def _is_reply(value: Json) -> bool:
    speakers = _lowercase_values(value, _SPEAKER_KEYS)
    by_model = {"model", "agent"} & speakers or _MODEL_ROLES & (
        speakers | _lowercase_values(value, _KIND_KEYS)
    )
    return bool(by_model) and any(value.get(key) for key in _CONTENT_KEYS)


def _is_call(value: Json) -> bool:
    if any(map(_CLASS_OF_A_CALL.fullmatch, _lowercase_values(value, _KIND_KEYS))):
        return len(value) > 1
    if any(map(LIKE_A_CALL.fullmatch, _lowercase_values(value, _SPEAKER_KEYS))) and any(
        map(value.get, _CONTENT_KEYS)
    ):
        return True
    if any(map(value.get, _ARGUMENTS)) and (
        _lowercase_values(value, (*_CALL_ID, *_TOOL)) or _ID_OF_A_CALL.match(text_at(value, "id"))
    ):
        return True
    if value.get("say") == "api_req_started" or value.keys() >= {"action", "observation"}:
        return True
    if {"callID", "tool"} <= value.keys() or has(value, "function.name", "function.arguments"):
        return True
    # Under such a key a count or a flag is a statistic, and not a call.
    return any(
        LIKE_A_CALL.fullmatch(str(key))
        for key, call in value.items()
        if (type(call) is list and call and type(call[0]) is dict)
        or (type(call) is dict and "name" in call)
    )


def _lowercase_values(value: Json, keys: tuple[str, ...]) -> set[str]:
    return {word[:40].lower() for key in keys if type(word := value.get(key)) is str}
