"""Defines `Span`, the common form of every tracing tool's spans, with helpers to parse them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from agentloop.trace.jsontext import Json, loads

CLOCK_ERROR = 0.002
"""Seconds by which rounding can make a span seem to begin before the last one ended."""
_PLACEHOLDERS = ("", "{}", "__REDACTED__", "<not serializable>", "<not specified>", "<elided>")
"""What instrumentations write in place of content that they do not capture."""
_JSON_START = re.compile(r'\s*[\[{"]')
_NESTING = 4
"""How many levels of an object can be the parts of an attribute's name."""
_LATEST_SECOND = 1e11
"""A greater number is a time in milliseconds, or in a finer unit."""


@dataclass(slots=True, eq=False)
class Span:
    trace: str
    id: str
    parent: str = ""
    name: str = ""
    start: float | None = None
    """Seconds since the Unix epoch, as is `end`."""
    end: float | None = None
    attributes: Json = field(default_factory=dict)
    """The attributes, by their dotted names."""
    events: list[tuple[str, Json]] = field(default_factory=list)
    """The name and the attributes of each span event."""
    error: str | None = None
    """The error message. None unless the span failed, and empty if it gives no reason."""
    dropped: int = 0
    """How many attributes the SDK left out, where the file says."""
    line: int | None = None

    def values(self, *names: str) -> list[Any]:
        """Return the values of these attributes, skipping missing, empty and redacted ones."""
        found = (self.attributes.get(name) for name in names)
        return [value for value in found if value is not None and value not in _PLACEHOLDERS]

    def text(self, *names: str) -> str:
        return next((str(value) for value in self.values(*names) if type(value) in (str, int)), "")

    def number(self, *names: str) -> float | None:
        """Return the first of these attributes that is a number. Some exporters write text."""
        texts = map(str, self.values(*names))
        return next(
            (float(text) for text in texts if re.fullmatch(r"\d{1,15}(\.\d*)?", text)), None
        )

    def listed(self, name: str) -> dict[int, Json]:
        """Return the objects of a list attribute by index, even if flattened as `name.0.key`."""
        whole = parsed(self.attributes.get(name))
        if isinstance(whole, list):
            return {at: _unflatten(item) for at, item in enumerate(whole) if isinstance(item, dict)}
        items: dict[int, Json] = {}
        for key, value in self.attributes.items():
            if key.startswith(f"{name}."):
                number, _, rest = key[len(name) + 1 :].partition(".")
                if number.isdecimal() and rest and value != "__REDACTED__":
                    items.setdefault(int(number), {})[rest] = value
        return {number: _unflatten(items[number]) for number in sorted(items)}


def parsed(value: Any) -> Any:
    """Decode JSON text, even if it was encoded twice. Return any other value unchanged."""
    for _ in range(2):
        if isinstance(value, str) and _JSON_START.match(value):
            try:
                value = loads(value)
            except ValueError:
                break
    return value


def flatten(attributes: Json, depth: int = _NESTING) -> Json:
    """Return the attributes, with the values of nested objects also under dotted names."""
    flat = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, dict) and depth:
            flat |= {f"{name}.{key}": inner for key, inner in flatten(value, depth - 1).items()}
    return flat


def parse_time(value: Any) -> float | None:
    """Parse a time to epoch seconds. Keep microseconds, since spans can share a millisecond."""
    if isinstance(value, str) and not re.fullmatch(r"\d{1,20}(\.\d+)?", value):
        try:
            time = datetime.fromisoformat(value)
        except ValueError:
            return None
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if type(value) not in (str, int, float) or not 0 < (seconds := float(value)) < 1e20:
        return None
    while seconds > _LATEST_SECOND:
        seconds /= 1000
    return seconds


def deduplicate_spans(spans: Iterable[Span]) -> list[Span]:
    """Merge the spans that were sent twice or in parts, and sort them all by start time."""
    kept: dict[tuple[object, ...], Span] = {}
    for number, span in enumerate(spans):
        first = kept.setdefault((span.trace, span.id or number), span)
        if _are_disjoint(first, span):
            first = kept.setdefault((span.trace, span.id, span.start), span)
        if first is not span:
            first.attributes |= span.attributes
            first.events = span.events if span.name and first.name else first.events + span.events
            for name in ("parent", "name", "start", "end", "dropped"):
                setattr(first, name, getattr(span, name) or getattr(first, name))
            first.error = first.error if span.error is None else span.error
    ordered = list(kept.values())
    latest, starts = 0.0, {}
    for span in ordered:  # one without a time stays where the file has it
        latest = starts[span] = span.start or latest
    return sorted(ordered, key=lambda span: (starts[span], span.end or starts[span]))


def _are_disjoint(one: Span, other: Span) -> bool:
    """Whether one span ended before the other began. Ids recur where a program seeds `random`."""
    return one.start != other.start and any(
        a.start and a.end and b.start and a.end <= b.start for a, b in ((one, other), (other, one))
    )


def _unflatten(flat: Json) -> Json:
    root: Json = {}
    for name, value in flat.items():
        *path, last = name.split(".")
        holder = root
        for key in path:
            if not isinstance(holder.get(key), dict):
                holder[key] = {}
            holder = holder[key]
        holder[last] = value
    return {key: _numeric_keys_to_lists(value) for key, value in root.items()}


def _numeric_keys_to_lists(value: Any) -> Any:
    if isinstance(value, list):
        return [_unflatten(item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_numeric_keys_to_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _numeric_keys_to_lists(inner) for key, inner in value.items()}
