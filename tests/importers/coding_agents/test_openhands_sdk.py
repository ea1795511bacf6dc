import json

import pytest
from foreign_logs import Read

import agentloop
from agentloop.errors import AgentloopError
from agentloop.trace.blocks import calls_in, results_in
from agentloop.trace.events import End, Setup


def event(kind, source="agent", **fields):
    return {"kind": kind, "source": source, **fields}


def call(call_id, reply_id, arguments='{"command": "ls"}'):
    sent = {"id": call_id, "name": "terminal", "arguments": arguments}
    names = {"tool_name": "terminal", "tool_call_id": call_id, "llm_response_id": reply_id}
    return event("ActionEvent", tool_call=sent, **names)


def result(call_id, **fields):
    seen = {"content": [{"type": "text", "text": "a.txt"}], **fields}
    return event("ObservationEvent", "environment", tool_call_id=call_id, observation=seen)


ASK = event("MessageEvent", "user", llm_message={"role": "user", "content": [{"text": "Fix it"}]})


def results(log):
    return [result for message in log.messages for result in results_in(message.content)]


def test_the_calls_of_a_reply_are_one_turn_even_if_one_is_refused():
    tools = [
        {"title": "terminal"},
        {"mcp_tool": {"name": "get", "inputSchema": {"type": "object"}}},
    ]
    log = Read(
        [
            event("SystemPromptEvent", system_prompt={"text": "Be brief"}, tools=tools),
            ASK,
            call("a", "r1", '{"comm'),
            event("AgentErrorEvent", tool_call_id="a", error="Not JSON"),
            call("b", "r1"),
            call("c", "r1"),
            result("b", exit_code=-1),
            event("UserRejectObservation", "environment", tool_call_id="c", rejection_reason="No"),
        ]
    )
    assert (log.format, log.producers) == ("openhands-sdk", ["user", "model", *["tool"] * 3])
    assert [tool["name"] for tool in log.all(Setup)[0].changed["tools"]] == ["terminal", "get"]
    assert [one.raw for one in calls_in(log.messages[1])] == ['{"comm', None, None]
    assert [(one.text, one.is_error) for one in results(log)] == [
        ("Not JSON", True),
        ("a.txt", False),
        ("No", True),
    ]


def test_a_loop_shows_under_one_reply_id_and_changing_summaries():
    words = "look check verify confirm inspect review recheck examine".split()
    calls = [call("c", "r", json.dumps({"command": "ls", "summary": word})) for word in words]
    limit = event("ConversationErrorEvent", "environment", code="MaxIterationsReached", detail="8")
    Read([ASK, *(each for one in calls for each in (one, result("c"))), limit])
    (verdict,) = agentloop.diagnose("log")
    assert (verdict.cause, verdict.turns, verdict.outcome) == ("repeated_calls", 8, "capped")


def test_a_record_has_the_usage_of_each_reply():
    counts = {"prompt_tokens": 10, "completion_tokens": 1, "cache_read_tokens": 4}
    used = [{**counts, "cache_write_tokens": 5, "response_id": "r"}]
    history = [ASK, call("c", "r"), result("c", kind="FinishObservation")]
    log = Read({"history": history, "metrics": {"token_usages": used, "accumulated_cost": 0.5}})
    assert log.messages[1].usage == {
        "input_tokens": 1,
        "output_tokens": 1,
        "cache_read_input_tokens": 4,
        "cache_creation_input_tokens": 5,
    }
    assert [(end.outcome, end.usd) for end in log.all(End)] == [("finished", 0.5)]


def test_a_call_over_acp_counts_once():
    about = {"tool_call_id": "c", "tool_kind": "execute", "title": "ls"}
    log = Read(
        [
            ASK,
            event("ACPToolCallEvent", status="in_progress", **about),
            event(
                "ACPToolCallEvent", status="failed", raw_input={"a": 1}, raw_output="No", **about
            ),
        ]
    )
    assert [one.arguments for one in calls_in(log.messages[1])] == [{"a": 1}]
    assert [(one.text, one.is_error) for one in results(log)] == [("No", True)]


def test_an_unknown_event_with_a_call_is_refused():
    Read([ASK, call("c", "r") | {"kind": "NextEvent"}])
    with pytest.raises(AgentloopError, match="unknown `kind` 'NextEvent'"):
        agentloop.diagnose("log")


def test_replies_of_which_only_the_complaint_is_kept_are_turns():
    text = "Missing required parameters for function 'terminal': {'command'}"
    Read([ASK, *[ASK | {"llm_message": {"role": "user", "content": [{"text": text}]}}] * 8])
    (verdict,) = agentloop.diagnose("log")
    assert (verdict.turns, verdict.runaway) == (8, True)
