"""Builds runs from spans, in the same way for every tracing tool."""

from collections.abc import Iterator
from itertools import chain

from agentloop.apis.openai.chat import OpenAiChat
from agentloop.importers.checks import INCOMPLETE
from agentloop.importers.reader.run_builder import names_a_limit
from agentloop.importers.tracing.conventions import error_in
from agentloop.importers.tracing.gaps import usable_exchanges
from agentloop.importers.tracing.histories import Histories
from agentloop.importers.tracing.nesting import find_work
from agentloop.importers.tracing.pairing import Pairing
from agentloop.importers.tracing.span import AssembledRun, Execution, Span, SpanExchange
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
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import is_final, is_reply


def assemble(spans: list[Span], origin: str, report: Report) -> Iterator[Event]:
    """Yield the events of all the runs in some spans, and report what the spans lack."""
    exchanges, incomplete = usable_exchanges(Pairing(find_work(spans)), spans, report)
    # Go one trace at a time, so that concurrent agents are not mistaken for one another.
    traces: dict[str, list[SpanExchange]] = {}
    for exchange in exchanges:
        traces.setdefault(exchange.span.trace, []).append(exchange)
    assembly = _Assembly(origin)
    events = [event for each in chain(*traces.values()) for event in assembly.add(each)]
    for span in assembly.splits[:1]:
        what = "a request follows a reply that the spans lack, so its run is split in pieces"
        report(Problem(span.line, f"{what}: capture every reply in full", unread=True))
    incomplete.update(span.trace for span in assembly.splits)
    for event in (*events, *assembly.ends()):
        if not _is_misleading(event, assembly.runs[event.run]):
            yield event
        if type(event) is RunStart and (event.name or "") in incomplete:
            yield Note(text=INCOMPLETE, run=event.run, line=event.line)
    if gapped := sum(run.lacks_results for run in assembly.runs):
        report(Problem(None, f"the spans lack the results of some calls in {count(gapped, 'run')}"))


def _is_misleading(event: Event, run: AssembledRun) -> bool:
    """Whether an event would show a fault that is really only data missing from the spans."""
    if event is run.request and not run.last.is_answered:
        return run.last.span.end is not None
    return run.lacks_results and isinstance(event, Request | Revision)


class _LinkedChatApi(OpenAiChat):
    """A chat API in which a request can name the reply it follows, as with server-held history."""

    follows: SpanExchange | None = None

    def continued_from(self, request: Json) -> str | None:
        return str(id(self.follows.reply)) if self.follows else None

    def held_as(self, request: Json, reply: Message) -> str | None:
        return str(id(reply))


class _Assembly:
    """Stitches exchanges into runs, with a stitcher for each tool call that made requests."""

    def __init__(self, origin: str) -> None:
        self.runs: list[AssembledRun] = []
        self.splits: list[Span] = []
        """The requests that opened a run only because the reply before them was not captured."""
        self._origin, self._api, self._histories = origin, _LinkedChatApi(), Histories()
        self._stitchers: dict[Execution | None, tuple[Stitcher, list[AssembledRun]]] = {}
        """By the enclosing execution, if any: a stitcher, and its runs in its own numbering."""

    def add(self, exchange: SpanExchange) -> Iterator[Event]:
        for each in (*self._histories.lost_exchanges(exchange), exchange):
            yield from self._stitch(each)

    def ends(self) -> Iterator[Event]:
        """Yield each run's last results, from tool spans as no request has them, and its end."""
        for stitcher, runs in self._stitchers.values():
            ends = {end.run: end for end in stitcher.ends()}
            for number, run in enumerate(runs):
                if results := self._histories.results_of(run.last, are_last=True):
                    message = make_message("user", results)
                    times = [each.span.end or 0 for each in run.last.executions.values()]
                    message.time = round(max(times), 3) or None
                    message.run, message.index = run.number, run.messages
                    yield message
                error_end = _end_from_error(run.last)
                is_capped = error_end and error_end.outcome == "capped"
                if end := error_end if is_capped else ends.get(number) or error_end:
                    end.run = run.number
                    yield end

    def _stitch(self, exchange: SpanExchange) -> Iterator[Event]:
        if exchange.caller not in self._stitchers:
            self._stitchers[exchange.caller] = Stitcher(RunStart(origin=self._origin)), []
        span, (stitcher, runs) = exchange.span, self._stitchers[exchange.caller]
        placement = self._begin(stitcher, exchange)
        answer = exchange.reply or exchange.failure
        seconds = max(span.end - span.start, 0) if span.start and span.end else None
        stitcher.finish(placement, answer or Failure(error=UNLOGGED), seconds)
        if isinstance(start := next(iter(placement.news), None), RunStart):
            runs.append(self._open_run(start, exchange, runs))
        run = runs[placement.run]
        run.last, run.request = exchange, placement.request
        for event in filter(None, (*placement.news, placement.request, answer)):
            event.run, event.line = run.number, span.line
            event.time = round(time, 3) if (time := event.time or span.start) else None
            run.turns += is_reply(event)
            if isinstance(event, Message):
                run.messages = max(run.messages, event.index + 1)
            yield event
        if exchange.reply:
            exchange.run, exchange.turn = run, run.turns - 1
            self._histories.remember(exchange)

    def _begin(self, stitcher: Stitcher, exchange: SpanExchange) -> Placement:
        earlier, messages = self._histories.request_of(exchange)
        self._api.follows, start = earlier, exchange.span.start
        if earlier is None:
            return stitcher.begin(self._api, exchange.settings | {"messages": messages}, start)
        exchange.settings = earlier.settings | exchange.settings
        results = sum(is_result(block) for message in messages for block in message["content"])
        if earlier.run and results < len(earlier.calls):
            earlier.run.lacks_results = True
        # Spans may overlap, so pass no time: the stitcher then never treats the run as busy.
        placement = stitcher.begin(self._api, exchange.settings | {"messages": messages}, None)
        placement.request.time, placement.request.held_messages = start, 0
        news = [event for event in placement.news if type(event) is not Note]  # about a server
        if RunStart in map(type, news) and earlier.run and not earlier.run.last.is_answered:
            self.splits.append(exchange.span)
        return placement._replace(news=news)

    def _open_run(
        self, start: RunStart, exchange: SpanExchange, siblings: list[AssembledRun]
    ) -> AssembledRun:
        """Register a new run. Its parent is the one that the stitcher found, or else the spans'."""
        asker = exchange.caller and exchange.caller.asked_by
        outer, turn = (asker.run, asker.turn) if asker else (None, None)
        if start.parent:
            outer, turn = siblings[start.parent.run], start.parent.turn
        start.parent = Parent(run=outer.number, turn=turn) if outer else None
        start.name, start.depth = exchange.span.trace or None, outer.depth + 1 if outer else 0
        self.runs.append(AssembledRun(len(self.runs), start.depth, exchange))
        return self.runs[-1]


def _end_from_error(last: SpanExchange) -> End | None:
    """Return a failed or capped end if the enclosing span failed before a final reply."""
    failed = (each.failed_span for each in (last, *last.executions.values()))
    enclosing = next(filter(None, failed), None)
    error = enclosing and error_in(enclosing)
    if not enclosing or not error or (last.reply and is_final(last.reply)):
        return None
    return End(
        time=enclosing.end and round(enclosing.end, 3),
        outcome="capped" if names_a_limit(" ".join(error).strip()) else "failed",
        reason=error[0] or None,
        detail=one_line(error[1], 300) or None,
    )
