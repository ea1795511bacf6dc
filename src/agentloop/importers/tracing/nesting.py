"""Finds the model requests and tool executions in a span tree, without duplicates, by agent.

Frameworks, clients and their instrumentations each open a span for the same request or call.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from agentloop.importers.tracing.conventions import error_in, kind_of
from agentloop.importers.tracing.model_spans import exchange_of
from agentloop.importers.tracing.span import Execution, Span, SpanExchange, Work, calls_among
from agentloop.importers.tracing.tool_spans import execution_of, name_of
from agentloop.trace.blocks import prose_in
from agentloop.trace.jsontext import dumps


class _Ancestors(NamedTuple):
    """The tool, agent and model spans that enclose a span."""

    tool: Execution | None = None
    agent: Span | None = None
    """Set only if it is itself inside `tool`. Likewise, `model` is inside both."""
    model: SpanExchange | None = None
    outermost: Span | None = None
    """The outermost span within `tool`."""


def find_work(spans: list[Span]) -> list[Work]:
    """Return the exchanges and the executions in some spans, in the order of the spans."""
    for span in spans:  # some conventions give a span its messages in one event
        for name, fields in span.events:
            if name.startswith(("gen_ai.client.", "gen_ai.content.")):
                span.attributes = fields | span.attributes
    work = _Tree(spans).work
    return list(_deduplicate(work[span] for span in spans if span in work))


class _Tree:
    """Visits each span after its parent, to find its agent and to merge nested duplicates."""

    def __init__(self, spans: list[Span]) -> None:
        self._kinds = {span: kind_of(span) for span in spans}
        self._sizes = Counter(span.trace for span in spans)
        self._exchanges = {s: exchange_of(s) for s in spans if self._kinds[s] == "model"}
        self._exchanges |= self._exchanges_from_agent_spans()
        self._called = {
            (span.trace, call.get("name"))
            for span, exchange in self._exchanges.items()
            for call in exchange.calls
        }
        self._nested: dict[SpanExchange, list[SpanExchange]] = {}
        self.work: dict[Span, Work] = {**self._exchanges}
        self._visit_all(spans)
        for outer in reversed(self._nested):
            self._collapse_nested(outer)

    def _exchanges_from_agent_spans(self) -> Iterator[tuple[Span, SpanExchange]]:
        """Read exchanges from the agents' own spans, in the traces that have no model span."""
        # Where each request is a trace of its own, an agent's span may only repeat them.
        alone = [exchange for span, exchange in self._exchanges.items() if not span.parent]
        called = {name for exchange in alone for name in _tools_called(exchange)}
        with_models = {span.trace for span in self._exchanges}
        with_tools = {span.trace for span, kind in self._kinds.items() if kind == "tool"}
        for span, kind in self._kinds.items():
            is_agent = kind == "agent" or (kind != "tool" and not span.parent)
            if is_agent and span.trace not in with_models:
                exchange = exchange_of(span)
                names, exchange.failure = _tools_called(exchange), None
                is_repeat = alone and (not names or names & called)
                if not is_repeat and (
                    names or (span.trace in with_tools and not _is_blank(exchange))
                ):
                    yield span, exchange

    def _visit_all(self, spans: list[Span]) -> None:
        by_id = {(span.trace, span.id): span for span in reversed(spans) if span.id}
        below: dict[Span | None, _Ancestors] = {None: _Ancestors()}
        for span in spans:
            path: dict[Span, None] = {}
            step: Span | None = span
            while step and step not in below and step not in path:  # parents may form a circle
                path[step] = None
                step = by_id.get((step.trace, step.parent))
            above = below.get(step, below[None])
            for each in reversed(path):
                above = below[each] = self._visit(each, above)

    def _visit(self, span: Span, above: _Ancestors) -> _Ancestors:
        """Record a span's work, and return the ancestors of the spans within it."""
        kind, exchange = self._kinds[span], self._exchanges.get(span)
        # Some tools are plain spans, known only by the name that the model called.
        is_called = kind is None and (span.trace, name_of(span)) in self._called
        if kind == "tool" or (is_called and execution_of(span).result):
            execution = execution_of(span)
            if above.tool and execution.name == above.tool.name and not above.agent:
                _merge(above.tool, execution)
                return above
            self._place(execution, above)
            return _Ancestors(tool=execution)
        above = above._replace(outermost=above.outermost or span)
        if not exchange:
            return above._replace(agent=span, model=None) if kind == "agent" else above
        if kind != "model":  # the exchange is an agent's own account of its run
            above = above._replace(agent=span)
        self._place(exchange, above)
        if above.model:
            self._nested.setdefault(above.model, []).append(exchange)
        return above._replace(model=exchange)

    def _place(self, work: Work, above: _Ancestors) -> None:
        span, outermost = work.span, above.outermost
        self.work[span], work.caller = work, above.tool
        enclosing = above.agent or (above.tool and above.tool.span)
        # With no span around them, a loop's requests and calls are each a trace.
        is_alone = not (span.parent or enclosing or (span.trace and self._sizes[span.trace] > 1))
        work.scope = () if is_alone else (span.trace, enclosing.id if enclosing else "")
        if outermost and self._kinds[outermost] != "model" and error_in(outermost):
            work.failed_span = outermost

    def _collapse_nested(self, outer: SpanExchange) -> None:
        """Replace a model span with those nested in it, unless only the outer one has a reply.

        The nested spans are the same request, its retries or its steps.
        """
        inner: list[SpanExchange] = []
        for child in self._nested[outer]:
            inner += [child] if child.span in self.work else self._nested[child]
        answered = [each for each in inner if not each.failure]
        if len(answered) == 1:
            _merge(answered[0], outer)
        keeps_outer = answered and outer.reply and not any(each.reply for each in answered)
        for each in inner if keeps_outer else [outer]:
            del self.work[each.span]
        self._nested[outer] = inner


