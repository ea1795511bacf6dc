"""`agentloop prove`, as a command against loopback servers."""

import json
import re
import shlex
import signal
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path

import bare_agent
import loopback
import providers
import pytest
from loopback import HANG, Loopback
from recorded import started, wait_until

import agentloop
from agentloop.agent.scripted.server import say

TRACE = Path("stuck.jsonl")
AGAIN = loopback.calls(("search", {"query": "refunds"}))
TOOLS = '''
from pathlib import Path

def search(query: str) -> str:
    """Search."""
    with Path("ran").open("a") as log:
        log.write("x")
    print("Searching.")
    return RESULT
'''


def search(query: str) -> str:
    """Search."""
    return "[]"


def heeds(word):
    def model(request):
        return "Nothing found." if word in json.dumps(request["messages"]) else AGAIN(request)

    return model


@pytest.fixture
def stuck(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", loopback.KEY)
    with Loopback(AGAIN) as api:
        options = {"model": "claude-haiku-4-5", "max_steps": 12, "base_url": api.url}
        agentloop.run("Find the refund policy.", tools=[search], path=TRACE, **options)


@pytest.fixture
def prove(cli):
    """Returns the process, its JSON if any, and the requests."""

    def run(steps, *arguments, path=TRACE):
        with Loopback(*steps) as api:
            done = cli("prove", path, "--format", "json", *arguments, env=api.env)
        return done, json.loads(done.stdout or "null"), api.requests

    return run


@pytest.fixture
def recorded_program(cli, record_once):
    def record(**settings):
        command = bare_agent.command(f"solve('Go.', '[]', **{settings})")
        with Loopback(AGAIN) as api:
            run = partial(cli, "record", "-o", TRACE, "--", *command, env=api.env)
            record_once(TRACE, str(command), run)

    return record


def counts(proof):
    keys = ("stuck", "moved_on", "answered", "failed")
    return {arm["name"]: tuple(arm[key] for key in keys) for arm in proof["arms"]}


def test_it_tries_the_remedies_against_a_control_that_is_the_recorded_request(stuck, prove):
    done, proof, requests = prove([heeds("[agentloop]")], "-o", "samples")
    assert (done.returncode, proof["conclusion"], proof["best"]) == (0, "helps", "note")
    assert " ".join(proof) == "source run turn model conclusion best arms assumed tokens usd review"
    assert counts(proof) == {
        "control": (12, 0, 0, 0),
        "note": (0, 0, 12, 0),
        "result": (12, 0, 0, 0),
        "instruction": (12, 0, 0, 0),
    }
    assert (proof["turn"], proof["assumed"], len(requests)) == (9, [], 48)
    assert requests[0] == agentloop.load(TRACE)[0].request(9)
    assert "Expected cost: about" in done.stderr
    samples = agentloop.diagnose("samples")
    assert sum(each.outcome == "finished" for each in samples) == len(samples) / 4 == 12
    assert proof["usd"] > 0


def test_a_result_that_was_retold_as_text_is_not_said_to_be_replaced(cli, prove):
    code = """
messages = [{"role": "user", "content": "Find the refund policy."}]
for _ in range(12):
    messages.append({"role": "assistant", "content": f"Calling {post(messages)}"})
    messages.append({"role": "user", "content": "Observation: []"})
"""
    with Loopback(AGAIN) as api:
        cli("record", "-o", TRACE, "--", *bare_agent.command(code), env=api.env)
    _, proof, _ = prove([heeds("[agentloop]")], "--samples", "5")
    assert (list(counts(proof)), proof["best"]) == (["control", "note", "instruction"], "note")
    done, _, requests = prove([AGAIN], "--result", "3=Nothing matched.")
    assert (done.returncode, requests) == (2, [])
    assert "--note" in done.stderr


def test_a_given_change_is_the_one_other_arm(stuck, prove):
    done, proof, _ = prove([heeds("Give up")], "--note", "Please stop.", "--samples", "5")
    assert (done.returncode, proof["conclusion"], proof["best"]) == (1, "no_evidence", None)
    assert [(arm["name"], arm["change"], arm["p"]) for arm in proof["arms"]] == [
        ("control", None, None),
        ("note", "Please stop.", 1),
    ]


def test_another_model_is_a_change_and_the_control_keeps_its_own(stuck, prove):
    def model(request):
        return "Nothing found." if "sonnet" in request["model"] else AGAIN(request)

    _, proof, _ = prove([model], "--model", "claude-sonnet-4-5", "--samples", "4")
    assert (proof["best"], proof["model"]) == ("model", "claude-haiku-4-5")


def test_it_says_when_the_control_does_not_stick(stuck, cli):
    with Loopback("Nothing found.") as api:
        done = cli("prove", TRACE, "--samples", "2", env=api.env)
    assert (done.returncode, "Not reproduced" in done.stdout) == (1, True)


def test_failed_requests_are_no_escape(stuck, prove):
    def model(request):
        is_noted = "Stop." in json.dumps(request)
        return loopback.error(400, "invalid_request_error", "No.") if is_noted else AGAIN(request)

    done, proof, _ = prove([model], "--note", "Stop.", "--samples", "6")
    assert (done.returncode, counts(proof)["note"]) == (1, (0, 0, 0, 6))
    assert "6 samples failed and counted for nothing" in done.stderr


def test_a_server_that_refuses_everything_is_given_up_on(stuck, prove):
    done, proof, requests = prove([loopback.error(404, "not_found_error", "No such model.")])
    assert (done.returncode, proof, len(requests)) == (2, None, 4)
    assert "No such model." in done.stderr


def test_moving_on_is_not_called_solving_and_the_change_ends_the_output(stuck, cli):
    def model(request):
        is_noted = "Try delivery." in json.dumps(request)
        return say("", [("search", {"query": "delivery"})]) if is_noted else AGAIN(request)

    with Loopback(model) as api:
        done = cli("prove", TRACE, "--note", "Try delivery.", "--samples", "4", env=api.env)
        assert "4 did something new, which need not solve the task" in done.stdout
        assert done.stdout.endswith("\n  Try delivery.\n")
        offered = next(line for line in done.stdout.splitlines() if "agentloop fork" in line)
        forked = cli(*shlex.split(offered)[1:], env=api.env)
    assert "for which the trace has no result" in forked.stderr
    assert "runs away" not in forked.stderr


def test_samples_run_side_by_side(stuck, prove):
    together, numbers = threading.Barrier(3, timeout=60), count()

    def model(request):
        if next(numbers):  # the first goes alone
            together.wait()
        return AGAIN(request)

    _, proof, _ = prove([model], "--note", "Stop.", "--samples", "2")
    assert counts(proof) == {"control": (2, 0, 0, 0), "note": (2, 0, 0, 0)}


def test_it_keeps_to_the_cost_cap_with_the_arms_level(stuck, prove):
    def costs_ten_cents(request):
        reply = AGAIN(request)
        reply.usage = {"input_tokens": 100_000, "output_tokens": 0}
        return reply

    done, proof, requests = prove([costs_ten_cents], "--max-cost", "0.85")
    assert (len(requests), proof["usd"]) == (8, pytest.approx(0.8))
    assert {arm["samples"] for arm in proof["arms"]} == {2}
    assert "the cost cap of $0.85 (--max-cost) ended the trial" in done.stderr
    done, _, requests = prove([AGAIN], "--max-cost", "0.00001")
    assert (done.returncode, requests) == (2, [])


@pytest.mark.parametrize(
    ("change", "cap"), [(["--model", "claude-opus-4-1"], 1), (["--guard-mode", "steer"], 0.75)]
)
def test_an_arm_that_costs_more_than_the_control_keeps_to_the_cap(stuck, prove, change, cap):
    def model(request):
        is_first = len(request["messages"]) == 19
        reply = AGAIN(request) if is_first or next(turns) else say("Nothing found.")
        reply.usage = {"input_tokens": 100_000, "output_tokens": 0}
        return reply

    turns = count()
    _, proof, _ = prove([model], *change, "--max-cost", cap)
    assert 0 < proof["usd"] <= cap


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_it_has(stuck, number):
    with Loopback(*[heeds("Stop.")] * 10, HANG) as api:
        arguments = ("prove", TRACE, "--note", "Stop.", "--format", "json")
        with started(*arguments, env=api.env) as process:
            wait_until(lambda: len(api.requests) == 14)
            process.send_signal(number)
            stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in stderr) == (128 + number, False)
    assert sum(arm["samples"] for arm in json.loads(stdout)["arms"]) == 10


