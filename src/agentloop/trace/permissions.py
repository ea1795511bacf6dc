"""Creates files that only their owner can read, since a trace holds whole conversations."""

import os
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600


def create_file(path: Path, mode: int = PRIVATE) -> int:
    """Create a new file and its folders, and return a descriptor that appends to it.

    Raises `FileExistsError` only if the file itself exists. The umask applies to `mode`.
    """
    create_folder(path.parent)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, mode)
    _give_to_owner(path.parent, descriptor)
    return descriptor


def create_folder(path: Path) -> None:
    """Create a folder and those above it, unless they exist."""
    for folder in reversed([each for each in (path, *path.parents) if not each.exists()]):
        with suppress(FileExistsError):  # another process was quicker, or opening will say why
            folder.mkdir()
            _give_to_owner(folder.parent, folder)


def _give_to_owner(folder: Path, made: Path | int) -> None:
    """When running as root, `chown` a new file or folder to the owner of its parent folder.

    A CI job often runs as root in a container, while its artifacts are uploaded by the account
    that owns the mounted workspace.
    """
    if os.geteuid() == 0:
        with suppress(OSError):  # some file systems have no owners
            owner = folder.stat()
            os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(made, int))
