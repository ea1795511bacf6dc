"""An API is one class and one line: a made-up one is recorded, guarded, replayed and read."""

import json
import sys
from pathlib import Path

import pytest
from loopback import Loopback

import agentloop
from agentloop.apis import registry
from agentloop.apis.base import Api, Response
from agentloop.apis.providers import Provider, Variable
from agentloop.capture.hooks import Send
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job, record_program
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.settings import Settings
from agentloop.replay.comparison import Comparison
from agentloop.replay.recorded import LoadedLog
from agentloop.replay.replay_program import replay_program
from agentloop.trace.blocks import (
    answered_id,
    as_sent,
    call_block,
    is_call,
    is_result,
    make_message,
    result_block,
    text_block,
)
from agentloop.trace.jsontext import dumps


class Parrot(Api):
    """Spelled as unlike ours as Gemini is: the model is in the path, and calls have no blocks."""

    name, path = "parrot", "/polly:squawk"
    provider = Provider(
        (Variable("PARROT_URL"),),
        ("parrot.test",),
        "polly",
        ("PARROT_KEY",),
        (),
        ("perch", ""),
        "x",
    )

    def asks_for_reply(self, path):
        return path.endswith(":squawk")

    def decode_request(self, target, body, memory):
        model = target.rpartition("/")[2].partition(":")[0]
        return {"model": model, "messages": [as_sent(self._message(each)) for each in body["said"]]}

    def encode_request(self, target, request):
        return f"/{request['model']}:squawk", {
            "said": [self._line(each["content"][0]) for each in request["messages"]]
        }

    def decode_reply(self, body):
        return self._message(body) if "peck" in body else None

    def encode_reply(self, reply, request):
        return self._line(reply.content[0])

    def decode_error(self, body):
        return ("", body["ouch"]) if body else None

    def encode_error(self, status, kind, message):
        return {"ouch": message}

    fold = unfold = None

    def _message(self, line):
        if "peck" in line:
            return make_message("assistant", [call_block(line["n"], line["peck"], {})])
        is_seed = "seed" in line
        return make_message(
            "user", [result_block(line["n"], line["seed"]) if is_seed else text_block(line["hi"])]
        )

    def _line(self, block):
        if is_call(block):
            return {"peck": block["name"], "n": block["id"]}
        return (
            {"seed": block["content"], "n": answered_id(block)}
            if is_result(block)
            else {"hi": block["text"]}
        )


AGENT = """
import json, os, urllib.request, urllib.error
said = [{"hi": "Find seeds."}]
for _ in range(9):
    body, headers = json.dumps({"said": said}).encode(), {"perch": "a-secret-perch"}
    request = urllib.request.Request(os.environ["PARROT_URL"] + "/polly:squawk", body, headers)
    try:
        reply = json.load(urllib.request.urlopen(request))
    except urllib.error.HTTPError as refusal:
        open("refusal", "w").write(json.load(refusal)["ouch"])
        break
    said += [reply, {"seed": "None at a-secret-perch", "n": reply["n"]}]
"""
COMMAND = [sys.executable, "-c", AGENT]


def peck(request):
    return Response(200, {}, dumps({"peck": "dig", "n": f"n{len(request['said'])}"}))


@pytest.fixture
def server(monkeypatch):
    parrot = Parrot()
    for apis in (registry.APIS, registry.RECORDED_APIS):
        apis.append(parrot)
    with Loopback(peck) as upstream:
        monkeypatch.setenv("PARROT_URL", upstream.url)
        yield upstream
    for apis in (registry.APIS, registry.RECORDED_APIS):
        apis.pop()


def record(hooks=(), **limits):
    recorder = Recorder(Path("t.jsonl"), "", Limits(**limits), Settings())
    return record_program(Job.plan(COMMAND, RoutingOptions()), recorder, hooks=hooks).status


def test_it_is_recorded_and_guarded_in_its_own_spelling(server):
    assert record(guard=True) == 1
    (verdict,) = agentloop.diagnose("t.jsonl")
    assert (verdict.outcome, verdict.model, verdict.turns) == ("stopped", "polly", 5)
    assert "stopped a runaway" in Path("refusal").read_text()
    assert "a-secret-perch" not in Path("t.jsonl").read_text()


def test_an_edit_is_sent_in_its_own_spelling(server):
    def reword(request):
        first = {"role": "user", "content": [text_block("Find nuts.")]}
        return Send({**request.body, "messages": [first, *request.body["messages"][1:]]})

    record([reword], max_steps=2)
    assert [request["said"][0] for request in server.requests] == [{"hi": "Find nuts."}] * 2


def test_it_is_replayed_with_nothing_sent(server):
    record()
    server.requests.clear()
    playback, status, *_ = replay_program(
        LoadedLog.load("t.jsonl", print).runs, COMMAND, Comparison(), RoutingOptions()
    )
    assert (status, playback.replies, playback.divergence, server.requests) == (0, 9, None, [])


def test_it_is_read_from_a_har_file(server):
    record()
    entries = [
        {
            "request": {
                "method": "POST",
                "url": "http://x/polly:squawk",
                "postData": {"text": json.dumps(sent)},
            },
            "response": {"status": 200, "content": {"text": peck(sent).body.decode()}},
        }
        for sent in server.requests
    ]
    Path("t.har").write_text(json.dumps({"log": {"entries": entries}}))
    (verdict,) = agentloop.diagnose("t.har")
    assert (verdict.runaway, verdict.calls) == (True, 9)
