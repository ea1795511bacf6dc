"""Imports Gemini's `contents`: a chat's history, or the body of a request."""

from collections.abc import Iterator
from typing import Any

from agentloop.apis.gemini.api import GEMINI
from agentloop.apis.gemini.contents import decode_message, parts_of
from agentloop.apis.gemini.parts import PartReader, field
from agentloop.importers.files.turn_heuristics import holds_calls
from agentloop.importers.reader.items import Spelling
from agentloop.importers.reader.joining import Conversation
from agentloop.importers.reader.lists import build_run, list_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Shape, ShapeError
from agentloop.trace.blocks import make_message
from agentloop.trace.events import Message
from agentloop.trace.fields import has, non_empty_fields, object_at, text_at
from agentloop.trace.jsontext import Json

_SETTINGS = ("system", "tools", "tool_choice", "max_tokens")
_TOOL_DATA_KEYS = ("args", "response")
_TOKEN_COUNTS = ("prompt", "cachedContent", "toolUsePrompt", "candidates", "thoughts")


class _Content(Shape):
    parts: list[Json] | Json
    role: str = ""


def is_content(value: Any) -> bool:
    return any(
        "type" not in part
        and (has(part, "text") or _is_call(part) or field(part, "functionResponse"))
        for part in parts_of(value)
    )


def message_of(content: Any, reader: PartReader, *, is_reply: bool = False) -> Message:
    """Convert a content. The `reader` remembers calls, to pair results that have no ids."""
    parts = list(map(_without_nulls, parts_of(content)))
    is_reply |= text_at(content, "role") in ("model", "assistant") or any(map(_is_call, parts))
    decoded = decode_message([{"role": "model" if is_reply else "user", "parts": parts}], reader)
    if holds_calls([block for block in decoded["content"] if block["type"] == "part"]):
        raise ShapeError("a call is no `functionCall`", "parts")
    return make_message(decoded["role"], decoded["content"])


def add_reply_metadata(reply: Message, response: Json, candidate: Json) -> None:
    """Add the stop reason, usage and model from an API response, or its Python SDK dump."""
    # An enum that was saved with `str` has its class in front.
    word = str(field(candidate, "finishReason") or "").rpartition(".")[2]
    content = {
        "role": "model",
        "parts": list(map(_without_nulls, parts_of(candidate.get("content")))),
    }
    counts, names = field(response, "usageMetadata"), (f"{k}TokenCount" for k in _TOKEN_COUNTS)
    body = non_empty_fields(
        candidates=[non_empty_fields(content=content, finishReason=word)],
        usageMetadata=non_empty_fields(**{name: field(counts, name) for name in names}),
    )
    if decoded := GEMINI.decode_reply(body):
        reply.stop_reason, reply.usage = decoded.stop_reason, decoded.usage
    reply.reply = non_empty_fields(model=field(response, "modelVersion")) or None


def _is_call(part: Json) -> bool:
    return isinstance(field(part, "functionCall"), dict)


def _without_nulls(fields: Json) -> Json:
    return {
        key: _without_nulls(value) if type(value) is dict and key not in _TOOL_DATA_KEYS else value
        for key, value in fields.items()
        if value is not None
    }


def _read(conversation: Conversation[_Content]) -> Iterator[RunBuilder]:
    reader = PartReader()
    for item in conversation.items:
        for message in item.messages if item.parsed else ():
            reader = PartReader() if message.producer == "user" else reader
            message.content = message_of(item.value, reader).content
    # A client sends a streamed reply back as a content for each chunk.
    yield build_run(conversation, settings=_settings, on_response=_on_response, in_parts=True)


def _on_response(run: RunBuilder, response: Json, request: Json) -> None:
    if run.reply and (candidate := object_at(response, "candidates.0")):
        add_reply_metadata(run.reply, response, candidate)
        run.reply.tool_choice = run.settings.get("tool_choice")


def _settings(request: Json) -> Json:
    """Return a request's settings. The SDKs nest under `config` what the API has at the top."""
    body = _without_nulls({**request, **object_at(request, "config"), "contents": []})
    decoded = GEMINI.decode_request(GEMINI.path, body, {}) or {}
    return {"model": text_at(request, "model")} | {key: decoded.get(key) for key in _SETTINGS}


_SPELLING = Spelling(is_content, _Content, lambda content: [message_of(content.raw, PartReader())])
GEMINI_CONTENTS = list_format("gemini-contents", "Gemini contents", _SPELLING, _read)
"""A Gemini chat's history, or the body of a request."""
