"""Builds the environment variables that send a program's connections through the proxy."""

from collections.abc import Mapping
from urllib.request import getproxies

from yarl import URL

from agentloop.capture.proxy.outbound import proxy_for, users_proxy
from agentloop.capture.proxy.routes import Routing, no_proxy_covers
from agentloop.errors import AgentloopError


def require_usable_proxy(routing: Routing, environment: Mapping[str, str]) -> None:
    """Raise if the user has a proxy that ours would hide, or could not forward to."""
    proxies = getproxies()
    for route in routing.variables.values():
        if route.server:
            proxy_for(route.server, routing.no_proxy, proxies)
    for scheme in _proxied_schemes(routing):
        users_proxy(scheme, proxies)
        names = {f"{scheme}_proxy", "all_proxy"}
        in_files = sorted(name for name in routing.dotenv if name.lower() in names)
        if in_files and not any(name.lower() in names for name in environment):
            raise AgentloopError(
                f"a .env file sets {in_files[0]}, which agentloop's proxy would override. Export "
                "it, so that requests are forwarded to it. If it is not used, export it as empty."
            )


def proxy_variables(routing: Routing, url: URL, environment: Mapping[str, str]) -> dict[str, str]:
    """Return HTTPS_PROXY and the related variables to set for the proxy at `url`."""
    schemes = _proxied_schemes(routing)
    variables = {f"{scheme}_proxy": str(url) for scheme in schemes}
    named = [host.name for host in routing.hosts if host.is_named]
    direct = [
        entry for entry in routing.no_proxy if not any(no_proxy_covers(entry, n) for n in named)
    ]
    # Redirected variables lead to loopback, which the user's own proxy cannot reach.
    has_http_proxy = any(name.lower() in ("http_proxy", "all_proxy") for name in environment)
    if routing.variables and has_http_proxy and "http" not in schemes and "*" not in direct:
        direct.append("127.0.0.1")
    if direct != list(routing.no_proxy):
        variables["no_proxy"] = ",".join(direct)
    variables |= {name.upper(): value for name, value in variables.items()}
    if schemes:
        variables["NODE_USE_ENV_PROXY"] = "1"  # Node's fetch ignores proxies without it
    return variables


def base_url_through(proxy: URL, prefix: str, server: URL | None, given: str) -> str:
    """Return a base URL at the proxy. It ends in the server's path, since clients inspect that."""
    path = server.raw_path_qs if server else "/"
    is_bare = path == "/" and not given.strip().endswith("/")
    return f"{proxy.origin()}{prefix}{'' if is_bare else path}"


def _proxied_schemes(routing: Routing) -> list[str]:
    """Return the URL schemes to proxy. HTTP is included only if some model host may use it."""
    has_plain = any(host.may_be_plain for host in routing.hosts)
    return ["https", *["http"] * has_plain] if routing.hosts else []
