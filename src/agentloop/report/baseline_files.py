"""Reading a baseline from earlier verdicts in JSON, from earlier logs, or from a mix of both."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NoReturn

import msgspec

from agentloop.batch import read_each, sweep
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.files.packing import decompressed
from agentloop.importers.files.records import Damage, Record, records_in
from agentloop.importers.files.text import as_utf8
from agentloop.importers.sources import Source, find_sources
from agentloop.report.baseline import Baseline, EarlierRun

_HEAD_BYTES = 4096
_OPENS_AS_VERDICT = re.compile(
    rb'\s*\[?\s*\{(?=[^{]*"calls": ?\d)(?=[^{]*"(?:runaway|evidence|findings)":)'
)
"""Fields before a verdict's first inner object, whether its keys are as written or sorted."""


def separate_sources(
    path: str, paths: Sequence[str], compared: list[Source]
) -> tuple[list[Source], list[Source]]:
    """Return the baseline's files and those to compare. If one holds the other, it loses those.

    Otherwise runs would make their own problems known. Only the same path for both asks for that.
    """
    earlier = list(find_sources([path]))
    if list(map(Path, paths)) == [Path(path)]:
        return earlier, compared

    def without(sources: list[Source], others: list[Source]) -> list[Source]:
        names = {os.path.realpath(other.name) for other in others}
        return [source for source in sources if os.path.realpath(source.name) not in names]

    rest = without(compared, earlier)
    return (earlier, rest) if rest else (without(earlier, compared), compared)


def read_baseline(
    path: str, sources: list[Source], settings: Settings, jobs: int | None
) -> Baseline:
    """Read the files found at `path`, or raise if any cannot be read. A folder may be empty."""
    runs = read_each(partial(_runs_in, settings=settings), sources, jobs)
    baseline = Baseline(chain.from_iterable(runs))
    if not baseline.runs and any(not Path(each.name).name.startswith(".") for each in sources):
        _refuse(f"{path} holds no verdict and no run.")
    return baseline


def _runs_in(source: Source, settings: Settings) -> list[EarlierRun]:
    if _holds_verdicts(source):
        return list(_read_verdicts(source))
    (result,) = sweep([source], settings, jobs=1)
    if result.error:
        _refuse(result.error)
    return msgspec.convert(result.verdicts, list[EarlierRun], from_attributes=True)


def _holds_verdicts(source: Source) -> bool:
    with suppress(AgentloopError, OSError), source.open() as packed:  # a log's reader says why
        head = as_utf8(decompressed(packed, lambda: None)).read(_HEAD_BYTES)
        return _OPENS_AS_VERDICT.match(head) is not None
    return False


def _read_verdicts(source: Source) -> Iterator[EarlierRun]:
    with source.open() as packed:
        cut_off = partial(_refuse, f"{source.name}: the compressed file is cut off.")
        for entry in records_in(as_utf8(decompressed(packed, cut_off))):
            yield _as_run(entry, source)


def _as_run(entry: Record | Damage, source: Source) -> EarlierRun:
    where = f"{source.name}: line {entry.line}"
    if isinstance(entry, Damage):
        _refuse(f"{where}: {entry.reason}.")
    try:
        return msgspec.convert(entry.value, EarlierRun)
    except msgspec.ValidationError as error:
        _refuse(f"{where} is not a verdict: {error}.")


def _refuse(reason: str) -> NoReturn:
    raise AgentloopError(
        f"the baseline cannot be used: {reason.removesuffix('.')}. Give --baseline whole logs, "
        "or verdicts that `diagnose --format json` wrote."
    )
