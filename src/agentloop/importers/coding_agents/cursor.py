"""Imports Cursor's agent transcripts, which hold no results, and its CLI's stream-json output."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.importers.messages import blocks
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import is_call, make_message
from agentloop.trace.fields import has, object_at, text_at, value_at
from agentloop.trace.jsontext import Json


class _Body(Shape):
    content: list[Any] | str


class _Line(Shape):
    role: str = ""
    type: str = ""
    status: str = ""


class _MessageLine(_Line):
    role: Literal["user", "assistant"]
    message: _Body


def _read_transcript(lines: Iterator[_Line]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for line in lines:
        run.at(line.line)
        if isinstance(line, _MessageLine):
            message = run.add(make_message(line.role, blocks(line.message.content)))
            for number, call in enumerate(filter(is_call, message.content)):
                call_id = call.setdefault("id", f"{run.turns}.{number}")
                run.add_result(call_id, run.unlogged_result(call_id))
        elif line.type == "turn_ended":
            run.close(outcome_of(line.status), line.status, text_at(line.raw, "error"))
        elif "message" in line.raw:
            run.warn("a message has no `role`: save the transcript again", unread=True)
    yield run


class _Entry(Shape):
    type: str
    subtype: str = ""
    session_id: str = ""


class _MessageEntry(_Entry):
    type: Literal["user", "assistant"]
    message: _Body


class _ToolCall(_Entry):
    type: Literal["tool_call"]
    call_id: str
    tool_call: Json


def _read_stream(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for entry in entries:
        if entry.subtype == "init":
            yield run
            run = RunBuilder(entry.session_id)
            run.configure(model=text_at(entry.raw, "model"))
        run.at(entry.line, entry.raw.get("timestamp_ms"))
        if isinstance(entry, _MessageEntry):
            run.add_part(make_message(entry.type, blocks(entry.message.content)))
        elif isinstance(entry, _ToolCall):
            _add_call(run, entry)
        elif entry.type == "result":
            failed = entry.raw.get("is_error")
            run.close("failed" if failed else outcome_of(entry.subtype), entry.subtype)
    yield run


def _add_call(run: RunBuilder, entry: _ToolCall) -> None:
    """Add the call, from a key such as `shellToolCall`, and its result once it has completed."""
    key = next((key for key in entry.tool_call if key.endswith(("ToolCall", "function"))), "")
    call = object_at(entry.tool_call, key)
    given = value_at(call, "args", "arguments")
    if type(given) is dict:
        given = {name: given[name] for name in given if name != "toolCallId"}
    run.add_call_once(entry.call_id, text_at(call, "name") or key.removesuffix("ToolCall"), given)
    if entry.subtype == "completed":
        result = object_at(call, "result")
        failed = bool(result) and "success" not in result
        run.add_result(entry.call_id, result.get("success", result), is_error=failed)


def _is_transcript(value: Json) -> bool:
    return value.keys() == {"role", "message"} and has(value, "message.content")


def _is_stream(value: Json) -> bool:
    has_call = value.get("type") == "tool_call" and has(value, "subtype", "call_id", "tool_call")
    return has_call or (value.get("type") == "thinking" and has(value, "subtype", "session_id"))


TRANSCRIPT = entry_format("cursor", "Cursor transcripts", _is_transcript, _Line, _read_transcript)
"""A Cursor agent transcript. It lacks results, so equal calls count as repeats."""
STREAM_JSON = entry_format(
    "cursor-stream", "Cursor's stream-json", _is_stream, _Entry, _read_stream, among_text=True
)
"""The `stream-json` output of Cursor's CLI. It lacks tools and usage."""
