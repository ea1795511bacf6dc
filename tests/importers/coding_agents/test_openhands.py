import json

import pytest
from foreign_logs import Read

import agentloop
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import calls_in, prose_in, results_in
from agentloop.trace.events import End, Failure, Parent, RunStart, Setup


def action(kind, source="agent", **args):
    return {"source": source, "action": kind, "args": args}


def observation(kind, content="", source="agent", **extras):
    return {"source": source, "observation": kind, "content": content, "extras": extras}


def step(*commands, output="a.txt", code=0, kind="run"):
    """As with a model that has no tool calls of its own, every reply has the same ids."""
    calls = [
        {"id": f"c{n}", "function": {"name": "shell", "arguments": json.dumps({"command": one})}}
        for n, one in enumerate(commands)
    ]
    response = {
        "id": "r",
        "choices": [{"finish_reason": "tool_calls", "message": {"tool_calls": calls}}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 2},
    }
    events = []
    for call in calls:
        about = {"function_name": "shell", "tool_call_id": call["id"], "model_response": response}
        seen = observation(kind, output, metadata={"exit_code": code})
        events += [one | {"tool_call_metadata": about} for one in (action(kind), seen)]
    return events


def state(name, **more):
    return observation("agent_state_changed", source="environment", agent_state=name, **more)


ASK = action("message", "user", content="Fix it")


def results(log):
    return [result for message in log.messages for result in results_in(message.content)]


def replies(log):
    return [message for message in log.messages if message.producer == "model"]


def test_the_actions_of_one_reply_are_one_turn():
    tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]
    opening = [action("system", content="Be brief", tools=tools), ASK, action("recall", "user")]
    log = Read([*opening, *step("ls", "pwd"), *step("ls", code=2)])
    assert (log.format, log.problems) == ("openhands", [])
    assert log.all(Setup)[0].changed["tools"][0]["input_schema"] == {"type": "object"}
    assert [[call.arguments["command"] for call in calls_in(one)] for one in replies(log)] == [
        ["ls", "pwd"],
        ["ls"],
    ]
    assert [(one.stop_reason, one.usage["input_tokens"]) for one in replies(log)] == [
        ("tool_use", 9)
    ] * 2
    assert [result.is_error for result in results(log)] == [False, False, True]


@pytest.mark.parametrize(
    ("error", "outcome", "failures"),
    [
        ("RuntimeError: Agent reached maximum iteration. Current iteration: 9", "capped", 0),
        ("RuntimeError: Agent reached maximum budget for conversation.", "capped", 0),
        ("AgentStuckInLoopError: Agent got stuck in a loop", "interrupted", 0),
        ("STATUS$ERROR_LLM_SERVICE_UNAVAILABLE", "failed", 1),
        ("AgentRuntimeDisconnectedError: gone", "failed", 0),
    ],
)
def test_an_error_is_the_ending_wherever_it_is_logged(error, outcome, failures):
    events = [ASK, *step("ls")]
    stated = [*events, state("error", reason=error), state("stopped")]
    for logged in (stated, *({"history": one, "error": error} for one in (events, stated))):
        log = Read(logged)
        assert [(end.outcome, end.detail) for end in log.all(End)] == [(outcome, error)]
        assert len(log.all(Failure)) == failures


def test_an_evaluation_has_a_run_a_record():
    loop = [event for _ in range(8) for event in step("ls")]
    lines = [
        {"instance_id": "a", "history": None, "error": "The image could not be built"},
        {"instance_id": "b", "history": [ASK, *loop]},
        {
            "instance_id": "c",
            "history": [ASK, action("finish")],
            "metrics": {"accumulated_cost": 2},
        },
    ]
    log = Read("\n".join(map(json.dumps, lines)).encode())
    assert [start.name for start in log.all(RunStart)] == ["b", "c"]
    assert [problem.line for problem in log.problems] == [1]
    assert [(end.outcome, end.usd) for end in log.all(End)] == [("finished", 2)]
    Read(lines[1:])
    assert [verdict.runaway for verdict in agentloop.diagnose("log")] == [True, False]


def test_the_first_releases_have_pairs_and_no_tool_calls():
    pairs = [
        [ASK, observation("null")],
        [action("run", command="ls", thought="Let me look"), observation("run", "a", exit_code=1)],
        [action("null"), observation("error", "Invalid action")],
    ]
    log = Read({"history": pairs})
    (call,), (result,) = calls_in(log.messages[1]), results(log)
    assert (call.name, call.arguments, result.id) == ("run", {"command": "ls"}, call.id)
    assert log.producers == ["user", "model", "tool", "model", "loop"]


def test_calls_that_are_rejected_again_and_again_are_a_runaway():
    complaint = 'Missing required argument "command" in tool call shell'
    Read([ASK, *step("ls"), *[observation("error", complaint)] * 8])
    assert agentloop.diagnose("log")[0].runaway


def test_a_command_that_the_user_ran_is_no_call():
    log = Read([ASK, action("run", "user", command="ls"), observation("run", "a", "user")])
    assert log.producers == ["user"]


def test_a_conversation_can_go_on_after_finishing():
    log = Read([ASK, action("finish"), ASK, *step("ls"), state("stopped")])
    assert [end.outcome for end in log.all(End)] == ["interrupted"]
    assert agentloop.diagnose("log")[0].findings == ()


def test_a_delegate_is_a_run_that_names_its_parent():
    starts, returns = step("browse", kind="delegate")
    inner = [ASK, action("browse", url="u"), observation("browse", "A page"), action("finish")]
    record = {"history": [ASK, *step("ls"), starts, *inner, returns]}
    log = Read([record, record])
    assert [(start.parent, start.depth) for start in log.all(RunStart)] == [
        (None, 0),
        (Parent(run=0, turn=1), 1),
        (None, 0),
        (Parent(run=2, turn=1), 1),
    ]
    assert [verdict.calls for verdict in agentloop.diagnose("log")] == [2, 2, 2, 2]


def test_condensing_without_end_is_a_runaway():
    again = [action("condensation_request"), action("condensation", summary="So far")]
    log = Read([ASK, *step("ls"), *again * 8])
    assert prose_in(log.messages[-1].content) == "So far"
    assert agentloop.diagnose("log")[0].runaway


def test_one_event_is_not_passed_as_a_run():
    with pytest.raises(AgentloopError, match="Give the folder"):
        Read(step("ls")[0])


def test_an_action_from_an_unknown_source_is_refused():
    Read([ASK, action("run", "assistant", command="ls")])
    with pytest.raises(AgentloopError, match="'assistant', at `source`"):
        agentloop.diagnose("log")
