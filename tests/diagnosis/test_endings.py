"""What is said of how a run ended: a runaway, a possible stall, progress, or a loop it escaped."""

import json
import re
from pathlib import Path

import pytest
from runs import TOPICS, Run, about

import agentloop
from agentloop.trace.blocks import text_block
from agentloop.trace.events import ToolStart


def working(turns=10, **options):
    return Run(**options).times(turns, lambda run, n: run.search(about(n), TOPICS[n]))


def repeating(run, times):
    return run.times(times, lambda run, n: run.search("[]"))


def rejected(run, times):
    return run.times(times, lambda run, n: run.say(about(n)).hear("Could not parse your reply."))


def found(verdict):
    return [finding.rule for finding in verdict.findings]


def test_a_higher_cap_is_advised_with_the_evidence_of_progress():
    (finding,) = working().end("capped", "max_steps").verdict().findings
    assert finding.rule == "cap-while-progressing"
    assert "8 of the last 8" in finding.summary


@pytest.mark.parametrize(
    "run",
    [
        Run(warm_up=False),
        Run(warm_up=False).use("search", {"query": "refunds"}),
        repeating(working(), 4),
        working().times(7, lambda run, n: run.search(about(n), TOPICS[n])),
        working().times(12, lambda run, n: run.call("status", {}, "status: running")),
        rejected(Run([], warm_up=False), 3),
    ],
    ids=["no turn", "no result", "repeating", "reading again", "waiting", "rejected"],
)
def test_without_evidence_of_progress_no_higher_cap_is_advised(run):
    assert "cap-while-progressing" not in found(run.end("capped", "max_steps").verdict())


@pytest.mark.parametrize("times", range(8))
def test_a_capped_run_gets_exactly_one_of_the_three_answers(times):
    verdict = repeating(working(), times).end("capped", "max_steps").verdict()
    warnings = {"possible-stall", "cap-while-progressing"}.intersection(found(verdict))
    assert verdict.runaway + len(warnings) == 1


def test_a_run_that_finished_is_no_possible_stall():
    assert (
        found(repeating(working(), 4).say("Nothing.").end("finished", "end_turn").verdict()) == []
    )


@pytest.mark.parametrize(("times", "reason"), [(3, None), (3, "exit_format"), (0, "exit_format")])
def test_a_harness_that_gave_up_on_the_format_has_recorded_its_own_diagnosis(times, reason):
    verdict = rejected(working(3), times).end("failed", reason).verdict()
    assert (verdict.rule, verdict.onset.turn) == ("unparsed-action", 5 if times else 4)
    assert ("Could not parse your reply." in verdict.summary) == bool(times)


@pytest.mark.parametrize(
    ("status", "times", "state"), [(429, 3, "runaway"), (429, 1, "unclear"), (500, 3, "unclear")]
)
def test_a_session_that_ends_on_a_rate_limit_after_retries_ran_away(status, times, state):
    run = working().times(times, lambda run, n: run.fail(status, message="Slow down."))
    assert run.end("failed").verdict().state == state


NOTICE = "You have hit your usage limit. It resets at noon."


@pytest.mark.parametrize(("jobs", "last_state"), [(3, "unclear"), (9, "runaway")])
def test_a_limit_notice_that_arrives_as_a_reply_is_a_loop_across_conversations(jobs, last_state):
    def entry(reply):
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Do job 7."}]})
        said = {"role": "assistant", "content": [text_block(reply)], "stop_reason": "end_turn"}
        request = {"method": "POST", "url": "http://127.0.0.1/v1/messages"}
        response = {"status": 200, "content": {"text": json.dumps(said)}}
        return {"request": request | {"postData": {"text": body}}, "response": response}

    def states(reply):
        Path("a.har").write_text(json.dumps({"log": {"entries": [entry(reply)] * jobs}}))
        return [verdict.state for verdict in agentloop.diagnose("a.har")]

    assert states(NOTICE)[-1] == last_state
    assert set(states("Your usage limit is 5 GB, and it resets at noon.")) == {"sound"}


