"""Writes runs as OpenTelemetry spans that follow the GenAI conventions, in one OTLP request.

A run is an agent's span, with a child for each request and tool call. A request's span holds only
the messages that are new since the previous request, so that the size is not quadratic. It also
holds the remainders of those events (see `importers/remainders.py`).
"""

import time
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from agentloop import __version__
from agentloop.exporters.runs import DiagnosedRun, Export, functions_in, token_counts
from agentloop.importers.remainders import RESULT, TEXT, split_event
from agentloop.trace.blocks import Call, as_blocks, prose_in
from agentloop.trace.events import (
    VERSION,
    Event,
    Failure,
    Message,
    Request,
    Setup,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.fields import non_empty_fields, number_at, text_at
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json, dumps, loads, show
from agentloop.trace.text import one_line
from agentloop.trace.turns import TurnBuilder, is_reply

_INTERNAL, _CLIENT = 1, 3
_ERROR = 2
_ERROR_MESSAGE = "status.message"
_SECOND = 10**9
_TICK = 1000
"""The smallest time difference that every viewer shows, in nanoseconds."""
_LATEST = 2**33
"""Seconds beyond this do not fit in 64 bits as nanoseconds."""
_PROVIDERS = {
    "anthropic": "anthropic",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "refusal": "content_filter",
}
"""The GenAI conventions' own words, which are not those of any API."""
_SEARCHABLE = ("runaway", "cause", "rule", "summary", "fix", "signature", "outcome", "turns")


class _Place(NamedTuple):
    """A span's id, and its start and end in nanoseconds since the Unix epoch."""

    id: str
    start: int
    end: int


def as_otlp(export: Export) -> Iterator[bytes]:
    """Yield one OTLP request as JSON, a span at a time, with a trace for each top-level run."""
    runs = export.diagnosed_runs()
    try:  # to date a run without times, since viewers search by date
        written = int(Path(export.path).stat().st_mtime) * _SECOND
    except OSError:  # standard input, or a member of an archive
        written = int(time.time()) * _SECOND
    scope = {"scope": {"name": "agentloop", "version": __version__}, "spans": ["SPANS"]}
    resource = {"attributes": _attributes({"service.name": "agentloop"})}
    request = dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]})
    before, after = request.split(b'"SPANS"')
    for run in runs:
        start = max(_SECOND, written - (len(run.events) + 1) * _SECOND)
        for span in _RunSpans(run, run.id("trace", 32), _Place("", start, written)).spans:
            yield before + span
            before = b","
    yield after + b"\n"


def as_otlp_protobuf(export: Export) -> Iterator[bytes]:
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    request = loads(b"".join(as_otlp(export)))
    # OTLP's JSON has ids in hex, where protobuf's own JSON has base64.
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = b64encode(bytes.fromhex(span[key])).decode()
    yield bytes(ParseDict(request, TracesData()).SerializeToString())


