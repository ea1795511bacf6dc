"""Builds runs from spans, in the same way for every tracing tool."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from agentloop.apis.openai.chat import OpenAiChat
from agentloop.importers.checks import INCOMPLETE
from agentloop.importers.files.records import Record
from agentloop.importers.reader.format import Format
from agentloop.importers.tracing import gaps
from agentloop.importers.tracing.containers import Container
from agentloop.importers.tracing.conventions import error_in
from agentloop.importers.tracing.histories import Histories
from agentloop.importers.tracing.model_spans import Exchange
from agentloop.importers.tracing.nesting import Tree
from agentloop.importers.tracing.omitted_history import (
    has_results_as_text,
    is_prompt_only,
    omits_history,
)
from agentloop.importers.tracing.pairing import Pairing
from agentloop.importers.tracing.span import Span
from agentloop.importers.tracing.tool_spans import Execution
from agentloop.stitch.messages import UNLOGGED
from agentloop.stitch.runs import Placement, Stitcher
from agentloop.trace.blocks import is_result, make_message
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Message,
    Note,
    Parent,
    Request,
    Revision,
    RunStart,
)
from agentloop.trace.fields import text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import is_final, is_reply

_PREVIOUS_ID = "previous_response_id"
_LIMIT_ERROR = re.compile(
    r"(?i)(recursion|request|usage|step|turn|iteration|calls?).?limit|max\w*.?(turn|step|iter)"
    r"|max\w* number of"
)


def span_format(name: str, title: str, container: Container) -> Format:
    def read(records: Iterable[Record], report: Report) -> Iterator[Event]:
        return assemble(container.spans(records, report), name, report)

    return Format(name, title, container.detect, read)


def assemble(spans: list[Span], origin: str, report: Report) -> Iterator[Event]:
    """Yield the events of all the runs in some spans, and report what the spans lack."""
    tree = Tree(spans)
    pairing = Pairing(tree.work)
    assembly = _Assembly(tree, pairing, origin)
    # Go one trace at a time, so that concurrent agents are not mistaken for one another.
    traces: dict[str, list[Exchange]] = {}
    exchanges, incomplete = gaps.usable_exchanges(pairing, spans, report)
    for exchange in exchanges:
        traces.setdefault(exchange.span.trace, []).append(exchange)
    events = [event for each in chain(*traces.values()) for event in assembly.add(each)]
    for event in (*events, *assembly.ends()):
        if not assembly.is_misleading(event):
            yield event
        if type(event) is RunStart and (event.name or "") in incomplete:
            yield Note(text=INCOMPLETE, run=event.run, line=event.line)
    if gapped := len(assembly.with_gaps):
        report(Problem(None, f"the spans lack the results of some calls in {count(gapped, 'run')}"))


class _LinkedChatApi(OpenAiChat):
    """A chat API in which a request can name the reply it follows, as with server-held history."""

    follows: str | None = None

    def continued_from(self, request: Json) -> str | None:
        return self.follows

    def held_as(self, request: Json, reply: Message) -> str | None:
        return str(id(reply))


@dataclass(slots=True, eq=False)
class _Run:
    number: int
    depth: int
    last: Exchange
    messages: int = 0
    turns: int = 0
    request: Request | None = None


@dataclass(slots=True)
class _RunGroup:
    """The runs started inside one tool call, or outside any. Only these are stitched together."""

    stitcher: Stitcher
    runs: list[_Run] = field(default_factory=list)


class _Assembly:
    def __init__(self, tree: Tree, pairing: Pairing, origin: str) -> None:
        self._tree, self._pairing, self._origin = tree, pairing, origin
        self._api, self._histories = _LinkedChatApi(), Histories()
        self._groups: dict[Execution | None, _RunGroup] = {}
        self._runs: list[_Run] = []
        self._turn_of: dict[Exchange, tuple[_Run, int]] = {}
        self._latest: dict[tuple[str, ...], Exchange] = {}
        self._by_reply_id: dict[str, Exchange] = {}
        self.with_gaps: set[int] = set()
        """Runs whose requests cannot be rebuilt, and would seem to have left results out."""

    def add(self, exchange: Exchange) -> Iterator[Event]:
        known, unseen = self._histories.turns_without_spans(exchange)
        # Unless they follow the run's latest reply, these turns are that reply under other ids.
        are_missing = known and known.caller is exchange.caller and self._is_latest(known)
        for each in (*unseen, exchange) if are_missing else (exchange,):
            yield from self._stitch(each)

    def _stitch(self, exchange: Exchange) -> Iterator[Event]:
        span = exchange.span
        if exchange.caller not in self._groups:
            self._groups[exchange.caller] = _RunGroup(Stitcher(RunStart(origin=self._origin)))
        group = self._groups[exchange.caller]
        placement = self._begin(group.stitcher, exchange)
        answer = exchange.reply or exchange.failure or Failure(error=UNLOGGED)
        seconds = max(span.end - span.start, 0) if span.start and span.end else None
        group.stitcher.finish(placement, answer, seconds)
        if isinstance(start := next(iter(placement.news), None), RunStart):
            self._open_run(start, exchange, group)
        run = group.runs[placement.run]
        is_logged = exchange.reply or exchange.failure
        for event in (*placement.news, placement.request, *([answer] if is_logged else [])):
            event.run, event.line = run.number, span.line
            event.time = round(time, 3) if (time := event.time or span.start) else None
            run.turns += is_reply(event)
            if isinstance(event, Message):
                run.messages = max(run.messages, event.index + 1)
            yield event
        run.last, run.request = exchange, placement.request
        if exchange.reply:
            self._turn_of[exchange] = run, run.turns - 1
            self._latest[exchange.scope] = exchange
            self._by_reply_id[exchange.reply_id] = exchange
            self._histories.remember(exchange)

    def ends(self) -> Iterator[Event]:
        """Yield each run's last results, from tool spans as no request has them, and its end."""
        for group in self._groups.values():
            ends = {end.run: end for end in group.stitcher.ends()}
            for number, run in enumerate(group.runs):
                if results := self._histories.results_of(run.last, are_last=True):
                    message = make_message("user", results)
                    times = [each.span.end for each in run.last.executions.values()]
                    message.time = round(max(filter(None, times), default=0), 3) or None
                    message.run, message.index = run.number, run.messages
                    yield message
                error_end = self._end_from_error(run.last)
                is_capped = error_end and error_end.outcome == "capped"
                if end := error_end if is_capped else ends.get(number) or error_end:
                    end.run = run.number
                    yield end

    def is_misleading(self, event: Event) -> bool:
        """Whether an event would show a fault that is really only data missing from the spans."""
        run = self._runs[event.run]
        if event is run.request and not (run.last.reply or run.last.failure):
            return run.last.span.end is not None
        return event.run in self.with_gaps and isinstance(event, Request | Revision)

    def _begin(self, stitcher: Stitcher, exchange: Exchange) -> Placement:
        settings = {key: value for key, value in exchange.settings.items() if key != _PREVIOUS_ID}
        earlier = self._continued_exchange(exchange)
        self._api.follows = str(id(earlier.reply)) if earlier else None
        if earlier is None:
            body = {**settings, "messages": self._histories.full_history(exchange)}
            return stitcher.begin(self._api, body, exchange.span.start)
        exchange.settings = settings = earlier.settings | settings
        settings.pop(_PREVIOUS_ID, None)
        sent = [] if is_prompt_only(exchange) or self._is_outdated(exchange) else exchange.messages
        news = self._histories.messages_after(earlier, sent)
        if sum(is_result(block) for each in news for block in each["content"]) < len(earlier.calls):
            self.with_gaps.add(self._turn_of[earlier][0].number)
        # Spans may overlap, so pass no time: the stitcher then never treats the run as busy.
        placement = stitcher.begin(self._api, {**settings, "messages": news}, None)
        placement.request.time, placement.request.held_messages = exchange.span.start, 0
        return placement

    def _continued_exchange(self, exchange: Exchange) -> Exchange | None:
        """Return the exchange that this one continues, if its own span lacks the history."""
        latest, messages = self._latest.get(exchange.scope), exchange.messages
        if previous_id := text_at(exchange.settings, _PREVIOUS_ID):
            exchange.is_whole = False
            earlier = self._by_reply_id.get(previous_id, latest)
        elif not exchange.is_whole or not self._histories.is_readable(messages):
            answered = self._histories.last_answered(messages)
            earlier = answered if answered and not self._is_outdated(exchange) else latest
        elif latest and has_results_as_text(exchange, latest):
            earlier = latest
        else:
            earlier = latest if latest and omits_history(exchange, latest) else None
        return earlier if earlier and earlier.caller is exchange.caller else None

    def _is_outdated(self, exchange: Exchange) -> bool:
        """Whether an exchange's messages end before the latest reply of their run."""
        answered = self._histories.last_answered(exchange.messages)
        return answered is not None and not self._is_latest(answered)

    def _is_latest(self, exchange: Exchange) -> bool:
        run, turn = self._turn_of[exchange]
        return turn == run.turns - 1

    def _open_run(self, start: RunStart, exchange: Exchange, group: _RunGroup) -> None:
        """Register a new run. Its parent is the one that the stitcher found, or else the spans'."""
        asker = exchange.caller and self._pairing.asked_by.get(exchange.caller)
        outer, turn = self._turn_of.get(asker, (None, None)) if asker else (None, None)
        if start.parent:
            outer, turn = group.runs[start.parent.run], start.parent.turn
        start.parent = Parent(run=outer.number, turn=turn) if outer else None
        start.depth = outer.depth + 1 if outer else 0
        start.name = exchange.span.trace or None
        self._runs.append(_Run(len(self._runs), start.depth, exchange))
        group.runs.append(self._runs[-1])

    def _end_from_error(self, last: Exchange) -> End | None:
        """Return a failed or capped end if the enclosing span failed before a final reply."""
        spans = [last.span, *(execution.span for execution in last.executions.values())]
        enclosing = next(filter(None, map(self._tree.failed.get, spans)), None)
        error = enclosing and error_in(enclosing)
        if not enclosing or not error or (last.reply and is_final(last.reply)):
            return None
        return End(
            time=enclosing.end and round(enclosing.end, 3),
            outcome="capped" if _LIMIT_ERROR.search(" ".join(error)) else "failed",
            reason=error[0] or None,
            detail=one_line(error[1], 300) or None,
        )
