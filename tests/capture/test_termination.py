"""When a program is terminated, who ends with it, and who is blamed."""

import json
import signal
from pathlib import Path

import psutil
import pytest
from bare_agent import command, wait_for
from loopback import Loopback, overloaded
from recorded import lines_in, started

from agentloop.agent.scripted.server import say
from agentloop.api import diagnose
from agentloop.capture import termination
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job, record_program
from agentloop.capture.proxy.routes import RoutingOptions
from agentloop.capture.recorder import Recorder

TRACE = Path("trace.jsonl")
GRACE = 0.25
HELPERS = f"""
def stuck(task="Loop."):
    try: solve(task, "[]", turns=99)
    except OSError: Path("refused").touch()
def long_tool(seconds={2 * GRACE}):
    Path("inside").touch(); wait_for("refused"); time.sleep(seconds)
    return "Found."
def stuck_later(): wait_for("inside"); stuck()
def resend(times, pause):
    history = [dict(role="user", content="Loop.")]
    try:
        while True: answer(history, "[]")
    except OSError: pass
    for _ in range(times):
        try: post(history)
        except OSError: time.sleep(pause)
def retrying():
    wait_for("inside")
    while True: stuck(stamped("Loop."))
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(termination, "SECONDS", GRACE)


def model(request):
    is_found = "Found" in str(request["messages"][-1])
    return "Done." if is_found else say(calls=[("search", {"query": "it"})])


def record(words, *steps, **limits):
    with Loopback(*steps or [model]) as api:
        job = Job.plan(words, RoutingOptions(base_url=api.url))
        return record_program(job, Recorder(TRACE, "", Limits(**limits))).status


def guarded(code, *steps):
    status = record(command(HELPERS + code), *steps, guard=True)
    return status, [(each.outcome, each.runaway) for each in diagnose(TRACE)]


STOPPED, FINISHED = ("stopped", True), ("finished", False)


def test_runs_inside_a_long_tool_outlive_a_stuck_one():
    status, runs = guarded("together(stuck_later, *[lambda: solve('Work.', long_tool)] * 3)")
    assert (status, sorted(runs)) == (1, [FINISHED] * 3 + [STOPPED])


def test_runs_that_begin_after_a_refusal_go_on():
    code = f"stuck(); solve('Work.', long_tool); time.sleep({2 * GRACE}); solve('More.')"
    assert guarded(code) == (1, [STOPPED, FINISHED, FINISHED])


def test_many_tasks_that_each_run_away_are_not_one_that_is_retried():
    code = f"for n in range(5): stuck(f'Task {{n}}.'); time.sleep({GRACE / 2})"
    assert guarded(code) == (1, [STOPPED] * 5)


def test_a_batch_with_shared_examples_is_not_one_task_that_is_resent():
    code = f"""
examples = [dict(role="user", content="2 + 2?"), dict(role="assistant", content="4")]
for n in range(40):
    try: post([*examples, dict(role="user", content=f"{{n}} + 1?")])
    except OSError: time.sleep({GRACE / 10})
Path("saved").touch()
"""
    assert (record(command(code), max_cost=1), Path("saved").exists()) == (1, True)


def test_a_run_that_waits_to_retry_goes_on():
    code = "try: solve('Work.')\nexcept OSError: stuck(); long_tool(); solve('Work.')"
    assert guarded(code, overloaded(), model) == (1, [FINISHED, STOPPED])


def test_a_program_that_takes_its_time_after_a_refusal_keeps_its_results():
    code = f"solve('One.'); solve('Two.'); stuck(); time.sleep({4 * GRACE}); Path('saved').touch()"
    assert (guarded(code), Path("saved").exists()) == ((1, [FINISHED, FINISHED, STOPPED]), True)


def test_a_few_retries_of_a_refused_run_do_not_end_the_program():
    code = f"resend(10, {GRACE / 4}); Path('saved').touch()"
    assert (guarded(code), Path("saved").exists()) == ((1, [STOPPED]), True)


def test_a_program_that_keeps_resending_a_refused_run_is_terminated(caplog):
    assert guarded("resend(10**9, 0.01)") == (1, [STOPPED])
    assert "kept resending" in caplog.text


def test_a_server_is_never_terminated_for_one_of_its_conversations(caplog):
    code = "import socket; server = socket.create_server(('127.0.0.1', 0))\n"
    code += f"resend(100, {GRACE / 25}); solve('Another customer.')"
    assert guarded(code) == (1, [STOPPED, FINISHED])
    assert "left running" in caplog.text


def test_a_run_that_is_cut_short_by_another_s_retries_is_not_blamed(monkeypatch, caplog):
    monkeypatch.setattr(termination, "SECONDS_BESIDE_A_TOOL", GRACE)
    monkeypatch.setattr(termination, "MOST_SAMPLES", 20)
    status, runs = guarded("together(retrying, lambda: solve('Work.', lambda: long_tool(600)))")
    assert (status, runs[:2]) == (1, [("interrupted", False), STOPPED])
    assert "kept resending" in caplog.text

    lines = lines_in(TRACE)
    for line in lines:
        line["time"] = line.get("time", 0) + 3600 * (line["type"] == "end")
    TRACE.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert (diagnose(TRACE)[0].runaway, diagnose(TRACE)[0].findings) == (False, ())


def test_a_run_that_had_just_begun_at_the_deadline_has_not_hung(monkeypatch):
    monkeypatch.setattr(Recorder, "seconds_left", lambda _: 0 if Path("late").exists() else 1)
    code = "solve('Work.', lambda: (time.sleep(1), Path('late').touch(), time.sleep(600)))"
    assert record(command(code), deadline=600) == 1
    assert [(each.outcome, each.runaway) for each in diagnose(TRACE)] == [("capped", False)]


WAITING = command("""
Path("starting").write_text(str(os.getpid()))
solve("Work.", lambda: (Path("starting").rename("pid"), time.sleep(600)))
""")
SHELLS = ['"$@" & wait', '("$@" &); sleep 600', '"$@" &']


def agent_is_gone():
    try:
        agent = psutil.Process(int(Path("pid").read_text()))
        if agent.status() == psutil.STATUS_ZOMBIE:
            return True
        agent.kill()
    except psutil.NoSuchProcess:
        return True
    return False


@pytest.mark.parametrize("script", SHELLS)
def test_the_deadline_ends_a_shell_s_agent(monkeypatch, script):
    monkeypatch.setattr(Recorder, "seconds_left", lambda _: 0 if Path("pid").exists() else 1)
    status = record(["sh", "-c", script, "sh", *WAITING], deadline=600)
    assert (agent_is_gone(), status) == (True, 1)


@pytest.mark.parametrize(
    ("script", "number"), [(SHELLS[0], signal.SIGTERM), (SHELLS[1], signal.SIGHUP)]
)
def test_a_signal_ends_a_shell_s_agent(script, number):
    arguments = ["record", "-o", str(TRACE), "--", "sh", "-c", script, "sh", *WAITING]
    with Loopback(model) as api, started(*arguments, env=api.env, start_new_session=True) as job:
        wait_for("pid")
        job.send_signal(number)
        status = job.wait(60)
        assert (agent_is_gone(), status) == (True, 128 + number)


def test_what_a_program_leaves_running_on_purpose_is_left_alone(caplog):
    assert record(["sh", "-c", "sleep 600 & echo $! > pid"]) == 0
    assert not agent_is_gone()
    assert "left processes running" in caplog.text
