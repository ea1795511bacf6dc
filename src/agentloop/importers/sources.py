"""Listing the files to read for the user's paths: in folders, in archives, on standard input."""

# `Path` would normalise the names that were given, and raise for those that it cannot stat.
# ruff: noqa: PTH110, PTH112, PTH113, PTH116, PTH118, PTH120, PTH123, PTH208

import atexit
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import NoReturn

from agentloop.errors import AgentloopError
from agentloop.importers.files.archives import CachedArchive, Opener, Zip, open_archive
from agentloop.importers.files.compression import HEAD_BYTES, in_memory, size_limited
from agentloop.importers.split_logs import LogPart, as_log_part, group_by_trace, open_as_one

_SKIPPED_FOLDERS = {".git", ".venv", "node_modules"}
_DANGLING_LINK = "it is a link to a file that does not exist: copy the file, or remove the link"
_MAX_ARCHIVE_DEPTH = 3
_PIPED_BYTES_IN_MEMORY = 16 * 2**20


@dataclass(frozen=True)
class Source:
    """A file to read, or several that are read as one. It may not be a log. It can be pickled."""

    name: str
    """The path as it was given, or `bundle.zip!inner/path` inside an archive."""
    named: bool
    """Whether the user named this file, as opposed to its being found in a folder or an archive."""
    open: Opener
    path: Path | None = None
    """Set for a file on disk."""


@dataclass
class _Listed:
    """A file that was found, with its folder, and the part of a split log that it may be."""

    source: Source
    folder: str
    part: LogPart | None = None
    is_absorbed: bool = False
    """Whether it is read with another file, or only repeats one, and so gets no source."""


def find_sources(paths: Iterable[str]) -> Iterator[Source]:
    """Yield a source for each file at `paths`. A listing error is raised when it is opened."""
    deferred: list[_Listed] = []
    names: set[str] = set()
    for listed in (each for name in paths for each in _list_path(name)):
        names.add(listed.source.name)
        if deferred or listed.part:
            deferred.append(listed)
        else:
            yield listed.source
    for (folder, kind), files in _group_parts(deferred, names).items():
        _join_parts(folder, kind, files)
    yield from (listed.source for listed in deferred if not listed.is_absorbed)


def _list_path(name: str) -> Iterator[_Listed]:
    if found := _find_by_verdict_name(name):
        yield _Listed(replace(found, named=True), "")
    elif name == "-" or not os.path.isdir(name):
        source = _named_source(name)
        yield from _expand_archives(source, source.open, os.path.dirname(name) or ".")
    else:
        for source in _walk_folder(name):
            # The folder that was given keeps its name as typed, with any slash at the end.
            is_deeper = os.sep in source.name.removeprefix(name).lstrip(os.sep)
            folder = os.path.dirname(source.name) if is_deeper else name
            yield from _expand_archives(source, source.open, folder)


def _group_parts(files: list[_Listed], names: set[str]) -> dict[tuple[str, str], list[_Listed]]:
    """Group the parts of split logs by folder and kind, and drop copies of logs in `names`."""
    groups: dict[tuple[str, str], list[_Listed]] = defaultdict(list)
    for file in files:
        if (part := file.part) and not (part.of or (file.source.named and part.kind == "event")):
            groups[file.folder, part.kind].append(file)
    for file in files:
        if (part := file.part) and part.of and not file.source.named:
            events = groups.get((part.of, "event"))
            file.is_absorbed = bool(events) or part.of in names
            if events and part.kind == "state":
                events.append(file)
    return groups


def _join_parts(folder: str, kind: str, files: list[_Listed]) -> None:
    """Give the first file of each split log a source that reads all its files."""
    are_spans = kind.endswith("spans") and len(files) > 1
    numbers = group_by_trace(file.source.open for file in files) if are_spans else repeat(0)
    logs: dict[int, list[_Listed]] = defaultdict(list)
    for number, file in zip(numbers, files, strict=False):
        logs[number].append(file)
    for first, *rest in logs.values():
        if rest or kind == "event":
            name = f"{first.source.name}+{len(rest)}" if are_spans else folder
            parts = [(file.part, file.source.open) for file in (first, *rest) if file.part]
            first.source = Source(name, first.source.named, partial(open_as_one, parts))
        for file in rest:
            file.is_absorbed = True


