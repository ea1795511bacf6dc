"""Parses the request or the reply in a span attribute, which may be a body or only its messages."""

import re
from typing import Any, NamedTuple

from agentloop.apis.content import as_text, stop_reason, texts
from agentloop.apis.converse import messages as converse
from agentloop.apis.gemini.api import GEMINI
from agentloop.apis.gemini.parts import field
from agentloop.apis.gemini.tools import decode_choice, decode_tools
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.importers import messages as chat
from agentloop.importers.tracing.message_formats import messages_in, normalise
from agentloop.importers.tracing.span import parsed
from agentloop.trace.blocks import WIRE, as_blocks, call_block, make_message
from agentloop.trace.events import Message
from agentloop.trace.fields import has, list_at, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_HISTORIES = ("messages", "contents", "input", "prompt", "prompts", "kwargs.messages", "args.0")
_CALL_NAMES = ("toolName", "tool.name")
_CALL_ARGUMENTS = ("input", "args", "tool.args")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_CALL_MARKER = re.compile(
    r"""(?i)["']?(tool|function)_?(calls?|use)["']?(: ?|=)(\[[^]]|\{|\w+\()"""
    r"""|["'](tool|function)[-_](call|use)["'], ?["']|ToolUseBlock\("""
)
"""Matches signs of a tool call in unparsed output, which is then not taken for an answer."""
_SERIALISED = re.compile(r"\s*([\[{]|\w+\(\w+=|\w+=)")
"""The start of JSON that was cut off, or of an object as Python prints it."""


class ParsedRequest(NamedTuple):
    messages: list[Message]
    settings: Json


def request_in(payload: Any) -> ParsedRequest:
    value = parsed(payload)
    if isinstance(value, str):
        return ParsedRequest(
            [] if _SERIALISED.match(value) else [make_message("user", texts(value))], {}
        )
    if isinstance(value, list):
        items = value[0] if len(value) == 1 and isinstance(value[0], list) else value
        # Langfuse's handler for LangChain adds each tool's schema as a message.
        tools = [item["content"] for item in items if _is_tool_schema(item)]
        history = messages_in([item for item in items if not _is_tool_schema(item)])
        return ParsedRequest(history, non_empty_fields(tools=tools_in(tools)))
    if not isinstance(value, dict):
        return ParsedRequest([], {})
    if history := messages_in([value]):
        return ParsedRequest(history, {})
    inner = request_in(value_at(value, *_HISTORIES))
    return ParsedRequest(inner.messages, inner.settings | settings_in(value))


def settings_in(body: Any) -> Json:
    """Return the settings that a diagnosis can use, from the body of a request to any API."""
    if not isinstance(body := parsed(body), dict):
        return {}
    config = object_at(body, "config") or body
    found = chat.settings({**body, "tools": None, "functions": None}) | non_empty_fields(
        system=system_in(field(config, "systemInstruction")),
        tools=tools_in(value_at(config, "tools", "functions")),
        tool_choice=decode_choice(field(config, "toolConfig")),
        previous_response_id=text_at(body, "previous_response_id"),
    )
    if "toolConfig" in body or "modelId" in body:
        found |= converse.settings(body)
    return non_empty_fields(**found | {"system": system_in(found.get("system"))})


def system_in(payload: Any) -> str:
    value = parsed(payload)
    parts = as_blocks(value_at(value, "parts") or value)
    return "\n".join(filter(None, (text_at(part, "text", "content") for part in parts)))


def tools_in(payload: Any) -> list[Json]:
    tools: list[Json] = []
    for item in map(parsed, list_at([parsed(payload)], "0")):
        if field(item, "functionDeclarations"):
            tools += ({k: v for k, v in tool.items() if k != WIRE} for tool in decode_tools([item]))
        elif isinstance(item, dict):
            spec = object_at(item, "function", "toolSpec") or item
            schema = parsed(value_at(spec, "inputSchema.json", *_SCHEMAS))
            tools.append(chat.tool({**spec, "parameters": schema} if schema else spec))
    return tools


