"""Imports the pi coding agent's sessions, and its `--mode json` output."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.content import reply, texts, tokens
from agentloop.importers.messages import part_blocks
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, Time
from agentloop.trace.blocks import call_block
from agentloop.trace.fields import number_at, text_at
from agentloop.trace.jsontext import Json


class _Part(Shape):
    type: str


class _Call(_Part):
    type: Literal["toolCall"]
    id: str
    name: str
    arguments: Any = None


class _Message(Shape, rename="camel"):
    role: str
    content: list[_Part] | str = ""
    model: str = ""
    usage: Json = {}
    stop_reason: str = ""
    error_message: str = ""
    tool_call_id: str = ""
    is_error: bool = False


class _Entry(Shape):
    known_kinds = (
        *("message_start", "message_update", "turn_end"),
        *("tool_execution_start", "tool_execution_update"),
    )
    type: str
    timestamp: Time = None


class _MessageEntry(_Entry):
    type: Literal["message", "message_end"]
    message: _Message


def _read(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for entry in entries:
        if entry.type == "session":
            yield run
            run = RunBuilder(entry.raw.get("id"))
        run.at(entry.line, entry.timestamp)
        if not isinstance(entry, _MessageEntry):
            continue
        message = entry.message
        parts = message.content
        content = texts(parts) if isinstance(parts, str) else [b for p in parts for b in _blocks(p)]
        if message.role == "assistant":
            _add_reply(run, message, content)
        elif message.role == "toolResult":
            run.add_result(message.tool_call_id, content or "", is_error=message.is_error)
        elif message.role == "user":
            run.add_prompt(content)
        else:
            run.add_note(message.raw)
    yield run


def _add_reply(run: RunBuilder, message: _Message, content: list[Json]) -> None:
    run.configure(model=message.model)
    if content or message.stop_reason not in ("error", "aborted"):
        added = run.add(reply(content, message.stop_reason))
        keys = ("input", "output", "cacheRead", "cacheWrite")
        fresh, output, read, written = (number_at(message.usage, key) or 0 for key in keys)
        added.usage = tokens(fresh + read + written, output, read, written)
        added.usd = number_at(message.usage, "cost.total") or None
        run.close_if_answered()
    if message.stop_reason == "error":
        run.fail("error", message.error_message)
    elif message.stop_reason == "aborted":
        run.close("interrupted", "aborted")


def _blocks(part: _Part) -> list[Json]:
    if isinstance(part, _Call):
        return [call_block(part.id, part.name, part.arguments)]
    return part_blocks(part.raw)


def _is_entry(value: Json) -> bool:
    is_header = value.get("type") == "session" and value.keys() >= {"id", "cwd"}
    is_message = value.get("type") in ("message", "message_end")
    return is_header or (is_message and text_at(value, "message.role") == "toolResult")


PI = entry_format("pi", "pi sessions", _is_entry, _Entry, _read, among_text=True)
"""A pi session, or what `pi --mode json` prints. Branches are read in the order of the file."""
