"""Verdicts as text, for a terminal or a job's log."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.facts import LABEL_WIDTH, Fact, facts_of
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.report import layout
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.layout import Block, Section, Table
from agentloop.report.problems import DistinctProblem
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


def problem_text(problem: DistinctProblem) -> str:
    """Return one problem with its example's whole verdict, as plain text."""
    return inert(_block(layout.problem_section(problem, whole=True), Terminal()))


def fact_lines(
    facts: Iterable[Fact], terminal: Terminal, gap_before: str | None = None
) -> Iterator[str]:
    """Yield facts as wrapped lines, with each new label in the margin."""
    previous = None
    for fact in facts:
        if fact.label == gap_before:
            yield ""
        style = "strong" if fact.label in ("Cause", "Fix") else None
        lines = terminal.wrap(fact.text, _MARGIN, style)
        if fact.code:
            lines.append(" " * _MARGIN + terminal.paint(fact.code, "code"))
        if lines and fact.label != previous:
            label = f"  {fact.label}".ljust(_MARGIN)
            style = _LABEL_STYLES.get(fact.label, "quiet")
            lines[0] = terminal.paint(label, style) + lines[0][_MARGIN:]
        yield from lines
        previous = fact.label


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
        parts = list(_many_runs(totals, terminal))
    parts.append("\n".join(fact_lines(_not_read(totals, terminal), terminal)))
    if terminal.screen and (
        len(layout.listed_runs(totals)[0]) > _ROWS_ON_A_SCREEN
        or len(totals.problems) > _PROBLEMS_ON_A_SCREEN
    ):
        parts.append(terminal.paint("Add `| less` or `-o FILE` for what was left out.", "quiet"))
    if not totals.is_one_verdict or totals.errors or totals.skipped:
        parts.append("\n".join(terminal.wrap(str(totals), style=totals.level)))
    yield inert("\n\n".join(filter(None, parts))) + "\n"


def _many_runs(totals: Totals, terminal: Terminal) -> Iterator[str]:
    headline = terminal.paint(f"{wording.MARKS[totals.level]} {totals.headline}", totals.level)
    yield "\n".join([headline, *terminal.wrap(" ".join(totals.introduction), 2, "quiet")])
    most = _PROBLEMS_ON_A_SCREEN if terminal.screen else _PROBLEMS_IN_A_LOG
    yield from (_block(block, terminal) for block in layout.problem_blocks(totals, most))
    yield "\n".join(_runs(totals, terminal))
    yield from (_block(table, terminal) for table in layout.breakdowns(totals))


def _block(block: Block, terminal: Terminal) -> str:
    match block:
        case Section(level, _, facts, is_long):
            lines = [terminal.paint(block.heading, level)] if level else []
            lines += fact_lines(facts, terminal, gap_before="Fix" if is_long else None)
        case Table(rows, align, noun):
            kept = _narrowed(block, terminal.width) if terminal.screen else rows
            lines = terminal.table(kept, align)
            if rest := len(rows) - len(kept):
                lines.append(terminal.paint(f"And {count(rest, f'more {noun}')}.", "quiet"))
        case _:
            lines = [terminal.paint(block, "quiet")]
    return "\n".join(lines)


def _narrowed(table: Table, width: int) -> Sequence[Sequence[str]]:
    """Return the rows that fit a screen. Names lose their middles, as they differ at their ends."""
    rows = table.rows[: _ROWS_ON_A_SCREEN + 1]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    at = table.align.rindex("<")
    room = max(widths[at] + width - sum(widths) - 2 * (len(widths) - 1), _NARROWEST_NAME)

    def cut(name: str) -> str:
        head = room // 3
        return name if len(name) <= room else f"{name[:head]}…{name[head + 1 - room :]}"

    return [(*row[:at], cut(row[at]), *row[at + 1 :]) for row in rows]


def _runs(totals: Totals, terminal: Terminal) -> Iterator[str]:
    listed, unlisted = layout.listed_runs(totals)
    kept = _ROWS_ON_A_SCREEN if terminal.screen else len(listed)
    listed, unlisted = listed[:kept], listed[kept:] + unlisted
    if listed:
        table = layout.run_table(totals, listed)
        heading, *lines = terminal.table(table.rows, table.align)
        yield heading
        yield from map(partial(_run_line, terminal), lines, listed)
    if unlisted:
        yield from terminal.wrap(layout.count_by_level(unlisted), style="quiet")


def _run_line(terminal: Terminal, line: str, verdict: Verdict) -> str:
    if terminal.screen and (name := wording.run_name(verdict)) and len(line) > terminal.width:
        path_end = line.rindex(f" ({name})")  # a path that was cut would be no use
        line = line[: max(terminal.width - 1, path_end)] + "…"
    title = wording.short_title(verdict)
    coloured = line.index(title) + len(title)
    return terminal.paint(line[:coloured], wording.level(verdict)) + line[coloured:]


def _not_read(totals: Totals, terminal: Terminal) -> Iterator[Fact]:
    kept = _ROWS_ON_A_SCREEN if terminal.screen else len(totals.unread)
    yield from (Fact("Not read", str(group)) for group in totals.unread[:kept])
    if rest := sum(len(group.sources) for group in totals.unread[kept:]):
        yield Fact("Not read", f"And {count(rest, 'more file')}.")
    if totals.skipped_files:
        names = some_of(totals.skipped_files)
        yield Fact("Skipped", f"Not logs: {names}. --list-skipped says what each is.")
