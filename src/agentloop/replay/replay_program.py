"""Replaying a trace to the user's program through the proxy, and keeping that program offline."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from agentloop.apis.providers import Provider, Variable
from agentloop.apis.registry import APIS, RECORDED_APIS, api_named, providers_of
from agentloop.capture.hooks import Decision, PendingRequest
from agentloop.capture.program import run_behind_proxy
from agentloop.capture.proxy.environment import require_usable_proxy
from agentloop.capture.proxy.forwarding import Incoming, Outgoing, serve
from agentloop.capture.proxy.routes import (
    ModelHost,
    Route,
    Routing,
    RoutingOptions,
    plan_routing,
    web_url,
)
from agentloop.capture.proxy.server import Proxy
from agentloop.capture.recorder import Recorder
from agentloop.capture.unread import UnreadRequests
from agentloop.capture.wiretap import Wiretap
from agentloop.errors import AgentloopError
from agentloop.replay.comparison import Comparison
from agentloop.replay.playback import OVER, Playback
from agentloop.replay.recorded import hosts_of
from agentloop.replay.tape import Tape
from agentloop.trace.events import RunStart
from agentloop.trace.fields import list_at
from agentloop.trace.index import RunIndex

GRACE = 5.0
"""Seconds that a program gets to exit, once nothing is left to replay."""
NEXT_REQUEST_TIMEOUT = 60.0
"""Seconds that a program gets to make its next recorded request, beyond the recorded wait."""


class Replayed(NamedTuple):
    playback: Playback
    status: int
    """The program's exit status, unless it diverged or was cut short as the trace was."""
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
    playback = Playback((run for run in runs if api_named(run.start.api) in apis), comparison)
    if not playback.tapes:
        raise AgentloopError("--api leaves out every run that there is to replay.")
    routing, keys = _isolate(plan_routing(command, options), playback.tapes, options.intercept)
    hosts = _model_hosts(routing, log or runs) if options.intercept else ()
    routing = routing._replace(hosts=[host._replace(is_named=True) for host in hosts])
    require_usable_proxy(routing._replace(variables={}), os.environ)
    proxy = _ReplayProxy(playback, routing)
    status = run_behind_proxy(proxy, command, {**os.environ, **keys})
    playback.finish(f"the program ended (status {status})")
    was_signalled = status > 128
    if not was_signalled and (playback.divergence or playback.refusals or proxy.halt):
        status = int(playback.divergence is not None)
    return Replayed(playback, status, list(_caveats(playback, routing, options)))


class _ReplayProxy(Proxy):
    """An offline proxy. It refuses, then terminates, a program that outruns a cut-short trace."""

    is_offline = True

    def __init__(self, playback: Playback, routing: Routing) -> None:
        wiretap = Wiretap(Recorder(None), RunStart(), [self._before_request], routing.apis)
        wiretap.unread = UnreadRequests(lambda _: None)  # they are reported as not found
        super().__init__(wiretap, routing)
        self._playback = playback
        self._cut_short = any(tape.run.was_cut_short for tape in playback.tapes)
        self._countdown: asyncio.TimerHandle | None = None

    async def pass_unrecorded(self, incoming: Incoming, outgoing: Outgoing) -> web.StreamResponse:
        """Answer an unrecorded request locally, unless it is on an API that --api left out."""
        api, route = incoming.api, incoming.route
        if api and api not in self.wiretap.apis and api.provider is route.api.provider:
            return await super().pass_unrecorded(incoming, outgoing)
        answer = self._playback.answer_other_endpoint(route.api, incoming.method, incoming.path)
        return serve(incoming.request, answer)

    def _before_request(self, request: PendingRequest) -> Decision:
        playback, refusals = self._playback, self._playback.refusals
        decision = playback.before_request(request)
        was_refused = playback.refusals > refusals
        if self._countdown and not was_refused:  # other runs are still being played
            self._countdown.cancel()
            self._countdown = None
        is_over = self._cut_short and not any(tape.left for tape in playback.tapes)
        if not self._countdown and (was_refused or is_over):
            # A run with requests left may still be inside a tool.
            waits = (
                NEXT_REQUEST_TIMEOUT + each.current.wait for each in playback.tapes if each.left
            )
            seconds = max(waits, default=GRACE)
            self._countdown = asyncio.get_running_loop().call_later(seconds, self._halt)
        return decision

    def _halt(self) -> None:
        self.halt = self.halt or OVER


