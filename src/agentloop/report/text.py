"""Verdicts as text, for a terminal or a job's log."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.report.problems import DistinctProblem
from agentloop.report.totals import Table, Totals, some_of
from agentloop.trace.text import count

_MARGIN = 13
_LABEL_STYLES = {"Cause": "runaway", "Error": "runaway", "Warning": "warning", "Fix": "sound"}
# A job's log is read from its top and can be searched. On a screen, the top scrolls away.
_PROBLEMS_IN_A_LOG, _PROBLEMS_ON_A_SCREEN = 50, 3
_ROWS_ON_A_SCREEN = 15
_NARROWEST_NAME = 15
_PROBLEMS_AT_A_GLANCE = 2
"""More than this get a table of their own."""


def verdict_text(verdict: Verdict, *, colour: bool = False, width: int = 100) -> str:
    """The full verdict, with no newline at its end."""
    terminal, verdict = Terminal(colour, width), wording.shown(verdict)
    level = wording.level(verdict)
    title = terminal.paint(f"{wording.MARKS[level]} {wording.title(verdict)}", level)
    if verdict.runaway:
        lines = [title, *terminal.wrap(wording.place(verdict), 2)]
        lines += [*terminal.wrap(wording.course(verdict), 2, "quiet"), ""]
    else:
        lines = [f"{title}  {wording.place(verdict)}"]
        lines += terminal.wrap(wording.course(verdict), 2, "quiet")
    return inert(
        "\n".join([*lines, *fact_lines(wording.facts(verdict), terminal, gap_before="Fix")])
    )


def problem_text(number: int, problem: DistinctProblem, *, whole: bool, terminal: Terminal) -> str:
    """One problem, numbered from 1. With `whole`, its example's verdict is given in full."""
    title = f"{wording.MARKS['runaway']} Problem {number}: {problem.diagnosis}"
    facts = fact_lines(problem.facts(whole=whole), terminal, gap_before="Fix" if whole else None)
    return inert("\n".join([terminal.paint(title, "runaway"), *facts]))


def fact_lines(
    facts: Iterable[wording.Fact], terminal: Terminal, gap_before: str | None = None
) -> Iterator[str]:
    previous = None
    for fact in facts:
        if fact.label == gap_before:
            yield ""
        yield from _fact(fact, terminal, labelled=fact.label != previous)
        previous = fact.label


def _fact(fact: wording.Fact, terminal: Terminal, *, labelled: bool) -> list[str]:
    lines = terminal.wrap(fact.text, _MARGIN, "strong" if fact.label in ("Cause", "Fix") else None)
    if fact.code:
        lines.append(" " * _MARGIN + terminal.paint(fact.code, "code"))
    if labelled and lines:
        style = _LABEL_STYLES.get(fact.label, "quiet")
        lines[0] = terminal.paint(f"  {fact.label}".ljust(_MARGIN), style) + lines[0][_MARGIN:]
    return lines


def report(results: Iterable[LogResult], terminal: Terminal) -> Iterator[str]:
    """One run in full. For many: the problems, the runs, what was not read, and the totals."""
    totals = Totals(results)
    if not totals.verdicts:
        return
    if alone := len(totals.verdicts) == 1:
        parts = [verdict_text(totals.verdicts[0], colour=terminal.colour, width=terminal.width)]
    else:
        parts = [*_problems(totals, terminal), *_other_reviews(totals, terminal)]
        parts.append("\n".join(_run_table(totals, terminal)))
        parts += ["\n".join(_table(table, terminal, "model")) for table in totals.breakdowns()]
    parts.append("\n".join(_not_read(totals, terminal)))
    if terminal.screen and (
        len(totals.verdicts) > _ROWS_ON_A_SCREEN or len(totals.problems) > _PROBLEMS_ON_A_SCREEN
    ):
        parts.append(terminal.paint("Add `| less` or `-o FILE` for what was left out.", "quiet"))
    if not alone or totals.errors or totals.skipped:
        parts.append("\n".join(terminal.wrap(str(totals), style=totals.level)))
    yield inert("\n\n".join(filter(None, parts))) + "\n"


