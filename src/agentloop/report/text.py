"""Verdicts as text, for a terminal or a job's log."""

from collections.abc import Iterable, Iterator
from functools import partial

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.facts import LABEL_WIDTH, Fact, facts_of, review_facts
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.report import tables
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.problems import DistinctProblem
from agentloop.report.tables import Table
from agentloop.report.totals import Totals
from agentloop.trace.text import count, some_of

_MARGIN = 2 + LABEL_WIDTH
_LABEL_STYLES = {"Cause": "runaway", "Not read": "runaway", "Warning": "warning", "Fix": "sound"}
# A job's log is read from its top and can be searched. On a screen, the top scrolls away.
_PROBLEMS_IN_A_LOG, _PROBLEMS_ON_A_SCREEN = 50, 3
_ROWS_ON_A_SCREEN = 15
_NARROWEST_NAME = 15


def verdict_text(verdict: Verdict, *, colour: bool = False, width: int = 100) -> str:
    """Return the full verdict, with no newline at its end."""
    terminal, verdict = Terminal(colour, width), wording.shown(verdict)
    level = wording.level(verdict)
    lines = [terminal.paint(f"{wording.MARKS[level]} {wording.title(verdict)}", level)]
    lines += terminal.wrap(wording.place(verdict), 2)
    lines += terminal.wrap(wording.course(verdict), 2, "quiet")
    facts = list(fact_lines(facts_of(verdict), terminal, gap_before="Fix"))
    return inert("\n".join([*lines, *[""] * bool(facts), *facts]))


def problem_text(
    totals: Totals, number: int, problem: DistinctProblem, *, whole: bool, terminal: Terminal
) -> str:
    """Return one problem, numbered from 1. With `whole`, its example's verdict is given in full."""
    title = f"{wording.MARKS[problem.level]} {problem.name(number)}. {problem.title}"
    facts = problem.facts(totals.trend(problem), whole=whole)
    lines = fact_lines(facts, terminal, gap_before="Fix" if whole else None)
    return inert("\n".join([terminal.paint(title, problem.level), *lines]))


def fact_lines(
    facts: Iterable[Fact], terminal: Terminal, gap_before: str | None = None
) -> Iterator[str]:
    previous = None
    for fact in facts:
        if fact.label == gap_before:
            yield ""
        yield from _fact(fact, terminal, labelled=fact.label != previous)
        previous = fact.label


def _fact(fact: Fact, terminal: Terminal, *, labelled: bool) -> list[str]:
    lines = terminal.wrap(fact.text, _MARGIN, "strong" if fact.label in ("Cause", "Fix") else None)
    if fact.code:
        lines.append(" " * _MARGIN + terminal.paint(fact.code, "code"))
    if labelled and lines:
        style = _LABEL_STYLES.get(fact.label, "quiet")
        lines[0] = terminal.paint(f"  {fact.label}".ljust(_MARGIN), style) + lines[0][_MARGIN:]
    return lines


def report(
    results: Iterable[LogResult], criteria: Criteria = DEFAULT_CRITERIA, *, terminal: Terminal
) -> Iterator[str]:
    """Yield one run in full, or else the problems, the runs, what was not read and the totals."""
    totals = Totals(results, criteria)
    if not totals.verdicts:
        return
    if totals.is_one_verdict:
        parts = [verdict_text(totals.verdicts[0], colour=terminal.colour, width=terminal.width)]
    else:
        parts = [*_problems(totals, terminal), *_other_reviews(totals, terminal)]
        parts.append("\n".join(_runs(totals, terminal)))
        parts += [_table(table, terminal, "row") for table in tables.breakdowns(totals)]
    parts.append("\n".join(_not_read(totals, terminal)))
    if terminal.screen and (
        len(tables.listed_runs(totals)[0]) > _ROWS_ON_A_SCREEN
        or len(totals.problems) > _PROBLEMS_ON_A_SCREEN
    ):
        parts.append(terminal.paint("Add `| less` or `-o FILE` for what was left out.", "quiet"))
    if not totals.is_one_verdict or totals.errors or totals.skipped:
        parts.append("\n".join(terminal.wrap(str(totals), style=totals.level)))
    yield inert("\n\n".join(filter(None, parts))) + "\n"


