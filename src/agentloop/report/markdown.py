"""Verdicts as GitHub-flavoured Markdown, for a job summary or a comment."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from agentloop.batch import LogResult
from agentloop.present import wording
from agentloop.present.facts import Fact, facts_of
from agentloop.present.joblog import inert
from agentloop.report import layout
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.layout import Block, Section, Table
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
    parts = map(_markdown, _blocks(Totals(results, criteria)))
    yield inert("\n\n".join(filter(None, parts))) + "\n"


def _blocks(totals: Totals) -> Iterator[Block]:
    listing = partial(layout.listing, most=_MOST_IN_FULL)
    yield f"## {wording.MARKS[totals.level]} {totals.headline}"
    yield from (" ".join(totals.introduction), " · ".join(totals.asides))
    if totals.is_one_verdict:
        (verdict,) = totals.verdicts
        yield Section(wording.level(verdict), wording.title(verdict), ())
        yield f"{_code(wording.place(verdict))} · {_text(wording.course(verdict))}"
        yield _facts(facts_of(verdict))
    else:
        yield from layout.problem_blocks(totals, _MOST_IN_FULL)
    unread = list(map(str, totals.unread))
    yield from listing("Logs that could not be read in full", "Not read", unread)
    if not totals.is_one_verdict:
        listed, unlisted = layout.listed_runs(totals)
        yield from ("### Runs", layout.run_table(totals, listed)) if listed else ()
        yield layout.count_by_level(unlisted) if unlisted else ""
        yield from layout.breakdowns(totals)
    yield from listing("Skipped files that are not logs", "Skipped", totals.skipped_files)
    yield from listing("Notes from reading the logs", "Note", totals.warnings)


def _markdown(block: Block) -> str:
    if isinstance(block, Section):
        return f"### {_text(block.heading)}\n\n{_facts(block.facts)}".removesuffix("\n\n")
    return _table(block) if isinstance(block, Table) else block


def _facts(facts: Iterable[Fact]) -> str:
    parts = ((f"- **{each.label}:**", _text(each.text), each.code) for each in facts)
    return "\n".join(
        " ".join(filter(None, [label, text, code and _code(code)])) for label, text, code in parts
    )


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
