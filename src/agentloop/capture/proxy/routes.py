"""Decides which base-URL variables are redirected to the proxy, and which hosts it intercepts.

A variable is redirected only where we know its destination: the caller has set it, or has named
its API. So a request goes to the same server with the proxy as without it.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from io import StringIO
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values
from yarl import URL

from agentloop.apis.base import Api
from agentloop.apis.providers import Provider
from agentloop.apis.registry import APIS, DEFAULT_API, RECORDED_APIS, providers_of
from agentloop.diagnosis.settings import load_settings
from agentloop.errors import AgentloopError
from agentloop.trace.text import one_line

_DOTENV_NAMES = (".env", ".env.*", "*.env")
_NEVER_LOADED = (".example", ".sample", ".template", ".dist")
_MAX_DOTENV_BYTES = 2**20

# A line that does not parse is the program's own business.
logging.getLogger("dotenv.main").setLevel(logging.ERROR)


class ModelHost(NamedTuple):
    name: str
    """In lower case. `*` stands for any text."""
    port: int | None
    """None for any."""
    api: Api
    """The API whose error format the proxy uses for its own errors at this host."""
    may_be_plain: bool = False
    """Whether clients may speak HTTP to it without TLS."""
    is_named: bool = False
    """Whether the user or a replay named it. If so, it is intercepted despite NO_PROXY."""
    is_in_file: bool = False
    """Whether a `.env` file names it."""

    @staticmethod
    def named(text: str, api: Api) -> "ModelHost":
        """Parse `HOST[:PORT]`, as the user or a trace gives it."""
        try:
            url = URL(f"//{text}")
            name, port = url.raw_host, url.explicit_port
        except ValueError:
            name = port = None
        if not name or set(text) & set("/@?# "):
            shown = one_line(text.rpartition("@")[2].partition("?")[0])
            raise AgentloopError(
                f"a host is HOST or HOST:PORT, such as llm.example.com, not {shown}"
            )
        return ModelHost(name, port, api, port not in (None, 443), is_named=True)

    @staticmethod
    def of(url: URL, api: Api) -> "ModelHost":
        return ModelHost(url.raw_host or "", url.port, api, may_be_plain=url.scheme == "http")


def model_host_at(url: URL, hosts: Iterable[ModelHost]) -> ModelHost | None:
    name = (url.raw_host or "").rstrip(".")
    found = (each for each in hosts if each.port in (None, url.port))
    return next((each for each in found if fnmatchcase(name, each.name)), None)


def no_proxy_covers(entry: str, host: str) -> bool:
    """Return whether a NO_PROXY entry matches this host, or any host of this wildcard pattern."""
    entry = entry.rpartition("://")[2]
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        domain = entry.lower().lstrip("*.").partition(":")[0]
        return entry == "*" or f".{host}".endswith(f".{domain}") or fnmatchcase(domain, host)


class Route(NamedTuple):
    """Where some requests go, once they have reached the proxy."""

    api: Api
    """The API whose error format the proxy uses for its own errors."""
    server: URL | None
    """A base URL, with any login in it. None where a replay stands in for the server."""
    adds_version: bool = False
    """Whether to add `/v1` to a path that lacks it.

    The AI SDK adds that itself only to the provider's own URL, which it no longer sees.
    """


class RoutingOptions(NamedTuple):
    """The user's options on which APIs and model servers to record."""

    apis: Sequence[Api] = ()
    """If any are named, the others are left alone."""
    base_url: str | None = None
    hosts: Sequence[str] = ()
    intercept: bool = True


class Routing(NamedTuple):
    """How a program's requests are led to the proxy, and where they go from there."""

    apis: Sequence[Api]
    """The APIs to record."""
    variables: dict[str, Route]
    """The base-URL variables to redirect."""
    hosts: list[ModelHost]
    """The hosts to intercept. If there are none, the program's HTTPS_PROXY is left alone."""
    dotenv: Mapping[str, list[str]] = {}
    """What the `.env` files near the program set."""
    no_proxy: Sequence[str] = ()
    """The entries of the user's NO_PROXY."""
    warnings: Sequence[str] = ()


def plan_routing(
    command: Sequence[str], options: RoutingOptions, implied: Api = DEFAULT_API
) -> Routing:
    """Decide which variables to redirect and which hosts to intercept.

    If no API is named, all are recorded, and a base URL is for the `implied` one.
    """
    if options.hosts and not options.intercept:
        raise AgentloopError("--host names a host to intercept, and --no-intercept turns that off.")
    apis, dotenv, warnings = options.apis or RECORDED_APIS, _dotenv_settings(command), []
    owner = _base_url_owner(options.apis, implied) if options.base_url else None
    variables: dict[str, Route] = {}
    for provider, api in providers_of(apis).items():
        exported, usual = _exported_routes(provider, api), provider.variables[0].name
        if provider is owner:
            given = Route(api, _required_url(options.base_url), adds_version=True)
            variables |= _default_routes(provider, api, options.base_url) | exported
            variables[usual] = given
        elif exported or not options.apis:
            variables |= exported
        elif name := _other_server_in(provider, dotenv):
            warnings.append(
                f"--api leaves {usual} unset, since the program may take its server from {name}. "
                "If its client ignores proxies, name that server with --base-url."
            )
        else:
            variables |= _default_routes(provider, api)
    hosts = list(_model_hosts(apis, options.hosts, dotenv)) if options.intercept else []
    no_proxy = _no_proxy_entries(dotenv)
    warnings += _no_proxy_warnings(hosts, no_proxy)
    return Routing(apis, variables, hosts, dotenv, no_proxy, warnings)