class _RunSpans:
    """Builds a run's spans, under `parent`. A run without times spreads over its parent's."""

    def __init__(self, run: DiagnosedRun, trace: str, parent: _Place) -> None:
        self.spans: list[bytes] = []
        """As JSON: the run's own span, those of its requests and calls, and its sub-agents'."""
        self._run, self._trace, self._parent = run, trace, parent
        self._history, self._turns = History(), TurnBuilder()
        self._shared_attributes = _attributes(_shared_attributes(run))
        self._turn = self._requests = 0
        self._onset = run.onset_turn
        self._calls: dict[int | None, list[tuple[Call, _Place]]] = {}
        """Each turn's calls and their spans, by turn number."""
        self._remainders: list[Json] = []
        self._messages: list[Json] = []
        self._changed: Json = {}
        """Changed settings. Like the two lists above, they accumulate for the next request span."""
        self._request_time: int | None = None
        """When the unanswered request was sent, if there is one."""
        self._times: dict[tuple[type, object], int] = {}
        """The times of the open turn's messages, by number, and of its tools, by id."""

        moments = _timestamps(run.events, parent)
        self.place = _Place(run.id("0", 16), moments[0], moments[-1])
        self._last_message_time = moments[0]
        for event, moment in zip(run.events, moments, strict=True):
            self._add_event(event, moment)
        self._close_turn(moments[-1])
        if self._request_time is not None:
            self._add_request(
                moments[-1], None, _error("no_reply", "The request was never answered.")
            )
        for child in run.children:
            self._add_sub_agent(child)
        self.spans.insert(0, self._agent_span())

    def _add_event(self, event: Event, moment: int) -> None:
        remainder, parts = split_event(event)
        self._remainders.append(remainder)
        if is_reply(event):
            self._close_turn(self._request_time or moment)
            settings = self._history.settings
            self._add_request(moment, event.seconds, _reply_attributes(event, parts, settings))
            self._turns.open(event, settings)
            self._times = {(Message, event.index): moment}
            self._turn += 1
        elif type(event) is Message:
            self._messages.append(_genai_message(event, parts))
            self._turns.add(event)
            self._times[Message, event.index] = self._last_message_time = moment
        elif type(event) is Failure:
            self._add_request(moment, event.seconds, _error(event.error, event.message))
        elif type(event) is Request:
            self._request_time = moment
        elif type(event) is Setup:
            self._history.apply(event)
            self._changed |= event.changed
        elif isinstance(event, ToolStart | ToolEnd):
            self._times[type(event), event.id] = moment

    def _add_request(self, end: int, seconds: float | None, answer: Json) -> None:
        """Add the span of a request. `answer` has the attributes of its reply or its failure."""
        start = self._request_time or self._last_message_time
        if self._request_time is None and seconds and 0 < seconds < (end - start) / _SECOND:
            start = end - _nanoseconds(seconds)
        settings = self._history.settings
        attributes = _request_attributes(settings, self._changed) | {"agentloop.turn": self._turn}
        attributes |= self._take_new_events("gen_ai.input.messages") | answer
        onset = None
        if self._onset == self._turn:
            self._onset, attributes["agentloop.onset"] = None, True
            summary = {"agentloop.summary": self._run.verdict.summary}
            onset = _span_event("agentloop.onset", start, summary)
        place = self._place(start, end)
        self.spans.append(self._span("chat", text_at(settings, "model"), place, attributes, onset))
        self._changed, self._request_time, self._last_message_time = {}, None, end
        self._requests += 1

    def _take_new_events(self, messages_key: str) -> Json:
        """Return the attributes that hold the events since the last request's span."""
        attributes = {
            messages_key: _json_text(self._messages),
            "agentloop.part": self._requests,
            "agentloop.events": _json_text(self._remainders) or "[]",
        }
        self._remainders, self._messages = [], []
        return attributes

    def _close_turn(self, now: int) -> None:
        """Add a span for each call of the open turn, if there is one."""
        if (turn := self._turns.close()) is None:
            return
        times = self._times
        for call in turn.calls:
            start = times.get((ToolStart, call.id)) or times[Message, turn.reply.index]
            end = times.get((ToolEnd, call.id)) or times.get((Message, call.result_message)) or now
            place = self._place(start, max(start, end))
            attributes = _call_attributes(call) | {"agentloop.turn": turn.number}
            if call.result and call.result.is_error:
                attributes |= _error("tool_error", one_line(call.result.text, 200))
            self.spans.append(self._span("execute_tool", call.name, place, attributes))
            self._calls.setdefault(turn.number, []).append((call, place))

    def _add_sub_agent(self, child: DiagnosedRun) -> None:
        calls, own = self._calls.get(child.parent_turn, []), self.place
        index = child.starting_call_index([call.arguments for call, _ in calls])
        inner = _RunSpans(child, self._trace, own if index is None else calls[index][1])
        self.spans += inner.spans
        self.place = _Place(
            own.id, min(own.start, inner.place.start), max(own.end, inner.place.end)
        )

    def _agent_span(self) -> bytes:
        run, verdict = self._run, self._run.verdict
        attributes = _run_attributes(run) | self._take_new_events("agentloop.last_messages")
        if verdict.runaway or verdict.outcome == "failed":
            attributes |= _error(verdict.rule or verdict.outcome, run.headline)
        evaluation = {
            "gen_ai.evaluation.name": "runaway",
            "gen_ai.evaluation.score.label": verdict.cause or "none",
            "gen_ai.evaluation.explanation": run.headline,
        }
        result = _span_event("gen_ai.evaluation.result", self.place.end, evaluation)
        event = result if run.has_verdict else None
        return self._span("invoke_agent", run.start.name or "", self.place, attributes, event)

    def _place(self, start: int, end: int) -> _Place:
        return _Place(self._run.id(str(len(self.spans) + 1), 16), start, end)

    def _span(
        self,
        operation: str,
        subject: str,
        place: _Place,
        attributes: Json,
        event: Json | None = None,
    ) -> bytes:
        """Serialise a span at once: keeping them all as objects would take far more memory."""
        error = attributes.pop(_ERROR_MESSAGE, None)
        own = _attributes({"gen_ai.operation.name": operation, **attributes})
        span = non_empty_fields(
            traceId=self._trace,
            spanId=place.id,
            parentSpanId=self._parent.id if place is self.place else self.place.id,
            name=f"{operation} {one_line(subject)}".strip(),
            kind=_CLIENT if operation == "chat" else _INTERNAL,
            startTimeUnixNano=str(place.start),
            endTimeUnixNano=str(place.end),
            attributes=own + self._shared_attributes,
            events=event and [event],
            status=error and {"code": _ERROR, "message": error},
        )
        try:
            return orjson.dumps(span)
        except TypeError:  # a lone surrogate, for which a collector would refuse the whole request
            return show(span).encode(errors="replace")


def _error(kind: str, message: str) -> Json:
    """Return the attributes of a failed span. `_span` moves the message to the span's status."""
    return {"error.type": kind, _ERROR_MESSAGE: message or kind}


def _span_event(name: str, moment: int, attributes: Json) -> Json:
    return {"timeUnixNano": str(moment), "name": name, "attributes": _attributes(attributes)}


