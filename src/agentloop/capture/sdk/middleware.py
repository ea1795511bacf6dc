"""Records an Anthropic client with middleware, which runs before the rewrite for Bedrock."""

from typing import Any

import anthropic
import httpx2

from agentloop.apis.providers import host_of
from agentloop.capture.callbacks import wait_for_callbacks
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.hooks import Send, Stop
from agentloop.capture.sdk.stopped import as_stopped
from agentloop.capture.sdk.tap import GetWiretap, recording_errors, tap_response
from agentloop.stitch.runs import Envelope
from agentloop.trace.jsontext import Json


class RecordingMiddleware(anthropic.Middleware):
    """Runs once for each request, inside the SDK's retries."""

    def __init__(self, wiretap: GetWiretap, client: Any) -> None:
        self._wiretap, self._client = wiretap, client

    def handle(
        self, request: anthropic.APIRequest, call_next: anthropic.CallNext
    ) -> anthropic.APIResponse[Any]:
        if (exchange := self._wiretap().begin(*self._parts_of(request))) is None:
            return call_next(request)
        if served := self._served_response_args(request, exchange):
            return anthropic.APIResponse(**served)
        with recording_errors(exchange):
            response = call_next(self._prepare_request(request, exchange))
            http = response.http_response
            if exchange.must_be_read(is_success=http.is_success):
                http.read()
        response.http_response = tap_response(http, exchange)
        return response

    async def handle_async(
        self, request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext
    ) -> anthropic.AsyncAPIResponse[Any]:
        if (exchange := await self._wiretap().begin_async(*self._parts_of(request))) is None:
            return await call_next(request)
        if isinstance(exchange.decision, Stop):
            await wait_for_callbacks()
        if served := self._served_response_args(request, exchange):
            return anthropic.AsyncAPIResponse(**served)
        with recording_errors(exchange):
            response = await call_next(self._prepare_request(request, exchange))
            http = response.http_response
            if exchange.must_be_read(is_success=http.is_success):
                await http.aread()
        response.http_response = tap_response(http, exchange)
        return response

    def _parts_of(self, request: anthropic.APIRequest) -> tuple[str, str, Any, Envelope]:
        headers = {**self._client.default_headers, **request.headers}
        envelope = Envelope(host_of(str(self._client.base_url)), headers)
        return request.method, request.path, request.json, envelope

    def _served_response_args(
        self, request: anthropic.APIRequest, exchange: LiveExchange
    ) -> Json | None:
        """Return the arguments for an `APIResponse` if a hook gave the answer, or else None.

        Raises what the same client would raise behind the proxy, if a hook stopped the run.
        """
        if isinstance(decision := exchange.decision, Send):
            return None
        sent = httpx2.Request(request.method, request.url)
        if (response := exchange.served()) is None:
            raise anthropic.APIConnectionError(request=sent)
        http = httpx2.Response(
            response.status, headers=response.headers, content=response.body, request=sent
        )
        if isinstance(decision, Stop):
            refusal = exchange.api.refusal(decision.end)
            error = anthropic.BadRequestError(refusal.message, response=http, body=refusal.body)
            raise as_stopped(error, exchange.verdict)
        asked = {
            key: getattr(request, key) for key in ("cast_to", "stream", "stream_cls", "options")
        }
        return {"raw": http, "client": self._client, **asked}

    def _prepare_request(
        self, request: anthropic.APIRequest, exchange: LiveExchange
    ) -> anthropic.APIRequest:
        if isinstance(exchange.decision, Send) and exchange.decision.edited:
            url, body = exchange.api.encode_request(request.url, exchange.decision.edited)
            request = request.copy(url=url, body=body)
        # Nothing can terminate our own process, so a hung request has to time out by the deadline.
        left, given = self._wiretap().recorder.seconds_left(), request.timeout
        timeout = self._client.timeout if isinstance(given, anthropic.NotGiven) else given
        read_timeout = httpx2.Timeout(timeout).read
        return request.copy(timeout=left) if left and left < (read_timeout or 2 * left) else request
