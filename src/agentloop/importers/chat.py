"""Importing lists of OpenAI or Anthropic messages or Responses items, bare or in any wrapper."""

from collections.abc import Iterator
from typing import Any

from agentloop.apis.content import stop_reason
from agentloop.importers.files.records import Record
from agentloop.importers.messages import add_completion, content_of, is_chat_message, settings
from agentloop.importers.reader.finding import FoundList, items_in, sample_lists
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape
from agentloop.importers.responses_items import is_responses_item
from agentloop.trace.fields import has, list_at, number_at, text_at, value_at
from agentloop.trace.jsontext import Json


def _read(conversation: Conversation[Shape]) -> Iterator[RunBuilder]:
    has_responses_items = any(is_responses_item(item.value) for item in conversation.items)
    yield build_run(
        conversation,
        settings=_settings,
        on_response=_add_response_metadata,
        in_parts=has_responses_items,
    )


def _settings(request: Json) -> Json:
    return {"model": text_at(request, "response.body.model", "response.model")} | settings(request)


def _add_response_metadata(run: RunBuilder, response: Json, request: Json) -> None:
    """Add a response's usage, stop reason and cost to its reply, or record its error."""
    reply, run.is_reply_open = run.reply, False
    if error := value_at(response, "error") if response is not request else None:
        run.add_failure(text_at(error, "type", "code"), text_at(response, "error.message", "error"))
    elif reply and (response.keys() & {"choices", "output"} or is_chat_message(response)):
        add_completion(reply, response)
        if reason := text_at(response, "incomplete_details.reason"):
            reply.stop_reason = stop_reason(reason, reply.content)
        # A harness that gathers many turns into one `output` logs their total usage, not a reply's.
        if any(text_at(item, "type").endswith("_output") for item in list_at(response, "output")):
            reply.usage = None
        reply.usd = number_at(request, "cost") or None
        reply.tool_choice = settings(request).get("tool_choice")


def _is_item(value: Any) -> bool:
    return is_chat_message(value) or is_responses_item(value)


def _lists(value: Any) -> list[FoundList]:
    return [FoundList([Record(value)])] if _is_item(value) else sample_lists(value, _is_item)


def _is_responses(value: Any) -> bool:
    items = items_in(_lists(value))
    return has(value, "responses_create_params") or any(map(is_responses_item, items))


def _is_anthropic(value: Any) -> bool:
    lists = _lists(value)
    contents = (content_of(item) for item in items_in(lists) if type(item) is dict)
    kinds = (text_at(part, "type") for parts in contents if type(parts) is list for part in parts)
    return not {"tool_use", "tool_result"}.isdisjoint(kinds) or any(
        value_at(found.request, "system", "tools.0.input_schema")
        for found in lists
        if found.entries
    )


_ITEMS = Spelling(_is_item, Shape, convert=None)

RESPONSES = list_format("openai-responses", "OpenAI Responses items", _ITEMS, _read, _is_responses)
"""OpenAI's Responses items: a list, one a line, or `input` with `output`."""
ANTHROPIC_CHAT = list_format("anthropic-chat", "Anthropic messages", _ITEMS, _read, _is_anthropic)
"""Anthropic's messages, in any of the forms of `openai-chat`."""
OPENAI_CHAT = list_format("openai-chat", "OpenAI chat messages", _ITEMS, _read)
"""Chat messages: a list, one a line, or in an object such as a request body.

The roles may also be `human`, `agent`, `gpt`, `env` or `observation`. Lines that are the requests
of one conversation are one run. It lacks times, usage, stop reasons and tools.
"""
