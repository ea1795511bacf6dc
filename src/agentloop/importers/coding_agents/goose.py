"""Imports Goose's sessions and exports, and the messages in its stream-json output."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.content import texts
from agentloop.importers.messages import result_message, settings
from agentloop.importers.reader.finding import sample_items
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, Time
from agentloop.trace.blocks import call_block, make_message, thinking
from agentloop.trace.events import Message
from agentloop.trace.fields import as_time, has, list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json


class _Outcome(Shape):
    status: Literal["success", "error"]
    value: Any = None
    error: Any = None


class _Part(Shape, rename="camel"):
    known_kinds = ("toolConfirmationRequest", "actionRequired")  # these ask a person about a call
    type: str
    text: str = ""
    thinking: str = ""


class _Request(_Part):
    type: Literal["toolRequest", "frontendToolRequest"]
    id: str
    tool_call: _Outcome


class _Response(_Part):
    type: Literal["toolResponse"]
    id: str
    tool_result: _Outcome


class _Message(Shape):
    role: Literal["user", "assistant"]
    content: list[_Part]
    created: Time = None


def _convert(logged: _Message) -> list[Message]:
    """Convert a logged message to one message, or to none if it has no content."""
    content = [block for part in logged.content for block in _blocks(part)]
    message = make_message(logged.role, content)
    message.time = as_time(logged.created)
    return [message] if content else []


def _blocks(part: _Part) -> list[Json]:
    match part:
        case _Request(tool_call=call):  # one that failed to parse has only its error
            arguments = call.error or value_at(call.value, "arguments")
            return [call_block(part.id, text_at(call.value, "name"), arguments)]
        case _Response(tool_result=result):
            failed = result.status == "error" or value_at(result.value, "isError") is True
            content = result.error or value_at(result.value, "content") or result.value
            return result_message(part.id, content, is_error=failed).content
    return thinking(part.thinking) or texts(part.text)


def _read(conversation: Conversation[_Message]) -> Iterator[RunBuilder]:
    yield build_run(conversation, in_parts=True)


def _message_in(value: Any) -> Any:
    """Return the message that an entry of the stream wraps. Any other value stays as it is."""
    is_stream_entry = text_at(value, "type") == "message"
    return object_at(value, "message") or value if is_stream_entry else value


def _is_message(value: Any) -> bool:
    kinds = {text_at(part, "type") for part in list_at(value, "content")}
    return has(value, "role", "created") and bool(kinds & {"toolRequest", "toolResponse"})


def _is_goose(value: Any) -> object:
    return has(value, "message.role", "message.created") or sample_items(value, _is_message)


_ITEMS = ItemFormat(_is_message, _Message, _convert, settings=settings)
GOOSE = list_format("goose", "Goose sessions", _ITEMS, _read, _is_goose, _message_in)
"""A Goose session, its export, or its `stream-json` output. It lacks usage and the ending."""
