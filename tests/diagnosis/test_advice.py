"""The fix names the root that the run shows, and is never one that would break a working agent."""

import json

import pytest
from runs import TOOLS, TOPICS, Run, about, tool

from agentloop.diagnosis.engine import Engine
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import call_block, result_block


def capped(run):
    return run.end("capped", "max_steps").verdict()


def test_hand_offs_that_take_effect_are_a_cycle_between_two_named_agents():
    def step(run, n):
        speaker, receiver = [("triage", "refunds"), ("refunds", "triage")][n % 2]
        run.call(f"transfer_to_{receiver}", {}, "Transferred.", agent=f"{speaker.title()} desk")

    tools = [*TOOLS, tool("transfer_to_triage"), tool("transfer_to_refunds")]
    verdict = capped(Run(tools).times(12, step))
    assert verdict.rule == "handoff-cycle"
    assert all(name in verdict.summary for name in ("Triage desk", "Refunds desk"))
    assert "exit" not in verdict.fix.lower()


def test_a_dialogue_that_repeats_is_not_told_to_end_at_its_first_question():
    run = Run().say("Which order is it?").hear("The blue lamp, bought last week.")
    run.say("Do you have the receipt?").hear("Somewhere in my inbox, I suppose.")
    run.times(10, lambda run, n: run.say("I need the receipt.").hear("I cannot find it."))
    verdict = capped(run)
    assert verdict.rule == "repeated-exchange"
    assert "exchange repeats" in verdict.fix
    assert "no calls" not in verdict.fix


def test_a_result_that_is_asked_for_again_may_lack_what_was_wanted():
    placeholder = '{"flights": [{"number": "TBD", "price": "TBD"}], "total": 14}'
    verdict = capped(Run().times(12, lambda run, n: run.search(placeholder, "all flights")))
    assert verdict.rule == "ignored-result"
    assert verdict.fix.startswith("Check that search returns all")


def test_a_call_left_in_the_text_is_unparsed_and_no_tool_is_invented():
    written = '<tool_call>{"name": "search", "arguments": {"query": "refunds"}}</tool_call>'
    run = Run().times(12, lambda run, n: run.say(written).hear("Any news on my refund?"))
    verdict = capped(run)
    assert (verdict.rule, verdict.tools) == ("unparsed-action", ())
    assert "parse" in verdict.fix
    assert "action(" not in verdict.summary


def test_a_form_that_the_tool_refuses_is_malformed_though_no_schema_says_so():
    run = Run([*TOOLS, tool("book")])
    in_figures = ["3/4/26", "04.03.2026", "2026/03/04", "20260304", "03-04-2026", "2026-3-4"]
    in_words = ["4 March", "March 4th", "next Wednesday", "Wed", "4-Mar", "the fourth"]
    for day in in_figures + in_words:
        run.call("book", {"day": day}, "Invalid date format.", error=True)
    verdict = capped(run)
    assert verdict.cause == "malformed_arguments"
    assert "the form that book accepts" in verdict.fix


def test_a_cycle_in_which_every_call_fails_gives_the_error_first():
    def step(run, n):
        run.call("git", {"action": "push"}, "rejected: fetch first", error=True)
        run.call("git", {"action": "pull"}, "fatal: divergent branches", error=True)

    verdict = capped(Run([*TOOLS, tool("git")]).times(6, step))
    assert verdict.summary.startswith('Stuck on the error "fatal: divergent branches".')
    assert "the error that git returns" in verdict.fix


def test_one_request_that_always_gets_a_500_may_have_a_bad_payload():
    def fix(status):
        return Run().times(8, lambda run, n: run.fail(status).wait(2**n)).verdict().fix

    assert ("payload" in fix(500), "payload" in fix(529)) == (True, False)
    assert "message 4" in fix(500)


def test_calls_that_all_arrive_empty_point_to_the_adapter():
    def fix(arguments):
        run = Run().times(12, lambda run, n: run.call("search", arguments, "No.", error=True))
        return capped(run).fix

    assert ("adapter" in fix({}), "adapter" in fix({"q": "refunds"})) == (True, False)


