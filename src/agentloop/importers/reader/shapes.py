"""Parsing a log's values against the shapes that its format declares."""

from functools import cache
from types import UnionType
from typing import (
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

import msgspec
from msgspec import Struct, StructMeta, field

from agentloop.errors import AgentloopError
from agentloop.importers.files.turn_heuristics import looks_like_turn
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line

Id = str | int
Time = str | float | None
"""ISO 8601 text, or seconds or milliseconds since the Unix epoch."""

_ADVICE = "save the log again as its program wrote it, or use `agentloop record`"


class _KeywordOnly(StructMeta):
    """Lets a subclass add required fields after its base's optional ones."""

    def __new__(cls, name: str, bases: Any, namespace: Any, **options: Any) -> "_KeywordOnly":
        options["kw_only"] = True
        return super().__new__(cls, name, bases, namespace, **options)


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Shape(Struct, metaclass=_KeywordOnly, kw_only=True):
    """A JSON object in a log. Unknown fields are ignored, and a null counts as a missing field.

    For objects of several kinds, declare a base shape whose first field names the kind. Then give
    each kind a subclass that narrows this field to a `Literal`. An object of any other kind is
    parsed as the base, unless it looks like a reply or a call and is not in `known_kinds`.
    """

    known_kinds: ClassVar[tuple[str, ...]] = ()
    """Kinds that need no subclass, such as those that only repeat a reply or a call."""

    raw: Json = field(default_factory=dict, name="$raw")
    """The object as it was logged."""
    line: int | None = field(default=None, name="$line")
    """The line of the file on which the entry that holds this object starts."""


AnyShape = TypeVar("AnyShape", bound=Shape)


class ShapeError(AgentloopError):
    """A value that does not fit its format."""

    def __init__(self, reason: str, path: str = "", advice: str = _ADVICE) -> None:
        super().__init__(f"{reason}{f', at `{path}`' if path else ''}: {advice}")
        self.reason, self.path = reason, path

    def within(self, key: str) -> "ShapeError":
        return ShapeError(self.reason, f"{key}.{self.path}" if self.path else key)


def parse(value: Any, shape: type[AnyShape], line: int | None = None) -> AnyShape:
    """Return `value` as a `shape`, or as the subclass for its kind. Raises `ShapeError`."""
    if type(value) is not dict:
        raise ShapeError(f"expected an object, and found `{type(value).__name__}`")
    shape = _shape_for_kind(value, shape)
    plan = _plan(shape)
    fields = {key: found for key in plan.keys if (found := value.get(key)) is not None}
    inner = {}
    for name, key, inner_shape in plan.nested:
        if key in fields:
            fields[key] = inner[name] = _parse_field(value[key], inner_shape, key, line)
    try:
        parsed = msgspec.convert(fields, shape, from_attributes=True)
    except ValueError as error:  # also for text with a lone surrogate where no text belongs
        reason, _, path = str(error).partition(" - at `$.")
        raise ShapeError(reason[:1].lower() + one_line(reason[1:], 120), path[:-1]) from None
    for name, each in inner.items():  # `convert` has turned each kind back into its base
        setattr(parsed, name, each)
    parsed.raw, parsed.line = value, line
    return parsed


def has_kind_field(value: Any, shape: type[Shape]) -> bool:
    """Return whether a value has a shape's first field, and so claims to be of that shape."""
    return type(value) is dict and _plan(shape).keys[0] in value


def _parse_field(value: Any, shape: type[Shape], key: str, line: int | None) -> Any:
    """Parse the objects in a field. Any other value is left for msgspec to accept or refuse."""
    try:
        if type(value) is list:
            return [_parse_field(item, shape, str(at), line) for at, item in enumerate(value)]
        return parse(value, shape, line) if type(value) is dict else value
    except ShapeError as error:
        raise error.within(key) from None


def _shape_for_kind(value: Json, base: type[AnyShape]) -> type[AnyShape]:
    plan = _plan(base)
    if not plan.kinds:
        return base
    kind = value.get(plan.keys[0])
    if type(kind) is str and kind in plan.kinds:
        chosen: type[AnyShape] = plan.kinds[kind]
        return chosen
    if type(kind) is str and kind not in base.known_kinds and looks_like_turn(value):
        what = f"the unknown `{plan.keys[0]}` {one_line(kind, 40)!r}"
        raise ShapeError(f"a reply or a call has {what}")
    return base


class _Plan(NamedTuple):
    """What `parse` needs to know of a shape's declaration."""

    keys: list[str]
    """The fields' names in the log."""
    nested: list[tuple[str, str, type[Shape]]]
    """For each field that holds shapes: its attribute, its name in the log, and their shape."""
    kinds: dict[str, Any]
    """The subclass for each value of the first field."""


@cache
def _plan(shape: type[Shape]) -> _Plan:
    fields = _declared_fields(shape)
    return _Plan(
        [each.encode_name for each in fields],
        [(each.name, each.encode_name, one) for each in fields for one in _shapes_in(each.type)],
        {
            kind: subclass
            for subclass in (shape.__subclasses__() if fields else ())
            if get_origin(narrowed := _declared_fields(subclass)[0].type) is Literal
            for kind in get_args(narrowed)
        },
    )


def _declared_fields(shape: type[Shape]) -> list[msgspec.structs.FieldInfo]:
    return [each for each in msgspec.structs.fields(shape) if each.name not in ("raw", "line")]


def _shapes_in(annotation: Any) -> list[type[Shape]]:
    if get_origin(annotation) in (list, tuple, UnionType):
        return [shape for part in get_args(annotation) for shape in _shapes_in(part)]
    return [annotation] if isinstance(annotation, _KeywordOnly) else []  # type: ignore[list-item]
