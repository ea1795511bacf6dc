"""Splits events for export to ATIF or OTLP, and rebuilds them exactly on import.

These formats have fields for message content, and for little else. So each event is split into
*parts*, which go in those fields, and a *remainder*: the event's JSON with that content emptied.
There is one part for each block, in the form of OpenTelemetry's GenAI conventions.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from agentloop.errors import AgentloopError
from agentloop.trace.blocks import is_call, is_result, is_thinking, result_of
from agentloop.trace.events import VERSION, Event, Message, Parent, RunStart
from agentloop.trace.jsontext import Json

TEXT, REASONING, CALL, RESULT = "text", "reasoning", "tool_call", "tool_call_response"
REASONING_SEPARATOR = "\n\n"
"""Joins a reply's thinking blocks, since an ATIF step has a single reasoning text."""

_MOVED_FIELDS: dict[tuple[str, str], list[tuple[str, str, type]]] = {
    (TEXT, "text"): [("text", "content", str)],
    (REASONING, "thinking"): [("thinking", "content", str)],
    (CALL, "tool_use"): [("name", "name", str), ("input", "arguments", dict)],
    (RESULT, "tool_result"): [("content", "response", str)],
}
"""Maps (part type, block type) to the moved fields: (block's key, part's key, value's type)."""


@dataclass
class RestoredRun:
    """A run from one of agentloop's own exports. Raises `ValueError` if it is out of order."""

    export: str
    """The id that the runs of one export share."""
    number: int
    """The run's number in that export."""
    events: list[Event]

    def __post_init__(self) -> None:
        indexes = [event.index for event in self.events if type(event) is Message]
        starts = [place for place, event in enumerate(self.events) if type(event) is RunStart]
        if starts != [0] or indexes != sorted({index for index in indexes if 0 <= index < 2**31}):
            raise ValueError("its events are out of order")


def split_event(event: Event) -> tuple[Json, list[Json]]:
    """Split an event into its remainder and its content parts."""
    remainder = msgspec.to_builtins(event)
    remainder.pop("run", None)
    remainder.pop("line", None)
    if type(event) is not Message:
        return remainder, []
    pairs = [_split_block(block, _part_type(block, event)) for block in event.content]
    return remainder | {"content": [block for block, _ in pairs]}, [part for _, part in pairs]


def rebuild_event(remainder: Any, take: Callable[[str], Json], line: int | None) -> Event:
    """Rebuild an event. `take` returns the next part of a given type, or raises `LookupError`."""
    event: Event = msgspec.convert(remainder, Event)
    event.line = line
    if type(event) is Message:
        for block in event.content:
            kind = _part_type(block, event)
            _restore_block(block, kind, take(kind))
    return event


def is_from_agent(message: Message) -> bool:
    return message.role == "assistant" or message.producer == "model"


def check_version(version: object) -> None:
    if type(version) is int and version > VERSION:
        raise AgentloopError(
            f"it was exported from trace version {version}, and this agentloop reads up to "
            f"{VERSION}. Upgrade agentloop-debugger."
        )


def in_original_order(runs: Iterable[RestoredRun]) -> Iterator[Event]:
    """Yield the runs' events, numbered from 0 in their original order, which an export may lose."""
    exports: dict[str, int] = {}
    ordered = sorted(runs, key=lambda r: (exports.setdefault(r.export, len(exports)), r.number))
    numbers = {(run.export, run.number): number for number, run in enumerate(ordered)}
    for number, run in enumerate(ordered):
        for event in run.events:
            event.run = number
            if type(event) is RunStart and event.parent and event.parent.trace is None:
                caller = numbers.get((run.export, event.parent.run))
                event.parent = (
                    None if caller is None else Parent(run=caller, turn=event.parent.turn)
                )
            yield event


def _part_type(block: Json, message: Message) -> str:
    if not is_from_agent(message):
        return RESULT if is_result(block) else TEXT
    if is_thinking(block) and message.producer == "model":
        return REASONING
    return CALL if is_call(block) else TEXT


def _split_block(block: Json, kind: str) -> tuple[Json, Json]:
    """Split a block into its remainder and its part.

    A block with no matching part, such as an image, stays whole, and its part names only its type.
    """
    rest = dict(block)
    part: Json = {"type": kind}
    if kind == CALL:
        part |= {"id": str(block.get("id", "")), "name": "", "arguments": {}}
    elif kind == RESULT:
        result = result_of(block)
        part |= {"id": result.id, "response": result.text}
        if _has_blocks(block):
            pairs = [_split_block(inner, TEXT) for inner in block["content"]]
            rest["content"], part["response"] = [one for one, _ in pairs], [one for _, one in pairs]
    else:
        part["content"] = f"[{block.get('type')}]"
    for field, name, value_type in _moved_fields(block, kind):
        part[name], rest[field] = block[field], value_type()
    return rest, part


def _restore_block(block: Json, kind: str, part: Json) -> None:
    """Put a part's content back into the block that it was split from."""
    for field, name, value_type in _moved_fields(block, kind):
        if type(part[name]) is not value_type:
            raise TypeError(f"the {name} of a {kind} part is of another type")
        block[field] = part[name]
    if kind == RESULT and _has_blocks(block):
        for inner, shown in zip(block["content"], part["response"], strict=True):
            _restore_block(inner, TEXT, shown)


def _moved_fields(block: Json, kind: str) -> list[tuple[str, str, type]]:
    fields = _MOVED_FIELDS.get((kind, str(block.get("type"))), [])
    return [(key, name, wanted) for key, name, wanted in fields if type(block.get(key)) is wanted]


def _has_blocks(result: Json) -> bool:
    content = result.get("content")
    return type(content) is list and all(type(inner) is dict for inner in content)
