"""Refusing to send a run to a provider that it was not recorded against, unless told to."""

import os
import re
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.apis.providers import host_of
from agentloop.apis.registry import APIS
from agentloop.capture.program import Job
from agentloop.errors import AgentloopError
from agentloop.replay.fork import ForkPoint
from agentloop.replay.recorded import hosts_of
from agentloop.trace.text import one_line

_PROVIDERS_HOSTS = {api.provider.hosts[0] for api in APIS}
_PUBLIC_PREFIX = re.compile(r"^(?:(?:openrouter|openai|anthropic|gemini|google[\w-]*)[/:])+")
"""Any other prefix of a model's name, such as `azure/`, stands for a server of the user's."""


class RunOrigin(NamedTuple):
    """Where a run was recorded, as far as its log says."""

    hosts: list[str]
    api: Api
    model: str | None


def require_server(origin: RunOrigin, api: Api, model: str, base_url: str | None) -> None:
    """Raise if another server's run would go to the provider of `api`, to be read by `model`."""
    if base_url or os.environ.get(api.provider.variables[0].name):
        return
    if reason := _why_not_the_provider(origin, api, model):
        raise AgentloopError(_refusal_message(reason, api))


def require_server_for_program(point: ForkPoint, job: Job) -> None:
    """Raise if nothing points a program away from the provider, for another server's run.

    A program finds its own server, so `refusal_to_send` checks again when it connects.
    """
    routing, names = job.routing, [each.name for each in point.api.provider.variables]
    is_in_a_variable = any(os.environ.get(name) or name in routing.dotenv for name in names)
    if job.options.base_url or is_in_a_variable or any(host.is_named for host in routing.hosts):
        return
    origin = RunOrigin(hosts_of(point.run), point.api, point.verdict.model)
    if reason := _why_not_the_provider(origin, point.api, point.model):
        in_code = " If the program has that server in its code, add --host."
        raise AgentloopError(_refusal_message(reason, point.api) + in_code)


def refusal_to_send(recorded: list[str], job: Job, api: Api, host: str | None) -> str | None:
    """Return an error message if a run from the `recorded` hosts must not be sent to `host`."""
    chosen = [job.options.base_url, *(os.environ.get(each.name) for each in api.provider.variables)]
    if host not in _PROVIDERS_HOSTS or host in map(host_of, filter(None, chosen)):
        return None
    other = next((each for each in recorded if each != host), None)
    return other and _refusal_message(f"The run was recorded against {one_line(other)}", api)


def _why_not_the_provider(origin: RunOrigin, api: Api, model: str) -> str | None:
    recorded = origin.hosts
    # By naming another provider's API, the user has chosen to move a run between providers.
    is_moved = api.provider is not origin.api.provider
    allowed = _PROVIDERS_HOSTS if is_moved else {api.provider.hosts[0]}
    if other := next((host for host in recorded if host not in allowed), None):
        return f"the run was recorded against {one_line(other)}"
    logged = origin.model or ""
    name = logged if logged.endswith(model) else model  # with any prefix that was dropped
    if not recorded and not re.match(api.provider.models, _PUBLIC_PREFIX.sub("", name)):
        return f"the log names no server, and {one_line(name)} is not a model of this provider"
    return None


def _refusal_message(reason: str, api: Api) -> str:
    host, variable = api.provider.hosts[0], api.provider.variables[0].name
    return (
        f"{reason}, so its history and your key are not sent to {host}. A log never chooses the "
        f"server: name the one to use with --base-url URL or {variable}."
    )