def _shared_attributes(run: DiagnosedRun) -> Json:
    """Return the attributes that every span of a run has."""
    api = run.start.api or ("anthropic" if run.start.recorded_live else "")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(api),
        "gen_ai.conversation.id": run.id("conversation", 32),
        "agentloop.export": run.export,
        "agentloop.run": run.start.run,
        "agentloop.redacted": run.start.redacted,
    }


def _run_attributes(run: DiagnosedRun) -> Json:
    """Return the attributes of the agent's span: the prompt, the last reply and the verdict."""
    verdict = run.attached_verdict()
    attributes = {
        "gen_ai.agent.name": run.start.name,
        "gen_ai.request.model": run.verdict.model,
        **{f"agentloop.{name}": verdict.get(name) for name in _SEARCHABLE},
        "agentloop.onset_turn": run.onset_turn,
        "agentloop.verdict": _json_text(verdict),
        "agentloop.version": VERSION,
        "agentloop.times_assumed": not any(map(_logged_time, run.events)) or None,
    }
    answer = next(filter(is_reply, reversed(run.events)), None)
    for side, message in (("input", run.prompt), ("output", answer)):
        if message:
            converted = _genai_message(message, split_event(message)[1])
            attributes[f"gen_ai.{side}.messages"] = _json_text([converted])
            # OpenInference's name, which is what Phoenix shows for an agent.
            attributes[f"{side}.value"] = prose_in(message.content)
    return attributes


def _request_attributes(settings: Json, changed: Json) -> Json:
    """Return a request's attributes. The long system prompt and tools appear only on a change."""
    system, limit = prose_in(as_blocks(changed.get("system"))), number_at(settings, "max_tokens")
    tools = [{"type": "function", **function} for function in functions_in(changed)]
    return {
        "gen_ai.request.model": text_at(settings, "model"),
        "gen_ai.request.max_tokens": None if limit is None else int(limit),
        "gen_ai.request.temperature": number_at(settings, "temperature"),
        "gen_ai.system_instructions": _json_text(system and [{"type": TEXT, "content": system}]),
        "gen_ai.tool.definitions": _json_text(tools),
    }


def _reply_attributes(reply: Message, parts: list[Json], settings: Json) -> Json:
    read, written, cache_read, cache_written = token_counts(reply.usage)
    message = _genai_message(reply, parts)
    return {
        "gen_ai.agent.name": reply.agent,
        "gen_ai.output.messages": _json_text([message]),
        "gen_ai.response.id": text_at(reply.reply, "id"),
        "gen_ai.response.model": text_at(reply.reply, "model") or text_at(settings, "model"),
        "gen_ai.response.finish_reasons": reply.stop_reason and [message["finish_reason"]],
        "gen_ai.usage.input_tokens": read,
        "gen_ai.usage.output_tokens": written,
        "gen_ai.usage.cache_read.input_tokens": cache_read,
        "gen_ai.usage.cache_creation.input_tokens": cache_written,
        "agentloop.tool_choice": _json_text(reply.tool_choice),
        "agentloop.usd": reply.usd,
    }


def _call_attributes(call: Call) -> Json:
    arguments = None if call.arguments is None else dumps(call.arguments).decode()
    return {
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.call.arguments": arguments if call.raw is None else call.raw,
        "gen_ai.tool.call.result": call.result and call.result.text,
    }


def _genai_message(message: Message, parts: list[Json]) -> Json:
    if message.producer == "model":
        reason = message.stop_reason or "unknown"  # the conventions require one
        reason = _FINISH_REASONS.get(reason, reason)
        return {"role": message.role, "parts": parts, "finish_reason": reason}
    has_result = any(part["type"] == RESULT for part in parts)
    return {"role": "tool" if has_result else message.role, "parts": parts}


def _json_text(value: object) -> str | None:
    """Serialise a value as JSON text, as viewers expect. Return None for an empty value."""
    return dumps(value).decode() if value else None


def _attributes(values: Json) -> list[Json]:
    """Convert attributes to OTLP's typed list, leaving out the empty ones."""
    return [
        {"key": key, "value": _any_value(value)}
        for key, value in values.items()
        if value is not None and value != ""
    ]


def _any_value(value: Any) -> Json:
    if type(value) is str:
        return {"stringValue": value}
    if type(value) is int:
        return {"intValue": str(value)}
    if type(value) is list:
        return {"arrayValue": {"values": list(map(_any_value, value))}}
    return {"boolValue" if type(value) is bool else "doubleValue": value}


def _timestamps(events: list[Event], parent: _Place) -> list[int]:
    """Return a strictly increasing time for each event. Spans need one, and many logs have none."""
    logged = list(map(_logged_time, events))
    if not any(logged):
        step = max(1, (parent.end - parent.start) // (len(events) + 1) // _TICK) * _TICK
        return [parent.start + step * place for place in range(1, len(events) + 1)]
    moments, latest = [], next(filter(None, logged)) - _TICK
    for moment in logged:
        latest = max(moment, latest + _TICK)
        moments.append(latest)
    return moments


def _logged_time(event: Event) -> int:
    """Return an event's time in nanoseconds, or 0 if it has no usable one."""
    return _nanoseconds(event.time) if event.time and 0 < event.time < _LATEST else 0


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 10**6) * 1000
