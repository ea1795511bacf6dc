"""Imports pydantic-ai's requests and responses, as `all_messages_json()` writes them."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

from agentloop.apis.content import (
    as_text,
    attachment,
    on_server,
    reply,
    result,
    texts,
    tokens,
    unknown,
)
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import list_format, start_run
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, Time
from agentloop.trace.blocks import call_block, from_harness, make_message, thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import as_time, has, non_empty_fields, number_at, text_at, value_at
from agentloop.trace.jsontext import Json
from agentloop.trace.text import count

_SPEAKERS = {"system-prompt": "system", "user-prompt": "user", "speech": "user"}
_OUTPUT_TOOL_RESULT = "Final result processed."
"""What an output tool returns. Older releases mark such a tool in no other way."""


class _Part(Shape):
    part_kind: str
    content: Any = None
    transcript: str = ""
    tool_name: str = ""
    tool_call_id: str = ""
    tool_kind: str = ""
    timestamp: Time = None

    @property
    def is_output(self) -> bool:
        return self.tool_kind == "output" or self.content == _OUTPUT_TOOL_RESULT


class _Call(_Part):
    part_kind: Literal["tool-call", "builtin-tool-call"]
    tool_name: str
    args: str | Json = {}


class _Return(_Part):
    part_kind: Literal["tool-return", "builtin-tool-return", "retry-prompt", "retry-feedback"]
    outcome: str = "success"

    @property
    def has_failed(self) -> bool:
        return self.part_kind.startswith("retry") or self.outcome not in ("success", "skipped")


class _Message(Shape):
    parts: list[_Part]
    kind: Literal["request", "response", ""] = ""
    instructions: str = ""
    timestamp: Time = None
    request_timestamp: Time = None
    model_name: str = ""
    usage: Json = {}
    failed_attempts: list[Json] = []
    state: str = ""


def _convert(logged: _Message) -> list[Message]:
    """Convert a response to one reply, or a request to a message for each speaker in it."""
    kinds = {part.part_kind for part in logged.parts}
    if logged.kind == "response" or (not logged.kind and kinds & {"text", "thinking", "tool-call"}):
        return [_convert_response(logged)]
    messages = []
    for speaker, group in groupby(logged.parts, _speaker):
        parts = list(group)
        if content := [block for part in parts for block in _request_blocks(part)]:
            message = from_harness(content) if speaker == "loop" else make_message(speaker, content)
            message.time = as_time(parts[-1].timestamp or logged.timestamp)
            messages.append(message)
    return messages


def _speaker(part: _Part) -> str:
    """Return who a request's part is from. A retry with no tool is about text, not a call."""
    is_result = isinstance(part, _Return) and (part.tool_name or "return" in part.part_kind)
    return "tool" if is_result else _SPEAKERS.get(part.part_kind, "loop")


def _request_blocks(part: _Part) -> list[Json]:
    if isinstance(part, _Return):
        block = _result_block(part)
        return [block] if _speaker(part) == "tool" else texts(block["content"])
    items = part.content if type(part.content) is list else [part.content or part.transcript]
    return [block for item in items for block in _content_blocks(item)]


def _content_blocks(item: Any) -> list[Json]:
    if data := text_at(item, "url", "data"):
        return [attachment(text_at(item, "media_type", "kind"), data)]
    is_marker = text_at(item, "kind") == "cache-point"
    return [] if is_marker else texts(text_at(item, "content") or as_text(item))


def _result_block(part: _Return) -> Json:
    content = part.content
    if part.has_failed and has(content, "0.loc", "0.msg"):  # logged without their heading
        content = f"{count(len(content), 'validation error')}: {as_text(content)}"
    return result(part.tool_call_id, content, is_error=part.has_failed)


def _convert_response(logged: _Message) -> Message:
    content = [block for part in logged.parts for block in _response_blocks(part)]
    message = reply(content, text_at(logged.raw, "finish_reason", "provider_details.finish_reason"))
    message.usage = tokens(
        number_at(logged.usage, "input_tokens", "request_tokens"),
        number_at(logged.usage, "output_tokens", "response_tokens"),
        number_at(logged.usage, "cache_read_tokens"),
        number_at(logged.usage, "cache_write_tokens"),
    )
    reply_id = text_at(logged.raw, "provider_response_id", "vendor_id")
    message.reply = non_empty_fields(id=reply_id, model=logged.model_name) or None
    message.time, requested = as_time(logged.timestamp), as_time(logged.request_timestamp)
    if message.time and requested and message.time >= requested:
        message.seconds = round(message.time - requested, 3)
    return message


def _response_blocks(part: _Part) -> list[Json]:
    match part:
        case _Call():
            # The first releases wrapped the arguments.
            arguments = value_at(part.args, "args_json", "args_dict") or part.args
            call = call_block(part.tool_call_id, part.tool_name, arguments)
            return [call if part.part_kind == "tool-call" else on_server(call)]
        case _Return():
            return [on_server(_result_block(part))]
        case _Part(part_kind="thinking"):
            return thinking(as_text(part.content))
        case _Part(part_kind="text" | "speech" | "file"):
            return _content_blocks(part.content or part.transcript)
    return [unknown(part.raw, part.part_kind)]


def _read(conversation: Conversation[_Message]) -> Iterator[RunBuilder]:
    run = start_run(conversation)
    for item in conversation.items:
        logged = item.parsed or _Message(parts=[])
        run.at(item.line)
        run.configure(system=logged.instructions)
        for attempt in logged.failed_attempts:
            failure = run.add_failure(text_at(attempt, "outcome"), text_at(attempt, "error"))
            failure.wait = number_at(attempt, "retry_after")
            failure.time = as_time(attempt.get("timestamp"))
        for event in item.events:
            run.add(event)
        run.at(item.line, logged.timestamp)
        run.end = None
        for part in (part for part in logged.parts if part.is_output):
            run.start.finish_tool = run.start.finish_tool or part.tool_name
            if isinstance(part, _Return) and part.outcome == "success" and not part.has_failed:
                run.close("finished", "finish_tool")
        if logged.state == "interrupted":
            run.close("interrupted")
    yield run


def _is_message(value: Json) -> bool:
    has_kind = value.get("kind") in ("request", "response") and type(value.get("parts")) is list
    return has_kind or has(value, "parts.0.part_kind")


ITEMS = ItemFormat(_is_message, _Message, _convert)
PYDANTIC_AI = list_format("pydantic-ai", "pydantic-ai messages", ITEMS, _read)
"""pydantic-ai's requests and responses. They lack tools."""
