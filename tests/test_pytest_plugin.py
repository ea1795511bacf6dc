"""The fixture, in a pytest run of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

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

def test_own_failure(agentloop_recorder):
    assert search(agentloop_recorder, "No.") == "Yes."

class TestLoop:
    def test_forced(self, agentloop_recorder):
        assert "4" in agentloop_recorder.run("2 plus 2", model="scripted").text
        agentloop_recorder.run("2 plus 2", model="scripted", tool_choice="always")
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_runaway_fails_its_test_with_the_diagnosis(pytester, monkeypatch, options):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    pytester.makepyfile(test_agent=SUITE)
    result = pytester.runpytest_subprocess(*options)

    result.assert_outcomes(passed=2, failed=4)
    for test, expected in [
        ("test_raises", "The agent ran away: repeated_calls / empty-result"),
        ("test_swallows", "*traces/test_agent.test_swallows.jsonl*"),
        ("test_own_failure", "*assert 'No.' == 'Yes.'"),
        ("TestLoop.test_forced", "The agent ran away: missing_stop_signal / forced-tool-choice"),
    ]:
        result.stdout.fnmatch_lines([f"_* {test} _*", expected])
    verdicts = {Path(each.source).stem: each for each in diagnose(pytester.path / "traces")}
    assert len(verdicts) == 7
    forced = verdicts["test_agent.TestLoop.test_forced.2"]
    assert (forced.name, forced.outcome) == ("test_agent.py::TestLoop::test_forced", "stopped")
    assert verdicts["test_agent.test_raises"].name == "test_agent.py::test_raises"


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
