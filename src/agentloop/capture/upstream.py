"""The servers that the proxy forwards to."""

import gzip
import os
import zlib
from collections.abc import Callable, Mapping
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from agentloop.apis.registry import DEFAULT_API, base_url_variables
from agentloop.errors import AgentloopError

_HOP_BY_HOP = (
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
_DECODABLE = ("gzip", "deflate")


class Upstream:
    def __init__(self, base_url: str) -> None:
        self._base = _parsed(base_url)
        self._via = _corporate_proxy(self._base)
        self._session: aiohttp.ClientSession | None = None

    def __str__(self) -> str:
        """Without the credentials that a URL may hold."""
        return str(self._base.origin())

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> aiohttp.ClientResponse:
        """Pass a request on with no header of our own. The body comes back as it was sent."""
        # Not `trust_env`, which would also add credentials from ~/.netrc.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),  # the client's own time-out is the one that counts
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            auto_decompress=False,
        )
        return await self._session.request(
            method,
            URL(str(self._base).rstrip("/") + target, encoded=True),
            headers=[
                (name, _decodable(value) if name.lower() == "accept-encoding" else value)
                for name, value in end_to_end(headers)
                if name.lower() != "content-length"
            ],
            data=body or None,
            proxy=self._via,
            allow_redirects=False,
        )

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def upstreams(base_url: str | None) -> dict[str, Upstream]:
    """For each variable, the caller's own setting or else the provider.

    `base_url` takes the place of both for the default API.
    """
    return {
        variable: Upstream(
            (api is DEFAULT_API and base_url) or os.environ.get(variable) or api.base_urls[variable]
        )
        for variable, api in base_url_variables().items()
    }


def server_name(base_url: str | None) -> str:
    """Where the default API's requests go."""
    return str(upstreams(base_url)[next(iter(DEFAULT_API.base_urls))])


def end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The headers that are about the message, and not about one connection."""
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


def decoder(headers: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Undoes a body's compression, a piece at a time, for the recording alone."""
    if headers.get("content-encoding", "").lower() not in _DECODABLE:
        return bytes
    inflate = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress

    def decode(piece: bytes) -> bytes:
        try:
            return inflate(piece)
        except zlib.error:
            return b""  # the client meets the same damage, and the reply is recorded as cut off

    return decode


def encoded(body: bytes, headers: Mapping[str, str]) -> bytes:
    """A new body, compressed as the headers of the one that it replaces say."""
    coding = headers.get("content-encoding", "").lower()
    if coding not in _DECODABLE:
        return body
    return gzip.compress(body) if coding == "gzip" else zlib.compress(body)


def _decodable(accepted: str) -> str:
    codings = [each.strip() for each in accepted.split(",")]
    return ", ".join(each for each in codings if each.startswith(_DECODABLE)) or "identity"


def _parsed(base_url: str) -> URL:
    try:
        url = URL(base_url)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise AgentloopError("the base URL must be http:// or https://, and then a host.")
    return url


def _corporate_proxy(url: URL) -> str | None:
    host = url.host or ""
    try:
        local = ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    if local or proxy_bypass(host):
        return None
    proxies = getproxies()
    via = proxies.get(url.scheme) or proxies.get("all")
    return via and (via if "://" in via else f"http://{via}")
