"""The notion of progress that all the rules and the guard share."""

import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import TOPICS, Run, about

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.features.prose import has_decayed
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import result_block
from agentloop.trace.events import Request

chance = random.Random(0)


def loop(times=12, **options):
    return Run(**options).times(times, lambda run, n: run.search("[]"))


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"2026-03-{n + 1:02}T10:00:00Z 3 orders",
        lambda n: f"3 orders in {n * 13}.5 ms",
        lambda n: f"3 orders (request {chance.getrandbits(64):016x})",
        lambda n: f"worker[{400 + n}]: 3 orders",
        lambda n: f"<Orders at 0x7f{n:010x}>",
        lambda n: f"wrote /tmp/tmp{''.join(chance.sample('abcdefghij', 8))}.csv",
        lambda n: f"attempt {n}: 3 orders",
        lambda n: f"3 orders (call {n + 1})",
        lambda n: f"wrote part_{n:05}.csv",
        lambda n: f"api  Running  AGE 5m{n * 2}s, 3 orders",
        lambda n: f"load {[5, 9, 2, 7][n % 4] + n % 3}",
        lambda n: "\n".join(chance.sample(["alder", "birch", "cedar"], 3)),
    ],
)
def test_noise_is_not_news(result):
    assert Run().times(14, lambda run, n: run.search(result(n))).verdict().runaway


@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"status: running, {n * 3}% done after {n} s",
        lambda n: f"{90 - n} tests left",
        lambda n: f"valid: {n * 100}",
        lambda n: f'{{"migrated": 500, "last_id": {n * 500}}}',
        lambda n: f"Backfilled 2026-03-{n + 1:02}",
        lambda n: f"step {n} loss 0.{chance.randrange(99)}",
        lambda n: f"wrote rows up to {n * 250} to part.csv",
        pytest.param(lambda n: "\n".join(map(about, range(n, n + 10))), id="window"),
        pytest.param(lambda n: about(n).join(["a line\n" * 3000] * 2), id="long"),
        pytest.param(
            lambda n: [
                {"type": "text", "text": "Scrolled. " * 40},
                {"type": "image", "source": {"type": "base64", "data": f"AAAA{n}"}},
            ],
            id="image",
        ),
    ],
)
def test_what_advances_is_progress(result):
    verdict = Run().times(30, lambda run, n: run.search(result(n))).verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)


def test_a_user_can_name_more_noise():
    run = Run().times(12, lambda run, n: run.search(f"served by {TOPICS[n]}"))
    assert (run.verdict().runaway, run.verdict(noise=(r"by \w+",)).runaway) == (False, True)


def test_a_description_of_a_command_is_ignored_but_that_of_a_ticket_is_not():
    def runaway(fixed):
        def step(run, n):
            run.call("write", {fixed: "x", "description": TOPICS[n]}, "Ok.")

        return Run().times(12, step).verdict().runaway

    assert (runaway("command"), runaway("project")) == (True, False)


def test_arguments_that_the_log_left_out_are_not_equal():
    assert not Run().times(12, lambda run, n: run.call("bash", None, "Ok.")).verdict().runaway


def test_a_parallel_batch_is_one_attempt():
    ids = [f"c{n}" for n in range(9)]
    run = Run().reply(*({"type": "tool_use", "id": id, "name": "bash", "input": {}} for id in ids))
    verdict = run.results(*(result_block(id, "ok") for id in ids)).verdict()
    assert (verdict.runaway, verdict.calls) == (False, 11)
    assert "Its last reply called bash() 9 times." in verdict.findings[0].summary
    assert not run.search(about(1)).verdict().findings


def test_a_stray_call_does_not_hide_a_loop():
    def step(run, n):
        return run.search("Found.", f"stray {n}") if n % 7 == 6 else run.search("[]")

    verdict = Run().times(40, step).verdict()
    assert (verdict.rule, verdict.onset.call, len(verdict.findings)) == ("empty-result", 2, 1)


def test_a_queue_of_bare_ids_is_work():
    def step(run, n):
        run.call("status", {}, f'{{"id": "t{n}00"}}').call("write", {"id": f"t{n}00"}, "Closed.")

    assert Run().times(30, step).verdict().guard is None


@pytest.mark.parametrize(("checks", "runaway"), [(99, False), (100, True)])
def test_a_sleep_that_the_call_asks_for_counts_as_time(checks, runaway):
    run = Run().times(checks, lambda run, n: run.call("bash", {"command": "sleep 60; ls"}, "a"))
    assert run.verdict().runaway is runaway