def web_url(text: str | None) -> URL | None:
    """Parse an HTTP or HTTPS URL. Return None for anything else, which no client could be using."""
    try:
        url = URL((text or "").strip())
        return url if url.scheme in ("http", "https") and url.host else None
    except ValueError:
        return None


def provider_variables_in(environment: Mapping[str, str]) -> list[str]:
    """Return which base-URL and key variables are set. A program may pick its client by them."""
    known: list[str] = []
    for provider in providers_of(RECORDED_APIS):
        known += [variable.name for variable in provider.variables]
        known += [*provider.key_variables, *provider.other_keys]
    return [name for name in known if environment.get(name)]


def _base_url_owner(named: Sequence[Api], implied: Api) -> Provider:
    if len(providers_of(named)) == 1:
        return named[0].provider
    for api in (implied, DEFAULT_API):
        if api in (named or APIS):
            return api.provider
    raise AgentloopError(
        "--base-url is the server of one provider, and --api names several. "
        "Set each one's own variable instead, such as OPENAI_BASE_URL."
    )


def _required_url(text: str | None) -> URL:
    if (url := web_url(text)) is None:
        raise AgentloopError("the base URL must be http:// or https://, and then a host.")
    return url


def _exported_routes(provider: Provider, api: Api) -> dict[str, Route]:
    """Return routes for the provider's base-URL variables that are set in the environment."""
    return {
        each.name: Route(api, url, adds_version=url.host == provider.hosts[0])
        for each in provider.variables
        if each.recorded and (url := web_url(os.environ.get(each.name)))
    }


def _default_routes(provider: Provider, api: Api, base_url: str | None = None) -> dict[str, Route]:
    """Return routes from the provider's variables to its default server, or to `base_url`."""
    usual = provider.variables[0].default or ""
    server = (base_url or usual).rstrip("/")
    return {
        each.name: Route(api, _required_url(each.default.replace(usual, server)), adds_version=True)
        for each in provider.variables
        if each.default
    }


def _other_server_in(provider: Provider, dotenv: Mapping[str, list[str]]) -> str | None:
    """Return the name of a setting for another server, which redirecting would override."""
    signs = (*(each.name for each in provider.variables), *provider.cloud_switches)
    settings = [*os.environ.items(), *((name, values[0]) for name, values in dotenv.items())]
    for name, value in settings:
        if name.startswith(signs) and value.lower() not in ("", "0", "false"):
            return name if name in os.environ else f"{name} in a .env file"
    return None


def _no_proxy_entries(dotenv: Mapping[str, list[str]]) -> list[str]:
    names = ("no_proxy", "NO_PROXY")
    in_files = [value for name in names for value in dotenv.get(name, ())]
    entries = next(filter(None, map(os.environ.get, names)), ",".join(in_files))
    return entries.replace(",", " ").split()


def _no_proxy_warnings(hosts: list[ModelHost], no_proxy: list[str]) -> list[str]:
    """Return a warning for each server in a `.env` file that NO_PROXY hides from the proxy."""
    named = {host.name for host in hosts if host.is_named}
    return [
        f"NO_PROXY keeps requests to {one_line(host.name)} from being recorded or guarded. "
        f"To see them, add --host {one_line(host.name)}:{host.port}."
        for host in dict.fromkeys(hosts)
        if host.is_in_file and host.name not in named
        if any(no_proxy_covers(entry, host.name) for entry in no_proxy)
    ]


def _model_hosts(
    apis: Sequence[Api], named: Sequence[str], dotenv: Mapping[str, list[str]]
) -> Iterator[ModelHost]:
    yield from (ModelHost.named(text, apis[0]) for text in (*named, *load_settings().hosts))
    for provider, api in providers_of(apis).items():
        yield from (ModelHost(name, 443, api) for name in provider.hosts)
        for variable in provider.variables:
            if url := web_url(os.environ.get(variable.name)):
                # A redirected variable brings its requests here without HTTP_PROXY.
                host = ModelHost.of(url, api)
                yield host._replace(may_be_plain=False) if variable.recorded else host
            urls = filter(None, map(web_url, dotenv.get(variable.name, ())))
            yield from (ModelHost.of(url, api)._replace(is_in_file=True) for url in urls)


def _dotenv_settings(command: Sequence[str]) -> dict[str, list[str]]:
    """Return each variable's values from `.env` files in or above the cwd and the script."""
    settings = defaultdict(list)
    for file in _dotenv_files_near(command):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= _MAX_DOTENV_BYTES:
                text = StringIO(file.read_text("utf-8-sig", "replace"))
                for name, value in dotenv_values(stream=text).items():
                    if value:
                        settings[name].append(value)
    return dict(settings)


def _dotenv_files_near(command: Sequence[str]) -> Iterator[Path]:
    words = (word.rpartition("=")[2] for word in command)  # as in --env-file=config/prod.env
    starts = [Path.cwd(), *(Path(word).absolute() for word in words if os.path.exists(word))]  # noqa: PTH110 - a prompt is too long for Path.exists
    for folder in {folder for start in starts for folder in (start, *start.parents)}:
        with suppress(OSError):
            files = {file for name in _DOTENV_NAMES for file in folder.glob(name)}
            yield from (file for file in files if file.suffix not in _NEVER_LOADED)
