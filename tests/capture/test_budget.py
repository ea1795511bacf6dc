"""A cost cap holds for concurrent requests, and the limits hold in worker processes."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import pytest
from bare_agent import command
from chats import SETTINGS, Chat, model, plain_client
from google import genai
from loopback import HANG, KEY, Loopback
from providers import Provider
from recorded import lines_in, wait_until

from agentloop import Stopped, diagnose, record
from agentloop.agent.scripted.server import say
from agentloop.capture import budget

TRACE = Path("trace.jsonl")
LONG = SETTINGS | {"max_tokens": 20_000}
"""A reply of that length costs ten cents."""


def costing(tokens):
    def reply(_request):
        time.sleep(0.05)
        answer = say("Done.")
        answer.usage = {"input_tokens": 10, "output_tokens": tokens}
        return answer

    return reply


def asking(number):
    return {"messages": [{"role": "user", "content": f"Task {number}."}], **LONG}


def in_threads(api, **limits):
    def is_answered(number):
        try:
            return bool(client.messages.create(**asking(number)))
        except Stopped:
            return False

    with record(plain_client(api.url), **limits) as client, ThreadPoolExecutor(50) as pool:
        return sum(pool.map(is_answered, range(50)))


def in_tasks(api, **limits):
    async def run():
        async with record(anthropic.AsyncAnthropic(base_url=api.url, api_key=KEY), **limits) as one:
            jobs = (one.messages.create(**asking(number)) for number in range(50))
            return await asyncio.gather(*jobs, return_exceptions=True)

    return sum(not isinstance(each, Stopped) for each in asyncio.run(run()))


@pytest.mark.parametrize("send", [in_threads, in_tasks])
def test_concurrent_requests_stop_at_the_cap(send):
    with Loopback(costing(20_000)) as api:
        assert send(api, max_cost=1) == len(api.requests) == 10


@pytest.mark.parametrize("send", [in_threads, in_tasks])
def test_work_that_stays_under_the_cap_waits_and_is_never_refused(send):
    with Loopback(costing(100)) as api:
        assert send(api, max_cost=0.25) == 50


def test_requests_that_fit_are_not_held_back():
    all_in_flight = threading.Barrier(50, timeout=60)
    with Loopback(lambda _: (all_in_flight.wait(), "Done.")[1]) as api:
        assert in_threads(api, max_cost=10) == 50


def test_the_cap_holds_for_a_program(cli):
    code = f"together(*[lambda n=n: post([dict(role='user', content=str(n))], **{LONG}) "
    code += "for n in range(50)])"
    with Loopback(costing(20_000)) as api:
        agent = command(f"threading.excepthook = id\n{code}")
        done = cli("record", "--max-cost", "1", "--", *agent, env=api.env)
    assert (done.returncode, len(api.requests)) == (1, 10)


def test_a_stream_that_is_left_unread_holds_nobody_up(monkeypatch):
    monkeypatch.setattr(budget, "UNREAD_SECONDS", 0.05)
    with Loopback("Done.") as api, record(plain_client(api.url), max_cost=0.15) as client:
        streams = [client.messages.create(**asking(n), stream=True) for n in range(4)]
        assert all(list(stream)[-1].type == "message_stop" for stream in streams)


def test_streams_that_are_left_unread_stop_at_the_cap(monkeypatch):
    monkeypatch.setattr(budget, "UNREAD_SECONDS", 0.05)
    with Loopback(costing(20_000)) as api, record(plain_client(api.url), max_cost=0.35) as client:
        streams = [client.messages.create(**asking(n), stream=True) for n in range(4)]
        with pytest.raises(Stopped, match="cost cap"):
            client.messages.create(**asking(4), stream=True)
        assert all(list(stream)[-1].type == "message_stop" for stream in streams)


def test_a_blocking_call_does_not_wait_for_the_tasks_of_its_own_thread(monkeypatch, pointed_at):
    async def run():
        with record(genai.Client(), max_cost=0.2) as client:
            asked = {"model": "gemini-2.5-flash", "contents": "Hi."}
            tasks = [asyncio.create_task(client.aio.models.generate_content(**asked)) for _ in "ab"]
            await asyncio.to_thread(in_flight.wait)
            return [client.models.generate_content(**asked), *await asyncio.gather(*tasks)]

    monkeypatch.setattr(budget, "UNREAD_SECONDS", 0.05)
    in_flight = threading.Event()
    with pointed_at(Provider(lambda _: (in_flight.set(), time.sleep(0.2), "Done.")[2])):
        assert [reply.text for reply in asyncio.run(run())] == ["Done."] * 3


def test_a_long_wait_is_explained(monkeypatch, caplog):
    monkeypatch.setattr(budget, "WARN_AFTER_SECONDS", 0)
    with Loopback(costing(100)) as api:
        in_tasks(api, max_cost=0.25)
    assert caplog.text.count("lower max_tokens") == 1


def test_a_cancelled_request_gives_up_its_place():
    async def run(api):
        async with record(
            anthropic.AsyncAnthropic(base_url=api.url, api_key=KEY), max_cost=0.15
        ) as client:
            tasks = [asyncio.create_task(client.messages.create(**asking(n))) for n in range(3)]
            await asyncio.to_thread(api.hanging.wait)
            for task in reversed(tasks):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            return await asyncio.wait_for(client.messages.create(**asking(9)), 60)

    with Loopback(HANG, "Done.") as api:
        assert asyncio.run(run(api)).content[0].text == "Done."


def test_requests_that_wait_under_the_cap_are_refused_when_the_client_closes(monkeypatch, caplog):
    monkeypatch.setattr(budget, "WARN_AFTER_SECONDS", 0)
    with ThreadPoolExecutor(5) as pool, Loopback(HANG, "Done.") as api:
        with record(plain_client(api.url, max_retries=0), max_cost=0.15) as client:
            pool.submit(client.messages.create, **asking(0))
            api.hanging.wait()
            jobs = [pool.submit(client.messages.create, **asking(n)) for n in range(1, 9)]
            wait_until(lambda: "lower max_tokens" in caplog.text)
        assert all("recording was closed" in str(job.exception()) for job in jobs)
    assert len(api.requests) == 1


def test_requests_that_wait_under_the_cap_are_refused_when_the_program_is_terminated(cli):
    code = f"""
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
threading.excepthook = id
def ask(number): post([dict(role="user", content=str(number))], **{LONG})
threading.Thread(target=ask, args=[0], daemon=True).start()
wait_for("sent")
threading.Timer(0.2, os.kill, [os.getppid(), signal.SIGKILL]).start()
together(*[lambda n=n: ask(n) for n in range(1, 9)])
"""
    with Loopback(lambda _: Path("sent").touch() or HANG, "Done.") as api:
        shell = ["sh", "-c", '"$@"; true', "sh", *command(code)]
        done = cli("record", "--max-cost", "0.15", "--", *shell, env=api.env)
    assert (done.returncode, len(api.requests)) == (137, 1)


def test_requests_that_time_out_count_toward_the_cap():
    with (
        Loopback(HANG) as api,
        record(plain_client(api.url, timeout=0.05, max_retries=0), max_cost=0.012) as client,
    ):
        for number in range(3):
            with pytest.raises(anthropic.APITimeoutError):
                client.messages.create(**asking(number))
        with pytest.raises(Stopped, match="cost cap"):
            client.messages.create(**asking(3))


POOL = """
import gc; gc.disable()  # collecting is a third of importing an SDK
import json, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
sys.path.append({tests!r})
import agentloop, anthropic
from chats import Chat

