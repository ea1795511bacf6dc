"""HTTP servers on loopback that each pass everything to one upstream, and record on the way."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import aiohttp
from aiohttp import web
from msgspec.structs import replace

from agentloop.apis.base import Api
from agentloop.apis.registry import base_url_variables, identify_request
from agentloop.capture.hooks import Send, Serve, Stop
from agentloop.capture.upstream import Upstream, decoder, encoded, end_to_end
from agentloop.capture.wiretap import AbandonedError, LiveExchange, Wiretap
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.jsontext import dumps
from agentloop.trace.reader import MAX_LINE_BYTES

_NETWORK_ERRORS = (aiohttp.ClientError, OSError, ValueError)


class Proxy:
    """Has a port for each base-URL variable. With no `upstreams`, nothing leaves this machine."""

    def __init__(self, wiretap: Wiretap, upstreams: Mapping[str, Upstream]) -> None:
        self.wiretap = wiretap
        self.unrecorded: Counter[str] = Counter()
        """The requests that were not for a reply, by method and path."""
        self.halt: End | None = None
        """Why the program is being ended. From then on no request for a reply is passed on."""
        self._upstreams = upstreams
        self._under_way: set[LiveExchange] = set()
        self._bystanders: set[int] | None = None
        """The runs that had begun when the first request was refused."""
        self._last_needed = 0.0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[dict[str, str]]:
        """Listen on free ports, and give the URL to set each variable to."""
        urls = {}
        async with AsyncExitStack() as stack:
            for variable, api in base_url_variables().items():
                if upstream := self._upstreams.get(variable):
                    stack.push_async_callback(upstream.close)
                app = web.Application(client_max_size=MAX_LINE_BYTES)
                app.router.add_route("*", "/{path:.*}", partial(self._handle, api, upstream))
                runner = web.AppRunner(
                    app,
                    access_log=None,
                    auto_decompress=False,
                    handler_cancellation=True,
                    shutdown_timeout=0.05,
                )
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
                urls[variable] = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield urls

    def seconds_overstayed(self) -> float | None:
        """Since a request was refused, or a run that had begun by then was last served.

        None if nothing has been refused.
        """
        if self._bystanders is None:
            return None
        if any(exchange.run in self._bystanders for exchange in self._under_way):
            return 0.0
        return time.monotonic() - self._last_needed

    async def _handle(
        self, api: Api, upstream: Upstream | None, request: web.Request
    ) -> web.StreamResponse:
        target, content = request.rel_url.raw_path_qs, await request.read()
        decoded = decoder(request.headers)(content)
        if (identified := identify_request(request.method, request.path, decoded)) is None:
            self.unrecorded[f"{request.method} {request.path}"] += 1
            return await _forward(request, upstream, target, content, LiveExchange(api))
        api, body = identified
        if self.halt:
            return _serve(request, api, api.refusal(self.halt))
        exchange = self.wiretap.begin(api, body, request.headers)
        match exchange.decision:
            case Stop(end, whole_program):
                if whole_program:
                    self.halt = end
                elif self._bystanders is None:
                    self._bystanders = set(self.wiretap.recorder.runs)
                    self._last_needed = time.monotonic()
                return _serve(request, api, api.refusal(end))
            case Serve(answer):
                return _serve(request, api, answer, stream=bool(body.get("stream")))
            case Send(dict(edited)):
                target, sent = api.encode_request(target, edited)
                content = encoded(dumps(sent), request.headers)
        self._under_way.add(exchange)
        try:
            return await _forward(request, upstream, target, content, exchange)
        finally:
            exchange.finish(AbandonedError())  # if the client hung up, which cancels this task
            self._under_way.remove(exchange)
            if exchange.run in (self._bystanders or ()):
                self._last_needed = time.monotonic()


async def _forward(
    request: web.Request,
    upstream: Upstream | None,
    target: str,
    content: bytes,
    exchange: LiveExchange,
) -> web.StreamResponse:
    api = exchange.api
    if upstream is None:
        reason = f"agentloop: {request.path} was not recorded, and a replay is offline."
        return _serve(request, api, api.error(404, "not_found_error", reason))
    try:
        source = await upstream.send(request.method, target, request.headers, content)
    except _NETWORK_ERRORS as error:
        exchange.finish(error)
        failure = api.error(502, "api_error", f"agentloop: no response from the upstream: {error}")
        return _serve(request, api, replace(failure, headers=None))  # this one may be retried
    async with source:
        return await _relay(source, request, exchange)


async def _relay(
    source: aiohttp.ClientResponse, request: web.Request, exchange: LiveExchange
) -> web.StreamResponse:
    """Pass each piece on as it comes. The last waits until the reply is in the trace."""
    exchange.start(source.status, source.headers)
    decode = decoder(source.headers)
    response = web.StreamResponse(status=source.status, headers=end_to_end(source.headers))
    with suppress(ConnectionError):  # the client has gone
        await response.prepare(request)
        while not source.content.at_eof():
            try:
                piece = await source.content.readany()
            except _NETWORK_ERRORS as error:
                exchange.finish(error)
                return _hang_up(request, response)
            exchange.add(decode(piece))
            if source.content.at_eof():
                exchange.finish()
            await response.write(piece)
        exchange.finish()
    return response


def _serve(
    request: web.Request, api: Api, answer: Message | Failure, *, stream: bool = False
) -> web.StreamResponse:
    response = api.write_reply(answer, stream=stream)
    if response is None:
        return _hang_up(request, web.Response())
    served = web.Response(status=response.status, headers=response.headers, body=response.body)
    if "content-length" in response.headers:  # given only for a body that broke off
        served.force_close()
    return served


def _hang_up(request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    """Break the connection, so that the client does not take what it has for the whole."""
    if request.transport:
        request.transport.close()
    return response
