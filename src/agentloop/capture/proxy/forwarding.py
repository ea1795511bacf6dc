"""Passing one request to its server, and the response back as it comes."""

from contextlib import suppress

import aiohttp
from aiohttp import web
from msgspec.structs import replace

from agentloop.apis.base import Api, Response
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.proxy.compression import decoder
from agentloop.capture.proxy.outbound import NETWORK_ERRORS, end_to_end, without


async def relay(
    source: aiohttp.ClientResponse,
    request: web.BaseRequest,
    exchange: LiveExchange,
    location: str | None,
) -> web.StreamResponse:
    """Pass each piece on as it comes. The last waits until the reply is in the trace.

    `location` replaces that of a redirect.
    """
    exchange.start(source.status, source.headers)
    decode = decoder(source.headers) if exchange.run is not None else bytes
    headers, rewrite = end_to_end(source.headers), exchange.rewrite
    if rewrite:
        headers = without(headers, "content-encoding", "content-length")
    if location:
        headers = [*without(headers, "location"), ("Location", location)]
    response = web.StreamResponse(status=source.status, headers=headers)
    # A client may retry, or follow a redirect, on the status alone. So that has to wait too.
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


def unreachable(api: Api, error: Exception) -> Response | None:
    """Our answer when the server, or the user's proxy, gave none."""
    failure = api.error(502, "api_error", f"agentloop: no response from the server: {error}")
    # Without our header against it, this one may be retried.
    return api.write_reply(replace(failure, headers=None), {})


def without_urls(error: Exception) -> Exception:
    """The error to record and report. aiohttp's own may quote the login of the user's proxy."""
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
    """Break the connection, so that the client does not take what it has for the whole."""
    if request.transport:
        request.transport.close()
    return response
