"""Converting a run to spans: one for the agent, with a child for each request and tool call.

A request's span holds only the messages that are new since the previous request, so that the size
is not quadratic. It also holds the remainders of those events (see `importers/remainders.py`).
"""

from dataclasses import dataclass, field

from agentloop.exporters import genai
from agentloop.exporters.runs import JudgedRun
from agentloop.exporters.timestamps import Interval, event_timestamps, is_timed, nanoseconds
from agentloop.importers.remainders import split_event
from agentloop.trace.blocks import Call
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
from agentloop.trace.fields import text_at
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line
from agentloop.trace.turns import TurnBuilder, is_reply


@dataclass
class OutgoingSpan:
    id: str
    parent: str | None
    name: str
    during: Interval
    attributes: Json
    error: str | None = None
    events: list[tuple[str, int, Json]] = field(default_factory=list)
    """The name, the time and the attributes of each."""

    def fail(self, kind: str, message: str) -> None:
        self.attributes["error.type"], self.error = kind, message or kind


def spans_in(run: JudgedRun, parent: str | None, fallback: Interval) -> list[OutgoingSpan]:
    """Return a run's spans, with its root span first and its sub-agents' spans last."""
    own = _RunSpans(run, parent, fallback)
    spans = list(own.all)
    for child in run.children:
        calls = own.calls.get(child.parent_turn, [])
        place = child.starting_call_index([call.arguments for call, _ in calls])
        parent_span = own.root if place is None else calls[place][1]
        child_spans = spans_in(child, parent_span.id, parent_span.during)
        spans += child_spans
        start, end = child_spans[0].during
        own.root.during = Interval(min(start, own.root.during.start), max(end, own.root.during.end))
    return spans


class _RunSpans:
    def __init__(self, run: JudgedRun, parent: str | None, fallback: Interval) -> None:
        self.all: list[OutgoingSpan] = []
        self.calls: dict[int | None, list[tuple[Call, OutgoingSpan]]] = {}
        """Each turn's calls and their spans, by turn number."""
        self._run, self._history, self._turns = run, History(), TurnBuilder()
        self._turn = self._requests = 0
        self._onset = run.verdict.onset.turn if run.verdict.onset else None
        self._remainders: list[Json] = []
        self._messages: list[Json] = []
        self._changed: Json = {}
        """Changed settings. Like the two lists above, they accumulate for the next request span."""
        self._request_time: int | None = None
        """When the unanswered request was sent, if there is one."""
        self._times: dict[tuple[type, object], int] = {}
        """The times of the open turn's messages, by number, and of its tools, by id."""

        moments = event_timestamps(run.events, fallback)
        self._last_message_time = moments[0]
        """The time of the latest message or failure."""
        self.root = self._span("invoke_agent", run.start.name, Interval(moments[0], moments[-1]))
        self.root.parent = parent
        for event, moment in zip(run.events, moments, strict=True):
            self._add_event(event, moment)
        self._close_turn(moments[-1])
        if self._request_time is not None:
            self._add_request(moments[-1], None).fail("no_reply", "The request was never answered.")
        self._finish_root()

    def _span(self, operation: str, subject: str | None, during: Interval) -> OutgoingSpan:
        run = self._run
        name = f"{operation} {one_line(subject or '')}".strip()
        attributes = genai.common_attributes(run.start, operation, run.id("conversation", 32))
        attributes |= {"agentloop.export": run.export, "agentloop.run": run.start.run}
        attributes["agentloop.redacted"] = run.start.redacted
        parent = self.all[0].id if self.all else None
        self.all.append(
            OutgoingSpan(run.id(str(len(self.all)), 16), parent, name, during, attributes)
        )
        return self.all[-1]

    def _add_event(self, event: Event, moment: int) -> None:
        remainder, parts = split_event(event)
        self._remainders.append(remainder)
        if is_reply(event):
            self._add_reply(event, parts, moment)
        elif type(event) is Message:
            self._messages.append(genai.format_message(event, parts))
            self._turns.add(event)
            self._times[Message, event.index] = self._last_message_time = moment
        elif type(event) is Failure:
            self._add_request(moment, event.seconds).fail(event.error, event.message)
        elif type(event) is Request:
            self._request_time = moment
        elif type(event) is Setup:
            self._history.apply(event)
            self._changed |= event.changed
        elif isinstance(event, ToolStart | ToolEnd):
            self._times[type(event), event.id] = moment

    def _add_reply(self, reply: Message, parts: list[Json], moment: int) -> None:
        self._close_turn(self._request_time or moment)
        span = self._add_request(moment, reply.seconds)
        span.attributes |= genai.reply_attributes(reply, self._history.settings)
        span.attributes["gen_ai.output.messages"] = genai.json_text(
            [genai.format_message(reply, parts)]
        )
        self._turns.open(reply, self._history.settings)
        self._times = {(Message, reply.index): moment}
        self._turn += 1

    def _add_request(self, end: int, seconds: float | None) -> OutgoingSpan:
        start = self._request_time or self._last_message_time
        if self._request_time is None and seconds and 0 < seconds < (end - start) / 10**9:
            start = end - nanoseconds(seconds)
        settings = self._history.settings
        span = self._span("chat", text_at(settings, "model"), Interval(start, end))
        span.attributes |= genai.request_attributes(settings, self._changed)
        span.attributes["agentloop.turn"] = self._turn
        self._attach_pending(span, "gen_ai.input.messages")
        if self._onset == self._turn:
            self._onset, span.attributes["agentloop.onset"] = None, True
            onset_attributes = {"agentloop.summary": self._run.verdict.summary}
            span.events.append(("agentloop.onset", start, onset_attributes))
        self._changed, self._request_time, self._last_message_time = {}, None, end
        self._requests += 1
        return span

    def _attach_pending(self, span: OutgoingSpan, messages_key: str) -> None:
        span.attributes |= {
            messages_key: genai.json_text(self._messages),
            "agentloop.part": self._requests,
            "agentloop.events": genai.json_text(self._remainders) or "[]",
        }
        self._remainders, self._messages = [], []

    def _close_turn(self, now: int) -> None:
        if (turn := self._turns.close()) is None:
            return
        times, made = self._times, self.calls.setdefault(turn.number, [])
        for call in turn.calls:
            start = times.get((ToolStart, call.id)) or times[Message, turn.reply.index]
            end = times.get((ToolEnd, call.id)) or times.get((Message, call.result_message)) or now
            span = self._span("execute_tool", call.name, Interval(start, max(start, end)))
            span.attributes |= genai.call_attributes(call) | {"agentloop.turn": turn.number}
            if call.result and call.result.is_error:
                span.fail("tool_error", one_line(call.result.text, 200))
            made.append((call, span))

    def _finish_root(self) -> None:
        root, verdict = self.root, self._run.verdict
        root.attributes |= genai.run_attributes(self._run) | {"agentloop.version": VERSION}
        if not any(map(is_timed, self._run.events)):
            root.attributes["agentloop.times_assumed"] = True
        self._attach_pending(root, "agentloop.last_messages")
        if verdict.runaway or verdict.outcome == "failed":
            root.fail(verdict.rule or verdict.outcome, self._run.headline)
        evaluation = {
            "gen_ai.evaluation.name": "runaway",
            "gen_ai.evaluation.score.label": verdict.cause or "none",
            "gen_ai.evaluation.explanation": self._run.headline,
        }
        if self._run.has_verdict:
            root.events.append(("gen_ai.evaluation.result", root.during.end, evaluation))
