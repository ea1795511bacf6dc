"""Reading a log's fields, any of which may be missing or be anything.

Each function takes a value and dotted paths into it, and gives the first field that is of its
kind. This suits fields that a verdict can do without. A format declares the others as shapes.
"""

from collections.abc import Container
from datetime import UTC, datetime
from typing import Any

from agentloop.trace.jsontext import Json

_LARGEST = 1e18
"""Leaves out infinity, NaN, and integers that no float can hold."""
MILLISECONDS_FROM = 1e11
"""The year 1973 in milliseconds, and 5138 in seconds."""
END_OF_DATES = 2.5e11
"""In seconds, well before the year 9999 at which `datetime` ends."""
_TEXTS = (str, int)
_EMPTY: tuple[object, ...] = (None, "", [], {})


def _at(value: Any, path: str) -> Any:
    if "." not in path and type(value) is dict:  # most calls, and hot
        return value.get(path)
    for key in path.split("."):
        if isinstance(value, dict):
            value = value.get(key)
        elif key == "0" and isinstance(value, list) and value:
            value = value[0]
        else:
            return None
    return value


def value_at(value: Any, *paths: str) -> Any:
    for path in paths:
        if (found := _at(value, path)) is not None:
            return found
    return None


def has(value: Any, *paths: str) -> bool:
    for path in paths:  # noqa: SIM110 - a generator takes twice as long
        if _at(value, path) is None:
            return False
    return True


def text_at(value: Any, *paths: str) -> str:
    """Empty where there is none. An integer counts, since ids are often numbers."""
    for path in paths:
        if (found := _at(value, path)) is not None and type(found) in _TEXTS and found != "":
            return str(found)
    return ""


def number_at(value: Any, *paths: str) -> float | None:
    for path in paths:
        if (found := _at(value, path)) is not None and _is_number(found):
            return float(found)
    return None


def object_at(value: Any, *paths: str) -> Json:
    for path in paths:
        if type(found := _at(value, path)) is dict and found:
            return found
    return {}


def list_at(value: Any, *paths: str) -> list[Any]:
    for path in paths:
        if type(found := _at(value, path)) is list and found:
            return found
    return []


def time_at(value: Any, *paths: str) -> float | None:
    for path in paths:
        if (time := as_time(_at(value, path))) is not None:
            return time
    return None


def as_time(value: Any) -> float | None:
    """Unix time from a number or ISO 8601 text (UTC by default), as exact as a trace has it."""
    if value is None:
        return None
    if _is_number(value):
        return round(float(value / 1000 if value > MILLISECONDS_FROM else value), 3)
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 3)


def present(**fields: Any) -> Json:
    """Those that say something."""
    return {key: value for key, value in fields.items() if value not in _EMPTY}


def others(value: Json, used: Container[str]) -> Json | None:
    """The fields that say something and that no event has a place for."""
    rest = {key: part for key, part in value.items() if key not in used and part not in _EMPTY}
    return rest or None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST
