"""The proxy's HTTP server, which routes each request to its server and records it on the way."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from hmac import compare_digest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urljoin

import aiohttp
from aiohttp import web

from agentloop.apis.registry import DEFAULT_API
from agentloop.capture.exchange import AbandonedError, LiveExchange
from agentloop.capture.hooks import Send, Stop
from agentloop.capture.proxy.certificates import trust_variables
from agentloop.capture.proxy.environment import base_url_through, proxy_variables
from agentloop.capture.proxy.forwarding import (
    Incoming,
    Outgoing,
    bad_gateway,
    decoder,
    relay,
    serve,
    without_urls,
)
from agentloop.capture.proxy.listener import CHALLENGE, Listener
from agentloop.capture.proxy.outbound import NETWORK_ERRORS, Outbound, RefusedHandshakeError
from agentloop.capture.proxy.routes import Route, Routing, model_host_at, web_url
from agentloop.capture.proxy.warnings import ProxyWarnings
from agentloop.capture.proxy.websocket import SocketHooks, relay_websocket
from agentloop.capture.termination import TerminationPolicy
from agentloop.capture.unread import WEBSOCKET
from agentloop.capture.wiretap import REDIRECTS, Wiretap
from agentloop.stitch.runs import Envelope
from agentloop.trace.events import End


class Proxy:
    """Puts each of a program's model requests to the wiretap, and forwards all the others."""

    is_offline = False
    """Whether the hooks answer every request that is recorded, so that no server is needed."""

    def __init__(self, wiretap: Wiretap, routing: Routing) -> None:
        self.wiretap, self.routing = wiretap, routing
        self.warnings = ProxyWarnings(routing, wiretap.warn, wiretap.unread)
        self.termination = TerminationPolicy(wiretap.conversations)
        self.halt: End | None = None
        """Why the program is being ended. Once it is set, every model request is refused."""
        self._outbound = Outbound(routing.no_proxy, routing.dotenv)
        self._listener = Listener(
            self._handle, routing.hosts, self._outbound, self.warnings, offline=self.is_offline
        )
        secret = self._listener.secret
        wiretap.recorder.masker.learn(secret)  # a tool may print its environment
        self._prefixes = {name: f"/{secret}-{n}" for n, name in enumerate(routing.variables)}

    @asynccontextmanager
    async def serving(self, environment: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
        """Start listening, and yield the variables that send a program's requests here."""
        routing = self.routing
        with TemporaryDirectory(prefix="agentloop-") as folder:
            Path(folder).chmod(0o755)  # it holds only certificates, and a tool may change its user
            async with aclosing(self._outbound), self._listener.listening() as url:
                variables = proxy_variables(routing, url, environment)
                for name, route in routing.variables.items():
                    prefix, given = self._prefixes[name], environment.get(name, "")
                    variables[name] = base_url_through(url, prefix, route.server, given)
                if routing.hosts:
                    root = self._listener.authority.pem
                    variables |= trust_variables(root, environment, routing.dotenv, Path(folder))
                yield variables

    async def _begin(self, incoming: Incoming, body: Any) -> LiveExchange | None:
        """Run the hooks on a request. Return None if it is not recorded."""
        api = incoming.api
        if self.halt and api and api in self.wiretap.apis:
            return LiveExchange(api, {}, Stop(self.halt))
        headers: Mapping[str, str] = incoming.request.headers
        if incoming.method == WEBSOCKET:  # its beta header is about the socket, not the request
            headers = {key: headers[key] for key in headers if not key.lower().endswith("-beta")}
        method = "POST" if api else incoming.method
        exchange = await self.wiretap.begin(
            method, incoming.target, body, Envelope(incoming.host, headers)
        )
        if exchange:
            exchange.on_end = self.termination.note
            if isinstance(exchange.decision, Stop) and exchange.decision.whole_program:
                self.halt = exchange.decision.end
        return exchange

    async def pass_unrecorded(self, incoming: Incoming, outgoing: Outgoing) -> web.StreamResponse:
        """Forward a request to a model host without recording it."""
        self.warnings.note_unrecorded(incoming.label)
        return await self._forward(incoming, outgoing, LiveExchange(incoming.route.api, {}))

    async def _handle(self, opened: Route | None, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        target = request.rel_url.raw_path_qs
        if opened and opened.server:
            self.warnings.note_request(opened.server)
            incoming = Incoming(request, opened, target)
            if incoming.api:
                self.warnings.check_base_url(incoming.api, opened.server)
            return await self._to_model_host(incoming)
        if redirected := self._match_base_url(request, target):
            return await self._to_model_host(redirected)
        if (url := web_url(request.raw_path)) is None:
            advice = "agentloop: use the whole of the base URL in the variable, with its path."
            return web.Response(status=403, text=advice)
        # A client of an HTTP proxy names the whole URL.
        if not self._listener.is_authorized(request.headers.get("proxy-authorization", "")):
            return web.Response(status=407, headers=CHALLENGE)
        host = model_host_at(url, self.routing.hosts)
        incoming = Incoming(request, Route(host.api if host else DEFAULT_API, url.origin()), target)
        return await (self._to_model_host(incoming) if host else self._to_other_host(incoming))

    async def _to_other_host(self, incoming: Incoming) -> web.StreamResponse:
        """Relay a tool's plain HTTP. On failure hang up: our error would look like its server's."""
        url, headers, body = await incoming.as_received(is_read=False)
        headers += [("Host", host) for host in incoming.request.headers.getall("host", ())]
        if incoming.method == WEBSOCKET:
            return await self._forward_websocket(incoming, Outgoing(url, headers, body), None)
        try:
            source = await self._outbound.send(incoming.method, url, headers, body)
        except NETWORK_ERRORS:
            return serve(incoming.request, None)
        async with source:
            return await relay(source, incoming.request, LiveExchange(DEFAULT_API, {}), None)

    def _match_base_url(self, request: web.BaseRequest, target: str) -> Incoming | None:
        """Return the routed request, if its path has the prefix of a redirected variable."""
        first = "/" + request.rel_url.raw_path.removeprefix("/").partition("/")[0]
        for name, prefix in self._prefixes.items():
            if compare_digest(first.encode(errors="replace"), prefix.encode()):
                route, rest = self.routing.variables[name], target.removeprefix(prefix)
                incoming = Incoming(request, route, "/" + rest.removeprefix("/"), prefix)
                return incoming.with_version() if route.adds_version else incoming
        return None

    async def _to_model_host(self, incoming: Incoming) -> web.StreamResponse:
        request, is_recorded = incoming.request, incoming.api in self.wiretap.apis
        outgoing = await incoming.as_received(is_read=is_recorded or incoming.has_json)
        if incoming.method == WEBSOCKET and is_recorded:
            unasked = f"a reply that no request asked for, on {incoming.label}"
            hooks = SocketHooks(
                partial(self._begin, incoming), partial(self.wiretap.unread.add, unasked)
            )
            return await self._forward_websocket(incoming, outgoing, hooks)
        body = decoder(request.headers)(outgoing.body) if type(outgoing.body) is bytes else None
        if (exchange := await self._begin(incoming, body)) is None:
            return await self.pass_unrecorded(incoming, outgoing)
        try:
            if not isinstance(exchange.decision, Send):
                return serve(request, exchange.served())
            outgoing = incoming.as_recorded(outgoing, exchange.api, exchange.decision.edited)
            return await self._forward(incoming, outgoing, exchange)
        finally:
            exchange.finish(AbandonedError())  # if the client hung up, which cancels this task

    async def _forward(
        self, incoming: Incoming, outgoing: Outgoing, exchange: LiveExchange
    ) -> web.StreamResponse:
        if incoming.method == WEBSOCKET:
            return await self._forward_websocket(incoming, outgoing, None)
        try:
            source = await self._outbound.send(incoming.method, *outgoing)
        except NETWORK_ERRORS as error:
            exchange.finish(without_urls(error))
            return self._serve_bad_gateway(incoming, error)
        async with source:
            location = self._rewrite_location(incoming, source, exchange)
            return await relay(source, incoming.request, exchange, location)

    async def _forward_websocket(
        self, incoming: Incoming, outgoing: Outgoing, hooks: SocketHooks | None
    ) -> web.StreamResponse:
        server = None
        if not (hooks and self.is_offline):
            try:
                server = await self._outbound.open_websocket(outgoing.url, outgoing.headers)
            except RefusedHandshakeError as refusal:
                return serve(incoming.request, refusal.response)
            except NETWORK_ERRORS as error:
                return self._serve_bad_gateway(incoming, error)
        return await relay_websocket(incoming.request, server, hooks)

    def _serve_bad_gateway(self, incoming: Incoming, error: Exception) -> web.StreamResponse:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            self.warnings.untrusted_server(incoming.url)
        api = incoming.api or incoming.route.api
        return serve(incoming.request, bad_gateway(api, without_urls(error)))

    def _rewrite_location(
        self, incoming: Incoming, source: aiohttp.ClientResponse, exchange: LiveExchange
    ) -> str | None:
        """Return a new Location header, if needed to keep a same-server redirect on the proxy."""
        if source.status not in REDIRECTS or "location" not in source.headers:
            return None
        url = web_url(urljoin(str(source.url), source.headers["location"]))
        if url and url.origin() == source.url.origin():
            return incoming.prefix + url.raw_path_qs if incoming.prefix else None
        if exchange.run is not None and not (url and model_host_at(url, self.routing.hosts)):
            self.warnings.redirected(incoming.url)
        return None
