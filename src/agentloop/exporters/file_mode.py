"""Choosing an output file's permissions, so that they are no wider than those of its sources."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentloop.importers.sources import Source
from agentloop.trace.permissions import PRIVATE

_READ_WRITE_ALL = 0o666


def source_files(sources: Iterable[Source]) -> set[Path]:
    """Return the files on disk that hold the sources. For an archive member, it is the archive."""
    files: set[Path] = set()
    for source in sources:
        name = "/dev/stdin" if source.name == "-" or source.name.startswith("-!") else source.name
        archives = [name[:place] for place, letter in enumerate(name) if letter == "!"]
        path = source.path or Path(next(filter(os.path.isfile, archives), name))
        files.add(path)
        if not source.path and os.path.isdir(path):  # noqa: PTH112 (a folder of events)
            files.update(path.parent.glob("*.json"), path.glob("*.json"))
    return files


def allowed_mode(output: Path, group: int, files: Iterable[Path]) -> int:
    """Return the widest mode for `output`, in `group`, that the umask and all `files` allow."""
    umask = os.umask(0o077)
    os.umask(umask)
    mode, shared_folders = _READ_WRITE_ALL & ~umask, set(output.resolve().parents)
    try:
        for file in files:
            for limit in _limits(file, group, shared_folders):
                mode &= limit | PRIVATE
    except OSError:  # a source has gone, or cannot be looked at
        return mode & PRIVATE
    return mode


def _limits(file: Path, group: int, shared_folders: set[Path]) -> Iterator[int]:
    """Yield the access that the file allows, and each folder that guards it but not the output."""
    status = file.stat()
    is_on_disk = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    yield _access(status, group) if is_on_disk else 0  # a pipe does not say who may read its data
    for folder in set(file.resolve().parents) - shared_folders:
        may_enter = _access(folder.stat(), group) & 0o011
        yield may_enter * 0o6  # turns each execute bit into read and write


def _access(status: os.stat_result, group: int) -> int:
    """Return the file's mode as it applies to `group` and to everyone else."""
    if status.st_gid == group:
        return status.st_mode
    common = status.st_mode & status.st_mode >> 3 & 0o007
    return common << 3 | common
