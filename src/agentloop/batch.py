"""Diagnoses many log files in parallel, in order. A failure in one file does not hide the rest."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, compress, islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.per_run import Engines
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.subagents import RunTree, mark_parents
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.load import Log, NotATrace, open_log
from agentloop.importers.sources import Source
from agentloop.trace.events import RedactionLevel
from agentloop.trace.reader import TORN, Problem
from agentloop.trace.secrets import mask_keys
from agentloop.trace.text import count

if TYPE_CHECKING:
    from agentloop.redaction.redactor import Redaction
    from agentloop.review.brief import Brief

T = TypeVar("T")

_MAX_WARNINGS = 10
_SECONDS_ALONE = 0.5
"""Workers take about this long to start, so a sweep that is done sooner never starts them."""


class Drawing(NamedTuple):
    """A run's chart and messages, rendered for the HTML report."""

    shape: str
    """An SVG with a bar for each turn."""
    packed: str
    """The run's messages, packed for the page."""
    is_whole: bool
    """False if the run was too long, and lost some of them."""


class LogResult(Struct, frozen=True):
    """The verdicts, warnings and error from reading one log file."""

    source: str
    verdicts: tuple[Verdict, ...] = ()
    drawings: tuple[Drawing, ...] = ()
    """For each verdict, what the HTML report drew while the run's messages were at hand."""
    briefs: tuple["Brief | None", ...] = ()
    """For each verdict, the summary that a model can review, if the run needs one."""
    warnings: tuple[str, ...] = ()
    error: str | None = None
    """Why it could not be read, or not all of it. Like a warning, this names the file."""
    skipped: bool = False
    """Whether the file was found in a folder or an archive, and is not a log."""
    found: str = ""
    """For one that was skipped, its name and what it is."""
    redacted: RedactionLevel | None = None


Examine = Callable[[Log, Settings], LogResult]


def engines_for(
    log: Log, settings: Settings, conclude: Callable[[Engine, str, str], T]
) -> Engines[T]:
    """Return engines for a log's runs. `conclude` is given each, the source and the format."""
    return Engines(
        settings, lambda engine: conclude(engine, log.source, log.format), contiguous=log.contiguous
    )


def diagnose_log(log: Log, settings: Settings) -> LogResult:
    """Diagnose every run in a log."""
    return LogResult(log.source, tuple(engines_for(log, settings, Engine.verdict).read(log.events)))


def examine_and_link(examine: Examine, log: Log, settings: Settings) -> LogResult:
    """Run `examine` on a log, and link each sub-agent's verdict to its parent's."""
    tree = RunTree()
    log.events = tree.watching(log.events)
    result = examine(log, settings)
    return replace(result, verdicts=tree.link(result.verdicts))


def examine_redacted(
    redaction: "Redaction", examine: Examine, log: Log, settings: Settings
) -> LogResult:
    """Run `examine` on the redacted log. Only `redact_result` then hides the file's name."""
    from agentloop.redaction.verdicts import verdict_engines, with_source_verdict

    source = verdict_engines(settings)
    events = redaction.events(source.watching(log.events))
    result = examine(Log(redaction.text(log.source), log.format, events), settings)
    verdicts = [with_source_verdict(source.concluded[each.run], each) for each in result.verdicts]
    return replace(result, source=log.source, verdicts=mark_parents(verdicts))


def redact_result(redaction: "Redaction", result: LogResult) -> LogResult:
    """Redact the file's name in a result, and withhold the text of its warnings and error."""
    from agentloop.redaction.redactor import NOT_ALL_READ, WITH_WARNINGS

    withheld = partial(redaction.withheld, result.source)
    return replace(
        result,
        source=redaction.text(result.source),
        warnings=(withheld(WITH_WARNINGS),) if result.warnings else (),
        error=result.error and withheld(NOT_ALL_READ),
        found=result.found and withheld("not a trace"),
        redacted=redaction.level,
    )


def sweep(
    sources: Iterable[Source],
    settings: Settings,
    jobs: int | None = None,
    examine: Examine = diagnose_log,
    run: int | None = None,
) -> Iterator[LogResult]:
    """Yield the result of `examine` for each source, in order, keeping only `run` if given."""
    return read_each(partial(_read, examine=examine, settings=settings, run=run), sources, jobs)


