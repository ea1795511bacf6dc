"""An HTTP server on loopback that passes everything to one upstream, and records on the way."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from msgspec.structs import replace

from agentloop.apis.base import api_error, write_reply
from agentloop.capture.upstream import Upstream, decoder, encoded, end_to_end
from agentloop.capture.wiretap import AbandonedError, Download, RefusedError, Wiretap
from agentloop.importers.exchanges import messages_request
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.reader import MAX_LINE_BYTES

StandIn = Callable[[Json], Json | Message | Failure | End]
"""Sees each Messages request first. It returns the body to send upstream (the same object, if
unchanged), a recorded answer to serve, or an `End` that refuses it and ends the program."""

_NETWORK_ERRORS = (aiohttp.ClientError, OSError, ValueError)


class Proxy:
    """With no `upstream`, nothing ever leaves this machine."""

    def __init__(
        self, wiretap: Wiretap, upstream: Upstream | None, stand_in: StandIn | None = None
    ) -> None:
        self.wiretap = wiretap
        self.unrecorded: Counter[str] = Counter()
        """The requests that were not for a reply, by method and path."""
        self.halt: End | None = None
        """Why the program is being ended. From then on no request for a reply is passed on."""
        self._upstream, self._stand_in = upstream, stand_in
        self._under_way: set[Download] = set()
        self._bystanders: set[int] | None = None
        """The runs that had begun when the first request was refused."""
        self._last_needed = 0.0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Listen on a free port, and give its URL."""
        app = web.Application(client_max_size=MAX_LINE_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            shutdown_timeout=0.05,
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
            if self._upstream:
                await self._upstream.close()

    def seconds_overstayed(self) -> float | None:
        """Since a request was refused, or a run that had begun by then was last served.

        None if nothing has been refused.
        """
        if self._bystanders is None:
            return None
        if any(download.run in self._bystanders for download in self._under_way):
            return 0.0
        return time.monotonic() - self._last_needed

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        content = await request.read()
        body = messages_request(request.method, request.path, decoder(request.headers)(content))
        if body is None:
            self.unrecorded[f"{request.method} {request.path}"] += 1
            return await self._forward(request, content, Download())
        answer = self.halt or (self._stand_in(body) if self._stand_in else body)
        if isinstance(answer, End):
            self.halt = answer
            return _serve(request, RefusedError(answer).failure)
        if isinstance(answer, Message | Failure):
            self.wiretap.inherit(body, request.headers, answer)
            return _serve(request, answer, stream=bool(body.get("stream")))
        if answer is not body:
            content = encoded(dumps(answer), request.headers)
        return await self._record(request, answer, content)

    async def _record(self, request: web.Request, body: Json, content: bytes) -> web.StreamResponse:
        try:
            download = self.wiretap.begin(body, request.headers)
        except RefusedError as refusal:
            if self._bystanders is None:
                self._bystanders, self._last_needed = set(self.wiretap.runs), time.monotonic()
            return _serve(request, refusal.failure)
        self._under_way.add(download)
        try:
            return await self._forward(request, content, download)
        finally:
            download.finish(AbandonedError())  # if the client hung up, which cancels this task
            self._under_way.remove(download)
            if download.run in (self._bystanders or ()):
                self._last_needed = time.monotonic()

    async def _forward(
        self, request: web.Request, content: bytes, download: Download
    ) -> web.StreamResponse:
        if self._upstream is None:
            reason = f"agentloop: {request.path} was not recorded, and a replay is offline."
            return _serve(request, api_error(404, "not_found_error", reason))
        try:
            target = request.rel_url.raw_path_qs
            source = await self._upstream.send(request.method, target, request.headers, content)
        except _NETWORK_ERRORS as error:
            download.finish(error)
            reason = f"agentloop: no response from the upstream: {error}"
            return _serve(request, replace(api_error(502, "api_error", reason), headers=None))
        async with source:
            return await _relay(source, request, download)


async def _relay(
    source: aiohttp.ClientResponse, request: web.Request, download: Download
) -> web.StreamResponse:
    """Pass each piece on as it comes. The last waits until the reply is in the trace."""
    download.start(source.status, source.headers)
    decode = decoder(source.headers)
    response = web.StreamResponse(status=source.status, headers=end_to_end(source.headers))
    with suppress(ConnectionError):  # the client has gone
        await response.prepare(request)
        while not source.content.at_eof():
            try:
                piece = await source.content.readany()
            except _NETWORK_ERRORS as error:
                download.finish(error)
                return _hang_up(request, response)
            download.add(decode(piece))
            if source.content.at_eof():
                download.finish()
            await response.write(piece)
        download.finish()
    return response


def _serve(
    request: web.Request, answer: Message | Failure, *, stream: bool = False
) -> web.StreamResponse:
    response = write_reply(answer, stream=stream)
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
