"""Listens on the proxy's port, authenticates each `CONNECT`, and intercepts or tunnels it."""

import asyncio
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import cached_property, partial
from hmac import compare_digest
from secrets import token_hex

from aiohttp import web
from yarl import URL

from agentloop.capture.proxy.certificates import Authority
from agentloop.capture.proxy.outbound import (
    LONGEST_HEADER,
    TUNNEL_BUFFER,
    Outbound,
    Streams,
    basic_login,
)
from agentloop.capture.proxy.routes import ModelHost, Route, model_host_at, web_url
from agentloop.capture.proxy.warnings import ProxyWarnings
from agentloop.trace.reader import MAX_LINE_BYTES

Handler = Callable[[Route | None, web.BaseRequest], Awaitable[web.StreamResponse]]
"""Answers a request. It is given a route if the request came on an intercepted connection."""

CHALLENGE = {"Proxy-Authenticate": 'Basic realm="agentloop"'}

_TLS_HANDSHAKE = b"\x16"
_END_OF_HEAD = b"\r\n\r\n"
_LONGEST_HEAD = 2**16
_ESTABLISHED = "200 Connection established"
_CLOSE_HEADERS = {"Content-Length": "0", "Connection": "close"}


class Listener:
    """Accepts connections. It uses raw sockets, to peek at the first bytes before dispatching."""

    def __init__(
        self,
        handler: Handler,
        hosts: Sequence[ModelHost],
        outbound: Outbound,
        warnings: ProxyWarnings,
        *,
        offline: bool,
    ) -> None:
        """If `offline`, no connection to a model host is ever tunnelled."""
        self.secret = token_hex(16)
        """Every client must give it, since any account on the machine can reach the port."""
        self._handler, self._hosts, self._offline = handler, hosts, offline
        self._outbound, self._warnings = outbound, warnings
        self._login = basic_login(URL.build(user="agentloop", password=self.secret, host="proxy"))
        self._servers: dict[Route | None, web.Server] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @cached_property
    def authority(self) -> Authority:
        return Authority()

    def is_authorized(self, proxy_authorization: str) -> bool:
        return compare_digest(proxy_authorization.encode(errors="replace"), self._login.encode())

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[URL]:
        """Listen on a free loopback port, and yield the proxy's URL with its login."""
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as server_socket:
            server_socket.setblocking(False)
            self._start_task(self._accept(server_socket))
            try:
                url = URL(f"http://127.0.0.1:{server_socket.getsockname()[1]}")
                yield url.with_user("agentloop").with_password(self.secret)
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)
                for server in self._servers.values():
                    server.pre_shutdown()
                await asyncio.gather(*(each.shutdown(0.05) for each in self._servers.values()))

    def _start_task(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, server_socket: socket.socket) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(server_socket)
            except OSError:  # as when there are too many open files
                await asyncio.sleep(0.1)
            else:
                self._start_task(self._dispatch(client))

    async def _dispatch(self, client: socket.socket) -> None:
        """Dispatch a connection by its first bytes, and close it if nothing takes it over."""
        with client, suppress(OSError, EOFError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            opening = await _peek(client)
            if opening.startswith(b"CON"):
                await self._handle_connect(client, await _read_head(client))
            elif opening.startswith(_TLS_HANDSHAKE):
                self._warnings.insists_on_tls()
            else:
                await self._serve(client, None)

    async def _handle_connect(self, client: socket.socket, head: str) -> None:
        url = web_url(f"https://{head.partition(' ')[2].partition(' ')[0]}")
        if not self.is_authorized(_header(head, "proxy-authorization")):
            await _send_status(
                client, "407 Proxy Authentication Required", CHALLENGE | _CLOSE_HEADERS
            )
        elif url is None:
            await _send_status(client, "400 Bad Request", _CLOSE_HEADERS)
        elif (host := model_host_at(url, self._hosts)) is None:
            await self._tunnel(client, url)
        elif "grpc" in _header(head, "user-agent").lower() and not self._offline:
            self._warnings.unread.add(f"gRPC to {url.raw_host}")  # it needs HTTP/2, which we lack
            await self._tunnel(client, url)
        else:
            await _send_status(client, _ESTABLISHED, {})
            await self._intercept(client, url, host)

    async def _tunnel(self, client: socket.socket, url: URL) -> None:
        self._warnings.note_tunnel(url)
        try:
            answer, server = await self._outbound.open_tunnel(url)
        except (OSError, EOFError, ValueError):
            await _send_status(client, "502 Bad Gateway", _CLOSE_HEADERS)
            return
        with closing(server[1]):
            if answer:
                await asyncio.get_running_loop().sock_sendall(client, answer)
            else:
                await _send_status(client, _ESTABLISHED, {})
            await _splice(client, server)

    async def _intercept(self, client: socket.socket, url: URL, host: ModelHost) -> None:
        """Serve the connection as the model host, over TLS or, for some clients, plain HTTP."""
        if not (await _peek(client)).startswith(_TLS_HANDSHAKE):
            plain = URL.build(scheme="http", host=url.raw_host or "", port=url.port)
            await self._serve(client, Route(host.api, plain))
            return
        self._warnings.note_intercepted(url)
        context = self.authority.context_for(url.raw_host or "")
        try:
            await self._serve(client, Route(host.api, url.origin()), context)
        except OSError as error:
            self._warnings.handshake_failed(url, is_refusal=isinstance(error, ssl.SSLError))

    async def _serve(
        self, client: socket.socket, route: Route | None, context: ssl.SSLContext | None = None
    ) -> None:
        loop = asyncio.get_running_loop()
        if route not in self._servers:
            self._servers[route] = web.Server(
                partial(self._handler, route),
                request_factory=partial(web.BaseRequest, loop=loop, client_max_size=MAX_LINE_BYTES),
                access_log=None,
                auto_decompress=False,
                handler_cancellation=True,
                max_line_size=LONGEST_HEADER,
                max_field_size=LONGEST_HEADER,
            )
        await loop.connect_accepted_socket(self._servers[route], _detach(client), ssl=context)


def _detach(client: socket.socket) -> socket.socket:
    return socket.socket(fileno=client.detach())


async def _peek(client: socket.socket) -> bytes:
    """Wait for bytes, and return them without consuming them. Raise EOFError if the peer closed."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(client)
    if not (data := client.recv(_LONGEST_HEAD, socket.MSG_PEEK)):
        raise EOFError
    return data


async def _read_head(client: socket.socket) -> str:
    """Read a request's line and headers, and leave all later bytes in the socket."""
    head = b""
    while not head.endswith(_END_OF_HEAD):
        if len(head) > _LONGEST_HEAD:
            raise EOFError
        before, end, _ = (head + await _peek(client)).partition(_END_OF_HEAD)
        head += client.recv(len(before) + len(end) - len(head))
    return head.decode("latin-1")


def _header(head: str, name: str) -> str:
    found = re.search(rf"(?im)^{name}:(.*)$", head)
    return found[1].strip() if found else ""


async def _send_status(client: socket.socket, status: str, headers: dict[str, str]) -> None:
    head = "\r\n".join([f"HTTP/1.1 {status}", *map(": ".join, headers.items())])
    await asyncio.get_running_loop().sock_sendall(client, head.encode() + _END_OF_HEAD)


async def _splice(client: socket.socket, server: Streams) -> None:
    """Copy bytes both ways, until both sides have finished or one breaks."""
    reader, writer = await asyncio.open_connection(sock=_detach(client), limit=TUNNEL_BUFFER)
    with closing(writer), suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(reader, server[1]))
            group.create_task(_copy(server[0], writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while piece := await reader.read(TUNNEL_BUFFER):
        writer.write(piece)
        await writer.drain()
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()
