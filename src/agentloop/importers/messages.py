"""Converting logged chat messages and Responses API items, and variants of them, to events.

Many programs write these, so they have no declared shape. Anything that could hide a call raises.
"""

import ast
import warnings
from contextlib import suppress
from typing import Any

from agentloop.apis.content import attachment, stop_reason, texts, unknown
from agentloop.apis.openai.common import image_at, tool_choice, usage
from agentloop.importers.files.turn_heuristics import (
    LIKE_A_CALL,
    PRINTED_OBJECT,
    SAVE_AS_JSON,
    USE_KNOWN_FORMAT,
    holds_turns,
)
from agentloop.importers.reader.shapes import ShapeError
from agentloop.trace.blocks import (
    as_blocks,
    call_block,
    holds_result,
    is_call,
    make_message,
    result_block,
    text_block,
    thinking,
)
from agentloop.trace.events import Message, Note
from agentloop.trace.fields import (
    list_at,
    non_empty_fields,
    object_at,
    text_at,
    time_at,
    unused_fields,
    value_at,
)
from agentloop.trace.jsontext import Json, dumps, loads, show

_ENVIRONMENT = ("env", "environment", "observation")
_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "model", "agent", "gpt"], "assistant"),
    **dict.fromkeys(["tool", "function", "ipython", *_ENVIRONMENT], "tool"),
}
_PART_TYPES = {"text", "input_text", "output_text", "image", "image_url", "input_image", "document"}
_BLOCK_FIELDS = {
    **dict.fromkeys(["text", "input_text", "output_text"], "text"),
    **dict.fromkeys(["tool_use", "server_tool_use"], "id"),
    **dict.fromkeys(["tool_result", "web_search_tool_result"], "tool_use_id"),
    **dict.fromkeys(["image", "document"], "source"),
    "image_url": "image_url",
    "thinking": "thinking",
    "redacted_thinking": "data",
}
"""A required field for each type of block."""
_RETURN_CODES = ("returncode", "exit_code", "exec_exit_code")
_ERROR_FIELDS = ("is_error", "isError", "tool_result_is_error", "error", *_RETURN_CODES)
_REASONING = ("reasoning_content", "reasoning", "provider_specific_fields.reasoning")
_COMMON_KEYS = {"role", "content", "timestamp"}
_RESULT_KEYS = {*_COMMON_KEYS, "tool_call_id", "is_error"}
_REPLY_KEYS = {*_COMMON_KEYS, *_REASONING, "function_call"}
_REPLY_KEYS |= {"id", "model", "usage", "stop_reason", "finish_reason"}
_REPLY_KEYS_WITH_CALLS = {*_REPLY_KEYS, "tool_calls"}
_SERVER_TOOLS = "web_search file_search code_interpreter image_generation mcp hosted_tool".split()
_CALL_ID = ("call_id", "callId", "id")
_OUTPUTS = ("_output", "_call_result", "function_result")
"""The Agents SDK for JavaScript says `result` where the API says `output`."""


def item_event(item: Any) -> Message | Note:
    """Convert a Responses item, or else a chat message. Callers merge the items of one reply."""
    kind = text_at(item, "type")
    if kind == "reasoning":
        parts = [*list_at(item, "summary"), *list_at(item, "content")]
        text = "\n\n".join(text_at(part, "text") for part in parts)
        return make_message("assistant", thinking(text))
    if kind.endswith("_call") or kind == "program":
        return make_message("assistant", [_convert_call_item(item, kind.removesuffix("_call"))])
    if kind.endswith(_OUTPUTS) and item.get("execution") != "server":
        output = value_at(item, "output.content", "output", "tools", "result", "content")
        failed = value_at(item, "output.success") is False or item.get("status") == "failed"
        failed |= says_error(value_at(item, "output.0.outcome")) or says_error(item.get("extra"))
        if error := text_at(item, "error.message", "error"):
            output, failed = output or error, True
        return result_message(text_at(item, *_CALL_ID), output, is_error=failed)
    return chat_event(item)


def _convert_call_item(item: Json, kind: str) -> Json:
    if kind in _SERVER_TOOLS or item.get("execution") == "server":
        return {"type": "server_tool_use", "id": text_at(item, "id"), "name": kind, "input": item}
    arguments = value_at(item, "arguments", "action", "operation")
    if kind == "custom_tool":  # its input is free text, and not meant to be JSON
        arguments = {"input": item.get("input")}
    elif kind == "program":
        arguments = {"code": item.get("code")}
    return call_block(text_at(item, *_CALL_ID), text_at(item, "name") or kind, arguments)


def chat_event(item: Any) -> Message | Note:
    """Convert an item of a list of messages. Raises `ShapeError` if that would lose a turn."""
    if (message := chat_message(item)) is None:
        if type(item) is str and PRINTED_OBJECT.match(item):
            raise _printed_object_error()
        if text_at(item, "execution") != "server" and holds_turns(item):
            raise ShapeError("a reply or a call has no `role`", advice=USE_KNOWN_FORMAT)
        return note(item)
    if message.producer != "tool":
        _check_for_unread_calls(message)
    return message


