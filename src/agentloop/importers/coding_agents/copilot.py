"""Imports GitHub Copilot CLI's `events.jsonl`, and its `--output-format json` output."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.content import texts
from agentloop.importers.reader.format import entry_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, Time
from agentloop.trace.blocks import call_block, thinking
from agentloop.trace.fields import has, text_at, value_at
from agentloop.trace.jsontext import Json


class _ToolRequest(Shape, rename="camel"):
    tool_call_id: str
    name: str
    arguments: Any = None


class _Data(Shape, rename="camel"):
    content: str = ""
    model: str = ""
    reasoning_text: str = ""
    tool_requests: list[_ToolRequest] = []


class _ToolOutcome(Shape, rename="camel"):
    tool_call_id: str
    success: bool


class _Event(Shape):
    known_kinds = ("tool.execution_start", "tool.user_requested", "external_tool.requested")
    type: str
    timestamp: Time = None


class _MessageEvent(_Event):
    type: Literal["system.message", "user.message", "assistant.message"]
    data: _Data


class _Completed(_Event):
    type: Literal["tool.execution_complete"]
    data: _ToolOutcome


def _read(events: Iterator[_Event]) -> Iterator[RunBuilder]:
    agents, names = {"": RunBuilder()}, dict[str, str]()
    for event in events:
        if event.type == "session.start":
            yield from agents.values()
            agents = {"": RunBuilder(text_at(event.raw, "data.sessionId"))}
        owner = text_at(event.raw, "agentId", "data.parentToolCallId")
        if owner not in agents:
            caller = next((run for run in agents.values() if owner in run.unanswered), agents[""])
            names[owner] = text_at(event.raw, "data.agentName")
            agents[owner] = RunBuilder(names[owner] or owner)
            agents[owner].caller = caller, caller.turns - 1 if caller.unanswered else None
        agents[owner].at(event.line, event.timestamp)
        _add_event(agents[owner], event)
        if reply := agents[owner].reply:
            reply.agent = names.get(owner) or None
    yield from agents.values()


def _add_event(run: RunBuilder, event: _Event) -> None:
    match event:
        case _MessageEvent(type="assistant.message", data=data):
            calls = [call_block(c.tool_call_id, c.name, c.arguments) for c in data.tool_requests]
            content = [*thinking(data.reasoning_text), *texts(data.content), *calls]
            run.add_reply(content, data.model)
        case _MessageEvent(type="user.message", data=data):
            run.add_prompt(data.content)
        case _MessageEvent(data=data):
            run.configure(system=data.content)
        case _Completed(data=data):
            text = text_at(data.raw, "result.content", "error.message", "error")
            run.add_result(data.tool_call_id, text, is_error=not data.success)
        case _Event(type="tool.execution_start", raw=raw):  # a call whose request was not logged
            if (call_id := text_at(raw, "data.toolCallId")) not in run.unanswered:
                name, arguments = text_at(raw, "data.toolName"), value_at(raw, "data.arguments")
                run.add_reply_part([call_block(call_id, name, arguments)])
        case _Event(type="session.error", raw=raw):
            run.fail(text_at(raw, "data.errorType"), text_at(raw, "data.message"))
        case _Event(type="abort"):
            run.close("interrupted", text_at(event.raw, "data.reason"))
        case _Event(type="assistant.turn_end") if not (run.end or run.awaits_model):
            run.close("finished", "end_turn")


def _is_event(value: Json) -> bool:
    is_start = value.get("type") == "session.start" and has(value, "data.sessionId")
    return is_start or (value.get("type") == "assistant.message" and has(value, "data.messageId"))


COPILOT = entry_format(
    "copilot-cli", "Copilot CLI events", _is_event, _Event, _read, among_text=True
)
"""A Copilot CLI session's `events.jsonl`, and then each sub-agent. It lacks tools and usage."""
