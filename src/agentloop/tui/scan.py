"""Reads the runs of a log or a folder step by step, so that they can be shown meanwhile."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from threading import Lock
from typing import Self

from agentloop.batch import LogResult, examine_and_link, sweep
from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.per_run import PerRun
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.subagents import RunTree
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import Log, open_log
from agentloop.importers.sources import Source
from agentloop.present import wording
from agentloop.review.verdicts import verdict_with_cached_review, with_cached_reviews
from agentloop.trace.events import OUR_FORMAT, Event, Note, RunStart
from agentloop.trace.index import TraceFile
from agentloop.trace.secrets import Masker
from agentloop.trace.text import count
from agentloop.tui.run import InspectedRun

_EVENTS_PER_STEP = 25
_EVENTS_PER_PROVISIONAL = 5000
_LONG_BYTES = 2**20
_POLL_SECONDS = 0.1
_MOST_WARNINGS = 1000
_NOTHING_NEW = Note(run=-1, text="")
"""Stands among the events of a followed trace wherever reading has caught up. It has no run."""


class IncrementalReader(ABC):
    """A reader that one thread advances step by step while others use its partial results."""

    def __init__(self) -> None:
        self.done = False
        self.update_seconds = 0.2
        """How often the screen is updated while this is reading."""
        self._steps = self._read()
        self._step_lock = Lock()

    def read(self, until: Callable[[], object] = lambda: False) -> None:
        """Read until `until()` is true or there is nothing left."""
        while not self.done and not until():
            with self._step_lock:
                if next(self._steps, True):
                    self.done = True
        if self.done:
            with self._step_lock:
                self._steps.close()

    def cancel(self) -> None:
        """Stop reading after the current step. Unlike `close`, this does not wait."""
        self.done = True

    def close(self) -> None:
        self.cancel()  # or a thread that follows a trace would almost never release the lock
        with self._step_lock:
            self._steps.close()

    @abstractmethod
    def _read(self) -> Generator[None, None, None]:
        """Do the reading, and yield wherever it may pause."""


class Scan(IncrementalReader):
    """The base class for reading the runs at a path. Its lists grow as reading goes on."""

    follow = False

    def __init__(self, name: str, sources: list[Source], settings: Settings) -> None:
        super().__init__()
        self.name, self.sources, self.settings = name, sources, settings
        self.verdicts: list[Verdict | None] = []
        """One for each run found so far; None while it is being read."""
        self.caught_up = False
        """Whether all that there is so far has been read. A followed trace is never `done`."""
        self.update_seconds = 1.0
        self._open_files = ExitStack()

    @abstractmethod
    def errors(self) -> list[str]:
        """Return, for each log with turns that were not read, its name and why."""

    @abstractmethod
    def warnings(self) -> list[str]:
        """Return anything else that was left out, each with the name of its log."""

    def problems(self) -> list[str]:
        """Return the errors and then the warnings, as the screen shows them."""
        return self.errors() + self.warnings()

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
    """Reads the runs of one log. A single pass feeds each run's engine and its index."""

    def __init__(self, source: Source, settings: Settings, *, follow: bool = False) -> None:
        super().__init__(source.name, [source], settings)
        self.runs: list[InspectedRun] = []
        self.follow = follow
        self._log = Log(source.name)
        self._file: TraceFile | None = None
        self._masker: Masker | None = None
        self._tree = RunTree()
        self._engines: dict[int, Engine] = {}
        """Those of the runs that have not ended."""
        self._is_long = False
        """Whether the file is so large that reading it will take longer than start-up."""

    @property
    def has_enough_to_show(self) -> bool:
        return self.caught_up or (self._is_long and self.runs[0].latest_verdict is not None)

    def errors(self) -> list[str]:
        return list(filter(None, [self._log.error]))

    def warnings(self) -> list[str]:
        return [f"{self.name}: {problem}" for problem in self._log.warnings[:_MOST_WARNINGS]]

    def problems(self) -> list[str]:
        problems = sorted(self._log.problems[:_MOST_WARNINGS], key=lambda one: not one.unread)
        return list(map(str, problems))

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
        scan = LogScan(self.sources[0], self.settings, follow=True)
        return self._open_files.enter_context(scan)

    def _read(self) -> Generator[None, None, None]:
        events = self._open()
        engines = PerRun(self._start_run, self._conclude, contiguous=self._log.contiguous)
        changed: set[int] = set()
        for number, event in enumerate(engines.watching(events), start=1):
            if event is _NOTHING_NEW:
                self._catch_up(changed)
                changed.clear()
                yield
                continue
            masked = self._masker.event(event) if self._masker else event
            self._tree.feed(masked)
            if type(event) is not RunStart:
                self.runs[event.run].add(masked)
            changed.add(event.run)
            if number % _EVENTS_PER_STEP == 0:
                self._judge_so_far(event.run)
                yield
        self._catch_up(changed)

    def _open(self) -> Iterator[Event]:
        (source,) = self.sources
        path = source.path
        # A recorder that has only just started has not written the header that we would look for.
        if not (self.follow and path and path.stat().st_size == 0):
            log = self._open_files.enter_context(open_log(source))
            if (path := log.path) is None:
                if self.follow:
                    raise AgentloopError(
                        f"{self.name}: --follow needs a plain file that agentloop is recording"
                    )
                # Our own traces were masked when they were written. What is drawn is masked again.
                self._log, self._masker = log, None if log.format == OUR_FORMAT else Masker()
                return log.events
        self._file = TraceFile(path, self._log.report)
        self._open_files.callback(self._file.close)
        self._is_long = path.stat().st_size > _LONG_BYTES
        return self._events_in(self._file)

    def _events_in(self, file: TraceFile) -> Iterator[Event]:
        while True:
            yield from self._log.check.watch_trace(file.read_new(growing=self.follow))
            if not self.follow:
                return
            yield _NOTHING_NEW
            time.sleep(_POLL_SECONDS)

    def _start_run(self, start: RunStart) -> Engine:
        run = InspectedRun(self._masker.event(start) if self._masker else start, self._file)
        self.runs.append(run)
        self.verdicts.append(None)
        self._engines[start.run] = Engine(start, self.settings, run.marks.add)
        return self._engines[start.run]

    def _conclude(self, engine: Engine) -> None:
        verdict = verdict_with_cached_review(engine, self.name, self._log.format, self.settings)
        del self._engines[verdict.run]
        self.runs[verdict.run].live = False
        self._publish(verdict)

    def _judge_so_far(self, number: int) -> None:
        """Update a run's provisional verdict when due: soon after the start, then at intervals."""
        run, engine = self.runs[number], self._engines.get(number)
        if engine and not run.verdict and (events := len(run.index)) >= run.provisional_due:
            run.provisional = engine.verdict(self.name, self._log.format)
            run.provisional_due = events + min(events, _EVENTS_PER_PROVISIONAL)

    def _catch_up(self, changed: set[int]) -> None:
        """Judge the changed runs that are live, link sub-agents, and withhold unsafe verdicts."""
        log = self._log
        for number in changed & self._engines.keys():
            self.runs[number].live = True
            self._publish(self._engines[number].verdict(self.name, log.format))
        verdicts = self._tree.link([verdict for verdict in self.verdicts if verdict])
        trusted = log.trusted((verdict.run, verdict.runaway) for verdict in verdicts)
        for verdict in verdicts:
            is_trusted = verdict.run in trusted or not log.problems
            self._publish(verdict if is_trusted else wording.withheld(verdict))
        self.caught_up, self.update_seconds = True, 2 * _POLL_SECONDS

    def _publish(self, verdict: Verdict) -> None:
        self.verdicts[verdict.run] = self.runs[verdict.run].verdict = verdict


