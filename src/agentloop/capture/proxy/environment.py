"""The variables that make a program send its connections through the proxy."""

from collections.abc import Mapping

from agentloop.capture.proxy.hosts import no_proxy_covers
from agentloop.capture.proxy.outbound import no_proxy_entries, users_proxy
from agentloop.capture.proxy.routes import Routing
from agentloop.errors import AgentloopError


def require_usable_proxy(routing: Routing, environment: Mapping[str, str]) -> None:
    """Refuse to start if our proxy would cut the user's own out of the path."""
    schemes = {route.server.scheme for route in routing.variables.values() if route.server}
    for scheme in schemes.union(_proxied_schemes(routing)):
        users_proxy(scheme)
    for scheme in _proxied_schemes(routing):
        names = {f"{scheme}_proxy", "all_proxy"}
        in_files = sorted(name for name in routing.dotenv if name.lower() in names)
        if in_files and not any(name.lower() in names for name in environment):
            raise AgentloopError(
                f"a .env file sets {in_files[0]}, which our own proxy would hide. Export it, and "
                "we send everything on to it. If the program does not use it, export it as empty."
            )


def proxy_variables(routing: Routing, url: str, environment: Mapping[str, str]) -> dict[str, str]:
    """What to set, given the proxy's `url`."""
    schemes, entries = _proxied_schemes(routing), no_proxy_entries(environment)
    variables = {f"{scheme}_proxy": url for scheme in schemes}
    wanted = [host.name for host in routing.hosts if host.overrides_no_proxy]
    direct = [each for each in entries if not any(no_proxy_covers(each, name) for name in wanted)]
    # Redirected variables lead to loopback, which the user's own proxy cannot reach.
    if (
        routing.variables
        and "http" not in schemes
        and "*" not in direct
        and _has_http_proxy(environment)
    ):
        direct.append("127.0.0.1")
    if direct != entries:
        variables["no_proxy"] = ",".join(direct)
    variables |= {name.upper(): value for name, value in variables.items()}
    if schemes:
        variables["NODE_USE_ENV_PROXY"] = "1"  # Node's fetch ignores proxies without it
    return variables


def _proxied_schemes(routing: Routing) -> list[str]:
    """Plain HTTP passes through us only if some model host may use it."""
    has_plain = any(host.may_be_plain for host in routing.hosts)
    return ["https", *["http"] * has_plain] if routing.hosts else []


def _has_http_proxy(environment: Mapping[str, str]) -> bool:
    return any(name.lower() in ("http_proxy", "all_proxy") for name in environment)
