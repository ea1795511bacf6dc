"""Verdicts as text, for a terminal or a job's log."""

from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.terminal import Terminal
from agentloop.report.totals import Totals

_MARGIN = 13
_LABEL_STYLES = {"Cause": "runaway", "Error": "runaway", "Warning": "warning", "Fix": "sound"}
_MOST_IN_FULL = 5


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
    previous = None
    for fact in wording.facts(verdict):
        if fact.label == "Fix":
            lines.append("")
        lines += _fact(fact, terminal, labelled=fact.label != previous)
        previous = fact.label
    return "\n".join(lines)


def _fact(fact: wording.Fact, terminal: Terminal, *, labelled: bool) -> list[str]:
    lines = terminal.wrap(fact.text, _MARGIN, "strong" if fact.label in ("Cause", "Fix") else None)
    if fact.code:
        lines.append(" " * _MARGIN + terminal.paint(fact.code, "code"))
    if labelled and lines:
        style = _LABEL_STYLES.get(fact.label, "quiet")
        lines[0] = terminal.paint(f"  {fact.label}".ljust(_MARGIN), style) + lines[0][_MARGIN:]
    return lines


def report(results: Iterable[LogResult], terminal: Terminal) -> Iterator[str]:
    """One run in full; many as a table, with the worst in full and the totals last."""
    totals = Totals(results)
    alone = len(totals.verdicts) == 1
    parts = [] if alone or not totals.verdicts else ["\n".join(_run_table(totals, terminal))]
    for verdict in totals.verdicts if alone else totals.runaways[:_MOST_IN_FULL]:
        parts.append(verdict_text(verdict, colour=terminal.colour, width=terminal.width))
    if len(totals.runaways) > _MOST_IN_FULL:
        advice = f"Those were the {_MOST_IN_FULL} most wasteful. `agentloop inspect` shows all."
        parts.append(terminal.paint(advice, "quiet"))
    if not alone:
        parts += ["\n".join(terminal.table(*table)) for table in totals.breakdowns()]
    if totals.verdicts and (not alone or totals.errors or totals.skipped):
        parts.append(terminal.paint(str(totals), totals.level))
    if parts:
        yield "\n\n".join(parts) + "\n"


def _run_table(totals: Totals, terminal: Terminal) -> Iterator[str]:
    table = totals.by_run()
    table.rows.extend(("?", "unreadable", "", "", "", source) for source, _ in totals.errors)
    heading, *lines = terminal.table(*table)
    yield heading
    for line, verdict in zip(lines, totals.verdicts, strict=False):
        if terminal.screen and verdict.name and len(line) > terminal.width:
            path_end = line.rindex(f" ({verdict.name})")  # a path that was cut would be no use
            line = line[: max(terminal.width - 1, path_end)] + "…"
        level = wording.level(verdict)
        coloured = len(f"{wording.MARKS[level]}  {wording.rule(verdict)}")
        yield terminal.paint(line[:coloured], level) + line[coloured:]
    yield from (terminal.paint(line, "warning") for line in lines[len(totals.verdicts) :])
