"""`agentloop record -- COMMAND`."""

import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import foreign_agent
import psutil
import pytest
from loopback import HANG, KEY, Loopback, calls
from recorded import lines_in, started
from threads import threaded
from warm import PYTHON

from agentloop.api import diagnose
from agentloop.capture import program, termination
from agentloop.capture.limits import Limits
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.settings import Settings

TRACE = Path("trace.jsonl")
RECORD = ["record", "-o", str(TRACE)]
FRUITLESS = calls(("search", {"query": "refunds"}))

# An agent that starts quickly, which the SDK does not.
PRELUDE = """
import json, os, signal, sys, time, urllib.request
def ask(messages, path="/v1/messages"):
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + path, body))
    ids = [block["id"] for block in reply["content"] if "id" in block]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "[]"} for id in ids]
    messages.append({"role": "assistant", "content": reply["content"]})
    messages.append({"role": "user", "content": results})
def opening(task="Go"):
    return [{"role": "user", "content": task}]
def wait():
    print(os.getpid(), flush=True)
    time.sleep(600)
"""


def agent(code):
    return [sys.executable, "-c", PRELUDE + code]


def endings():
    return [(line["outcome"], line["reason"]) for line in lines_in(TRACE, "end")]


def job_of(api, code):
    return started(*RECORD, "--", *agent(code), env=api.env, start_new_session=True)


def in_process(api, command, **limits):
    job = program.Job.plan(command, RoutingOptions(base_url=api.url))
    return program.record_program(job, Recorder(TRACE, "", Limits(**limits), Settings())).status


def test_unmodified_sdk_agents_are_recorded(cli, dead_end):
    styles = list(foreign_agent.STYLES)
    steps = threaded(calls(("search", {"query": "policy"})), "Found.")
    with Loopback(*steps * len(styles)) as api:
        env = api.env | {"http_proxy": dead_end}
        done = cli(*RECORD, "--", *PYTHON, foreign_agent.__file__, *styles, env=env)
    assert (done.returncode, done.stdout) == (0, "Found.\n" * len(styles))
    summary = [(each.outcome, each.turns, each.calls) for each in diagnose(TRACE)]
    assert summary == [("finished", 2, 1)] * len(styles)
    assert KEY not in TRACE.read_text()


def test_the_program_keeps_its_streams_and_its_status(cli):
    done = cli(*RECORD, "--", "sh", "-c", "cat; echo aside >&2; exit 7", input="typed")
    assert (done.returncode, done.stdout) == (7, "typed")
    assert done.stderr.startswith("aside\nagentloop: nothing was recorded. No request reached")
    assert not TRACE.exists()


def test_a_setting_on_the_command_line_stays_out_of_the_file_name(cli):
    with Loopback("Hello.") as api:
        cli("record", "--", "env", "TOKEN=hunter2", *agent("ask(opening())"), env=api.env)
    (trace,) = Path("traces").iterdir()
    assert "hunter2" not in trace.name


def test_a_password_on_the_command_line_stays_out_of_the_trace(cli):
    command = [*agent("ask(opening(sys.argv[1].partition('=')[2]))"), "--password=open-sesame"]
    with Loopback("Hello.") as api:
        cli(*RECORD, "--", *command, env=api.env)
    trace = TRACE.read_text()
    assert ("--password=[masked:" in trace, "open-sesame" in trace) == (True, False)


def test_requests_that_are_not_for_a_reply_are_named(cli):
    code = "ask(opening(), '/v1/embeddings')"
    with Loopback("Hello.") as api:
        assert "/v1/embeddings), but only" in cli(*RECORD, "--", *agent(code), env=api.env).stderr


@pytest.mark.parametrize("arguments", [["--", "no-such-agent"], ["--base-url", "x", "--", "true"]])
def test_a_program_that_cannot_start_leaves_no_trace(cli, arguments):
    assert (cli(*RECORD, *arguments).returncode, TRACE.exists()) == (2, False)


@pytest.mark.parametrize(("status", "outcome"), [(0, "unknown"), (3, "failed")])
def test_a_program_that_exits_with_a_call_open_has_not_hung(status, outcome):
    with Loopback("Done.", FRUITLESS) as api:
        code = f"ask(opening()); ask(opening()); sys.exit({status})"
        assert in_process(api, agent(code)) == status
    assert endings() == [("finished", "end_turn"), (outcome, "exit")]
    assert not any(verdict.runaway for verdict in diagnose(TRACE))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program(number):
    with Loopback(FRUITLESS) as api, job_of(api, "ask(opening()); wait()") as job:
        job.stdout.readline()
        job.send_signal(number)
        assert job.wait(60) == 128 + number
    assert endings() == [("interrupted", number.name)]


