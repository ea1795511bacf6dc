"""Numbering the runs of several logs consecutively, as if they came from one log.

This is kept out of `reader/`, so that opening a trace loads no importer.
"""

from collections.abc import Iterable, Iterator

from agentloop.trace.events import Event, RunStart


class RunNumbering:
    """Offsets each log's run numbers, which start at 0, by the count of all earlier runs."""

    def __init__(self) -> None:
        self._runs = 0

    def next_log(self, events: Iterable[Event]) -> Iterator[Event]:
        first = self._runs
        for event in events:
            event.run += first
            if type(event) is RunStart:
                self._runs += 1
                if event.parent and event.parent.trace is None:
                    event.parent.run += first
            yield event
