"""The Responses API on a WebSocket, through OpenAI's real SDK."""

import json
from pathlib import Path

import pytest
from internet import Internet
from providers import Provider, calls
from recorded import lines_in
from warm import PYTHON

import agentloop

TESTS = Path(__file__).parents[1]
TRACE = Path("trace.jsonl")
STUCK = calls(("search", {"query": "refunds"}))
OPENING = f"""
import sys; sys.path.append({str(TESTS)!r}); sys.tracebacklimit = 0
import openai
from providers.agents import *
client = openai.OpenAI()
"""
AGENT = "try: print(responses_socket(client, TASK))\nexcept RuntimeError as error: sys.exit(error)"


@pytest.fixture
def run(cli):
    def run(step, *arguments, code=AGENT):
        with Provider(step, reasoning=True) as api, Internet.of(api) as internet:
            env = internet.env | {"OPENAI_API_KEY": "dummy-key"}
            done = cli(*arguments, "--", *PYTHON, "-c", OPENING + code, env=env)
        done.api = api
        return done

    return run


def until(turns):
    return lambda view: "Done." if view.turns >= turns or view.forbidden else STUCK


def test_its_frames_pass_as_they_are_and_it_replays(run):
    done = run(until(2), "record", "-o", TRACE)
    (verdict,) = agentloop.diagnose(TRACE)
    assert (done.returncode, verdict.outcome, verdict.calls) == (0, "finished", 2)
    assert verdict.usd > 0
    assert ["previous_response_id" in each.body for each in done.api.seen] == [False, True, True]

    replayed = run(500, "replay", TRACE)
    assert (replayed.returncode, replayed.stdout, replayed.api.seen) == (0, "Done.\n", [])


def test_the_guard_stops_it(run):
    done = run(STUCK, "record", "-o", TRACE, "--guard")
    assert (done.returncode, len(done.api.seen)) == (1, 5)
    assert "agentloop: The guard stopped a runaway" in done.stderr


def test_steering_sends_the_whole_history_with_one_note(run):
    done = run(until(99), "record", "-o", TRACE, "--guard-mode", "steer")
    note, _ = lines_in(TRACE, "intervention")
    last = done.api.seen[-1].body
    assert (done.stdout, done.api.rejected, last["tool_choice"]) == ("Done.\n", [], "none")
    assert json.dumps(last["input"]).count(json.dumps(note["text"])[1:-1]) == 1


def test_a_fork_sends_the_history_that_it_served(run):
    run(STUCK, "record", "-o", TRACE, "--guard")
    done = run(until(4), "fork", TRACE, "--turn", 3)
    assert (done.returncode, done.api.rejected) == (0, [])
    assert ["previous_response_id" in each.body for each in done.api.seen] == [False, True]


def test_an_error_is_recorded_with_its_status_and_replays(run):
    done = run(429, "record", "-o", TRACE)
    assert [line["status"] for line in lines_in(TRACE, "failure")] == [429]
    assert run(500, "replay", TRACE).stderr.splitlines()[0] == done.stderr.splitlines()[0]


def test_a_warm_up_is_no_turn_and_lanes_are_kept_apart(run):
    code = """
with client.responses.connect() as socket:
    def completed():
        return next(each for each in socket if each.type == "response.completed")
    socket.response.create(model="gpt-5-mini", input="Be brief.", generate=False)
    warm = completed().response.id
    for lane in "ab":
        socket.response.create(
            model="gpt-5-mini", input=lane, stream_id=lane, previous_response_id=warm)
    print([(each.stream_id, each.response.output_text) for each in (completed(), completed())])
"""
    done = run(lambda view: " ".join(view.said), "record", "-o", TRACE, code=code)
    assert done.stdout == "[('a', 'Be brief. a'), ('b', 'Be brief. b')]\n"
    assert [verdict.turns for verdict in agentloop.diagnose(TRACE)] == [1, 1]
    assert run(500, "replay", TRACE, code=code).stdout == done.stdout
