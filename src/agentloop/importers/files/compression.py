"""Decompressing files as they are read, and enforcing size limits."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, cast

from agentloop.errors import AgentloopError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

GZIP_MAGIC = b"\x1f\x8b"

HEAD_BYTES = 2**16
"""How much of a file is examined to detect its type."""
MAX_WHOLE_BYTES = 512 * 2**20
"""The limit for data that has to be held in memory at once."""
MAX_UNPACKED_BYTES = 2 * 2**30
"""The limit for one log that comes out of an archive, a compressed file or a pipe."""
MAX_DEPTH = 200
"""The limit for the nesting of arrays and objects."""
_MAX_BLANK_BYTES = 2**20
_SMALL_PIECE = 256
_SUSPECT_RATIO = 100
"""Above this compression ratio, a file's full size is measured before it is read further."""


class _LimitedReader(io.RawIOBase):
    """Reads from a decompressor, enforces the size limits, and raises `AgentloopError`."""

    def __init__(
        self,
        file: io.BufferedIOBase,
        if_cut_off: Callable[[], None] | None,
        packed: io.BufferedReader | None = None,
    ) -> None:
        self._file, self._packed = file, packed
        self._if_cut_off = if_cut_off
        self._size = self._blank = 0
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        with unpack_errors():
            data = self._read(len(view))
        view[: len(data)] = data
        self._size += len(data)
        # Megabytes of empty lines pack into nothing, and would take minutes to go through.
        self._blank = self._blank + len(data) if data.isspace() else 0
        if self._blank > _MAX_BLANK_BYTES:
            raise AgentloopError(
                "it holds more white space than the limit of 1 MB in a row: remove it"
            )
        if self._packed and self._size > _SUSPECT_RATIO * max(self._packed.tell(), HEAD_BYTES):
            packed, self._packed = self._packed, None
            check_size(_decompressed_size(packed))
        check_size(self._size)
        return len(data)

    def _read(self, size: int) -> bytes:
        """Read in small pieces: a decompressor drops the piece in which a cut-off file ends."""
        most = _SMALL_PIECE if self._if_cut_off else size
        data = bytearray()
        while len(data) < size and not self._has_ended:
            try:
                piece = self._file.read1(min(size - len(data), most))
            except EOFError:
                if not (self._if_cut_off and (data or self._size)):
                    raise
                self._if_cut_off()
                piece = b""
            data += piece
            self._has_ended = not piece
        return bytes(data)


def check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise AgentloopError(
            f"it comes to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB. "
            "If that is its real size, save it as a plain file first."
        )


def _decompressed_size(packed: io.BufferedReader) -> int:
    """Return the decompressed size, stopping past the limit. This is far quicker than parsing."""
    from xopen import xopen

    place, size = packed.tell(), 0
    packed.seek(0)
    with suppress(Exception):  # damage is reported when the reading gets there
        content = xopen(with_peek_size(HEAD_BYTES, packed), "rb", threads=0)
        while size <= MAX_UNPACKED_BYTES and (piece := content.read(2**20)):
            size += len(piece)
    packed.seek(place)
    return size


def size_limited(file: io.BufferedIOBase) -> io.BufferedReader:
    return io.BufferedReader(_LimitedReader(file, None), HEAD_BYTES)


class _NonClosingReader(io.RawIOBase):
    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        return self._file.readinto(buffer)


def with_peek_size(size: int, file: io.BufferedReader) -> io.BufferedReader:
    """Wrap a file so that `peek` returns up to `size` bytes. The caller still closes `file`."""
    return io.BufferedReader(_NonClosingReader(file), size)


def in_memory(data: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(data), HEAD_BYTES)


def decompressed(
    file: io.BufferedReader, if_cut_off: Callable[[], None] | None = None
) -> io.BufferedReader:
    """Return the file itself, or its content if it is gzip, Zstandard, xz or bzip2.

    Given `if_cut_off`, data that stops short is no error: it is called, and the file ends.
    """
    if file.peek().startswith((b"{", b"[")):  # importing every codec would slow a short command
        return file
    from xopen import xopen

    with unpack_errors():
        content = xopen(file, "rb", threads=0)
    if content is file:
        return file
    raw = _LimitedReader(
        cast(io.BufferedIOBase, content), if_cut_off, file if file.seekable() else None
    )
    return io.BufferedReader(raw, HEAD_BYTES)


def read_whole(file: IO[bytes]) -> bytes:
    whole = io.BytesIO()
    while chunk := file.read(2**20):
        whole.write(chunk)
        if whole.tell() > MAX_WHOLE_BYTES:
            raise AgentloopError(
                f"it is larger than the limit of {MAX_WHOLE_BYTES >> 20} MB for what is read "
                "in one piece. Save it as JSON Lines, which are read a line at a time."
            )
    return whole.getvalue()


@contextmanager
def unpack_errors() -> Iterator[None]:
    """Convert the many errors of archive and compression libraries to `AgentloopError`."""
    try:
        yield
    except AgentloopError:
        raise
    except Exception as error:
        reason = str(error) or type(error).__name__
        raise AgentloopError(
            f"it cannot be unpacked ({reason}): copy or download it again"
        ) from error