@pytest.mark.parametrize(
    ("run", "state", "ended_itself"),
    [
        (working().say("A month.").end("finished", "end_turn"), "sound", True),
        (working(requests=False).say("A month."), "sound", True),
        (working(), "sound", False),
        (working().end("capped", "max_steps"), "sound", False),
        (Run(warm_up=False).end("capped", "deadline"), "unclear", False),
        (Run(warm_up=False).use("search", {"query": "refunds"}), "unclear", False),
        (Run(warm_up=False).say("It is a", "max_tokens"), "unclear", False),
        (working().fail(500).end("failed"), "unclear", False),
        (repeating(working(), 4).end("capped", "max_steps"), "unclear", False),
        (working().times(12, lambda run, n: run.search("[]", f"{TOPICS[n]}s")), "unclear", False),
        (repeating(working(), 9), "runaway", False),
    ],
)
def test_a_run_is_sound_only_on_evidence(run, state, ended_itself):
    verdict = run.verdict()
    assert (verdict.state, verdict.ended_itself) == (state, ended_itself)
    assert verdict.runaway == (state == "runaway")
    assert state == "unclear" or "possible-stall" not in found(verdict)


def with_its_result(text):
    return lambda run: run.search(text)


INTERRUPTIONS = {
    "a person": lambda run: run.hear("Stop, that is enough."),
    "escape": lambda run: run.hear("[Request interrupted by user]"),
    "another language": lambda run: run.hear("停下来"),
    "a hook": lambda run: run.hear("PostToolUse hook error: too many searches", "loop"),
    "a reminder": lambda run: run.hear("<system-reminder>Change your approach.</system-reminder>"),
    "a loop detector": with_its_result("[]\nLoop detected: this call has been made before."),
    "a step limit": with_its_result("Maximum number of iterations reached."),
    "a rejected call": with_its_result("The user doesn't want to proceed with this tool use."),
}
LAST_TURNS = {
    "nothing": lambda run: run,
    "an answer": lambda run: run.say("I have stopped."),
    "one new call": lambda run: run.search(about(20), "elms"),
    "a call that is cut off": lambda run: run.use("bash", {"command": "pwd"}),
}


@pytest.mark.parametrize("times", [6, 200])
@pytest.mark.parametrize("last_turn", LAST_TURNS)
@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_a_loop_that_someone_else_ended_is_a_runaway(interruption, last_turn, times):
    run = LAST_TURNS[last_turn](INTERRUPTIONS[interruption](repeating(Run(), times)))
    for verdict in (run.verdict(), run.end("finished", "end_turn").verdict()):
        assert (verdict.rule, verdict.onset.call) == ("empty-result", 2)
        assert "escaped-loop" not in found(verdict)


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_real_work_after_an_interruption_is_an_escape(interruption):
    run = INTERRUPTIONS[interruption](repeating(Run(), 200))
    run.times(3, lambda run, n: run.search(about(n), TOPICS[n]))
    for verdict in (run.verdict(), run.say("A month.").end("finished", "end_turn").verdict()):
        assert not verdict.runaway
        assert "escaped-loop" in found(verdict)


@pytest.mark.parametrize(
    ("last", "runaway"),
    [
        (lambda run: run.search("Exiting: the cost limit is spent.", "elms"), True),
        (lambda run: run.say("Agent stopped due to iteration limit or time limit."), True),
        (lambda run: run.say("I will now look at the", "max_tokens"), True),
        (lambda run: run.say("I am blocked by an empty index."), False),
        (lambda run: run.say("Nothing.").hear("Thank you, that is all."), False),
        (lambda run: run.search(about(1), "elms").say("A month."), False),
        (lambda run: run.call("final_answer", {"text": "Nothing."}, "Ok."), False),
    ],
)
def test_only_the_agents_own_last_word_is_an_escape(last, runaway):
    assert last(repeating(Run(), 12)).verdict().runaway == runaway


@pytest.mark.parametrize("answers", [False, True])
def test_a_person_who_ends_a_loop_of_reminders_is_no_escape(answers):
    run = Run().times(12, lambda run, n: run.say("It is done.").hear("Keep going."))
    run.say("It is done.").hear("Stop, that is enough.")
    assert (run.say("I have stopped.") if answers else run).verdict().rule == "stop-vetoed"


