"""Classifies spans as model, tool or agent, and lists where each convention keeps their content."""

import re
from typing import Literal

from agentloop.errors import AgentloopError
from agentloop.importers.files.turn_heuristics import holds_calls
from agentloop.importers.tracing.span import Span, parsed
from agentloop.trace.fields import has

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

_GENAI_ENV_VARS = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
)
_CAPTURE_ADVICE = {
    "langfuse.": "export the observations with their input and output, and trace with "
    "capture_input and capture_output on, and no mask",
    "langsmith.": "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS",
    "openinference.": "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other "
    "OPENINFERENCE_HIDE_ variables",
    "gcp.vertex.agent.": f"set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true, {_GENAI_ENV_VARS}",
    "ai.": "set recordInputs and recordOutputs to true in the AI SDK's telemetry settings",
    "traceloop.": "set TRACELOOP_TRACE_CONTENT=true",
    "llm.request.type": "set TRACELOOP_TRACE_CONTENT=true",
    "anthropic.message.": "set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content",
    "model_request_parameters": "set include_content=True in pydantic-ai's InstrumentationSettings",
}
_DEFAULT_ADVICE = f"set {_GENAI_ENV_VARS} (for OpenLLMetry, TRACELOOP_TRACE_CONTENT=true)"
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
    if kind is None and (
        any(map(_MODEL_ATTRIBUTE.match, span.attributes))
        or any(name in _MODEL_EVENTS for name, _ in span.events)
    ):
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


def how_to_capture(span: Span) -> str:
    """Return advice on how to make the instrumentation capture the content that a span lacks."""
    if hit_attribute_limit(span):
        return "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, since each span is cut off at that limit"
    texts = (value for value in span.values(*span.attributes) if isinstance(value, str))
    if any(
        text.startswith(("[{", '{"')) and not text.rstrip().endswith(("]", "}")) for text in texts
    ):
        return "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, since its messages are cut off"
    if has_calls_outside_content(span):
        return "log each reply with its calls as OpenAI or Anthropic spell them"
    for start, advice in _CAPTURE_ADVICE.items():
        if any(name.startswith(start) for name in span.attributes):
            return advice
    return _DEFAULT_ADVICE


def error_in(span: Span) -> tuple[str, str] | None:
    """Return the type and the message of a span's error, if any. Either may be empty."""
    if span.error is None and not span.text("error.type"):
        return None
    raised = next((fields for name, fields in span.events[::-1] if name == "exception"), {})
    kind = span.text("error.type") or str(raised.get("exception.type") or "")
    return kind.rpartition(".")[2], span.error or str(raised.get("exception.message") or "")