def reply_in(payload: Any) -> list[Message]:
    """Parse a reply, or a conversation that ends in one. Return no messages for anything else."""
    value = parsed(payload)
    if isinstance(value, str):
        return [] if _SERIALISED.match(value) else [make_message("assistant", texts(value))]
    if isinstance(value, dict):
        return _reply_in_object(value)
    if not isinstance(value, list):
        return []
    if calls := _bare_calls(value):
        return [normalise(make_message("assistant", calls))]
    if any(has(item, "choices") or has(item, "output.0.type") for item in value[:1]):
        return _reply_in_object(value[0])
    kinds = {text_at(item, "type") for item in value}
    if not any(has(item, "role") for item in value):  # they may be the parts of a reply
        if kinds & {"text", "tool_use", "function"} or any(has(each, "toolUse") for each in value):
            return messages_in([{"role": "assistant", "content": value}])
        if any(field(item, "functionCall") and "content" not in item for item in value):
            return messages_in([{"role": "model", "parts": value}])
    return messages_in([_as_reply(item) for item in value])


def structured_reply(payload: Any) -> list[Message]:
    """Read output in an unknown format as an answer, unless it is cut off or has calls."""
    value = parsed(payload)
    text = as_text(value or None)
    is_cut_off = isinstance(value, str) and value.startswith(('{"', '[{"'))
    is_answer = text and not is_cut_off and not _CALL_MARKER.search(text)
    return [make_message("assistant", texts(text))] if is_answer else []


def _reply_in_object(body: Json) -> list[Message]:
    if generation := value_at(body, "generations.0.0", "generations.0"):
        found = reply_in(value_at(generation, "message", "text"))
        for message in found:
            word = text_at(generation, "generation_info.finish_reason")
            message.stop_reason = message.stop_reason or stop_reason(word, message.content)
        return found
    if has(body, "function.name", "function.arguments"):  # a call with no message around it
        return messages_in([{"role": "assistant", "tool_calls": [body]}])
    if decoded := _decode_provider_reply(body):
        return [normalise(decoded)]
    if calls := _bare_calls(list_at([parsed(value_at(body, "toolCalls", "tool_calls"))], "0")):
        return [
            normalise(make_message("assistant", [*texts(text_at(body, "text", "content")), *calls]))
        ]
    inner = value_at(body, "choices.0.message", "choices.0.delta", "message", "messages", "output")
    if "role" in body or not isinstance(inner, dict | list):
        return messages_in([_as_reply(body)])
    found = reply_in(inner)
    for message in found[-1:]:
        chat.add_completion(message, body)
    return found


def _decode_provider_reply(body: Json) -> Message | None:
    if has(body, "content.parts") and "role" not in body:  # ADK's form of Gemini's reply
        candidate = {"content": body["content"], "finishReason": field(body, "finishReason")}
        body = {"candidates": [candidate]}
    elif first := object_at(body, "candidates.0"):
        body = {**body, "candidates": [{**first, "finishReason": field(first, "finishReason")}]}
    if has(body, "output.0.type") and ("status" in body or "object" in body):
        return OPENAI_RESPONSES.decode_reply(body)
    return GEMINI.decode_reply(body) or converse.reply_in(body)


def _as_reply(item: Any) -> Any:
    """Give an output message the assistant's role if it has none, and unwrap a choice."""
    if not isinstance(item, dict):
        return item
    if isinstance(message := item.get("message"), dict):  # a choice
        return {"role": "assistant", "finish_reason": item.get("finish_reason"), **message}
    is_message = item.keys() & {"content", "parts", "tool_calls", "function_call"}
    return {**item, "role": item.get("role") or "assistant"} if is_message else item


def _bare_calls(items: list[Any]) -> list[Json]:
    """Convert calls that have no message around them, as the AI SDK and any-agent list them."""
    calls = []
    for item in items:
        names = [item[key] for key in _CALL_NAMES if isinstance(item, dict) and key in item]
        if names:
            arguments = next((item[key] for key in _CALL_ARGUMENTS if key in item), None)
            calls.append(call_block(text_at(item, "toolCallId"), str(names[0]), arguments))
    return calls


def _is_tool_schema(item: Any) -> bool:
    if chat.role_of(item) != "tool" or has(item, "tool_call_id"):
        return False
    spec = object_at(item, "content.function", "content")
    return "name" in spec and any(key in spec for key in (*_SCHEMAS, "description"))
