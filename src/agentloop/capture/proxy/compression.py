"""Decompresses HTTP bodies for the recording. The forwarded bytes stay unchanged."""

import sys
import zlib
from collections.abc import Callable, Mapping

from agentloop.capture.proxy.outbound import Headers

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZLIB = ("gzip", "deflate")


def decoder(headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Return a function that decompresses a body chunk by chunk, by its Content-Encoding."""
    coding = headers.get("content-encoding", "").lower()
    decompress: Callable[[bytes], bytes]
    if coding == "zstd":
        decompress = zstd.ZstdDecompressor().decompress
    elif coding in _ZLIB:
        decompress = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
    else:
        return bytes

    def decode(piece: bytes) -> bytes:
        try:
            return decompress(piece)
        except (zlib.error, zstd.ZstdError, EOFError):
            return b""  # the receiver gets the same corrupt bytes

    return decode


def restrict_accept_encoding(headers: Headers) -> Headers:
    """Return the headers with Accept-Encoding limited to what we can decompress in mid-stream."""

    def readable(accepted: str) -> str:
        codings = (each.strip() for each in accepted.split(","))
        return ", ".join(each for each in codings if each.startswith(_ZLIB)) or "identity"

    return [
        (name, readable(value) if name.lower() == "accept-encoding" else value)
        for name, value in headers
    ]