def wrapped():
    return agentloop.record(anthropic.Anthropic(), **{options})

client = {client}

def work(task):
    Chat(client or wrapped(), max_tokens=20_000).ask(task)

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["anthropic"])
    with ProcessPoolExecutor(2, multiprocessing.get_context({method!r})) as pool:
        errors = [job.exception() for job in [pool.submit(work, task) for task in {tasks}]]
    print(json.dumps([each and each.verdict.outcome for each in errors]))
"""


def in_a_pool(api, method, tasks, client="wrapped()", **options):
    tests = str(Path(__file__).parents[1])
    Path("pool.py").write_text(POOL.format(**locals()))
    done = subprocess.run(
        [sys.executable, "pool.py"], env=api.env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_keep_the_guard_and_write_sibling_traces(method):
    with Loopback(model) as api:
        outcomes = in_a_pool(api, method, ["Loop.", "Find hats."], path=str(TRACE), guard=True)
    assert outcomes == ["stopped", None]
    traces = list(Path().glob("trace.pid*.jsonl"))
    ends = sorted(end["outcome"] for trace in traces for end in lines_in(trace, "end"))
    assert ends == ["finished", "stopped"]
    assert sum(verdict.runaway for trace in traces for verdict in diagnose(trace)) == 1


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fork", {}),
        ("spawn", {}),
        ("fork", {"path": "t.jsonl", "client": "None"}),
    ],
)
def test_workers_share_one_budget(method, options):
    tasks = [f"Task {number}." for number in range(12)]
    with Loopback(costing(20_000)) as api:
        outcomes = in_a_pool(api, method, tasks, max_cost=0.5, **options)
    assert (outcomes.count(None), outcomes.count("capped"), len(api.requests)) == (5, 7, 5)


def test_clients_that_are_wrapped_for_each_task_have_a_budget_each():
    with Loopback(costing(20_000)) as api:
        plain = plain_client(api.url)
        for number in range(3):
            assert Chat(record(plain, max_cost=0.05), max_tokens=20_000).ask(f"Task {number}.")
