"""Building the trace's content blocks, replies and usage from other APIs' and frameworks' data."""

import re
from typing import Any

from agentloop.apis.openai.common import image_at
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import call_block, is_call, make_message, result_block, text_block
from agentloop.trace.events import Message
from agentloop.trace.fields import non_empty_fields, text_at
from agentloop.trace.jsontext import Json, object_in, show
from agentloop.trace.text import one_line

_STOP_REASONS = {
    **dict.fromkeys(["stop", "endturn", "complete", "completed", "eos", "eos_token"], "end_turn"),
    **dict.fromkeys(["tool_call", "tool_calls", "function_call", "tooluse"], "tool_use"),
    "model_length": "model_context_window_exceeded",
    **dict.fromkeys(["length", "max_output_tokens"], "max_tokens"),
    **dict.fromkeys(["content_filter", "content_filtered", "guardrail_intervened"], "refusal"),
    **dict.fromkeys(["safety", "recitation", "blocklist", "prohibited_content"], "refusal"),
    **dict.fromkeys(["language", "spii", "model_armor"], "refusal"),
    **dict.fromkeys(["image_safety", "image_recitation", "image_prohibited_content"], "refusal"),
    "continuation": "pause_turn",
    **dict.fromkeys(["unknown", "other", "finish_reason_unspecified"], ""),
}
"""The trace's stop reason for each word that an API or a framework uses, in lower case."""
_LIKE_A_CALL = re.compile(r"(tool|function)[-_]?(call|use|invocation)s?", re.IGNORECASE)


def reply(content: list[Json], word: str = "") -> Message:
    """Build an assistant message with parsed arguments. `word` is the provider's stop reason."""
    message = make_message("assistant", content)
    parse_arguments(message)
    message.stop_reason = stop_reason(word, content)
    return message


def parse_arguments(message: Message) -> None:
    """Make each call's `input` an object. Text that is no JSON object goes to `raw_arguments`."""
    for call in filter(is_call, message.content):
        if not isinstance(arguments := call.get("input"), dict | None):
            text = as_text(arguments)
            if (parsed := object_in(text.strip() or "{}")) is not None:
                call["input"] = parsed
            elif call.get("id"):  # the text is stored by id, which an importer may assign later
                call["input"] = {}
                message.raw_arguments = {**(message.raw_arguments or {}), call["id"]: text}


def stop_reason(word: str, content: list[Json]) -> str | None:
    """Translate any provider's stop reason to the trace's. Some say `stop` after a call."""
    word = word.lower().replace("-", "_")
    reason = _STOP_REASONS.get(word, word)
    is_call_made = word != "end_turn" and reason == "end_turn" and any(map(is_call, content))
    return "tool_use" if is_call_made else reason or None


def tokens(
    read: float | None, output: float | None, cached: float | None, stored: float | None
) -> Json | None:
    """Build a usage object. `read` counts all input, with cache reads and writes (`stored`)."""
    in_cache = (cached or 0) + (stored or 0)
    counts = non_empty_fields(
        input_tokens=read - in_cache if read and read >= in_cache else read,
        output_tokens=output,
        cache_read_input_tokens=cached or None,
        cache_creation_input_tokens=stored or None,
    )
    return {name: int(count) for name, count in counts.items()} if any(counts.values()) else None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else show(value)


def texts(text: str) -> list[Json]:
    """Return a list of one text block, or of none if the text is empty."""
    return [text_block(text)] if text else []


def result(call_id: str, value: Any, *, is_error: bool = False) -> Json:
    """Build a tool result block from a return value of any type."""
    return result_block(call_id, as_text(value), is_error=is_error)


def on_server(block: Json) -> Json:
    """Mark a call or result block as a server-side tool's, which the agent does not answer."""
    return {**block, "type": "server_tool_use" if is_call(block) else "server_tool_result"}


def server_call(call_id: str, name: str, arguments: Any) -> Json:
    """Build the block for a call of a tool that the provider's server runs."""
    return on_server(call_block(call_id, name, arguments))


def attachment(media_type: str, data: Any) -> Json:
    """Build an image or document block from a URL or from base64 data."""
    if isinstance(data, str) and re.match(r"(data|https?|gs|s3):", data):
        source = image_at(data)["source"]
    else:
        source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": "image" if media_type.startswith("image") else "document", "source": source}


def unknown(part: Json, kind: str) -> Json:
    """Keep a part of unknown type as a block. Raise for a call: the verdict would be wrong."""
    if _LIKE_A_CALL.search(kind) and not kind.startswith(("server", "mcp")):
        what = f"a call has the unknown type {one_line(kind, 40)!r}"
        raise AgentloopError(f"{what}: upgrade agentloop-debugger, or use `agentloop record`")
    return {**part, "type": text_at(part, "type") or kind or "part"}
