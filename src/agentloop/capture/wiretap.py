"""Someone else's exchanges with an API, recorded and guarded, for the proxy and the wrapper."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from agentloop.apis.base import Api, Response, no_response
from agentloop.capture.destination import log_warning
from agentloop.capture.guard import GUARDS
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send, Serve
from agentloop.capture.recorder import Recorder
from agentloop.stitch.runs import Placement, Stitcher
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import End, Event, Failure, Message, RunStart, ToolStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line

_LONGEST_LAST_EVENT = 4096
_FORKED = "agentloop: a trace has one writer, so a forked process must wrap a client of its own."


class AbandonedError(Exception):
    """Stands for the cause of a failure where the client simply went away."""

    def __init__(self) -> None:
        super().__init__("The client stopped waiting for the reply.")


class LiveExchange:
    """What the hooks decided of a request and, if it is sent, its response as that arrives.

    Without `deliver` the response is not being recorded.
    """

    def __init__(
        self,
        api: Api,
        decision: Decision | None = None,
        run: int | None = None,
        deliver: Callable[[Response | None, BaseException | None, float], None] | None = None,
    ) -> None:
        self.api, self.decision, self.run = api, decision or Send(), run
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
            if self.api.ends_stream(bytes(self._body[-_LONGEST_LAST_EVENT:])):
                self.finish()

    def finish(self, error: BaseException | None = None) -> None:
        """Record what came. Only the first call counts."""
        deliver, self._deliver = self._deliver, None
        if deliver:
            response = self._head and self._head._replace(body=bytes(self._body))
            deliver(response, error, time.monotonic() - self._began)


class Wiretap:
    """Takes exchanges from any thread. No fault of its own ever reaches the agent."""

    def __init__(self, recorder: Recorder, start: RunStart, hooks: Sequence[Hook] = ()) -> None:
        self.recorder = recorder
        self._hooks = (*hooks, *GUARDS)
        self._stitcher = Stitcher(start)
        self._listening = True
        self._process = os.getpid()

    def begin(self, api: Api, body: Json, headers: Mapping[str, object]) -> LiveExchange:
        """Put a request to the hooks, and record it before it is sent."""
        if self._process != os.getpid():
            warnings.warn(_FORKED, stacklevel=1)
            return LiveExchange(api)
        with self.recorder.lock, self._harmless():
            if self._listening:
                for name, value in headers.items():
                    if name.lower() in api.key_headers and isinstance(value, str):
                        self.recorder.masker.learn(value.rpartition(" ")[2])
                return self._begin(api, body)
        return LiveExchange(api)

    def close(self, end: End, *, cut_short: bool) -> None:
        """End each run as its last exchange says, and otherwise with `end`.

        A run whose last request failed may have been about to retry, if it was `cut_short`.
        """
        if self._process != os.getpid():
            return
        with self.recorder.lock:
            self._listening = False
            for own in self._stitcher.ends():
                if own.outcome == "finished" or not cut_short:
                    self.recorder.record(own)
            self.recorder.close(end)

    def _begin(self, api: Api, body: Json) -> LiveExchange:
        place = partial(self._stitcher.begin, api, time=time.time())
        request = PendingRequest(api, body, self.recorder, place)
        decision, placement = request.decide(self._hooks), request.placement
        if placement is None:
            return LiveExchange(api, decision)
        if isinstance(decision, Send):
            return LiveExchange(api, decision, placement.run, partial(self._finish, api, placement))
        if isinstance(decision, Serve):
            self.recorder.inherit(self._answer(placement, replace(decision.answer), None))
        else:
            self._stitcher.finish(placement, api.refusal(decision.end), None)
        return LiveExchange(api, decision)

    def _finish(
        self,
        api: Api,
        placement: Placement,
        response: Response | None,
        error: BaseException | None,
        seconds: float,
    ) -> None:
        with self._harmless():
            unanswered = no_response(error or AbandonedError())
            answer = api.read_reply(response, error) if response else unanswered
            with self.recorder.lock:
                self.recorder.record(*self._answer(placement, answer, seconds))

    def _answer(
        self, placement: Placement, answer: Message | Failure, seconds: float | None
    ) -> list[Event]:
        """The answer, and a start for each call that it hands over: a kill then shows which."""
        self._stitcher.finish(placement, answer, seconds)
        calls = calls_in(answer) if isinstance(answer, Message) else []
        return [answer, *(ToolStart(run=answer.run, id=call.id, name=call.name) for call in calls)]

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = one_line(self.recorder.masker.text(repr(error)), 200)
            log_warning(f"an exchange could not be recorded, and went ahead: {reason}")
