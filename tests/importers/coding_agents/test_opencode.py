import pytest
from foreign_logs import Read

import agentloop
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import calls_in, results_in
from agentloop.trace.events import End, Failure, Parent, RunStart

ASK = {"info": {"role": "user"}, "parts": [{"type": "text", "text": "Fix it"}]}
OVERLOADED = {"name": "APIError", "data": {"message": "Overloaded", "statusCode": 529}}


def tool(name="bash", **state):
    usual = {"status": "completed", "input": {"command": "ls"}, "output": "a.txt"}
    return {"type": "tool", "tool": name, "callID": "c", "state": usual | state}


def step(*parts, reason="tool-calls", **more):
    return [{"type": "step-start"}, *parts, {"type": "step-finish", "reason": reason, **more}]


def reply(parts, **info):
    return {"info": {"role": "assistant", **info}, "parts": parts}


def export(*messages, **info):
    return {"info": {"id": "s", **info}, "messages": [ASK, *messages]}


def printed(parts):
    kinds = (
        "tool_use" if one["type"] == "tool" else one["type"].replace("-", "_") for one in parts
    )
    return [{"type": k, "sessionID": "s", "part": one} for k, one in zip(kinds, parts, strict=True)]


def results(log):
    return [(r.text, r.is_error) for message in log.messages for r in results_in(message.content)]


def test_a_step_is_a_turn_however_it_was_saved():
    parts = step(tool()) * 8
    for logged, format in (
        (export(*[reply(step(tool()))] * 8), "opencode"),
        (export(reply(parts)), "opencode"),
        ([ASK, reply(parts)], "opencode"),
        (printed(parts), "opencode-stream"),
    ):
        Read(logged)
        (verdict,) = agentloop.diagnose("log")
        assert (verdict.format, verdict.turns, verdict.cause) == (format, 8, "repeated_calls")


def test_failed_refused_and_open_calls():
    parts = [
        tool(metadata={"exit": 1}),
        tool(status="error", error="Rejected"),
        tool("invalid", input={"tool": "bsh", "error": "Unknown"}, output="Unknown"),
        tool(status="running"),
    ]
    log = Read(export(reply(parts, error={"name": "MessageAbortedError"})))
    assert len(calls_in(log.messages[1])) == 4
    assert results(log) == [("a.txt", True), ("Rejected", True), ("Unknown", True)]
    assert [end.outcome for end in log.all(End)] == ["interrupted"]


@pytest.mark.parametrize(("total", "output"), [(20, 5), (17, 2), (None, 2)])
def test_reasoning_is_counted_once(total, output):
    tokens = {"input": 10, "output": 2, "reasoning": 3, "cache": {"read": 4, "write": 1}}
    parts = step({"type": "text", "text": "Done"}, reason="stop", tokens=tokens | {"total": total})
    log = Read(export(reply(parts, finish="stop", tokens=tokens | {"total": total})))
    assert (log.producers, log.messages[1].usage["output_tokens"]) == (["user", "model"], output)
    assert [end.outcome for end in log.all(End)] == ["finished"]


def test_a_request_that_failed_is_no_turn():
    retry = {"type": "retry", "error": OVERLOADED}
    log = Read(export(reply([retry], error=OVERLOADED)))
    assert (log.producers, [one.status for one in log.all(Failure)]) == (["user"], [529, 529])
    log = Read([{"type": "error", "sessionID": "s", "error": OVERLOADED}])
    assert [end.outcome for end in log.all(End)] == ["failed"]


def test_a_sub_agent_names_its_parent():
    task = reply(step(tool("task", metadata={"sessionId": "child"})))
    log = Read([export(id="child", parentID="s"), export(reply(step(tool())), task)])
    assert [(start.parent, start.depth) for start in log.all(RunStart)] == [
        (None, 0),
        (Parent(run=0, turn=1), 1),
    ]


def test_calls_in_another_shape_are_refused():
    printed = [{"type": "tool_use", "sessionID": "s", "data": {"tool": "bash"}}]
    for log in (printed, export(reply([{"type": "tool-invocation", "toolInvocation": {}}]))):
        Read(log)
        with pytest.raises(AgentloopError, match="not all of its turns were read"):
            agentloop.diagnose("log")


def test_exports_with_one_id_do_not_hide_each_other():
    Read([export(reply(step(tool()) * 8)), export(reply(step(tool())))])
    assert [verdict.runaway for verdict in agentloop.diagnose("log")] == [True, False]


def test_calls_of_a_tool_that_does_not_exist_are_a_runaway():
    refused = tool("invalid", input={"tool": "bsh", "error": "Unknown"}, output="Unknown")
    Read(export(reply(step(refused) * 8)))
    assert agentloop.diagnose("log")[0].runaway
