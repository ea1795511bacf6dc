"""Reads optional fields of a log by dotted path, tolerating missing or wrongly typed values.

Each function takes a value and dotted paths into it, and returns the first field of the right
type. This suits fields that a verdict can do without. A format declares the others as shapes.
"""

from collections.abc import Container
from datetime import UTC, datetime
from typing import Any

from agentloop.trace.jsontext import Json

_LARGEST = 1e18
"""The bound on numbers, which excludes infinity, NaN, and integers that no float can hold."""
MILLISECONDS_FROM = 1e11
"""Larger timestamps are milliseconds. This is the year 1973 in those, and 5138 in seconds."""
END_OF_DATES = 2.5e11
"""The largest timestamp in seconds, well before the year 9999 at which `datetime` ends."""
_TEXT_TYPES = (str, int)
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
    """Return the first field at these paths that is not null."""
    for path in paths:
        if (found := _at(value, path)) is not None:
            return found
    return None


def has(value: Any, *paths: str) -> bool:
    """Return whether all these paths lead to a field that is not null."""
    for path in paths:  # noqa: SIM110 - a generator takes twice as long
        if _at(value, path) is None:
            return False
    return True


def text_at(value: Any, *paths: str) -> str:
    """Return the first non-empty string or integer (ids often are) as text. Else it is empty."""
    for path in paths:
        if (found := _at(value, path)) is not None and type(found) in _TEXT_TYPES and found != "":
            return str(found)
    return ""


def number_at(value: Any, *paths: str) -> float | None:
    for path in paths:
        if (found := _at(value, path)) is not None and _is_number(found):
            return float(found)
    return None


def object_at(value: Any, *paths: str) -> Json:
    """Return the first non-empty object at these paths, or an empty one."""
    for path in paths:
        if type(found := _at(value, path)) is dict and found:
            return found
    return {}


def list_at(value: Any, *paths: str) -> list[Any]:
    """Return the first non-empty list at these paths, or an empty one."""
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
    """Parse a number or ISO 8601 text (UTC by default) as Unix time, to the millisecond."""
    if value is None:
        return None
    if _is_number(value):
        return round(float(value / 1000 if value > MILLISECONDS_FROM else value), 3)
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 3)


def non_empty_fields(**fields: Any) -> Json:
    """Return the keyword arguments that are not None or empty."""
    return {key: value for key, value in fields.items() if value not in _EMPTY}


def unused_fields(value: Json, used: Container[str]) -> Json | None:
    """Return the non-empty fields whose keys are not in `used`, or None if there are none."""
    rest = {key: part for key, part in value.items() if key not in used and part not in _EMPTY}
    return rest or None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST
