"""Describes a request that the proxy has received, and builds the request to forward."""

from typing import NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from agentloop.apis.base import Api
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.providers import host_of
from agentloop.apis.registry import api_for_request
from agentloop.capture.proxy.outbound import Headers, end_to_end_headers, without
from agentloop.capture.proxy.routes import Route
from agentloop.capture.unread import WEBSOCKET, request_label
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import MAX_LINE_BYTES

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