def test_the_recorded_tools_run_in_every_arm_and_each_sample_to_its_end(stuck, prove):
    Path("tools.py").write_text(TOOLS.replace("RESULT", '"[]"'))
    _, proof, requests = prove([heeds("[agentloop]")], "--tools", "tools.py", "--samples", "1")
    assert [*counts(proof).values()] == [(1, 0, 0, 0), (0, 0, 1, 0), (1, 0, 0, 0), (1, 0, 0, 0)]
    assert len(requests) > 4
    assert Path("ran").exists()


def test_mended_tools_are_themselves_the_change(stuck, prove):
    Path("tools.py").write_text(TOOLS.replace("RESULT", '"Refunds take 30 days."'))
    done, proof, _ = prove([heeds("30 days")], "--tools", "tools.py", "--samples", "4")
    assert (done.returncode, counts(proof)) == (0, {"control": (4, 0, 0, 0), "tools": (0, 0, 4, 0)})
    assert re.findall("4 samples each of (.*)", done.stderr) == ["control, tools."]


def test_steering_can_be_the_change(stuck, prove):
    _, proof, _ = prove([heeds("[agentloop]")], "--guard-mode", "steer", "--samples", "3")
    assert counts(proof) == {"control": (3, 0, 0, 0), "guard-mode": (0, 0, 3, 0)}


