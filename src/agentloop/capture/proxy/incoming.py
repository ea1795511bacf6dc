"""A request that has reached the proxy, and what is sent on for it."""

from typing import NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from agentloop.apis.base import Api
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.providers import host_of
from agentloop.apis.registry import api_asked
from agentloop.capture.proxy.compression import accepting_only_readable
from agentloop.capture.proxy.outbound import Headers, end_to_end, without
from agentloop.capture.proxy.routes import Route
from agentloop.capture.unread import WEBSOCKET, request_label
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import MAX_LINE_BYTES

_NO_SERVER = URL("http://replay.invalid")


class Outgoing(NamedTuple):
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
    """What stood before the target, if a redirected variable brought the request."""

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
        """The API whose model it asks for a reply, if we can read that."""
        if self.method != WEBSOCKET:
            return api_asked(self.method, self.path)
        return api_asked("POST", self.path, [OPENAI_RESPONSES])

    @property
    def has_json(self) -> bool:
        """Whether its body is JSON of a size that we can hold."""
        size = self.request.content_length or 0
        return "json" in self.request.content_type and 0 < size < MAX_LINE_BYTES

    def with_version(self) -> "Incoming":
        """With the start of its API's path, such as `/v1`, if the client has left that out."""
        if (api := self.api) is None or not api.path.endswith(self.path):
            return self
        return self._replace(target=api.path.removesuffix(self.path) + self.target)

    async def as_it_came(self, *, is_read: bool) -> Outgoing:
        """A body that is not read may be a large upload, so it is passed on as it comes."""
        request = self.request
        body = request.content if request.body_exists and not is_read else await request.read()
        return Outgoing(self.url, end_to_end(request.headers), body)

    def as_recorded(self, original: Outgoing, api: Api, edited: Json | None) -> Outgoing:
        """With the hooks' edit, if any, and asking for a response that we can read."""
        headers = accepting_only_readable(original.headers)
        if edited is None:
            return original._replace(headers=headers)
        target, body = api.encode_request(self.target, edited)
        url = self._replace(target=target).url
        return Outgoing(url, without(headers, "content-encoding"), dumps(body))
