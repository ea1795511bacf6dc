"""A whole sweep at a glance: the headline, and the tables that several formats share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.report.problems import DistinctProblem, TotalWaste, distinct_problems
from agentloop.trace.text import count

_MOST_NAMES = 5


class Table(NamedTuple):
    rows: list[tuple[str, ...]]
    """The heading first."""
    align: str
    """A `<` or a `>` for each column."""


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
    """Counts, which stay small however many logs pass."""

    def __init__(self, results: Iterable[LogResult] = ()) -> None:
        self.levels: Counter[wording.Level] = Counter()
        self.unreadable = 0
        self.skipped = 0
        self.accepted = 0
        self.redactions: set[str] = set()
        for result in results:
            self.add(result)

    def add(self, result: LogResult) -> None:
        self.levels.update(map(wording.level, result.verdicts))
        self.unreadable += result.error is not None
        self.skipped += result.skipped
        self.redactions.update(
            filter(None, [result.redacted, *(each.redacted for each in result.verdicts)])
        )
        self.accepted += sum(map(wording.has_accepted_loop, result.verdicts))

    @property
    def level(self) -> wording.Level:
        """The most urgent level of any run. A log that was not read is a warning."""
        levels = {*self.levels, "warning" if self.unreadable else "sound"}
        return next(level for level in wording.LEVELS if level in levels)

    @property
    def headline(self) -> str:
        runaways, runs = self.levels["runaway"], count(self.levels.total(), "run")
        if runaways:
            return f"{count(runaways, 'runaway')} in {runs}"
        if not self.levels:
            return "No run could be read"
        return f"{'Not all was read. ' if self.unreadable else ''}No runaway in {runs}"

    @property
    def asides(self) -> list[str]:
        asides = {
            f"{count(self.levels['unclear'], 'run')} unclear": self.levels["unclear"],
            f"{count(self.levels['warning'], 'run')} with a warning": self.levels["warning"],
            f"{count(self.levels['unfinished'], 'run')} sound so far": self.levels["unfinished"],
            f"a setting accepted a loop in {count(self.accepted, 'run')}": self.accepted,
            count(self.unreadable, "read error"): self.unreadable,
            f"{count(self.skipped, 'other file')} skipped": self.skipped,
        }
        redactions = map(wording.redacted, sorted(self.redactions))
        return [*(text for text, number in asides.items() if number), *redactions]

    def __str__(self) -> str:
        return "; ".join([self.headline, *self.asides]) + "."


class Totals(Counts):
    """Every verdict of a sweep, safe to show and the most urgent first."""

    def __init__(self, results: Iterable[LogResult]) -> None:
        super().__init__()
        self.verdicts: list[Verdict] = []
        self.errors: list[tuple[str, str]] = []
        """Each unreadable source, and why."""
        self.warnings: list[str] = []
        """The parts of readable files that were passed over."""
        self.skipped_files: list[str] = []
        for result in results:
            self.add(result)
            if result.skipped:
                self.skipped_files.append(wording.inline(result.source))
            self.verdicts += map(wording.shown, result.verdicts)
            self.warnings += map(wording.inline, result.warnings)
            if result.error:
                self.errors.append((wording.inline(result.source), wording.inline(result.error)))
        self.verdicts.sort(key=wording.urgency)
        self.runaways = self.verdicts[: self.levels["runaway"]]

    @cached_property
    def problems(self) -> list[DistinctProblem]:
        return distinct_problems(self.runaways)

    @property
    def problems_headline(self) -> str:
        """`2 problems behind 14 runaways in 90 runs`."""
        return f"{count(len(self.problems), 'problem')} behind {self.headline}"

    @cached_property
    def unread(self) -> list[UnreadFiles]:
        """The errors by their reason, the commonest first."""
        groups: dict[str, UnreadFiles] = {}
        for source, error in self.errors:
            reason = re.sub(r"\d[\d,]*", "0", error.removeprefix(source))  # at whatever line
            groups.setdefault(reason, UnreadFiles([], error)).sources.append(source)
        return sorted(groups.values(), key=lambda group: -len(group.sources))

    @property
    def in_order_of_problems(self) -> list[Verdict]:
        runaways = [verdict for problem in self.problems for verdict in problem.verdicts]
        return runaways + self.verdicts[len(runaways) :]

    @property
    def other_reviewed(self) -> list[Verdict]:
        """The runs whose reviews no problem shows, since they are not its example."""
        examples = {id(problem.example) for problem in self.problems}
        runs = self.in_order_of_problems
        return [verdict for verdict in runs if verdict.review and id(verdict) not in examples]

    def by_problem(self) -> Table:
        rows: list[tuple[str, ...]] = [("#", "Runs", "Wasted turns", "Cost", "Rule", "Tools")]
        for number, problem in enumerate(self.problems, start=1):
            wasted = f"{problem.wasted.turns:,}", problem.wasted.cost * bool(problem.wasted.usd)
            what = wording.reason(problem.example), problem.tool_names
            rows.append((str(number), f"{problem.runs:,}", *wasted, *what))
        return _without_empty_columns(Table(rows, ">>>><<"))

    def by_run(self, verdicts: Sequence[Verdict]) -> Table:
        """A row for each of these, in which a runaway has the number of its problem."""
        numbers = {each.signature: str(n) for n, each in enumerate(self.problems, start=1)}
        rows: list[tuple[str, ...]] = [("", "#", "Finding", "Outcome", "Turns", "Wasted", "Run")]
        for verdict in verdicts:
            mark = wording.MARKS[wording.level(verdict)]
            finding = numbers.get(verdict.signature or "", ""), wording.reason(verdict)
            wasted = f"{verdict.wasted.turns:,}" if verdict.wasted else ""
            ending = (verdict.outcome, f"{verdict.turns:,}", wasted)
            rows.append((mark, *finding, *ending, wording.place(verdict)))
        return _without_empty_columns(Table(rows, "<><<>><"))

    def breakdowns(self) -> list[Table]:
        """Totals by cause, if anything ran away, and by model."""
        causes: dict[str, list[Verdict]] = defaultdict(list)
        models: dict[str, list[Verdict]] = defaultdict(list)
        for verdict in self.verdicts:
            models[verdict.model or "not recorded"].append(verdict)
            if verdict.cause:
                causes[verdict.cause].append(verdict)
        by_cause = [(cause, *_waste(runs)) for cause, runs in _worst_first(causes)]
        by_model = [
            (model, f"{len(runs):,}", *_waste(runs)) for model, runs in _worst_first(models)
        ]
        waste = ("Runaways", "Wasted turns", "Wasted cost")
        tables = [
            Table([("Cause", *waste), *by_cause], "<>>>"),
            Table([("Model", "Runs", *waste), *by_model], "<>>>>"),
        ]
        return [table for table in tables if table.rows[1:]]


def _worst_first(groups: dict[str, list[Verdict]]) -> list[tuple[str, list[Verdict]]]:
    def rank(name: str) -> tuple[int, int]:
        return -sum(verdict.runaway for verdict in groups[name]), -len(groups[name])

    return [(name, groups[name]) for name in sorted(groups, key=rank)]


def _waste(verdicts: list[Verdict]) -> tuple[str, str, str]:
    runaways = [verdict for verdict in verdicts if verdict.runaway]
    if not runaways:
        return "0", "", ""
    wasted = TotalWaste.of(runaways)
    return f"{len(runaways):,}", f"{wasted.turns:,}", wasted.cost


def _without_empty_columns(table: Table) -> Table:
    columns = zip(zip(*table.rows, strict=True), table.align, strict=True)
    kept = [(cells, side) for cells, side in columns if any(cells[1:])]
    rows = list(zip(*(cells for cells, _ in kept), strict=True))
    return Table(rows, "".join(side for _, side in kept))


def some_of(names: Sequence[str]) -> str:
    """`a, b, c and 17 more`."""
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {rest:,} more" * (rest > 0)