@pytest.mark.parametrize(
    ("options", "code", "expected"),
    [
        (["--note", "30 days"], "solve('Go.', '[]')", {"note": (0, 0, 3, 0)}),
        ([], "solve('Go.', 'Refunds take 30 days.')", {"program": (0, 0, 3, 0)}),
        ([], "solve('Go.', '[]', turns=2)", {"program": (0, 3, 0, 0)}),
    ],
    ids=["a note", "a mended tool", "a loop that gives up"],
)
def test_a_program_runs_to_its_end_in_each_sample(recorded_program, prove, options, code, expected):
    recorded_program()
    arguments = [*options, "--samples", "3", "--", *bare_agent.command(code)]
    done, proof, _ = prove([heeds("30 days")], *arguments)
    assert (done.returncode, counts(proof)) == (0, {"control": (3, 0, 0, 0), **expected})


@pytest.mark.parametrize(
    ("code", "reply"),
    [
        ("solve('Go.', '[]', turns=8)", AGAIN),
        ("solve('Go.', lambda: uuid.uuid4().hex[:6] * 9, turns=11, system='')", AGAIN),
        ("solve('Go.', 'None.')", '<tool_call>{"name": "search", "arguments": {}}</tool_call>'),
    ],
    ids=["a lower cap", "noise in the results", "a call written as text"],
)
def test_a_program_that_only_hides_the_stall_is_as_stuck_as_the_control(
    recorded_program, prove, code, reply
):
    recorded_program()
    _, proof, _ = prove([reply], "--samples", "1", "--", *bare_agent.command(code))
    assert counts(proof) == {"control": (1, 0, 0, 0), "program": (1, 0, 0, 0)}
    assert "built-in loop" in proof["assumed"][-1]


def test_a_program_on_another_task_is_no_fix(stuck, prove):
    other = bare_agent.command("solve('Translate this poem.', turns=1)")
    done, proof, _ = prove([AGAIN], "--", *other)
    assert (done.returncode, proof, "No run opened" in done.stderr) == (2, None, True)