def _problems(totals: Totals, terminal: Terminal) -> Iterator[str]:
    if not (problems := totals.problems):
        return
    yield terminal.paint(totals.problems_headline, "strong")
    if len(problems) > _PROBLEMS_AT_A_GLANCE:
        yield "\n".join(_table(totals.by_problem(), terminal, "problem"))
    most = _PROBLEMS_ON_A_SCREEN if terminal.screen else _PROBLEMS_IN_A_LOG
    for number, problem in enumerate(problems[:most], start=1):
        yield problem_text(number, problem, whole=len(problems) == 1, terminal=terminal)
    if len(problems) > most:
        yield terminal.paint(f"Those were the {most} worst problems.", "quiet")


def _other_reviews(totals: Totals, terminal: Terminal) -> Iterator[str]:
    verdicts = totals.other_reviewed
    most = _PROBLEMS_ON_A_SCREEN if terminal.screen else _PROBLEMS_IN_A_LOG
    for verdict in verdicts[:most]:
        level = wording.level(verdict)
        title = terminal.paint(f"{wording.MARKS[level]} {wording.place(verdict)}", level)
        facts = wording.review_facts(verdict, whole=True, quotes=False)
        yield "\n".join([title, *fact_lines(facts, terminal)])
    if rest := verdicts[most:]:
        yield terminal.paint(f"And {count(len(rest), 'more review')}, in --format html.", "quiet")


def _table(table: Table, terminal: Terminal, noun: str) -> Iterator[str]:
    rows = len(table.rows) - 1
    kept = _fitting(rows, terminal)
    table = table._replace(rows=table.rows[: kept + 1])
    yield from terminal.table(*(_narrowed(table, terminal.width) if terminal.screen else table))
    if rest := rows - kept:
        yield terminal.paint(f"And {count(rest, f'more {noun}')}.", "quiet")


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


def _run_table(totals: Totals, terminal: Terminal) -> Iterator[str]:
    verdicts = totals.in_order_of_problems
    kept = _fitting(len(verdicts), terminal)
    heading, *lines = terminal.table(*totals.by_run(verdicts[:kept]))
    yield heading
    for line, verdict in zip(lines, verdicts, strict=False):
        if terminal.screen and verdict.name and len(line) > terminal.width:
            path_end = line.rindex(f" ({verdict.name})")  # a path that was cut would be no use
            line = line[: max(terminal.width - 1, path_end)] + "…"
        reason = wording.reason(verdict)
        coloured = line.index(reason) + len(reason) if reason else 1
        yield terminal.paint(line[:coloured], wording.level(verdict)) + line[coloured:]
    if rest := verdicts[kept:]:
        yield from terminal.wrap(_and_more(rest), style="quiet")


def _and_more(verdicts: Sequence[Verdict]) -> str:
    levels = Counter(map(wording.level, verdicts))
    kinds = {"runaway": "ran away", "warning": "with a warning", "unfinished": "sound so far"}
    split = ", ".join(f"{levels[level]:,} {kinds.get(level, level)}" for level in levels)
    return f"And {count(len(verdicts), 'more run')}: {split}."


def _not_read(totals: Totals, terminal: Terminal) -> Iterator[str]:
    kept = _fitting(len(totals.unread), terminal)
    facts = [wording.Fact("Error", str(group)) for group in totals.unread[:kept]]
    if rest := sum(len(group.sources) for group in totals.unread[kept:]):
        facts.append(wording.Fact("Error", f"And {count(rest, 'more file')}."))
    if totals.skipped_files:
        names = some_of(totals.skipped_files)
        facts.append(wording.Fact("Skipped", f"{names}. --list-skipped says what each is."))
    return fact_lines(facts, terminal)