def test_a_history_that_grows_while_its_tokens_do_not_points_to_the_server():
    def verdict(growth, size=612):
        def step(run, n):
            run.search(about(0), usage={"input_tokens": size + n * growth, "output_tokens": 10})

        return capped(Run(warm_up=False).times(12, step))

    assert (verdict(0).rule, verdict(40).rule) == ("broken-history", "ignored-result")
    assert "server or the adapter" in verdict(0).fix
    assert {verdict(0, canned).rule for canned in (12, 100, 1000)} == {"ignored-result"}


def test_summary_after_summary_means_that_compaction_frees_nothing():
    def step(run, n):
        run.hear("Your context is full. Write a summary.")
        run.say(f"The user wants the refund policy, and I have read the README. {TOPICS[n % 2]}")
        del run.shown[1:-1]

    verdict = capped(Run().times(12, step))
    assert verdict.rule == "futile-compaction"
    assert "frees too little" in verdict.fix


def test_a_success_is_not_called_a_failure_because_only_its_exit_status_differs_from_one():
    run = Run()
    for status, query in [(0, "build"), (1, "lint"), (0, "clean"), *[(0, "write")] * 12]:
        run.search(f"(no output)\n\n(exit_code={status})", query)
    verdict = capped(run)
    assert verdict.runaway
    assert "failed" not in verdict.summary


def test_evidence_names_a_message_once_though_it_holds_the_call_twice():
    def twice(run, n):
        ids = [f"{n}a", f"{n}b"]
        run.reply(*(call_block(each, "search", {"query": "refunds"}) for each in ids))
        run.results(*(result_block(each, "[]") for each in ids))

    (evidence,) = capped(Run().times(8, twice)).evidence
    assert len(set(evidence.messages)) == len(evidence.messages) == 3


def failing(error, arguments=None, **options):
    call = arguments or {"command": "deploy --env prod"}
    return Run(**options).times(12, lambda run, n: run.call("bash", call, error, error=True))


MESSAGE = "Unknown environment 'prod'. Did you mean 'production'?"


@pytest.mark.parametrize(
    "error",
    [
        MESSAGE,
        json.dumps({"request": "x" * 300, "error": {"code": 17, "message": MESSAGE}}),
        json.dumps({"exit_code": 2, "stdout": "", "stderr": MESSAGE}),
        "".join(f"Building {topic}\n" for topic in TOPICS * 3) + f"error: {MESSAGE}\nDone in 3 s",
    ],
)
def test_the_summary_opens_with_the_error_in_its_own_words(error):
    lead, _, rest = capped(failing(error)).summary.partition('". ')
    assert lead.startswith('Stuck on the error "')
    assert lead.endswith(MESSAGE)
    assert rest == "bash(command: deploy --env prod) got it 12 times."


def test_long_json_is_quoted_as_its_fields():
    record = json.dumps({"order": 7, "items": [{"name": about(n)} for n in range(9)]})
    summary = capped(Run().times(12, lambda run, n: run.search(record))).summary
    assert summary.startswith(f'Stuck on the result "order: 7, items: name: {about(0)}; name:')


@pytest.mark.parametrize("flag", [{"isError": True}, {}])
def test_an_error_inside_an_mcp_envelope_that_was_stored_as_text_is_an_error(flag):
    text = MESSAGE if flag else f"Error: {MESSAGE}"
    envelope = json.dumps({"content": [{"type": "text", "text": text}], **flag})
    verdict = capped(Run().times(12, lambda run, n: run.search(envelope)))
    assert verdict.rule == "same-error"
    assert verdict.summary.startswith(f'Stuck on the error "{text}".')


def test_no_fix_says_that_an_error_cannot_be_got_round():
    def guess(run, n):
        run.call("write", {"path": TOPICS[n]}, "Permission denied.", error=True)

    for verdict in map(capped, [failing(MESSAGE, {"env": "prod"}), Run().times(12, guess)]):
        assert "call that would work" in verdict.fix
        assert "cannot help" not in verdict.fix


