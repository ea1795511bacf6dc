"""Records and guards the API exchanges that the proxy or the SDK wrapper intercepts."""

import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from msgspec.structs import replace

from agentloop.apis.anthropic import ThinkingRemover
from agentloop.apis.base import Api, Response, no_response
from agentloop.apis.providers import KEY_HEADERS, KEY_PARAMETERS
from agentloop.apis.registry import RECORDED_APIS, api_for_request
from agentloop.capture.alerts import log_warning
from agentloop.capture.budget import Reservation, reservation_for
from agentloop.capture.conversations import INSIDE_A_TOOL, Conversations
from agentloop.capture.exchange import AbandonedError, LiveExchange
from agentloop.capture.guard import GUARDS
from agentloop.capture.hooks import Hook, PendingRequest, Send, Serve, Stop
from agentloop.capture.recorder import Recorder
from agentloop.capture.unread import UnreadRequests, makes_model_generate, request_label
from agentloop.capture.withheld_thinking import WithheldThinking
from agentloop.stitch.digests import follows_reply
from agentloop.stitch.messages import UNLOGGED
from agentloop.stitch.runs import Envelope, Placement
from agentloop.trace.events import End, Failure, Message, Note, RunStart
from agentloop.trace.jsontext import Json

T = TypeVar("T")

REDIRECTS = (301, 302, 303, 307, 308)
_MOST_DEFERRED = 2500
_NOT_RECORDED = "a request or its reply could not be recorded, and the agent goes on"
_CLOSED_WARNING = "this client was closed, so its requests are neither recorded nor guarded."
_CLOSED = End(outcome="failed", detail="The recording was closed, so its cost cap cannot be kept.")
_WITHHELD_NOTE = (
    "The next reply's thinking was kept from the client, which lacks the note it follows."
)


@dataclass
class Arrival:
    """An intercepted request that the hooks have not yet seen."""

    method: str
    target: str
    envelope: Envelope
    api: Api | None = None
    body: Json | None = None
    """The request in the trace's format. None if it is not recorded."""
    reservation: Reservation | None = None

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def label(self) -> str:
        return request_label(self.method, self.envelope.host, self.path)


class _Awaited(NamedTuple):
    """A request that is waiting for its response."""

    api: Api
    placement: Placement
    began: float
    reservation: Reservation | None
    steered_history: bytes | None = None
    """A digest of the request, if the reply's thinking is to be withheld."""


