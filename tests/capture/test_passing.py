"""What the proxy passes on unrecorded, and the little that it changes on the way."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from recorded import lines_in
from yarl import URL

from agentloop.apis.registry import APIS, api_named
from agentloop.capture.limits import Limits
from agentloop.capture.proxy.routes import Route, Routing
from agentloop.capture.proxy.server import Proxy
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import Wiretap
from agentloop.diagnosis.settings import Settings
from agentloop.trace.events import RunStart

TRACE = Path("trace.jsonl")
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@asynccontextmanager
async def proxy_to(url, path="", *, adds_version=False):
    recorder = Recorder(TRACE, "", Limits(guard=True), Settings())
    route = Route(api_named("openai-chat"), URL(str(url).rstrip("/") + path), adds_version)
    proxy = Proxy(Wiretap(recorder, RunStart()), Routing(APIS, {"URL": route}, []))
    headers = {"authorization": "Bearer dummy"}
    async with proxy.serving({}) as urls, aiohttp.ClientSession(headers=headers) as client:
        async with asyncio.timeout(60):
            yield client, urls["URL"], proxy
    recorder.close()


def test_a_websocket_passes_both_ways_and_is_named_as_unguarded():
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str(f"{request.path_qs} {request.headers['authorization']}")
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001, message=b"Enough.")
        return socket

    async def run():
        async with (
            RawTestServer(echo, host="127.0.0.1") as server,
            proxy_to(server.make_url(""), "/v1") as (client, url, proxy),
            client.ws_connect(f"{url}/realtime?a=1", protocols=["realtime"]) as socket,
        ):
            assert socket.protocol == "realtime"
            assert await socket.receive_str() == "/v1/realtime?a=1 Bearer dummy"
            await socket.send_bytes(b"\0\1")
            assert await socket.receive_bytes() == b"\0\1"
            last = await socket.receive()
            assert (last.data, last.extra) == (4001, "Enough.")
            return list(proxy.wiretap.unread.counts)

    (label,) = asyncio.run(run())
    assert re.fullmatch(r"WEBSOCKET 127.0.0.1:\d+/v1/realtime", label)


@pytest.mark.parametrize("status", [307, 429])
def test_a_refused_websocket_gets_the_servers_own_answer(status, dead_end):
    async def refuse(_request):
        return web.Response(status=status, headers={"location": dead_end}, text="Not here.")

    async def run():
        headers = {"upgrade": "websocket", "connection": "upgrade"}
        async with (
            RawTestServer(refuse, host="127.0.0.1") as server,
            proxy_to(server.make_url("")) as (client, url, _),
            client.get(f"{url}/responses", headers=headers, allow_redirects=False) as response,
        ):
            return response.status, response.headers["location"], await response.text()

    assert asyncio.run(run()) == (status, dead_end, "Not here.")


def test_a_websocket_that_breaks_does_so_for_the_client_too():
    async def break_off(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.receive()
        request.transport.abort()
        return socket

    async def run():
        async with (
            RawTestServer(break_off, host="127.0.0.1") as server,
            proxy_to(server.make_url("")) as (client, url, _),
            client.ws_connect(f"{url}/responses") as socket,
        ):
            await socket.send_json({"type": "response.create", "model": "m", "input": "Hi."})
            await socket.receive()
            return socket.close_code

    assert (asyncio.run(run()), len(lines_in(TRACE, "failure"))) == (1006, 1)


def test_an_upload_is_passed_on_as_it_comes():
    async def run():
        first_arrived = asyncio.Event()

        async def receive(request):
            first = await request.content.readexactly(3)
            first_arrived.set()
            return web.Response(body=first + await request.content.read())

        async def pieces():
            yield b"one"
            await first_arrived.wait()
            yield b"two"

        async with (
            RawTestServer(receive, host="127.0.0.1") as server,
            proxy_to(server.make_url("")) as (client, url, _),
        ):
            return await (await client.post(f"{url}/files", data=pieces())).read()

    assert asyncio.run(run()) == b"onetwo"


@pytest.mark.parametrize(
    ("base", "adds_version", "path"),
    [("", True, "/v1/messages"), ("/v1", True, "/v1/messages"), ("", False, "/messages")],
)
def test_the_version_is_added_only_to_a_base_url_that_we_chose(base, adds_version, path):
    seen = []

    async def answer(request):
        seen.append(request.path)
        return web.json_response({"content": []})

    async def run():
        async with (
            RawTestServer(answer, host="127.0.0.1") as server,
            proxy_to(server.make_url(""), base, adds_version=adds_version) as (client, url, _),
        ):
            return (await client.post(f"{url}/messages", json=HELLO)).status

    assert (asyncio.run(run()), seen) == (200, [path])
    assert [line["producer"] for line in lines_in(TRACE, "message")] == ["user", "model"]


def completion(turn):
    call = {"id": f"c{turn}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def history(turns):
    messages = list(HELLO["messages"])
    for turn in range(turns):
        messages += [
            completion(turn),
            {"role": "tool", "tool_call_id": f"c{turn}", "content": "[]"},
        ]
    return {**HELLO, "messages": messages}


def statuses_of_a_loop(server_handler, read=lambda response: response.read(), path="/v1"):
    async def run():
        server = RawTestServer(server_handler, host="127.0.0.1")
        await server.start_server(max_field_size=2**20)
        async with (
            server,
            proxy_to(server.make_url(""), path) as (client, url, _),
        ):
            responses = []
            for turn in range(6):
                long = {"x-token": "t" * 20_000}
                asked = client.post(f"{url}/chat/completions", json=history(turn), headers=long)
                responses.append(await asked)
                await read(responses[-1])
            for response in responses:
                response.close()
            return [response.status for response in responses]

    return asyncio.run(run())


GUARDED = [200] * 5 + [400]


def test_a_client_that_leaves_each_stream_at_its_stop_reason_is_one_run():
    async def never_closing(request):
        turn = len((await request.json())["messages"]) // 2
        choice = {"delta": completion(turn), "finish_reason": "tool_calls"}
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        await asyncio.Event().wait()

    assert statuses_of_a_loop(never_closing, lambda each: each.content.readline()) == GUARDED
    assert len(lines_in(TRACE, "run")) == 1


def test_a_redirect_leads_back_through_the_guard_and_is_no_failure():
    async def moved(request):
        if request.path.startswith("/old"):
            raise web.HTTPTemporaryRedirect(f"{request.url.origin()}/v1/chat/completions")
        message = completion(len((await request.json())["messages"]) // 2)
        return web.json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    assert statuses_of_a_loop(moved, path="/old") == GUARDED
    assert (len(lines_in(TRACE, "run")), lines_in(TRACE, "failure")) == (1, [])


@pytest.mark.parametrize("status", [429, 529])
def test_a_retry_that_does_not_wait_for_the_body_of_an_error_is_the_same_run(status):
    error = json.dumps({"error": {"message": "Overloaded"}}).encode()

    async def slow_to_explain(request):
        response = web.StreamResponse(status=status, headers={"content-length": str(len(error))})
        await response.prepare(request)
        await asyncio.sleep(0.05)
        await response.write(error)
        return response

    async def run():
        async with (
            RawTestServer(slow_to_explain, host="127.0.0.1") as server,
            proxy_to(server.make_url(""), "/v1") as (client, url, _),
        ):
            tries = [await client.post(f"{url}/chat/completions", json=HELLO) for _ in range(2)]
            return [(each.status, await each.read()) for each in tries]

    assert asyncio.run(run()) == [(status, error)] * 2
    assert (len(lines_in(TRACE, "run")), len(lines_in(TRACE, "failure"))) == (1, 2)


def test_a_failed_poll_does_not_lose_a_reply_made_in_the_background():
    queued = {"id": "r", "status": "queued", "output": []}
    answers = [(200, queued), (503, {}), (200, queued), (200, {**queued, "status": "completed"})]

    async def answer(_request):
        status, body = answers.pop(0)
        return web.json_response(body, status=status)

    async def run():
        async with (
            RawTestServer(answer, host="127.0.0.1") as server,
            proxy_to(server.make_url("")) as (client, url, _),
        ):
            await (await client.post(f"{url}/responses", json={"input": "Hi."})).read()
            while answers:
                await (await client.get(f"{url}/responses/r")).read()

    asyncio.run(run())
    assert (lines_in(TRACE, "message")[-1]["stop_reason"], lines_in(TRACE, "failure")) == (
        "end_turn",
        [],
    )


def test_a_client_that_insists_on_tls_is_told_of_the_way_round(caplog, dead_end):
    async def run():
        async with proxy_to(dead_end) as (client, url, _):
            with pytest.raises(aiohttp.ClientError):
                await client.ws_connect(url.replace("http", "wss"))

    asyncio.run(run())
    assert "insists on TLS" in caplog.text