def chat_message(item: Any) -> Message | None:
    """Convert a message as far as it is understood. An unknown role stays in `logged`."""
    role = role_of(item)
    if role == "assistant":
        calls = _logged_calls(item)
        message = _convert_reply(item, calls)
        used = _REPLY_KEYS_WITH_CALLS if calls else _REPLY_KEYS
    elif role == "tool" or text_at(item, "tool_call_id"):
        is_environment = text_at(item, "role").lower() in _ENVIRONMENT
        message = _convert_result(item)
        used = _RESULT_KEYS - {"role"} if is_environment else _RESULT_KEYS
    elif role:
        message, used = make_message(role, blocks(content_of(item))), _COMMON_KEYS
    elif text_at(item, "role"):
        message, used = make_message("user", blocks(item.get("content"))), _COMMON_KEYS - {"role"}
    else:
        return None
    message.logged = unused_fields(item, used)
    message.time = time_at(item, "timestamp")
    return message


def _check_for_unread_calls(message: Message) -> None:
    if message.producer == "model":
        for block in message.content:
            if PRINTED_OBJECT.match(text_at(block, "text", "input")):
                raise _printed_object_error()
        if calls := list(filter(is_call, message.content)):
            if any("name" not in call for call in calls):
                raise ShapeError("a call has no `name`", advice=USE_KNOWN_FORMAT)
            return
    words = [key for key, value in (message.logged or {}).items() if value and value is not True]
    for block in message.content:
        words += [text_at(block, "type")] if "type" in block else block
    if word := next(filter(LIKE_A_CALL.fullmatch, words), None):
        raise ShapeError(f"`{word}` holds tool calls in an unknown form", advice=USE_KNOWN_FORMAT)


def _printed_object_error() -> ShapeError:
    return ShapeError("an SDK's object was saved as text, as by `default=str`", advice=SAVE_AS_JSON)


def says_error(value: Any) -> bool:
    """Return whether a result's fields mark it as a failure. Its text is left to the diagnosis."""
    fields = value if type(value) is dict else {}
    return any(map(fields.get, _ERROR_FIELDS)) or fields.get("status") == "error"


def result_message(call_id: str, content: Any, *, is_error: bool = False) -> Message:
    """Return a message with one tool result. `content` is text, parts, or the tool's own data."""
    if not isinstance(content, str):
        # A list without types is the tool's own data, and not parts of a message.
        parts = content if isinstance(content, list) else [content]
        is_parts = content and all(text_at(part, "type") in _PART_TYPES for part in parts)
        content = blocks(content) if is_parts else "" if content is None else show(content)
    return make_message("user", [result_block(call_id, content, is_error=is_error)])


def note(entry: Any) -> Note:
    """Return a `Note` for a log entry that is not a message."""
    kind = " ".join(filter(None, [text_at(entry, "type"), text_at(entry, "subtype")]))
    text = f"Log entry: {kind}" if kind else "Log entry"
    return Note(text=text, data=entry, time=time_at(entry, "timestamp"))


def text_blocks(content: Any) -> list[Json]:
    """Wrap text in a list of one block. A list of blocks is returned unchanged."""
    return as_blocks(content or None)


def blocks(content: Any) -> list[Json]:
    """Convert a chat message's content. Anthropic's blocks, and unknown ones, stay as they are."""
    return texts(content) if type(content) is str else list(map(_convert_part, as_blocks(content)))


def _convert_part(part: Json) -> Json:
    kind = text_at(part, "type")
    if kind in ("input_text", "output_text", "refusal") or (kind == "text" and "text" not in part):
        return text_block(text_at(part, "text", "refusal", "content", "value"))
    if kind == "reasoning" and (text := text_at(part, "summary", "reasoning", "text")):
        return thinking(text)[0]
    if url := text_at(part, "image_url.url", "image_url", "image"):
        return image_at(url)
    return part


def part_blocks(part: Json) -> list[Json]:
    """Convert a framework's text, reasoning or file part. Raises for a call of an unknown type."""
    kind = text_at(part, "type")
    if kind in ("text", "refusal") or part.keys() == {"text"}:
        return texts(text_at(part, "text", "refusal"))
    if kind in ("reasoning", "thinking", "reasoning_content", "redacted-reasoning"):
        text = text_at(part, "text", "reasoning", "thinking", "reasoning_content.text")
        return thinking(text or "\n\n".join(text_at(s, "text") for s in list_at(part, "summary")))
    data = value_at(part, "image_url.url", "image_url", "image", "url", "base64", "data", "file")
    if kind.startswith(("image", "file", "media")) and data:
        media_type = text_at(part, "mediaType", "mimeType", "mime_type", "file.mediaType")
        return [attachment(media_type or kind, data)]
    return [unknown(part, kind or next(iter(part), ""))]


