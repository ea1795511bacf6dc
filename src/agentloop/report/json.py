"""Verdicts as JSON Lines, each written as soon as it is known."""

from collections.abc import Iterable, Iterator

import msgspec

from agentloop.batch import LogResult
from agentloop.present.joblog import inert
from agentloop.present.wording import shown
from agentloop.report.criteria import Criteria


def report(results: Iterable[LogResult], _: Criteria) -> Iterator[str]:
    for result in results:
        for verdict in result.verdicts:
            # Even as an escape, a lone surrogate makes DuckDB refuse the whole file.
            yield inert(msgspec.json.encode(shown(verdict)).decode()) + "\n"
