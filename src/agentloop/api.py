"""The Python API for reading logs of any supported format: `agentloop.load` and `diagnose`."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import TypeVar, overload

from agentloop.batch import Examine, LogResult, diagnose_log, examine_and_link, only_runs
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

T = TypeVar("T")


class Run:
    """One run of an agent, as `load` returns it."""

    def __init__(self, source: str, format: str, index: RunIndex, tree: RunTree) -> None:
        self._index, self._tree = index, tree
        self.source = source
        """The file, or `bundle.zip!inner/path` inside an archive."""
        self.format = format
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

    def extract(log: Log) -> list[Run]:
        tree = RunTree()
        return [
            Run(log.source, log.format, run, tree) for run in index_runs(tree.watching(log.events))
        ]

    return _collect_runs(path, extract, lambda run: (run.number, False))


@overload
def diagnose(target: Run, *, review: str | None = None) -> Verdict: ...
@overload
def diagnose(target: str | os.PathLike[str], *, review: str | None = None) -> list[Verdict]: ...
def diagnose(
    target: Run | str | os.PathLike[str], *, review: str | None = None
) -> Verdict | list[Verdict]:
    """Return the verdict on a loaded run, or the verdicts on all the runs at a path.

    Where a log was read only in part, a runaway is returned with a warning. With none, it raises.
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
    results: list[LogResult] = []

    def extract(log: Log) -> tuple[Verdict, ...]:
        results.append(examine_and_link(examine, log, settings))
        return results[-1].verdicts

    if isinstance(target, Run):
        verdicts = [*extract(Log(target.source, target.format, iter(target._index)))]
    else:
        verdicts = _collect_runs(target, extract, lambda verdict: (verdict.run, verdict.runaway))
    if review:
        kept = set(map(id, verdicts))
        results = [
            only_runs({v.run for v in one.verdicts if id(v) in kept}, one) for one in results
        ]
        verdicts = _add_reviews(results, review, settings)
    return target._tree.link(verdicts)[0] if isinstance(target, Run) else verdicts


def _add_reviews(results: list[LogResult], model: str, settings: Settings) -> list[Verdict]:
    from agentloop.review.reviewer import Reviewer, ReviewOptions
    from agentloop.review.verdicts import to_review, with_reviews

    with closing(Reviewer(to_review(results), ReviewOptions(model))) as reviewer:
        reviewer.ask()
    reviews = reviewer.reviews()
    verdicts = [
        one for result in results for one in with_reviews(result, reviews, settings).verdicts
    ]
    for reason in dict.fromkeys(reviewer.failures.values()):
        if not any(verdict.runaway for verdict in verdicts):
            raise AgentloopError(f"a run got no review: {reason}")
        warnings.warn(f"a run got no review: {reason}", stacklevel=3)
    return verdicts


def _sources(path: str | os.PathLike[str]) -> Iterator[Source]:
    try:
        yield from find_sources([os.fspath(path)])
    finally:
        close_cached_archives()


def _collect_runs(
    path: str | os.PathLike[str],
    extract: Callable[[Log], Sequence[T]],
    run_state: Callable[[T], tuple[int, bool]],
) -> list[T]:
    """Collect what `extract` returns for each log at `path`, for the runs that can be trusted.

    `run_state` gives an item's run number, and whether that run is known to be a runaway.
    """
    gathered: list[T] = []
    errors: list[str] = []
    for source in _sources(path):
        try:
            with open_log(source) as log:
                items = extract(log)
        except NotATrace:
            if source.named:
                raise
            continue
        trusted = log.trusted(map(run_state, items))
        gathered += (one for one in items if run_state(one)[0] in trusted)
        errors += filter(None, [log.error])
        for problem in log.warnings:
            warnings.warn(f"{source.name}: {problem}", stacklevel=3)
    if errors and not any(run_state(one)[1] for one in gathered):
        raise AgentloopError(errors[0])
    for error in errors:
        warnings.warn(error, stacklevel=3)
    if not gathered:
        raise AgentloopError(f"{os.fspath(path)}: no run was found")
    return gathered
