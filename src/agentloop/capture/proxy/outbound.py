"""Opens the proxy's connections to servers, through the user's own proxy if there is one."""

import asyncio
import os
import ssl
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from ipaddress import ip_address
from urllib.request import getproxies

import aiohttp
from yarl import URL

from agentloop.apis.base import Response
from agentloop.capture.proxy.certificates import verifying_context
from agentloop.capture.proxy.routes import no_proxy_covers, web_url
from agentloop.errors import AgentloopError

LONGEST_HEADER = 2**20
"""Some tokens are longer than aiohttp allows by default."""
NETWORK_ERRORS = (aiohttp.ClientError, OSError, ValueError)
TUNNEL_BUFFER = 2**20

Headers = list[tuple[str, str]]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_HOP_BY_HOP = (
    *("connection", "expect", "host", "keep-alive", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
)


class RefusedHandshakeError(Exception):
    """The server answered a request for a WebSocket with this response, such as a redirect."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Outbound:
    """Sends requests and opens connections, on one event loop.

    Each `url` may hold a `user:password@` to log in with.
    """

    def __init__(self, no_proxy: Sequence[str], dotenv: Mapping[str, list[str]]) -> None:
        self._proxy_for = partial(proxy_for, no_proxy=no_proxy, proxies=getproxies())
        self._dotenv = dotenv

    async def send(
        self, method: str, url: URL, headers: Headers, body: bytes | aiohttp.StreamReader
    ) -> aiohttp.ClientResponse:
        """Forward a request without adding default headers, or decompressing the response."""
        if isinstance(body, bytes):
            headers = without(headers, "content-length")
        return await self._session.request(
            method,
            url.with_user(None),
            headers=_with_login(headers, url),
            data=body or None,
            allow_redirects=False,
            proxy=(proxy := self._proxy_for(url)),
            ssl=self._ssl_option(url, proxy),
        )

    async def open_websocket(self, url: URL, headers: Headers) -> aiohttp.ClientWebSocketResponse:
        offered = (value for name, value in headers if name.lower() == "sec-websocket-protocol")
        return await self._session.ws_connect(
            url.with_user(None),
            headers=_with_login(without(headers, "sec-websocket-"), url),
            protocols=" ".join(offered).replace(",", " ").split(),
            max_msg_size=0,
            proxy=(proxy := self._proxy_for(url)),
            ssl=self._ssl_option(url, proxy),
        )

    async def open_tunnel(self, url: URL) -> tuple[bytes | None, Streams]:
        """Connect to the URL's host. Return the user's proxy's answer, if any, and the streams."""
        if (proxy := self._proxy_for(url)) is None:
            return None, await asyncio.open_connection(url.raw_host, url.port, limit=TUNNEL_BUFFER)
        reader, writer = await asyncio.open_connection(
            proxy.raw_host,
            proxy.port,
            limit=TUNNEL_BUFFER,
            ssl=self._context if proxy.scheme == "https" else None,
        )
        target = f"{url.host_subcomponent}:{url.port}"
        login = f"Proxy-Authorization: {basic_login(proxy)}\r\n" if proxy.user else ""
        writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
        try:
            return await reader.readuntil(b"\r\n\r\n"), (reader, writer)
        except BaseException:
            writer.close()
            raise

    async def aclose(self) -> None:
        await self._session.close()

    @cached_property
    def _context(self) -> ssl.SSLContext:
        return verifying_context(os.environ, self._dotenv)

    def _ssl_option(self, *urls: URL | None) -> ssl.SSLContext | bool:
        """Return aiohttp's `ssl` option. The roots are slow to load, so only HTTPS loads them."""
        return self._context if any(url and url.scheme == "https" for url in urls) else True

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        # Not `trust_env`, which would also add credentials from ~/.netrc.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),  # the client's own time-out is the one that counts
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            auto_decompress=False,
            middlewares=[_raise_refused_handshake],
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
        )


def proxy_for(url: URL, no_proxy: Sequence[str], proxies: Mapping[str, str]) -> URL | None:
    """Return the user's proxy for this URL, or None if it is reached directly."""
    host = url.raw_host or ""
    if _is_loopback(host) or any(no_proxy_covers(each, host) for each in no_proxy):
        return None
    return users_proxy(url.scheme, proxies)


def users_proxy(scheme: str, proxies: Mapping[str, str]) -> URL | None:
    """Return the user's proxy for this scheme, if any. Raise if it is not an HTTP proxy."""
    kind = scheme if scheme in proxies else "all"
    if not (text := proxies.get(kind)):
        return None
    if url := web_url(text if "://" in text else f"http://{text}"):
        return url
    raise AgentloopError(
        f"{kind.upper()}_PROXY is not an HTTP proxy, which is the only kind that agentloop can "
        f"forward to. Set {scheme.upper()}_PROXY to one, or use agentloop.record in Python."
    )


def basic_login(url: URL) -> str:
    """Return the Basic authorization header value for the URL's `user:password@`."""
    pair = f"{url.user or ''}:{url.password or ''}"
    return f"Basic {b64encode(pair.encode()).decode()}"


def end_to_end_headers(headers: Mapping[str, str]) -> Headers:
    """Return the headers without the hop-by-hop ones, which apply to a single connection."""
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


def without(headers: Headers, *prefixes: str) -> Headers:
    return [(name, value) for name, value in headers if not name.lower().startswith(prefixes)]


async def _raise_refused_handshake(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raise if the server refuses a WebSocket.

    aiohttp itself would drop the body of the refusal, and follow a redirect with the client's key.
    """
    response = await send(request)
    if "sec-websocket-key" in request.headers and response.status != 101:
        async with response:
            headers = dict(without(end_to_end_headers(response.headers), "content-length"))
            raise RefusedHandshakeError(Response(response.status, headers, await response.read()))
    return response


def _with_login(headers: Headers, url: URL) -> Headers:
    """Replace the Authorization header with the URL's `user:password@`, if any, as the SDKs do."""
    if not (url.user or url.password):
        return headers
    return [("Authorization", basic_login(url)), *without(headers, "authorization")]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
