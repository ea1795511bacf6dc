"""Finds the spans in a tracing tool's file, however they are wrapped and nested."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from agentloop.importers.files.records import Record
from agentloop.importers.files.turn_heuristics import holds_turns
from agentloop.importers.tracing.span import Span, deduplicate_spans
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
    restore_links: Callable[[list[Span]], list[Span]] = list
    """Restores the parent links that the tool is known to lose among a file's spans."""

    def detect(self, value: Any) -> bool:
        return any(span for span, _, _ in self._walk(value))

    def spans(self, records: Iterable[Record], report: Report) -> list[Span]:
        """Return the spans in the records, deduplicated and sorted by start time."""
        found = (span for record in records for span in self._spans_in(record, report))
        return self.restore_links(deduplicate_spans(found))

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
            for holder in self.holders:
                if holder in value:
                    yield from self._walk(value[holder], holder, span or parent)


def _is_blank(span: Span) -> bool:
    return not span.events and all(value is None for value in span.attributes.values())
