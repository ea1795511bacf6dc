"""What the recording proxy adds to a request, and whether it keeps concurrent streams apart.

The upstream, `agentloop record` and the client are three processes, as they are in use. A request
is timed on a kept connection: through a redirected variable, and intercepted, where both it and the
direct request that it is compared with use TLS. The download is from a host that is only tunnelled.
"""

import asyncio
import json
import os
import ssl
import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import aiohttp
import trustme
from aiohttp import web
from clients import CLIENTS

import agentloop
from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC

MODEL = "claude-haiku-4-5"
REQUEST_BYTES = 100_000
REQUESTS = 300
STREAMS, TURNS = 50, 5
DOWNLOAD_MB = 1000


def reply_to(name, turn):
    reply = say(f"Turn {turn} of {name}.")
    reply.reply = {"id": f"msg_{name}_{turn}", "model": MODEL}
    reply.usage = {"input_tokens": 25_000, "output_tokens": 10}
    return reply


async def upstream(request):
    """Streams an event at a time. Each stream waits half-way until all of them are open."""
    await request.read()
    if api := request.query.get("api"):
        return web.json_response(CLIENTS[api].turn(int(request.query["turn"]), "")[0])
    reply = reply_to(request.query["name"], request.query["turn"])
    answer = ANTHROPIC.write_reply(reply, {"stream": True})
    response = web.StreamResponse(headers=answer.headers)
    await response.prepare(request)
    for number, line in enumerate(answer.body.splitlines(keepends=True)):
        await response.write(line)
        if number == 7:
            await request.app["everyone"].wait()
    return response


async def download(request):
    response, megabyte = web.StreamResponse(), os.urandom(10**6)
    await response.prepare(request)
    for _ in range(DOWNLOAD_MB):
        await response.write(megabyte)
    return response


async def ask(session, url, name, turn, messages):
    body = json.dumps({"model": MODEL, "messages": messages, "stream": True}).encode()
    query = {"name": name, "turn": turn}
    async with session.post(f"{url}/v1/messages", params=query, data=body) as response:
        return await response.read()


def exchange(name, turn, size):
    said = {"role": "assistant", "content": reply_to(name, turn).content}
    return [said, {"role": "user", "content": f"Result {turn}. ".ljust(size, "x")}]


async def added_latency(session, name, direct, proxied, slack):
    """The median milliseconds in one long run, whose history is trimmed to stay near the size.

    It grows by `slack` bytes between trims. With none it slides, and no request begins as the last
    did, which is the worst case. `direct` and `proxied` are each a base URL and a proxy for it.
    """
    client = CLIENTS[name]
    history, sizes = [client.opening], deque()
    seconds = {direct: [], proxied: []}
    for turn in range(REQUESTS + 50):
        body = json.dumps({**client.settings, client.history_key: history}).encode()
        for (url, proxy), taken in seconds.items():
            began, query = time.perf_counter(), {"api": name, "turn": turn}
            asking = session.post(url + client.path, params=query, data=body, proxy=proxy)
            async with asking as response:
                await response.read()
            taken.append((time.perf_counter() - began) * 1000)
        _, news = client.turn(turn, f"Result {turn}. ".ljust(2000, "x"))
        history += news
        sizes.append(len(news))
        if len(json.dumps(history)) > REQUEST_BYTES + 2000 + slack / 2:
            while len(json.dumps(history)) > REQUEST_BYTES + 2000 - slack / 2:
                del history[1 : 1 + sizes.popleft()]
    alone, through = (statistics.median(taken[50:]) for taken in seconds.values())
    return through - alone


async def download_speed(session, url, proxy):
    began, size = time.perf_counter(), 0
    async with session.get(f"{url}/download", proxy=proxy) as response:
        async for piece in response.content.iter_any():
            size += len(piece)
    return size / 1e6 / (time.perf_counter() - began)


async def converse(session, url, name):
    messages, intact = [{"role": "user", "content": "The same opening."}], 0
    for turn in range(TURNS):
        body = await ask(session, url, name, turn, messages)
        intact += body == ANTHROPIC.write_reply(reply_to(name, turn), {"stream": True}).body
        messages += exchange(name, turn, 200)
    return intact


async def client(direct, secure):
    proxied, proxy = os.environ["ANTHROPIC_BASE_URL"], os.environ["HTTPS_PROXY"]
    async with aiohttp.ClientSession() as session:
        print(f"{'ms added to 100 KB':<31}growing  sliding")
        for name, each in CLIENTS.items():
            for how, ways in {
                "redirected": ((direct, None), (os.environ[each.variable], None)),
                "intercepted": ((secure, None), (secure, proxy)),
            }.items():
                added = [await added_latency(session, name, *ways, slack) for slack in (20_000, 0)]
                print(f"{name:<17} {how:<12} {added[0]:7.2f}  {added[1]:7.2f}")
        other = secure.replace("localhost", "127.0.0.1")
        alone, through = [await download_speed(session, other, each) for each in (None, proxy)]
        print(f"download over TLS, direct {alone:.0f} MB/s, tunnelled {through:.0f} MB/s")
        agents = (converse(session, proxied, f"agent{number}") for number in range(STREAMS))
        intact = sum(await asyncio.gather(*agents))
    print(f"{STREAMS} streams at once, delivered intact {intact} of {STREAMS * TURNS}")


async def main(trace):
    app = web.Application(client_max_size=10 * REQUEST_BYTES)
    app["everyone"] = asyncio.Barrier(STREAMS)
    app.router.add_post("/{path:.*}", upstream)
    app.router.add_get("/download", download)
    runner = web.AppRunner(app)
    await runner.setup()
    authority, context, roots = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        f"{trace}.pem",
    )
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(roots)
    for tls in (None, context):
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    (_, plain_port), (_, secure_port) = runner.addresses
    url, host = f"http://127.0.0.1:{plain_port}", f"localhost:{secure_port}"
    record = [sys.executable, "-m", "agentloop", "record", "-o", trace, "--host", host]
    environment = os.environ | {client.variable: url for client in CLIENTS.values()}
    environment["SSL_CERT_FILE"] = roots
    job = await asyncio.create_subprocess_exec(
        *record,
        "--",
        sys.executable,
        __file__,
        url,
        f"https://{host}",
        env=environment,
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await job.communicate()
    await runner.cleanup()
    if job.returncode:
        sys.exit(errors.decode())

    recorded = [
        [message.content for message in run.messages if message.producer == "model"]
        for run in agentloop.load(trace)[-STREAMS:]
    ]
    whole = sum(
        [reply_to(f"agent{number}", turn).content for turn in range(TURNS)] in recorded
        for number in range(STREAMS)
    )
    print(f"runs recorded whole and unmixed      {whole} of {len(recorded)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(client(*sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(Path(folder, "trace.jsonl")))
