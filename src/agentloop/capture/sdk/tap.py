"""Records the requests and responses of an httpx client, or an httpx2 one in newer SDKs."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from functools import cache
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from agentloop.apis.providers import host_of
from agentloop.capture.callbacks import wait_for_callbacks
from agentloop.capture.exchange import AbandonedError, LiveExchange
from agentloop.capture.hooks import Send
from agentloop.capture.wiretap import Wiretap
from agentloop.diagnosis.verdict import Verdict
from agentloop.stitch.runs import Envelope
from agentloop.trace.jsontext import dumps

GetWiretap = Callable[[], Wiretap]
"""Returns the wiretap of the current process, which changes after a fork."""


def tap_client(http: Any, wiretap: GetWiretap, refuse: Callable[[Any, Verdict], None]) -> Any:
    """Return a recorded copy of an httpx client. It shares the connections, and never closes them.

    `refuse` is given the response to a refused request, and must cause `Stopped` to be raised.
    """

    def without_sending(request: Any, exchange: LiveExchange) -> Any:
        response = served(request, exchange)
        if exchange.verdict:
            refuse(response, exchange.verdict)
        return response

    def send(request: Any, **options: Any) -> Any:
        if (exchange := wiretap().begin(*_parts_of(request))) is None:
            return http.send(request, **options)
        if not isinstance(exchange.decision, Send):
            return without_sending(request, exchange)
        with recording_errors(exchange):
            response = http.send(_prepare_request(request, exchange, wiretap()), **options)
            if exchange.must_be_read(is_success=response.is_success):
                response.read()
        return tap_response(response, exchange)

    async def send_async(request: Any, **options: Any) -> Any:
        if (exchange := await wiretap().begin_async(*_parts_of(request))) is None:
            return await http.send(request, **options)
        if not isinstance(exchange.decision, Send):
            await wait_for_callbacks()
            return without_sending(request, exchange)
        with recording_errors(exchange):
            response = await http.send(_prepare_request(request, exchange, wiretap()), **options)
            if exchange.must_be_read(is_success=response.is_success):
                await response.aread()
        return tap_response(response, exchange)

    async def stay_open() -> None:
        pass

    clone = copy(http)
    clone.send = send_async if iscoroutinefunction(http.send) else send
    clone.close, clone.aclose = lambda: None, stay_open
    return clone


def _library_of(message: Any) -> ModuleType:
    """Return the module, httpx or httpx2, that a request or a response comes from."""
    return sys.modules[type(message).__mro__[-2].__module__.partition(".")[0]]


def _parts_of(request: Any) -> tuple[str, str, bytes | None, Envelope]:
    try:
        body = request.content
    except _library_of(request).RequestNotRead:  # an upload
        body = None
    envelope = Envelope(host_of(str(request.url)), request.headers)
    return request.method, request.url.raw_path.decode(), body, envelope


def _prepare_request(request: Any, exchange: LiveExchange, wiretap: Wiretap) -> Any:
    if isinstance(exchange.decision, Send) and exchange.decision.edited:
        target = request.url.raw_path.decode()
        target, body = exchange.api.encode_request(target, exchange.decision.edited)
        request = _library_of(request).Request(
            request.method,
            request.url.copy_with(raw_path=target.encode()),
            headers=[pair for pair in request.headers.multi_items() if pair[0] != "content-length"],
            content=dumps(body),
            extensions=request.extensions,
        )
    # Nothing can terminate our own process, so a hung request has to time out by the deadline.
    if left := wiretap.recorder.seconds_left():
        given = request.extensions.get("timeout") or {}
        waits = {kind: min(given.get(kind) or left, left) for kind in ("connect", "read", "write")}
        request.extensions = {**request.extensions, "timeout": given | waits}
    return request


def served(request: Any, exchange: LiveExchange) -> Any:
    """Build the httpx response for a request that a hook answered, as the proxy would send it."""
    library = _library_of(request)
    if (response := exchange.served()) is None:
        raise library.ConnectError("The connection was dropped.", request=request)
    made = library.Response(
        response.status, headers=response.headers, content=response.body, request=request
    )
    made.elapsed = timedelta()
    return made


@contextmanager
def recording_errors(exchange: LiveExchange) -> Iterator[None]:
    """Record any exception as the end of the exchange, and re-raise it."""
    try:
        yield
    except Exception as error:
        exchange.finish(error.__cause__ or error)  # the SDK's own says only "Connection error."
        raise
    except BaseException:  # cancelled, interrupted, or no longer read
        exchange.finish(AbandonedError())
        raise


def tap_response(response: Any, exchange: LiveExchange) -> Any:
    """Return the response, with its body recorded now or as the caller reads it."""
    library = _library_of(response)
    exchange.start(response.status_code, response.headers)
    try:
        exchange.add(response.content)
    except library.ResponseNotRead:
        return _with_body(response, stream=_tee_class_for(library)(response, exchange))
    exchange.finish()
    if rewrite := exchange.rewrite:
        return _with_body(response, content=rewrite(response.content) + rewrite(b""))
    return response


def _with_body(response: Any, **body: Any) -> Any:
    """Return a copy of the response with another, uncompressed body."""
    outdated = ("content-encoding", "content-length")
    clone = _library_of(response).Response(
        response.status_code,
        headers=[pair for pair in response.headers.multi_items() if pair[0] not in outdated],
        request=response.request,
        extensions=response.extensions,
        **body,
    )
    # httpx sets it only on a response of its own.
    if "content" in body or not hasattr(response.stream, "elapsed"):
        clone.elapsed = timedelta()
    return clone


@cache
def _tee_class_for(library: ModuleType) -> type:
    """Return a `_Tee` subclass with the library's stream base classes, which it insists on."""
    return type("Tee", (_Tee, library.SyncByteStream, library.AsyncByteStream), {})


class _Tee:
    def __init__(self, source: Any, exchange: LiveExchange) -> None:
        self._source, self._exchange = source, exchange
        exchange.note_reading(False)

    @property
    def elapsed(self) -> timedelta | None:
        """The source's elapsed time, which `httpx2.Response.elapsed` reads from its stream."""
        return getattr(self._source.stream, "elapsed", None)

    def __iter__(self) -> Iterator[bytes]:
        with recording_errors(self._exchange):
            self._exchange.note_reading(True)
            for piece in self._source.iter_bytes():
                yield self._record_chunk(piece)
                self._exchange.note_reading(True)
        self._exchange.finish()
        yield self._record_chunk(b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with recording_errors(self._exchange):
            self._exchange.note_reading(True)
            async for piece in self._source.aiter_bytes():
                yield self._record_chunk(piece)
                self._exchange.note_reading(True)
        self._exchange.finish()
        yield self._record_chunk(b"")

    def _record_chunk(self, piece: bytes) -> bytes:
        self._exchange.add(piece)
        self._exchange.note_reading(False)
        return self._exchange.rewrite(piece) if self._exchange.rewrite else piece

    def close(self) -> None:
        self._exchange.finish(AbandonedError())
        self._source.close()

    async def aclose(self) -> None:
        self._exchange.finish(AbandonedError())
        await self._source.aclose()
