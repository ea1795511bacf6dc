"""One hook has the same effect in our loop, behind the proxy and in the wrapper."""

from contextlib import suppress
from pathlib import Path

import anthropic
import foreign_agent
import pytest
from loopback import KEY, Loopback, overloaded
from warm import PYTHON

import agentloop
from agentloop.agent.clients import connect
from agentloop.agent.config import Agent
from agentloop.agent.messages import LoopRun
from agentloop.agent.run import carry_out, first_message
from agentloop.agent.scripted.server import say
from agentloop.capture.hooks import Send, Serve, Stop
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job, record_program
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder
from agentloop.capture.sdk.recording import ClientRecording
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import text_block
from agentloop.trace.events import End, RunStart

TRACE = Path("trace.jsonl")
TESTS = Path(__file__).parents[1]


def in_the_loop(api, hook):
    recorder = Recorder(TRACE, "", Limits(), Settings())
    recorder.record(RunStart())
    run = LoopRun(recorder, [hook])
    run.append(first_message("Hello"))
    carry_out(connect("m", api.url), Agent(), run)


def behind_the_proxy(api, hook):
    code = f"import sys; sys.path.append({str(TESTS)!r}); from foreign_agent import *; run('plain')"
    recorder = Recorder(TRACE, "", Limits(), Settings())
    record_program(
        Job.plan([*PYTHON, "-c", code], RoutingOptions(base_url=api.url)),
        recorder,
        hooks=[hook],
    )


def in_the_wrapper(style):
    def run(api, hook):
        wrapped = []

        def wrap(client):
            wrapped.append(ClientRecording(TRACE, None, Limits(), hooks=[hook]))
            return wrapped[0].wrap(client)

        with suppress(anthropic.BadRequestError):
            foreign_agent.run(style, wrap, base_url=api.url, api_key=KEY)
        wrapped[0].close()

    return pytest.param(run, id=f"wrapper-{style}")


everywhere = pytest.mark.parametrize(
    "run", [in_the_loop, behind_the_proxy, *map(in_the_wrapper, foreign_agent.STYLES)]
)


@pytest.fixture
def api(monkeypatch, warm):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with Loopback("From the model.") as server:
        yield server


@everywhere
def test_an_edit_is_sent_and_recorded(run, api):
    messages = [{"role": "user", "content": [text_block("Edited.")]}]
    run(api, lambda request: Send({**request.body, "system": "Be brief.", "messages": messages}))
    for request in (api.requests[0], agentloop.load(TRACE)[0].request(0)):
        assert (request["system"], request["messages"]) == ("Be brief.", messages)


@everywhere
def test_served_answers_reach_the_agent_and_the_trace_but_not_the_model(run, api):
    reply = say("From a hook.")
    reply.reply = {"id": "msg_1", "model": "m"}
    answers = iter([overloaded(), reply])
    run(api, lambda _: Serve(next(answers)))
    (recorded,) = agentloop.load(TRACE)
    assert (api.requests, recorded.outcome) == ([], "finished")
    assert recorded.messages[-1].content == reply.content


@everywhere
def test_a_stop_ends_the_run_before_anything_is_sent(run, api):
    def stop(request):
        request.record()
        return Stop(End(outcome="capped", detail="Enough."))

    run(api, stop)
    assert (api.requests, agentloop.load(TRACE)[0].outcome) == ([], "capped")
