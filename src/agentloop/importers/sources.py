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
from pathlib import Path
from typing import NamedTuple, NoReturn

from agentloop.errors import AgentloopError
from agentloop.importers.files.archives import CachedArchive, Opener, Zip, open_archive
from agentloop.importers.files.compression import HEAD_BYTES, in_memory, size_limited
from agentloop.importers.split_logs import LogPart, as_part, group_by_trace, open_as_one

_SKIPPED_FOLDERS = {".git", ".venv", "node_modules"}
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


class _Listed(NamedTuple):
    source: Source
    folder: str
    part: LogPart | None = None


def find_sources(paths: Iterable[str]) -> Iterator[Source]:
    """Yield a source for each file at `paths`. A listing error is raised when it is opened."""
    deferred: list[_Listed] = []
    given: set[str] = set()
    for listed in (each for name in paths for each in _list_path(name)):
        if deferred or listed.part:
            deferred.append(listed)
        else:
            given.add(listed.source.name)
            yield listed.source
    yield from _with_parts_joined(deferred, given)


def _list_path(name: str) -> Iterator[_Listed]:
    if found := _by_verdict_name(name):
        yield _Listed(replace(found, named=True), "")
    elif name == "-" or not os.path.isdir(name):
        yield from _expand_archives(
            source := _named_source(name), source.open, os.path.dirname(name) or "."
        )
    else:
        for source in _walk_folder(name):
            # The folder that was given keeps its spelling, such as a slash at the end.
            is_deeper = os.sep in source.name.removeprefix(name).lstrip(os.sep)
            folder = os.path.dirname(source.name) if is_deeper else name
            yield from _expand_archives(source, source.open, folder)


def _with_parts_joined(listed: list[_Listed], given: set[str]) -> Iterator[Source]:
    """Merge the files of each split log into one source, at the position of its first file."""
    sources: list[Source | None] = [each.source for each in listed]
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (source, folder, part) in enumerate(listed):
        if part and not part.of and not (source.named and part.kind == "event"):
            groups[folder, part.kind].append(place)
    names = given | {each.source.name for each in listed}
    for place, (source, _, part) in enumerate(listed):
        if part and not source.named and ((part.of, "event") in groups or part.of in names):
            sources[place] = None
            groups[part.of, "event"] += [place] if part.kind == "state" else []
    for (folder, kind), places in groups.items():
        are_spans = kind.endswith("spans") and len(places) > 1
        openers = [listed[place].source.open for place in places]
        for group in group_by_trace(openers) if are_spans else [list(range(len(places)))]:
            files = [listed[places[at]] for at in group]
            if len(files) > 1 or (files and kind == "event"):
                name = f"{files[0].source.name}+{len(files) - 1}" if are_spans else folder
                opener = partial(open_as_one, [(f.part, f.source.open) for f in files if f.part])
                for at in group:
                    sources[places[at]] = None
                sources[places[group[0]]] = Source(name, files[0].source.named, opener)
    return filter(None, sources)


def _by_verdict_name(name: str) -> Source | None:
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
        return _on_disk(name, named=True)
    try:
        with open(os.dup(0) if name == "-" else name, "rb") as pipe:
            return Source(name, True, _buffer_pipe(size_limited(pipe)))
    except (AgentloopError, OSError) as error:
        return Source(name, True, partial(_fail, error))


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
    return partial(_open, Path(copy.name))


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
                what = (
                    "it is a link to a file that does not exist: copy the file, or remove the link"
                )
                yield Source(name, False, partial(_fail, AgentloopError(what)))
            elif os.path.isfile(name) and not _is_stdout(name):  # a pipe would never open
                yield _on_disk(name, named=False)
    for error in refused:
        yield Source(error.filename, False, partial(_fail, error))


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
                yield _Listed(source, folder, None if archive else as_part(source.name, file))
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
        yield _Listed(replace(source, open=partial(_fail, error)), folder)


def _is_one_log(archive: Zip) -> bool:
    from agentloop.importers.registry import FORMATS  # no importer loads for a trace of ours

    return any(format.owns_zip(archive.names) for format in FORMATS if format.owns_zip)


def _on_disk(name: str, *, named: bool) -> Source:
    path = Path(name).absolute()
    return Source(name, named, partial(_open, path), path)


def _open(path: Path) -> io.BufferedReader:
    return io.BufferedReader(io.FileIO(path), HEAD_BYTES)


def _fail(error: Exception) -> NoReturn:
    raise error
