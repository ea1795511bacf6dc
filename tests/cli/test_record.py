import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from bare_agent import command
from loopback import HANG, KEY, Loopback, calls
from recorded import lines_in, started, wait_until

from agentloop.api import diagnose

ROOT = Path(__file__).parents[2]
CHAIN = ("record", "What's 847 times 39, minus 12?", "--model", "scripted", "-o", "t.jsonl")


def test_the_answer_goes_to_standard_output_and_the_steps_to_standard_error(cli):
    done = cli(*CHAIN)
    assert (done.returncode, done.stdout) == (0, "The answer is 33021.\n")
    for shown in ('"multiply"', "33033", "3 turns", "tokens", "Cost: unknown", "Trace: t.jsonl"):
        assert shown in done.stderr


def test_a_runaway_ends_with_its_diagnosis(cli):
    done = cli(*CHAIN, "--tool-choice", "always")
    assert done.returncode == 1
    assert "Missing stop signal: every reply is forced" in done.stdout
    assert "limit of 25 steps" in done.stderr


def test_the_example_works(cli):
    script, tools = ROOT / "examples/shop_script.json", ROOT / "examples/shop_tools.py"
    done = cli("record", "Lamps?", "--tools", tools, "--model", f"scripted:{script}")
    assert done.returncode == 0
    for shown in ("LookupError: no product", "$9, in 5 days", '{"in_stock":4}'):
        assert shown in done.stderr


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["Hello"], "--model scripted"),
        ([], "either a PROMPT"),
        (["Hello", "--", "true"], "either a PROMPT"),
        (["--system", "Be brief", "--", "true"], "--system: only for the built-in loop"),
        (["Hello", "--model", "scripted", "-o", "-"], "not to standard output"),
        (["Hello", "--model", "scripted", "--tools", "./tools"], "FILE.py or a module's name"),
        (["Hello", "--max-steps", "0"], "max-steps must be more than 0"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_leaves_nothing(cli, tmp_path, arguments, says):
    done = cli("record", *arguments)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert says in done.stderr


def test_what_a_model_says_cannot_steer_the_terminal_or_show_the_key(cli):
    with Loopback(calls(("\x1b[2J", {})), f"\x1b]0;title\x07 {KEY}") as api:
        done = cli("record", "Go.", env=api.env)
    assert "\\x1b]0;title" in done.stdout
    assert not any(text in done.stdout + done.stderr for text in ("\x1b", KEY))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_loses_no_finished_step(number):
    add = calls(("calculator", {"operation": "add", "a": 1, "b": 2}))
    with (
        Loopback(add, HANG) as api,
        started(
            "record",
            "Go.",
            "-o",
            "t.jsonl",
            env=api.env,
            # A shell starts its background jobs with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        wait_until(api.hanging.is_set)
        process.send_signal(number)
        _, said = process.communicate(timeout=60)
    (verdict,) = diagnose("t.jsonl")
    assert len(lines_in("t.jsonl", "message")) == 3
    if number == signal.SIGKILL:
        assert (verdict.outcome, lines_in("t.jsonl")[-1]["type"]) == ("unknown", "request")
    else:
        assert (verdict.outcome, process.returncode) == ("interrupted", 128 + number)
        assert f"ended by {number.name}" in said


def test_a_signal_that_reaches_another_thread_still_ends_the_run(cli):
    Path("tools.py").write_text(
        "import signal, threading, time\n"
        "def wait():\n"
        "    time.sleep(0.1)\n"
        "    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)\n"
        "    time.sleep(1000)"
    )
    Path("script.json").write_text(json.dumps([{"calls": [{"name": "wait"}]}]))
    options = ("--tools", "tools.py", "--model", "scripted:script.json", "--tool-timeout", "1000")
    assert cli("record", "Go.", *options).returncode == 128 + signal.SIGTERM


def test_an_abandoned_tool_never_holds_up_the_exit(cli):
    Path("tools.py").write_text(
        "import asyncio, time\nasync def wait():\n    await asyncio.to_thread(time.sleep, 1000)"
    )
    Path("script.json").write_text(json.dumps([{"calls": [{"name": "wait"}]}, {"text": "Done."}]))
    options = ("--tools", "tools.py", "--model", "scripted:script.json", "--tool-timeout", "0.5")
    done = cli("record", "Go.", *options)
    assert (done.returncode, done.stdout) == (0, "Done.\n")


def test_with_a_full_disk_the_run_finishes_and_the_job_fails(cli):
    done = cli(
        *CHAIN,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1800, 1800)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, done.stdout) == (2, "The answer is 33021.\n")
    assert done.stderr.count("cannot write to t.jsonl") == 1
    assert "t.jsonl (incomplete)" in done.stderr
    assert f"its first {len(lines_in('t.jsonl'))} lines" in done.stderr


def test_a_closed_pipe_loses_nothing():
    reader, writer = os.pipe()
    os.close(reader)
    with started(*CHAIN, stdout=writer, stderr=subprocess.STDOUT) as process:
        os.close(writer)
        assert process.wait(60) == 128 + signal.SIGPIPE
    assert lines_in("t.jsonl")[-1]["outcome"] == "finished"


def test_a_program_keeps_its_output_and_status(cli):
    program = command("print(solve('Hi')[0]['text']); sys.exit(7)")
    with Loopback("Hello.") as api:
        done = cli("record", "-o", "t.jsonl", "--", *program, env=api.env)
    assert (done.returncode, done.stdout) == (7, "Hello.\n")
    assert "Trace: t.jsonl" in done.stderr
