"""The proxy between a bare HTTP client and an upstream that each test writes."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from loopback import KEY, overloaded
from recorded import lines_in

from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.capture.hooks import Send, Serve, Stop
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job
from agentloop.capture.proxy.forwarding import zstd
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.proxy.server import Proxy
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import Wiretap
from agentloop.diagnosis.settings import Settings
from agentloop.trace.events import End, RunStart

TRACE = Path("trace.jsonl")
HELLO = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
STREAM = ANTHROPIC.write_reply(say("Hi."), {"stream": True}).body
HALF = STREAM.index(b"event: message_delta")
lines = partial(lines_in, TRACE)


@asynccontextmanager
async def proxied(handler, *, base="{url}", hooks=()):
    recorder = Recorder(TRACE, "", Limits(), Settings())
    async with RawTestServer(handler, host="127.0.0.1") as server, asyncio.timeout(60):
        job = Job.plan([], RoutingOptions(base_url=base.format(url=server.make_url(""))))
        proxy = Proxy(Wiretap(recorder, RunStart(), hooks), job.routing)
        async with proxy.serving({}) as variables:
            base_url = variables["ANTHROPIC_BASE_URL"].rstrip("/") + "/"
            async with aiohttp.ClientSession(base_url, auto_decompress=False) as client:
                yield client
    recorder.close()


def synchronous(test):
    return lambda: asyncio.run(test())


async def begun(request, first):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(first)
    return response


@synchronous
async def test_bytes_and_headers_pass_unchanged_and_no_credential_is_added_or_kept():
    (Path.home() / ".netrc").write_text("default login user password from-netrc")
    seen, packed = [], gzip.compress(STREAM)

    async def upstream(request):
        seen.append((request.raw_path, request.headers, await request.read()))
        return web.Response(body=packed, headers={"content-encoding": "gzip", "request-id": "r1"})

    body = json.dumps({**HELLO, "system": f"The key is {KEY}"}, indent=3).encode()
    sent = {"x-api-key": KEY, "anthropic-beta": "b", "accept-encoding": "br, gzip"}
    async with proxied(upstream, base="{url}/gateway/") as client:
        response = await client.post("v1/messages?beta=true", data=body, headers=sent)
        assert (await response.read(), response.headers["request-id"]) == (packed, "r1")
    ((path, headers, received),) = seen
    assert (path, received) == ("/gateway/v1/messages?beta=true", body)
    assert [headers[name] for name in sent] == [KEY, "b", "gzip"]
    assert "authorization" not in headers
    assert lines("message")[-1]["content"][0]["text"] == "Hi."
    assert KEY not in TRACE.read_text()


@synchronous
async def test_a_stream_is_not_buffered_and_is_in_the_trace_before_its_end_is_seen():
    read_first, read_all = asyncio.Event(), asyncio.Event()

    async def upstream(request):
        response = await begun(request, STREAM[:HALF])
        await read_first.wait()
        await response.write(STREAM[HALF:])
        await read_all.wait()
        return response

    async with proxied(upstream) as client:
        response = await client.post("v1/messages", json=HELLO)
        assert await response.content.readexactly(HALF) == STREAM[:HALF]
        assert (len(lines("request")), len(lines("message"))) == (1, 1)
        read_first.set()
        assert await response.content.readexactly(len(STREAM) - HALF) == STREAM[HALF:]
        assert len(lines("message")) == 2
        read_all.set()
        response.close()


@synchronous
async def test_an_upstream_that_dies_in_mid_stream_dies_for_the_client_too():
    async def upstream(request):
        response = await begun(request, STREAM[:HALF])
        request.transport.close()
        return response

    async with proxied(upstream) as client:
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await client.post("v1/messages", json=HELLO)).read()
    (failure,) = lines("failure")
    assert (failure["status"], failure["partial"]["content"][0]["text"]) == (200, "Hi.")


@synchronous
async def test_a_client_that_hangs_up_frees_the_upstream_and_its_run():
    hung_up = asyncio.Event()

    async def upstream(request):
        await begun(request, STREAM[:HALF])
        try:
            await asyncio.Future()
        finally:
            hung_up.set()

    async with proxied(upstream) as client:
        for _ in range(2):
            (await client.post("v1/messages", json=HELLO)).close()
            await hung_up.wait()
            hung_up.clear()
    assert [(line["run"], line["error"]) for line in lines("failure")] == [
        (0, "AbandonedError")
    ] * 2


@synchronous
async def test_an_upstream_that_cannot_be_reached_is_a_bad_gateway():
    async def upstream(request):
        request.transport.close()
        return web.Response()

    async with proxied(upstream) as client:
        response = await client.post("v1/messages", json=HELLO)
        assert response.status == 502
        assert "no response from the server" in (await response.json())["error"]["message"]
    assert [line.get("status") for line in lines("failure")] == [None]


@synchronous
async def test_other_requests_and_redirects_pass_unrecorded():
    async def upstream(request):
        return web.Response(status=307, headers={"location": "/moved"}, text=request.method)

    async with proxied(upstream) as client:
        for method, path in [("GET", "v1/models"), ("POST", "v1/messages")]:
            response = await client.request(method, path, data="not JSON", allow_redirects=False)
            assert (response.status, await response.text()) == (307, method)
    assert lines("run") == []


@synchronous
async def test_concurrent_streams_with_one_opening_are_not_mixed():
    everyone = asyncio.Barrier(20)

    async def upstream(request):
        body = ANTHROPIC.write_reply(say(request.headers["name"]), {"stream": True}).body
        response = await begun(request, body[:HALF])
        await everyone.wait()
        await response.write(body[HALF:])
        return response

    async def ask(name):
        response = await client.post("v1/messages", json=HELLO, headers={"name": name})
        assert await response.read() == ANTHROPIC.write_reply(say(name), {"stream": True}).body

    names = [f"Agent {number:02}" for number in range(20)]
    async with proxied(upstream) as client:
        await asyncio.gather(*map(ask, names))
    replies = {
        line["run"]: line["content"][0]["text"] for line in lines("message") if line["index"]
    }
    assert sorted(replies.values()) == names


@pytest.mark.parametrize(
    ("base", "target"),
    [("http://api.invalid", "http://api.invalid/v1/models"), ("{url}", "/v1/models")],
)
def test_a_corporate_proxy_is_used_only_for_a_remote_upstream(monkeypatch, base, target):
    async def echo(request):
        return web.Response(text=request.raw_path)

    async def scenario():
        async with RawTestServer(echo, host="127.0.0.1") as corporate:
            monkeypatch.setenv("http_proxy", str(corporate.make_url("")))
            async with proxied(echo, base=base) as client:
                return await (await client.get("v1/models")).text()

    assert asyncio.run(scenario()) == target


@synchronous
async def test_a_hook_serves_changes_and_halts():
    changed = {**HELLO, "system": "Fixed."}
    stop = Stop(End(outcome="failed", detail="It differs."), whole_program=True)
    decisions = iter([Serve(overloaded()), Serve(say("Hi.")), Send(changed), stop])

    async def upstream(request):
        assert await request.json() == changed
        return web.Response(body=STREAM)

    async with proxied(upstream, hooks=[lambda _: next(decisions)]) as client:
        responses = [await client.post("v1/messages", json=HELLO) for _ in range(5)]
        assert [response.status for response in responses] == [529, 200, 200, 400, 400]
        assert await responses[1].read() == STREAM
        assert "It differs." in await responses[4].text()
    assert lines("setup")[-1]["changed"]["system"] == "Fixed."


@pytest.mark.parametrize("change", [lambda body: body, lambda body: {**body, "model": "other"}])
@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_is_recorded(change, coding, compress):
    async def upstream(request):
        assert await request.json() == change(HELLO)
        return web.Response(body=STREAM)

    def edit(request):
        edited = change(request.body)
        return Send(None if edited is request.body else edited)

    async def scenario():
        async with proxied(upstream, hooks=[edit]) as client:
            body, headers = compress(json.dumps(HELLO).encode()), {"content-encoding": coding}
            return await (await client.post("v1/messages", data=body, headers=headers)).read()

    assert asyncio.run(scenario()) == STREAM
    assert lines("setup")[0]["changed"]["model"] == change(HELLO)["model"]


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_bodies_of_several_compressed_frames_are_recorded_whole(coding, compress):
    headers, body = {"content-encoding": coding}, json.dumps(HELLO).encode()
    packed = compress(STREAM[:HALF]) + compress(STREAM[HALF:])

    async def upstream(request):
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        for start in range(0, len(packed), 7):
            await response.write(packed[start : start + 7])
            await asyncio.sleep(0)
        return response

    async def scenario():
        async with proxied(upstream) as client:
            data = compress(body[:20]) + compress(body[20:])
            return await (await client.post("v1/messages", data=data, headers=headers)).read()

    assert asyncio.run(scenario()) == packed
    assert [line["content"][0]["text"] for line in lines("message")] == ["Hello", "Hi."]
