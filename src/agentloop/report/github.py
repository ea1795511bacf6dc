"""Verdicts as GitHub Actions annotations, each at the line where the trouble began."""

from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.present import wording
from agentloop.report.text import verdict_text
from agentloop.report.totals import Totals

# As in `escapeData` and `escapeProperty` of @actions/core.
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def report(results: Iterable[LogResult]) -> Iterator[str]:
    """GitHub shows only a step's first ten errors, so the most urgent come first."""
    totals = Totals(results)
    for verdict in totals.verdicts:
        if wording.level(verdict) != "sound":
            yield _annotation(
                "error" if verdict.runaway else "warning",
                verdict_text(verdict).removeprefix(f"{wording.MARKS[wording.level(verdict)]} "),
                file=verdict.source,
                line=verdict.onset and verdict.onset.line,
                title=wording.title(verdict),
            )
    for source, error in totals.errors:
        yield _annotation("error", error, file=source, title="Unreadable trace")
    for warning in totals.warnings:
        yield _annotation("notice", warning, title="Passed over")
    yield f"{totals}\n"


def _annotation(kind: str, message: str, **properties: object) -> str:
    settings = ",".join(
        f"{name}={str(value).translate(_IN_PROPERTY)}"
        for name, value in properties.items()
        if value not in (None, "-")  # standard input is no file to point at
    )
    return f"::{kind} {settings}::{message.translate(_IN_MESSAGE)}\n"
