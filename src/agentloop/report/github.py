"""Verdicts as GitHub Actions annotations, each at the line where the trouble began."""

from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.text import problem_text, verdict_text
from agentloop.report.totals import Totals
from agentloop.trace.text import count, some_of

_MOST_REASONS = 10

# As in `escapeData` and `escapeProperty` of @actions/core.
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def report(results: Iterable[LogResult], criteria: Criteria = DEFAULT_CRITERIA) -> Iterator[str]:
    """Yield the annotations. Each problem comes once before any repeats, since GitHub shows ten.

    A problem's annotation is its example's, which leaves one for each runaway that fails the job.
    """
    totals = Totals(results, criteria)
    for problem in totals.problems:
        if totals.is_one_verdict:
            yield _of_run(problem.example, criteria)
        else:
            text = problem_text(problem)
            seen = f"{problem.name}, in {count(problem.runs, 'run')}"
            yield _of_run(problem.example, criteria, f"{seen}. {problem.title_with_tools}", text)
    if gone := totals.gone:
        title = f"{count(len(gone), 'problem')} gone since the baseline"
        yield _annotation("notice", "\n".join(gone[:_MOST_REASONS]), title=title)
    if totals.errors:
        yield _of_unread(totals)
    for problem in totals.problems:
        title = f"{problem.name} again. {problem.title_with_tools}"
        for verdict in filter(criteria.fails, problem.verdicts[1:]):
            yield _of_run(verdict, criteria, title)
    yield from (_of_run(each, criteria) for each in totals.verdicts if _is_worth_a_note(each))
    for warning in totals.warnings:
        yield _annotation("notice", warning, title="Note from reading a log")
    if totals.skipped_files:
        yield inert(f"Skipped, since they are not logs: {some_of(totals.skipped_files)}.\n")
    yield inert(f"{totals} {' '.join(totals.introduction)}".rstrip()) + "\n"


def _is_worth_a_note(verdict: Verdict) -> bool:
    return wording.level(verdict) in ("unclear", "warning") or (
        bool(verdict.review or wording.has_accepted_loop(verdict)) and not verdict.runaway
    )


def _of_run(
    verdict: Verdict, criteria: Criteria, title: str | None = None, text: str | None = None
) -> str:
    is_fine = wording.level(verdict) in ("unfinished", "sound")
    return _annotation(
        "error" if criteria.fails(verdict) else "notice" if is_fine else "warning",
        (text or verdict_text(verdict)).partition(" ")[2],  # GitHub draws a mark of its own
        file=verdict.source,
        line=verdict.onset and verdict.onset.line,
        title=title or wording.title(verdict),
    )


def _of_unread(totals: Totals) -> str:
    lines = list(map(str, totals.unread[:_MOST_REASONS]))
    if rest := [source for group in totals.unread[_MOST_REASONS:] for source in group.sources]:
        lines.append(f"For other reasons: {some_of(rest)}.")
    file = totals.errors[0][0] if len(totals.errors) == 1 else None
    title = count(len(totals.errors), "unreadable file")
    return _annotation("error", "\n".join(lines), file=file, title=title)


def _annotation(kind: str, message: str, **properties: object) -> str:
    settings = ",".join(
        f"{name}={str(value).translate(_IN_PROPERTY)}"
        for name, value in properties.items()
        if value not in (None, "-")  # standard input is no file to point at
    )
    return "::" + inert(f"{kind} {settings}::{message.translate(_IN_MESSAGE)}\n")
