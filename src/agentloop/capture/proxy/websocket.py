"""Relays a WebSocket through the proxy, and records its turns if it uses the Responses API."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
from aiohttp import web

from agentloop.apis.base import Response
from agentloop.apis.openai import responses_socket as frames
from agentloop.apis.openai.responses import OPENAI_RESPONSES
from agentloop.apis.openai.responses_socket import HeldHistories
from agentloop.capture.exchange import AbandonedError, LiveExchange
from agentloop.capture.hooks import Send
from agentloop.capture.proxy.outbound import end_to_end_headers, without
from agentloop.trace.jsontext import Json, dumps, object_in

ServerSocket = aiohttp.ClientWebSocketResponse
_Socket = web.WebSocketResponse | ServerSocket
_NO_CODE = (0, 1005)
_ABNORMAL_CLOSURE = 1006


class SocketHooks(NamedTuple):
    """The callbacks through which a WebSocket's turns are recorded."""

    begin: Callable[[Json], Awaitable[LiveExchange | None]]
    on_unasked_reply: Callable[[], None]


async def relay_websocket(
    request: web.BaseRequest, server: ServerSocket | None, hooks: SocketHooks | None
) -> web.WebSocketResponse:
    """Accept the client's WebSocket, and pass frames both ways until one side ends.

    Without `hooks` nothing is recorded. Without a `server`, the hooks must answer.
    """
    protocols = [server.protocol] if server and server.protocol else []
    client = web.WebSocketResponse(protocols=protocols, max_msg_size=0, compress=False)
    if server:  # clients read their settings and limits from these
        handshake = end_to_end_headers(server._response.headers)
        client.headers.extend(without(handshake, "sec-websocket-", "content-"))
    turns = _TurnRecorder(client, server, hooks) if hooks else None
    try:
        await client.prepare(request)
        passing = [_relay_frames(client, server, turns.from_client if turns else None)]
        if server:
            passing.append(_relay_frames(server, client, turns.from_server if turns else None))
        await _until_one_ends(passing)
    finally:
        if turns:
            turns.abandon()
        if server:
            await server.close()
    if not client.closed and request.transport:  # the server's connection broke, so this one does
        request.transport.close()
    return client


async def _until_one_ends(jobs: list[Coroutine[None, None, None]]) -> None:
    tasks = list(map(asyncio.create_task, jobs))
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()


async def _relay_frames(
    source: _Socket, sink: _Socket | None, take: Callable[[str], Awaitable[None]] | None
) -> None:
    """Send each frame to the sink, or give it to `take`, which sends it on itself."""
    with suppress(ConnectionError):
        while (message := await source.receive()).type in (
            aiohttp.WSMsgType.TEXT,
            aiohttp.WSMsgType.BINARY,
        ):
            data = message.data
            if take:
                await take(data if isinstance(data, str) else data.decode(errors="replace"))
            elif sink is not None:
                await (sink.send_str(data) if isinstance(data, str) else sink.send_bytes(data))
        if sink is not None and source.close_code != _ABNORMAL_CLOSURE:
            code = source.close_code if source.close_code not in _NO_CODE else None
            reason = message.extra if message.type is aiohttp.WSMsgType.CLOSE else None
            await sink.close(code=code or 1000, message=(reason or "").encode())


@dataclass
class _Turn:
    """A request that the server has yet to finish."""

    body: Json
    """The request, expanded to include its whole history."""
    exchange: LiveExchange
    is_unedited: bool
    """Whether the server was sent the history that the client has."""
    events: list[bytes] = field(default_factory=list)


class _TurnRecorder:
    """Records each request on a WebSocket as the equivalent HTTP request."""

    def __init__(
        self, client: web.WebSocketResponse, server: ServerSocket | None, hooks: SocketHooks
    ) -> None:
        self._client, self._server, self._hooks = client, server, hooks
        self._histories = HeldHistories()
        self._lanes: dict[str, deque[_Turn]] = defaultdict(deque)

    async def from_client(self, text: str) -> None:
        frame = object_in(text) or {}
        if not frames.is_request(frame):
            await self._send(text)
            return
        body = self._histories.in_full(frame)
        recorded = None if frames.is_warm_up(frame) else await self._hooks.begin(body)
        exchange = recorded or LiveExchange(OPENAI_RESPONSES, body)
        if self._server is None or not isinstance(exchange.decision, Send):
            response = recorded.served() if recorded else frames.warm_up_response(body)
            exchange.finish()
            await self._answer_locally(frame, body, response)
            return
        edited = exchange.decision.edited
        if edited or not self._histories.is_on_server(frame):
            text = dumps(frames.frame_for(frame, body, edited)).decode()
        self._lanes[frames.lane_of(frame)].append(_Turn(body, exchange, is_unedited=not edited))
        await self._send(text)

    async def from_server(self, text: str) -> None:
        event = object_in(text) or {}
        if lane := self._lanes.get(frames.lane_of(event)):
            self._record(lane, event)
        elif frames.begins_reply(event):  # as after `response.steer`
            self._hooks.on_unasked_reply()
        await self._client.send_str(text)

    def abandon(self) -> None:
        for turn in (turn for lane in self._lanes.values() for turn in lane):
            turn.exchange.finish(AbandonedError())

    def _record(self, lane: deque[_Turn], event: Json) -> None:
        turn = lane[0]
        status, piece = frames.as_http(event, is_first=not turn.events)
        if not turn.events:
            turn.exchange.start(status, {})
        turn.exchange.add(piece)
        turn.events.append(piece)
        if frames.ends_reply(event):
            lane.popleft()
            self._histories.remember(turn.body, b"".join(turn.events), on_server=turn.is_unedited)
            turn.exchange.finish()

    async def _answer_locally(self, frame: Json, body: Json, response: Response | None) -> None:
        if response:
            self._histories.remember(body, response.body, on_server=False)
        events = frames.events_of(response, frame) if response else []
        for event in events:
            await self._client.send_str(dumps(event).decode())
        if not events or not frames.ends_reply(events[-1]):  # the recorded connection broke here
            await self._client.close(code=1011)

    async def _send(self, text: str) -> None:
        if self._server is not None:
            await self._server.send_str(text)
