"""Converting one logged item of the Responses API to an event. Callers merge them into replies."""

from typing import Any

from agentloop.importers.messages import chat_event, is_chat_message, result_message, says_error
from agentloop.trace.blocks import call_block, make_message, thinking
from agentloop.trace.events import Message, Note
from agentloop.trace.fields import list_at, text_at, value_at
from agentloop.trace.jsontext import Json

_SERVER_TOOLS = "web_search file_search code_interpreter image_generation mcp hosted_tool".split()
_CALL_ID = ("call_id", "callId", "id")
_OUTPUTS = ("_output", "_call_result", "function_result")
"""The Agents SDK for JavaScript says `result` where the API says `output`."""


def item_event(item: Any) -> Message | Note:
    """Convert an item, or a chat message. Raises `ShapeError` if that would lose a turn."""
    kind = text_at(item, "type")
    if kind == "reasoning":
        parts = [*list_at(item, "summary"), *list_at(item, "content")]
        text = "\n\n".join(text_at(part, "text") for part in parts)
        return make_message("assistant", thinking(text))
    if kind.endswith("_call") or kind == "program":
        return make_message("assistant", [_convert_call(item, kind.removesuffix("_call"))])
    if kind.endswith(_OUTPUTS) and item.get("execution") != "server":
        output = value_at(item, "output.content", "output", "tools", "result", "content")
        failed = value_at(item, "output.success") is False or item.get("status") == "failed"
        failed |= says_error(value_at(item, "output.0.outcome")) or says_error(item.get("extra"))
        if error := text_at(item, "error.message", "error"):
            output, failed = output or error, True
        return result_message(text_at(item, *_CALL_ID), output, is_error=failed)
    return chat_event(item)


def _convert_call(item: Json, kind: str) -> Json:
    if kind in _SERVER_TOOLS or item.get("execution") == "server":
        return {"type": "server_tool_use", "id": text_at(item, "id"), "name": kind, "input": item}
    arguments = value_at(item, "arguments", "action", "operation")
    if kind == "custom_tool":  # its input is free text, and not meant to be JSON
        arguments = {"input": item.get("input")}
    elif kind == "program":
        arguments = {"code": item.get("code")}
    return call_block(text_at(item, *_CALL_ID), text_at(item, "name") or kind, arguments)


def is_responses_item(value: Any) -> bool:
    """Return whether the item is specific to the Responses API. A plain chat message is not."""
    kind = text_at(value, "type")
    if kind == "function_call" and "name" in value and "arguments" in value:
        return True  # some harnesses log no ids
    if kind.endswith(("_call", "_call_output")) or kind in ("program", "program_output"):
        return "call_id" in value
    if kind.endswith("_call_result"):
        return "callId" in value
    return (kind == "reasoning" and "summary" in value) or (
        is_chat_message(value) and text_at(value, "content.0.type") in ("input_text", "output_text")
    )
