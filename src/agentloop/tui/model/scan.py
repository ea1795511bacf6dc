"""Reads the runs of a log or a folder incrementally, so that they can be shown meanwhile."""

import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import islice
from typing import Self

from agentloop.batch import examine_and_link, sweep
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.subagents import RunTree
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import Log, open_log
from agentloop.importers.sources import Source
from agentloop.present import wording
from agentloop.review.verdicts import with_cached_reviews
from agentloop.trace.events import OUR_FORMAT, End, Event, RunStart
from agentloop.trace.index import TraceFile
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count
from agentloop.tui.model.reading import IncrementalReader
from agentloop.tui.model.run import InspectedRun

_EVENTS_IN_FIRST_STEP = 8
_EVENTS_PER_STEP = 100
_LONG_BYTES = 2**20
_POLL_SECONDS = 0.1
_UPDATE_SECONDS = 1.0
_MOST_WARNINGS = 1000


class Scan(IncrementalReader):
    """The base class for reading the runs at a path. Its lists grow as reading goes on."""

    follow = False

    def __init__(self, name: str, sources: list[Source], settings: Settings) -> None:
        super().__init__()
        self.name = name
        self.sources = sources
        self.settings = settings
        self.caught_up = False
        """Whether all that there is so far has been read. A followed trace is never `done`."""
        self._open_files = ExitStack()

    @property
    def update_seconds(self) -> float:
        return super().update_seconds if self.caught_up else _UPDATE_SECONDS

    @property
    def has_enough_to_show(self) -> bool:
        """Whether the first screen would gain nothing by waiting a moment longer."""
        return self.caught_up

    def ranked(self) -> list[tuple[int, Verdict | None]]:
        """Return the runs' numbers and verdicts: runaways first, those still being read last."""
        return sorted(
            enumerate(self.verdicts), key=lambda run: wording.urgency(run[1]) if run[1] else (9, 0)
        )

    def is_live(self, number: int) -> bool:
        """Return whether this run is being followed, and is still going."""
        return False

    def close(self) -> None:
        super().close()
        self._open_files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    @abstractmethod
    def verdicts(self) -> list[Verdict | None]:
        """One for each run found so far; None while it is being read."""

    @property
    @abstractmethod
    def warnings(self) -> list[str]:
        """What could not be read, with the errors first."""

    @property
    @abstractmethod
    def errors(self) -> list[str]:
        """For each log with turns that were not read, its name and why."""

    @property
    @abstractmethod
    def nonfatal_warnings(self) -> list[str]:
        """The warnings that are not errors, each with the name of its log."""

    @property
    @abstractmethod
    def progress(self) -> str | None:
        """A short status such as `reading 40%`, or None if there is nothing to report."""

    @abstractmethod
    def name_of(self, number: int) -> str:
        """Return the label for this run in the list of runs. The run must have a verdict."""

    @abstractmethod
    def open(self, number: int) -> tuple["LogScan", InspectedRun]:
        """Read as far as the start of this run, and return its log's scan and the run."""

    def _read_to_run(self, number: int) -> None:
        self.read(until=lambda: self.caught_up or len(self.verdicts) > number)
        if (runs := len(self.verdicts)) <= number:
            raise AgentloopError(
                f"{self.name} has no run {number}: it holds {count(runs, 'run')}, numbered from 0"
            )


