"""Verdicts as GitHub-flavoured Markdown, for a job summary or a comment."""

import re
from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.facts import Fact, facts_of, review_facts
from agentloop.present.joblog import inert
from agentloop.report import tables
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.tables import Table
from agentloop.report.totals import Totals
from agentloop.trace.text import count

# GitHub drops a job summary of over 1 MiB altogether.
_MOST_IN_FULL = 20
_MOST_ROWS = 1000

# These open markup, HTML, maths or a bare link. A backslash makes each of them text.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|~&$@]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", re.IGNORECASE
)


def report(results: Iterable[LogResult], criteria: Criteria = DEFAULT_CRITERIA) -> Iterator[str]:
    totals = Totals(results, criteria)
    parts = [f"## {wording.MARKS[totals.level]} {totals.headline}", " ".join(totals.introduction)]
    parts.append(" · ".join(totals.asides))
    parts += map(_verdict, totals.verdicts) if totals.is_one_verdict else _problems(totals)
    parts += _section(
        "Logs that could not be read in full", "Not read", list(map(str, totals.unread))
    )
    parts += () if totals.is_one_verdict else _runs(totals)
    parts += _section("Skipped files that are not logs", "Skipped", totals.skipped_files)
    parts += _section("Notes from reading the logs", "Note", totals.warnings)
    yield inert("\n\n".join(filter(None, parts))) + "\n"


def _problems(totals: Totals) -> Iterator[str]:
    problems = totals.problems
    if table := tables.problem_table(totals):
        yield _table(table)
    for number, problem in enumerate(problems[:_MOST_IN_FULL], start=1):
        yield f"### {wording.MARKS[problem.level]} {problem.name(number)}. {_text(problem.title)}"
        yield _facts(problem.facts(totals.trend(problem), whole=len(problems) == 1))
    yield from _section("Gone since the baseline", "Gone", tables.gone_lines(totals))
    for verdict in totals.other_reviewed[:_MOST_IN_FULL]:
        yield f"### {wording.MARKS[wording.level(verdict)]} {_text(wording.place(verdict))}"
        yield _facts(review_facts(verdict, whole=True, quotes=False))
    if rest := totals.other_reviewed[_MOST_IN_FULL:]:
        yield f"And {count(len(rest), 'more review')}, in `--format html`."


def _runs(totals: Totals) -> Iterator[str]:
    listed, unlisted = tables.listed_runs(totals)
    if listed:
        yield from ("### Runs", _table(tables.run_table(totals, listed)))
    if unlisted:
        yield tables.count_by_level(unlisted)
    yield from map(_table, tables.breakdowns(totals))


def _verdict(verdict: Verdict) -> str:
    lines = [
        f"### {wording.MARKS[wording.level(verdict)]} {_text(wording.title(verdict))}\n",
        f"{_code(wording.place(verdict))} · {_text(wording.course(verdict))}\n",
    ]
    return "\n".join([*lines, _facts(facts_of(verdict))]).rstrip()


def _facts(facts: Iterable[Fact]) -> str:
    parts = ((f"- **{each.label}:**", _text(each.text), each.code) for each in facts)
    return "\n".join(
        " ".join(filter(None, [label, text, code and _code(code)])) for label, text, code in parts
    )


def _section(title: str, label: str, items: list[str]) -> list[str]:
    """Return a heading and a list, or nothing if there are no items."""
    lines = [f"- **{label}:** {_text(item)}" for item in items[:_MOST_IN_FULL]]
    if rest := items[_MOST_IN_FULL:]:
        lines.append(f"- And {len(rest):,} more.")
    return [f"### {title}", "\n".join(lines)] if items else []


def _table(table: Table) -> str:
    heading, *rows = ([_text(cell) for cell in row] for row in table.rows)
    rule = ["--:" if side == ">" else "---" for side in table.align]
    lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *rows[:_MOST_ROWS])]
    if rest := rows[_MOST_ROWS:]:
        lines.append(f"\nAnd {count(len(rest), 'more row')}.")
    return "\n".join(lines)


def _text(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", text)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
