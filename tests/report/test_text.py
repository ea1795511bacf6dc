import re

import pytest
from msgspec.structs import replace
from sample_logs import progress, runaway, sound, unreadable, write_trace

from agentloop.api import diagnose
from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Finding
from agentloop.present.terminal import Terminal
from agentloop.report.text import report, verdict_text


@pytest.fixture
def verdict():
    return diagnose(runaway("night run.jsonl", name="test_refunds"))[0]


def test_a_runaway_says_everything_in_order(verdict):
    lead_up = Finding("lead-up", "note", 2, 2, "The index timed out.", "")
    full = replace(
        verdict,
        run=2,
        findings=(*verdict.findings, lead_up),
        command="agentloop fork x --tool-choice auto",
        assumed="That `done` finishes.",
        silence='ignore = ["empty-result"]',
        unchecked=("hung-tool",),
    )
    text = " ".join(verdict_text(full).split())
    expected = [
        "Runaway: repeated_calls / empty-result",
        "night run.jsonl, run 2 (test_refunds)",
        "hit its cap after 14 turns",
        verdict.summary,
        "Onset message 5 (turn 2, call 2, line 9)",
        "12 times (messages 5, 7",
        "Lead-up The index timed out. (message 2)",
        "Wasted 11 turns, 1,100 tokens",
        verdict.fix,
        full.command,
        full.assumed,
        full.silence,
        "hung-tool",
        "agentloop inspect 'night run.jsonl' --run 2",
    ]
    assert re.search(".*".join(map(re.escape, expected)), text), text


def test_a_sound_run_takes_two_lines():
    first, second = verdict_text(diagnose(sound("a.jsonl"))[0]).split("\n")
    assert first == "✓ No runaway  a.jsonl"
    assert "finished after 3 turns and 2 calls" in second


def test_a_cap_while_progressing_is_a_warning():
    text = verdict_text(diagnose(write_trace("a.jsonl", progress(9), "capped"))[0])
    assert text.startswith("! No runaway, with a warning: cap-while-progressing")


def test_colour_changes_nothing_else(verdict):
    coloured = verdict_text(verdict, colour=True)
    assert re.sub(r"\x1b\[\d+m", "", coloured) == verdict_text(verdict) != coloured


def test_prose_wraps_and_commands_do_not(verdict):
    command = "agentloop fork " + "--flag value " * 9 + "end"
    lines = verdict_text(replace(verdict, command=command), width=64).split("\n")
    assert [line[13:] for line in lines if len(line) > 64] == [command]


@pytest.mark.parametrize("width", [40, 60, 100])
def test_no_line_is_a_workflow_command(verdict, width):
    text = verdict_text(replace(verdict, summary="::error::x " * 30), width=width)
    assert not re.search(r"^\s*::", text, re.MULTILINE)


def test_on_a_screen_a_row_loses_its_name_but_never_its_path(verdict):
    readings = [LogResult("", (verdict, verdict))]
    rows = [
        "".join(report(readings, terminal)).split("\n")[1].partition("  night ")[2]
        for terminal in (Terminal(width=40), *(Terminal(False, n, True) for n in (64, 40)))
    ]
    assert rows == ["run.jsonl (test_refunds)", "run.jsonl (test_…", "run.jsonl…"]


def test_many_runs_give_a_table_with_runaways_first_and_totals(cli):
    sound("job/a.jsonl")
    runaway("job/b.jsonl", repeats=8)
    runaway("job/c.jsonl", repeats=20, model="model-b")
    unreadable("job/d.jsonl")
    lines = [" ".join(line.split()) for line in cli("diagnose", "job").stdout.splitlines()]
    assert lines[1:5] == [
        "✗ empty-result capped 22 19 job/c.jsonl",
        "✗ empty-result capped 10 7 job/b.jsonl",
        "✓ finished 3 job/a.jsonl",
        "? unreadable job/d.jsonl",
    ]
    assert {"repeated_calls 2 26 $0.26", "model-a 2 1 7 $0.0700", "model-b 1 1 19 $0.19"} < {*lines}
    assert lines[-1] == "2 runaways in 3 runs; 1 read error."
