"""Sound programs that look stuck from outside, recorded by the real command."""

import json
import os
import signal
from pathlib import Path

import pytest
from bare_agent import command
from loopback import Loopback, calls, overloaded
from recorded import lines_in, started, wait_until

from agentloop.api import diagnose

TRACE = Path("trace.jsonl")
PRELUDE = """
def ask(*texts, **settings):
    roles = ["user", "assistant"]
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    print(post(messages, **settings)[0]["text"])
"""


def guarded(cli, api, code):
    program = command(PRELUDE + code)
    return cli("record", "--guard", "-o", TRACE, "--", *program, env=api.env)


@pytest.mark.parametrize("settings", ["", "system=f'You are critic {n}.'"], ids=["same", "system"])
def test_one_few_shot_prompt_may_be_sent_ten_times(cli, settings):
    code = f"for n in range(10): ask('Superb!', 'good', 'Awful.', 'bad', 'Lovely.', {settings})"
    with Loopback("good") as api:
        done = guarded(cli, api, code)
    assert (done.returncode, done.stdout) == (0, "good\n" * 10)
    assert [(each.runaway, each.guard) for each in diagnose(TRACE)] == [(False, None)] * 10


def test_jobs_with_one_prompt_go_on_after_an_outage_that_two_gave_up_on(cli):
    code = """
for _ in range(20):
    for retries_left in (2, 1, 0):
        try:
            ask("Write a haiku.")
            break
        except OSError as error:
            if not retries_left:
                print(error.code)
"""
    with Loopback(*[overloaded()] * 6, "Snow.") as api:
        done = guarded(cli, api, code)
    assert (done.returncode, done.stdout) == (0, "529\n" * 2 + "Snow.\n" * 18)
    assert {(each.runaway, each.guard) for each in diagnose(TRACE)} == {(False, None)}


def judged(cli):
    done = cli("diagnose", TRACE, "--format", "json")
    verdict = json.loads(done.stdout)
    return done.returncode, verdict["outcome"], verdict["rule"], verdict["guard"]


def test_a_recording_in_progress_and_then_ctrl_c_inside_a_tool_is_no_hang(cli):
    program = command(PRELUDE + "ask('Go.')\ntime.sleep(600)")
    with (
        Loopback(calls(("search", {"query": "refunds"}), text="Looking.")) as api,
        started("record", "-o", TRACE, "--", *program, env=api.env, start_new_session=True) as job,
    ):
        try:
            wait_until(lambda: TRACE.exists() and lines_in(TRACE, "tool_start"))
            assert judged(cli) == (0, "unknown", None, None)
        finally:
            os.killpg(job.pid, signal.SIGINT)
        job.communicate(timeout=60)
    assert judged(cli) == (0, "interrupted", None, None)


def test_a_trace_that_a_full_disk_cut_inside_a_tool_is_no_hang(cli):
    cli("record", "What's 847 times 39?", "--model", "scripted", "-o", TRACE)
    whole = TRACE.read_bytes()
    TRACE.write_bytes(whole[: whole.index(b"\n", whole.index(b'"tool_start"')) + 10])
    assert lines_in(TRACE)[-1]["type"] == "tool_start"
    assert judged(cli) == (2, "unknown", None, None)
