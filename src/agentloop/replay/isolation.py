"""Keeping a replayed program offline, by routing its model connections and setting dummy keys."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.apis.providers import Provider, Variable
from agentloop.apis.registry import APIS, api_named, providers_of
from agentloop.capture.proxy.hosts import ModelHost
from agentloop.capture.proxy.routes import Route, Routing, RoutingOptions, plan_routing, web_url
from agentloop.errors import AgentloopError
from agentloop.replay.recorded import hosts_of
from agentloop.replay.tape import Tape
from agentloop.trace.fields import list_at
from agentloop.trace.index import RunIndex


class Isolation(NamedTuple):
    routing: Routing
    keys: dict[str, str]
    caveats: list[str]
    """Warnings about the ways in which a request may still reach a real server."""


def isolate(
    tapes: list[Tape], log: Sequence[RunIndex], options: RoutingOptions, command: Sequence[str]
) -> Isolation:
    """Plan to intercept every model host, and set base-URL variables for clients with no proxy."""
    routing = plan_routing(command, options)
    left_alone = [api for api in APIS if api not in routing.apis]
    known = {
        *_recorded_names(tapes, "environment"),
        *routing.dotenv,
        *filter(os.getenv, os.environ),
    }
    variables, keys = dict(routing.variables), {}
    for provider, api in providers_of(routing.apis).items():
        played = [tape for tape in tapes if tape.api.provider is provider]
        # Requests on a provider's other API go on to their server, so that has to stay known.
        is_shared = provider in providers_of(left_alone)
        for variable in () if is_shared else provider.variables:
            if _may_redirect(variable, provider, played, known, intercepts=options.intercept):
                url = web_url(os.environ.get(variable.name) or variable.default)
                variables.setdefault(variable.name, Route(api, url, adds_version=True))
        wanted = known | {provider.key_variables[0]} if played else known
        for key in (*provider.key_variables, *provider.other_keys):
            if key in wanted and not (is_shared and os.environ.get(key)):
                keys[key] = provider.dummy_key
    # The program may also have a redirected variable's URL in its code.
    exported = (ModelHost.of(each.server, each.api) for each in variables.values() if each.server)
    hosts = [*routing.hosts, *exported, *_recorded_hosts(log, routing.apis)]
    hosts = [host._replace(is_named=True) for host in hosts if options.intercept]
    caveats = []
    if left_alone:
        names = ", ".join(api.name for api in left_alone)
        caveats.append(f"--api left these alone, so any request to them was live: {names}.")
    if not options.intercept:
        caveats.append("with --no-intercept, any request that no variable redirected was live.")
    return Isolation(routing._replace(variables=variables, hosts=hosts), keys, caveats)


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
    return {str(name) for tape in tapes for name in list_at(tape.run.start.options, option)}


def _recorded_hosts(log: Sequence[RunIndex], apis: Sequence[Api]) -> Iterator[ModelHost]:
    """Yield the hosts of all the log's runs. The program may make those not replayed, too."""
    for host in {host for run in log if api_named(run.start.api) in apis for host in hosts_of(run)}:
        with suppress(AgentloopError):  # redaction may have spoiled it
            named = ModelHost.named(host, apis[0])
            yield named._replace(port=named.port or 443)