def test_an_outage_retried_with_growing_sleeps_is_still_an_outage():
    def step(run, n):
        run.search("503 Service Unavailable", error=True)
        run.call("bash", {"command": f"sleep {2 ** (n + 1)}"}, "").wait(2 ** (n + 1))

    verdict = Run().times(10, step).end("capped", "max_steps").verdict()
    assert (verdict.rule, verdict.onset.call) == ("tool-outage", 2)


def test_an_outage_that_clears_after_a_few_sleeps_is_healthy():
    def step(run, n):
        run.search("503 Service Unavailable", error=True)
        run.call("bash", {"command": f"sleep {2 ** (n + 1)}"}, "").wait(2 ** (n + 1))

    verdict = Run().times(3, step).search(about(0)).verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)


def test_the_same_action_in_a_text_protocol_is_a_repeated_call():
    run = Run([], warm_up=False, requests=False)
    verdict = run.times(9, lambda run, n: run.say(f"{n}\n```\nls\n```").hear("a b")).verdict()
    assert (verdict.cause, verdict.calls) == ("repeated_calls", 0)


def test_an_unknown_stop_reason_is_not_a_missed_stop():
    assert not Run(requests=False).times(12, lambda run, n: run.say(TOPICS[n])).verdict().runaway


def test_a_new_question_starts_afresh():
    verdict = loop().say("Nothing.").hear("Try the German site.").search("[]").verdict()
    assert [finding.rule for finding in verdict.findings] == ["escaped-loop"]


def test_a_wrap_up_forced_at_the_cap_does_not_excuse_the_loop():
    assert loop().say("I found nothing.").end("capped", "max_steps").verdict().runaway


def test_the_verdict_counts_from_the_first_attempt():
    verdict = loop(pace=2).end("capped", "max_steps").verdict()
    assert (verdict.onset.message, verdict.onset.turn, verdict.guard.call) == (5, 2, 6)
    assert (verdict.wasted.turns, verdict.wasted.tokens, verdict.wasted.seconds) == (11, 1100, 22)
    assert (verdict.evidence[0].times, verdict.evidence[0].messages) == (12, (5, 7, 9))
    assert pickle.loads(pickle.dumps(verdict)) == verdict


def test_what_a_log_lacks_is_unknown_and_unchecked():
    run = Run(None, requests=False, warm_up=False)
    verdict = run.times(9, lambda run, n: run.search("[]", usage=None)).verdict()
    assert (verdict.wasted.tokens, verdict.wasted.usd) == (None, None)
    assert {"forced-tool-choice", "schema-violation", "hung-tool"} <= set(verdict.unchecked)


def test_a_verdict_masks_the_keys_it_quotes_even_where_it_cuts_them():
    secret = "a1B2c3D4" * 5
    for padding in range(50, 90, 4):
        run = Run().times(9, lambda run, n, at=padding: run.search(f"{'x' * at} ghp_{secret}"))
        assert secret[:8] not in repr(run.verdict())


@pytest.mark.parametrize("repeats", [2, 5, 9])
def test_the_guard_fires_after_the_set_number_of_repeats(repeats):
    assert loop().verdict(repeats=repeats).guard.call == 1 + repeats


def test_the_model_is_warned_from_the_first_repeat():
    def warning(run, result):
        engine = Engine(run.events[0], Settings())
        for event in run.use("search", {"query": "refunds"}).events[1:]:
            engine.feed(event)
        return engine.repeat_warning([result_block("c", result)])

    assert "already given this result" in warning(loop(1), "[]")
    assert (warning(loop(1), "Found."), warning(loop(0), "[]")) == (None, None)


MOVES = [
    lambda run: run.search("[]"),
    lambda run: run.search("503 Service Unavailable", error=True),
    lambda run: run.search(f"Found {run.messages}", f"q{run.messages}"),
    lambda run: run.call("lookup", {}, "No.", error=True),
    lambda run: run.call("finish", {}, "Ok."),
    lambda run: run.call("status", {}, "pending"),
    lambda run: run.use("bash", {}),
    lambda run: run.say("Done."),
    lambda run: run.say("Done.").hear("Keep going."),
    lambda run: run.say("Done.").hear("Format error."),
    lambda run: run.say("Part", "max_tokens"),
    lambda run: run.fail(500),
    lambda run: run.results(result_block("lost", "x")),
]


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(1, 14)), max_size=8), st.booleans())
def test_the_live_guard_agrees_with_the_verdict_on_any_run(moves, requests):
    run = Run(requests=requests)
    for move, times in moves:
        run.times(times, lambda run, n, move=move: move(run))
    engine, stopped = Engine(run.events[0], Settings()), False
    for event in run.events[1:]:
        engine.verdict("", "")
        if isinstance(event, Request) and not stopped:
            engine.expect_request()
            stopped = engine.should_stop
            assert engine.verdict("", "").runaway or not stopped
        engine.feed(event)
    engine.finish()
    verdict = run.verdict()
    assert engine.verdict("run.jsonl", "agentloop") == verdict
    assert not requests or stopped == (verdict.guard is not None)
    assert verdict.runaway == (verdict.onset is not None) == (verdict.fix is not None)
    assert all(0 <= found.first <= found.last < run.messages for found in verdict.findings)


