"""The Python API for reading logs of any supported format: `agentloop.load` and `diagnose`."""

import os
import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, partial
from typing import overload

from msgspec.structs import replace

from agentloop.batch import (
    Examine,
    LogResult,
    diagnose_log,
    error_of,
    examine_and_link,
    sweep,
    warnings_of,
)
from agentloop.diagnosis.settings import Settings, load_settings
from agentloop.diagnosis.subagents import RunTree
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.importers.files.archives import close_cached_archives
from agentloop.importers.load import Log, NotATrace, open_log
from agentloop.importers.sources import Source, find_sources
from agentloop.trace.events import Message, Outcome
from agentloop.trace.index import RunIndex, index_runs
from agentloop.trace.jsontext import Json


class Run:
    """One run of an agent, as `load` returns it."""

    def __init__(self, log: Log, index: RunIndex, tree: RunTree, error: str | None) -> None:
        self._index, self._tree = index, tree
        self._error = None if index.end else error  # a torn last line may have been its own
        self.source = log.source
        """The file, or `bundle.zip!inner/path` inside an archive."""
        self.format = log.format
        """What the file was recognised as: `agentloop` for a trace of ours."""
        self.number = index.start.run
        """Its place in the file, from 0."""
        self.name = index.start.name
        """Its test, task or sample id."""
        self.outcome: Outcome = index.outcome
        """How it ended."""
        self.turns = len(index.turn_places)
        """How many times the model replied."""

    @cached_property
    def messages(self) -> list[Message]:
        """Every message, once, with the fields of a trace's `message` line. Keys are not masked."""
        return self._index.messages()

    def request(self, turn: int) -> Json:
        """Return what the model saw at `turn`, as a Messages API request whatever the API.

        `request(run.turns)` is a last request that got no reply. Where a log holds no requests, all
        the earlier messages are assumed.
        """
        replies, requests = self._index.turn_places, self._index.request_places
        if -self.turns <= turn < self.turns:
            return self._index.context(replies[turn]).seen()
        if turn == self.turns and requests and self._index.turn_at(requests[-1]) == turn - 1:
            return self._index.context(requests[-1]).seen()  # it was never answered
        raise IndexError(f"there is no turn {turn} in {self!r}")

    def __repr__(self) -> str:
        return f"<Run {self.number} of {self.source!r}: {self.outcome}, turns={self.turns}>"


def load(path: str | os.PathLike[str]) -> list[Run]:
    """Load the runs in a log of any supported format, or in a folder or an archive of logs.

    Raises `AgentloopError` if a log's turns cannot all be read or no run is found, and warns of
    anything else that was skipped. It keeps whole runs in memory, which `diagnose` does not.
    """
    runs: list[Run] = []
    for source in _sources(path):
        tree = RunTree()
        try:
            with open_log(source) as log:
                indexes = list(index_runs(tree.watching(log.events)))
        except NotATrace:
            if source.named:
                raise
            continue
        for warning in warnings_of(log):
            warnings.warn(warning, stacklevel=2)
        error = error_of(log)
        if log.error:
            raise AgentloopError(error)
        trusted = log.trusted((index.start.run, False) for index in indexes)
        runs += (Run(log, index, tree, error) for index in indexes if index.start.run in trusted)
    if not runs:
        raise AgentloopError(f"{os.fspath(path)}: no run was found")
    return runs


@overload
def diagnose(target: Run, *, review: str | None = None) -> Verdict: ...
@overload
def diagnose(target: str | os.PathLike[str], *, review: str | None = None) -> list[Verdict]: ...
def diagnose(
    target: Run | str | os.PathLike[str], *, review: str | None = None
) -> Verdict | list[Verdict]:
    """Return the verdict on a loaded run, or the verdicts on all the runs at a path.

    If a log was read only in part, or ends in the middle of a line, this raises `AgentloopError`,
    unless it found a runaway. It then returns the verdicts with a warning.
    A loaded run is diagnosed alone, so its verdict lists no `subagents`.
    Settings come from `[tool.agentloop]` in the nearest `pyproject.toml`.

    `review` names a model that is sent the briefs, as by `diagnose --review --model`, for at most
    2 dollars. A review that fails is treated like a log that was read in part.
    """
    settings = load_settings()
    examine: Examine = diagnose_log
    if review:
        from agentloop.review.verdicts import with_briefs

        examine = with_briefs
    if isinstance(target, Run):
        result = examine(Log(target.source, target.format, iter(target._index)), settings)
        results = [
            replace(result, verdicts=target._tree.link(result.verdicts), error=target._error)
        ]
    else:
        results = list(sweep(_sources(target), settings, 1, partial(examine_and_link, examine)))
    for result in results:
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=2)
    _raise_unless_runaway([result.error for result in results if result.error], results)
    if review:
        results, failures = _add_reviews(results, review, settings)
        _raise_unless_runaway([f"a run got no review: {why}" for why in failures], results)
    if not (verdicts := [verdict for result in results for verdict in result.verdicts]):
        raise AgentloopError(f"{target}: no run was found")
    return verdicts[0] if isinstance(target, Run) else verdicts


def _add_reviews(
    results: list[LogResult], model: str, settings: Settings
) -> tuple[list[LogResult], list[str]]:
    """Return the results with a model's reviews, and the reasons why any review failed."""
    from agentloop.review.reviewer import Reviewer, ReviewOptions
    from agentloop.review.verdicts import to_review, with_reviews

    with closing(Reviewer(to_review(results), ReviewOptions(model))) as reviewer:
        reviewer.ask()
    results = [with_reviews(result, reviewer.reviewed, settings) for result in results]
    return results, [*dict.fromkeys(reviewer.failures.values())]


def _raise_unless_runaway(errors: list[str], results: list[LogResult]) -> None:
    """Raise the first error. Beside a runaway, which cannot pass for success, only warn of them."""
    if errors and not any(verdict.runaway for result in results for verdict in result.verdicts):
        raise AgentloopError(errors[0])
    for error in errors:
        warnings.warn(error, stacklevel=3)


def _sources(path: str | os.PathLike[str]) -> Iterator[Source]:
    try:
        yield from find_sources([os.fspath(path)])
    finally:
        close_cached_archives()
