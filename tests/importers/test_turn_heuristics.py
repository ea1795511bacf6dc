"""Logs in forms that no importer takes, which must not be skipped as stray files."""

import csv
import io
import json

import pytest
from foreign_logs import ASK, calling
from spans import STUCK, TURNS, Trace, read, stuck

from agentloop.importers.load import NotATrace, NotUnderstoodError

CALL = {"id": "c", "name": "find", "arguments": "{}"}


@pytest.mark.parametrize(
    "entry",
    [
        {"source": "scout", "kind": "ToolCallRequestEvent", "content": [CALL]},
        {"items": [{"content_type": "function_call", **CALL}]},
        {"Items": [{"$type": "FunctionCallContent", "FunctionName": "find"}]},
        {"parts": json.dumps([{"type": "tool-find", "toolCallId": "c", "input": {"q": "x"}}])},
    ],
)
def test_calls_are_known_by_their_class_or_their_id(entry):
    with pytest.raises(NotUnderstoodError):
        read([{"saved": [entry] * 3}])


def test_a_state_saved_with_str_is_told_how_to_save_it():
    printed = "content='' additional_kwargs={} tool_calls=[{'name': 'find'}]"
    with pytest.raises(NotUnderstoodError, match="model_dump"):
        read([{"messages": [printed] * 3}])


def test_a_table_with_messages_in_its_cells_is_named():
    table = io.StringIO()
    row = ["g", json.dumps([ASK]), json.dumps(calling("c"))]
    csv.writer(table).writerows([["id", "input", "output"], row, row])
    with pytest.raises(NotUnderstoodError, match="or a table"):
        read(table.getvalue().encode())
    with pytest.raises(NotATrace):
        read(b"id,input,output\n1,2,3\n")


@pytest.mark.parametrize("opening", ["", "Starting.\n"])
def test_indented_spans_are_read_among_a_programs_other_output(opening):
    printed = "".join(f"{json.dumps(span, indent=4)}\nWorking.\n" for span in stuck().spans)
    log = read((opening + printed).encode())
    assert (log.summary, [each for each in log.problems if each.unread]) == (STUCK, [])


def test_spans_among_other_output_are_read_though_their_turns_are_flattened():
    trace = Trace()
    for _ in range(TURNS):
        tool = {"openinference.span.kind": "TOOL", "tool.name": "find", "input.value": "x"}
        trace.add("find", tool | {"output.value": "[]"})
    printed = "".join(f"Working.\n{json.dumps(span, indent=4)}\n" for span in trace.spans)
    assert read(printed.encode()).summary == STUCK
