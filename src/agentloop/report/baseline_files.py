"""Reading a baseline from earlier verdicts in JSON, from earlier logs, or from a mix of both."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from math import inf
from os.path import realpath
from pathlib import Path
from typing import NoReturn

import msgspec

from agentloop.batch import read_each, sweep
from agentloop.diagnosis.settings import Settings
from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import decompressed, with_peek_size
from agentloop.importers.files.records import Damage, Record, records_in
from agentloop.importers.files.text import as_utf8
from agentloop.importers.sources import Source, find_sources
from agentloop.report.baseline import Baseline, EarlierRun
from agentloop.trace.fields import has
from agentloop.trace.text import some_of

_HEAD_BYTES = 2**16


def separate_sources(
    earlier_paths: Sequence[str], paths: Sequence[str], compared: list[Source]
) -> tuple[list[Source], list[Source]]:
    """Return the baseline's files, and the files to compare with them.

    A file that both sides hold goes to the side whose path is nearer to it, so that runs never
    make their own problems known by accident. Only the very same path counts it on both sides.
    """
    earlier = list(find_sources(earlier_paths))
    shared = set(map(_real_name, earlier)) & set(map(_real_name, compared))

    def nearness(name: str, given: Sequence[str]) -> int:
        return max((len(path) for path in map(realpath, given) if name.startswith(path)), default=0)

    # A link can lead outside all the paths. Such a file is compared, which is the safe side.
    lead = {name: (nearness(name, paths) or inf) - nearness(name, earlier_paths) for name in shared}
    return (
        [source for source in earlier if lead.get(_real_name(source), 0) <= 0],
        [source for source in compared if lead.get(_real_name(source), 0) >= 0],
    )


def _real_name(source: Source) -> str:
    return realpath(source.name)


def read_baseline(
    sources: list[Source], settings: Settings, jobs: int | None, *, learn: int = 0
) -> Baseline:
    """Read a baseline, or raise if any of it cannot be read. An empty folder gives no runs.

    It is still learning while fewer than `learn` files have runs.
    """
    files = list(read_each(partial(_runs_in, settings=settings), sources, jobs))
    visible = [source.name for source in sources if not Path(source.name).name.startswith(".")]
    if visible and not any(files):
        _refuse(f"{some_of(visible)}: no verdict and no run was found")
    return Baseline(chain.from_iterable(files), is_learning=sum(map(bool, files)) < learn)


def _runs_in(source: Source, settings: Settings) -> list[EarlierRun]:
    if _holds_verdicts(source):
        return list(_read_verdicts(source))
    (result,) = sweep([source], settings, jobs=1)
    if result.error:
        _refuse(result.error)
    return msgspec.convert(result.verdicts, list[EarlierRun], from_attributes=True)


def _holds_verdicts(source: Source) -> bool:
    with suppress(AgentloopError, OSError), source.open() as packed:  # a log's reader says why
        file = with_peek_size(_HEAD_BYTES, as_utf8(decompressed(packed, lambda: None)))
        if b'"runaway"' in file.peek():  # or a large log would be parsed twice
            first = next(records_in(file), None)
            return isinstance(first, Record) and has(first.value, "runaway")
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
