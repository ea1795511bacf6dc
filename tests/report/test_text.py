import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from runs import Run
from sample_logs import progress, runaway, sound, unreadable, write_chat, write_trace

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
        "✗ Repeated identical calls: an empty result each time",
        "night run.jsonl, run 2 (test_refunds)",
        "The run hit a limit after 14 turns",
        verdict.summary,
        "Began at message 5 (line 9 of the log)",
        "Earlier The index timed out. (message 2)",
        "Wasted 11 turns, 1,100 tokens",
        verdict.fix,
        full.command,
        full.assumed,
        full.silence,
        "does not show whether a tool hung. To check that too, record the agent with",
        "agentloop inspect 'night run.jsonl' --run 2",
    ]
    assert re.search(".*".join(map(re.escape, expected)), text), text


def test_evidence_is_given_only_where_it_adds_to_the_cause(verdict):
    assert "Evidence" not in verdict_text(verdict)
    cycle = write_trace("a.jsonl", [("a", "Oak"), ("b", "Elm")] * 9, "capped")
    assert verdict_text(diagnose(cycle)[0]).count(" times (messages ") == 2


def test_a_sound_run_with_a_whole_record_takes_three_lines():
    run = Run().say("Refunds take a week.").end("finished")
    first, second, third = verdict_text(run.verdict()).split("\n")
    assert (first, second) == ("✓ Ended normally", "  run.jsonl")
    assert "finished after 3 turns and 2 tool calls" in third


def test_a_cap_while_progressing_is_a_warning():
    text = verdict_text(diagnose(write_trace("a.jsonl", progress(9), "capped"))[0])
    assert text.startswith("! Did not finish, but was not stuck. Warning: cut off while making")


@pytest.mark.parametrize("format", ["text", "markdown", "github", "junit", "html"])
def test_no_report_uses_a_word_of_our_own_without_defining_it(cli, format):
    Path("job").mkdir()
    for example in Path(__file__).parents[2].glob("traces/examples/*.jsonl"):
        shutil.copy(example, "job")
    write_chat("job/chat.json", progress(2) + [("q", "Error: timed out")] * 9)
    write_trace("job/e.jsonl", progress(2), "failed")
    unreadable("job/f.jsonl")
    Path("job/notes.txt").write_text("hello\n")
    report = cli("diagnose", "job", "--format", format).stdout
    if format in ("junit", "html"):
        report = re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", report)
    jargon = (
        r"(?i)onset|\bsound|\bstall|passed over|read error|If wrong|Assumed|≥|_calls\b|hung-tool"
    )
    assert re.findall(jargon, report) == []
    assert "A runaway is a run in which" in report


def test_colour_changes_nothing_else(verdict):
    coloured = verdict_text(verdict, colour=True)
    assert re.sub(r"\x1b\[\d+m", "", coloured) == verdict_text(verdict) != coloured


def test_prose_wraps_and_commands_do_not(verdict):
    command = "agentloop fork " + "--flag value " * 9 + "end"
    lines = verdict_text(replace(verdict, command=command), width=64).split("\n")
    assert [line[15:] for line in lines if len(line) > 64] == [command]


@pytest.mark.parametrize("width", [40, 60, 100])
def test_no_line_is_a_workflow_command(verdict, width):
    text = verdict_text(replace(verdict, summary="::error::x " * 30), width=width)
    assert not re.search(r"^\s*::", text, re.MULTILINE)


def test_on_a_screen_a_row_loses_its_name_but_never_its_path(verdict):
    readings = [LogResult("", (verdict, verdict))]
    rows = [
        re.search(r"✗  Repeated .*  night (.*)", "".join(report(readings, terminal=terminal)))[1]
        for terminal in (Terminal(width=40), *(Terminal(False, n, True) for n in (76, 40)))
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
        "✗ 3 runaways in 5 runs",
        "✗ Problem 1. Repeated identical calls: the same error each time",
        "Tool search",
        "Run job/d.jsonl",
        "✗ Problem 2. Repeated identical calls: an empty result each time",
        "Tool search",
        "Seen in 2 runs, which wasted 26 turns, 2,600 tokens, 52.0 s, $0.26",
        "Example job/c.jsonl",
        "Inspect agentloop inspect job/c.jsonl",
        "✗ Repeated identical calls #1 32 29 job/d.jsonl",
        "✗ Repeated identical calls #2 22 19 job/c.jsonl",
        "✗ Repeated identical calls #2 10 7 job/b.jsonl",
        "! Did not finish 2 job/e.jsonl",
        "✓ Ended normally 3 job/a.jsonl",
        "model-b 1 1 19 $0.19",
        "Skipped Not logs: job/notes.txt. --list-skipped says what each is.",
    ]
    assert [line for line in lines if line in expected] == expected
    assert lines[0] == expected[0]
    assert " ".join(lines).endswith(
        "3 runaways in 5 runs; 1 run with a warning; 1 log could not be read in full; "
        "1 other file skipped."
    )
    assert not any(line.startswith("Cause Runaways") for line in lines)  # it would have one row
    assert sum(line.startswith("Fix ") for line in lines) == 2
    assert any(line.startswith("Not read job/f.jsonl: ") for line in lines)


def test_a_screen_gets_the_worst_in_its_width_and_a_log_gets_everything(verdict):
    long = {"model": "provider/" * 12, "tools": ("a_long_name_" * 9,), "name": None}
    verdicts = [replace(verdict, signature=str(n % 20), run=n, **long) for n in range(200)]
    screen, log = (
        "".join(report([LogResult("", tuple(verdicts))], terminal=Terminal(False, 80, is_screen)))
        for is_screen in (True, False)
    )
    assert [line for line in screen.splitlines() if len(line) > 80 and "Tool " not in line] == []
    assert (screen.count("✗ Problem"), log.count("✗ Problem")) == (3, 20)
    assert "185 runs not listed: 185 runaways." in screen
    assert len(re.findall(r"^✗  Repeated identical calls +#\d", log, re.MULTILINE)) == 200


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_many_runs_that_ended_normally_are_counted_and_not_listed(cli, format):
    for number in range(12):
        sound(f"job/fine-{number}.jsonl")
    runaway("job/stuck.jsonl")
    report = cli("diagnose", "job", "--format", format).stdout
    assert ("fine-" in report, "12 runs not listed: 12 ended normally." in report) == (False, True)


def test_files_that_are_unreadable_alike_make_one_summary(cli):
    sound("job/a.jsonl")
    names = [unreadable(f"job/new-{number:02}.jsonl") for number in range(20)]
    done = cli("diagnose", "job")
    assert done.returncode == 2
    assert done.stdout.count("version") == done.stderr.splitlines()[0].count("version")
    assert "Likewise 19 more files: job/new-01.jsonl," in " ".join(done.stdout.split())
    assert len(done.stderr.splitlines()) == 3
    assert all(name in done.stderr for name in names)
