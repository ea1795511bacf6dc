"""Verdicts as GitHub Actions annotations, each at the line where the trouble began."""

from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.report.text import problem_text, verdict_text
from agentloop.report.totals import Totals, some_of
from agentloop.trace.text import count

_MOST_REASONS = 10
_KINDS = {"runaway": "error", "unclear": "warning", "warning": "warning"}

# As in `escapeData` and `escapeProperty` of @actions/core.
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def report(results: Iterable[LogResult]) -> Iterator[str]:
    """GitHub shows only a step's first ten errors, so each problem comes once before any repeats.

    A problem's annotation is its example's, which leaves one for each runaway.
    """
    totals = Totals(results)
    for number, problem in enumerate(totals.problems, start=1):
        if len(totals.verdicts) == 1:
            yield _of_run(problem.example)
        else:
            text = problem_text(number, problem, whole=True, terminal=Terminal())
            title = f"Problem {number}, in {count(problem.runs, 'run')}: {problem.title}"
            yield _of_run(problem.example, title, text)
    if totals.errors:
        yield _of_unread(totals)
    for number, problem in enumerate(totals.problems, start=1):
        for verdict in problem.verdicts[1:]:
            yield _of_run(verdict, f"Problem {number} again: {problem.title}")
    yield from (_of_run(each) for each in totals.verdicts if _is_worth_a_note(each))
    for warning in totals.warnings:
        yield _annotation("notice", warning, title="Passed over")
    if totals.skipped_files:
        yield inert(f"Skipped: {some_of(totals.skipped_files)}.\n")
    yield f"{totals}\n"


def _is_worth_a_note(verdict: Verdict) -> bool:
    return wording.level(verdict) in ("unclear", "warning") or (
        bool(verdict.review or wording.has_accepted_loop(verdict)) and not verdict.runaway
    )


def _of_run(verdict: Verdict, title: str | None = None, text: str | None = None) -> str:
    return _annotation(
        _KINDS.get(wording.level(verdict), "notice"),
        (text or verdict_text(verdict)).removeprefix(f"{wording.MARKS[wording.level(verdict)]} "),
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
