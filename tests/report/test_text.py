import re
from pathlib import Path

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
    assert first == "✓ Sound  a.jsonl"
    assert "finished after 3 turns and 2 calls" in second


def test_a_cap_while_progressing_is_a_warning():
    text = verdict_text(diagnose(write_trace("a.jsonl", progress(9), "capped"))[0])
    assert text.startswith("! Sound so far, with a warning: cap-while-progressing")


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
        re.search(r"✗  1 .*  night (.*)", "".join(report(readings, terminal)))[1]
        for terminal in (Terminal(width=40), *(Terminal(False, n, True) for n in (67, 40)))
    ]
    assert rows == ["run.jsonl (test_refunds)", "run.jsonl (test_…", "run.jsonl…"]


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_many_runs_lead_with_their_problems_and_end_with_totals(cli):
    sound("job/a.jsonl")
    runaway("job/b.jsonl", repeats=8)
    runaway("job/c.jsonl", repeats=20, model="model-b")
    runaway("job/d.jsonl", repeats=30, result="Error: no such index.")
    write_trace("job/e.jsonl", progress(2), "failed")
    unreadable("job/f.jsonl")
    Path("job/notes.txt").write_text("hello\n")
    lines = lines_of(cli("diagnose", "job").stdout)
    expected = [
        "2 problems behind 3 runaways in 5 runs",
        "✗ Problem 1: repeated_calls / empty-result",
        "Tool search",
        "Seen in 2 runs, which wasted 26 turns, 2,600 tokens, 52.0 s, $0.26",
        "Example job/c.jsonl",
        "Inspect agentloop inspect job/c.jsonl",
        "✗ Problem 2: repeated_calls / same-error",
        "Tool search",
        "✗ 1 empty-result capped 22 19 job/c.jsonl",
        "✗ 1 empty-result capped 10 7 job/b.jsonl",
        "✗ 2 same-error capped 32 29 job/d.jsonl",
        "! did not finish failed 2 job/e.jsonl",
        "✓ finished 3 job/a.jsonl",
        "repeated_calls 3 55 $0.55",
        "model-b 1 1 19 $0.19",
        "Skipped job/notes.txt. --list-skipped says what each is.",
        "3 runaways in 5 runs; 1 run with a warning; 1 read error; 1 other file skipped.",
    ]
    assert [line for line in lines if line in expected] == expected
    assert (lines[0], lines[-1]) == (expected[0], expected[-1])
    assert sum(line.startswith("Fix ") for line in lines) == 2
    assert any(line.startswith("Error job/f.jsonl: ") for line in lines)


def test_a_screen_gets_the_worst_in_its_width_and_a_log_gets_everything(verdict):
    long = {"model": "provider/" * 12, "tools": ("a_long_name_" * 9,), "name": None}
    verdicts = [replace(verdict, signature=str(n % 20), run=n, **long) for n in range(200)]
    screen, log = (
        "".join(report([LogResult("", tuple(verdicts))], Terminal(False, 80, is_screen)))
        for is_screen in (True, False)
    )
    assert [line for line in screen.splitlines() if len(line) > 80 and "Tool " not in line] == []
    assert (screen.count("✗ Problem"), log.count("✗ Problem")) == (3, 20)
    assert "And 185 more runs: 185 ran away." in screen
    assert len(re.findall(r"^✗ +\d+  empty-result", log, re.MULTILINE)) == 200


def test_files_that_are_unreadable_alike_make_one_summary(cli):
    sound("job/a.jsonl")
    names = [unreadable(f"job/new-{number:02}.jsonl") for number in range(20)]
    done = cli("diagnose", "job")
    assert done.returncode == 2
    assert done.stdout.count("version") == done.stderr.splitlines()[0].count("version")
    assert "Likewise 19 more files: job/new-01.jsonl," in " ".join(done.stdout.split())
    assert len(done.stderr.splitlines()) == 3
    assert all(name in done.stderr for name in names)
