"""Matches URLs against the model hosts, whose connections the proxy intercepts."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from yarl import URL

from agentloop.apis.base import Api
from agentloop.errors import AgentloopError
from agentloop.trace.text import one_line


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
