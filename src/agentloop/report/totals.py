"""Adds up the results of many logs: the counts, the headline and the problems."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import BaselineStatus, Verdict
from agentloop.present import wording
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.problems import DistinctProblem, distinct_problems
from agentloop.trace.text import count, some_of

_MIDDLE_LEVELS = wording.LEVELS[1:-1]
_FAILING: tuple[BaselineStatus, ...] = ("new", "worse")


class UnreadFiles(NamedTuple):
    """Files that could not be read, or not in full, for the same reason."""

    sources: list[str]
    error: str
    """That of the first, which names it."""

    def __str__(self) -> str:
        if not (others := self.sources[1:]):
            return self.error
        likewise = f"Likewise {count(len(others), 'more file')}: {some_of(others)}."
        return f"{self.error.removesuffix('.')}. {likewise}"


class Counts:
    """Counts the runs by level, and the unread logs. It keeps no verdict, so it stays small."""

    def __init__(
        self, results: Iterable[LogResult] = (), criteria: Criteria = DEFAULT_CRITERIA
    ) -> None:
        self.criteria = criteria
        self.levels: Counter[wording.Level] = Counter()
        self.failing = self._failing_others = self.unreadable = self.skipped = self.accepted = 0
        self.redactions: set[str] = set()
        self._statuses: dict[str, BaselineStatus | None] = {}
        """By signature, how each problem compares with the baseline."""
        for result in results:
            self.add(result)

    def add(self, result: LogResult) -> None:
        verdicts = result.verdicts
        self.levels.update(map(wording.level, verdicts))
        failing = list(filter(self.criteria.fails, verdicts))
        self.failing += len(failing)
        self._failing_others += sum(not verdict.runaway for verdict in failing)
        self.unreadable += result.error is not None
        self.skipped += result.skipped
        self.redactions.update(filter(None, [result.redacted, *(v.redacted for v in verdicts)]))
        self.accepted += sum(map(wording.has_accepted_loop, verdicts))
        self._statuses |= {v.signature or "": v.baseline for v in verdicts if v.runaway}

    @property
    def level(self) -> wording.Level:
        """The level of the whole: red if the job fails, and no tick unless all is well."""
        if self.failing:
            return "runaway"
        levels = {*self.levels, "warning" if self.unreadable else "sound"}
        worst = next(level for level in wording.LEVELS if level in levels)
        return "warning" if worst == "runaway" else worst

    @property
    def headline(self) -> str:
        """`14 runaways in 90 runs`, after what has changed since any baseline."""
        if not self.levels:
            return "No run could be read"
        runaways, runs = self.levels["runaway"], count(self.levels.total(), "run")
        found = f"{count(runaways, 'runaway') if runaways else 'No runaway'} in {runs}"
        if self.criteria.baseline and runaways:
            found = f"{self._changes}: {found}"
        if self._failing_others:
            runs = count(self._failing_others, "other run" if runaways else "run")
            found += f", and --fail-on {self.criteria.fail_on} fails {runs}"
        return "Not all was read. " * bool(self.unreadable and not self.failing) + found

    @property
    def _changes(self) -> str:
        statuses = Counter(self._statuses.values())
        changes = [count(statuses[each], f"{each} problem") for each in _FAILING if statuses[each]]
        return " and ".join(changes) or "No new or worse problem"

    @property
    def asides(self) -> list[str]:
        """What there is to know beside the headline."""
        levels = [level for level in _MIDDLE_LEVELS if self.levels[level]]
        names = wording.LEVEL_NAMES
        counts = [f"{count(self.levels[each], 'run')} {names[each].lower()}" for each in levels]
        return counts + self.remarks

    @property
    def remarks(self) -> list[str]:
        """The asides that are not counts of a level."""
        remarks = {
            f"a setting accepted a loop in {count(self.accepted, 'run')}": self.accepted,
            f"{count(self.unreadable, 'log')} could not be read in full": self.unreadable,
            f"{count(self.skipped, 'other file')} skipped": self.skipped,
        }
        redactions = map(wording.redacted, sorted(self.redactions))
        return [*(text for text, number in remarks.items() if number), *redactions]

    def __str__(self) -> str:
        return "; ".join([self.headline, *self.asides]) + "."


class Totals(Counts):
    """Every verdict of a sweep, safe to show and the most urgent first."""

    def __init__(self, results: Iterable[LogResult], criteria: Criteria = DEFAULT_CRITERIA) -> None:
        super().__init__(criteria=criteria)
        self.as_read: list[Verdict] = []
        self.errors: list[tuple[str, str]] = []
        """Each unreadable source, and why."""
        self.warnings: list[str] = []
        """The parts of readable files that were ignored."""
        self.skipped_files: list[str] = []
        for result in results:
            self.add(result)
            if result.skipped:
                self.skipped_files.append(wording.inline(result.source))
            self.as_read += map(wording.shown, result.verdicts)
            self.warnings += map(wording.inline, result.warnings)
            if result.error:
                self.errors.append((wording.inline(result.source), wording.inline(result.error)))
        self.verdicts = sorted(self.as_read, key=wording.urgency)
        self.runaways = self.verdicts[: self.levels["runaway"]]
        self.problems = distinct_problems(self.verdicts, criteria)
        self._by_signature = {problem.signature: problem for problem in self.problems}
        self.in_order_of_problems = [run for problem in self.problems for run in problem.verdicts]
        self.in_order_of_problems += self.verdicts[len(self.runaways) :]
        self.gone: list[str] = []
        """A sentence on each problem of the baseline that no run has now."""
        if baseline := criteria.baseline:
            runs = len(self.verdicts)
            self.gone += baseline.gone(self._statuses, runs, with_names=not self.redactions)
        self.is_one_verdict = len(self.verdicts) == 1 and not criteria.baseline
        """Whether a report is just that verdict. A comparison always goes by problem."""

    def problem_of(self, verdict: Verdict) -> DistinctProblem | None:
        return self._by_signature.get(verdict.signature or "") if verdict.runaway else None

    @property
    def introduction(self) -> list[str]:
        """The sentences below the headline, which define its words."""
        sentences = [wording.RUNAWAY_DEFINITION] * bool(self.verdicts)
        if len(self.problems) > 1:
            problems = count(len(self.problems), "problem")
            sentences.append(f"Those here are grouped into {problems}, by their cause and tools.")
        if (baseline := self.criteria.baseline) and baseline.runs:
            statuses = Counter(self._statuses.values())
            new, worse, known = statuses["new"], statuses["worse"], statuses["known"]
            sentences.append(
                f"Problems since the baseline of {count(baseline.runs, 'earlier run')}: {new:,} "
                f"new, {worse:,} worse, {known:,} known and {len(self.gone):,} gone. "
                "Known ones do not fail the job."
            )
        elif baseline:
            sentences.append("The baseline holds no run yet, so every problem is new.")
        if baseline and baseline.is_learning:
            sentences.append(
                "The baseline is still learning, so a new problem fails the job only if it is too "
                "common to have been missed by chance."
            )
        return sentences

    @cached_property
    def unread(self) -> list[UnreadFiles]:
        """The errors by their reason, the commonest first."""
        groups: dict[str, UnreadFiles] = {}
        for source, error in self.errors:
            reason = re.sub(r"\d[\d,]*", "0", error.removeprefix(source))  # at whatever line
            groups.setdefault(reason, UnreadFiles([], error)).sources.append(source)
        return sorted(groups.values(), key=lambda group: -len(group.sources))