def read_each(
    read: Callable[[Source], T], sources: Iterable[Source], jobs: int | None = None
) -> Iterator[T]:
    """Yield `read(source)` in order. Without `jobs`, use all cores once the work proves slow."""
    workers = jobs or _cores()
    alone_until = time.monotonic() + (0 if jobs else _SECONDS_ALONE)
    sources = iter(sources)
    for source in sources:
        worth_it = workers > 1 and time.monotonic() >= alone_until
        if worth_it and (following := list(islice(sources, 1))):
            yield from _in_parallel(read, chain([source], following, sources), workers)
        else:
            yield read(source)


def _read(source: Source, examine: Examine, settings: Settings, run: int | None) -> LogResult:
    """Examine a source, and drop the verdicts that its reading problems make unreliable."""
    try:
        with open_log(source) as log:
            result = examine(log, settings)
    except Exception as error:
        return result_for_error(source, error)
    runs = len(result.verdicts)
    if not runs and not log.error:
        log.problems.insert(0, Problem(None, "it holds no run"))
    if log.problems:
        trusted = log.trusted((verdict.run, verdict.runaway) for verdict in result.verdicts)
        result = _only_runs(trusted, result)
        result = replace(result, warnings=warnings_of(log), error=error_of(log))
    return result if run is None else _select_run(run, result, runs)


def result_for_error(source: Source, error: Exception) -> LogResult:
    """Return the result for a source that raised `error`: skipped, or failed with a message."""
    if isinstance(error, NotATrace) and not source.named:
        return LogResult(source.name, skipped=True, found=mask_keys(str(error)))
    fault = f"a fault in agentloop stopped the reading ({error!r}). Please report it."
    text = str(error) if isinstance(error, AgentloopError) else f"{source.name}: {fault}"
    return LogResult(source.name, error=mask_keys(text))


def _select_run(run: int, result: LogResult, runs: int) -> LogResult:
    """Keep only the verdict on `run`. If the log has none, report an error and not a pass."""
    result = _only_runs({run}, result)
    if result.verdicts or result.error or not runs:
        return result
    missing = f"there is no run {run}; it has {count(runs, 'run')}, from 0"
    reason = missing if run >= runs else f"run {run} has no verdict"
    return replace(result, error=mask_keys(f"{result.source}: {reason}"))


def _only_runs(runs: set[int], result: LogResult) -> LogResult:
    """Return the result without the verdicts on any other run."""
    kept = [verdict.run in runs for verdict in result.verdicts]
    return replace(
        result,
        verdicts=tuple(compress(result.verdicts, kept)),
        drawings=tuple(compress(result.drawings, kept)),
        briefs=tuple(compress(result.briefs, kept)),
    )


def error_of(log: Log) -> str | None:
    """Return why a log that has been read cannot show that all is well, or None if it can."""
    is_torn = any(problem.text == TORN for problem in log.problems)
    cut_short = f"{log.source}: the log was cut short, so what happened after that is not known."
    return mask_keys(log.error or cut_short) if log.error or is_torn else None


def warnings_of(log: Log) -> tuple[str, ...]:
    """Return the first few warnings about a log that has been read, and a count of the rest."""
    problems = log.warnings
    texts = [*map(str, problems[:_MAX_WARNINGS])]
    if rest := problems[_MAX_WARNINGS:]:
        texts.append(f"and {count(len(rest), 'more warning')}")
    return tuple(mask_keys(f"{log.source}: {text}") for text in texts)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _in_parallel(
    read: Callable[[Source], T], sources: Iterator[Source], workers: int
) -> Iterator[T]:
    """Map `read` over a process pool, with a short queue. `Executor.map` would queue them all."""
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
    from multiprocessing import get_context

    queue: deque[Future[T]] = deque()
    # A forked worker would share the position of every archive that is open here.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _init_worker)
    try:
        for source in sources:
            with _sigint_blocked():
                queue.append(pool.submit(read, source))
            if len(queue) > 4 * workers:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    except BrokenExecutor:
        raise AgentloopError(
            "a worker was killed, most likely for lack of memory. Try again with fewer --jobs."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block SIGINT. A new worker inherits this, so Ctrl-C in its imports prints no traceback."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _init_worker() -> None:
    """Set up a worker to exit quietly on Ctrl-C, and as soon as its parent process dies."""
    from multiprocessing import parent_process
    from threading import Thread

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    Thread(target=watch, daemon=True).start()
