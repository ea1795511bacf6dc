"""What is said of how a run ended: a runaway, a possible stall, progress, or a loop it escaped."""

import re

import pytest
from runs import TOPICS, Run, about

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


def test_a_harness_that_gave_up_on_three_replies_is_a_possible_stall_that_names_the_rejection():
    (finding,) = rejected(Run([], warm_up=False), 3).end("failed").verdict().findings
    assert finding.rule == "possible-stall"
    assert "Could not parse your reply." in finding.summary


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
