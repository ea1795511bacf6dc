"""Reading the members of zip and tar files without extracting them."""

import io
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from threading import get_ident
from typing import IO, NamedTuple, cast

from agentloop.errors import AgentloopError
from agentloop.importers.files.compression import (
    check_size,
    decompressed,
    in_memory,
    read_whole,
    size_limited,
    unpack_errors,
)

Opener = Callable[[], io.BufferedReader]


class Member(NamedTuple):
    name: str
    place: int
    """Its number in a zip file, or the offset of its data in a tar file."""
    size: int


class Zip:
    def __init__(self, file: io.BufferedReader) -> None:
        if sys.version_info >= (3, 14):
            import zipfile
        else:  # with Zstandard, which Inspect compresses its logs with
            from backports.zstd import zipfile

        with unpack_errors():
            self._zip = zipfile.ZipFile(_seekable(file))
        self.names = self._zip.namelist()

    def members(self) -> list[Member]:
        return sorted(
            Member(info.filename, place, info.file_size)
            for place, info in enumerate(self._zip.infolist())
            if not info.filename.endswith("/")
        )

    def open(self, member: Member) -> io.BufferedReader:
        check_size(member.size)
        with unpack_errors():
            return size_limited(self._zip.open(self._zip.infolist()[member.place]))


class Tar:
    def __init__(self, file: io.BufferedReader) -> None:
        if sys.version_info >= (3, 14):
            import tarfile
        else:
            from backports.zstd import tarfile

        with unpack_errors():
            # Without `ignore_zeros`, a damaged header would silently end the list of members.
            self._tar = tarfile.TarFile.open(fileobj=_seekable(file), ignore_zeros=True)

    def members(self) -> Iterator[Member]:
        with unpack_errors():
            for info in self._tar:
                if info.isfile():
                    yield Member(info.name, info.offset_data, info.size)

    def open(self, member: Member) -> io.BufferedReader:
        check_size(member.size)
        info = self._tar.tarinfo(member.name)
        info.offset_data, info.size = member.place, member.size
        return size_limited(cast(IO[bytes], self._tar.extractfile(info)))


def open_archive(file: io.BufferedReader) -> Zip | Tar | None:
    """Open a zip or tar file, compressed or not. Otherwise return None, and consume nothing."""
    head, place = file.peek(), file.tell() if file.seekable() else None
    with suppress(AgentloopError):  # reported later, when it is read as a log
        head = decompressed(in_memory(head) if place is None else file, lambda: None).peek()
    if place is not None:
        file.seek(place)
    if head.startswith(b"PK\x03\x04"):
        return Zip(decompressed(file))
    return Tar(file) if head.startswith(b"ustar", 257) else None


def _seekable(file: io.BufferedReader) -> IO[bytes]:
    return file if file.seekable() else io.BytesIO(read_whole(file))


@dataclass(frozen=True)
class CachedArchive:
    """Opens the members of an archive, which is itself opened once per process and thread.

    Opening it for each member would take quadratic time: a zip file's directory would be parsed
    again, and a gzipped tar file unpacked again up to the member.
    """

    opener: Opener = field(compare=False)
    token: bytes = field(default_factory=lambda: os.urandom(16))

    def open(self, member: Member) -> io.BufferedReader:
        archive = _open_cached(self, os.getpid(), get_ident())
        file = archive.open(member)
        vars(file)["archive"] = archive  # which is closed once nothing refers to it
        return file


def close_cached_archives() -> None:
    """Close the cached archives. An archive that is still being read stays open."""
    _open_cached.cache_clear()


@lru_cache(maxsize=8)
def _open_cached(cached: CachedArchive, _process: int, _thread: int) -> Zip | Tar:
    file = cached.opener()
    archive = open_archive(file)
    if archive is None:
        raise AgentloopError("the archive changed while it was being read: try again")
    weakref.finalize(archive, file.close)
    return archive
