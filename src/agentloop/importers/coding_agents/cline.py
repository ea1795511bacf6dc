"""Imports `api_conversation_history.json` of Cline and its forks: extended Anthropic messages."""

from collections.abc import Iterator

from agentloop.importers.messages import chat_event, is_chat_message
from agentloop.importers.reader.finding import sample_items
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import as_blocks, prose_in
from agentloop.trace.events import Event
from agentloop.trace.fields import list_at, text_at
from agentloop.trace.jsontext import Json

_DETAILS = "<environment_details>"
"""Starts the block with the time, cost and open tabs that Cline adds to every message it sends."""
_INTERRUPTION = "[Response interrupted by user]"


class _Message(Shape):
    role: str
    content: list[Json] | str


def _convert(logged: _Message) -> list[Event]:
    """Convert a message, moving aside the environment details, which make each result look new."""
    parts = as_blocks(logged.content)
    kept = [part for part in parts if not _is_details(part)] or parts
    details = [part["text"] for part in parts if _is_details(part)]
    extra = {"timestamp": logged.raw.get("ts"), "environment_details": "\n".join(details)}
    return [chat_event(logged.raw | extra | {"content": kept})]


def _read(conversation: Conversation[_Message]) -> Iterator[RunBuilder]:
    run = build_run(conversation)
    run.start.finish_tool = "attempt_completion"
    if run.reply and prose_in(run.reply.content).rstrip().endswith(_INTERRUPTION):
        run.close("interrupted", "interrupted by user")
    yield run


def _is_details(part: object) -> bool:
    return text_at(part, "text").lstrip().startswith(_DETAILS)


def _is_history(value: object) -> bool:
    messages = sample_items(value, is_chat_message)
    return any(_is_details(part) for each in messages for part in list_at(each, "content"))


_ITEMS = ItemFormat(is_chat_message, _Message, _convert)
CLINE = list_format("cline", "Cline's API history", _ITEMS, _read, _is_history)
"""`api_conversation_history.json` of Cline or Roo Code, with calls as blocks or as XML."""
