"""Imports Gemini CLI's `--output-format stream-json` output."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.content import texts
from agentloop.importers.coding_agents.gemini_cli_notices import add_notice, add_user_message
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder, outcome_of
from agentloop.importers.reader.shapes import Shape, Time
from agentloop.trace.blocks import call_block, make_message
from agentloop.trace.fields import has, text_at
from agentloop.trace.jsontext import Json


class _Entry(Shape):
    type: str
    timestamp: Time = None
    status: str = ""


class _Message(_Entry):
    type: Literal["message"]
    role: Literal["user", "assistant"]
    content: str


class _Call(_Entry):
    type: Literal["tool_use"]
    tool_id: str
    tool_name: str
    parameters: Any = None


class _Result(_Entry):
    type: Literal["tool_result"]
    tool_id: str


def _read(entries: Iterator[_Entry]) -> Iterator[RunBuilder]:
    run = RunBuilder()
    for entry in entries:
        if entry.type == "init" and (name := text_at(entry.raw, "session_id")) != run.start.name:
            yield run
            run = RunBuilder(name)
        run.at(entry.line, entry.timestamp)
        _add_entry(run, entry)
    yield run


def _add_entry(run: RunBuilder, entry: _Entry) -> None:
    match entry:
        case _Message(role="user"):
            add_user_message(run, texts(entry.content))
        case _Message():
            run.add_part(make_message("assistant", texts(entry.content)), is_chunk=True)
        case _Call():
            call = call_block(entry.tool_id, entry.tool_name, entry.parameters)
            run.add_part(make_message("assistant", [call]))
        case _Result():
            # The stream omits file contents, so an empty output does not mean an empty result.
            text = text_at(entry.raw, "error.message", "output") or run.unlogged_result(
                entry.tool_id
            )
            run.add_result(entry.tool_id, text, is_error=entry.status == "error")
        case _Entry(type="init"):
            run.configure(model=text_at(entry.raw, "model"))
        case _Entry(type="result"):  # a run that was stopped for looping is reported as a success
            add_notice(run, "result", text := text_at(entry.raw, "error.message"), entry.raw)
            if not run.end:
                reason = text_at(entry.raw, "error.type", "status")
                run.close(outcome_of(reason), reason, text)
        case _:
            severity = text_at(entry.raw, "severity", "type")
            add_notice(run, severity, text_at(entry.raw, "message"), entry.raw)
            run.is_reply_open = False


def _is_stream_json(value: Json) -> bool:
    if value.get("type") == "init":
        return has(value, "session_id", "model", "timestamp")
    return value.get("type") == "tool_use" and has(value, "tool_name", "tool_id", "timestamp")


STREAM_JSON = entry_format(
    "gemini-cli-stream", "Gemini CLI stream-json", _is_stream_json, _Entry, _read, among_text=True
)
"""Gemini CLI's `stream-json` output. It lacks tools, usage, and what was read from files."""
