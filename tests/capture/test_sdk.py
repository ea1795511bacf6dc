"""`agentloop.record`, on the real SDK."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import anthropic
import foreign_agent
import pytest
from loopback import HANG, KEY, Loopback, calls, overloaded
from recorded import TOO_DEEP, lines_in
from threads import threaded

from agentloop import Stopped
from agentloop.agent.scripted.server import say
from agentloop.api import diagnose
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.apis.base import Response
from agentloop.capture.recorder import Recorder
from agentloop.capture.sdk.recording import record
from agentloop.errors import AgentloopError

TRACE = Path("trace.jsonl")
HELLO = {**foreign_agent.SETTINGS, "messages": foreign_agent.opening("Hello")}
FRUITLESS = calls(("search", {"query": "refunds"}))
lines = partial(lines_in, TRACE)


def client_of(api, **options):
    return record(anthropic.Anthropic(base_url=api.url, api_key=KEY), path=TRACE, **options)


def run(style, api, **options):
    wrap = partial(record, path=TRACE, **options)
    return foreign_agent.run(style, wrap, base_url=api.url, api_key=KEY)


@pytest.mark.parametrize("style", foreign_agent.STYLES)
def test_an_agent_is_recorded_with_its_retries(style):
    look = calls(("search", {"query": "policy"}))
    with Loopback(*threaded(look, overloaded(), "Found.")) as api:
        assert run(style, api, name="nightly") == "Found."
    (verdict,) = diagnose(TRACE)
    assert (verdict.name, verdict.outcome, verdict.turns) == ("nightly", "finished", 2)
    assert [line["producer"] for line in lines("message")] == ["user", "model", "tool", "model"]
    assert [(line["status"], line["error"]) for line in lines("failure")] == [
        (529, "overloaded_error")
    ]
    assert [line["name"] for line in lines("tool_start")] == ["search"]
    assert not any("message" in line for line in lines("revision"))


@pytest.mark.parametrize("style", foreign_agent.STYLES)
def test_the_guard_raises_an_error_that_is_not_retried(style):
    with (
        Loopback(*threaded(FRUITLESS)) as api,
        pytest.raises(anthropic.BadRequestError, match="empty-result"),
    ):
        run(style, api, guard=True)
    (verdict,) = diagnose(TRACE)
    assert (verdict.outcome, verdict.runaway, verdict.turns) == ("stopped", True, len(api.requests))


@pytest.mark.parametrize(("limit", "turns"), [({"max_steps": 2}, 2), ({"max_cost": 1e-9}, 1)])
def test_a_limit_ends_the_run(limit, turns):
    with Loopback(FRUITLESS) as api, pytest.raises(anthropic.BadRequestError):
        run("plain", api, **limit)
    (end,) = lines("end")
    assert (end["outcome"], end["reason"], len(api.requests)) == ("capped", *limit, turns)


def test_the_deadline_holds_against_a_hung_request():
    with Loopback(HANG) as api, pytest.raises(anthropic.BadRequestError, match="deadline"):
        run("plain", api, deadline=0.3)
    assert [line["reason"] for line in lines("end")] == ["deadline"]


def test_the_deadline_holds_if_it_passes_while_a_request_waits_for_on_runaway(monkeypatch):
    def run_out_of_time(_verdict):
        monkeypatch.setattr(Recorder, "elapsed", 600)

    with Loopback(*[FRUITLESS] * 5, HANG) as api, pytest.raises(Stopped, match="deadline"):
        run("plain", api, deadline=600, on_runaway=run_out_of_time)


def unfinished_stream(request):
    text = f"<read>chapter {len(request['messages'])}</read>"
    body = ANTHROPIC.write_reply(say(text), {"stream": True}).body
    begun = body.partition(b"event: content_block_stop")[0]
    return Response(200, {"content-type": "text/event-stream"}, begun)


def cut_streams_short(client, *, closes, turns=20):
    """Act on each reply as soon as it holds a whole command, as agents without tool calls do."""
    messages, streams = foreign_agent.opening("Read the book."), []
    for turn in range(turns):
        streams.append(client.messages.create(**HELLO | {"messages": messages}, stream=True))
        text = ""
        while not text.endswith("</read>"):
            event = next(streams[-1])
            text += event.delta.text if event.type == "content_block_delta" else ""
        if closes:
            streams[-1].close()
        messages.append({"role": "assistant", "content": text})
        messages.append({"role": "user", "content": f"It is about {chr(97 + turn) * 9}."})


@pytest.mark.parametrize("closes", [True, False])
def test_a_reply_that_the_agent_cuts_short_and_uses_is_a_step(closes):
    with Loopback(unfinished_stream) as api, pytest.raises(Stopped, match="3 steps"):
        cut_streams_short(client_of(api, max_steps=3), closes=closes)
    assert len(api.requests) == 3


def test_replies_that_the_agent_cuts_short_and_uses_are_no_outage():
    with Loopback(unfinished_stream) as api, client_of(api, guard=True) as client:
        cut_streams_short(client, closes=True)
    assert [(each.turns, each.runaway) for each in diagnose(TRACE)] == [(19, False)]


@pytest.mark.parametrize("cloud", ["Bedrock", "Vertex"])
def test_a_cloud_client_is_recorded_and_capped_before_its_request_is_rewritten(cloud):
    login = {
        "Bedrock": {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "r"},
        "Vertex": {"access_token": "dummy", "project_id": "p", "region": "r"},
    }
    with Loopback(lambda _: ANTHROPIC.write_reply(FRUITLESS({}), {})) as api:
        own = getattr(anthropic, f"Anthropic{cloud}")(base_url=api.url, **login[cloud])
        with own, record(own, path=TRACE, max_steps=1) as client, pytest.raises(Stopped):
            foreign_agent.plain(client)
    assert ["model" in request for request in api.requests] == [False]
    assert [(each.model, each.outcome) for each in diagnose(TRACE)] == [(HELLO["model"], "capped")]


def test_a_compressed_stream_reaches_both():
    body = gzip.compress(ANTHROPIC.write_reply(say("Packed."), {"stream": True}).body)
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    with Loopback(Response(200, headers, body)) as api:
        assert run("streaming", api) == "Packed."
    assert lines("message")[-1]["content"][0]["text"] == "Packed."


def test_a_stream_that_dies_or_is_dropped_is_a_failure():
    body = ANTHROPIC.write_reply(say("Half."), {"stream": True}).body.partition(
        b"event: message_delta"
    )[0]
    dying = Response(200, {"content-type": "text/event-stream", "content-length": "9999"}, body)
    with Loopback(dying) as api, client_of(api) as client:
        with pytest.raises(anthropic.APIConnectionError):
            list(client.messages.create(**HELLO, stream=True))
        client.messages.create(**HELLO, stream=True).close()
    died, dropped = lines("failure")
    assert (died["error"], dropped["error"]) == ("RemoteProtocolError", "AbandonedError")
    assert died["partial"]["content"][0]["text"] == "Half."
    assert [line["outcome"] for line in lines("end")] == ["failed"]


def test_threads_sharing_a_client_get_a_run_each():
    def step(request):
        task = request["messages"][0]["content"]
        return say(task) if request["messages"][1:] else say(calls=[("search", {"query": task})])

    tasks = [f"Task {number}" for number in range(12)]
    with Loopback(step) as api, client_of(api) as client, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(partial(foreign_agent.streaming, client), tasks)) == tasks
    assert sorted(line["work"]["text"] for line in lines("end")) == sorted(tasks)
    assert {(each.outcome, each.turns) for each in diagnose(TRACE)} == {("finished", 2)}


def test_no_trace_holds_the_key():
    with (
        Loopback(calls(("search", {"query": KEY})), f"It is {KEY}") as api,
        client_of(api) as client,
    ):
        assert foreign_agent.plain(client, f"My key is {KEY}") == f"It is {KEY}"
    assert KEY not in TRACE.read_text()


def test_other_endpoints_pass_unrecorded():
    counted = Response(200, {"content-type": "application/json"}, b'{"input_tokens": 3}')
    with Loopback(counted) as api, client_of(api) as client:
        assert client.messages.count_tokens(model="m", messages=HELLO["messages"]).input_tokens == 3
    assert lines("run") == []


def test_a_long_run_takes_little_more_than_its_messages():
    messages = foreign_agent.opening("Read it all.")
    with Loopback(calls(("search", {"query": "x"}))) as api, client_of(api) as client:
        for turn in range(40):
            reply = client.messages.create(**HELLO | {"messages": messages})
            foreign_agent.carries_on(messages, reply)
            messages[-2]["content"] = reply.model_dump()["content"]
            messages[-1]["content"][0]["content"] = f"{turn:4}" * 512
    assert TRACE.stat().st_size < 1.5 * len(json.dumps(api.requests[-1]["messages"]))


def test_a_folder_that_cannot_be_written_only_warns(caplog):
    Path("file").touch()
    with Loopback("Fine.") as api:
        wrap = partial(record, path="file/trace.jsonl")
        assert foreign_agent.run("plain", wrap, base_url=api.url, api_key=KEY) == "Fine."
    assert "goes on unrecorded" in caplog.text


def test_runs_are_ended_at_exit():
    program = f"""
