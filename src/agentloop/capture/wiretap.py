"""Someone else's exchanges with the API, recorded and guarded, for the proxy and the wrapper."""

import logging
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from threading import RLock

from msgspec.structs import replace

from agentloop.apis.base import Response, api_error, no_response, read_reply
from agentloop.capture.recorder import Recorder
from agentloop.stitch.runs import Attempt, Stitcher
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import End, Event, Failure, Message, RunStart, ToolStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line, printable

_CREDENTIAL_HEADERS = ("x-api-key", "api-key", "authorization")
_LAST_EVENT = re.compile(rb"event: ?(message_stop|error)\r?\ndata:.*\n\r?\n\Z")
_LONGEST_LAST_EVENT = 4096
_FORKED = "agentloop: a trace has one writer, so a forked process must wrap a client of its own."


class RefusedError(Exception):
    """A run has ended, so its request goes no further."""

    def __init__(self, end: End) -> None:
        self.failure = api_error(400, "agentloop_stopped", f"agentloop: {end.detail}")


class AbandonedError(Exception):
    """Stands for the cause of a failure where the client simply went away."""

    def __init__(self) -> None:
        super().__init__("The client stopped waiting for the reply.")


class Wiretap:
    """Takes exchanges from any thread. No fault of its own ever reaches the agent."""

    def __init__(self, recorder: Recorder, start: RunStart) -> None:
        self.recorder = recorder
        self.runs: set[int] = set()
        self._stitcher = Stitcher(start)
        self._lock = RLock()
        self._listening = True
        self._process = os.getpid()

    def begin(self, body: Json, headers: Mapping[str, object]) -> "Download":
        """Record a request before it is sent. Raises `RefusedError` if it may not be."""
        if self._process != os.getpid():
            warnings.warn(_FORKED, stacklevel=1)
            return Download()
        with self._lock, self._harmless():
            if self._listening:
                self._learn_credentials(headers)
                attempt = self._place(body)
                self.recorder.record(*attempt.news)
                if end := self.recorder.ending(attempt.run):
                    self.recorder.record(end)
                    refusal = RefusedError(end)
                    self._stitcher.finish(attempt, refusal.failure, None)
                    raise refusal
                self.recorder.record(attempt.request)
                return Download(attempt.run, partial(self._finish, attempt))
        return Download()

    def inherit(self, body: Json, headers: Mapping[str, object], answer: Message | Failure) -> None:
        """Record an exchange that was answered from a trace. No limit counts it."""
        with self._lock:
            self._learn_credentials(headers)
            attempt = self._place(body)
            events = self._answer(attempt, replace(answer), None)
            self.recorder.inherit([*attempt.news, attempt.request, *events])

    def close(self, end: End, *, cut_short: bool) -> None:
        """End each run as its last exchange says, and otherwise with `end`.

        A run whose last request failed may have been about to retry, if it was `cut_short`.
        """
        if self._process != os.getpid():
            return
        with self._lock:
            self._listening = False
            for own in self._stitcher.endings():
                if own.outcome == "finished" or not cut_short:
                    self.recorder.record(own)
            self.recorder.close(end)

    def _finish(
        self, attempt: Attempt, response: Response | None, error: BaseException | None, took: float
    ) -> None:
        with self._harmless():
            answer = (
                read_reply(response, error) if response else no_response(error or AbandonedError())
            )
            with self._lock:
                self.recorder.record(*self._answer(attempt, answer, took))

    def _learn_credentials(self, headers: Mapping[str, object]) -> None:
        for name, value in headers.items():
            if name.lower() in _CREDENTIAL_HEADERS and isinstance(value, str):
                self.recorder.masker.learn(value.rpartition(" ")[2])

    def _place(self, body: Json) -> Attempt:
        attempt = self._stitcher.begin(body, time.time())
        self.runs.add(attempt.run)
        return attempt

    def _answer(
        self, attempt: Attempt, answer: Message | Failure, seconds: float | None
    ) -> list[Event]:
        """The answer, and a start for each call that it hands over: a kill then shows which."""
        self._stitcher.finish(attempt, answer, seconds)
        calls = calls_in(answer) if isinstance(answer, Message) else []
        return [answer, *(ToolStart(run=answer.run, id=call.id, name=call.name) for call in calls)]

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except RefusedError:
            raise
        except Exception as error:
            reason = printable(one_line(self.recorder.masker.text(repr(error)), 200))
            logging.getLogger("agentloop").warning(
                "agentloop: an exchange could not be recorded, and went ahead: %s", reason
            )


class Download:
    """The response to a request as it arrives. Without `deliver` it is not being recorded."""

    def __init__(
        self,
        run: int | None = None,
        deliver: Callable[[Response | None, BaseException | None, float], None] | None = None,
    ) -> None:
        self.run = run
        self._deliver = deliver
        self._began = time.monotonic()
        self._head: Response | None = None
        self._body = bytearray()

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._head = Response(status, headers, b"")

    def add(self, decoded: bytes) -> None:
        """Call before passing the bytes on, since a client may act on a stream's last event."""
        if self._deliver:
            self._body += decoded
            if _LAST_EVENT.search(self._body[-_LONGEST_LAST_EVENT:]):
                self.finish()

    def finish(self, error: BaseException | None = None) -> None:
        """Record what came. Only the first call counts."""
        deliver, self._deliver = self._deliver, None
        if deliver:
            response = self._head and self._head._replace(body=bytes(self._body))
            deliver(response, error, time.monotonic() - self._began)