class FolderScan(Scan):
    """Reads the runs of a folder or an archive. It keeps only verdicts, and rereads to open."""

    def __init__(self, name: str, sources: list[Source], settings: Settings) -> None:
        super().__init__(name, sources, settings)
        self._results: list[LogResult] = []
        """One for each source that has been read."""
        self._found: list[tuple[Source, Verdict]] = []
        self._opened: LogScan | None = None

    def errors(self) -> list[str]:
        return [result.error for result in self._results if result.error]

    def warnings(self) -> list[str]:
        return [warning for result in self._results for warning in result.warnings]

    @property
    def progress(self) -> str | None:
        if not self.done:
            return f"reading {len(self._results):,} of {len(self.sources):,}"
        skipped = sum(result.skipped for result in self._results)
        return f"{count(skipped, 'other file')} skipped" if skipped else None

    def name_of(self, number: int) -> str:
        return wording.place(self._found[number][1]).removeprefix(self.name).lstrip("/!")

    def open(self, number: int) -> tuple[LogScan, InspectedRun]:
        self._read_to_run(number)
        source, verdict = self._found[number]
        if self._opened is None or self._opened.sources[0] is not source:
            self._open_files.close()
            self._opened = self._open_files.enter_context(LogScan(source, self.settings))
        return self._opened.open(verdict.run)

    def _read(self) -> Generator[None, None, None]:
        examine = partial(examine_and_link, with_cached_reviews)
        results = sweep(self.sources, self.settings, jobs=1, examine=examine)
        for source, result in zip(self.sources, results, strict=True):
            self._found += [(source, verdict) for verdict in result.verdicts]
            self.verdicts += result.verdicts
            self._results.append(result)
            yield
        self.caught_up = True
