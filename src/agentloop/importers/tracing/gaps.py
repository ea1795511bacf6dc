"""Checks that spans hold enough of the conversation for a verdict, and reports what they lack."""

import re
from collections import Counter

from agentloop.errors import AgentloopError
from agentloop.importers.files.turn_heuristics import USE_KNOWN_FORMAT, holds_calls
from agentloop.importers.tracing.conventions import how_to_capture, kind_of
from agentloop.importers.tracing.model_spans import Exchange
from agentloop.importers.tracing.pairing import Pairing
from agentloop.importers.tracing.span import Span
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import count, one_line

_ENOUGH_TO_HIDE_A_LOOP = 3
_CALL_ATTRIBUTE = re.compile(r"tool_calls[._]\d")


def usable_exchanges(
    pairing: Pairing, spans: list[Span], report: Report
) -> tuple[list[Exchange], set[str]]:
    """Return the exchanges of agents with captured content, and the ids of incomplete traces.

    A trace is incomplete if it lacks enough to hide a loop. What is missing is reported.
    """
    exchanges = pairing.exchanges
    lost: list[Span] = []
    if not exchanges:
        advice = "instrument the model's client"
        if any(map(_holds_calls, spans)):
            advice = f"their attributes hold calls under other names, so {USE_KNOWN_FORMAT}"
        elif not any(span.parent for span in spans):
            advice = f"export each trace with all that is within it, or {advice}"
        raise AgentloopError(
            f"none of its {count(len(spans), 'span')} is of a model or a tool, in any convention "
            f"that is read (GenAI, OpenInference, OpenLLMetry): {advice}"
        )
    if uncaptured := [each for each in exchanges if not (each.failure or _is_captured(each))]:
        what = f"the spans do not hold what was said in {len(uncaptured)} of "
        what += count(len(exchanges), "turn")
        advice = f"To capture it, {how_to_capture(_logged_span(uncaptured[-1]))}"
        answered = sum(not each.failure for each in exchanges)
        if len(uncaptured) == answered:
            raise AgentloopError(f"{what}, so there is no verdict. {advice}")
        could_hide_loop = len(uncaptured) >= _ENOUGH_TO_HIDE_A_LOOP
        report(Problem(uncaptured[0].span.line, f"{what}. {advice}", unread=could_hide_loop))
        lost += (each.span for each in uncaptured if could_hide_loop)
    if times_run := Counter(execution.name for execution in pairing.unasked):
        what = f"no reply asked for {count(len(pairing.unasked), 'tool span')}, left out: "
        what += f"{one_line(', '.join(times_run))}. Instrument the client that asks for them"
        could_hide_loop = max(times_run.values()) >= _ENOUGH_TO_HIDE_A_LOOP
        report(Problem(pairing.unasked[0].span.line, what, unread=could_hide_loop))
        lost += (each.span for each in pairing.unasked if could_hide_loop)
    if len(later := _unrecognised_call_spans(exchanges, spans)) >= _ENOUGH_TO_HIDE_A_LOOP:
        what = f"{count(len(later), 'later span')} hold calls, in no convention that is read"
        report(Problem(later[0].line, f"{what}: {USE_KNOWN_FORMAT}", unread=True))
        lost += later
    known = {
        each.scope for each in exchanges if _is_captured(each) or (each.failure and not uncaptured)
    }
    return [each for each in exchanges if each.scope in known], {span.trace for span in lost}


def _unrecognised_call_spans(exchanges: list[Exchange], spans: list[Span]) -> list[Span]:
    """Return the unclassified spans with calls that start after a trace's last known calls."""
    last = {each.span.trace: each for each in exchanges}
    ends = {
        trace: max(
            span.end or 0 for span in (each.span, *(e.span for e in each.executions.values()))
        )
        for trace, each in last.items()
        if each.calls
    }
    later = (s for s in spans if 0 < ends.get(s.trace, 0) <= (s.start or 0) and kind_of(s) is None)
    return list(filter(_holds_calls, later))


def _holds_calls(span: Span) -> bool:
    return holds_calls(span.attributes) or any(map(_CALL_ATTRIBUTE.search, span.attributes))


def _is_captured(exchange: Exchange) -> bool:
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


def _logged_span(exchange: Exchange) -> Span:
    if exchange.span.id:
        return exchange.span
    return next((execution.span for execution in exchange.executions.values()), exchange.span)
