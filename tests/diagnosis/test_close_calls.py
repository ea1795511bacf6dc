"""Runs that differ from a loop, or from work, by one detail that the engine has to read."""

import pytest
from runs import TOPICS, Run, about

PAGE = " ".join(about(number) for number in range(8))
FOOTER = "\n".join(f"Open tab: src/{topic}/{topic}_settings_and_defaults.py" for topic in TOPICS)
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
    "a refusal in new words each time": lambda run, n: run.search(
        f"The call was rejected. {about(n)} {about(n + 20)}"
    ),
    "guessed ids that count upwards": lambda run, n: run.call(
        "bash", {"order": f"A-{700 + n}"}, f"Error: no order A-{700 + n}", error=True
    ),
    "a failure with a person's replies in between": lambda run, n: (
        run.search("Error: the index is locked.", error=True)
        .say("It failed.")
        .hear(f"Try again for my {about(n)}")
    ),
    "a page whose elements are numbered anew": lambda run, n: run.call(
        "bash",
        {"click": "Next"},
        "\n".join(f"[{n * 83 + at}] link {TOPICS[at]}" for at in range(9)),
    ),
    "a harness's warning from the third time on": lambda run, n: run.search(
        about(0)
        + f"\n<system-reminder>You made the same call {n} times.</system-reminder>" * (n > 2)
    ),
    "farewells": lambda run, n: run.say(GOODBYES[n % 5]).hear(GOODBYES[(n * 2 + 1) % 5]),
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
    "a short new result beside a fixed block": lambda run, n: run.call(
        "bash", {"command": "next" if n else "ls"}, f"{about(n)}\n{FOOTER}"
    ),
    "a file that is saved with one more section": lambda run, n: run.call(
        "write", {"path": "a.md", "text": "\n".join(map(about, range(20 + n)))}, "Saved."
    ),
    "an unknown word for waiting, while other results change": lambda run, n: run.call(
        "status", {}, "The oven is warm."
    ).call("bash", {"command": "next"}, about(n)),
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


def test_a_given_list_is_not_accused_though_each_item_fails_alike():
    hosts = [f"{topic}{side}" for topic in TOPICS for side in ("east", "west", "north")]
    run = Run().say("Which hosts?").hear(f"Look up {', '.join(hosts)}.")
    run.times(42, lambda run, n: run.search("Error: no such host", hosts[n], error=True))
    assert (run.verdict().state, run.verdict().guard) == ("unclear", None)
    assert run.say("None exists.").verdict().findings == ()


def test_guess_after_guess_that_finds_nothing_is_suspect():
    verdict = Run().times(10, lambda run, n: run.search("No tools matched.", TOPICS[n])).verdict()
    assert [finding.rule for finding in verdict.findings] == ["possible-stall"]
