"""Someone else's exchanges with an API, recorded and guarded, for the proxy and the wrapper."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from msgspec.structs import replace

from agentloop.apis.anthropic_thinking import ThinkingRemover
from agentloop.apis.base import Api, Response, no_response
from agentloop.apis.providers import KEY_HEADERS, KEY_PARAMETERS
from agentloop.apis.registry import RECORDED_APIS, api_asked
from agentloop.capture.destination import log_warning
from agentloop.capture.exchange import AbandonedError, LiveExchange
from agentloop.capture.guard import GUARDS
from agentloop.capture.hooks import Hook, PendingRequest, Send, Serve
from agentloop.capture.recorder import Recorder
from agentloop.capture.unread import UnreadRequests, makes_model_generate, request_label
from agentloop.capture.withheld_thinking import WithheldThinking
from agentloop.stitch.messages import UNLOGGED, StitchedRun
from agentloop.stitch.runs import Envelope, Placement, Stitcher
from agentloop.stitch.sent import goes_on_from
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import End, Event, Failure, Message, Note, RunStart, ToolStart
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line

REDIRECTS = (301, 302, 303, 307, 308)
_CLOSED = "this client was closed, so its requests are neither recorded nor guarded."
_FORKED = "agentloop: a trace has one writer, so a forked process must wrap a client of its own."
_WITHHELD = "The next reply's thinking was kept from the client, which lacks the note it follows."


class _Sent(NamedTuple):
    """A request that is waiting for its response."""

    api: Api
    placement: Placement
    began: float
    steered_history: bytes | None = None
    """A digest of the request, if the reply's thinking is to be withheld."""


