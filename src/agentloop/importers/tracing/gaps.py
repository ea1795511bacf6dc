"""Checks that spans hold enough of the conversation for a verdict, and reports what they lack."""

import re
from collections import Counter

from agentloop.errors import AgentloopError
from agentloop.importers.files.turn_heuristics import USE_KNOWN_FORMAT, holds_calls
from agentloop.importers.tracing.conventions import (
    has_calls_outside_content,
    hit_attribute_limit,
    kind_of,
)
from agentloop.importers.tracing.pairing import Pairing
from agentloop.importers.tracing.span import Span, SpanExchange
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import count, one_line

_ENOUGH_TO_HIDE_A_LOOP = 3
_CALL_ATTRIBUTE = re.compile(r"tool_calls[._]\d")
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


def usable_exchanges(
    pairing: Pairing, spans: list[Span], report: Report
) -> tuple[list[SpanExchange], set[str]]:
    """Return the exchanges of agents with captured content, and the ids of incomplete traces.

    A trace is incomplete if it lacks enough to hide a loop. What is missing is reported.
    """
    exchanges = pairing.exchanges
    incomplete: set[str] = set()

    def report_lost(lost: list[Span], text: str, repeats: int) -> None:
        could_hide_loop = repeats >= _ENOUGH_TO_HIDE_A_LOOP
        report(Problem(lost[0].line, text, unread=could_hide_loop))
        incomplete.update(span.trace for span in lost if could_hide_loop)

    if not exchanges:
        raise _no_model_error(spans)
    if uncaptured := [each for each in exchanges if not (each.failure or _is_captured(each))]:
        turns = f"{len(uncaptured)} of {count(len(exchanges), 'turn')}"
        what = f"the spans do not hold what was said in {turns}"
        last = uncaptured[-1]  # if it was inferred, only its tools have a span of their own
        logged = (each.span for each in (last, *last.executions.values()) if each.span.id)
        advice = f"To capture it, {_how_to_capture(next(logged, last.span))}"
        if len(uncaptured) == sum(not each.failure for each in exchanges):
            raise AgentloopError(f"{what}, so there is no verdict. {advice}")
        report_lost([each.span for each in uncaptured], f"{what}. {advice}", len(uncaptured))
    if unasked := [each.span for each in pairing.unasked]:
        times_run = Counter(each.name for each in pairing.unasked)
        what = f"no reply asked for {count(len(unasked), 'tool span')}, left out: "
        what += f"{one_line(', '.join(times_run))}. Instrument the client that asks for them"
        report_lost(unasked, what, max(times_run.values()))
    if len(later := _unrecognised_call_spans(exchanges, spans)) >= _ENOUGH_TO_HIDE_A_LOOP:
        what = f"{count(len(later), 'later span')} hold calls in an unsupported convention"
        report_lost(later, f"{what}: {USE_KNOWN_FORMAT}", len(later))
    known = {e.scope for e in exchanges if _is_captured(e) or (e.failure and not uncaptured)}
    return [each for each in exchanges if each.scope in known], incomplete


def _no_model_error(spans: list[Span]) -> AgentloopError:
    advice = "instrument the model's client"
    if any(map(_holds_calls, spans)):
        advice = f"their attributes hold calls under other names, so {USE_KNOWN_FORMAT}"
    elif not any(span.parent for span in spans):
        advice = f"export each trace with all of its child spans, or {advice}"
    return AgentloopError(
        f"none of its {count(len(spans), 'span')} is of a model or a tool, in a supported "
        f"convention (GenAI, OpenInference, OpenLLMetry): {advice}"
    )


def _unrecognised_call_spans(exchanges: list[SpanExchange], spans: list[Span]) -> list[Span]:
    """Return the unclassified spans with calls that start after a trace's last known calls."""
    ends = {
        trace: max(each.span.end or 0 for each in (last, *last.executions.values()))
        for trace, last in {each.span.trace: each for each in exchanges}.items()
        if last.calls
    }
    later = (s for s in spans if 0 < ends.get(s.trace, 0) <= (s.start or 0) and kind_of(s) is None)
    return list(filter(_holds_calls, later))


def _holds_calls(span: Span) -> bool:
    return holds_calls(span.attributes) or any(map(_CALL_ATTRIBUTE.search, span.attributes))


def _is_captured(exchange: SpanExchange) -> bool:
    """Whether a reply was captured. A call needs arguments or a result, or all would look alike."""
    if exchange.reply is None:
        return False
    for call in exchange.calls:
        execution = exchange.executions.get(call["id"])
        result = execution.result if execution else None
        if "input" not in call and not (result and result.get("content")):
            return False
    # Trust an empty reply only if the span captured the request's content.
    return bool(exchange.reply.content) or any(message.content for message in exchange.messages)


def _how_to_capture(span: Span) -> str:
    """Return advice on how to make the instrumentation capture the content that a span lacks."""
    if hit_attribute_limit(span):
        return "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, since each span is cut off at that limit"
    texts = (value for value in span.values(*span.attributes) if isinstance(value, str))
    if any(t.startswith(("[{", '{"')) and not t.rstrip().endswith(("]", "}")) for t in texts):
        return "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, since its messages are cut off"
    if has_calls_outside_content(span):
        return "log each reply with its calls in OpenAI's or Anthropic's format"
    for start, advice in _CAPTURE_ADVICE.items():
        if any(name.startswith(start) for name in span.attributes):
            return advice
    return _DEFAULT_ADVICE
