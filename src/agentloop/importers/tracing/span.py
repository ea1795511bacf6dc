"""Defines the common form of all spans, and the exchanges, executions and runs read from them."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from agentloop.trace.blocks import is_call
from agentloop.trace.events import Failure, Message, Request
from agentloop.trace.fields import MILLISECONDS_FROM
from agentloop.trace.jsontext import Json, loads

_CLOCK_ERROR = 0.002
"""Seconds by which rounding can make a span seem to begin before the last one ended."""
_PLACEHOLDERS = ("", "{}", "__REDACTED__", "<not serializable>", "<not specified>", "<elided>")
"""What instrumentations write in place of content that they do not capture."""
_JSON_START = re.compile(r'\s*[\[{"]')
_NUMBER = re.compile(r"\d{1,15}(\.\d*)?")
_NESTING = 4
"""How many levels of an object can be the parts of an attribute's name."""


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
        return next(map(float, filter(_NUMBER.fullmatch, texts)), None)

    def starts_during(self, other: "Span") -> bool:
        """Whether this span starts before an earlier one has ended."""
        return bool(self.start and other.end and self.start < other.end - _CLOCK_ERROR)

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


@dataclass(slots=True, eq=False)
class _SpanWork:
    span: Span
    caller: "Execution | None" = None
    """The tool execution inside which this was done."""
    scope: tuple[str, ...] = ()
    """Equal for the exchanges and the executions of one agent."""
    failed_span: Span | None = None
    """The span around the agent's whole run, if that failed."""


@dataclass(slots=True, eq=False, kw_only=True)
class Execution(_SpanWork):
    """One run of a tool."""

    name: str = ""
    call_id: str = ""
    arguments: Any = None
    """None if the span lacks them. A single argument may be a bare value, without its name."""
    result: Json | None = None
    """A result block, whose id is yet to be given."""
    asked_by: "SpanExchange | None" = None


@dataclass(slots=True, eq=False, kw_only=True)
class SpanExchange(_SpanWork):
    """One request to a model, with its reply."""

    settings: Json = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    is_whole: bool = False
    """Whether `messages` are all that was sent. If not they are its last ones, or none."""
    is_verbatim: bool = False
    """Whether `messages` come from the request's body, not an instrumentation's rewrite of it."""
    reply: Message | None = None
    reply_id: str = ""
    failure: Failure | None = None
    executions: dict[str, Execution] = field(default_factory=dict)
    """The execution of each of the reply's calls, by call id."""
    has_inferred_calls: bool = False
    """Whether the reply's calls are known from executions alone."""
    run: "AssembledRun | None" = None
    """The run that the reply was stitched into. `turn` is its number there."""
    turn: int = 0

    @property
    def calls(self) -> list[Json]:
        return list(filter(is_call, self.reply.content)) if self.reply else []

    @property
    def is_answered(self) -> bool:
        return bool(self.reply or self.failure)

    @property
    def has_latest_reply(self) -> bool:
        return self.run is not None and self.turn == self.run.turns - 1


Work = SpanExchange | Execution


@dataclass(slots=True, eq=False)
class AssembledRun:
    """A run, as far as it has been assembled."""

    number: int
    depth: int
    last: SpanExchange
    request: Request | None = None
    messages: int = 0
    turns: int = 0
    lacks_results: bool = False
    """Whether its requests cannot be rebuilt, and would seem to have left results out."""


def calls_among(messages: list[Message]) -> list[Json]:
    return [block for message in messages for block in message.content if is_call(block)]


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
    while seconds > MILLISECONDS_FROM:  # or a finer unit
        seconds /= 1000
    return seconds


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
