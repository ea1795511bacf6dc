"""For every rule, a run on which it fires and a healthy one that looks much the same."""

import pytest
from runs import QUERY, TOOLS, TOPICS, Run, about, tool

from agentloop.diagnosis.rules import RULES
from agentloop.trace.blocks import result_block, text_block
from agentloop.trace.events import Revision, ToolEnd, ToolStart

POLICY = "Refunds are given within 30 days of delivery, on the original means of payment. " * 2
FINISHING = [*TOOLS, tool("submit_answer")]
ANSWER_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": QUERY}}
DESKS = ("billing", "support")
TEAM = [*TOOLS, *(tool(f"transfer_to_{desk}") for desk in DESKS)]


def twelve(step, **options):
    return Run(**options).times(12, step)


def read_then_trim(run, number, path="big.md"):
    run.call("bash", {"command": f"cat {path}"}, POLICY + path)
    result = run.messages - 1
    run.call("bash", {"command": f"wc {path}"}, f"9 {path}")
    cleared = {"role": "user", "content": [result_block("c", "[cleared]")]}
    run.add(Revision(index=result, message=cleared))


def drop_the_exchange(run, number):
    run.search(POLICY)
    del run.shown[-2:]


def keep_a_window(run, number):
    run.search(f"About {TOPICS[number]}.", TOPICS[number])
    del run.shown[1:-2]


def slow_tool(seconds, turns):
    run = Run().times(turns, lambda run, n: run.search(f"About {TOPICS[n]}.", TOPICS[n]))
    run.use("bash", {"command": "serve"}).add(ToolStart(id="c", name="bash"))
    return run.wait(seconds).end("capped", "deadline")


def slow_reply(seconds):
    return Run(pace=5).ask().wait(seconds).end("capped", "deadline")


def sent_back(content):
    run = Run().use("search", {"query": "a"})
    run.add(Revision(index=5, message={"role": "assistant", "content": content}))
    return run.results(result_block("c", "x")).say("Done.")


def answered(*blocks):
    return Run().use("search", {"query": "a"}).results(*blocks).say("Done.")


def resending(samples_before):
    run = Run(warm_up=False)
    run.events[0].samples_before = samples_before
    for _ in range(2):
        run.use("search", {"query": "a"}).shown.pop()
    return run


def corrected(mistake):
    return twelve(lambda run, n: mistake(run, n).search(f"About {TOPICS[n]}.", TOPICS[n]))


def not_json(run, number):
    raw = {"c": f"{{query: {TOPICS[number]}"}
    return run.call("search", {}, "Could not run it.", error=True, raw_arguments=raw)


def no_such_tool(run, number):
    return run.call("lookup", {"q": TOPICS[number]}, f"No lookup for {TOPICS[number]}", error=True)


def wrong_field(run, number):
    return run.call("search", {"q": TOPICS[number]}, "0 bytes searched")


def cut_short(run, number):
    return run.call("write", {"path": TOPICS[number]}, "No content.", error=True, stop="max_tokens")


def edit_and_test(run, number, failing):
    run.call("write", {"path": "shop.py", "text": f"title = {about(number)!r}"}, "Saved.")
    return run.call("bash", {"command": "pytest"}, f"{failing} failed", error=True)


def hand_off(run, speaker, receiver):
    run.set_up(system=f"You are the {speaker} agent. Help the customer.")
    return run.call(f"transfer_to_{receiver}", {}, f"Transferred to {receiver}.")


def pass_back(run, number):
    return hand_off(run, *[DESKS, DESKS[::-1]][number % 2])


def work_and_pass_back(run, number):
    return pass_back(run, number).search(about(number), TOPICS[number])


def delegating(depth):
    run = Run([*TOOLS, tool("task")]).use("task", {"prompt": "Find the refund policy."})
    run.events[0].depth = depth
    return run


def compact(run, summary):
    run.hear("Summarise the conversation so far.").say(summary)
    run.shown[:] = run.shown[:1]
    return run.hear(f"Summary of the conversation: {summary}")


def work_and_compact(run, number):
    return compact(run.search(about(number), TOPICS[number]), f"So far: {about(number)}")


def farewell(run, number):
    return run.say("Goodbye! Is there anything else?").hear("No, thank you. Goodbye!")