def _find_by_verdict_name(name: str) -> Source | None:
    """Find a source by its name in a verdict: `bundle.zip!inner/path`, or `spans.json+4`."""
    if os.path.exists(name):
        return None
    prefixes = [name[:place] for place, letter in enumerate(name) if letter == "!"]
    holders = list(filter(os.path.isfile, prefixes))
    if re.search(r"\+\d+$", name) and os.path.isfile(first := name.rpartition("+")[0]):
        folder = os.path.dirname(first)
        holders = [os.path.join(folder, each) for each in sorted(os.listdir(folder or "."))]
    found = find_sources(filter(os.path.isfile, holders))
    return next((source for source in found if source.name == name), None)


def _named_source(name: str) -> Source:
    if name != "-" and os.path.isfile(name):
        return _file_source(name, named=True)
    try:
        with open(os.dup(0) if name == "-" else name, "rb") as pipe:
            return Source(name, True, _buffer_pipe(size_limited(pipe)))
    except (AgentloopError, OSError) as error:
        return Source(name, True, partial(_raise, error))


def _buffer_pipe(pipe: io.BufferedReader) -> Opener:
    """Copy a pipe to memory or a temporary file, so that any process can open it again."""
    start = pipe.read(_PIPED_BYTES_IN_MEMORY)
    if not pipe.peek():
        return partial(in_memory, start)
    from shutil import copyfileobj
    from tempfile import NamedTemporaryFile

    copy = NamedTemporaryFile(prefix="agentloop-")  # noqa: SIM115 (closing deletes it)
    atexit.register(copy.close)
    copy.write(start)
    copyfileobj(pipe, copy)
    copy.flush()
    return partial(_open_file, Path(copy.name))


def _walk_folder(folder: str) -> Iterator[Source]:
    """Yield a folder's files recursively. Skip links to folders that overlap a walked one."""
    refused: list[OSError] = []
    walked = [Path(folder).resolve()]
    for parent, folders, files in os.walk(folder, onerror=refused.append, followlinks=True):
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        for link in [name for name in folders if Path(parent, name).is_symlink()]:
            real = Path(parent, link).resolve()
            if any(real.is_relative_to(each) or each.is_relative_to(real) for each in walked):
                folders.remove(link)
            else:
                walked.append(real)
        for name in sorted(os.path.join(parent, file) for file in files):
            if not os.path.exists(name):
                yield Source(name, False, partial(_raise, AgentloopError(_DANGLING_LINK)))
            elif os.path.isfile(name) and not _is_stdout(name):  # a pipe would never open
                yield _file_source(name, named=False)
    for error in refused:
        yield Source(error.filename, False, partial(_raise, error))


def _is_stdout(name: str) -> bool:
    """Return whether the file is standard output, as in `agentloop diagnose . > out.jsonl`."""
    with suppress(OSError):
        return os.path.samestat(os.stat(name), os.fstat(1))
    return False


def _expand_archives(
    source: Source, opener: Opener, folder: str, depth: int = 0
) -> Iterator[_Listed]:
    """Yield the members of an archive, or else the source itself."""
    try:
        with opener() as file:
            archive = open_archive(file)
            if archive is None or (isinstance(archive, Zip) and _is_one_log(archive)):
                yield _Listed(source, folder, None if archive else as_log_part(source.name, file))
                return
            if depth == _MAX_ARCHIVE_DEPTH:
                what = f"archives are nested deeper than the limit of {depth}"
                raise AgentloopError(f"{what}: unpack the outer one first")
            cached = CachedArchive(source.open)
            for member in archive.members():
                path = member.name.removeprefix("./")
                inner = Source(f"{source.name}!{path}", False, partial(cached.open, member))
                within = inner.name.rpartition("/")[0] if "/" in path else source.name
                yield from _expand_archives(inner, partial(archive.open, member), within, depth + 1)
    except (AgentloopError, OSError) as error:
        yield _Listed(replace(source, open=partial(_raise, error)), folder)


def _is_one_log(archive: Zip) -> bool:
    from agentloop.importers.registry import FORMATS  # no importer loads for a trace of ours

    return any(format.owns_zip(archive.names) for format in FORMATS if format.owns_zip)


def _file_source(name: str, *, named: bool) -> Source:
    path = Path(name).absolute()
    return Source(name, named, partial(_open_file, path), path)


def _open_file(path: Path) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(path), HEAD_BYTES)


def _raise(error: Exception) -> NoReturn:
    raise error