@pytest.mark.parametrize(
    "result",
    [
        "Not there yet.",
        "j-1 rendering",
        '{"state": "QUEUED"}',
        "UPDATE_IN_PROGRESS",
        "api 0/1 ContainerCreating",
        "Hm.",
    ],
)
def test_slow_checks_are_waiting_however_they_are_worded(result):
    pace = 300 if result == "Hm." else 1
    assert not Run(pace=pace).times(12, lambda run, n: run.search(result)).verdict().runaway


def test_one_question_in_other_words_is_a_stall():
    answer = "Refunds are given within 30 days. " * 4
    run = Run().times(12, lambda run, n: run.search(answer, f"refund policy {TOPICS[n]}"))
    assert (run.verdict().rule, run.verdict().onset.call) == ("reworded-call", 2)


def test_an_error_that_quotes_each_call_is_still_one_error():
    def step(run, n):
        run.call("write", {"path": TOPICS[n]}, f"Read-only: {TOPICS[n]}", error=True)

    assert Run().times(12, step).verdict().rule == "permanent-error"


def test_a_numbered_nudge_is_the_same_nudge():
    run = Run().times(12, lambda run, n: run.say(TOPICS[n]).hear(f"Are you sure? ({n + 1}/50)"))
    assert run.verdict().rule == "stop-vetoed"


def test_a_submit_tool_that_answers_differently_each_time_is_work():
    def step(run, n):
        run.call("submit_guess", {"guess": n}, f"Closer to {TOPICS[n]}.")

    assert not Run([]).times(14, step).verdict().runaway


def test_a_loop_that_ends_in_failing_requests_is_reported_with_them():
    run = loop().times(6, lambda run, n: run.fail(400, "invalid_request_error", "Too long."))
    assert [found.rule for found in run.verdict().findings] == ["not-retryable", "escaped-loop"]


def test_the_guard_sees_failures_in_a_log_without_requests():
    verdict = Run(requests=False).times(12, lambda run, n: run.fail(529)).verdict()
    assert (verdict.rule, verdict.guard.turn) == ("provider-outage", 1)
    assert "provider-outage" not in verdict.unchecked


def test_a_deadline_met_while_requests_fail_is_no_reason_to_raise_it():
    assert Run().fail(529).end("capped", "deadline").verdict().findings == ()


def test_the_lead_up_is_the_time_out_and_not_a_probe_or_a_mended_mistake():
    run = Run().call("bash", {"command": "which R"}, "(exit_code=1)")
    run.call("bash", {"command": "ls the src dri"}, "No such file or directory")
    run.call("bash", {"command": "ls the src dir"}, "a.c")
    assert run.times(6, lambda run, n: run.search("[]")).verdict().findings[1:] == ()
    run.call("bash", {"command": "make"}, "make: command not found")
    run.call("bash", {"command": "apt install r-base"}, "(exit_code=124)")
    findings = run.times(9, lambda run, n: run.search("None.", "other")).verdict().findings
    assert ["apt install" in one.summary for one in findings if one.rule == "lead-up"] == [True]


@pytest.mark.parametrize(("error", "cited"), [("Error: no table orders", [9]), ("Error: busy", [])])
def test_an_ordinary_error_is_the_lead_up_only_if_the_loop_meets_it_again(error, cited):
    run = Run().call("bash", {"command": "file a.db"}, "file: command not found")
    run.search(about(0), "schema").call(
        "bash", {"command": "psql -c count"}, "Error: no table orders"
    )
    run.times(5, lambda run, n: run.search(about(n + 1), TOPICS[n]))
    findings = run.times(9, lambda run, _: run.search(error, error=True)).verdict().findings
    assert [finding.first for finding in findings if finding.rule == "lead-up"] == cited


def test_a_reply_that_ends_in_its_own_words_after_a_long_repeat_has_not_decayed():
    assert [has_decayed("00" * 2000 + end) for end in ("", " That is the key.")] == [True, False]
