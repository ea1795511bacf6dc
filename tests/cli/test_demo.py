from pathlib import Path
from typing import get_args

from agentloop.agent.samples import DEMO_RUNS
from agentloop.api import diagnose
from agentloop.diagnosis.verdict import Cause

EXAMPLES = Path(__file__).parents[2] / "traces/examples"


def gist(verdict):
    return verdict.outcome, verdict.turns, verdict.calls, verdict.rule, verdict.onset


def test_the_demo_shows_a_healthy_run_and_a_runaway_of_each_cause(cli):
    done = cli("demo")
    verdicts = list(diagnose("traces"))
    assert done.returncode == 0
    assert {verdict.cause for verdict in verdicts} == {None, *get_args(Cause)}
    assert [(v.turns, v.calls) for v in verdicts if not v.runaway] == [(4, 4)]
    assert "✓ note helps: 0 of 12 stuck" in done.stdout
    assert "The model scripted says that the agent was stuck" in done.stdout
    assert "review-result" in done.stdout
    assert all(verdict.source in done.stdout for verdict in verdicts)


def test_the_committed_examples_are_what_the_demo_records():
    for run in DEMO_RUNS:
        (committed,) = diagnose(EXAMPLES / f"{run.name}.jsonl")
        assert gist(committed) == gist(run.record())
        assert (committed.rule or "healthy") == run.name
