"""Finds a run's rows by their text, by the tools that they call, or by the verdict's findings."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from agentloop.diagnosis.verdict import Finding
from agentloop.present.parts import is_error
from agentloop.trace.escapes import Decoded
from agentloop.trace.events import Message
from agentloop.trace.writer import as_json
from agentloop.tui.model.entry import Entry
from agentloop.tui.model.run import InspectedRun

RowTest = Callable[[Entry], bool]

_SKIPPED_KEYS = {"type", "run", "time", "index", "id", "tool_use_id", "signature", "source"}
"""The keys of an event or a block that a search skips."""


def contains_query(text: str, query: str) -> bool:
    """Return whether the text contains the query, ignoring case, with or without its escapes."""
    return any(query.lower() in each.lower() for each in {text, Decoded(text).text})


def containing(query: str) -> RowTest:
    """Return a test for rows with `query` in their content, producer, tool or stop reason."""
    return lambda entry: any(contains_query(text, query) for text in _searchable_texts(entry))


def calling(tools: Collection[str]) -> RowTest:
    """Return a test for rows that call one of these tools."""
    return lambda entry: any(site.call.name in tools for site in entry.all_calls)


def rows_from(rows: Sequence[int], place: int, step: int, *, wrap: bool = False) -> Iterator[int]:
    """Iterate over the rows after `place`, or before it if `step` < 0. `wrap` gives them all."""
    start = bisect_right(rows, place) if step > 0 else bisect_left(rows, place) - 1
    left = len(rows) if wrap else (len(rows) - start if step > 0 else start + 1)
    return (rows[(start + step * moved) % len(rows)] for moved in range(left))


def findings_by_place(run: InspectedRun) -> dict[int, list[Finding]]:
    """Return the verdict's findings, grouped by the row where each begins."""
    found: dict[int, list[Finding]] = {}
    for finding in run.verdict.findings if run.verdict else ():
        place = run.onset if finding.severity == "error" else run.index.place_of(finding.first)
        if place is not None:
            found.setdefault(place, []).append(finding)
    return found


def _searchable_texts(entry: Entry) -> Iterator[str]:
    event = entry.event
    if not isinstance(event, Message):
        yield from _scalars({k: v for k, v in as_json(event).items() if k not in _SKIPPED_KEYS})
        return
    yield from _scalars([event.producer, event.stop_reason, event.raw_arguments])
    for block in event.content:
        yield from _scalars([value for key, value in block.items() if key not in _SKIPPED_KEYS])
    for result in entry.results:
        if site := entry.site_of(result.id):
            yield site.call.name
        if is_error(result):
            yield "error"


def _scalars(value: Any) -> Iterator[str]:
    """Yield every key and scalar in a JSON value, as text."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            pending += value
        elif value is not None:
            yield str(value)