def test_ctrl_c_on_a_terminal_arrives_once():
    code = """
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1})
print("tty", sys.stdin.isatty(), flush=True)
signal.sigwait({signal.SIGINT})
os.kill(os.getppid(), signal.SIGUSR1)  # comes back after any SIGINT that is passed on
signal.sigwait({signal.SIGUSR1})
sys.exit(10 + len(signal.sigpending()))
"""
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "agentloop", *RECORD, "--", *agent(code)]
    with (
        subprocess.Popen(command, preexec_fn=lambda: os.login_tty(terminal)) as job,
        os.fdopen(keyboard, "r+b", buffering=0) as user,
    ):
        assert user.readline().strip() == b"tty True"
        user.write(b"\x03")
        assert job.wait(60) == 10
    os.close(terminal)


def test_a_killed_job_shows_the_call_it_waited_on():
    with Loopback(FRUITLESS) as api, job_of(api, "ask(opening()); wait()") as job:
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGKILL)
    last = lines_in(TRACE)[-1]
    assert (last["type"], last["name"]) == ("tool_start", "search")


def test_a_killed_job_shows_the_request_it_waited_on():
    with Loopback(HANG) as api, job_of(api, "ask(opening())") as job:
        assert api.hanging.wait(60)
        os.killpg(job.pid, signal.SIGKILL)
    assert lines_in(TRACE)[-1]["type"] == "request"


def test_the_deadline_ends_a_stubborn_program_and_its_children(monkeypatch, capfd):
    monkeypatch.setattr(termination, "GRACE", 0.2)
    code = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
ask(opening()); ask(opening())
print(os.getpid(), flush=True); open("ready", "w"); time.sleep(600)
"""
    monkeypatch.setattr(Recorder, "seconds_left", lambda _: 0 if Path("ready").exists() else 1)
    with Loopback("Done.", FRUITLESS) as api:
        assert in_process(api, ["sh", "-c", '"$@"; true', "sh", *agent(code)], deadline=600) == 1
    assert endings() == [("finished", "end_turn"), ("capped", "deadline")]
    pid = int(capfd.readouterr().out)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("afterwards", ["pass", "history = opening()", "break"])
def test_the_guard_ends_a_program_that_never_gives_up(monkeypatch, afterwards):
    monkeypatch.setattr(termination, "SECONDS", 0.3)
    monkeypatch.setattr(termination, "MOST_SAMPLES", 20)
    code = f"""
history = opening()
while True:
    try:
        ask(history)
    except urllib.error.HTTPError as error:
        assert error.headers["x-should-retry"] == "false"
        {afterwards}
"""
    with Loopback(FRUITLESS) as api:
        assert in_process(api, agent(code), guard=True) == 1
    assert endings()[0] == ("stopped", "guard")
    assert diagnose(TRACE)[0].rule == "empty-result"


def test_a_limit_on_one_run_lets_another_finish(caplog):
    code = """
parent, child = opening("Plan"), opening("Dig")
ask(parent)
try:
    while True:
        ask(child)
except urllib.error.HTTPError:
    ask(parent)
"""
    with Loopback(FRUITLESS, FRUITLESS, FRUITLESS, "Done.") as api:
        assert in_process(api, agent(code), max_steps=2) == 1
    assert endings() == [("capped", "max_steps"), ("finished", "end_turn")]
    assert caplog.messages == ["agentloop: The run reached its limit of 2 steps."]


def test_with_a_full_disk_the_program_goes_on_and_the_job_fails(cli):
    code = "history = opening()\nfor _ in range(20): ask(history)\nprint('answered')"
    with Loopback(FRUITLESS) as api:
        done = cli(
            *RECORD,
            "--no-intercept",
            "--",
            *agent(code),
            env=api.env | {"PYTHONDONTWRITEBYTECODE": "1"},  # the limit would cut .pyc files short
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)),
        )
    assert (done.returncode, done.stdout, len(api.requests)) == (2, "answered\n", 20)
    assert "could not be written whole" in done.stderr
    assert done.stderr.count("goes on unrecorded") == 1
    assert lines_in(TRACE, "message")
    TRACE.write_bytes(TRACE.read_bytes().rpartition(b"\n")[0] + b"\n")  # as if no line were torn
    diagnosed = cli("diagnose", TRACE)
    assert (diagnosed.returncode, "could not be written whole" in diagnosed.stderr) == (2, True)
