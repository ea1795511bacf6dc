"""Forwards a request that the proxy has received, and streams the response to its client."""

import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web
from msgspec.structs import replace
from yarl import URL

from agentloop.apis.base import Api, Response
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.providers import host_of
from agentloop.apis.registry import api_for_request
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.proxy.outbound import NETWORK_ERRORS, Headers, end_to_end_headers, without
from agentloop.capture.proxy.routes import Route
from agentloop.capture.unread import WEBSOCKET, request_label
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import MAX_LINE_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd
_NO_SERVER = URL("http://replay.invalid")


class Outgoing(NamedTuple):
    """A request as the proxy sends it on."""

    url: URL
    headers: Headers
    body: bytes | aiohttp.StreamReader


class Incoming(NamedTuple):
    """A client's request, and where it was going."""

    request: web.BaseRequest
    route: Route
    target: str
    """Its path and query on the real server."""
    prefix: str = ""
    """The secret path prefix before the target, if the request came by a redirected variable."""

    @property
    def method(self) -> str:
        is_upgrade = self.request.headers.get("upgrade", "").lower() == "websocket"
        return WEBSOCKET if is_upgrade else self.request.method

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def url(self) -> URL:
        server = self.route.server or _NO_SERVER
        return URL(f"{server.scheme}://{server.raw_authority}{self.target}", encoded=True)

    @property
    def host(self) -> str | None:
        return host_of(str(self.route.server or ""))

    @property
    def label(self) -> str:
        return request_label(self.method, self.host, self.path)

    @property
    def api(self) -> Api | None:
        """The API that this request asks for a model's reply, if it is one that we can parse."""
        if self.method != WEBSOCKET:
            return api_for_request(self.method, self.path)
        return api_for_request("POST", self.path, [OPENAI_RESPONSES])

    @property
    def has_json(self) -> bool:
        """True if the body is JSON, and small enough to hold in memory."""
        size = self.request.content_length or 0
        return "json" in self.request.content_type and 0 < size < MAX_LINE_BYTES

    def with_version(self) -> "Incoming":
        """Return a copy with the API's path prefix, such as `/v1`, if the client left it out."""
        if (api := self.api) is None or not api.path.endswith(self.path):
            return self
        return self._replace(target=api.path.removesuffix(self.path) + self.target)

    async def as_received(self, *, is_read: bool) -> Outgoing:
        """Build the unchanged request. Unless `is_read`, stream its body, which may be large."""
        request = self.request
        body = request.content if request.body_exists and not is_read else await request.read()
        return Outgoing(self.url, end_to_end_headers(request.headers), body)

    def as_recorded(self, original: Outgoing, api: Api, edited: Json | None) -> Outgoing:
        """Build the request with the hooks' edit, accepting only encodings that we can decode."""
        headers = [
            (name, _decodable(value) if name.lower() == "accept-encoding" else value)
            for name, value in original.headers
        ]
        if edited is None:
            return original._replace(headers=headers)
        target, body = api.encode_request(self.target, edited)
        url = self._replace(target=target).url
        return Outgoing(url, without(headers, "content-encoding"), dumps(body))


def _decodable(accept_encoding: str) -> str:
    """Limit an Accept-Encoding header to what we can decompress in mid-stream."""
    codings = (each.strip() for each in accept_encoding.split(","))
    return ", ".join(each for each in codings if each.startswith(("gzip", "deflate"))) or "identity"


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
