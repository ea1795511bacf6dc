"""Importing lists of chat messages: OpenAI's, Anthropic's, Bedrock Converse's and ShareGPT's."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import field

from agentloop.apis import converse
from agentloop.apis.content import stop_reason
from agentloop.importers.messages import (
    add_completion,
    chat_event,
    content_of,
    from_json_text,
    is_chat_message,
    is_responses_item,
    role_of,
    settings,
)
from agentloop.importers.reader.finding import sample_items, sample_lists
from agentloop.importers.reader.items import ItemFormat
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.trace.blocks import as_blocks, call_block, is_call, is_result, make_message
from agentloop.trace.events import Event, Message
from agentloop.trace.fields import has, list_at, text_at, value_at
from agentloop.trace.jsontext import Json, show
from agentloop.trace.written_calls import command_in


def _read(conversation: Conversation[Shape]) -> Iterator[RunBuilder]:
    has_responses_items = any(is_responses_item(item.value) for item in conversation.items)
    yield build_run(conversation, in_parts=has_responses_items)


def _settings(request: Json) -> Json:
    return {"model": text_at(request, "response.body.model", "response.model")} | settings(request)


def _read_response(reply: Message, response: Json) -> None:
    add_completion(reply, response)
    if reason := text_at(response, "incomplete_details.reason"):
        reply.stop_reason = stop_reason(reason, reply.content)
    # A harness that gathers many turns into one `output` logs their total usage, not a reply's.
    if any(text_at(item, "type").endswith("_output") for item in list_at(response, "output")):
        reply.usage = None


def _is_item(value: Any) -> bool:
    return is_chat_message(value) or is_responses_item(value)


def _is_responses(value: Any) -> bool:
    items = sample_items(value, _is_item)
    return has(value, "responses_create_params") or any(map(is_responses_item, items))


def _is_anthropic(value: Any) -> bool:
    lists = [found for found in sample_lists(value, _is_item) if found.entries]
    if any(value_at(found.request, "system", "tools.0.input_schema") for found in lists):
        return True
    items = [value, *(entry.value for found in lists for entry in found.entries)]
    parts = (part for item in filter(_is_item, items) for part in as_blocks(content_of(item)))
    return any(is_call(part) or is_result(part) for part in parts)


_ITEMS = ItemFormat(_is_item, Shape, None, settings=_settings, read_response=_read_response)

RESPONSES = list_format("openai-responses", "OpenAI Responses items", _ITEMS, _read, _is_responses)
"""OpenAI's Responses items: a list, one a line, or `input` with `output`."""
ANTHROPIC_CHAT = list_format("anthropic-chat", "Anthropic messages", _ITEMS, _read, _is_anthropic)
"""Anthropic's messages, in any of the forms of `openai-chat`."""
OPENAI_CHAT = list_format("openai-chat", "OpenAI chat messages", _ITEMS, _read)
"""Chat messages: a list, one a line, or in an object such as a request body.

The roles may also be `human`, `agent`, `gpt`, `env` or `observation`. Lines that are the requests
of one conversation are one run. It lacks times, usage, stop reasons and tools.
"""


class _ToolUse(Shape):
    name: str


class _ToolResult(Shape):
    content: list[Any] | str = ""


class _ConverseBlock(Shape, rename="camel"):
    tool_use: _ToolUse | None = None
    tool_result: _ToolResult | None = None


class _ConverseMessage(Shape):
    role: Literal["user", "assistant", "system"]
    content: list[_ConverseBlock | str]


def _read_converse_response(reply: Message, response: Json) -> None:
    if decoded := converse.reply_in(response):
        reply.stop_reason, reply.usage = decoded.stop_reason, decoded.usage
        reply.seconds = decoded.seconds


_CONVERSE = ItemFormat(
    converse.is_message,
    _ConverseMessage,
    lambda message: converse.messages_of(message.raw),
    settings=converse.settings,
    read_response=_read_converse_response,
)
CONVERSE = list_format("converse", "Bedrock Converse messages", _CONVERSE)
"""Bedrock Converse messages, or the body of a request."""


class _ShareGptTurn(Shape):
    speaker: str = field(name="from")
    value: Any = None


def _convert_turn(turn: _ShareGptTurn) -> list[Event]:
    """Convert a turn to events. Hermes' calls stay in the text, for `written_actions.py`."""
    if turn.speaker.endswith("_call"):
        listed = from_json_text(turn.value)
        calls = listed if type(listed) is list else [listed]
        written = [command_in(each if type(each) is str else show(each)) for each in calls]
        return [make_message("assistant", [call_block("", *call) for call in written])]
    role = "tool" if turn.speaker.endswith("_response") else turn.speaker
    rest = {key: value for key, value in turn.raw.items() if key not in ("from", "value")}
    return [chat_event(rest | {"role": role, "content": turn.value})]


def _sharegpt_settings(request: Json) -> Json:
    return settings(request | {"tools": from_json_text(request.get("tools"))})


def _is_turn(value: Json) -> bool:
    return type(value.get("from")) is str and "value" in value


def _is_known_turn(value: Any) -> bool:
    speaker = text_at(value, "from")
    is_tool = speaker in ("function_call", "tool_call", "function_response", "tool_response")
    return bool(is_tool or role_of({"role": speaker})) and "value" in value


def _is_sharegpt(value: Any) -> bool:
    """Return whether a row has ShareGPT turns, and no chat messages, which would say more."""
    return bool(sample_items(value, _is_known_turn)) and not sample_items(value, is_chat_message)


_SHAREGPT = ItemFormat(_is_turn, _ShareGptTurn, _convert_turn, lambda turn: "", _sharegpt_settings)
SHAREGPT = list_format("sharegpt", "ShareGPT", _SHAREGPT, detect=_is_sharegpt)
"""ShareGPT's `conversations`, with `function_call` turns or with Hermes' `<tool_call>` tags."""
