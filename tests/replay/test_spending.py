"""The caps on what `fork` and `prove` spend, as commands against loopback servers.

Haiku 4.5 costs $1 a million tokens in and $5 out.
"""

import json
import re
import threading
from itertools import count
from pathlib import Path

import bare_agent
import loopback
import openai
import providers
import pytest
from loopback import Loopback
from recorded import lines_in

import agentloop

HAIKU, OPUS, LOCAL = "claude-haiku-4-5", "claude-opus-5-5", "my-local-model"
TRACE, FORK = Path("stuck.jsonl"), Path("fork.jsonl")
AGAIN = loopback.calls(("search", {"query": "refunds"}))

loop_and_program = pytest.mark.parametrize("is_program", [False, True], ids=["loop", "program"])


def using(read, written=0):
    """A step that repeats the call, and reports this usage."""

    def model(request):
        reply = AGAIN(request)
        reply.usage = {"input_tokens": read, "output_tokens": written}
        return reply

    return model


def agent(words=1, turns=12, **settings):
    code = f"solve('Go. ' * {words}, '[]', {turns}, **{settings})"
    return ["--", *bare_agent.command(f"sys.tracebacklimit = 0\n{code}")]


@pytest.fixture
def run(cli):
    """Runs a command against a server with this step. Returns the process and the requests."""

    def run_against(step, *arguments):
        with Loopback(step) as api:
            return cli(*arguments, env=api.env), api.requests

    return run_against


@pytest.fixture
def stuck(run, record_once):
    """Records a stuck program, and returns its command."""

    def record(*options, **settings):
        arguments = ("record", "-o", TRACE, *options, *agent(**settings))
        record_once(TRACE, arguments, lambda: run(AGAIN, *arguments))
        return agent(**settings)

    return record


def suggested_flags(done):
    return done.stderr.rpartition("To allow it:")[2].split()


@pytest.mark.parametrize(
    ("is_program", "recorded", "given", "cap"),
    [
        (False, None, None, 2),
        (False, 50, None, 2),
        (False, 1, 3, 3),
        (True, 1, None, 1),
        (True, None, 3, 3),
    ],
)
def test_a_fork_stops_at_its_cost_cap(stuck, run, is_program, recorded, given, cap):
    program = stuck(*["--max-cost", recorded] * bool(recorded), model=HAIKU)
    options = ["--turn", 1, *["--max-cost", given] * bool(given), *program * is_program]
    done, requests = run(using(500_000), "fork", TRACE, *options)
    assert (done.returncode, len(requests)) == (1, cap * 2)
    assert f"cost cap of ${cap}.00" in done.stderr
    assert "--max-cost" in done.stderr


@pytest.mark.parametrize(
    ("is_program", "options", "cap", "sent"),
    [
        (False, [], "1,000,000", 3),
        (False, ["--max-unpriced-tokens", 700_000, "--max-cost", 0.01], "700,000", 2),
        (True, ["--max-unpriced-tokens", 1_600_000], "1,600,000", 5),
    ],
)
def test_a_fork_of_an_unpriced_model_stops_at_its_token_cap(
    stuck, run, is_program, options, cap, sent
):
    program = stuck(model=LOCAL)
    options = ["--turn", 1, "-o", FORK, *options, *program * is_program]
    done, requests = run(using(300_000), "fork", TRACE, *options)
    assert (done.returncode, len(requests)) == (1, sent)
    assert f"cap of {cap} tokens" in done.stderr
    assert "--max-unpriced-tokens" in done.stderr
    assert "$" not in done.stdout + done.stderr
    assert not any("usd" in line for line in lines_in(FORK))
    assert run(AGAIN, "replay", FORK, *program * is_program)[1] == []


def test_tokens_that_a_server_does_not_report_are_estimated(stuck, run):
    stuck(model=LOCAL, words=2000)  # 2,700 tokens
    done, requests = run(using(0), "fork", TRACE, "--turn", 1, "--max-unpriced-tokens", 10_000)
    assert (len(requests), "cap of 10,000 tokens" in done.stderr) == (3, True)


def test_requests_in_flight_count_toward_the_token_cap(stuck, run):
    stuck(model=LOCAL)
    code = """
def ask(number):
    try:
        post([{"role": "user", "content": f"Task {number}."}], max_tokens=400_000)
    except OSError:
        Path("refused").touch()
together(*(lambda number=number: ask(number) for number in range(3)))
"""

    def answers_after_a_refusal(request):
        bare_agent.wait_for("refused")
        return "Done."

    _, requests = run(answers_after_a_refusal, "fork", TRACE, "--", *bare_agent.command(code))
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("recorded", "now", "sent", "flag"),
    [(HAIKU, LOCAL, 2, "--max-unpriced-tokens"), (LOCAL, HAIKU, 4, "--max-cost")],
)
def test_a_program_that_changes_its_model_is_still_capped(stuck, run, recorded, now, sent, flag):
    stuck(model=recorded)
    done, requests = run(using(500_000 - (now == LOCAL) * 9), "fork", TRACE, *agent(model=now))
    assert (len(requests), flag in done.stderr) == (sent, True)