def _problems(totals: Totals, terminal: Terminal) -> Iterator[str]:
    headline = terminal.paint(f"{wording.MARKS[totals.level]} {totals.headline}", totals.level)
    yield "\n".join([headline, *terminal.wrap(" ".join(totals.introduction), 2, "quiet")])
    if table := tables.problem_table(totals):
        yield _table(table, terminal, "problem")
    problems = totals.problems
    most = _PROBLEMS_ON_A_SCREEN if terminal.screen else _PROBLEMS_IN_A_LOG
    for number, problem in enumerate(problems[:most], start=1):
        yield problem_text(totals, number, problem, whole=len(problems) == 1, terminal=terminal)
    if len(problems) > most:
        yield terminal.paint(f"Those were the {most} worst problems.", "quiet")
    gone = tables.gone_lines(totals)
    more = [f"And {len(gone) - most:,} more."] * (len(gone) > most)
    yield "\n".join(fact_lines((Fact("Gone", text) for text in gone[:most] + more), terminal))


def _other_reviews(totals: Totals, terminal: Terminal) -> Iterator[str]:
    verdicts = totals.other_reviewed
    most = _PROBLEMS_ON_A_SCREEN if terminal.screen else _PROBLEMS_IN_A_LOG
    for verdict in verdicts[:most]:
        level = wording.level(verdict)
        title = terminal.paint(f"{wording.MARKS[level]} {wording.place(verdict)}", level)
        facts = review_facts(verdict, whole=True, quotes=False)
        yield "\n".join([title, *fact_lines(facts, terminal)])
    if rest := verdicts[most:]:
        yield terminal.paint(f"And {count(len(rest), 'more review')}, in --format html.", "quiet")


def _table(table: Table, terminal: Terminal, noun: str) -> str:
    rows = len(table.rows) - 1
    kept = _fitting(rows, terminal)
    table = table._replace(rows=table.rows[: kept + 1])
    lines = terminal.table(*(_narrowed(table, terminal.width) if terminal.screen else table))
    if rest := rows - kept:
        lines.append(terminal.paint(f"And {count(rest, f'more {noun}')}.", "quiet"))
    return "\n".join(lines)


def _narrowed(table: Table, width: int) -> Table:
    """Cut the middle out of the last column of text, since names differ at their ends."""
    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    at = table.align.rindex("<")
    room = max(widths[at] + width - sum(widths) - 2 * (len(widths) - 1), _NARROWEST_NAME)

    def cut(name: str) -> str:
        head = room // 3
        return name if len(name) <= room else f"{name[:head]}…{name[head + 1 - room :]}"

    return table._replace(rows=[(*row[:at], cut(row[at]), *row[at + 1 :]) for row in table.rows])


def _fitting(rows: int, terminal: Terminal) -> int:
    return min(rows, _ROWS_ON_A_SCREEN) if terminal.screen else rows


def _runs(totals: Totals, terminal: Terminal) -> Iterator[str]:
    listed, unlisted = tables.listed_runs(totals)
    kept = _fitting(len(listed), terminal)
    listed, unlisted = listed[:kept], listed[kept:] + unlisted
    if listed:
        heading, *lines = terminal.table(*tables.run_table(totals, listed))
        yield heading
        yield from map(partial(_run_line, terminal), lines, listed)
    if unlisted:
        yield from terminal.wrap(tables.count_by_level(unlisted), style="quiet")


def _run_line(terminal: Terminal, line: str, verdict: Verdict) -> str:
    if terminal.screen and (name := wording.run_name(verdict)) and len(line) > terminal.width:
        path_end = line.rindex(f" ({name})")  # a path that was cut would be no use
        line = line[: max(terminal.width - 1, path_end)] + "…"
    title = wording.short_title(verdict)
    coloured = line.index(title) + len(title)
    return terminal.paint(line[:coloured], wording.level(verdict)) + line[coloured:]


def _not_read(totals: Totals, terminal: Terminal) -> Iterator[str]:
    kept = _fitting(len(totals.unread), terminal)
    facts = [Fact("Not read", str(group)) for group in totals.unread[:kept]]
    if rest := sum(len(group.sources) for group in totals.unread[kept:]):
        facts.append(Fact("Not read", f"And {count(rest, 'more file')}."))
    if totals.skipped_files:
        names = some_of(totals.skipped_files)
        facts.append(Fact("Skipped", f"Not logs: {names}. --list-skipped says what each is."))
    return fact_lines(facts, terminal)