import gc; gc.disable()  # collecting is a third of importing an SDK
import anthropic, agentloop
client = agentloop.record(anthropic.Anthropic())
for _ in range(2):
    client.messages.create(**{HELLO})
"""
    with Loopback("Hello.", FRUITLESS) as api:
        subprocess.run([sys.executable, "-c", program], env=api.env, check=True)
    verdicts = diagnose("traces")
    assert [(each.outcome, each.runaway) for each in verdicts] == [
        ("finished", False),
        ("unknown", False),
    ]


def test_a_request_that_cannot_be_recorded_goes_ahead(caplog):
    nested = []
    for _ in range(TOO_DEEP):
        nested = [nested]
    with Loopback("Hello.") as api, client_of(api) as client:
        assert client.messages.create(**HELLO, extra_body={"metadata": nested}).content
        assert foreign_agent.plain(client, "Next") == "Hello."
    assert "could not be recorded" in caplog.text
    assert diagnose(TRACE)[-1].outcome == "finished"


def test_anything_but_a_client_is_refused_with_a_way_that_works():
    with pytest.raises(AgentloopError, match=r"not str\. .*`agentloop record -- python"):
        record("client")


def test_the_original_client_outlives_the_wrapper_and_a_crash_is_a_failure():
    def crash(original):
        with record(original, path=TRACE) as client:
            client.messages.create(**HELLO, tools=foreign_agent.TOOLS)
            raise KeyError("query")

    with Loopback(FRUITLESS, "Hi.") as api:
        original = anthropic.Anthropic(base_url=api.url, api_key=KEY)
        with pytest.raises(KeyError):
            crash(original)
        assert original.messages.create(**HELLO).content[0].text == "Hi."
    assert [(end["outcome"], "KeyError" in end["detail"]) for end in lines("end")] == [
        ("failed", True)
    ]


@pytest.mark.parametrize(("nested", "rule"), [(True, "recursive-delegation"), (False, None)])
def test_agents_that_each_brief_the_next_are_a_runaway_and_a_row_of_them_is_not(nested, rule):
    brief = "Find out how long a refund takes, and report back with your sources."
    with Loopback(calls(("task", {"prompt": brief}))) as api, client_of(api) as client:
        for number in range(8):
            prompt = f"Worker {number}: {brief if nested else 'look into the shop.'}"
            client.messages.create(**HELLO | {"messages": foreign_agent.opening(prompt)})
    assert diagnose(TRACE)[-1].rule == rule
