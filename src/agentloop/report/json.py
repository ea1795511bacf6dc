"""Verdicts as JSON Lines, each written as soon as it is known."""

from collections.abc import Iterable, Iterator

import msgspec

from agentloop.batch import Reading
from agentloop.present.wording import shown


def report(readings: Iterable[Reading]) -> Iterator[str]:
    for reading in readings:
        for verdict in reading.verdicts:
            # Even as an escape, a lone surrogate makes DuckDB refuse the whole file.
            yield msgspec.json.encode(shown(verdict)).decode() + "\n"