def test_a_program_is_not_run_outside_the_limits(stuck, prove):
    done, _, requests = prove([AGAIN], "--api", "gemini", "--", *bare_agent.command("solve('Go.')"))
    assert (done.returncode, requests, "leaves out" in done.stderr) == (2, [], True)


def test_an_unchanged_program_is_its_own_control_where_the_log_is_rebuilt(recorded_program, prove):
    recorded_program()
    Path("chat.json").write_text(json.dumps(agentloop.load(TRACE)[0].request(11)["messages"]))
    same = bare_agent.command("solve('Go.', '[]', system='Be brief.')")
    _, proof, requests = prove([AGAIN], "--samples", "1", "--", *same, path="chat.json")
    assert list(counts(proof)) == ["control", "note", "result"]
    assert {request["system"] for request in requests} == {"Be brief."}


def test_the_control_has_the_settings_of_the_run_or_names_those_that_it_lacks(
    recorded_program, prove
):
    named = {"type": "tool", "name": "search"}
    choice = named | {"disable_parallel_tool_use": True}
    recorded_program(tool_choice=choice, stop_sequences=["Observation:"])
    _, proof, requests = prove([AGAIN], "--samples", "1")
    assert [request["tool_choice"] for request in requests] == [named, {"type": "auto"}]
    assert requests[0]["stop_sequences"] == ["Observation:"]
    assert "tool_choice.disable_parallel_tool_use" in proof["assumed"][0]


def test_no_key_in_a_log_is_sent_and_no_escape_printed(cli):
    key, name = "sk-ant-api03-" + "aB3xYz9Q" * 11, "se\x9b31march\u202e"
    call = {"id": "1", "function": {"name": name, "arguments": "{}"}}
    turn = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": f"KEY={key}"},
    ]
    messages = [{"role": "user", "content": "Go."}, *turn * 7]
    Path("chat.json").write_text(json.dumps({"model": f"claude{name}", "messages": messages}))
    with Loopback("Done.") as api:
        done = cli("prove", "chat.json", "--samples", "1", "--format", "json", env=api.env)
    assert len(api.requests) == 3
    assert key not in json.dumps(api.requests) + done.stdout + done.stderr
    assert not set("\x9b\u202e") & set(done.stdout + done.stderr)


def test_a_program_that_crashes_proves_nothing(stuck, prove):
    done, proof, _ = prove([AGAIN], "--", sys.executable, "-c", "raise SystemExit(3)")
    assert (done.returncode, proof, "status 3" in done.stderr) == (2, None, True)


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "gemini"])
def test_a_list_of_messages_is_proved_on_any_api_with_what_was_assumed(cli, api):
    call = {"id": "1", "function": {"name": "search", "arguments": '{"query": "refunds"}'}}
    turn = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "[]"},
    ]
    Path("chat.json").write_text(json.dumps([{"role": "user", "content": "Refunds?"}, *turn * 7]))
    (verdict,) = agentloop.diagnose("chat.json")

    def model(view):
        again = providers.calls(("search", {"query": "refunds"}))
        return "Nothing found." if "Nothing matched" in str(view.results) else again

    options = ["--api", api, "--model", "local", "--samples", "5", "--format", "json"]
    with providers.Provider(model) as server:
        done = cli(*shlex.split(verdict.command)[1:], *options, env=server.env)
    proof = json.loads(done.stdout)
    assert (server.rejected, proof["best"], proof["model"]) == ([], "result", "local")
    assumed = " ".join(proof["assumed"])
    assert all(words in assumed for words in ("inferred from the calls", "no system prompt", "ids"))


def test_the_commands_that_verdicts_print_work_as_printed(examples, cli):
    commands = [each.command for each in agentloop.diagnose(examples) if each.runaway]
    assert len(commands) >= 5
    for command in commands:
        done = cli(*shlex.split(command)[1:], "--samples", "5")
        assert (done.returncode, " helps: " in done.stdout) == (0, True), done.stdout
