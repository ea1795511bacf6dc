import json

import pytest
from exported import exported, log_of, started_by, stuck
from foreign_logs import LOGS, Read
from runs import Run

from agentloop.errors import AgentloopError
from agentloop.trace.blocks import result_block
from agentloop.trace.events import Parent, RunStart

ASKED, CALLED = LOGS["atif"]["steps"]


def trajectory(*runs):
    return json.loads(exported(log_of(*runs), "atif"))


def test_a_turn_is_a_step_with_its_calls_results_and_tokens():
    usage = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 30}
    written = trajectory(Run(warm_up=False, system="Be brief.").search("A page.", usage=usage))
    system, user, agent = written["steps"]
    assert [(step["step_id"], step["source"]) for step in (system, user, agent)] == [
        *[(1, "system"), (2, "user"), (3, "agent")]
    ]
    assert agent["tool_calls"] == [
        {"tool_call_id": "c", "function_name": "search", "arguments": {"query": "refunds"}}
    ]
    assert agent["observation"] == {"results": [{"source_call_id": "c", "content": "A page."}]}
    assert agent["metrics"] == {"prompt_tokens": 35, "completion_tokens": 2, "cached_tokens": 30}
    assert written["agent"]["tool_definitions"][0]["function"]["name"] == "search"


def test_what_the_log_does_not_hold_is_left_out():
    written = trajectory(Run(warm_up=False).say("Hello", usage=None))
    assert written["final_metrics"] == {"total_steps": 2}


def test_the_verdict_is_attached_and_its_onset_marked():
    written = trajectory(run := stuck())
    verdict = written["extra"]["agentloop"]["verdict"]
    marks = [step["extra"]["agentloop"] for step in written["steps"]]
    assert (verdict["rule"], verdict["runaway"]) == (run.verdict().rule, True)
    assert [mark["message"] for mark in marks if "onset" in mark] == [run.verdict().onset.message]
    assert run.verdict().summary in written["notes"]


def test_a_result_for_no_call_of_its_step_names_none():
    run = Run(warm_up=False).use("bash", {}).results(result_block("other", "Lost."))
    assert trajectory(run)["steps"][1]["observation"]["results"] == [
        {"content": "Lost.", "extra": {"tool_call_id": "other"}}
    ]


def test_a_sub_agent_is_embedded_and_the_result_of_its_call_refers_to_it():
    written = trajectory(Run(), started_by(0, 1, stuck()))
    (inner,) = written["subagent_trajectories"]
    (result,) = written["steps"][2]["observation"]["results"]
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": inner["trajectory_id"]}]
    assert inner["trajectory_id"] != written["trajectory_id"]


def test_separate_runs_take_a_line_each_with_a_warning(capsys):
    assert len(exported(log_of(Run(), Run()), "atif").splitlines()) == 2
    assert "2 trajectories" in capsys.readouterr().err


def test_a_step_added_to_an_export_is_read_and_reported():
    written = trajectory(Run())
    written["steps"].append(CALLED)
    log = Read(written)
    assert log.producers.count("model") == 3
    assert "changed after it was exported" in log.problems[0].text


def test_an_export_of_a_later_version_is_refused():
    written = trajectory(Run())
    written["extra"]["agentloop"]["version"] = 2
    with pytest.raises(AgentloopError, match="Upgrade"):
        Read(written)


@pytest.mark.parametrize("field", [{"is_copied_context": True}, {"llm_call_count": 0}])
def test_a_step_that_no_model_made_here_is_no_turn(field):
    log = Read({**LOGS["atif"], "steps": [ASKED, CALLED | field, CALLED | {"llm_call_count": 1}]})
    assert log.producers == ["user", "loop", "tool", "model", "tool"]


def test_embedded_trajectories_name_the_run_and_the_turn_that_started_them():
    result = {"source_call_id": "c1", "subagent_trajectory_ref": [{"trajectory_id": "a"}]}
    steps = [ASKED, CALLED, CALLED | {"observation": {"results": [result]}}]
    inner = {**LOGS["atif"], "trajectory_id": "a", "subagent_trajectories": [LOGS["atif"]]}
    outer = {**LOGS["atif"], "steps": steps, "subagent_trajectories": [inner]}
    assert [start.parent for start in Read([LOGS["atif"], outer]).all(RunStart)] == [
        *[None, None, Parent(run=1, turn=1), Parent(run=2)]
    ]


@pytest.mark.parametrize("source", ["user", "system", "critic"])
def test_calls_in_a_step_that_is_not_the_agents_leave_no_clean_verdict(source):
    (problem,) = Read({**LOGS["atif"], "steps": [ASKED, CALLED | {"source": source}]}).problems
    assert (problem.unread, f"{source!r} has tool calls" in problem.text) == (True, True)