def _isolate(
    routing: Routing, tapes: list[Tape], intercepts: bool
) -> tuple[Routing, dict[str, str]]:
    """Redirect the base-URL variables, for clients that use no proxy, and choose dummy keys."""
    left_alone = providers_of([api for api in APIS if api not in routing.apis])
    known = {*_recorded_names(tapes, "environment"), *routing.dotenv}
    known.update(filter(os.getenv, os.environ))
    variables, keys = dict(routing.variables), {}
    for provider, api in providers_of(routing.apis).items():
        played = [tape for tape in tapes if tape.api.provider is provider]
        # Requests on a provider's other API go on to their server, so that has to stay known.
        is_shared = provider in left_alone
        for variable in () if is_shared else provider.variables:
            if _may_redirect(variable, provider, played, known, intercepts=intercepts):
                url = web_url(os.environ.get(variable.name) or variable.default)
                variables.setdefault(variable.name, Route(api, url, adds_version=True))
        wanted = known | {provider.key_variables[0]} if played else known
        for key in (*provider.key_variables, *provider.other_keys):
            if key in wanted and not (is_shared and os.environ.get(key)):
                keys[key] = provider.dummy_key
    return routing._replace(variables=variables), keys


def _may_redirect(
    variable: Variable, provider: Provider, played: list[Tape], known: set[str], *, intercepts: bool
) -> bool:
    """Return whether a base-URL variable can be set without changing what the program does.

    Some programs ask differently once a base URL is set, or refuse to start. So it stays unset for
    one that was recorded without it, and has thereby shown that it uses a proxy.
    """
    if not (variable.default or variable.has_fallback or variable.name in known):
        return False
    if variable.name in os.environ:
        return True
    redirected = _recorded_names(played, "redirected")
    had_variables = any(each.name in redirected for each in provider.variables)
    could_intercept = any("redirected" in (tape.run.start.options or {}) for tape in played)
    if intercepts and could_intercept and not had_variables:
        return False
    # A client that other variables sent to a cloud would obey the provider's own variable instead.
    recorded = _recorded_names(played, "environment")
    was_on_a_cloud = any(name.startswith(provider.cloud_switches) for name in recorded)
    return not (variable.default and was_on_a_cloud and variable.name not in recorded | redirected)


def _recorded_names(tapes: list[Tape], option: str) -> set[str]:
    """Return the names of variables that the runs' recordings list under this option."""
    return {str(name) for tape in tapes for name in list_at(tape.run.start.options, option)}


def _model_hosts(routing: Routing, log: Sequence[RunIndex]) -> Iterator[ModelHost]:
    """Yield every host to intercept. The program may also make the runs that are not replayed."""
    yield from routing.hosts
    # The program may have a redirected variable's URL in its code too.
    routes = routing.variables.values()
    yield from (ModelHost.of(each.server, each.api) for each in routes if each.server)
    apis = routing.apis
    for host in {host for run in log if api_named(run.start.api) in apis for host in hosts_of(run)}:
        with suppress(AgentloopError):  # redaction may have spoiled it
            named = ModelHost.named(host, apis[0])
            yield named._replace(port=named.port or 443)


def _caveats(playback: Playback, routing: Routing, options: RoutingOptions) -> Iterator[str]:
    if left_alone := ", ".join(api.name for api in APIS if api not in routing.apis):
        yield f"--api left these alone, so any request to them was live: {left_alone}."
    if not options.intercept:
        yield "with --no-intercept, any request that no variable redirected was live."
    if not (playback.replies or playback.failures or playback.refusals):
        yield (
            "no request for a reply reached the replay. If the program's client ignores proxies, "
            "as Node 20 does, it tried the real server: add --api to lead it here."
        )
