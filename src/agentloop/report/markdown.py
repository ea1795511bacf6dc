"""Verdicts as GitHub-flavoured Markdown, for a job summary or a comment."""

import re
from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.report.totals import Table, Totals
from agentloop.trace.text import count

# GitHub drops a job summary of over 1 MiB altogether.
_MOST_IN_FULL = 20
_MOST_ROWS = 1000

# These open markup, HTML, maths or a bare link. A backslash makes each of them text.
_ACTIVE = re.compile(
    r"[\\`*\[\]<>|~&$@]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", re.IGNORECASE
)


def report(results: Iterable[LogResult]) -> Iterator[str]:
    totals = Totals(results)
    parts = [f"## {wording.MARKS[totals.level]} {totals.headline}", " · ".join(totals.asides)]
    many = len(totals.verdicts) > 1
    parts += _problems(totals) if many else map(_verdict, totals.verdicts)
    if totals.unread:
        parts += ["### Not read", _list("Error", list(map(str, totals.unread)))]
    if many:
        parts += ["### All runs", *map(_table, totals.breakdowns())]
        parts.append(_table(totals.by_run(totals.in_order_of_problems)))
    parts += [_list("Skipped", totals.skipped_files), _list("Passed over", totals.warnings)]
    yield inert("\n\n".join(filter(None, parts))) + "\n"


def _problems(totals: Totals) -> Iterator[str]:
    problems = totals.problems
    if len(problems) > 1:
        yield f"**{count(len(problems), 'problem')}**, the worst first:"
        yield _table(totals.by_problem())
    for number, problem in enumerate(problems[:_MOST_IN_FULL], start=1):
        yield f"### {wording.MARKS['runaway']} Problem {number}: {_text(problem.diagnosis)}"
        yield _facts(problem.facts(whole=len(problems) == 1))
    for verdict in totals.other_reviewed[:_MOST_IN_FULL]:
        yield f"### {wording.MARKS[wording.level(verdict)]} {_text(wording.place(verdict))}"
        yield _facts(wording.review_facts(verdict, whole=True, quotes=False))
    if rest := totals.other_reviewed[_MOST_IN_FULL:]:
        yield f"And {count(len(rest), 'more review')}, in `--format html`."


def _verdict(verdict: Verdict) -> str:
    lines = [
        f"### {wording.MARKS[wording.level(verdict)]} {_text(wording.title(verdict))}\n",
        f"{_code(wording.place(verdict))} · {_text(wording.course(verdict))}\n",
    ]
    return "\n".join([*lines, _facts(wording.facts(verdict))]).rstrip()


def _facts(facts: Iterable[wording.Fact]) -> str:
    return "\n".join(
        " ".join(filter(None, [f"- **{label}:**", _text(text), code and _code(code)]))
        for label, text, code in facts
    )


def _list(label: str, texts: list[str]) -> str:
    lines = [f"- **{label}:** {_text(text)}" for text in texts[:_MOST_IN_FULL]]
    if rest := texts[_MOST_IN_FULL:]:
        lines.append(f"- And {len(rest):,} more.")
    return "\n".join(lines)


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
