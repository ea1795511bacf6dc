"""Runs that differ from a loop, or from work, by one detail that the engine has to read."""

import pytest
from runs import TOPICS, Run, about

from agentloop.trace.blocks import result_block, text_block

PAGE = " ".join(about(number) for number in range(8))
GOODBYES = ["Thank you!", "Take care.", "Goodbye for now.", "Cheers, bye!", "All the best."]


def tuning(latency):
    def step(run, n):
        run.call("write", {"text": f"index on {TOPICS[n]}"}, "Ok.")
        run.call("bash", {"command": "bench"}, f"FAIL: p95: {latency(n)} ms", error=True)

    return step


def cursor(n):
    return f"Q{n}xKp7ZrA2mWv9TbLc"


STUCK = {
    "a place that stays": lambda run, n: run.call("bash", {"key": "right"}, '{"x": 4, "y": 9}'),
    "a measure that stays": tuning(lambda n: 240),
    "reading past the end": lambda run, n: run.call(
        "bash", {"offset": 300 + n * 100}, f"Offset {300 + n * 100} is past the end of the file."
    ),
    "a fresh cursor to the same page": lambda run, n: run.call(
        "bash", {"cursor": cursor(n)}, f"{PAGE}\nnext: {cursor(n + 1)}"
    ),
    "a meter of tokens": lambda run, n: run.search(
        f"{about(0)}\nContext: {9000 + 431 * n:,} / 200K tokens used ({4 + n // 2}%)"
    ),
    "farewells": lambda run, n: run.say(GOODBYES[n % 5]).hear(GOODBYES[(n * 2 + 1) % 5]),
    "one query respelled": lambda run, n: run.search(
        "[[null]]", f"SELECT SUM(total) AS {TOPICS[n]} FROM orders WHERE region = 'north'"
    ),
    "a spent quota with pauses": lambda run, n: run.search(
        "Error 429: daily quota exhausted", error=True
    ).call("sleep", {"seconds": 30}, "Slept."),
}
WORKING = {
    "a place that moves": lambda run, n: run.call(
        "bash", {"key": "right"}, f'{{"x": {n}, "y": 9}}'
    ),
    "a measure that improves": tuning(lambda n: 400 - 17 * n),
    "a log that grows": lambda run, n: run.call(
        "bash", {"command": "cat log"}, "\n".join(map(about, range(30 + n)))
    ),
    "a log that speaks of duplicates": lambda run, n: run.call(
        "bash", {}, "\n".join(f"Removed the duplicate entry {each}." for each in TOPICS[: n + 1])
    ),
    "loose JSON that the harness runs": lambda run, n: run.call(
        "search", {}, about(n), raw_arguments={"c": f"{{'query': '{TOPICS[n]}'}}"}
    ),
    "a quiz": lambda run, n: run.say(f"What is {n % 4 + 2} x {n % 7 + 2}?").hear(
        str((n % 4 + 2) * (n % 7 + 2))
    ),
    "one query for each value": lambda run, n: run.search(
        "[[null]]", f"SELECT SUM(total) FROM orders WHERE region = '{TOPICS[n]}'"
    ),
    "thanks between questions": lambda run, n: run.say(about(n)).hear(f"Thanks! And {TOPICS[n]}?"),
}


@pytest.mark.parametrize("name", STUCK)
def test_it_is_a_runaway(name):
    assert Run().times(14, STUCK[name]).verdict().runaway


@pytest.mark.parametrize("name", WORKING)
def test_it_is_work(name):
    verdict = Run().times(14, WORKING[name]).verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)


def test_the_guard_lets_a_given_list_be_checked_though_each_item_fails_alike():
    run = Run().say("Which hosts?").hear(f"Look up {', '.join(TOPICS)}.")
    run.times(14, lambda run, n: run.search("Error: no such host", TOPICS[n], error=True))
    verdict = run.say("None exists.").verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)


def test_the_guard_lets_announced_rounds_be_run():
    def step(run, n):
        call = {"type": "tool_use", "id": "c", "name": "bash", "input": {"command": "pytest"}}
        run.reply(text_block(f"Run {n + 1} of 10."), call).results(result_block("c", "3 passed"))

    verdict = Run().times(10, step).say("All ten passed.").verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)


def test_guess_after_guess_that_finds_nothing_is_suspect():
    verdict = Run().times(10, lambda run, n: run.search("No tools matched.", TOPICS[n])).verdict()
    assert [finding.rule for finding in verdict.findings] == ["possible-stall"]
