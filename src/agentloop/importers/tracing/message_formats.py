"""Converts the messages in a span, from a tracing convention's format or the traced library's."""

from itertools import groupby
from typing import Any

from agentloop.apis.content import (
    attachment,
    reply,
    server_call,
    stop_reason,
    texts,
    unknown,
)
from agentloop.apis.converse import messages as converse
from agentloop.apis.gemini.contents import decode_contents
from agentloop.apis.openai.responses_input import decode_input
from agentloop.importers.frameworks import ai_sdk, langchain, pydantic_ai
from agentloop.importers.messages import blocks, chat_message, result_message, role_of, says_error
from agentloop.importers.reader.items import Spelling
from agentloop.importers.responses_items import is_responses_item
from agentloop.importers.tracing.span import parsed
from agentloop.trace.blocks import (
    WIRE,
    as_blocks,
    call_block,
    is_call,
    is_result,
    make_message,
    thinking,
)
from agentloop.trace.events import Message
from agentloop.trace.fields import has, list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_API_SPECIFIC_KEYS = (WIRE, "signature", "cache_control", "caller", "citations")
"""API-specific keys. Instrumentations keep them inconsistently, which is not the agent's fault."""
_FRAMEWORKS: tuple[Spelling[Any], ...] = (langchain.SPELLING, pydantic_ai.SPELLING, ai_sdk.SPELLING)
_STRUCTURED = ("text", "tool_use", "tool_result", "thinking", "tool-call", "tool-result")


def messages_in(items: list[Any]) -> list[Message]:
    """Convert items in any known format to messages, skipping those that are not messages."""
    messages: list[Message] = []
    decoded = [_decode_nested_json(item) for item in map(parsed, items) if isinstance(item, dict)]
    for spelling, group in groupby(decoded, _api_format):
        if spelling == "gemini":
            messages += map(_to_message, decode_contents(list(group)))
        elif spelling == "responses":
            messages += map(_to_message, decode_input(list(group), {}))
        else:
            messages += (message for item in group for message in _messages_of(item))
    return [normalise(message) for message in messages]


def normalise(message: Message) -> Message:
    """Parse a message's arguments, and strip empty blocks and API-specific fields, in place."""
    message.content = [_clean_block(block) for block in message.content if _has_content(block)]
    message.extra = message.logged = None
    message.reply = _clean_block(message.reply or {}) or None
    if message.role == "assistant":
        unparsed = reply(message.content).raw_arguments
        message.raw_arguments = message.raw_arguments or unparsed
    return message


def _clean_block(block: Json) -> Json:
    kept = {key: value for key, value in block.items() if key not in _API_SPECIFIC_KEYS}
    if is_result(block) and isinstance(block.get("content"), list):
        kept["content"] = [_clean_block(part) for part in as_blocks(block["content"])]
    return kept


def _has_content(block: Json) -> bool:
    return bool(block.get(block["type"])) if block.get("type") in ("text", "thinking") else True


def _decode_nested_json(item: Json) -> Json:
    """Decode a message's parts and calls if they are JSON text, as they often are in spans."""
    decoded = dict(item)
    if isinstance(calls := parsed(item.get("tool_calls")), list):
        decoded["tool_calls"] = list(map(parsed, calls))
    if isinstance(content := item.get("content"), str) and content.startswith("[{"):
        parts = parsed(content)
        if isinstance(parts, list) and _are_parts(parts, is_from_tool=role_of(item) == "tool"):
            decoded["content"] = parts
    elif content in ("null", "None") and role_of(item) == "assistant":
        decoded["content"] = None
    return decoded


def _are_parts(parts: list[Any], *, is_from_tool: bool) -> bool:
    """Whether a list is message parts, and not a tool's own data that looks like them."""
    if any(has(part, "toolResult") or text_at(part, "tool_use_id", "toolCallId") for part in parts):
        return True
    return not is_from_tool and (
        any(text_at(part, "type") in _STRUCTURED for part in parts)
        or converse.is_message({"role": "user", "content": parts})
    )


def _api_format(item: Json) -> str:
    parts = list_at(item, "parts")
    if parts and all(isinstance(p, dict) and not p.keys() & {"type", "part_kind"} for p in parts):
        return "gemini"
    is_reference = item.get("type") == "item_reference"
    return "responses" if is_reference or is_responses_item(item) else ""


def _to_message(message: Json) -> Message:
    return make_message(message["role"], message["content"])


def _messages_of(item: Json) -> list[Message]:
    for spelling in _FRAMEWORKS:
        if spelling.is_item(item):
            return spelling.messages(item)
    if isinstance(item.get("parts"), list):
        return _from_genai_message(item)
    if converse.is_message(as_user := {**item, "role": "user"}) and role_of(item):
        if role_of(item) != "tool":
            return converse.messages_of({**item, "role": role_of(item)})
        if any(has(part, "toolResult") for part in item["content"]):
            return converse.messages_of(as_user)
    return list(filter(None, [chat_message(_gather_calls(item))]))


def _gather_calls(item: Json) -> Json:
    """Return a chat message with calls from its parts or `additional_kwargs` in `tool_calls`."""
    parts = list_at(item, "content")
    among = [part for part in parts if has(part, "function.name", "id")]
    calls = list_at(item, "tool_calls", "toolCalls", "additional_kwargs.tool_calls") or among
    kept = object_at(item, "additional_kwargs")
    if not calls:
        return {**kept, **item}
    if any(map(is_call, as_blocks(parts))):  # each is there twice
        return {**item, "tool_calls": None}
    content = [part for part in parts if part not in among] if parts else item.get("content")
    return {**item, "role": "assistant", "content": content, "tool_calls": calls}


def _from_genai_message(item: Json) -> list[Message]:
    """Convert a message in the GenAI conventions' own format, which has `parts`."""
    role = role_of(item) or "user"
    content = [block for part in as_blocks(item["parts"]) for block in _blocks_of(part)]
    results = list(filter(is_result, content))
    rest = [block for block in content if not is_result(block)]
    if role == "tool" and not results and not any(map(is_call, rest)):
        return [result_message(text_at(item, "tool_call_id"), rest)]
    if role != "assistant" and not any(map(is_call, rest)):
        return [make_message(role, content)]
    message = make_message("assistant", rest)
    message.stop_reason = stop_reason(text_at(item, "finish_reason"), rest)
    return [message, *([make_message("user", results)] if results else [])]


def _blocks_of(part: Json) -> list[Json]:
    kind, call_id = text_at(part, "type"), text_at(part, "id")
    if kind in ("text", "refusal"):
        return blocks(value_at(part, "content", "text") or "")
    if kind in ("reasoning", "thinking"):
        return thinking(text_at(part, "content", "text"))
    if kind == "tool_call":
        make = server_call if part.get("builtin") else call_block
        return [make(call_id, text_at(part, "name"), part.get("arguments"))]
    if kind == "tool_call_response" and not part.get("builtin"):
        result = value_at(part, "response", "result", "content")
        return result_message(call_id, result, is_error=says_error(part)).content
    if kind in ("blob", "uri"):
        media_type = text_at(part, "mime_type", "modality")
        return [attachment(media_type, value_at(part, "content", "uri"))]
    if kind == "tool_call_response":
        return [{**part, "type": "server_tool_result"}]
    return [unknown(part, kind)] if kind else texts(text_at(part, "text", "content"))
