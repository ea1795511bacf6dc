"""Reading files as streams of bytes: decompressing them, and enforcing size limits."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, cast

from agentloop.errors import AgentloopError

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


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._pending = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the whole buffer, since format detection relies on a single `peek`."""
        while len(self._pending) < len(buffer) and (chunk := next(self._chunks, None)) is not None:
            self._pending += chunk
        size = min(len(buffer), len(self._pending))
        buffer[:size] = self._pending[:size]
        del self._pending[:size]
        return size


def from_chunks(chunks: Iterator[bytes], peek_size: int = HEAD_BYTES) -> io.BufferedReader:
    """Return a file whose content is the chunks, which are consumed only as it is read."""
    return io.BufferedReader(_ChunkReader(chunks), peek_size)


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, HEAD_BYTES), b"")


def with_peek_size(size: int, file: io.BufferedReader) -> io.BufferedReader:
    """Wrap a file so that `peek` returns up to `size` bytes. The caller still closes `file`."""
    return from_chunks(chunks_of(file), size)


def in_memory(data: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(data), HEAD_BYTES)


def check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        limit = f"the limit of {MAX_UNPACKED_BYTES >> 30} GB"
        raise AgentloopError(f"it unpacks to more than {limit}: save it as a plain file first")


def size_limited(file: IO[bytes], packed: io.BufferedReader | None = None) -> io.BufferedReader:
    """Wrap a file so that it raises past the size limits. `packed` is its compressed source."""
    return from_chunks(_checked_chunks(file, packed))


def _checked_chunks(file: IO[bytes], packed: io.BufferedReader | None) -> Iterator[bytes]:
    size = blank = 0
    with unpack_errors():
        for chunk in chunks_of(file):
            check_size(size := size + len(chunk))
            # Megabytes of empty lines pack into nothing, and would take minutes to go through.
            blank = blank + len(chunk) if chunk.isspace() else 0
            if blank > _MAX_BLANK_BYTES:
                raise AgentloopError("it holds over 1 MB of white space in a row: remove it")
            if packed and size > _SUSPECT_RATIO * max(packed.tell(), HEAD_BYTES):
                check_size(_decompressed_size(packed))
                packed = None
            yield chunk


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
    if if_cut_off:
        content = from_chunks(_read_until_cut(cast(io.BufferedIOBase, content), if_cut_off))
    return size_limited(content, file if file.seekable() else None)


def _read_until_cut(file: io.BufferedIOBase, if_cut_off: Callable[[], None]) -> Iterator[bytes]:
    """Yield small pieces, since a decompressor drops the piece in which a cut-off file ends."""
    yield file.read1(_SMALL_PIECE)  # a file that is cut off before any data is an error
    try:
        yield from iter(partial(file.read1, _SMALL_PIECE), b"")
    except EOFError:
        if_cut_off()


def read_whole(file: IO[bytes]) -> bytes:
    whole = io.BytesIO()
    while chunk := file.read(2**20):
        whole.write(chunk)
        if whole.tell() > MAX_WHOLE_BYTES:
            raise AgentloopError(
                f"it is larger than the limit of {MAX_WHOLE_BYTES >> 20} MB for one document. "
                "Save it as JSON Lines, which are read a line at a time."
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
