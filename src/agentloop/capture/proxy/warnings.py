"""Warns of traffic that the proxy cannot record, and says what the user can do about it."""

from collections import Counter
from collections.abc import Callable
from functools import cache

from yarl import URL

from agentloop.apis.base import Api
from agentloop.apis.providers import host_of
from agentloop.capture.proxy.routes import Routing
from agentloop.capture.unread import UnreadRequests, count_label, list_top
from agentloop.trace.text import count


class ProxyWarnings:
    """Notes what the program connects to, and gives each warning once, as soon as it applies."""

    def __init__(
        self, routing: Routing, warn: Callable[[str], None], unread: UnreadRequests
    ) -> None:
        self.unread, self._routing = unread, routing
        self._warn_once = cache(warn)
        self._unrecorded: Counter[str] = Counter()
        self._tunnelled: Counter[str] = Counter()
        self._has_requests: dict[str | None, bool] = {}
        """For each intercepted host, whether any client went on to send a request."""

    def note_unrecorded(self, label: str) -> None:
        count_label(self._unrecorded, label)

    def note_tunnel(self, url: URL) -> None:
        count_label(self._tunnelled, str(host_of(str(url))))

    def note_intercepted(self, url: URL) -> None:
        self._has_requests.setdefault(url.raw_host, False)

    def note_request(self, url: URL) -> None:
        self._has_requests[url.raw_host] = True

    def handshake_failed(self, url: URL, *, is_refusal: bool) -> None:
        """Warn that a client distrusts our certificate.

        A bare hang-up may be a cancellation, so it counts only if the host has had no request.
        """
        if is_refusal or not self._has_requests[url.raw_host]:
            self._warn_once(_distrust_warning(url.raw_host))

    def insists_on_tls(self) -> None:
        self._warn_once(
            "a client insists on TLS for a redirected base-URL variable, as those of Gemini Live "
            "and some realtime APIs do, so it cannot connect. Unset that variable, or name only "
            "the other APIs with --api."
        )

    def untrusted_server(self, url: URL) -> None:
        self._warn_once(
            f"the certificate of {url.raw_host} is not trusted, so nothing was sent there. If the "
            "program trusts it through its own code or settings, put that root in SSL_CERT_FILE."
        )

    def redirected(self, url: URL) -> None:
        self._warn_once(
            f"{url.raw_host} redirected a request elsewhere, so its reply may not be seen."
        )

    def check_base_url(self, api: Api, server: URL) -> None:
        """Warn if a request goes to the provider though its base URL names another host."""
        variable = api.provider.variables[0].name
        chosen = route.server if (route := self._routing.variables.get(variable)) else None
        if chosen and server.host == api.provider.hosts[0] != chosen.host:
            self._warn_once(
                f"a client ignores {variable}, and sends its requests to {server.host}, not to "
                f"{chosen.host}. Name the server in the program's own settings."
            )

    def still_waiting(self, seconds: float) -> None:
        if not self.unread.counts:
            self._warn_once(
                f"no request for a model's reply has been seen in {seconds:g} seconds, so nothing "
                "is guarded yet. Some clients ignore proxies, such as Node 20 and aiohttp: --api "
                f"reaches those. {self._tunnel_hint()}".strip()
            )

    def why_nothing(self) -> str:
        """Return the likely reason that no run was recorded, and what to try."""
        if silent := [host for host, has_any in self._has_requests.items() if not has_any]:
            self._warn_once(_distrust_warning(silent[0]))
            return f"A client connected to {silent[0]}, and sent no request."
        if self.unread.counts:
            return f"The program's requests to a model were {list_top(self.unread.counts)}."
        seen = "No request reached the proxy."
        if self._unrecorded:
            requests = (
                f"{count(self._unrecorded.total(), 'request')} ({list_top(self._unrecorded)})"
            )
            seen = f"The program made {requests}, but only those for a model's reply are recorded."
        is_redirected = any(route.adds_version for route in self._routing.variables.values())
        remedy = "have it read its base-URL variable" if is_redirected else "add --api"
        return (
            f"{seen} If the program does call a model, its client may ignore proxies ({remedy}), "
            "or its server may be unknown to us, use plain HTTP or be in NO_PROXY (add --host "
            f"HOST:PORT). {self._tunnel_hint()}".strip()
        )

    def _tunnel_hint(self) -> str:
        if not self._tunnelled:
            return ""
        return f"It connected to {list_top(self._tunnelled)}: name a model's server with --host."


def _distrust_warning(host: str | None) -> str:
    return (
        f"a client of {host} does not trust this recording's certificate. Have it load the roots "
        "in SSL_CERT_FILE. Or add --api, to reach it through its base-URL variable, and "
        "--no-intercept, so that its connections are not decrypted."
    )