def test_refused_edits_with_reads_in_between_are_blamed_on_the_refusal():
    def step(run, n):
        run.call("bash", {"command": "cat a.py"}, about(0) * 9)
        run.call("bash", {"command": "cat -n a.py"}, about(1) * 9)
        edit = {"path": "a.py", "old": f"x = {about(n)}", "new": "x = 1"}
        run.call("write", edit, "No match for the old text.", error=True)

    verdict = capped(Run().times(8, step))
    assert verdict.summary.startswith('Stuck on the error "No match for the old text.".')
    assert "the error that write returns" in verdict.fix


@pytest.mark.parametrize(
    ("error", "advice"),
    [("Command timed out after 120 s", "Raise its timeout"), ("Connection timed out", "back-off")],
)
def test_work_that_outlasts_its_timeout_is_not_told_to_retry(error, advice):
    assert advice in capped(failing(error, {"env": "prod"})).fix


def test_a_shell_is_told_to_raise_its_timeout_but_never_to_run_a_command_again():
    assert "Raise its timeout" in capped(failing("Command timed out after 120 s")).fix
    assert "back-off" not in capped(failing("Connection timed out")).fix


@pytest.mark.parametrize(
    ("arguments", "is_shell"),
    [
        ({"command": "cat > a.c << 'EOF'\nint x;\nEOF", "workdir": "src"}, True),
        ({"command": "make", "timeout": 60, "description": "Build it"}, True),
        ({"cmd": ["bash", "-lc", "touch a"]}, True),
        ({"code": "save(frame)"}, True),
        ({"command": "view", "path": "a.c"}, False),
        ({"code": "SAVE-10"}, False),
        ({"query": "touch a"}, False),
    ],
)
@pytest.mark.parametrize(
    ("result", "note"),
    [("", "ran and had nothing to report"), ("Error: no such target", "act on that error")],
)
def test_a_tool_that_runs_the_models_command_is_not_blamed_for_its_output(
    arguments, is_shell, result, note
):
    run = Run([*TOOLS, tool("do")]).times(12, lambda run, n: run.call("do", arguments, result))
    fix = capped(run).fix
    assert (note in fix, fix.startswith("Change ")) == (is_shell, not is_shell)
    assert ("environment" in fix) == (is_shell and bool(result))


def test_the_guard_does_not_say_that_a_silent_command_found_nothing():
    run = Run().times(12, lambda run, n: run.call("bash", {"command": "echo 1 > a"}, ""))
    engine = Engine(run.events[0], Settings())
    for event in run.events[1:]:
        engine.feed(event)
    note, _, result = engine.remedies()
    assert all("ran and had nothing to report" in text for text in (note, result))


def test_a_fallback_that_bounces_between_models_is_named():
    def step(run, n):
        run.set_up(model=["large", "small"][n // 3 % 2]).fail(529)

    assert "between models" in Run().times(12, step).verdict().fix


def test_a_task_that_is_sent_again_after_every_result_is_named():
    run = Run().times(12, lambda run, n: run.search(about(0)).hear("Find the refund policy."))
    assert capped(run).fix.startswith("Add the task to the history once")


@pytest.mark.parametrize(
    ("start", "system", "instructions"),
    [
        ({"origin": "claude-code"}, "", "CLAUDE.md"),
        ({"origin": "proxy", "options": {"command": ["/usr/bin/gemini", "-p"]}}, "", "GEMINI.md"),
        ({"origin": "har"}, "You are a coding agent running in the Codex CLI.", "AGENTS.md"),
        ({"origin": "gemini-contents"}, "You are Claude, a helpful assistant.", None),
        ({"origin": "proxy", "options": {"command": ["python", "codex.py"]}}, "", None),
    ],
)
def test_the_user_of_a_coding_agent_gets_a_fix_that_they_control(start, system, instructions):
    run = failing(MESSAGE, {"env": "prod"}, system=system)
    for name, value in start.items():
        setattr(run.events[0], name, value)
    fix = capped(run).fix
    assert fix.startswith(f"Add this to {instructions}: " if instructions else "Change the error")
    assert ("--guard-mode steer" in fix) == bool(instructions)
    assert MESSAGE not in fix


def test_a_fix_that_the_run_does_not_ground_says_so():
    forced = Run(tool_choice={"type": "any"}).times(12, lambda run, n: run.search("[]"))
    assert ["--review" in capped(run).fix for run in (failing(MESSAGE), forced)] == [True, False]