def _convert_reply(item: Json, calls: list[Any]) -> Message:
    content = [*thinking(text_at(item, *_REASONING)), *blocks(content_of(item))]
    for call in calls or filter(None, [object_at(item, "function_call")]):
        name = text_at(call, "function.name", "custom.name", "name", "function")
        arguments = value_at(call, "function.arguments", "arguments", "args", "input", "custom")
        if type(call) is str:  # keep the text, which shows why the call has no name
            arguments = call
        content.append(call_block(text_at(call, "id"), name, arguments))
        if not name and not (type(call) is dict and call.keys() & {"name", "function"}):
            del content[-1]["name"]  # the log uses another key; a model would leave it empty
    message = make_message("assistant", content)
    message.agent = text_at(item, "name", "agent", "agent_name", "sender") or None
    add_completion(message, item)
    return message


def _logged_calls(item: Json) -> list[Any]:
    """Return the tool calls. A table may store the list, or each call, as JSON text."""
    calls = from_json_text(item.get("tool_calls"))
    if type(calls) is not list:
        return [calls] if calls and type(calls) is dict else []
    return [
        call | {"function": from_json_text(call["function"])} if text_at(call, "function") else call
        for call in map(from_json_text, calls)
    ]


def from_json_text(value: Any) -> Any:
    """Parse `value` if it is the JSON text of a list or an object, or else return it unchanged."""
    if type(value) is str and value.startswith(("[", "{")):
        with suppress(ValueError):
            return loads(value)
    return value


def parse_python_literal(text: str) -> Any:
    """Parse a Python literal into a JSON value. Return None if `text` is not such a literal."""
    try:
        with warnings.catch_warnings(action="ignore"):  # invalid escape sequences warn
            return loads(dumps(ast.literal_eval(text.strip())))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return None


def content_of(item: Json) -> Any:
    """Return a message's content, parsed only if it is a list of blocks saved as JSON text."""
    content = item.get("content")
    if type(content) is not str or not content.startswith("[") or '"type"' not in content:
        return content
    parts = from_json_text(content)
    are_blocks = type(parts) is list and all(
        (kind := text_at(part, "type")) in _BLOCK_FIELDS and _BLOCK_FIELDS[kind] in part
        for part in parts
    )
    return parts if are_blocks else content


def _convert_result(item: Json) -> Message:
    content = content_of(item)
    if isinstance(content, list) and holds_result(as_blocks(content)):
        return make_message("user", blocks(content))
    failed = says_error(item) or says_error(item.get("extra"))
    call_id = text_at(item, "tool_call_id", "tool_call_ids.0", "call_id")
    return result_message(call_id, content or _error_in(item) or content, is_error=failed)


def _error_in(result: Json) -> Any:
    error = text_at(result, "error.message") or result.get("error")
    return error if isinstance(error, str | dict | list) else None


def add_completion(message: Message, completion: Json) -> None:
    """Copy the stop reason, usage, id and model from an API response to `message`."""
    word = text_at(completion, "choices.0.finish_reason", "choices.0.stop_reason", "stop_reason")
    word = word or text_at(completion, "finish_reason")
    message.stop_reason = stop_reason(word, message.content) or message.stop_reason
    message.usage = usage(object_at(completion, "usage")) or message.usage
    reply = non_empty_fields(id=text_at(completion, "id"), model=text_at(completion, "model"))
    message.reply = reply or message.reply


def tool(logged: Any) -> Json:
    """Convert a tool definition to the trace's form. A server-side tool is left unchanged."""
    spec = object_at(logged, "function") or as_blocks([logged])[0]
    if inner := list_at(spec, "tools"):  # a namespace
        return {**spec, "tools": [tool(one) for one in inner if type(one) is dict]}
    if "parameters" not in spec and spec.get("type", "function") != "function":
        return spec
    schema = value_at(spec, "input_schema", "parameters")
    return non_empty_fields(
        name=spec.get("name"), description=spec.get("description"), input_schema=schema
    )


def settings(request: Json) -> Json:
    """Return the request's settings that a diagnosis uses, such as the model and the tools."""
    return non_empty_fields(
        model=text_at(request, "model", "model_id", "model_name"),
        system=value_at(request, "system", "instructions"),
        tools=[tool(one) for one in list_at(request, "tools", "functions") if type(one) is dict],
        tool_choice=tool_choice(value_at(request, "tool_choice", "function_call")),
        max_tokens=value_at(request, "max_tokens", "max_completion_tokens", "max_output_tokens"),
    )


def role_of(value: Any) -> str | None:
    """Return `system`, `user`, `assistant` or `tool`, or None for a missing or unknown role."""
    role = value.get("role") if type(value) is dict else None
    return _ROLES.get(role.strip().lower()) if type(role) is str else None


def is_chat_message(value: Any) -> bool:
    return role_of(value) is not None and (
        "content" in value or "tool_calls" in value or "function_call" in value
    )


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