class Wiretap:
    """Runs requests through the hooks and records them. Thread-safe; its own errors are logged."""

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
        # The hooks of a fork or a replay follow runs by their numbers, to the end.
        self.conversations = Conversations(recorder, start, closes_idle=not hooks)
        self._hooks = (*hooks, self.conversations.resume, *GUARDS)
        self._deferred: dict[str | None, _Awaited] = {}
        """By name, the replies that a client has been told to fetch later."""
        self._under_way: dict[int, LiveExchange] = {}
        self._thinking = WithheldThinking()
        self._listening = True
        self._logging_errors = partial(recorder.logging_errors, _NOT_RECORDED)
        self._warn_closed = cache(partial(log_warning, _CLOSED_WARNING))

    @property
    def gap(self) -> str | None:
        """What the guard, the limits or the trace missed, if that must fail the job."""
        cut = next((file for file in self.recorder.destination.files if file.incomplete), None)
        unwritten = f"the trace {cut.path} could not be written whole." if cut else None
        return self.unread.failure_under(self.recorder.limits) or unwritten

    async def begin(
        self,
        method: str,
        target: str,
        body: Any,
        envelope: Envelope,
        *,
        blocks_thread: bool = False,
    ) -> LiveExchange | None:
        """Run the hooks on a request, and record it before it is sent. None if it is not recorded.

        `body` is the bytes to be sent, or a JSON value. Under a cost cap, this may wait.
        """
        arrival = Arrival(method.upper(), target, envelope)
        self._parse_request(arrival, body)
        if arrival.reservation:
            await self.recorder.budget.reserve(
                arrival.reservation,
                lambda: self.recorder.seconds_left() == 0 or not self._listening,
                blocks_thread=blocks_thread,
            )
        return self.decide(arrival)

    def decide(self, arrival: Arrival) -> LiveExchange | None:
        """Run the hooks on a parsed request. This is the last step of `begin`."""
        if arrival.api is None:
            return self._fetch_deferred(arrival.path) if arrival.method == "GET" else None
        exchange = None
        with self.recorder.lock, self._logging_errors():
            if not self._listening and self.recorder.limits.max_cost:
                exchange = LiveExchange(arrival.api, arrival.body or {}, Stop(_CLOSED))
            elif not self._listening:
                self._warn_closed()
            elif arrival.body:
                exchange = self._run_hooks(arrival.api, arrival.body, arrival)
        if arrival.reservation and not (exchange and exchange.reservation):
            self.recorder.budget.release(arrival.reservation)
        if exchange is None and self._listening:
            self.unread.add(arrival.label)
        self.tidy()
        return exchange

    def tidy(self) -> None:
        """Close the runs that have gone idle, and report new runaways."""
        with self._logging_errors():
            with self.recorder.lock:
                oldest = next(iter(self._under_way.values()), None)
                if oldest and time.monotonic() - oldest.began > INSIDE_A_TOOL.seconds:
                    oldest.finish(AbandonedError())  # a stream that was dropped unclosed
                if self._listening:
                    self.conversations.close_idle()
            self.recorder.announce()

    def close(self, end: End, *, cut_short: bool) -> None:
        """End the runs. Under a cost cap, refuse all waiting and later requests."""
        with self.recorder.lock:
            self._listening = False
            self.conversations.close_all(end, cut_short=cut_short)
        with self._logging_errors():
            self.recorder.announce()

    def _parse_request(self, arrival: Arrival, body: Any) -> None:
        """Fill in the arrival's API, body and reservation, as far as it has them."""
        method, path = arrival.method, arrival.path
        arrival.api = api = api_for_request(method, path, self.apis)
        if api is None:
            if excluded := api_for_request(method, path):
                why = f"--api does not name {excluded.name}, which is the API of"
                self.unread.add(arrival.label, why)
            elif makes_model_generate(method, path, body):
                self.unread.add(arrival.label)
            return
        with self.recorder.lock, self._logging_errors():
            arrival.body = request = self.conversations.stitcher.decode(api, arrival.target, body)
            if request is None:
                return
            for key in _api_keys_in(api, arrival.target, arrival.envelope.headers):
                self.recorder.masker.learn(key)
            # A client may go on as soon as it has the stop reason, and leave the stream open.
            for exchange in list(self._under_way.values()):
                if (reply := exchange.reply_so_far()) and follows_reply(reply, request):
                    exchange.finish()
            if self.recorder.limits.max_cost and self._listening:
                arrival.reservation = reservation_for(request, arrival.envelope.host)

    def _run_hooks(self, api: Api, body: Json, arrival: Arrival) -> LiveExchange:
        envelope = arrival.envelope
        place = partial(self.conversations.place, api, envelope)
        request = PendingRequest(api, body, self.recorder, place)
        request.run_of = partial(self.conversations.number_for, api)
        is_signed = (envelope.header("authorization") or "").startswith("AWS4-")
        request.host, request.can_edit = envelope.host, not (is_signed or api.is_read_only)
        decision, placement = request.decide(self._hooks), request.placement
        if placement and isinstance(decision, Send):
            sent = _Awaited(api, placement, time.monotonic(), arrival.reservation)
            return self._open_exchange(body, decision, sent)
        exchange = LiveExchange(api, body, decision, placement.run if placement else None)
        if placement and isinstance(decision, Serve):
            self.conversations.record_answer(placement, replace(decision.answer), None)
        elif placement and isinstance(decision, Stop):
            self.conversations.finish(placement, api.refusal(decision.end), None)
            with self._logging_errors():
                exchange.verdict = self.recorder.verdict(self.recorder.runs[placement.run])
        return exchange

    def _open_exchange(self, body: Json, send: Send, sent: _Awaited) -> LiveExchange:
        """Return the exchange for a request that the hooks let through."""
        api, placement = sent.api, sent.placement
        if send.edited and api.signs_history and self.recorder.runs[placement.run].interventions:
            edited, history = self._thinking.restore(send.edited)
            send, sent = Send(edited), sent._replace(steered_history=history)
        exchange = LiveExchange(api, body, send, placement.run, partial(self._finish, sent, None))
        exchange.rewrite = ThinkingRemover() if sent.steered_history else None
        exchange.reservation = sent.reservation
        self._under_way[placement.run] = exchange
        return exchange

    def _fetch_deferred(self, path: str) -> LiveExchange | None:
        """Return an exchange if this GET polls for the reply to a background request."""
        names = (api.fetches(path) for api in self.apis)
        with self.recorder.lock:
            if (name := next((name for name in names if name in self._deferred), None)) is None:
                return None
            sent = self._deferred.pop(name)
        deliver = partial(self._finish, sent, name)
        return LiveExchange(sent.api, {}, None, sent.placement.run, deliver)

    def _finish(
        self,
        sent: _Awaited,
        fetched: str | None,
        response: Response | None,
        error: BaseException | None,
    ) -> None:
        """Record a response or error. `fetched` names the deferred reply that was being fetched."""
        run, status = sent.placement.run, response.status if response else 0
        with self._logging_errors(), self.recorder.lock, ExitStack() as settling:
            self._under_way.pop(run, None)
            failed_fetch = fetched if error or status != 200 else None
            if name := failed_fetch or (response and sent.api.deferred_as(response)):
                self._defer(name, sent)
                return
            if sent.reservation:
                settling.callback(self.recorder.budget.release, sent.reservation)
            if status in REDIRECTS:
                # The client asks again. If not through us, its next request shows the reply.
                self.conversations.finish(sent.placement, Failure(error=UNLOGGED), None)
                self.recorder.record(Note(run=run, text="The server redirected this."))
                return
            unanswered = no_response(error or AbandonedError())
            answer = sent.api.read_reply(response, error) if response else unanswered
            if sent.steered_history and isinstance(answer, Message):
                answer.content, kept = self._thinking.withhold(sent.steered_history, answer.content)
                if kept:
                    self.recorder.record(Note(run=run, text=_WITHHELD_NOTE, data=kept))
            self.conversations.record_answer(sent.placement, answer, time.monotonic() - sent.began)

    def _defer(self, name: str, sent: _Awaited) -> None:
        """Keep a request whose reply the client has been told to fetch later."""
        self._deferred[name] = sent
        if sent.reservation and sent.reservation.unread_since is None:
            sent.reservation.note_reading(False)
            sent.reservation.likely = sent.reservation.most  # we cannot read it to find out
        if len(self._deferred) > _MOST_DEFERRED:  # some clients fetch them elsewhere
            self._finish(self._deferred.pop(next(iter(self._deferred))), None, None, None)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks and never suspends, so that sync code can share async code."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("the coroutine needs an event loop")


def _api_keys_in(api: Api, target: str, headers: Mapping[str, object]) -> Iterator[str]:
    for name, value in headers.items():
        if name.lower() in (*KEY_HEADERS, api.provider.key_header[0]) and isinstance(value, str):
            yield value.rpartition(" ")[2]
    parameters = parse_qsl(target.partition("?")[2])
    yield from (value for name, value in parameters if name.lower() in KEY_PARAMETERS)
