"""Translating Chat Completions messages to the trace format, and back.

The API has a message for each result, where the trace has one for all the results of a turn.
"""

from agentloop.apis.openai.common import Parts, argument_text, with_arguments
from agentloop.apis.translated import cached_decoder
from agentloop.apis.wire import apply_wire, wire_at, with_wire, with_wire_diff
from agentloop.trace.blocks import as_blocks, is_call, is_result, result_block, thinking
from agentloop.trace.fields import list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

_PARTS = Parts("text", "image_url")
_ROLES = {"assistant": "assistant", "system": "system", "developer": "system"}
_RESULT_ROLES = ("tool", "function")
_CUSTOM = "~custom"
"""The hint on a call of a tool that takes free text."""


def decode_messages(sent: list[Json]) -> list[Json]:
    messages: list[Json] = []
    results: list[Json] | None = None
    for message in sent:
        if message["role"] not in _RESULT_ROLES:
            messages.append(decode_message(message))
            results = None
            continue
        if results is None:
            messages.append({"role": "user", "content": (results := [])})
        results.append(_decode_result(message))
    return messages


def encode_messages(messages: list[Json]) -> list[Json]:
    """Encode messages, with tool results first, since they must directly follow their calls."""
    sent: list[Json] = []
    for message in messages:
        blocks = as_blocks(message.get("content"))
        results = list(filter(is_result, blocks))
        sent += (apply_wire(result, _usual_result(result)) for result in results)
        if len(results) < len(blocks) or not results:
            sent.append(encode_message(message))
    return sent


@cached_decoder
def decode_message(sent: Json) -> Json:
    role = _ROLES.get(sent["role"], "user")
    # Drop parts that look like the trace's calls and results, or they would pass for real ones.
    parts = _PARTS.decode(sent.get("content"))
    content = [part for part in parts if not is_call(part) and not is_result(part)]
    if role == "assistant":
        reasoning = thinking(text_at(sent, "reasoning_content", "reasoning"))
        content = [*reasoning, *content, *map(_decode_call, calls_of(sent))]
    message = {"role": role, "content": content}
    return with_wire_diff(message, _usual_message(message), sent)


def encode_message(message: Json) -> Json:
    return apply_wire(message, _usual_message(message))


def calls_of(sent: Json) -> list[Json]:
    """Return a message's tool calls. A legacy `function_call` gets the tool's name as its id."""
    if legacy := object_at(sent, "function_call"):
        return [{"id": text_at(legacy, "name"), "type": "function", "function": legacy}]
    return [call for call in list_at(sent, "tool_calls") if isinstance(call, dict)]


def _usual_message(message: Json) -> Json:
    parts, calls, reasoning = [], [], []
    for block in as_blocks(message.get("content")):
        if is_call(block):
            calls.append(apply_wire(block, _usual_call(block)))
        elif block.get("type") == "thinking" and type(block.get("thinking")) is str:
            reasoning.append(block["thinking"])
        elif not is_result(block):
            parts.append(block)
    sent = {"role": message["role"], "content": _PARTS.encode(parts)}
    if reasoning:
        sent["reasoning_content"] = "".join(reasoning)
    return {**sent, "content": sent["content"] or None, "tool_calls": calls} if calls else sent


def _decode_call(sent: Json) -> Json:
    name = text_at(sent, "function.name", "custom.name")
    call = {"type": "tool_use", "id": text_at(sent, "id"), "name": name}
    if sent.get("type") == "custom":
        call = with_wire({**call, "input": {"input": value_at(sent, "custom.input")}}, {_CUSTOM: 1})
    else:
        call = with_arguments(call, value_at(sent, "function.arguments"))
    return with_wire_diff(call, _usual_call(call), sent)


def _usual_call(call: Json) -> Json:
    if wire_at(call, _CUSTOM):
        kind, given = "custom", {"input": value_at(call, "input.input")}
    else:
        kind, given = "function", {"arguments": argument_text(call)}
    return {"id": call.get("id"), "type": kind, kind: {"name": call.get("name"), **given}}


@cached_decoder
def _decode_result(sent: Json) -> Json:
    content = sent.get("content")
    result = result_block(
        text_at(sent, "tool_call_id", "name"),
        content if isinstance(content, str) else _PARTS.decode(content),
    )
    return with_wire_diff(result, _usual_result(result), sent)


def _usual_result(result: Json) -> Json:
    content = result.get("content")
    encoded = content if isinstance(content, str) else _PARTS.encode(as_blocks(content))
    return {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": encoded}
