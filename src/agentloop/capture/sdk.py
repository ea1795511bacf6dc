"""`agentloop.record`: an SDK client that is recorded through its middleware."""

import atexit
import os
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, TypeVar

import anthropic
import httpx2

from agentloop.apis.registry import identify_request
from agentloop.capture.destination import log_warning
from agentloop.capture.hooks import Hook, Send, Stop
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import AbandonedError, LiveExchange, Wiretap
from agentloop.errors import AgentloopError
from agentloop.trace.events import End, Failure, RunStart
from agentloop.trace.jsontext import Json

Client = TypeVar("Client")
"""Any of the SDK's clients: sync or async, for the API, Bedrock, Vertex and so on."""


def record(
    client: Client,
    *,
    path: str | os.PathLike[str] | None = None,
    name: str | None = None,
    guard: bool = False,
    max_steps: int | None = None,
    deadline: float | None = None,
    max_cost: float | None = None,
) -> Client:
    """A copy of an Anthropic SDK client that records at `path`, or else under `traces/`.

    Each conversation becomes a run called `name`. Once the guard or a limit has ended a run, its
    requests raise `anthropic.BadRequestError`. The trace is complete when the copy is closed, as
    by `with`, or else when the program exits.
    """
    limits = Limits(max_steps, deadline, max_cost, guard)
    wrapped: Client = RecordedClient(client, Path(path) if path else None, name, limits).client
    return wrapped


class RecordedClient:
    """A wrapped client and its trace."""

    def __init__(
        self,
        client: Any,
        path: Path | None,
        name: str | None,
        limits: Limits,
        hooks: Sequence[Hook] = (),
    ) -> None:
        if not hasattr(client, "with_middleware"):
            kind = type(client).__name__
            raise AgentloopError(f"record takes a client of the anthropic SDK, not {kind}.")
        label = name or Path(sys.argv[0]).stem
        self.recorder = Recorder(path, label, limits, required=False)
        start = RunStart(name=name, origin="sdk", options=asdict(limits))
        self._wiretap = Wiretap(self.recorder, start, hooks)
        self.client = client.with_middleware(_Listening(self._wiretap, client))
        self._close_with_client()
        atexit.register(self._close_at_exit)

    def close(self, error: BaseException | None = None) -> None:
        """End the runs. `error` is the exception that the agent is leaving by, if any."""
        atexit.unregister(self._close_at_exit)
        if self.recorder.seconds_left() == 0:
            end = self.recorder.limits.out_of_time()
        elif isinstance(error, KeyboardInterrupt):
            end = End(outcome="interrupted", reason="SIGINT", detail="SIGINT ended the program.")
        elif isinstance(error, Exception):
            end = End(outcome="failed", reason="exit", detail=f"The program raised {error!r}.")
        else:
            end = End(outcome="unknown", reason="exit", detail="The program made no more requests.")
        self._wiretap.close(end, cut_short=end.reason != "exit")

    def _close_with_client(self) -> None:
        """The connections are the original client's, which may well be used again."""

        def close() -> None:
            self.close(sys.exception())

        async def close_async() -> None:
            close()

        self.client.close = close_async if iscoroutinefunction(self.client.close) else close

    def _close_at_exit(self) -> None:
        self.close(getattr(sys, "last_value", None))
        for verdict in self.recorder.verdicts():
            if verdict.runaway:
                log_warning(f"a runaway in {verdict.source}, run {verdict.run}: {verdict.summary}")


