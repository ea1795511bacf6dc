"""Decoding the messages and settings of Bedrock's Converse API, where a block's key is its type."""

from typing import Any

from agentloop.apis.content import as_text, attachment, on_server, reply, texts, tokens, unknown
from agentloop.trace.blocks import (
    as_blocks,
    call_block,
    is_result,
    make_message,
    result_block,
    text_block,
    thinking,
)
from agentloop.trace.events import Message
from agentloop.trace.fields import (
    list_at,
    non_empty_fields,
    number_at,
    object_at,
    text_at,
    value_at,
)
from agentloop.trace.jsontext import Json

_FILES = ("image", "document", "video", "audio")
_KINDS = ("text", "toolUse", "toolResult", "reasoningContent", *_FILES)


def is_message(value: Any) -> bool:
    """Whether a logged value is a message in Converse's format."""
    has_role = text_at(value, "role") in ("user", "assistant", "system")
    return (
        has_role
        and not value.get("tool_calls")
        and any(
            isinstance(part, dict) and "type" not in part and not part.keys().isdisjoint(_KINDS)
            for part in list_at(value, "content")
        )
    )


def messages_of(value: Any) -> list[Message]:
    """Decode one message, as a list of one."""
    role, content = text_at(value, "role"), blocks(value_at(value, "content"))
    return [_reply(content) if role == "assistant" else make_message(role, content)]


def reply_in(response: Any) -> Message | None:
    """Parse the reply in a response body, or return None if it has none."""
    if not (message := object_at(response, "output.message")):
        return None
    answer = _reply(blocks(message.get("content")), text_at(response, "stopReason"))
    fresh, output, cached, stored = (
        number_at(response, f"usage.{kind}Tokens")
        for kind in ("input", "output", "cacheReadInput", "cacheWriteInput")
    )
    read = None if fresh is None else fresh + (cached or 0) + (stored or 0)
    counts = tokens(read, output, cached, stored)
    answer.usage = counts and counts | _tier(response)
    milliseconds = number_at(response, "metrics.latencyMs")
    answer.seconds = None if milliseconds is None else milliseconds / 1000
    return answer


def settings(request: Any) -> Json:
    """Decode a request's model, system prompt, tools and limits."""
    specs = (object_at(tool, "toolSpec") for tool in list_at(request, "toolConfig.tools"))
    choice = object_at(request, "toolConfig.toolChoice")
    forced = non_empty_fields(type=next(iter(choice), None), name=text_at(choice, "tool.name"))
    return non_empty_fields(
        model=text_at(request, "modelId"),
        system=blocks(value_at(request, "system")),
        tools=[_tool(spec) for spec in specs if spec],
        tool_choice=forced,
        max_tokens=value_at(request, "inferenceConfig.maxTokens"),
        **_tier(request),
    )


def blocks(content: Any) -> list[Json]:
    """Decode a message's content as the trace's blocks."""
    return [block for part in as_blocks(content) for block in _blocks_of(part)]


def _reply(content: list[Json], word: str = "") -> Message:
    """Build a reply, marking any result within it, and that result's call, as server-side."""
    answered = {block["tool_use_id"] for block in content if is_result(block)}
    return reply(
        [on_server(b) if text_at(b, "id", "tool_use_id") in answered else b for b in content], word
    )


def _tier(body: Any) -> Json:
    """Read the service tier and the speed, which have the same fields in requests and responses."""
    return non_empty_fields(
        service_tier=text_at(body, "serviceTier.type"),
        speed=text_at(body, "performanceConfig.latency"),
    )


def _tool(spec: Json) -> Json:
    schema = object_at(spec, "inputSchema.json")
    return non_empty_fields(
        name=spec.get("name"), description=spec.get("description"), input_schema=schema
    )


def _blocks_of(part: Json) -> list[Json]:
    if call := object_at(part, "toolUse"):
        block = call_block(text_at(call, "toolUseId"), text_at(call, "name"), call.get("input"))
        return [on_server(block) if call.get("type") == "server_tool_use" else block]
    if answer := object_at(part, "toolResult"):
        call_id, failed = text_at(answer, "toolUseId"), answer.get("status") == "error"
        return [result_block(call_id, blocks(answer.get("content")), is_error=failed)]
    if "json" in part:
        return [text_block(as_text(part["json"]))]
    if "reasoningContent" in part:
        return thinking(text_at(part, "reasoningContent.reasoningText.text"))
    if cited := list_at(part, "citationsContent.content"):
        return blocks(cited)
    for kind in _FILES:
        if file := object_at(part, kind):
            data = value_at(file, "source.bytes", "source.s3Location.uri", "source")
            return [attachment(f"{kind}/{text_at(file, 'format')}", data)]
    if part.keys() & {"text", "guardContent", "cachePoint"}:
        return texts(text_at(part, "text", "guardContent.text.text"))
    return [unknown(part, text_at(part, "type") or next(iter(part), ""))]