@loop_and_program
@pytest.mark.parametrize("command", ["fork", "prove"])
def test_a_given_cost_cap_refuses_an_unpriced_model(stuck, run, command, is_program):
    program = stuck(model=LOCAL)
    done, requests = run(AGAIN, command, TRACE, "--max-cost", 5, *program * is_program)
    assert (requests, "No price is known" in done.stderr) == ([], True)
    assert "--max-unpriced-tokens" in done.stderr


@pytest.mark.parametrize(("model", "cap"), [(HAIKU, "$2.00"), (LOCAL, "1,000,000 tokens")])
def test_prove_has_a_cap_by_default(stuck, run, model, cap):
    stuck(model=model, words=2000)
    done, requests = run(AGAIN, "prove", TRACE, "--samples", 1000)
    assert (done.returncode, requests, f"cap of {cap}" in done.stderr) == (2, [], True)


@loop_and_program
@pytest.mark.parametrize(
    ("model", "flag", "cap"), [(HAIKU, "--max-cost", 0.005), (LOCAL, "--max-unpriced-tokens", 9000)]
)
def test_prove_refuses_to_start_above_its_cap_and_names_one_that_does(
    stuck, run, is_program, model, flag, cap
):
    program = stuck(model=model, words=2000) * is_program
    prove = ["prove", TRACE, "--note", "Stop.", "--samples", 2, "--format", "json"]
    done, requests = run(AGAIN, *prove, flag, cap, *program)
    assert (done.returncode, requests, suggested_flags(done)[0]) == (2, [], flag)
    done, _ = run(using(2660), *prove, *suggested_flags(done), *program)
    proof = json.loads(done.stdout)
    assert [(arm["samples"], arm["failed"]) for arm in proof["arms"]] == [(2, 0), (2, 0)]
    assert (proof["usd"] is None) == (model == LOCAL)


def test_prove_names_both_caps_where_only_one_arm_has_a_price(stuck, run):
    stuck(model=HAIKU, words=2000)
    prove = ["prove", TRACE, "--model", LOCAL, "--samples", 2]
    done, _ = run(AGAIN, *prove, "--max-unpriced-tokens", 1000)
    assert suggested_flags(done)[::2] == ["--max-cost", "--max-unpriced-tokens"]
    assert len(run(AGAIN, *prove, *suggested_flags(done))[1]) == 4


def test_prove_refuses_if_one_reply_could_pass_the_cap(stuck, run):
    stuck(model=OPUS, max_tokens=128_000)
    prove = ["prove", TRACE, "--samples", 2]
    done, requests = run(AGAIN, *prove)
    assert (done.returncode, requests, "one long reply" in done.stderr) == (2, [], True)
    assert len(run(AGAIN, *prove, *suggested_flags(done))[1]) == 8


@pytest.mark.parametrize(
    ("model", "field", "cap", "flag"),
    [(HAIKU, "usd", 2, "--max-cost"), (LOCAL, "tokens", 1_000_000, "--max-unpriced-tokens")],
)
def test_concurrent_samples_with_the_longest_replies_keep_to_the_cap(
    stuck, run, model, field, cap, flag
):
    stuck(model=model, max_tokens=60_000)
    together, numbers = threading.Barrier(2, timeout=60), count()

    def short_and_then_long(request):
        number = next(numbers)
        if number in (1, 2):
            together.wait()
        return using(100, 60_000 if number else 10)(request)

    done, _ = run(short_and_then_long, "prove", TRACE, "--format", "json")
    assert cap / 2 < json.loads(done.stdout)[field] <= cap
    assert f"({flag}) ended the trial" in done.stderr


@pytest.mark.parametrize(
    ("model", "field", "cap"), [(HAIKU, "usd", 2), (LOCAL, "tokens", 1_000_000)]
)
def test_the_samples_of_a_program_keep_to_the_cap(stuck, run, model, field, cap):
    program = stuck(model=model)
    done, _ = run(using(150_000), "prove", TRACE, "--note", "Stop.", "--format", "json", *program)
    assert 0 < json.loads(done.stdout)[field] <= cap


def test_the_expected_cost_is_at_the_tier_that_a_program_asks_for(stuck, run):
    expected = []
    for speed in ("standard", "fast"):
        program = stuck(model=OPUS, speed=speed)
        done, _ = run(AGAIN, "prove", TRACE, "--samples", 1000, *program)
        expected.append(float(re.search(r"take \$([\d.]+)", done.stderr)[1]))
    assert expected[1] == pytest.approx(2 * expected[0], rel=0.01)


def test_the_expected_cost_is_at_the_tier_that_the_loop_sends_again(cli, pointed_at):
    expected, hi = [], [{"role": "user", "content": "Go. " * 2000}]
    with pointed_at(providers.Provider("Done.")) as api:
        for tier in ("default", "priority"):
            with agentloop.record(openai.OpenAI(), path=tier) as client:
                client.chat.completions.create(model="gpt-5", messages=hi, service_tier=tier)
            options = ["--turn", 0, "--system", "Stop.", "--samples", 1000]
            done = cli("prove", tier, *options, env=api.env)
            expected.append(float(re.search(r"take \$([\d.]+)", done.stderr)[1]))
    assert expected[1] == pytest.approx(2 * expected[0], rel=0.01)
