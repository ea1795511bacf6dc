"""Sends a wrapped client's request through the wiretap, for every SDK, sync or async."""

import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import Any

from agentloop.apis.base import Api
from agentloop.capture.alerts import wait_for_callbacks
from agentloop.capture.exchange import AbandonedError, LiveExchange
from agentloop.capture.hooks import Send
from agentloop.capture.wiretap import Wiretap
from agentloop.diagnosis.verdict import Verdict
from agentloop.stitch.runs import Envelope
from agentloop.trace.jsontext import Json

GetWiretap = Callable[[], Wiretap]
"""Returns the wiretap of the current process, which changes after a fork."""

_SHORTEST_TIMEOUT = 0.001
"""For a request whose deadline has just passed. A timeout of 0 would make a socket non-blocking."""


class Stopped(Exception):  # noqa: N818 - the agent was stopped, which is no fault in its request
    """The guard or a limit has ended the run. It is also the SDK's own error for a bad request."""

    verdict: Verdict
    """The run's verdict when it ended."""


def as_stopped(error: Exception, verdict: Verdict | None) -> Exception:
    """Make an SDK error an instance of `Stopped` too, if there is a verdict, and return it."""
    if verdict is not None:
        error.__class__ = _stopped_subclass(error.__class__)  # type: ignore[arg-type]
        assert isinstance(error, Stopped)
        error.verdict = verdict
    return error


@cache
def _stopped_subclass(kind: type[Exception]) -> type[Exception]:
    """Return a subclass of `kind` and `Stopped`. It keeps the name, which frameworks check."""
    members = {"__module__": kind.__module__, "__reduce__": _reduce_to_stopped}
    return type(kind.__name__, (kind, Stopped), members)


def _reduce_to_stopped(error: Stopped) -> tuple[object, ...]:
    """Pickle the error as a plain `Stopped`. A pool cannot unpickle an SDK's error, and hangs."""
    return Stopped, (str(error),), {"verdict": error.verdict}


class Sender(ABC):
    """Guards, sends and records a client's requests. A subclass adapts one kind of request."""

    def __init__(self, wiretap: GetWiretap) -> None:
        self._wiretap = wiretap

    @abstractmethod
    def describe(self, request: Any) -> tuple[str, str, Any, Envelope]:
        """Return the request's method, target, body and envelope."""

    @abstractmethod
    def with_edit(self, request: Any, api: Api, edited: Json) -> Any:
        """Return the request as the hooks have edited it. `edited` is in the trace's format."""

    @abstractmethod
    def with_time_limit(self, request: Any, seconds: float) -> Any:
        """Return the request with a timeout of at most this long."""

    @abstractmethod
    def answer(self, request: Any, exchange: LiveExchange, *, is_async: bool) -> Any:
        """Return the response that a hook gave, or cause `Stopped` to be raised for a refusal."""

    async def send(self, request: Any, send_on: Callable[[Any], Any], *, is_async: bool) -> Any:
        """Put a request to the hooks, pass it to `send_on` if they allow, and return the response.

        Unless `is_async`, this never suspends, so a sync client runs it with `run_blocking`.
        """
        wiretap = self._wiretap()
        exchange = await wiretap.begin(*self.describe(request), blocks_thread=not is_async)
        if exchange is None:
            return await send_on(request) if is_async else send_on(request)
        if not isinstance(exchange.decision, Send):
            if is_async:
                await wait_for_callbacks()
            return self.answer(request, exchange, is_async=is_async)
        with _recording_errors(exchange):
            if exchange.decision.edited:
                request = self.with_edit(request, exchange.api, exchange.decision.edited)
            # Nothing can terminate our own process, so a hung request must time out by itself.
            if (seconds := wiretap.recorder.seconds_left()) is not None:
                request = self.with_time_limit(request, max(seconds, _SHORTEST_TIMEOUT))
            response = await send_on(request) if is_async else send_on(request)
            http = getattr(response, "http_response", response)  # Anthropic's SDK wraps it
            if exchange.must_be_read(is_success=http.is_success):
                await http.aread() if is_async else http.read()
        if http is response:
            return _tap_response(http, exchange)
        response.http_response = _tap_response(http, exchange)
        return response


def library_of(message: Any) -> ModuleType:
    """Return the module, httpx or httpx2, that a request or a response comes from."""
    return sys.modules[type(message).__mro__[-2].__module__.partition(".")[0]]


def served_response(request: Any, exchange: LiveExchange) -> Any:
    """Build the httpx response for a request that a hook answered, as the proxy would send it."""
    library = library_of(request)
    if (response := exchange.served()) is None:
        raise library.ConnectError("The connection was dropped.", request=request)
    made = library.Response(
        response.status, headers=response.headers, content=response.body, request=request
    )
    made.elapsed = timedelta()
    return made


@contextmanager
def _recording_errors(exchange: LiveExchange) -> Iterator[None]:
    """Record any exception as the end of the exchange, and re-raise it."""
    try:
        yield
    except Exception as error:
        exchange.finish(error.__cause__ or error)  # the SDK's own says only "Connection error."
        raise
    except BaseException:  # cancelled, interrupted, or no longer read
        exchange.finish(AbandonedError())
        raise


def _tap_response(response: Any, exchange: LiveExchange) -> Any:
    """Return the response, with its body recorded now or as the caller reads it."""
    library = library_of(response)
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
    clone = library_of(response).Response(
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
    """A response's stream, which records each chunk as the client reads it."""

    def __init__(self, source: Any, exchange: LiveExchange) -> None:
        self._source, self._exchange = source, exchange
        exchange.note_reading(False)

    @property
    def elapsed(self) -> timedelta | None:
        """The source's elapsed time, which `httpx2.Response.elapsed` reads from its stream."""
        return getattr(self._source.stream, "elapsed", None)

    def __iter__(self) -> Iterator[bytes]:
        with _recording_errors(self._exchange):
            self._exchange.note_reading(True)
            for piece in self._source.iter_bytes():
                yield self._record_chunk(piece)
                self._exchange.note_reading(True)
        self._exchange.finish()
        yield self._record_chunk(b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _recording_errors(self._exchange):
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
