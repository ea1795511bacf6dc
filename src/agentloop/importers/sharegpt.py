"""Importing ShareGPT conversations, and Hermes trajectories, which use the same format."""

from collections.abc import Iterator
from typing import Any

from msgspec import field

from agentloop.importers.messages import (
    chat_event,
    from_json_text,
    is_chat_message,
    role_of,
    settings,
)
from agentloop.importers.reader.finding import holds_items
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import call_block, make_message
from agentloop.trace.events import Event
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json, show
from agentloop.trace.written_calls import command_in

_TOOL_SPEAKERS = ("function_call", "tool_call", "function_response", "tool_response")


class _Turn(Shape):
    speaker: str = field(name="from")
    value: Any = None


def _convert(turn: _Turn) -> list[Event]:
    """Convert a turn to events. Hermes' calls stay in the text, for `written_actions.py`."""
    if turn.speaker.endswith("_call"):
        listed = from_json_text(turn.value)
        calls = listed if type(listed) is list else [listed]
        written = [command_in(each if type(each) is str else show(each)) for each in calls]
        return [make_message("assistant", [call_block("", *call) for call in written])]
    role = "tool" if turn.speaker.endswith("_response") else turn.speaker
    rest = {key: value for key, value in turn.raw.items() if key not in ("from", "value")}
    return [chat_event(rest | {"role": role, "content": turn.value})]


def _read(conversation: Conversation[_Turn]) -> Iterator[RunBuilder]:
    yield build_run(conversation, settings=_settings)


def _settings(request: Json) -> Json:
    return settings(request | {"tools": from_json_text(request.get("tools"))})


def _is_turn(value: Json) -> bool:
    return type(value.get("from")) is str and "value" in value


def _is_known_turn(value: Any) -> bool:
    speaker = text_at(value, "from")
    return bool(role_of({"role": speaker}) or speaker in _TOOL_SPEAKERS) and "value" in value


def _is_sharegpt(value: Any) -> bool:
    """Return whether a row has ShareGPT turns, and no chat messages, which would say more."""
    return holds_items(value, _is_known_turn) and not holds_items(value, is_chat_message)


_SPELLING = Spelling(_is_turn, _Turn, _convert, identity=lambda turn: "")
SHAREGPT = list_format("sharegpt", "ShareGPT", _SPELLING, _read, _is_sharegpt)
"""ShareGPT's `conversations`, with `function_call` turns or with Hermes' `<tool_call>` tags."""
