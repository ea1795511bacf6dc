"""A copy of an SDK client that is answered from a trace, and sends nothing."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from agentloop.apis.base import Api, Response
from agentloop.apis.registry import APIS, api_for_request
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.hooks import Decision, PendingRequest, Serve
from agentloop.capture.limits import Limits
from agentloop.capture.sdk.recording import ClientRecording
from agentloop.capture.unread import UnreadRequests
from agentloop.capture.wiretap import Arrival, Wiretap
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.other_endpoints import OtherEndpoints
from agentloop.replay.playback import Playback
from agentloop.replay.tape import tapes_of
from agentloop.trace.events import Failure
from agentloop.trace.index import RunIndex

_MAX_REFUSALS = 10
"""How many refusals an agent may ignore, beside one for each run."""


class ReplayedClient:
    """Wraps an SDK client so that a trace answers it.

    `give_up` is called after too many refusals. It must raise what the agent will not catch.
    """

    def __init__(
        self,
        client: Any,
        runs: list[RunIndex],
        comparison: Comparison,
        give_up: Callable[[], NoReturn],
    ) -> None:
        tapes = tapes_of(runs)
        self.playback, self.others = Playback(tapes, comparison), OtherEndpoints(tapes, APIS)
        self.was_given_up = False
        self._give_up, self._refusals = give_up, 0
        tap = partial(_OfflineWiretap, self._unrecorded)
        with ExitStack() as stack:
            # A wrapped client always records, and a replay has nothing new to keep.
            path = Path(stack.enter_context(TemporaryDirectory(prefix="agentloop-")), "t.jsonl")
            hooks = [self._before_request]
            self._recorded = ClientRecording(path, "replay", Limits(), hooks=hooks, tap=tap)
            self.client = self._recorded.wrap(client)
            self._scratch = stack.pop_all()
        _block_other_transports(self.client)

    def close(self, why: str) -> None:
        """End the replay. If recorded requests remain, record a divergence that cites `why`."""
        self._recorded.close()
        self._scratch.close()
        self.playback.finish(why)

    def _before_request(self, request: PendingRequest) -> Decision:
        playback = self.playback
        played = playback.played
        decision = playback.before_request(request)
        self._refusals += playback.played == played
        if self._refusals > _MAX_REFUSALS + len(playback.tapes):
            self.was_given_up = True
            self._give_up()
        return decision

    def _unrecorded(self, method: str, target: str) -> LiveExchange:
        asked, tape = api_for_request(method, target), self.playback.tapes[0]
        if asked:
            self.playback.reject("there is a request that could not be read, or that came late.")
        path = target.partition("?")[0]
        return _Canned(tape.api, self.others.answer(asked or tape.api, method.upper(), path))


class _OfflineWiretap(Wiretap):
    """Has an answer for every request, so that none is passed on."""

    def __init__(self, unrecorded: Callable[[str, str], LiveExchange], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._unrecorded = unrecorded
        self.unread = UnreadRequests(lambda _: None)  # they are reported as refused instead

    def decide(self, arrival: Arrival) -> LiveExchange:
        return super().decide(arrival) or self._unrecorded(arrival.method, arrival.target)


class _Canned(LiveExchange):
    def __init__(self, api: Api, response: Response | None) -> None:
        super().__init__(api, {}, Serve(Failure(error="not_recorded")))
        self._response = response

    def served(self) -> Response | None:
        return self._response


def _block_other_transports(client: Any) -> None:
    """Block WebSockets and aiohttp, which bypass the HTTP client that the copy was given."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise AgentloopError("this connection was not recorded, and a replay is offline.")

    if hasattr(client, "websocket_base_url"):
        client.websocket_base_url = "replay-is-offline://agentloop"
    with suppress(AttributeError):
        connections = client._api_client
        connections._websocket_base_url = connections._get_aiohttp_session = refuse
