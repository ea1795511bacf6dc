"""Fast JSON parsing and writing, with a fallback to `json` for what fast libraries refuse."""

import json
from typing import Any

import msgspec
import orjson

Json = dict[str, Any]


def loads(data: bytes | str) -> Any:
    """Parse JSON, keeping long integers exact. Raises `ValueError` where it is not JSON."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(data)  # lone surrogates and NaN; its errors also name the line
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def describe_json_error(error: json.JSONDecodeError) -> str:
    """Describe a JSON syntax error in words that say what to change."""
    before, found = error.doc[: error.pos], error.doc[error.pos : error.pos + 1]
    if error.msg == "Extra data" and before.endswith("\r"):
        return "its lines end in CR alone: save it with LF or CRLF"
    if found in ("/", "#"):
        return "a comment, which JSON does not allow"
    if found in ("]", "}") and before.rstrip().endswith(","):
        return "a comma before the closing bracket"
    return error.msg.removesuffix(" at")


def object_in(text: bytes | str) -> Json | None:
    """Parse a JSON object. Return None for any other JSON value, or for invalid JSON."""
    try:
        value = loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any, *, sort_keys: bool = False) -> bytes:
    """Serialise a value as compact JSON on one line."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else 0)
    except TypeError:  # lone surrogates, integers beyond 64 bits
        return json.dumps(value, sort_keys=sort_keys, separators=(",", ":")).encode()


def show(value: Any) -> str:
    """Format a value as readable one-line JSON, with spaces and without ASCII escapes."""
    return json.dumps(value, ensure_ascii=False)
