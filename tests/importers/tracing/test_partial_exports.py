"""Exports that hold a part of each trace, or hold it in a less usual form."""

import pytest
from spans import QUERY, STUCK, TURNS, calls, history, read, says, stuck, user

from agentloop.errors import AgentloopError


def generation(turn, **fields):
    start = f"2026-01-01T00:00:{turn:02}Z"
    return {"id": f"g{turn}", "traceId": "t", "type": "GENERATION", "startTime": start} | fields


def listed_trace(output):
    return {"id": "whole", "input": [user()], "output": output, "observations": ["a", "b"]}


def test_a_list_of_traces_without_their_observations_gets_no_verdict():
    with pytest.raises(AgentloopError, match="export each trace with all of its child spans"):
        read([{"data": [listed_trace([says("None found.")])]}])


def test_a_request_in_another_trace_does_not_hide_an_agents_own_account():
    title = generation(0, input=[user("Give a title.")], output=says("Refunds"))
    log = read([listed_trace({"messages": history(TURNS)}), title])
    assert sorted(log.summary) == [(0, []), *STUCK]


def test_observations_are_joined_from_the_events_that_sent_them():
    events = []
    for turn in range(TURNS):
        begun = generation(turn, input=history(turn))
        del begun["type"]
        ended = {"id": begun["id"], "traceId": "t", "output": calls(f"c{turn}")}
        events += [{"type": "generation-create", "body": begun}]
        events += [{"type": "generation-update", "body": ended}]
    assert read([{"batch": events}]).summary == STUCK


def test_a_reply_with_calls_in_an_unknown_field_is_no_answer():
    said = {"role": "assistant", "content": "Looking.", "do": [{"tool": "find", "args": QUERY}]}
    with pytest.raises(AgentloopError, match="log each reply with its calls"):
        read([generation(turn, input=[user()], output=said) for turn in range(TURNS)])


def test_spans_as_go_prints_them():
    spans = [
        {
            "Name": span["name"],
            "SpanContext": {"TraceID": span["trace_id"], "SpanID": span["span_id"]},
            "Parent": {"SpanID": span["parent_span_id"] or "0" * 16},
            "StartTime": f"2026-01-01T00:00:{second:02}Z",
            "Attributes": [
                {"Key": key, "Value": {"Type": "STRING", "Value": value}}
                for key, value in span["attributes"].items()
            ],
        }
        for second, span in enumerate(stuck().spans)
    ]
    assert read(spans[::-1]).summary == STUCK
