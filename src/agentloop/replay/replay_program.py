"""Replaying a trace to the user's program through the proxy, with no model."""

import asyncio
import os
from collections.abc import Sequence
from typing import NamedTuple

from aiohttp import web

from agentloop.apis.registry import RECORDED_APIS
from agentloop.capture.hooks import Decision, PendingRequest
from agentloop.capture.program import run_behind_proxy
from agentloop.capture.proxy.environment import require_usable_proxy
from agentloop.capture.proxy.forwarding import serve
from agentloop.capture.proxy.incoming import Incoming, Outgoing
from agentloop.capture.proxy.routes import Routing, RoutingOptions
from agentloop.capture.proxy.server import Proxy
from agentloop.capture.recorder import Recorder
from agentloop.capture.unread import UnreadRequests
from agentloop.capture.wiretap import Wiretap
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.isolation import isolate
from agentloop.replay.other_endpoints import OtherEndpoints
from agentloop.replay.playback import OVER, Playback, scratch_recorder
from agentloop.replay.tape import tapes_of
from agentloop.trace.events import RunStart
from agentloop.trace.index import RunIndex

GRACE = 5.0
"""Seconds that a program gets to exit, once nothing is left to replay."""
NEXT_REQUEST_TIMEOUT = 60.0
"""Seconds that a program gets to make its next recorded request, beyond the recorded wait."""
_NO_REQUEST_WARNING = (
    "no request for a reply reached the replay. If the program's client ignores proxies, as Node "
    "20 does, it tried the real server: add --api to lead it here."
)


class Replayed(NamedTuple):
    playback: Playback
    status: int
    """The program's exit status, unless it diverged or was cut short as the trace was."""
    refused: list[str]
    """The method and path of each request to another endpoint that got a 404."""
    caveats: list[str]
    """Warnings about the ways in which a request may still have reached a real server."""


def replay_program(
    runs: list[RunIndex],
    command: list[str],
    comparison: Comparison,
    options: RoutingOptions,
    log: Sequence[RunIndex] = (),
) -> Replayed:
    """Run the program against these runs. `log` has all of them, if these are only some."""
    apis = options.apis or RECORDED_APIS
    if not (tapes := [tape for tape in tapes_of(runs) if tape.api in apis]):
        raise AgentloopError("--api leaves out every run that there is to replay.")
    playback, isolation = Playback(tapes, comparison), isolate(tapes, log or runs, options, command)
    require_usable_proxy(isolation.routing._replace(variables={}), os.environ)
    with scratch_recorder() as recorder:
        proxy = _ReplayProxy(playback, recorder, isolation.routing)
        status = run_behind_proxy(proxy, command, {**os.environ, **isolation.keys})
    signalled = status > 128
    playback.finish(f"the program ended (status {status})")
    if not signalled and (playback.divergence or playback.overrun or proxy.halt):
        status = int(playback.divergence is not None)
    caveats = isolation.caveats + [_NO_REQUEST_WARNING] * (not proxy.was_asked)
    return Replayed(playback, status, list(proxy.others.refused), caveats)


class _ReplayProxy(Proxy):
    """An offline proxy. It refuses, then terminates, a program that outruns a cut-short trace."""

    is_offline = True

    def __init__(self, playback: Playback, recorder: Recorder, routing: Routing) -> None:
        wiretap = Wiretap(recorder, RunStart(), [self._before_request], routing.apis)
        wiretap.unread = UnreadRequests(lambda _: None)  # they are reported as refused
        super().__init__(wiretap, routing)
        self.others = OtherEndpoints(playback.tapes, routing.apis)
        self.was_asked = False
        self._playback = playback
        self._cut_short = any(tape.run.was_cut_short for tape in playback.tapes)
        self._countdown: asyncio.TimerHandle | None = None

    async def pass_unrecorded(self, incoming: Incoming, outgoing: Outgoing) -> web.StreamResponse:
        """Answer an unrecorded request locally, unless it is on an API that --api left out."""
        api, route = incoming.api, incoming.route
        if api and api not in self.wiretap.apis and api.provider is route.api.provider:
            return await super().pass_unrecorded(incoming, outgoing)
        answer = self.others.answer(route.api, incoming.method, incoming.path)
        return serve(incoming.request, answer)

    def _before_request(self, request: PendingRequest) -> Decision:
        playback, self.was_asked = self._playback, True
        played = playback.played
        decision = playback.before_request(request)
        answered = playback.played > played
        if answered and self._countdown:  # other runs are still being played
            self._countdown.cancel()
            self._countdown = None
        if not self._countdown and (not answered or (self._cut_short and playback.played_out)):
            self._countdown = asyncio.get_running_loop().call_later(self._timeout(), self._halt)
        return decision

    def _timeout(self) -> float:
        """Return how long to wait for the program. Unfinished runs may still be inside tools."""
        waits = [tape.recorded_wait for tape in self._playback.tapes if tape.left]
        return NEXT_REQUEST_TIMEOUT + max(waits) if waits else GRACE

    def _halt(self) -> None:
        self.halt = self.halt or OVER
