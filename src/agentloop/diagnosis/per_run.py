"""Feeds each run of a log to an engine of its own, in one pass over the log's events."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.verdict import Verdict
from agentloop.trace.events import End, Event, RunStart

T = TypeVar("T")


class _RunReader(Protocol):
    def feed(self, event: Event) -> None: ...
    def finish(self) -> None: ...


Reader = TypeVar("Reader", bound=_RunReader)


class PerRun(Generic[Reader, T]):
    """Feeds each run of a log to its own reader, such as an engine, and collects their results.

    `start` makes a run's reader. When the run ends, `conclude` turns the reader into a result.
    With `contiguous`, a run is over when the next one starts, even if it has no `End`.
    """

    def __init__(
        self,
        start: Callable[[RunStart], Reader],
        conclude: Callable[[Reader], T],
        *,
        contiguous: bool = False,
    ) -> None:
        self._start, self._conclude, self._contiguous = start, conclude, contiguous
        self._readers: dict[int, Reader] = {}
        self.concluded: dict[int, T] = {}
        """The results by run number. They are all there once the events have been consumed."""

    def watching(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield the events, and feed each to its reader on the way."""
        readers = self._readers
        for event in events:
            if reader := readers.get(event.run):
                reader.feed(event)
                if type(event) is End:
                    self._finish([event.run])
            elif type(event) is RunStart:
                self._finish(readers if self._contiguous else ())
                readers[event.run] = self._start(event)
            yield event
        self._finish(readers)

    def read(self, events: Iterable[Event]) -> list[T]:
        """Consume the events, and return each run's result, in the order of the runs."""
        deque(self.watching(events), maxlen=0)
        return [self.concluded[run] for run in sorted(self.concluded)]

    def _finish(self, runs: Iterable[int]) -> None:
        for run in list(runs):
            reader = self._readers.pop(run)
            reader.finish()
            self.concluded[run] = self._conclude(reader)


class Engines(PerRun[Engine, T]):
    """Keeps an engine for each run of a log."""

    def __init__(
        self, settings: Settings, conclude: Callable[[Engine], T], *, contiguous: bool = False
    ) -> None:
        super().__init__(lambda start: Engine(start, settings), conclude, contiguous=contiguous)


def diagnose_events(
    events: Iterable[Event], source: str, format: str, settings: Settings
) -> list[Verdict]:
    """Return a verdict for each run of a log."""
    return Engines(settings, lambda engine: engine.verdict(source, format)).read(events)