def _tools_called(exchange: SpanExchange) -> set[str]:
    return {str(call.get("name")) for call in (*calls_among(exchange.messages), *exchange.calls)}


def _is_blank(work: Work) -> bool:
    return isinstance(work, SpanExchange) and not (work.reply or work.messages)


def _merge(kept: Work, other: Work) -> None:
    """Fill in what `kept` lacks from another span of the same request or execution."""
    if isinstance(kept, Execution) and isinstance(other, Execution):
        kept.call_id, kept.result = kept.call_id or other.call_id, kept.result or other.result
        kept.arguments = other.arguments if kept.arguments is None else kept.arguments
    elif isinstance(kept, SpanExchange) and isinstance(other, SpanExchange):
        if (other.is_whole, bool(other.messages)) > (kept.is_whole, bool(kept.messages)):
            kept.messages, kept.is_whole = other.messages, other.is_whole
        if other.reply and (not kept.reply or (other.calls and not kept.calls)):
            kept.reply = other.reply
        kept.reply_id = kept.reply_id or other.reply_id
        kept.settings = other.settings | kept.settings


def _deduplicate(work: Iterator[Work]) -> Iterator[Work]:
    """Merge the overlapping spans that two unconnected instrumentations log for the same work."""
    latest: dict[Hashable, Work] = {}
    last: Work | None = None
    for each in work:
        keys = _match_keys(each)
        alike = [latest[key] for key in keys if key in latest]
        if isinstance(each, SpanExchange) and last and _is_blank(last) != _is_blank(each):
            alike.append(last)
        first = next((other for other in alike if _are_duplicates(other.span, each.span)), each)
        latest |= dict.fromkeys(keys, first)
        last = first if isinstance(each, SpanExchange) else last
        if first is each:
            yield each
        else:
            _merge(first, each)


def _match_keys(work: Work) -> list[Hashable]:
    """Return the ids and the content that another span of the same work would share."""
    if isinstance(work, Execution):
        given = dumps(work.arguments, sort_keys=True)
        return [(work.name, each) for each in (work.call_id, given) if each]
    call_ids = tuple(call["id"] for call in work.calls)
    said = work.reply and (call_ids or prose_in(work.reply.content))
    return [(None, each) for each in (work.reply_id, said) if each]


def _are_duplicates(one: Span, other: Span) -> bool:
    """Whether two spans overlap and differ in name. Equal names mean concurrent requests."""
    are_separate_traces = one.trace != other.trace and bool(one.parent and other.parent)
    return other.starts_during(one) and not are_separate_traces and one.name != other.name