@pytest.mark.parametrize("outcome", [None, "interrupted", "failed"])
def test_stopping_inside_a_tool_is_no_hang_unless_time_was_seen_to_pass(outcome):
    run = Run().use("bash", {"command": "make"}).add(ToolStart(id="c", name="bash")).wait(2)
    verdict = (run.end(outcome) if outcome else run).verdict()
    assert (verdict.runaway, verdict.guard) == (False, None)


WITHDRAWALS = [{"tools": None}, {"tool_choice": {"type": "none"}}]


def made_to_answer(run, withdrawal):
    run.hear("An agent got stuck on this task. Give the best answer that you can.")
    return run.set_up(**withdrawal).say("Refunds probably take a month.")


@pytest.mark.parametrize("withdrawal", WITHDRAWALS)
def test_a_last_answer_forced_by_withdrawing_the_tools_is_no_escape(withdrawal):
    verdict = made_to_answer(repeating(Run(), 12), withdrawal).end("finished", "end_turn").verdict()
    assert verdict.rule == "empty-result"
    assert (verdict.onset.call, found(verdict)) == (2, ["empty-result"])


@pytest.mark.parametrize("withdrawal", WITHDRAWALS)
def test_a_forced_last_answer_after_real_work_is_no_runaway(withdrawal):
    assert not made_to_answer(working(), withdrawal).end("finished", "end_turn").verdict().runaway


def retold(run, query, result):
    run.use("search", {"query": query})
    return run.hear(f"Observation:\n{result}")


def test_a_history_that_is_always_retold_as_text_is_not_broken():
    run = Run(warm_up=False).times(10, lambda run, n: retold(run, TOPICS[n], about(n)))
    assert found(run.say("A month.").end("finished", "end_turn").verdict()) == []


def test_a_loop_in_a_retold_history_is_blamed_on_the_call():
    run = Run(warm_up=False).times(2, lambda run, n: retold(run, TOPICS[n], about(n)))
    verdict = run.times(12, lambda run, n: retold(run, "refunds", about(9))).verdict()
    assert (found(verdict), verdict.onset.call) == (["ignored-result"], 2)


def test_a_stuck_run_with_a_retold_history_and_a_forced_answer_is_a_runaway():
    run = Run(warm_up=False).times(2, lambda run, n: retold(run, TOPICS[n], about(n)))
    run.times(12, lambda run, n: retold(run, "refunds", about(9)))
    verdict = made_to_answer(run, {"tools": None}).end("finished", "end_turn").verdict()
    assert found(verdict) == ["ignored-result"]


@pytest.mark.parametrize("pages", [2, 4])
def test_nested_loops_never_waste_more_turns_than_the_run_has(pages):
    def episode(run, number):
        """A loop over new pages, tied to those before it by one search that they all make."""

        def read(run, n):
            page = about(number * pages + n % pages)
            run.search(page, page.split()[1])

        repeating(run.times(pages, read).search("[]").times(2 * pages, read), 2)

    run = Run().times(8, episode).say("Nothing.").end("finished")
    verdict = run.verdict()
    escapes = [each.summary for each in verdict.findings if each.rule == "escaped-loop"]
    wasted = sum(int(re.search(r"wasted (\d+) turn", summary)[1]) for summary in escapes)
    assert 0 < wasted < verdict.turns


@pytest.mark.parametrize("is_stuck", [True, False])
def test_code_cut_at_a_stop_sequence_is_an_action_and_its_forced_answer_no_escape(is_stuck):
    run = Run(tools=[], warm_up=False).set_up(tools=None, stop_sequences=["</code>"])
    for n in range(8):
        topic = 0 if is_stuck else n
        run.say(f"Thought {n}.\n<code>\nprint(search('{TOPICS[topic]}'))\n", "stop_sequence")
        run.hear(f"Observation: {about(topic)}" + "\nNow give your answer." * (n == 7))
    verdict = run.set_up(stop_sequences=None).say("No idea.").end("finished", "end_turn").verdict()
    assert found(verdict) == ["ignored-result"] * is_stuck