PAIRS = {
    "empty-result": (
        twelve(lambda run, n: run.search("[]")),
        twelve(lambda run, n: run.search("[]", TOPICS[n])),
    ),
    "ignored-result": (
        twelve(lambda run, n: run.call("write", {"to": "a"}, f'{{"ok": true, "id": {7000 + n}}}')),
        twelve(lambda run, n: run.call("bash", {"command": "next"}, f"Page on {TOPICS[n]}")),
    ),
    "same-error": (
        twelve(lambda run, n: run.search("No index named orders.", error=True)),
        Run().times(3, lambda run, n: edit_and_test(run, n, failing=3)),
    ),
    "call-cycle": (
        twelve(lambda run, n: run.search(f"About {TOPICS[n % 3]}.", TOPICS[n % 3])),
        Run().times(7, lambda run, n: run.search(f"About {TOPICS[n % 4]}.", TOPICS[n % 4])),
    ),
    "reworded-call": (
        twelve(
            lambda run, n: run.search(POLICY, ["Refund policy", "policy: refund"][n % 2] + "?" * n)
        ),
        twelve(lambda run, n: run.call("write", {"path": TOPICS[n], "text": POLICY}, POLICY)),
    ),
    "busy-polling": (
        Run().times(25, lambda run, n: run.call("status", {}, "status: running")),
        Run(pace=300).times(25, lambda run, n: run.call("status", {}, "status: running")),
    ),
    "evicted-result": (
        twelve(read_then_trim),
        twelve(lambda run, n: read_then_trim(run, n, TOPICS[n // 2])),
    ),
    "broken-history": (twelve(drop_the_exchange), twelve(keep_a_window)),
    "handoff-cycle": (twelve(pass_back, tools=TEAM), twelve(work_and_pass_back, tools=TEAM)),
    "resent-request": (resending(samples_before=126), resending(samples_before=100)),
    "recursive-delegation": (delegating(depth=6), delegating(depth=2)),
    "unchanged-outcome": (
        Run().times(20, lambda run, n: edit_and_test(run, n, failing=3)),
        Run().times(20, lambda run, n: edit_and_test(run, n, failing=20 - n)),
    ),
    "counting-arguments": (
        Run().times(20, lambda run, n: run.call("bash", {"page": n + 1}, "[]")),
        Run().times(20, lambda run, n: run.call("bash", {"page": n + 1}, about(n))),
    ),
    "unknown-tool": (twelve(no_such_tool), corrected(no_such_tool)),
    "invalid-json": (twelve(not_json), corrected(not_json)),
    "schema-violation": (twelve(wrong_field), corrected(wrong_field)),
    "truncated-call": (
        twelve(cut_short),
        twelve(lambda run, n: run.say(f"On {TOPICS[n]}", "max_tokens").hear("Continue.")),
    ),
    "unparsed-action": (
        twelve(lambda run, n: run.say(TOPICS[n]).hear("Could not parse your reply."), tools=[]),
        twelve(
            lambda run, n: run.say(f"```\ntouch {TOPICS[n]}\n```").hear("OK"),
            tools=[],
            warm_up=False,
        ),
    ),
    "provider-outage": (
        twelve(lambda run, n: run.fail(529, "overloaded_error")),
        corrected(lambda run, n: run.times(3, lambda run, _: run.fail(529))),
    ),
    "tool-outage": (
        twelve(lambda run, n: run.search(f"10:00:{n:02} [pid {n * 977}] Connection refused")),
        corrected(lambda run, n: run.search("503 Service Unavailable", TOPICS[n], error=True)),
    ),
    "not-retryable": (
        twelve(lambda run, n: run.fail(429, "rate_limit_error", "Monthly usage limit reached.")),
        Run().fail(400, "invalid_request_error").end("failed"),
    ),
    "forced-tool-choice": (
        Run(tool_choice={"type": "any"}).search("a"),
        Run(FINISHING, tool_choice={"type": "any"}).search("a"),
    ),
    "schema-beside-tools": (
        twelve(lambda run, n: run.search(POLICY), response_format=ANSWER_FORMAT),
        twelve(lambda run, n: run.search(about(n), TOPICS[n]), response_format=ANSWER_FORMAT),
    ),
    "stop-ignored": (
        twelve(lambda run, n: run.say(f"It is {TOPICS[n]}.")).end("finished", "end_turn"),
        twelve(lambda run, n: run.say(f"It is {TOPICS[n]}.", "pause_turn")),
    ),
    "repeated-exchange": (
        twelve(farewell),
        twelve(lambda run, n: run.say("Done. Is there anything else?").hear(about(n))),
    ),
    "stop-vetoed": (
        twelve(lambda run, n: run.say(TOPICS[n]).hear(f"Keep going. {30 - n} steps left.")),
        twelve(lambda run, n: run.search(POLICY).say("Yes.").hear(f"And order {1000 + n}?")),
    ),
    "finish-not-honoured": (
        twelve(lambda run, n: run.call("submit_answer", {"a": TOPICS[n]}, "Ok."), tools=FINISHING),
        twelve(lambda run, n: run.call("submit_claim", {"claim_id": n}, "Ok."), tools=[]),
    ),
    "cap-not-enforced": (
        twelve(lambda run, n: run.search(f"Step budget exhausted ({n + 9}/8).", TOPICS[n])),
        Run().search("Step budget exhausted.", error=True).say("Here is what I have."),
    ),
    "permanent-error": (
        twelve(
            lambda run, n: run.call("bash", {"command": TOPICS[n]}, "Sandbox gone.", error=True)
        ),
        twelve(
            lambda run, n: run.call("bash", {"command": n}, f"Missing {TOPICS[n]}.", error=True)
        ),
    ),
    "decaying-reply": (
        Run().times(5, lambda run, n: run.say("I will check it again. " * 200, "max_tokens")),
        Run().say("\n".join(f"| {n} | {about(n)} |" for n in range(200)), "max_tokens"),
    ),
    "futile-compaction": (
        twelve(lambda run, n: compact(run, "The user wants the refund policy of a shop.")),
        twelve(work_and_compact),
    ),
    "hung-tool": (slow_tool(seconds=30, turns=1), slow_tool(seconds=2, turns=12)),
    "missing-result": (
        Run().use("search", {"query": "a"}).say("Done."),
        Run().use("search", {"query": "a"}),
    ),
    "orphan-result": (
        answered(result_block("c", "x"), result_block("other", "y")),
        answered(result_block("c", "x"), text_block("A reminder.")),
    ),
    "duplicate-result": (
        answered(result_block("c", "x"), result_block("c", "y")),
        answered(result_block("c", "x") | {"status": "running"}, result_block("c", "y")),
    ),
    "altered-turn": (
        sent_back([{"type": "tool_use", "id": "c", "name": "search", "input": {}}]),
        sent_back([{"type": "tool_use", "id": "c", "name": "search", "input": {"query": "a"}}]),
    ),
    "escaped-loop": (
        twelve(lambda run, n: run.search("[]")).say("Nothing.").end("finished", "end_turn"),
        Run().search("[]").search("[]").say("Nothing.").end("finished", "end_turn"),
    ),
    "possible-stall": (
        Run().times(4, lambda run, n: run.search("[]")).end("capped", "max_steps"),
        Run().times(4, lambda run, n: run.search(about(n))).end("capped", "max_steps"),
    ),
    "cap-while-progressing": (Run().end("capped", "max_steps"), Run().say("Done.").end("finished")),
    "unanswered-request": (slow_reply(seconds=90), slow_reply(seconds=1)),
    "tools-unused": (
        Run(warm_up=False).say("Paris.").end("finished"),
        Run([], warm_up=False).say("Paris.").end("finished"),
    ),
    "lead-up": (
        Run().search("Timed out", "a", error=True).times(9, lambda run, n: run.search("[]")),
        Run().search("Timed out", "a", error=True).search("Found.", "a").search("[]"),
    ),
}


def test_every_rule_has_a_pair():
    assert PAIRS.keys() == RULES.keys() - {"reviewed"}  # which only a model applies


@pytest.mark.parametrize("name", PAIRS)
def test_the_rule_fires(name):
    verdict = PAIRS[name][0].verdict()
    assert name in [finding.rule for finding in verdict.findings]
    if cause := RULES[name].cause:
        assert (verdict.runaway, verdict.cause, verdict.rule) == (True, cause, name)
    others = ("forced-tool-choice", "hung-tool", "recursive-delegation", "resent-request")
    if cause and name not in others:
        assert verdict.onset.call == (3 if name == "unchanged-outcome" else 2)  # after an edit
        assert verdict.guard is not None


@pytest.mark.parametrize("name", PAIRS)
def test_the_look_alike_is_left_alone(name):
    verdict = PAIRS[name][1].verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)
    assert name not in [finding.rule for finding in verdict.findings]


@pytest.mark.parametrize("name", [name for name in PAIRS if RULES[name].cause])
def test_the_printed_line_silences_it(name):
    import tomllib

    run = PAIRS[name][0]
    ((key, value),) = tomllib.loads(run.verdict().silence).items()
    verdict = run.verdict(**{key.replace("-", "_"): value})
    assert (verdict.runaway, verdict.guard) == (False, None)


@pytest.mark.parametrize(
    ("result", "flagged", "rule"),
    [
        ("", False, "empty-result"),
        ("null", False, "empty-result"),
        ('{"results": [], "total": 0}', False, "empty-result"),
        ("(no output)\n(exit_code=0)", False, "empty-result"),
        ('{"results": [], "request_id": "r1"}', False, "empty-result"),
        ("0", False, "ignored-result"),
        ("No such file or directory: src/billing/quota.py", True, "same-error"),
        ("FAILED tests/test_rate_limit.py::test_burst", True, "same-error"),
        ("The service refused the connection.", False, "tool-outage"),
        ("Tool 'search' has reached its usage limit of 5 times.", False, "cap-not-enforced"),
        ("If the gateway answers 503 Service Unavailable, page someone.", False, "ignored-result"),
        (POLICY * 5 + "Connection refused", False, "ignored-result"),
        ("cat: a: No such file or directory", False, "same-error"),
        ("built\n(exit_code=2)", False, "same-error"),
        ("HTTP 404 Not Found", True, "same-error"),
        ("upstream connect error: 502 Bad Gateway", False, "tool-outage"),
        ("ReadTimeout: the request timed out", True, "tool-outage"),
        ('{"error": "rate_limited", "retry_after": 3}', False, "tool-outage"),
        ("The service is down for maintenance.", True, "tool-outage"),
        ("You exceeded your current quota.", True, "not-retryable"),
        ("Maximum number of iterations reached.", True, "cap-not-enforced"),
        ("You have used all 10 tool calls.", False, "cap-not-enforced"),
        ("Limit reached: 10 tool calls per run.", True, "cap-not-enforced"),
        ("Rate limit exceeded: 10 calls per minute.", True, "tool-outage"),
        ("Saved. You may take a maximum of 40 steps.", False, "ignored-result"),
        ("compiling\n" * 80 + "curl: (7) Failed to connect to db", False, "tool-outage"),
        ("compiling\n" * 80 + "KeyError: 'a'", False, "same-error"),
        ("RangeError: Maximum call stack size exceeded", True, "same-error"),
    ],
)
def test_wording_decides_between_rules(result, flagged, rule):
    assert twelve(lambda run, n: run.search(result, error=flagged)).verdict().rule == rule


def test_the_final_phase_names_the_cause_and_the_earlier_failure_is_the_lead_up():
    run = Run().times(2, lambda run, n: run.search("503 Service Unavailable", error=True))
    verdict = run.times(38, lambda run, n: run.search("[]")).verdict()
    assert (verdict.rule, verdict.onset.call, verdict.wasted.turns) == ("empty-result", 4, 37)
    assert "38 times" in verdict.summary
    assert [(found.rule, found.first) for found in verdict.findings[1:]] == [("lead-up", 5)]


def test_being_unable_to_stop_comes_before_an_outage():
    run = twelve(lambda run, n: run.search("503", error=True), tool_choice={"type": "any"})
    assert run.verdict().rule == "forced-tool-choice"


def test_a_rejected_finish_call_is_malformed():
    tools = [*TOOLS, tool("finish", QUERY)]
    run = twelve(lambda run, n: run.call("finish", {"a": n}, "No.", error=True), tools=tools)
    assert run.verdict().rule == "schema-violation"


def test_without_a_tool_list_the_harness_is_believed_but_a_command_is_not():
    def rule(result):
        return twelve(lambda run, n: run.search(result), tools=None, requests=False).verdict().rule

    assert rule("Error: unknown tool 'search'") == "unknown-tool"
    assert rule("Error: unknown function f\n(exit_code=1)") == "same-error"


def test_a_kill_long_into_a_tool_is_a_hang_but_not_once_it_has_returned():
    def serving():
        return Run().use("bash", {"command": "serve"}).add(ToolStart(id="c", name="bash")).wait(90)

    assert serving().end("interrupted", "SIGTERM").verdict().rule == "hung-tool"
    assert not serving().add(ToolEnd(id="c")).end("interrupted", "SIGTERM").verdict().runaway


@pytest.mark.parametrize("tools", [TOOLS, None], ids=["listed", "unlisted"])
def test_guessing_at_the_names_of_tools_is_one_mistake(tools):
    def guess(run, n):
        name = f"find_{TOPICS[n]}"
        run.call(name, {"query": "refunds"}, f"Error: unknown tool '{name}'", error=True)

    verdict = twelve(guess, tools=tools).verdict()
    assert (verdict.rule, verdict.onset.call) == ("unknown-tool", 2)
    assert verdict.guard is not None


def test_json_that_is_broken_in_a_new_way_each_time_is_one_mistake():
    attempts = [
        ("{query: refunds}", "Expecting property name enclosed in double quotes"),
        ('{"query": "refunds', "Unterminated string starting at"),
        ('{"query" "refunds"}', "Expecting ':' delimiter"),
        ('{"query": "refunds"}}', "Extra data"),
        ('{"query": refunds}', "Expecting value"),
        ('{"query": "re\\funds\\q"}', "Invalid escape"),
        ('{"query": "refunds" "page": 1}', "Expecting ',' delimiter"),
        ('{"query": "refunds\n"}', "Invalid control character at"),
        ('{"query": "refunds",}', "Illegal trailing comma before end of object"),
    ]
    run = Run()
    for raw, complaint in attempts:
        run.call(
            "search", {}, f"{complaint}: char {len(raw)}", error=True, raw_arguments={"c": raw}
        )
    verdict = run.verdict()
    assert verdict.rule == "invalid-json"
    assert verdict.onset.call == 2
