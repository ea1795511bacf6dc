"""The tables that several formats share: of problems, of runs, and totals by cause and model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from agentloop.diagnosis.significance import Rate
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.report.baseline import format_percent, format_share
from agentloop.report.problems import TotalWaste, with_tools
from agentloop.report.totals import Totals
from agentloop.trace.text import count

NO_MODEL = "not recorded"
_MOST_FINE_ROWS = 10
"""Beyond this, the runs or models that need no attention are counted and not listed."""
_WASTE_COLUMNS = ("Wasted turns", "Wasted cost")


class Table(NamedTuple):
    rows: list[tuple[str, ...]]
    """The heading first."""
    align: str
    """A `<` or a `>` for each column."""


def problem_table(totals: Totals) -> Table | None:
    """Return a row for each problem, unless there is too little to need a table."""
    baseline, runs = totals.criteria.baseline, len(totals.verdicts)
    rows: list[tuple[str, ...]] = [
        ("#", "Status", "Runs", "Now", "Before", *_WASTE_COLUMNS, "Problem")
    ]
    for number, problem in enumerate(totals.problems, start=1):
        rates, waste = ("", ""), (f"{problem.wasted.turns:,}", problem.wasted.cost)
        if baseline:
            rates = (
                format_percent(Rate(problem.runs, runs)),
                format_percent(baseline.rate_of(problem.signature)),
            )
        counts = str(number), problem.status or "", f"{problem.runs:,}"
        rows.append((*counts, *rates, *waste, problem.title_with_tools))
    return _tidied(Table(rows, "><>>>>><"))


def gone_lines(totals: Totals) -> list[str]:
    """Return a sentence for each problem of the baseline that no run has now."""
    return [
        f"{with_tools(each.title, each.tools)}. It was in {format_share(each.before)}"
        + ("." if each.is_significant else ", so its absence may be chance.")
        for each in totals.gone
    ]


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
    numbers = {each.signature: f"#{n}" for n, each in enumerate(totals.problems, start=1)}
    rows: list[tuple[str, ...]] = [("", "Verdict", "Problem", "Turns", "Wasted", "Run")]
    for verdict in verdicts:
        mark, problem = wording.MARKS[wording.level(verdict)], numbers.get(verdict.signature or "")
        turns = f"{verdict.turns:,}", f"{verdict.wasted.turns:,}" if verdict.wasted else ""
        rows.append(
            (mark, wording.short_title(verdict), problem or "", *turns, wording.place(verdict))
        )
    return _without_empty_columns(Table(rows, "<<>>><"))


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
    return list(filter(None, map(_tidied, tables)))


def _worst_first(groups: dict[str, list[Verdict]]) -> list[tuple[str, list[Verdict]]]:
    def rank(name: str) -> tuple[int, int]:
        return -sum(verdict.runaway for verdict in groups[name]), -len(groups[name])

    return [(name, groups[name]) for name in sorted(groups, key=rank)]


def _waste_cells(verdicts: list[Verdict]) -> tuple[str, str, str]:
    """Return the number of runaways, their wasted turns and their wasted cost."""
    runaways = [verdict for verdict in verdicts if verdict.runaway]
    if not runaways:
        return "0", "", ""
    wasted = TotalWaste.of(runaways)
    return f"{len(runaways):,}", f"{wasted.turns:,}", wasted.cost


def _tidied(table: Table) -> Table | None:
    """Return the table without its empty columns, or None if it has under two rows."""
    return _without_empty_columns(table) if table.rows[2:] else None


def _without_empty_columns(table: Table) -> Table:
    columns = zip(zip(*table.rows, strict=True), table.align, strict=True)
    kept = [(cells, side) for cells, side in columns if any(cells[1:])]
    rows = list(zip(*(cells for cells, _ in kept), strict=True))
    return Table(rows, "".join(side for _, side in kept))
