"""A copy of an SDK client that is answered from a trace, and sends nothing."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from agentloop.apis.base import Api, Response
from agentloop.apis.registry import api_for_request
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.hooks import Decision, PendingRequest, Serve
from agentloop.capture.limits import Limits
from agentloop.capture.sdk.recording import ClientRecording
from agentloop.capture.unread import UnreadRequests
from agentloop.capture.wiretap import Arrival, Wiretap
from agentloop.errors import AgentloopError
from agentloop.replay.playback import Playback
from agentloop.trace.events import Failure

_MAX_REFUSALS = 10
"""How many refusals an agent may ignore, beside one for each run."""


class ReplayedClient:
    """Wraps an SDK client so that a playback answers it.

    `give_up` is called after too many refusals. It must raise what the agent will not catch.
    """

    def __init__(self, client: Any, playback: Playback, give_up: Callable[[], NoReturn]) -> None:
        self.playback, self._give_up = playback, give_up
        hooks, tap = [self._before_request], partial(_OfflineWiretap, playback)
        self._recording = ClientRecording(
            None, None, Limits(), hooks=hooks, tap=tap, writes_trace=False
        )
        self.client = self._recording.wrap(client)
        _block_other_transports(self.client)

    @property
    def was_given_up(self) -> bool:
        return self.playback.refusals > _MAX_REFUSALS + len(self.playback.tapes)

    def close(self, why: str) -> None:
        """End the replay. If recorded requests remain, record a divergence that cites `why`."""
        self._recording.close()
        self.playback.finish(why)

    def _before_request(self, request: PendingRequest) -> Decision:
        decision = self.playback.before_request(request)
        return self._give_up() if self.was_given_up else decision


class _OfflineWiretap(Wiretap):
    """Has an answer for every request, so that none is passed on."""

    def __init__(self, playback: Playback, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._playback = playback
        self.unread = UnreadRequests(lambda _: None)  # they are reported as not found

    def decide(self, arrival: Arrival) -> LiveExchange:
        if exchange := super().decide(arrival):
            return exchange
        playback, method, target = self._playback, arrival.method, arrival.target
        if asked := api_for_request(method, target):
            playback.reject("there is a request that could not be read, or that came late.")
        api, path = asked or playback.tapes[0].api, target.partition("?")[0]
        return _FixedResponse(api, playback.answer_other_endpoint(api, method, path))


class _FixedResponse(LiveExchange):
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
