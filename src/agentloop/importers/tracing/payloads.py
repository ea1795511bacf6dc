"""Parses the request, the reply or the messages in a span's attribute.

They may be in a tracing convention's format or the traced library's, and a whole body or a part.
"""

import re
from itertools import groupby
from typing import Any, NamedTuple

from agentloop.apis import converse
from agentloop.apis.content import (
    as_text,
    attachment,
    parse_arguments,
    server_call,
    stop_reason,
    texts,
    unknown,
)
from agentloop.apis.gemini import GEMINI, decode_choice, decode_tools
from agentloop.apis.gemini_contents import decode_contents, field
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.openai.responses_items import decode_input
from agentloop.importers import messages as chat
from agentloop.importers.frameworks import ai_sdk, langchain, pydantic_ai
from agentloop.importers.messages import is_responses_item, result_message, role_of
from agentloop.importers.reader.items import ItemFormat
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
_API_SPECIFIC_KEYS = (WIRE, "signature", "cache_control", "caller", "citations")
"""API-specific keys. Instrumentations keep them inconsistently, which is not the agent's fault."""
_FRAMEWORKS: list[ItemFormat[Any]] = [langchain.ITEMS, pydantic_ai.ITEMS, ai_sdk.ITEMS]
_STRUCTURED = ("text", "tool_use", "tool_result", "thinking", "tool-call", "tool-result")


class ParsedRequest(NamedTuple):
    messages: list[Message]
    settings: Json


def request_in(payload: Any) -> ParsedRequest:
    """Parse a request's body, its list of messages, one message, or the text of a prompt."""
    value = parsed(payload)
    if isinstance(value, str):
        return ParsedRequest(_plain_text("user", value), {})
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
        return _plain_text("assistant", value)
    if isinstance(value, dict):
        return _reply_in_object(value)
    if not isinstance(value, list):
        return []
    if calls := _bare_calls(value):
        return [_normalise(make_message("assistant", calls))]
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


def _plain_text(role: str, text: str) -> list[Message]:
    return [] if _SERIALISED.match(text) else [make_message(role, texts(text))]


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
        return [_normalise(decoded)]
    if calls := _bare_calls(list_at([parsed(value_at(body, "toolCalls", "tool_calls"))], "0")):
        text = text_at(body, "text", "content")
        return [_normalise(make_message("assistant", [*texts(text), *calls]))]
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
    if role_of(item) != "tool" or has(item, "tool_call_id"):
        return False
    spec = object_at(item, "content.function", "content")
    return "name" in spec and any(key in spec for key in (*_SCHEMAS, "description"))


def messages_in(items: list[Any]) -> list[Message]:
    """Convert items in any known format to messages, skipping those that are not messages."""
    messages: list[Message] = []
    decoded = [_decode_nested_json(item) for item in map(parsed, items) if isinstance(item, dict)]
    for api, group in groupby(decoded, _api_format):
        if api:
            logged = list(group)
            sent = decode_contents(logged) if api == "gemini" else decode_input(logged, {})
            messages += (make_message(each["role"], each["content"]) for each in sent)
        else:
            messages += (message for item in group for message in _messages_of(item))
    return [_normalise(message) for message in messages]


def _normalise(message: Message) -> Message:
    """Parse a message's arguments, and strip empty blocks and API-specific fields, in place."""
    message.content = [_clean_block(block) for block in message.content if _has_content(block)]
    message.extra = message.logged = None
    message.reply = _clean_block(message.reply or {}) or None
    if message.role == "assistant":
        parse_arguments(message)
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
    """Return `gemini` or `responses` for an item that is decoded together with its neighbours."""
    parts = list_at(item, "parts")
    if parts and all(isinstance(p, dict) and not p.keys() & {"type", "part_kind"} for p in parts):
        return "gemini"
    is_reference = item.get("type") == "item_reference"
    return "responses" if is_reference or is_responses_item(item) else ""


def _messages_of(item: Json) -> list[Message]:
    for item_format in _FRAMEWORKS:
        if item_format.is_item(item):
            return item_format.messages(item)
    if isinstance(item.get("parts"), list):
        return _from_genai_message(item)
    if converse.is_message(as_user := {**item, "role": "user"}) and role_of(item):
        if role_of(item) != "tool":
            return converse.messages_of({**item, "role": role_of(item)})
        if any(has(part, "toolResult") for part in item["content"]):
            return converse.messages_of(as_user)
    return list(filter(None, [chat.chat_message(_gather_calls(item))]))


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
        return chat.blocks(value_at(part, "content", "text") or "")
    if kind in ("reasoning", "thinking"):
        return thinking(text_at(part, "content", "text"))
    if kind == "tool_call":
        make = server_call if part.get("builtin") else call_block
        return [make(call_id, text_at(part, "name"), part.get("arguments"))]
    if kind == "tool_call_response" and not part.get("builtin"):
        result = value_at(part, "response", "result", "content")
        return result_message(call_id, result, is_error=chat.says_error(part)).content
    if kind in ("blob", "uri"):
        media_type = text_at(part, "mime_type", "modality")
        return [attachment(media_type, value_at(part, "content", "uri"))]
    if kind == "tool_call_response":
        return [{**part, "type": "server_tool_result"}]
    return [unknown(part, kind)] if kind else texts(text_at(part, "text", "content"))
