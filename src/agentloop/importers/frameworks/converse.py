"""Imports Bedrock Converse messages, alone or in a request. Strands saves the same format."""

from collections.abc import Iterator
from typing import Any, Literal

from agentloop.apis.converse import messages as converse
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.jsontext import Json


class _ToolUse(Shape):
    name: str


class _ToolResult(Shape):
    content: list[Any] | str = ""


class _Block(Shape, rename="camel"):
    tool_use: _ToolUse | None = None
    tool_result: _ToolResult | None = None


class _Message(Shape):
    role: Literal["user", "assistant", "system"]
    content: list[_Block | str]


def _read(conversation: Conversation[_Message]) -> Iterator[RunBuilder]:
    yield build_run(conversation, settings=converse.settings, on_response=_on_response)


def _on_response(run: RunBuilder, response: Json, request: Json) -> None:
    if run.reply and (decoded := converse.reply_in(response)):
        run.reply.stop_reason, run.reply.usage = decoded.stop_reason, decoded.usage
        run.reply.seconds, run.reply.tool_choice = decoded.seconds, run.settings.get("tool_choice")


_SPELLING = Spelling(converse.is_message, _Message, lambda logged: converse.messages_of(logged.raw))
CONVERSE = list_format("converse", "Bedrock Converse messages", _SPELLING, _read)
"""Bedrock Converse messages, or the body of a request."""