class _Listening(anthropic.Middleware):
    """Runs once for each request, inside the SDK's retries."""

    def __init__(self, wiretap: Wiretap, client: Any) -> None:
        self._wiretap, self._client = wiretap, client

    def handle(
        self, request: anthropic.APIRequest, call_next: anthropic.CallNext
    ) -> anthropic.APIResponse[Any]:
        if (exchange := self._begin(request)) is None:
            return call_next(request)
        if served := self._served(request, exchange):
            return anthropic.APIResponse(**served)
        with _reporting_to(exchange):
            response = call_next(self._to_send(request, exchange))
            http = response.http_response
            exchange.start(http.status_code, http.headers)
            if not http.is_success:
                http.read()  # before a retry, the SDK would close it unread
        response.http_response = _tapped(http, exchange)
        return response

    async def handle_async(
        self, request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext
    ) -> anthropic.AsyncAPIResponse[Any]:
        if (exchange := self._begin(request)) is None:
            return await call_next(request)
        if served := self._served(request, exchange):
            return anthropic.AsyncAPIResponse(**served)
        with _reporting_to(exchange):
            response = await call_next(self._to_send(request, exchange))
            http = response.http_response
            exchange.start(http.status_code, http.headers)
            if not http.is_success:
                await http.aread()
        response.http_response = _tapped(http, exchange)
        return response

    def _begin(self, request: anthropic.APIRequest) -> LiveExchange | None:
        identified = identify_request(request.method, request.path, request.json)
        return identified and self._wiretap.begin(*identified, request.headers)

    def _served(self, request: anthropic.APIRequest, exchange: LiveExchange) -> Json | None:
        """The makings of the SDK's response, if a hook gave the answer.

        Raises what the same client would raise behind the proxy, if a hook stopped the run.
        """
        api, decision = exchange.api, exchange.decision
        if isinstance(decision, Send):
            return None
        answer = api.refusal(decision.end) if isinstance(decision, Stop) else decision.answer
        sent = httpx2.Request(request.method, request.url)
        if (response := api.write_reply(answer, stream=request.stream)) is None:
            raise anthropic.APIConnectionError(request=sent)
        http = httpx2.Response(
            response.status, headers=response.headers, content=response.body, request=sent
        )
        if isinstance(decision, Stop) and isinstance(answer, Failure):
            raise anthropic.BadRequestError(answer.message, response=http, body=answer.body)
        asked = {
            key: getattr(request, key) for key in ("cast_to", "stream", "stream_cls", "options")
        }
        return {"raw": http, "client": self._client, **asked}

    def _to_send(
        self, request: anthropic.APIRequest, exchange: LiveExchange
    ) -> anthropic.APIRequest:
        if isinstance(exchange.decision, Send) and exchange.decision.edited:
            url, body = exchange.api.encode_request(request.url, exchange.decision.edited)
            request = request.copy(url=url, body=body)
        # Nothing can terminate our own process, so a hung request has to time out by the deadline.
        left, given = self._wiretap.recorder.seconds_left(), request.timeout
        timeout = self._client.timeout if isinstance(given, anthropic.NotGiven) else given
        patience = httpx2.Timeout(timeout).read
        return request.copy(timeout=left) if left and left < (patience or 2 * left) else request


@contextmanager
def _reporting_to(exchange: LiveExchange) -> Iterator[None]:
    """Record an exception as the end of the exchange, and let it pass."""
    try:
        yield
    except Exception as error:
        exchange.finish(error.__cause__ or error)  # the SDK's own says only "Connection error."
        raise
    except BaseException:  # cancelled, interrupted, or no longer read
        exchange.finish(AbandonedError())
        raise


def _tapped(http: httpx2.Response, exchange: LiveExchange) -> httpx2.Response:
    """The same response, with its body recorded now or as the caller reads it."""
    try:
        exchange.add(http.content)
    except httpx2.ResponseNotRead:
        # The tee decodes the body, so these no longer describe it.
        outdated = ("content-encoding", "content-length")
        return httpx2.Response(
            http.status_code,
            headers=[pair for pair in http.headers.multi_items() if pair[0] not in outdated],
            stream=_Tee(http, exchange),
            request=http.request,
            extensions=http.extensions,
        )
    exchange.finish()
    return http


class _Tee(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.Response, exchange: LiveExchange) -> None:
        self._source, self._exchange = source, exchange

    @property
    def elapsed(self) -> timedelta | None:
        """Where `httpx2.Response.elapsed` looks."""
        return getattr(self._source.stream, "elapsed", None)

    def __iter__(self) -> Iterator[bytes]:
        with _reporting_to(self._exchange):
            for piece in self._source.iter_bytes():
                self._exchange.add(piece)
                yield piece
        self._exchange.finish()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _reporting_to(self._exchange):
            async for piece in self._source.aiter_bytes():
                self._exchange.add(piece)
                yield piece
        self._exchange.finish()

    def close(self) -> None:
        self._exchange.finish(AbandonedError())
        self._source.close()

    async def aclose(self) -> None:
        self._exchange.finish(AbandonedError())
        await self._source.aclose()
