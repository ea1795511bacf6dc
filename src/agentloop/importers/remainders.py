"""Splitting events for export to ATIF or OTLP, and rebuilding them exactly on import.

These formats have fields for message content, and for little else. So each event is split into
*parts*, which go in those fields, and a *remainder*: the event's JSON with that content emptied.
There is one part for each block, in the form of OpenTelemetry's GenAI conventions.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from agentloop.errors import AgentloopError
from agentloop.trace.blocks import is_call, is_result, is_thinking, result_of
from agentloop.trace.events import VERSION, Event, Message, Parent, RunStart
from agentloop.trace.jsontext import Json

TEXT, REASONING, CALL, RESULT = "text", "reasoning", "tool_call", "tool_call_response"

Take = Callable[[str], Json]
"""Returns a message's next part, given its type. Raises `LookupError` if there is none."""

_MOVED_FIELDS: dict[tuple[str, str], list[tuple[str, str, type]]] = {
    (TEXT, "text"): [("text", "content", str)],
    (REASONING, "thinking"): [("thinking", "content", str)],
    (CALL, "tool_use"): [("name", "name", str), ("input", "arguments", dict)],
    (RESULT, "tool_result"): [("content", "response", str)],
}
"""Maps (part type, block type) to the moved fields: (block's key, part's key, value's type)."""


class Restored(NamedTuple):
    """A run that was restored from one of agentloop's own exports."""

    export: str
    """The id that the runs of one export share."""
    number: int
    """The run's number in that export."""
    events: list[Event]


def split_event(event: Event) -> tuple[Json, list[Json]]:
    """Split an event into its remainder and its content parts."""
    remainder = msgspec.to_builtins(event)
    remainder.pop("run", None)
    remainder.pop("line", None)
    if type(event) is not Message:
        return remainder, []
    pairs = [_split_block(block, _part_type(block, event)) for block in event.content]
    return remainder | {"content": [block for block, _ in pairs]}, [part for _, part in pairs]


def rebuild_event(remainder: Any, take: Take, line: int | None) -> Event:
    event: Event = msgspec.convert(remainder, Event)
    event.line = line
    if type(event) is Message:
        types = [_part_type(block, event) for block in event.content]
        event.content = [
            _rebuild_block(block, kind, take(kind))
            for block, kind in zip(event.content, types, strict=True)
        ]
    return event


def is_from_agent(message: Message) -> bool:
    return message.role == "assistant" or message.producer == "model"


def check_version(version: object) -> None:
    if type(version) is int and version > VERSION:
        raise AgentloopError(
            f"it was exported from trace version {version}, and this agentloop reads up to "
            f"{VERSION}. Upgrade agentloop-debugger."
        )


def check_order(events: list[Event]) -> None:
    """Raise `ValueError` unless the events form one run, with increasing message indexes."""
    indexes = [event.index for event in events if type(event) is Message]
    starts = [place for place, event in enumerate(events) if type(event) is RunStart]
    if starts != [0] or indexes != sorted({index for index in indexes if 0 <= index < 2**31}):
        raise ValueError("its events are out of order")


def in_original_order(runs: Iterable[Restored]) -> Iterator[Event]:
    """Yield the runs' events, renumbered in their original order, which an export may lose."""
    exports: dict[str, list[Restored]] = {}
    for run in runs:
        exports.setdefault(run.export, []).append(run)
    first = 0
    for together in exports.values():
        together.sort(key=lambda run: run.number)
        numbers = {run.number: number for number, run in enumerate(together, first)}
        for run in together:
            for event in run.events:
                event.run = first
                if type(event) is RunStart:
                    event.parent = renumbered(event.parent, numbers)
                yield event
            first += 1


def renumbered(parent: Parent | None, numbers: dict[int, int]) -> Parent | None:
    """Return `parent` with its new run number, or None if that run is not in `numbers`."""
    if parent is None or parent.trace is not None:
        return parent
    return Parent(run=numbers[parent.run], turn=parent.turn) if parent.run in numbers else None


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


def _rebuild_block(rest: Json, kind: str, part: Json) -> Json:
    block = dict(rest)
    for field, name, value_type in _moved_fields(rest, kind):
        if type(part[name]) is not value_type:
            raise TypeError(f"the {name} of a {kind} part is of another type")
        block[field] = part[name]
    if kind == RESULT and _has_blocks(rest):
        pairs = zip(rest["content"], part["response"], strict=True)
        block["content"] = [_rebuild_block(inner, TEXT, shown) for inner, shown in pairs]
    return block


def _moved_fields(block: Json, kind: str) -> list[tuple[str, str, type]]:
    fields = _MOVED_FIELDS.get((kind, str(block.get("type"))), [])
    return [
        (field, name, value_type)
        for field, name, value_type in fields
        if type(block.get(field)) is value_type
    ]


def _has_blocks(result: Json) -> bool:
    content = result.get("content")
    return type(content) is list and all(type(inner) is dict for inner in content)
