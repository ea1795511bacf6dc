"""Files that are parts of one log are read as one."""

import gzip
import json
from pathlib import Path

import pytest
from foreign_logs import ASK, answering, calling
from spans import TURNS, otlp, protobuf, stuck

import agentloop
from agentloop.importers.sources import find_sources

SAVED = {
    "JSON": lambda spans: json.dumps(otlp(spans)).encode(),
    "indented": lambda spans: json.dumps(otlp(spans), indent=2).encode(),
    "gzipped": lambda spans: gzip.compress(json.dumps(otlp(spans)).encode()),
    "protobuf": protobuf,
}


def spread(spans, save=SAVED["JSON"], name="a"):
    Path("spans").mkdir(exist_ok=True)
    size = len(spans) // 5 + 1
    for number in range(5):
        Path(f"spans/{name}{number}").write_bytes(save(spans[number * size :][:size]))


def summary(*paths):
    return [(each.source, each.calls, each.runaway) for each in agentloop.diagnose(*paths)]


@pytest.mark.parametrize("way", SAVED)
def test_the_spans_of_one_conversation_in_five_files_are_one_run(way):
    spread(stuck().spans, SAVED[way])
    assert summary("spans") == summary("spans/a0+4") == [("spans/a0+4", TURNS, True)]


def test_such_files_are_also_joined_when_each_is_named():
    spread(stuck().spans)
    named = sorted(map(str, Path("spans").iterdir()))
    assert [source.name for source in find_sources(named)] == ["spans/a0+4"]


def test_another_trace_and_a_copy_of_a_file_stay_apart():
    spread(stuck().spans)
    for name in "bc":
        Path("spans", name).write_bytes(SAVED["JSON"](stuck(name="cd" * 16).spans))
    assert [source for source, _, _ in summary("spans")] == ["spans/a0+4", "spans/b", "spans/c"]


def test_a_file_with_spans_of_two_traces_joins_the_files_of_both():
    one, other = stuck().spans, stuck(name="cd" * 16).spans
    Path("spans").mkdir()
    for name, spans in zip("abc", [one[:3], other[:3], one[3:] + other[3:]], strict=True):
        Path("spans", name).write_bytes(SAVED["JSON"](spans))
    assert summary("spans") == [("spans/a+2", TURNS, True)] * 2


def test_a_file_for_each_of_openhands_requests_is_one_run():
    Path("llm_completions").mkdir()
    sent = [ASK]
    for turn in range(8):
        reply = calling(f"c{turn}")
        logged = {"messages": sent, "response": {"choices": [{"message": reply}]}, "kwargs": {}}
        Path(f"llm_completions/m-{1_700_000_000 + turn}.5.json").write_text(json.dumps(logged))
        sent = [*sent, reply, answering(f"c{turn}")]
    assert summary("llm_completions") == [("llm_completions", 8, True)]


def test_clines_display_is_left_out_beside_its_history():
    Path("task").mkdir()
    Path("task/api_conversation_history.json").write_text(json.dumps([ASK, calling("c")]))
    Path("task/ui_messages.json").write_text(json.dumps([{"say": "api_req_started"}] * 3))
    assert summary("task") == [("task/api_conversation_history.json", 1, False)]
