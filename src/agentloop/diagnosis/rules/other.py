"""Rules for the cause `other`: the harness, the environment or the model's output is broken."""

from agentloop.diagnosis.features.phrases import SUMMARY
from agentloop.diagnosis.rules import summaries
from agentloop.diagnosis.rules.rule import Reason, rule
from agentloop.diagnosis.run_status import RunStatus, seconds_hung
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.text import duration, one_line


@rule("other", 62, "different calls, one error", is_symptom=True)
def permanent_error(run: RunStatus) -> Reason | None:
    """Different calls all meet one error, which points to an obstacle outside the calls.

    Small variations on one failing command are `reworded-call` instead.

    Fix: if this error comes from the environment, repair that. If the calls cause it, change
    the error so that it shows a call that would work. Either way, let the model give up and say so.
    """
    stall = run.stall
    if not (failure := stall.mostly(lambda call: call.failed, share=Thresholds.nearly_all)):
        return None
    key, answers = failure.result.key, stall.result_repeats(failure)
    met = [repeats.first for (_, result), repeats in stall.pairs.items() if result == key]
    tools = {summaries.name_of(call) for call in met}
    varied = len({call.fingerprint.pattern for call in met}) * 2 > min(answers.times, 100)
    if not (varied or len(tools) > 1) or not stall.mostly(
        lambda step: step.result.key == key, Thresholds.nearly_all
    ):
        return None
    return Reason(
        f"{summaries.stuck_on(failure)} {answers.times:,} calls to "
        f"{one_line(' or '.join(sorted(tools)))} got this error, the last being "
        f"{summaries.show_call(failure.call)}."
    )


@rule("other", 25, "a reply repeats itself")
def decaying_reply(run: RunStatus) -> Reason | None:
    """A reply says one thing over and over until it is cut off.

    One such reply at the end of an unfinished run is enough. A long table with new rows is not one.

    Fix: drop such a reply and sample again, with a repetition penalty or another model. Raising
    max_tokens or asking for the rest only buys more of it.
    """
    stall = run.stall
    if not (stall.final and stall.final[-1].is_decayed()):
        return None
    when = summaries.turns_where(stall, ScoredTurn.is_decayed)
    end = summaries.quote(stall.final[-1].prose[-400:], 60)
    return Reason(f"{when} the reply decayed into repeating itself: {end}.")


@rule("other", 45, "endless summarising", needs="requests")
def futile_compaction(run: RunStatus) -> Reason | None:
    """Summary follows summary, because what compaction keeps is still over the limit.

    Fix: compaction frees too little. Trim or split the messages that it keeps, and stop if the
    context is still over the limit afterwards.
    """
    stall = run.stall
    asked = [turn.followup for turn in (*stall.before[-1:], *stall.turns)]
    asks_for_summary = any(text[-400:] in SUMMARY for text in asked)
    was_replaced = stall and not run.facts.context.holds(stall.first.reply.index)
    only_talks = stall.mostly_turns(lambda turn: not turn.calls, Thresholds.nearly_all)
    if not (was_replaced and asks_for_summary and only_talks):
        return None
    return Reason(
        f"{summaries.turns_where(stall, lambda turn: not turn.calls)} the model only summarised, "
        "and the history was replaced with no work in between.",
        assumed="The request before these replies reads as asking for a summary.",
    )


@rule("other", 80, "a tool never returned", needs="tool starts")
def hung_tool(run: RunStatus) -> Reason | None:
    """A tool started and had not returned when a deadline or a signal ended the run.

    The trace must show the time passing: a minute, or half of a deadline that was met. A trace
    that merely stops inside a tool may still be being written.

    Fix: give the tool a time-out, and return that as an error result.
    """
    if not run.is_over:
        return None
    last = run.stalls.recent[-1]
    for call in last.turn.calls:
        if seconds := seconds_hung(run.facts, run.facts.running.get(call.id)):
            summary = f"{summaries.show_call(call)} had not returned after {duration(seconds)}."
            return Reason(summary, tool=one_line(call.name), start=last.start)
    return None


@rule("other", 99, "found by a model's review")
def reviewed(run: RunStatus) -> Reason | None:
    """No rule found a loop, but a model read the run under `--review` and called it a runaway.

    Its quotations were found in the messages that it cited. The cause, the onset and the fix are
    the model's, so the cause may be any of the five.

    Fix: the one that the review gives. `agentloop prove --review` tests it.
    """
    return None
