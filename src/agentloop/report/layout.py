"""Lays a report out as sections and tables, which each format then writes in its own markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.facts import Fact, review_facts
from agentloop.report.baseline import format_percent
from agentloop.report.problems import DistinctProblem, TotalWaste
from agentloop.report.totals import Totals
from agentloop.trace.text import count

NO_MODEL = "not recorded"
_MOST_FINE_ROWS = 10
"""Beyond this, the runs or models that need no attention are counted and not listed."""
_WASTE_COLUMNS = ("Wasted turns", "Wasted cost")


class Section(NamedTuple):
    """A title with labelled facts below it. A plain list has no level, and so no mark."""

    level: wording.Level | None
    title: str
    facts: Iterable[Fact]
    is_long: bool = False
    """Whether it holds a whole verdict."""

    @property
    def heading(self) -> str:
        return f"{wording.MARKS[self.level]} {self.title}" if self.level else self.title


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]
    """The heading first."""
    align: str
    """A `<` or a `>` for each column."""
    noun: str = "row"
    """What a row stands for."""

    def without_empty_columns(self) -> "Table":
        columns = zip(zip(*self.rows, strict=True), self.align, strict=True)
        kept = [(cells, side) for cells, side in columns if any(cells[1:])]
        rows = list(zip(*(cells for cells, _ in kept), strict=True))
        return Table(rows, "".join(side for _, side in kept), self.noun)


Block = Section | Table | str
"""A part of a report. A string is a sentence of ours, such as one on what was left out."""


def problem_blocks(totals: Totals, most: int) -> Iterator[Block]:
    """Yield the problems, those that are gone, and the reviews: up to `most` of each."""
    problems = totals.problems
    if len(problems) > 1:
        yield _problem_table(problems)
    yield from (problem_section(each, whole=len(problems) == 1) for each in problems[:most])
    if len(problems) > most:
        yield f"Those were the {most} worst problems."
    yield from listing("Gone since the baseline", "Gone", totals.gone, most)

    examples = {id(problem.example) for problem in problems}  # their reviews are shown above
    reviewed = [
        run for run in totals.in_order_of_problems if run.review and id(run) not in examples
    ]
    for verdict in reviewed[:most]:
        facts = review_facts(verdict, whole=True, quotes=False)
        yield Section(wording.level(verdict), wording.place(verdict), facts)
    if rest := reviewed[most:]:
        yield f"And {count(len(rest), 'more review')}, in `--format html`."


def problem_section(problem: DistinctProblem, *, whole: bool) -> Section:
    """Return one problem. With `whole`, its example's verdict is given in full."""
    title = f"{problem.name}. {problem.title}"
    return Section(problem.level, title, problem.facts(whole=whole), whole)


def listing(title: str, label: str, items: Sequence[str], most: int) -> Iterator[Section]:
    """Yield a section that lists up to `most` items, or nothing if there are none."""
    more = [f"And {len(items) - most:,} more."] * (len(items) > most)
    if items:
        yield Section(None, title, [Fact(label, item) for item in (*items[:most], *more)])


def _problem_table(problems: list[DistinctProblem]) -> Table:
    rows = [["#", "Status", "Runs", "Now", "Before", *_WASTE_COLUMNS, "Problem"]]
    for each in problems:
        counts = str(each.number), each.status or "", f"{each.runs:,}"
        before = each.earlier_rate
        rates = (format_percent(each.rate), format_percent(before)) if before else ("", "")
        waste = f"{each.wasted.turns:,}", each.wasted.cost
        rows.append([*counts, *rates, *waste, each.title_with_tools])
    return Table(rows, "><>>>>><", "problem").without_empty_columns()


def listed_runs(totals: Totals) -> tuple[list[Verdict], list[Verdict]]:
    """Return the runs that are worth a row, and those that are only counted."""
    verdicts = totals.in_order_of_problems
    fine = totals.levels["sound"] + totals.levels["unfinished"]
    listed = len(verdicts) - fine if fine > _MOST_FINE_ROWS else len(verdicts)
    return verdicts[:listed], verdicts[listed:]


def count_by_level(verdicts: Sequence[Verdict]) -> str:
    """Return `90 runs not listed: 2 unclear, 88 ended normally.`, for the runs without a row."""
    levels = Counter(map(wording.level, verdicts))
    split = (
        count(runs, level)
        if level == "runaway"
        else f"{runs:,} {wording.LEVEL_NAMES[level].lower()}"
        for level, runs in levels.items()
    )
    return f"{count(len(verdicts), 'run')} not listed: {', '.join(split)}."


def run_table(totals: Totals, verdicts: Sequence[Verdict]) -> Table:
    """Return a row for each of these runs, in which a runaway has the number of its problem."""
    rows = [["", "Verdict", "Problem", "Turns", "Wasted", "Run"]]
    for verdict in verdicts:
        result = wording.MARKS[wording.level(verdict)], wording.short_title(verdict)
        number = f"#{problem.number}" if (problem := totals.problem_of(verdict)) else ""
        turns = f"{verdict.turns:,}", f"{verdict.wasted.turns:,}" if verdict.wasted else ""
        rows.append([*result, number, *turns, wording.place(verdict)])
    return Table(rows, "<<>>><").without_empty_columns()


def breakdowns(totals: Totals) -> list[Table]:
    """Return the totals by cause and by model, where each would say something."""
    causes: dict[str, list[Verdict]] = defaultdict(list)
    models: dict[str, list[Verdict]] = defaultdict(list)
    for verdict in totals.verdicts if totals.runaways else ():
        models[verdict.model or NO_MODEL].append(verdict)
        if verdict.cause:
            causes[wording.CAUSES[verdict.cause]].append(verdict)
    fine = [name for name, runs in models.items() if not any(run.runaway for run in runs)]
    if len(fine) > _MOST_FINE_ROWS:
        models[count(len(fine), "other model")] = [run for name in fine for run in models.pop(name)]
    by_cause = [(cause, *_waste_cells(runs)) for cause, runs in _worst_first(causes)]
    by_model = [
        (model, f"{len(runs):,}", *_waste_cells(runs)) for model, runs in _worst_first(models)
    ]
    tables = [Table([("Model", "Runs", "Runaways", *_WASTE_COLUMNS), *by_model], "<>>>>")]
    if len(causes) < len(totals.problems):  # or it would repeat the table of problems
        tables.insert(0, Table([("Cause", "Runaways", *_WASTE_COLUMNS), *by_cause], "<>>>"))
    return [table.without_empty_columns() for table in tables if table.rows[2:]]


def _worst_first(groups: dict[str, list[Verdict]]) -> list[tuple[str, list[Verdict]]]:
    def rank(name: str) -> tuple[int, int]:
        return -sum(verdict.runaway for verdict in groups[name]), -len(groups[name])

    return [(name, groups[name]) for name in sorted(groups, key=rank)]


def _waste_cells(verdicts: list[Verdict]) -> tuple[str, str, str]:
    """Return the number of runaways, their wasted turns and their wasted cost."""
    runaways = [verdict for verdict in verdicts if verdict.runaway]
    if not runaways:
        return "0", "", ""
    wasted = TotalWaste(runaways)
    return f"{len(runaways):,}", f"{wasted.turns:,}", wasted.cost
