"""Refusing to send a run to a provider that it was not recorded against, unless told to."""

import os
import re

from agentloop.apis.base import Api
from agentloop.apis.registry import APIS
from agentloop.capture.program import Job
from agentloop.errors import AgentloopError
from agentloop.trace.events import RunStart
from agentloop.trace.text import one_line

_PROVIDERS_HOSTS = {api.provider.hosts[0] for api in APIS}


def require_server_for_loop(start: RunStart, api: Api, model: str, base_url: str | None) -> None:
    """For the built-in loop, which would ask the provider of `api` for this model."""
    if base_url or os.environ.get(api.provider.variables[0].name):
        return
    if reason := _why_not_the_provider(start, api, model):
        raise AgentloopError(_refusal(reason, api))


def require_server_for_program(start: RunStart, api: Api, model: str, job: Job) -> None:
    """A program may also have the server in a `.env` file, or in its code and named by --host."""
    in_files = any(each.name in job.routing.dotenv for each in api.provider.variables)
    has_named_hosts = any(host.overrides_no_proxy for host in job.routing.hosts)
    if is_server_named(api, job) or in_files or has_named_hosts:
        return
    if reason := _why_not_the_provider(start, api, model):
        in_code = " If the program has that server in its code, add --host."
        raise AgentloopError(_refusal(reason, api) + in_code)


def is_server_named(api: Api, job: Job) -> bool:
    """Whether the user has said where the API's requests go, by a variable or by --base-url."""
    names = (each.name for each in api.provider.variables)
    return bool(job.options.base_url) or any(map(os.environ.get, names))


def refusal_of_detour(start: RunStart, api: Api, host: str | None) -> str | None:
    """Why a program's request to `host` must not be sent, if the run was on a server of its own."""
    if host in _PROVIDERS_HOSTS and start.host and start.host not in _PROVIDERS_HOSTS:
        return _refusal(f"The run was recorded against {one_line(start.host)}", api)
    return None


def _why_not_the_provider(start: RunStart, api: Api, model: str) -> str | None:
    if start.host is None and not re.match(api.provider.models, model):
        return f"the log names no server, and {one_line(model)} is not a model of this provider"
    if start.host is not None and start.host not in _PROVIDERS_HOSTS:
        return f"the run was recorded against {one_line(start.host)}"
    return None


def _refusal(reason: str, api: Api) -> str:
    host, variable = api.provider.hosts[0], api.provider.variables[0].name
    return (
        f"{reason}, so its history and your key are not sent to {host}. A log never chooses the "
        f"server: name the one to use with --base-url URL or {variable}."
    )