class Wiretap:
    """Takes exchanges from any thread. No fault of its own ever reaches the agent."""

    def __init__(
        self,
        recorder: Recorder,
        start: RunStart,
        hooks: Sequence[Hook] = (),
        apis: Sequence[Api] = RECORDED_APIS,
        warn: Callable[[str], None] = log_warning,
    ) -> None:
        self.recorder, self.apis, self.warn = recorder, apis, warn
        self.unread = UnreadRequests(warn)
        self._hooks = (*hooks, *GUARDS)
        self._stitcher = Stitcher(start)
        self._deferred: dict[str | None, Callable[[], LiveExchange]] = {}
        """By name, the replies that a client has been told to fetch later."""
        self._under_way: dict[int, LiveExchange] = {}
        self._withheld = WithheldThinking()
        self._listening = True
        self._warn_closed = cache(partial(log_warning, _CLOSED))
        self._process = os.getpid()

    @property
    def stitched_runs(self) -> Sequence[StitchedRun]:
        return self._stitcher.runs

    def begin(self, method: str, target: str, body: Any, envelope: Envelope) -> LiveExchange | None:
        """Put a request to the hooks, and record it before it is sent. None if it is not recorded.

        `body` is the bytes to be sent, or a JSON value.
        """
        method, path = method.upper(), target.partition("?")[0]
        label = request_label(method, envelope.host, path)
        if (api := api_asked(method, path, self.apis)) is None:
            if left_out := api_asked(method, path):
                self.unread.add(label, f"--api does not name {left_out.name}, which is the API of")
            elif makes_model_generate(method, path, body):
                self.unread.add(label)
            return self._fetch(path) if method == "GET" else None
        if self._process != os.getpid():
            warnings.warn(_FORKED, stacklevel=1)
            return None
        exchange = None
        with self.recorder.lock, self._harmless():
            if not self._listening:
                self._warn_closed()
            elif request := self._stitcher.decode(api, target, body):
                for key in _keys_in(api, target, envelope.headers):
                    self.recorder.masker.learn(key)
                exchange = self._begin(api, request, envelope)
        if exchange is None and self._listening:
            self.unread.add(label)
        with self._harmless():
            self.recorder.announce()
        return exchange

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
            for number, run in self.recorder.runs.items() if end.outcome == "unknown" else ():
                if run.engine.awaits_finish_tool:  # and the program took that for the end
                    self.recorder.record(End(run=number, outcome="finished", reason="finish_tool"))
            self.recorder.close(end)
        with self._harmless():
            self.recorder.announce()

    def _begin(self, api: Api, body: Json, envelope: Envelope) -> LiveExchange:
        # A client may go on as soon as it has the stop reason, and leave the stream open.
        for exchange in list(self._under_way.values()):
            if (reply := exchange.reply_so_far()) and goes_on_from(reply, body):
                exchange.finish()
        place = partial(self._stitcher.begin, api, time=time.time(), envelope=envelope)
        request = PendingRequest(api, body, self.recorder, place)
        request.run_of = partial(self._stitcher.number_for, api)
        is_signed = (envelope.header("authorization") or "").startswith("AWS4-")
        request.host, request.can_edit = envelope.host, not (is_signed or api.is_read_only)
        decision, placement = request.decide(self._hooks), request.placement
        if placement is None:
            return LiveExchange(api, body, decision)
        if isinstance(decision, Send):
            return self._send(api, body, decision, placement)
        if isinstance(decision, Serve):
            self.recorder.inherit(self._answer(placement, replace(decision.answer), None))
            return LiveExchange(api, body, decision, placement.run)
        self._stitcher.finish(placement, api.refusal(decision.end), None)
        refused = LiveExchange(api, body, decision, placement.run)
        with self._harmless():
            refused.verdict = self.recorder.verdict(self.recorder.runs[placement.run])
        return refused

    def _send(self, api: Api, body: Json, send: Send, placement: Placement) -> LiveExchange:
        sent = _Sent(api, placement, time.monotonic())
        if send.edited and api.signs_history and self.recorder.runs[placement.run].interventions:
            edited, history = self._withheld.put_back(send.edited)
            send, sent = Send(edited), sent._replace(steered_history=history)
        exchange = LiveExchange(api, body, send, placement.run, partial(self._finish, sent, None))
        exchange.rewrite = ThinkingRemover() if sent.steered_history else None
        self._under_way[placement.run] = exchange
        return exchange

    def _fetch(self, path: str) -> LiveExchange | None:
        names = (api.fetches(path) for api in self.apis)
        with self.recorder.lock:
            resume = next(filter(None, (self._deferred.pop(name, None) for name in names)), None)
        return resume() if resume else None

    def _finish(
        self,
        sent: _Sent,
        fetched: str | None,
        response: Response | None,
        error: BaseException | None,
    ) -> None:
        """`fetched` names the deferred reply that this response was to bring, if it is one."""
        api, placement, began, steered_history = sent
        with self._harmless(), self.recorder.lock:
            self._under_way.pop(placement.run, None)
            status = response.status if response else 0
            failed_fetch = fetched if error or status != 200 else None
            if name := failed_fetch or (response and api.deferred_as(response)):
                deliver = partial(self._finish, sent, name)
                self._deferred[name] = partial(LiveExchange, api, {}, None, placement.run, deliver)
            elif status in REDIRECTS:
                # The client asks again. If not through us, its next request shows the reply.
                self._stitcher.finish(placement, Failure(error=UNLOGGED), None)
                self.recorder.record(Note(run=placement.run, text="The server redirected this."))
            else:
                unanswered = no_response(error or AbandonedError())
                answer = api.read_reply(response, error) if response else unanswered
                if steered_history and isinstance(answer, Message):
                    answer.content, kept = self._withheld.take_out(steered_history, answer.content)
                    if kept:
                        self.recorder.record(Note(run=placement.run, text=_WITHHELD, data=kept))
                self.recorder.record(*self._answer(placement, answer, time.monotonic() - began))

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


def _keys_in(api: Api, target: str, headers: Mapping[str, object]) -> Iterator[str]:
    for name, value in headers.items():
        if name.lower() in (*KEY_HEADERS, api.provider.key_header[0]) and isinstance(value, str):
            yield value.rpartition(" ")[2]
    parameters = parse_qsl(target.partition("?")[2])
    yield from (value for name, value in parameters if name.lower() in KEY_PARAMETERS)
