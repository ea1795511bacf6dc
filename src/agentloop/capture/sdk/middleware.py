"""Records an Anthropic client with middleware, which runs before the rewrite for Bedrock."""

from typing import Any

import anthropic
import httpx2
from anthropic import APIRequest

from agentloop.apis.base import Api
from agentloop.apis.providers import host_of
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.hooks import Stop
from agentloop.capture.sdk.send import GetWiretap, Sender, as_stopped, served_response
from agentloop.capture.wiretap import run_blocking
from agentloop.stitch.runs import Envelope
from agentloop.trace.jsontext import Json


class RecordingMiddleware(Sender, anthropic.Middleware):
    """Adapts the requests of Anthropic's SDK. It runs once for each, inside the SDK's retries."""

    def __init__(self, wiretap: GetWiretap, client: Any) -> None:
        super().__init__(wiretap)
        self._client = client

    def handle(self, request: APIRequest, call_next: anthropic.CallNext) -> Any:
        return run_blocking(self.send(request, call_next, is_async=False))

    async def handle_async(self, request: APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
        return await self.send(request, call_next, is_async=True)

    def describe(self, request: APIRequest) -> tuple[str, str, Any, Envelope]:
        headers = {**self._client.default_headers, **request.headers}
        envelope = Envelope(host_of(str(self._client.base_url)), headers)
        return request.method, request.path, request.json, envelope

    def with_edit(self, request: APIRequest, api: Api, edited: Json) -> APIRequest:
        url, body = api.encode_request(request.url, edited)
        return request.copy(url=url, body=body)

    def with_time_limit(self, request: APIRequest, seconds: float) -> APIRequest:
        given = request.timeout
        timeout = self._client.timeout if isinstance(given, anthropic.NotGiven) else given
        read_timeout = httpx2.Timeout(timeout).read
        is_short_enough = read_timeout and read_timeout <= seconds
        return request if is_short_enough else request.copy(timeout=seconds)

    def answer(self, request: APIRequest, exchange: LiveExchange, *, is_async: bool) -> Any:
        try:
            http = served_response(httpx2.Request(request.method, request.url), exchange)
        except httpx2.ConnectError as dropped:
            raise anthropic.APIConnectionError(request=dropped.request) from None
        if isinstance(exchange.decision, Stop):
            refusal = exchange.api.refusal(exchange.decision.end)
            error = anthropic.BadRequestError(refusal.message, response=http, body=refusal.body)
            raise as_stopped(error, exchange.verdict)
        asked = {
            key: getattr(request, key) for key in ("cast_to", "stream", "stream_cls", "options")
        }
        kind = anthropic.AsyncAPIResponse if is_async else anthropic.APIResponse
        return kind(raw=http, client=self._client, **asked)
