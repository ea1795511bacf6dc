"""Classifies spans as model, tool or agent, and finds the content that each convention logs."""

import re
from typing import Any, Literal

from agentloop.errors import AgentloopError
from agentloop.importers.files.turn_heuristics import holds_calls
from agentloop.importers.tracing.span import Span, parsed
from agentloop.trace.fields import has, list_at, object_at, text_at, value_at
from agentloop.trace.jsontext import Json

Kind = Literal["model", "tool", "agent", "other"]

INPUTS = (
    *("input.value", "langfuse.observation.input", "gen_ai.prompt", "mlflow.spanInputs"),
    *("raw_input", "input"),
)
OUTPUTS = (
    *("output.value", "langfuse.observation.output", "gen_ai.completion", "gen_ai.output"),
    *("mlflow.spanOutputs", "response", "output"),
)
"""With `INPUTS`: the attributes that hold the input and the output of a span of any kind."""

_KIND_ATTRIBUTES = (
    *("openinference.span.kind", "gen_ai.operation.name", "llm.request.type"),
    *("traceloop.span.kind", "langsmith.span.kind", "langfuse.observation.type"),
    *("mlflow.spanType", "gen_ai.span.kind"),
)
_KINDS: dict[Kind, str] = {
    "model": "llm chat chat_model completion text_completion generate_content generation call_llm "
    "chat.completions responses",
    "tool": "tool execute_tool",
    "agent": "agent invoke_agent",
    "other": "chain embedding embeddings retriever retrieval reranker rerank prompt parser "
    "guardrail evaluator create_agent invoke_workflow workflow",
}
_KIND_OF_WORD = {word: kind for kind, words in _KINDS.items() for word in words.split()}
_TOOL_ATTRIBUTES = ("gen_ai.tool.name", "ai.toolCall.name", "gcp.vertex.agent.tool_call_args")
_MODEL_ATTRIBUTE = re.compile(
    r"gen_ai\.(input\.messages|output\.messages|request\.model|(prompt|completion)\.\d)"
    r"|llm\.(input_messages|output_messages)|gcp\.vertex\.agent\.llm_request|request_data$"
)
_AI_SDK_OPERATION = re.compile(
    r"ai\.((generate|stream)(Text|Object)|(?P<embeds>embed\w*))(?P<step>\.do\w+)?"
)
_MODEL_EVENTS = ("gen_ai.choice", "gen_ai.user.message", "gen_ai.content.prompt")

_COUNTS_AT_LIMIT = range(128, 137)
"""The SDK keeps 128 attributes, and a viewer adds a few of its own."""


def kind_of(span: Span) -> Kind | None:
    """Return a span's kind, or None if nothing in it shows one, as with most spans."""
    if operation := _AI_SDK_OPERATION.fullmatch(span.text("ai.operationId") or span.name):
        return "other" if operation["embeds"] else "model" if operation["step"] else "agent"
    # ADK adds a span for the event in which it joins the results of several calls.
    event = span.text("gcp.vertex.agent.event_id")
    if event and event == span.text("gen_ai.tool.call.id"):
        return "other"
    words = [str(word).strip('"').lower() for word in span.values(*_KIND_ATTRIBUTES)]
    if any(word.startswith(("{", "[")) for word in words):  # or it would be read as having no kind
        what = "the kind of a span is not a word: export the spans again"
        raise AgentloopError(f"line {span.line or 1}: {what}")
    kind = next((_KIND_OF_WORD[word] for word in words if word in _KIND_OF_WORD), None)
    if kind is None and span.values(*_TOOL_ATTRIBUTES):
        return "tool"
    has_messages = any(name in _MODEL_EVENTS for name, _ in span.events)
    if kind is None and (has_messages or any(map(_MODEL_ATTRIBUTE.match, span.attributes))):
        kind = "model"
    return "other" if kind == "model" and "embedding" in span.name.lower() else kind


def hit_attribute_limit(span: Span) -> bool:
    """Whether a span may have lost attributes to the SDK's limit. Few files say how many."""
    dropped = span.dropped or span.number("otel.dropped_attributes_count")
    return bool(dropped) or len(span.attributes) in _COUNTS_AT_LIMIT


def has_calls_outside_content(span: Span) -> bool:
    """Whether a span's output is a message with calls outside its `content` and `parts`."""
    outputs = (each for each in map(parsed, span.values(*OUTPUTS)) if has(each, "role"))
    return any(
        holds_calls({key: value for key, value in each.items() if key not in ("content", "parts")})
        for each in outputs
    )


def error_in(span: Span) -> tuple[str, str] | None:
    """Return the type and the message of a span's error, if any. Either may be empty."""
    if span.error is None and not span.text("error.type"):
        return None
    raised = next((fields for name, fields in span.events[::-1] if name == "exception"), {})
    kind = span.text("error.type") or str(raised.get("exception.type") or "")
    return kind.rpartition(".")[2], span.error or str(raised.get("exception.message") or "")


def indexed_messages(span: Span, *names: str) -> dict[int, Json]:
    """Return the messages in `name.0.key` attributes, by index. Dropped attributes leave gaps."""
    for name in names:
        is_flat = name.startswith("llm.") or not isinstance(span.attributes.get(name), str | list)
        if is_flat and (items := span.listed(name)):
            return {number: _chat_message(item) for number, item in items.items()}
    return {}


def event_messages(span: Span) -> tuple[list[Json], list[Json]]:
    """Return the request's messages and the reply's, from a span that logs each as an event."""
    listed = list_at([parsed(span.attributes.get("events"))], "0")  # as Logfire keeps them
    events = [(str(each.get("event.name")), each) for each in listed if isinstance(each, dict)]
    request_messages, reply_messages = [], []
    for name, fields in events + span.events:
        body = object_at([parsed(fields.get("gen_ai.event.content"))], "0") or fields
        if name == "gen_ai.choice" and not body.get("index"):
            message, reason = parsed(body.get("message")), body.get("finish_reason")
            reply = message if isinstance(message, dict) else {"content": message}
            reply_messages.append({"role": "assistant", "finish_reason": reason, **reply})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            role = name.split(".")[1]
            id_field = {"tool_call_id": body.get("id")} if role == "tool" else {}
            request_messages.append({**id_field, **body, "role": body.get("role") or role})
    return request_messages, reply_messages


def _chat_message(item: Json) -> Json:
    """Convert a flattened message to chat. OpenInference wraps each level in a named object."""
    message = dict(object_at(item, "message") or item)
    if parts := [_chat_part(part) for part in list_at(message, "contents")]:
        message["content"] = [*filter(None, parts)] or message.get("content")
    if calls := list_at(message, "tool_calls"):
        message["tool_calls"] = [object_at(call, "tool_call") or call for call in calls]
    if name := text_at(message, "function_call_name"):
        arguments = message.get("function_call_arguments_json")
        message["function_call"] = {"name": name, "arguments": arguments}
    return message


def _chat_part(part: Any) -> Json | None:
    content = object_at(part, "message_content")
    if text_at(content, "type") == "reasoning":
        return {"type": "thinking", "thinking": text_at(content, "text")}
    if url := value_at(content, "image.image.url"):
        return {"type": "image_url", "image_url": url}
    return {"type": "text", "text": text} if (text := text_at(content, "text")) else None
