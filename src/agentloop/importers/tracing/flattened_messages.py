"""Reassembles chat messages that a convention flattens into numbered attributes or span events."""

from typing import Any

from agentloop.importers.tracing.span import Span, parsed
from agentloop.trace.fields import list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

PROMPTS = ("llm.input_messages", "gen_ai.prompt", "llm.prompts")
COMPLETIONS = ("llm.output_messages", "gen_ai.completion", "llm.completions")
_CHOICE = "gen_ai.choice"


def indexed_messages(span: Span, names: tuple[str, ...]) -> dict[int, Json]:
    """Return the messages in `name.0.key` attributes, by index. Dropped attributes leave gaps."""
    for name in names:
        is_flat = name.startswith("llm.") or not isinstance(span.attributes.get(name), str | list)
        if is_flat and (items := span.listed(name)):
            return {number: _message(item) for number, item in items.items()}
    return {}


def event_messages(span: Span) -> tuple[list[Json], list[Json]]:
    """Return the request's messages and the reply's, from a span that logs each as an event."""
    listed = list_at([parsed(span.attributes.get("events"))], "0")  # as Logfire keeps them
    events = [(str(each.get("event.name")), each) for each in listed if isinstance(each, dict)]
    request_messages, reply_messages = [], []
    for name, fields in events + span.events:
        body = object_at([parsed(fields.get("gen_ai.event.content"))], "0") or fields
        if name == _CHOICE and not body.get("index"):
            message = parsed(body.get("message"))
            reply = message if isinstance(message, dict) else {"content": message}
            reply_messages.append(
                {"role": "assistant", "finish_reason": body.get("finish_reason"), **reply}
            )
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            role = name.split(".")[1]
            id_field = {"tool_call_id": body.get("id")} if role == "tool" else {}
            request_messages.append({**id_field, **body, "role": body.get("role") or role})
    return request_messages, reply_messages


def _message(item: Json) -> Json:
    """Convert a flattened message to chat. OpenInference wraps each level in a named object."""
    message = dict(object_at(item, "message") or item)
    if parts := [_part(part) for part in list_at(message, "contents")]:
        text = message.get("content")
        message["content"] = [*filter(None, parts)] or text
    message["tool_calls"] = [
        object_at(call, "tool_call") or call for call in list_at(message, "tool_calls")
    ] or message.get("tool_calls")
    if name := text_at(message, "function_call_name"):
        arguments = message.get("function_call_arguments_json")
        message["function_call"] = {"name": name, "arguments": arguments}
    return message


def _part(part: Any) -> Json | None:
    content = object_at(part, "message_content")
    if text_at(content, "type") == "reasoning":
        return {"type": "thinking", "thinking": text_at(content, "text")}
    if url := value_at(content, "image.image.url"):
        return {"type": "image_url", "image_url": url}
    return {"type": "text", "text": text} if (text := text_at(content, "text")) else None
