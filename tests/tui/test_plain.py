"""`agentloop inspect` off a terminal, and its sentence on why control moved."""

import json
import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest
from inspecting import runaway, saved, sound
from runs import Run, tool

from agentloop.trace.events import Message, Revision, ToolStart
from agentloop.tui.launch import inspect_path


@pytest.fixture
def walk(capsys):
    def printed(*runs, **options):
        inspect_path(saved(*runs), **options)
        return capsys.readouterr().out

    return printed


def test_the_walk_has_the_verdict_and_every_message_without_importing_textual(cli):
    done = cli("inspect", saved(runaway()), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    assert done.stdout.startswith("✗ Repeated identical calls: an empty result each time")
    assert done.stdout.count("\nMessage ") == 83
    assert "81 · from model · turn 40 · tool_choice auto · stop_reason tool_use" in done.stdout
    assert "| At turn 40, the model saw messages 0-80" in done.stdout
    assert "agentloop.tui.plain" in done.stderr
    assert "textual" not in done.stderr


@pytest.mark.parametrize(
    ("run", "sentence"),
    [
        (sound(), "The model asked for bash, so control went to the tools."),
        (sound(), "The tool returned, so control went to the model."),
        (sound(), "The reply holds no call (stop_reason end_turn), so the loop exited."),
        (Run(tool_choice={"type": "any"}), "Under tool_choice any the model could not stop"),
        (Run().say("Done.").say("Done."), "yet the loop asked the model again with nothing new."),
        (Run().say("Done.").hear("Sure?"), "so control went to the user."),
        (Run().say("Done.").hear("Go on.", "loop"), "yet the loop answered it and kept going."),
        (Run().say("", "pause_turn").say("Done."), "The server paused the reply (pause_turn), so"),
        (Run().use("bash", {}, stop="max_tokens"), "The reply was cut off (max_tokens)"),
        (Run().use("bash", {}).say("Well?"), "asked again with no result in between."),
        (Run().search("No.", error=True).say("Oh."), "The tool returned an error, so control went"),
        (Run().end("capped", "deadline"), "nothing followed: the run hit a limit (deadline)."),
        (Run().ask(), "control is with the provider."),
        (Run().use("bash", {}).add(ToolStart(id="c", name="bash")), "control is with the tool."),
    ],
)
def test_why_control_moved(walk, run, sentence):
    assert sentence in walk(run)


def test_a_tool_that_a_message_added_is_not_called_unknown(walk):
    block = {"type": "tool_addition", "tool": {"definition": tool("tag")}}
    run = Run().add(Message(role="system", producer="user", content=[block]))
    text = walk(run.call("tag", {}, "Tagged.").call("label", {}, "No.").say("Done."))
    assert "There is no tool 'label'" in text
    assert "There is no tool 'tag'" not in text


def test_the_walk_says_when_history_was_dropped(walk):
    run = Run()
    del run.shown[1:3]
    assert "| - dropped since turn 1: messages 1-2" in walk(run.say("Done."))


def test_one_message_comes_with_all_that_the_model_saw(walk):
    text = walk(sound(), runaway(), run=1, message=5)
    assert "Message 5 · from model" in text
    assert "Message 6" not in text
    assert "Find the refund policy." in text
    assert "A shop." in text


def test_many_runs_are_listed_and_then_walked(walk):
    text = walk(sound(), runaway())
    assert text.startswith("   1  ✗ Repeated identical calls")
    assert text.count("Message 0 · from user") == 2


def test_a_folder_is_listed_and_its_runs_go_by_those_numbers(cli):
    saved(sound(), path="a.jsonl")
    saved(runaway(), path="b.jsonl")
    assert cli("inspect", ".").stdout.startswith("   1  ✗ Repeated identical calls")
    assert "Message 82" in cli("inspect", ".", "--run", 1).stdout


def test_with_no_path_it_opens_the_folder_that_record_writes(cli):
    assert "traces/: No such file" in cli("inspect").stderr
    Path("traces").mkdir()
    saved(runaway(), path="traces/a.jsonl")
    assert "traces/a.jsonl" in cli("inspect").stdout


def test_standard_input_and_a_torn_tail(cli):
    done = cli("inspect", "-", input=Path(saved(sound())).read_text()[:-9])
    assert "Refunds take 30 days." in done.stdout
    assert "cut off in mid-write" in done.stderr


def test_a_long_line_is_printed_whole_and_a_key_in_it_is_masked(walk):
    words = "word " * 1000
    text = walk(Run().search(f"{words}sk-ant-{'a1' * 20} end"))
    assert re.search(rf"\n  {words}\[masked:\w+\] end\n", text)


def test_a_message_is_printed_again_when_it_is_rewritten_and_when_it_is_restored(walk):
    run = Run().add(Revision(index=2, message={"role": "user", "content": "(cleared)"}))
    text = walk(run.search("a").search("b").add(Revision(index=2)).say("Done."))
    assert re.findall(r"rewritten since turn (\d): message 2", text) == ["1", "3"]
    assert re.findall(r"\| +(\(cleared\)|README.md)", text) == ["(cleared)", "README.md"]


def test_controls_are_escaped(walk):
    assert "\\x1b[2J \\u202e [/x]" in walk(Run().hear("\x1b[2J \u202e [/x]"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.jsonl"], "missing.jsonl: No such file"),
        (["run.jsonl", "--run", "1"], "has no run 1: it holds 1 run"),
        (["run.jsonl", "--message", "6"], "has no message 6: the run has 6 messages"),
        (["chat.json", "--follow"], "--follow needs a plain file that agentloop is recording"),
        (["empty"], "empty holds no run"),
    ],
)
def test_what_cannot_be_opened_is_status_2(cli, arguments, complaint):
    saved(sound())
    Path("empty").mkdir()
    Path("chat.json").write_text(json.dumps([{"role": "user", "content": "Hi"}]))
    done = cli("inspect", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_following_prints_rows_as_they_come_and_then_the_verdict():
    whole = Path(saved(runaway())).read_bytes()
    half = whole.index(b"cat README")
    command = [sys.executable, "-m", "agentloop", "inspect", "live.jsonl", "--follow"]
    with Path("live.jsonl").open("wb", buffering=0) as file:
        file.write(whole[:half])
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert any(line.startswith("Message 2") for line in process.stdout)
            file.write(whole[half:])
            rest = process.stdout.read()
    assert process.returncode == 0
    assert rest.count("\nMessage ") == 80
    assert rest.index("End of the run") < rest.index("✗ Repeated identical calls")


def test_on_a_terminal_keys_work_even_when_the_log_came_through_standard_input():
    keyboard, screen = pty.openpty()
    command = [sys.executable, "-m", "agentloop", "inspect", "-"]
    options = {"stdout": screen, "stderr": screen, "env": os.environ | {"TERM": "xterm"}}
    with Path(saved(runaway())).open() as log:
        process = subprocess.Popen(command, stdin=log, **options)
    try:
        drawn = b""
        while b"nothing new" not in drawn:
            assert select.select([keyboard], [], [], 60)[0], drawn
            drawn += os.read(keyboard, 1 << 16)
        os.write(keyboard, b"q")
        while process.poll() is None and select.select([keyboard], [], [], 1)[0]:
            os.read(keyboard, 1 << 16)
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(keyboard)
        os.close(screen)
