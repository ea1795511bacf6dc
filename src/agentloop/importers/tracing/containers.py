"""Finds the spans in a tracing tool's file, however they are wrapped, nested or repeated."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from agentloop.importers.files.records import Record
from agentloop.importers.files.turn_heuristics import holds_turns
from agentloop.importers.reader.format import Format
from agentloop.importers.tracing.span import Span
from agentloop.trace.events import Event
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import count

_SPAN_LIST_KEYS = ("spans", "child_spans", "observations", "runs", "child_runs")
"""Keys that hold only spans. Under other keys, a trace or a score may repeat a span's content."""


class Container(NamedTuple):
    """How one tool saves its spans."""

    span_of: Callable[[Json, Span | None], Span | None]
    """Converts an object to a span, given its enclosing span. Returns None if it is not one."""
    holders: tuple[str, ...]
    """The keys under which more spans may be nested."""

    def format(
        self, name: str, title: str, events_of: Callable[[list[Span], str, Report], Iterator[Event]]
    ) -> Format:
        """Define the format. `events_of` is given all the spans, by start time, and `name`."""

        def read(records: Iterable[Record], report: Report) -> Iterator[Event]:
            spans = [span for record in records for span in self._spans_in(record, report)]
            return events_of(_sorted_by_start(_merge_repeats(spans)), name, report)

        return Format(name, title, lambda value: any(s for s, _, _ in self._walk(value)), read)

    def _spans_in(self, record: Record, report: Report) -> list[Span]:
        spans, damaged = [], 0
        for span, fields, key in self._walk(record.value):
            if span:
                span.line = record.line
                spans.append(span)
            if key in _SPAN_LIST_KEYS and (span is None or _is_blank(span)):
                damaged += holds_turns([fields[at] for at in fields if at not in self.holders])
        if not spans:
            report(record.skipped())
        elif damaged:
            what = f"{count(damaged, 'damaged span')} with replies or calls"
            report(Problem(record.line, f"left out: {what}: export them again", unread=True))
        return spans

    def _walk(
        self, value: Any, key: str = "", parent: Span | None = None
    ) -> Iterator[tuple[Span | None, Json, str]]:
        """Yield the span or None, the fields and the parent key of each nested object."""
        if isinstance(value, list):
            for item in value:
                yield from self._walk(item, key, parent)
        elif isinstance(value, dict):
            yield (span := self.span_of(value, parent)), value, key
            for holder in filter(value.get, self.holders):
                yield from self._walk(value[holder], holder, span or parent)


def _is_blank(span: Span) -> bool:
    return not span.events and all(value is None for value in span.attributes.values())


def _merge_repeats(spans: list[Span]) -> Iterable[Span]:
    """Merge the spans that were sent twice or in parts."""
    kept: dict[tuple[object, ...], Span] = {}
    for number, span in enumerate(spans):
        first = kept.setdefault((span.trace, span.id or number), span)
        # Separate spans share an id where a program seeds `random`.
        if _ends_before(first, span) or _ends_before(span, first):
            first = kept.setdefault((span.trace, span.id, span.start), span)
        if first is not span:
            first.attributes |= span.attributes
            first.events = span.events if span.name and first.name else first.events + span.events
            for name in ("parent", "name", "start", "end", "dropped"):
                setattr(first, name, getattr(span, name) or getattr(first, name))
            first.error = first.error if span.error is None else span.error
    return kept.values()


def _ends_before(one: Span, other: Span) -> bool:
    if not (one.start and one.end and other.start):
        return False
    return one.start != other.start and one.end <= other.start


def _sorted_by_start(spans: Iterable[Span]) -> list[Span]:
    latest, starts = 0.0, {}
    for span in spans:  # one without a time stays where the file has it
        latest = starts[span] = span.start or latest
    return sorted(starts, key=lambda span: (starts[span], span.end or starts[span]))
