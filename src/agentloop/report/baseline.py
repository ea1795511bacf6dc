"""Comparing the problems of some runs with those of earlier runs: new, worse, known or gone."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agentloop.batch import LogResult
from agentloop.diagnosis.significance import Rate, p_higher
from agentloop.diagnosis.verdict import BaselineStatus, Cause
from agentloop.present import wording
from agentloop.trace.text import count

SIGNIFICANCE = 0.01
"""The most that chance alone may fail a job. It is stricter than for `prove`: jobs run nightly."""


class EarlierRun(Struct, frozen=True, gc=False):
    """The fields of a verdict that a baseline needs."""

    runaway: bool
    signature: str | None
    cause: Cause | None
    rule: str | None
    tools: tuple[str, ...] = ()


class Baseline:
    """How often each problem occurred in some earlier runs."""

    def __init__(self, runs: Iterable[EarlierRun], *, is_learning: bool = False) -> None:
        self.is_learning = is_learning
        """Whether it is too young to have seen the rare problems, which then fail no job."""
        self.excused: set[str] = set()
        """The signatures of the problems that `compare` found, and that do not fail the job."""
        self.runs = 0
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, EarlierRun] = {}
        for run in runs:
            self.runs += 1
            if run.runaway:
                self._counts[run.signature or ""] += 1
                self._examples.setdefault(run.signature or "", run)

    def rate_of(self, signature: str) -> Rate:
        return Rate(self._counts[signature], self.runs)

    def compare(self, results: Sequence[LogResult]) -> list[LogResult]:
        """Return the results with `baseline` set in the verdict of each runaway."""
        verdicts = [verdict for result in results for verdict in result.verdicts]
        now = Counter(verdict.signature or "" for verdict in verdicts if verdict.runaway)
        statuses: dict[str, BaselineStatus] = {}
        for signature, runs in now.items():
            is_seen = signature in self._counts
            p = p_higher(Rate(runs, len(verdicts)), self.rate_of(signature), len(self._counts) or 1)
            statuses[signature] = (
                "new" if not is_seen else "worse" if p <= SIGNIFICANCE else "known"
            )
            if p > SIGNIFICANCE and (is_seen or self.is_learning):
                self.excused.add(signature)
        return [
            replace(
                result,
                verdicts=tuple(
                    replace(each, baseline=statuses[each.signature or ""]) if each.runaway else each
                    for each in result.verdicts
                ),
            )
            for result in results
        ]

    def gone(self, present: Collection[str], runs: int, *, with_names: bool) -> Iterator[str]:
        """Yield a sentence on each problem that none of so many runs has, the commonest first."""
        for signature, _ in self._counts.most_common():
            if signature not in present:
                example, before = self._examples[signature], self.rate_of(signature)
                title = wording.problem_title(example.cause, example.rule)
                title = wording.inline(wording.with_tools(title, example.tools * with_names))
                is_rare = p_higher(before, Rate(0, runs)) > SIGNIFICANCE
                doubt = ", so its absence may be chance" * is_rare
                yield f"{title}. It was in {format_share(before)}{doubt}."


def format_share(rate: Rate) -> str:
    """Return `12 of 200 runs (6%)`."""
    return f"{rate.hits:,} of {count(rate.trials, 'run')} ({format_percent(rate)})"


def format_percent(rate: Rate) -> str:
    """Return `6%`, or `0.025%` for a rare problem."""
    value = 100 * rate.hits / (rate.trials or 1)
    return f"{value:.0f}%" if value >= 10 else f"{value:.2g}%"
