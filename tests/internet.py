"""An HTTPS proxy that stands in for the internet, so that no test can reach the real one.

    with Loopback() as api, Internet({"api.anthropic.com": api}) as internet:
        cli("record", ..., env=internet.env)
    internet.hosts

It answers for every host itself, with certificates of its own authority, and hands the plain HTTP
to the loopback server that is given for that host. Any other host is refused.
"""

import asyncio
import os
import ssl
import threading
from base64 import b64encode
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import trustme

AUTHORITY = trustme.CA(organization_name="The tests' internet")
PROVIDER_HOSTS = ("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com")
TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)


@cache
def server_context(host, authority=AUTHORITY):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return context


class Internet:
    """`login` is a `user:password` that clients must give. `authority` signs for the hosts."""

    def __init__(self, servers=(), login=None, authority=AUTHORITY):
        self.servers = dict(servers)
        self.hosts = []
        """Every host that a client has asked for, in order."""
        self._login, self._authority = login, authority
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._folder = TemporaryDirectory()
        self.roots = Path(self._folder.name, "roots.pem")
        AUTHORITY.cert_pem.write_to_path(self.roots)

    @classmethod
    def of(cls, server, **options):
        """With this server behind each provider's host."""
        return cls(dict.fromkeys(PROVIDER_HOSTS, server), **options)

    @property
    def variables(self):
        return {"HTTPS_PROXY": self.url, **dict.fromkeys(TRUST_VARIABLES, str(self.roots))}

    @property
    def env(self):
        """With no base URL set, as a user's is."""
        is_base_url = ("_BASE_URL", "_API_BASE")
        kept = {name: value for name, value in os.environ.items() if not name.endswith(is_base_url)}
        return {name: kept[name] for name in kept if name.upper() != "HTTPS_PROXY"} | self.variables

    def __enter__(self):
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1"))
        login = f"{self._login}@" if self._login else ""
        self.url = f"http://{login}127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._folder.cleanup()

    async def _close(self):
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, reader, writer):
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await self._connect(await reader.readuntil(b"\r\n\r\n"), reader, writer)
        finally:
            writer.close()

    async def _connect(self, head, reader, writer):
        host = head.split()[1].decode().rpartition(":")[0]
        self.hosts.append(host)
        if self._login and b64encode(self._login.encode()) not in head:
            writer.write(b"HTTP/1.1 407 Who are you\r\nProxy-Authenticate: Basic\r\n")
            writer.write(b"Content-Length: 0\r\nConnection: close\r\n\r\n")
            return
        if host not in self.servers:
            writer.write(b"HTTP/1.1 403 No such host\r\nContent-Length: 0\r\n\r\n")
            return
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(server_context(host, self._authority))
        port = self.servers[host].server_port
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))


async def _copy(reader, writer):
    try:
        with suppress(OSError):
            while piece := await reader.read(2**18):
                writer.write(piece)
                await writer.drain()
    finally:
        writer.close()
