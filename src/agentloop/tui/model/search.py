"""Finding rows: by their text, by the tools that they call, and by the verdict's findings."""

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

Test = Callable[[Entry], bool]

_BOOKKEEPING = {"type", "run", "time", "index", "id", "tool_use_id", "signature", "source"}
"""The keys of an event or a block that nobody means to search."""


def holds(text: str, query: str) -> bool:
    """Return whether the query is in the text, in any case and whatever escapes spell it."""
    return any(query.lower() in each.lower() for each in {text, Decoded(text).text})


def containing(query: str) -> Test:
    """Rows whose content, producer, tool or stop reason has `query`."""
    return lambda entry: any(holds(text, query) for text in _texts(entry))


def calling(tools: Collection[str]) -> Test:
    return lambda entry: any(site.call.name in tools for site in entry.all_calls)


def onward(rows: Sequence[int], place: int, step: int, *, wrap: bool = False) -> Iterator[int]:
    """The rows after `place`, or before it for a negative step; with `wrap`, all of them."""
    start = bisect_right(rows, place) if step > 0 else bisect_left(rows, place) - 1
    left = len(rows) if wrap else (len(rows) - start if step > 0 else start + 1)
    return (rows[(start + step * moved) % len(rows)] for moved in range(left))


def findings_by_place(run: InspectedRun) -> dict[int, list[Finding]]:
    """The verdict's findings, each under the row where it begins."""
    found: dict[int, list[Finding]] = {}
    for finding in run.verdict.findings if run.verdict else ():
        place = run.onset if finding.severity == "error" else run.index.place_of(finding.first)
        if place is not None:
            found.setdefault(place, []).append(finding)
    return found


def _texts(entry: Entry) -> Iterator[str]:
    event = entry.event
    if not isinstance(event, Message):
        yield from _values({k: v for k, v in as_json(event).items() if k not in _BOOKKEEPING})
        return
    yield from _values([event.producer, event.stop_reason, event.raw_arguments])
    for block in event.content:
        yield from _values([value for key, value in block.items() if key not in _BOOKKEEPING])
    for result in entry.results:
        if site := entry.site_of(result.id):
            yield site.call.name
        if is_error(result):
            yield "error"


def _values(value: Any) -> Iterator[str]:
    """Every key and scalar in some JSON."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            pending += value
        elif value is not None:
            yield str(value)
