"""The fixture, in a pytest run of its own."""

import os
import subprocess
import sys
from pathlib import Path

import anthropic
import foreign_agent
import pytest
from loopback import KEY, Loopback, calls

import agentloop
from agentloop.api import diagnose

pytest_plugins = ["pytester"]

SUITE = """
import anthropic, foreign_agent, pytest
from loopback import KEY, Loopback, calls

def search(recorder, *steps):
    with Loopback(*steps) as api:
        client = recorder.record(anthropic.Anthropic(base_url=api.url, api_key=KEY))
        return foreign_agent.plain(client)

@pytest.mark.parametrize("answer", ["a/b", "a b"])
def test_sound(agentloop_recorder, answer, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert search(agentloop_recorder, answer) == answer

def test_raises(agentloop_recorder):
    search(agentloop_recorder, calls(("search", {"query": "refunds"})))

def test_swallows(agentloop_recorder):
    with pytest.raises(anthropic.APIError):
        search(agentloop_recorder, calls(("search", {"query": "refunds"})))

def test_killed_worker(agentloop_recorder):
    with pytest.raises(anthropic.APIError):
        search(agentloop_recorder, calls(("search", {"query": "refunds"})))
    with open("traces/test_agent.test_killed_worker.pid7.jsonl", "w") as file:
        file.write('{"type":"trace",')

def test_fetches(request):
    recorder = request.getfixturevalue("agentloop_recorder")
    with pytest.raises(anthropic.APIError):
        search(recorder, calls(("search", {"query": "refunds"})))

def test_own_failure(agentloop_recorder):
    assert search(agentloop_recorder, "No.") == "Yes."

def test_steered(agentloop_recorder):
    stuck, told = calls(("search", {"query": "refunds"})), []
    with Loopback(lambda request: "None." if told else stuck(request)) as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=KEY)
        client = agentloop_recorder.record(client, guard="steer", on_runaway=told.append)
        assert foreign_agent.plain(client) == "None."

class TestLoop:
    def test_forced(self, agentloop_recorder):
        assert "4" in agentloop_recorder.run("2 plus 2", model="scripted").text
        agentloop_recorder.run("2 plus 2", model="scripted", tool_choice="always")
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_runaway_fails_its_test_with_the_diagnosis(pytester, monkeypatch, options):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    pytester.makepyfile(test_agent=SUITE)
    result = pytester.runpytest_subprocess(*options)

    result.assert_outcomes(passed=3, failed=6)
    for test, expected in [
        ("test_raises", "The agent ran away. Repeated identical calls: an empty result*"),
        ("test_swallows", "*traces/test_agent.test_swallows.jsonl*"),
        ("test_fetches", "The agent ran away. Repeated identical calls: an empty result*"),
        ("test_killed_worker", "The agent ran away. Repeated identical calls: an empty result*"),
        ("test_killed_worker", "agentloop: *.pid7.jsonl: the log was cut short*"),
        ("test_own_failure", "*assert 'No.' == 'Yes.'"),
        ("TestLoop.test_forced", "The agent ran away. Missing stop signal: every reply is*"),
    ]:
        result.stdout.fnmatch_lines([f"_* {test} _*", expected])
    (pytester.path / "traces/test_agent.test_killed_worker.pid7.jsonl").unlink()
    verdicts = {Path(each.source).stem: each for each in diagnose(pytester.path / "traces")}
    assert len(verdicts) == 10
    forced = verdicts["test_agent.TestLoop.test_forced.2"]
    assert (forced.name, forced.outcome) == ("test_agent.py::TestLoop::test_forced", "stopped")
    assert verdicts["test_agent.test_raises"].name == "test_agent.py::test_raises"


REPLAYS = """
import anthropic, contextlib, foreign_agent, pytest

@pytest.fixture
def replay(agentloop_recorder):
    def replay(path="t.jsonl", **options):
        return agentloop_recorder.replay(anthropic.Anthropic(api_key="dummy"), path, **options)
    return replay

@pytest.fixture
def changed(monkeypatch):
    monkeypatch.setattr(foreign_agent, "search", lambda query: "Nothing.")

@pytest.mark.parametrize("path", ["t.jsonl", "suite/t.jsonl"])
def test_same(replay, path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert foreign_agent.plain(replay(path)) == "Done."

def test_masked(replay, changed):
    assert foreign_agent.plain(replay(mask="Nothing|All about it")) == "Done."

def test_differs(replay, changed):
    foreign_agent.plain(replay())

def test_swallows(replay, changed):
    with contextlib.suppress(Exception):
        foreign_agent.plain(replay())

def test_retries(replay, changed):
    client = replay()
    while True:
        with contextlib.suppress(Exception):
            foreign_agent.plain(client)

def test_asks_nothing(replay):
    replay()

def test_own_failure(replay):
    assert replay() is None, "Its own."

def test_skipped(replay):
    replay()
    pytest.skip()

@pytest.fixture
def skipping(replay):
    replay()
    pytest.skip()

def test_skipped_by_a_fixture(skipping): ...

def test_missing(replay):
    replay("none.jsonl")
"""


def test_a_replay_fails_its_test_with_the_divergence(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    pytester.makepyfile(**{"suite/test_agent": REPLAYS})
    with Loopback(calls(("search", {"query": "it"})), "Done.") as api:
        client = anthropic.Anthropic(base_url=api.url, api_key=KEY)
        with agentloop.record(client, path="suite/t.jsonl") as recorded:
            foreign_agent.plain(recorded)
    result = pytester.runpytest_subprocess()

    result.assert_outcomes(passed=3, failed=6, skipped=2)
    divergence = [
        "✗ Diverged at turn 1: the request differs.",
        "  messages?2?.content?0?.content",
        '    recorded  "All about it."',
        '    replayed  "Nothing."',
        "Trace: *t.jsonl",
    ]
    for test, expected in [
        *((test, divergence) for test in ("differs", "swallows", "retries")),
        ("asks_nothing", ["✗ Diverged at turn 0: the test ended, with 2 recorded requests not*"]),
    ]:
        result.stdout.fnmatch_lines([f"_* test_{test} _*", *expected], consecutive=True)
    result.stdout.fnmatch_lines(["E * AssertionError: Its own.", "E *AgentloopError: *none.jsonl*"])
    assert not Path("traces").exists()


def test_the_plugin_loads_nothing_until_it_is_used():
    code = """
import sys, pytest
before = set(sys.modules)
import agentloop.pytest_plugin
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if name not in sys.stdlib_module_names} == {
        "agentloop",
        "agentloop.pytest_plugin",
    }


def test_generation_that_the_guard_cannot_read_fails_the_test(pytester):
    pytester.makepyfile("""
from google import genai
from providers import Provider

def test_interacts(agentloop_recorder, caplog):
    with Provider() as api:
        client = genai.Client(api_key="dummy", http_options={"base_url": api.url})
        agentloop_recorder.record(client).interactions.create(model="m", input="Hi.")
    assert "cannot read POST" in caplog.text
""")
    pytester.makeini(f"[pytest]\npythonpath = {Path(__file__).parent}")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    assert "did not see 1 request to a model" in result.stdout.str()
    assert "AssertionError" not in result.stdout.str()