class LogScan(Scan):
    """Reads the runs of one log. A single pass feeds each run's index and its engine."""

    def __init__(self, source: Source, settings: Settings, *, follow: bool = False) -> None:
        super().__init__(source.name, [source], settings)
        self.runs: list[InspectedRun] = []
        self.follow = follow
        self.format = OUR_FORMAT
        self.source = source
        self._log = Log(source.name)
        self._file: TraceFile | None = None
        self._tree = RunTree()
        self._is_long = False
        """Whether the file is so large that reading it will take longer than start-up."""

    @property
    def has_enough_to_show(self) -> bool:
        return self.caught_up or (self._is_long and self.runs[0].latest_verdict is not None)

    @property
    def verdicts(self) -> list[Verdict | None]:
        return [run.verdict for run in self.runs]

    @property
    def warnings(self) -> list[str]:
        problems = sorted(self._log.problems[:_MOST_WARNINGS], key=lambda one: not one.unread)
        return list(map(str, problems))

    @property
    def errors(self) -> list[str]:
        return list(filter(None, [self._log.error]))

    @property
    def nonfatal_warnings(self) -> list[str]:
        return [f"{self.name}: {problem}" for problem in self._log.warnings[:_MOST_WARNINGS]]

    @property
    def progress(self) -> str | None:
        if self.caught_up:
            return "following" if self.follow else None
        return f"reading {self._file.share_read:.0%}" if self._file else "reading"

    def open(self, number: int) -> tuple["LogScan", InspectedRun]:
        self._read_to_run(number)
        return self, self.runs[number]

    def name_of(self, number: int) -> str:
        run = self.runs[number]
        return (run.verdict and wording.run_name(run.verdict)) or run.task or f"run {number}"

    def is_live(self, number: int) -> bool:
        return self.runs[number].live

    @cached_property
    def followed(self) -> "LogScan":
        """A new scan that follows this log. It starts over, as this one took it as complete."""
        return self._open_files.enter_context(LogScan(self.source, self.settings, follow=True))

    def _read(self) -> Generator[None, None, None]:
        yield from self._feed(self._open())
        self.caught_up = True
        while self.follow and self._file:
            yield
            time.sleep(_POLL_SECONDS)
            yield from self._feed(self._log.check.watch_trace(self._file.read_new(growing=True)))

    def _open(self) -> Iterable[Event]:
        path = self.source.path
        # A recorder that has only just started has not written the header that we would look for.
        if not (self.follow and path and path.stat().st_size == 0):
            log = self._open_files.enter_context(open_log(self.source))
            self.format = log.format
            path = log.path
            if path is None:
                if self.follow:
                    raise AgentloopError(
                        f"{self.name}: --follow needs a plain file that agentloop is recording"
                    )
                self._log = log
                return log.events
        self._file = TraceFile(path, self._log.report)
        self._open_files.callback(self._file.close)
        self._is_long = path.stat().st_size > _LONG_BYTES
        return self._log.check.watch_trace(self._file.read_new(growing=self.follow))

    def _feed(self, events: Iterable[Event]) -> Iterator[None]:
        """Add events to their runs, yielding after each batch, and then update the verdicts."""
        # Our own traces were masked when they were written, and what is drawn is masked again.
        masker = None if self.format == OUR_FORMAT else Masker()
        runs, events = self.runs, iter(events)
        while batch := list(islice(events, _EVENTS_PER_STEP if runs else _EVENTS_IN_FIRST_STEP)):
            for event in batch:
                masked = masker.event(event) if masker else event
                self._tree.feed(masked)
                if type(masked) is RunStart:
                    runs.append(InspectedRun(masked, self.settings, self._file))
                    continue
                runs[event.run].add(event, masked)
                if type(event) is End:
                    runs[event.run].judge(self.name, self.format, live=False)
            runs[batch[-1].run].judge_so_far(self.name, self.format)
            yield
        for run in runs:
            run.judge(self.name, self.format, live=self.follow)
        for verdict in self._tree.link([run.verdict for run in runs if run.verdict]):
            runs[verdict.run].verdict = verdict
        if self._log.problems:
            self._withhold_untrusted_verdicts()

    def _withhold_untrusted_verdicts(self) -> None:
        verdicts = [run.verdict for run in self.runs if run.verdict]
        trusted = self._log.trusted((verdict.run, verdict.runaway) for verdict in verdicts)
        for verdict in verdicts:
            if verdict.run not in trusted:
                self.runs[verdict.run].verdict = wording.withheld(verdict)


class FolderScan(Scan):
    """Reads the runs of a folder or an archive. It keeps only verdicts, and rereads to open."""

    def __init__(self, name: str, sources: list[Source], settings: Settings) -> None:
        super().__init__(name, sources, settings)
        self._sources_read = self._skipped = 0
        self._found: list[tuple[Source, Verdict]] = []
        self._warnings: list[str] = []
        self._errors: list[str] = []
        self._opened: LogScan | None = None

    @property
    def verdicts(self) -> list[Verdict | None]:
        return [verdict for _, verdict in self._found]

    @property
    def warnings(self) -> list[str]:
        return self._errors + self._warnings

    @property
    def errors(self) -> list[str]:
        return self._errors[:]

    @property
    def nonfatal_warnings(self) -> list[str]:
        return self._warnings[:]

    @property
    def progress(self) -> str | None:
        if not self.done:
            return f"reading {self._sources_read:,} of {len(self.sources):,}"
        return f"{count(self._skipped, 'other file')} skipped" if self._skipped else None

    def name_of(self, number: int) -> str:
        return wording.place(self._found[number][1]).removeprefix(self.name).lstrip("/!")

    def open(self, number: int) -> tuple[LogScan, InspectedRun]:
        self._read_to_run(number)
        source, verdict = self._found[number]
        if self._opened is None or self._opened.source is not source:
            self._open_files.close()
            self._opened = self._open_files.enter_context(LogScan(source, self.settings))
        return self._opened.open(verdict.run)

    def _read(self) -> Generator[None, None, None]:
        examine = partial(examine_and_link, with_cached_reviews)
        results = sweep(self.sources, self.settings, jobs=1, examine=examine)
        for source, result in zip(self.sources, results, strict=True):
            self._found += [(source, verdict) for verdict in result.verdicts]
            self._warnings += result.warnings
            self._errors += filter(None, [result.error])
            self._skipped += result.skipped
            self._sources_read += 1
            yield
        self.caught_up = True
