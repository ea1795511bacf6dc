"""Reading the logs that a command was given, and printing their errors and warnings."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from agentloop.batch import (
    Examine,
    LogResult,
    diagnose_log,
    examine_and_link,
    examine_redacted,
    redact_result,
    sweep,
)
from agentloop.cli.console import progress_bar, warn
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.sources import Source, find_sources
from agentloop.present.wording import inline
from agentloop.report.totals import Counts
from agentloop.trace.text import count

if TYPE_CHECKING:
    from agentloop.redaction.redactor import Redaction

_MAX_SAME_ERRORS = 2


def read_all(
    paths: list[str],
    settings: Settings,
    counts: Counts,
    *,
    sources: list[Source] | None = None,
    jobs: int | None = None,
    examine: Examine = diagnose_log,
    redaction: "Redaction | None" = None,
    run: int | None = None,
    progress: bool = True,
    list_skipped: bool = False,
) -> Iterator[LogResult]:
    """Yield the result of every log, and add it to `counts`. Finding no run yields an error.

    `sources` are the files at `paths`, if the caller has already listed them.
    """
    sources = list(find_sources(paths)) if sources is None else sources
    examine = partial(examine_and_link, examine)
    examine = partial(examine_redacted, redaction, examine) if redaction else examine
    results = sweep(sources, settings, jobs, examine, run)
    if progress and len(sources) > 1 and sys.stderr.isatty():
        results = _with_progress(results, len(sources))
    read_errors = ReadErrorPrinter(list_skipped=list_skipped)
    for result in chain(results, _if_none_found(paths, counts)):
        result = redact_result(redaction, result) if redaction else result
        counts.add(result)
        read_errors.add(result)
        yield result
    read_errors.finish()


class ReadErrorPrinter:
    """Prints read errors and warnings. Files beyond the first two with one error share a line."""

    def __init__(self, *, list_skipped: bool = False) -> None:
        self._list_skipped = list_skipped
        self._sources_by_error: dict[str, list[str]] = defaultdict(list)

    def add(self, result: LogResult) -> None:
        for warning in result.warnings:
            _warn_inline(f"warning: {warning}")
        if result.error:
            sources = self._sources_by_error[result.error.removeprefix(f"{result.source}: ")]
            sources.append(result.source)
            if len(sources) <= _MAX_SAME_ERRORS:
                _warn_inline(result.error)
        if result.skipped and self._list_skipped:
            _warn_inline(f"skipped {result.found}")

    def finish(self) -> None:
        for error, sources in self._sources_by_error.items():
            if rest := sources[_MAX_SAME_ERRORS:]:
                _warn_inline(f"{', '.join(rest)}: {error}")


def _if_none_found(paths: list[str], counts: Counts) -> Iterator[LogResult]:
    if not counts.levels and not counts.unreadable:
        skipped = f", only {count(counts.skipped, 'other file')}" if counts.skipped else ""
        advice = "Check that the job recorded its runs, and that this is where it put them."
        if counts.skipped:
            advice = "`agentloop diagnose --list-skipped` says what each of them is."
        yield LogResult(
            paths[0], error=f"{' '.join(paths)}: no trace of a run was found{skipped}. {advice}"
        )


def _with_progress(results: Iterator[LogResult], total: int) -> Iterator[LogResult]:
    with progress_bar("Reading", total) as advance:
        for result in results:
            yield result
            advance()


def _warn_inline(text: str) -> None:
    warn(inline(text))


@contextmanager
def redacted_errors(redaction: "Redaction | None") -> Iterator[None]:
    """Keep personal data out of an error that ends the command, such as a path's account name."""
    try:
        yield
    except AgentloopError as error:
        raise (AgentloopError(redaction.own_words(str(error))) if redaction else error) from None
