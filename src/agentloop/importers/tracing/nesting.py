"""Finds the model requests and tool executions in a span tree, without duplicates, by agent.

Frameworks, clients and their instrumentations each open a span for the same request or call.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from agentloop.importers.tracing.conventions import Kind, error_in, kind_of
from agentloop.importers.tracing.model_spans import Exchange, exchange_of
from agentloop.importers.tracing.span import CLOCK_ERROR, Span
from agentloop.importers.tracing.tool_spans import Execution, execution_of, name_of
from agentloop.trace.blocks import is_call, prose_in
from agentloop.trace.jsontext import dumps

Work = Exchange | Execution


class _Ancestors(NamedTuple):
    """The tool, agent and model spans that enclose a span."""

    tool: Execution | None = None
    agent: Span | None = None
    """Set only if it is itself inside `tool`. Likewise, `model` is inside both."""
    model: Exchange | None = None
    failed: Span | None = None
    """The outermost span within `tool`, if it failed."""
    is_top: bool = True


class Tree:
    def __init__(self, spans: list[Span]) -> None:
        for span in spans:  # some conventions give a span its messages in one event
            for name, fields in span.events:
                if name.startswith(("gen_ai.client.", "gen_ai.content.")):
                    span.attributes = fields | span.attributes
        self._kinds: dict[Span, Kind | None] = {span: kind_of(span) for span in spans}
        self._sizes = Counter(span.trace for span in spans)
        self._work: dict[Span, Work] = {
            span: exchange_of(span) for span in spans if self._kinds[span] == "model"
        }
        self._agent_exchanges = self._exchanges_from_agent_spans(spans)
        self._work |= self._agent_exchanges
        exchanges = [work for work in self._work.values() if isinstance(work, Exchange)]
        self._asked_for = {(e.span.trace, call.get("name")) for e in exchanges for call in e.calls}
        self._nested: dict[Exchange, list[Exchange]] = {}
        self.failed: dict[Span, Span] = {}
        """The failed span that encloses a whole run, by each model or tool span in that run."""
        self._walk(spans)
        for outer in reversed(self._nested):
            self._collapse_nested(outer)
        self.work = list(_deduplicate(self._work[span] for span in spans if span in self._work))
        """The exchanges and the executions, in order of their start times."""

    def _exchanges_from_agent_spans(self, spans: list[Span]) -> dict[Span, Exchange]:
        """Return exchanges read from agent spans, for the traces that have no model span."""
        # Where each request is a trace of its own, an agent's span may only repeat them.
        alone = [w for w in self._work.values() if isinstance(w, Exchange) and not w.span.parent]
        called = {name for exchange in alone for name in _tools_called(exchange)}
        with_models = {span.trace for span in self._work}
        with_tools = {span.trace for span in spans if self._kinds[span] == "tool"}
        found = {}
        for span in spans:
            kind = self._kinds[span]
            is_agent = kind == "agent" or (kind != "tool" and not span.parent)
            if is_agent and span.trace not in with_models:
                exchange = exchange_of(span)
                names = _tools_called(exchange)
                if alone and (not names or names & called):
                    continue
                if names or (span.trace in with_tools and not _is_blank(exchange)):
                    exchange.failure, found[span] = None, exchange
        return found

    def _walk(self, spans: list[Span]) -> None:
        known = {(span.trace, span.id) for span in spans}
        children: dict[tuple[str, str], list[Span]] = {}
        for span in spans:
            children.setdefault((span.trace, span.parent), []).append(span)
        roots = [
            span for span in spans if not span.parent or (span.trace, span.parent) not in known
        ]
        seen: set[Span] = set()
        for root in (*roots, *spans):  # parents that form a circle leave some without a root
            waiting = [(root, _Ancestors())]
            while waiting:
                span, above = waiting.pop()
                if span not in seen:
                    seen.add(span)
                    below = self._visit(span, above)
                    inner = children.get((span.trace, span.id), []) if span.id else []
                    waiting += ((child, below) for child in reversed(inner))

    def _visit(self, span: Span, above: _Ancestors) -> _Ancestors:
        kind = self._kinds[span]
        # Some tools are plain spans, known only by the name that the model called.
        if kind is None and (span.trace, name_of(span)) in self._asked_for:
            kind = "tool" if execution_of(span).result else None
        if kind == "tool":
            return self._visit_tool(span, above)
        exchange = self._work.get(span)
        if above.is_top and error_in(span) and (not exchange or span in self._agent_exchanges):
            above = above._replace(failed=span)
        if span in self._agent_exchanges:
            above = above._replace(agent=span)
        elif kind == "agent":
            above = above._replace(agent=span, model=None)
        if isinstance(exchange, Exchange):
            self._set_scope(exchange, above)
            if above.model:
                self._nested.setdefault(above.model, []).append(exchange)
            above = above._replace(model=exchange)
        return above._replace(is_top=False)

    def _visit_tool(self, span: Span, above: _Ancestors) -> _Ancestors:
        execution, outer = execution_of(span), above.tool
        if outer and execution.name == outer.name and not above.agent:
            _merge_execution(outer, execution)
            return above
        self._work[span] = execution
        self._set_scope(execution, above)
        return _Ancestors(execution)

    def _set_scope(self, work: Work, above: _Ancestors) -> None:
        span, work.caller = work.span, above.tool
        enclosing = above.agent or (above.tool and above.tool.span)
        # With no span around them, a loop's requests and calls are each a trace.
        is_alone = not (span.parent or enclosing or (span.trace and self._sizes[span.trace] > 1))
        work.scope = () if is_alone else (span.trace, enclosing.id if enclosing else "")
        if above.failed:
            self.failed[span] = above.failed

    def _collapse_nested(self, outer: Exchange) -> None:
        """Replace a model span with those nested in it, unless only the outer one has a reply.

        The nested spans are the same request, its retries or its steps.
        """
        inner = [each for child in self._nested[outer] for each in self._surviving_exchanges(child)]
        answered = [each for each in inner if not each.failure]
        if len(answered) == 1:
            _merge_exchange(answered[0], outer)
        if answered and outer.reply and not any(each.reply for each in answered):
            for each in inner:
                del self._work[each.span]
        else:
            del self._work[outer.span]
            self._nested[outer] = inner

    def _surviving_exchanges(self, exchange: Exchange) -> list[Exchange]:
        return [exchange] if exchange.span in self._work else self._nested[exchange]


def _tools_called(exchange: Exchange) -> set[str]:
    history = [*exchange.messages, *filter(None, [exchange.reply])]
    return {str(block.get("name")) for each in history for block in each.content if is_call(block)}


def _merge_exchange(kept: Exchange, other: Exchange) -> None:
    if (other.is_whole, bool(other.messages)) > (kept.is_whole, bool(kept.messages)):
        kept.messages, kept.is_whole = other.messages, other.is_whole
    if other.reply and (not kept.reply or (other.calls and not kept.calls)):
        kept.reply = other.reply
    kept.reply_id = kept.reply_id or other.reply_id
    kept.settings = other.settings | kept.settings


def _merge_execution(kept: Execution, other: Execution) -> None:
    kept.call_id, kept.result = kept.call_id or other.call_id, kept.result or other.result
    kept.arguments = other.arguments if kept.arguments is None else kept.arguments


def _is_blank(work: Work) -> bool:
    return isinstance(work, Exchange) and not (work.reply or work.messages)


def _deduplicate(work: Iterator[Work]) -> Iterator[Work]:
    """Merge the overlapping spans that two unconnected instrumentations log for the same work."""
    latest: dict[Hashable, Work] = {}
    last: Work | None = None
    for each in work:
        keys = list(_match_keys(each))
        alike = [latest[key] for key in keys if key in latest]
        if isinstance(each, Exchange) and last and _is_blank(last) != _is_blank(each):
            alike.append(last)
        first = next((other for other in alike if _are_duplicates(other.span, each.span)), None)
        latest |= dict.fromkeys(keys, first or each)
        last = (first or each) if isinstance(each, Exchange) else last
        if first is None:
            yield each
        elif isinstance(first, Exchange) and isinstance(each, Exchange):
            _merge_exchange(first, each)
        elif isinstance(first, Execution) and isinstance(each, Execution):
            _merge_execution(first, each)


def _match_keys(work: Work) -> Iterator[Hashable]:
    if isinstance(work, Execution):
        yield from [("ran", work.name, work.call_id)] if work.call_id else []
        yield "given", work.name, dumps(work.arguments, sort_keys=True)
    else:
        yield from [("reply", work.reply_id)] if work.reply_id else []
        content = work.reply and (
            tuple(c["id"] for c in work.calls) or prose_in(work.reply.content)
        )
        yield from [("said", content)] if content else []


def _are_duplicates(one: Span, other: Span) -> bool:
    """Whether two spans overlap and differ in name. Equal names mean concurrent requests."""
    is_during = bool(one.end and other.start and other.start < one.end - CLOCK_ERROR)
    are_separate_traces = one.trace != other.trace and bool(one.parent and other.parent)
    return is_during and not are_separate_traces and one.name != other.name
