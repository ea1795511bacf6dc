"""Briefs as a report, for a person to read or to hand to a model of their own."""

from collections.abc import Iterable, Iterator

from agentloop.batch import LogResult
from agentloop.present.joblog import inert
from agentloop.report.criteria import Criteria


def report(results: Iterable[LogResult], _: Criteria) -> Iterator[str]:
    between = ""
    for result in results:
        for brief in filter(None, result.briefs):
            yield f"{between}{inert(brief.text)}\n"
            between = "\n"
    if not between:
        yield "No run needs a brief: none that was read is a runaway or unfinished.\n"
