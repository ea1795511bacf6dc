"""Streams a server's response back to the proxy's client, or sends a response of our own."""

import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web
from msgspec.structs import replace

from agentloop.apis.base import Api, Response
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.proxy.outbound import NETWORK_ERRORS, end_to_end_headers, without

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def decoder(headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Return a function that decompresses a body chunk by chunk, by its Content-Encoding."""
    coding = headers.get("content-encoding", "").lower()
    if coding not in ("zstd", "gzip", "deflate"):
        return bytes
    new_frame: Callable[[], Any] = (
        zstd.ZstdDecompressor
        if coding == "zstd"
        else partial(zlib.decompressobj, zlib.MAX_WBITS | 32)
    )
    frame = new_frame()

    def decode(piece: bytes) -> bytes:
        nonlocal frame
        decoded = []
        with suppress(zlib.error, zstd.ZstdError):  # the receiver gets the same corrupt bytes
            while piece:  # a body may be several frames, each compressed by itself
                if frame.eof:
                    frame = new_frame()
                decoded.append(frame.decompress(piece))
                piece = frame.unused_data
        return b"".join(decoded)

    return decode


async def relay(
    source: aiohttp.ClientResponse,
    request: web.BaseRequest,
    exchange: LiveExchange,
    location: str | None,
) -> web.StreamResponse:
    """Stream a response to the client, holding its last chunk until the reply is recorded.

    `location` replaces that of a redirect.
    """
    exchange.start(source.status, source.headers)
    decode = decoder(source.headers) if exchange.run is not None else bytes
    headers, rewrite = end_to_end_headers(source.headers), exchange.rewrite
    if rewrite:
        headers = without(headers, "content-encoding", "content-length")
    if location:
        headers = [*without(headers, "location"), ("Location", location)]
    response = web.StreamResponse(status=source.status, headers=headers)
    # A client may retry or redirect on the status alone, so hold that back until it is recorded.
    is_held = source.status >= 300 and exchange.run is not None
    with suppress(ConnectionError):  # the client has gone
        if not is_held:
            await response.prepare(request)
        while not source.content.at_eof():
            try:
                piece = await (source.content.read() if is_held else source.content.readany())
            except NETWORK_ERRORS as error:
                exchange.finish(error)
                return _hang_up(request, response)
            exchange.add(decoded := decode(piece))
            if source.content.at_eof():
                exchange.finish()
            await response.prepare(request)
            await response.write((decoded and rewrite(decoded)) if rewrite else piece)
        exchange.finish()
        if rewrite:
            await response.write(rewrite(b""))
    return response


def bad_gateway(api: Api, error: Exception) -> Response | None:
    """Build the 502 response for when the server, or the user's proxy, cannot be reached."""
    failure = api.error(502, "api_error", f"agentloop: no response from the server: {error}")
    # Drop our no-retry header, so that the client may retry.
    return api.write_reply(replace(failure, headers=None), {})


def without_urls(error: Exception) -> Exception:
    """Return the error without aiohttp's URL, which may hold the login of the user's proxy."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return ConnectionError(f"your own proxy answered {error.status} {error.message}")
    if isinstance(error, aiohttp.ClientResponseError):
        return ConnectionError(error.message)
    return error


def serve(request: web.BaseRequest, response: Response | None) -> web.StreamResponse:
    """Answer with a response of our own, or for None break the connection."""
    if response is None:
        return _hang_up(request, web.Response())
    served = web.Response(status=response.status, headers=response.headers, body=response.body)
    if "content-length" in response.headers:  # given only for a body that broke off
        served.force_close()
    return served


def _hang_up(request: web.BaseRequest, response: web.StreamResponse) -> web.StreamResponse:
    """Close the connection, so that the client does not take a partial body for a complete one."""
    if request.transport:
        request.transport.close()
    return response
