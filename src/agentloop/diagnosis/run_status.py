"""Decides whether a run is a runaway, either for its verdict or for the guard while it runs."""

from typing import NamedTuple

from agentloop.apis.base import is_retryable
from agentloop.diagnosis.facts import Facts, Outage, Streak
from agentloop.diagnosis.features.phrases import GAVE_UP, STOP_NOTICE
from agentloop.diagnosis.scoring import OPEN
from agentloop.diagnosis.stalls import Stall, Stalls
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.stitch.search import MOST_SAMPLES
from agentloop.trace.events import FOR_ANOTHER_RUN, NO_RECORDED_RESULT
from agentloop.trace.turns import COMPLETE, was_cut_off, was_paused


class RunStatus(NamedTuple):
    """The state that the rules examine. A trouble is set only once it is enough for a runaway."""

    facts: Facts
    stalls: Stalls
    stall: Stall = Stall()
    outage: Outage | None = None
    forcing: Streak | None = None
    resending: Streak | None = None
    is_finished: bool = False
    """Whether no more events will come."""
    ended_itself: bool = False
    """Whether the agent ended the run, by an answer or a finish call that nobody forced."""
    is_over: bool = False
    """Whether the run had turns and has ended, but not on the agent's own answer."""
    is_past: bool = False
    """Whether the run has left this trouble behind."""
    escaped: tuple[str, str] | None = None
    """For a past trouble, the summary and the fix of the rule that matches it."""


def for_guard(facts: Facts, stalls: Stalls) -> RunStatus:
    """Return the status for the guard, with higher limits, as the harness may yet end the run."""
    is_stalled = stalls.current.is_ongoing and stalls.guard_pressure >= stalls.limit
    run = RunStatus(facts, stalls, stalls.current if is_stalled else Stall())
    forced_turns = Thresholds.forced_turns + (0 if is_stalled else stalls.repeats)
    return _with_streaks(run, forced_turns, stalls.repeats * _failures_allowed(facts) + 1)


def for_verdict(facts: Facts, stalls: Stalls, *, live: bool) -> RunStatus:
    """Return the status for a verdict, using how the run ended. If `live`, it has not ended yet."""
    if _ended_for_another_run(facts):  # so how it ended is no evidence
        return for_guard(facts, stalls)._replace(is_finished=True)
    run, repeats = RunStatus(facts, stalls, is_finished=not live), stalls.repeats
    failures = min(repeats, Thresholds.rejections) if _ends_on_a_rate_limit(facts) else repeats
    run = _with_streaks(run, Thresholds.forced_turns, failures)
    if live or not stalls.recent:
        is_stalled = stalls.current.is_ongoing or facts.guard_wrapped_up
        return run._replace(stall=stalls.current) if is_stalled else run
    last, sent = stalls.recent[-1], facts.start.samples_before + 1
    if sent >= repeats and last.is_quota_notice():
        run = run._replace(resending=Streak(last, sent))
    if _ended_itself(facts, stalls):
        return run._replace(forcing=None, ended_itself=not facts.outage)
    return run._replace(stall=_final_stall(facts, stalls), is_over=True)


def seconds_hung(facts: Facts, since: float | None) -> float | None:
    """Return the seconds from `since` until the run was cut off, or None if that is no hang."""
    end, began = facts.end, facts.first_time
    if not (since and began and end and end.time and end.outcome in ("capped", "interrupted")):
        return None
    if _ended_for_another_run(facts):
        return None
    seconds, allowed = end.time - since, end.time - began
    # A program's deadline is for all its runs, and the last may have only just begun.
    deadline = (facts.start.options or {}).get("deadline")
    if end.reason == "deadline" and isinstance(deadline, int | float):
        allowed = max(allowed, deadline)
    took_the_deadline = end.outcome == "capped" and seconds >= max(allowed / 2, 0.5)
    return seconds if took_the_deadline or seconds >= Thresholds.hung_seconds else None


def _with_streaks(run: RunStatus, forced_turns: int, failures: int) -> RunStatus:
    """Add the failed requests, forced turns and resent requests that have reached their limits."""
    outage, forcing, resending = run.facts.outage, run.facts.forcing, run.facts.resending
    return run._replace(
        outage=outage if outage and outage.requests >= failures else None,
        forcing=forcing if forcing and forcing.length >= forced_turns else None,
        resending=resending if resending and resending.length > MOST_SAMPLES else None,
    )


def _failures_allowed(facts: Facts) -> int:
    """Return the multiplier of `repeats` that gives the guard's limit on failures in a row."""
    if facts.is_opening:
        return Thresholds.opening_failures
    last = facts.outage.recent[-1] if facts.outage else None
    is_billed = last and last.status == 200  # a stream that broke
    return Thresholds.passing_failures if last and is_retryable(last) and not is_billed else 1


def _ends_on_a_rate_limit(facts: Facts) -> bool:
    """Whether the harness kept retrying a rate limit, and recorded that it then gave up."""
    outage = facts.outage
    return outage is not None and outage.recent[-1].status == 429 and facts.outcome == "failed"


def _ended_for_another_run(facts: Facts) -> bool:
    return facts.end is not None and facts.end.reason == FOR_ANOTHER_RUN


def _ended_itself(facts: Facts, stalls: Stalls) -> bool:
    """Whether the run closed on the agent's own answer, and not one that it was made to give."""
    last, stall, end = stalls.recent[-1], stalls.current, facts.end
    if facts.outcome not in ("finished", "unknown") or last.is_quota_notice():
        return False
    is_stuck = bool(stall) and not _progress_since(stall)
    if _was_made_to_stop(facts, stalls, is_stuck=is_stuck):
        return False
    # An outcome that merely restates the last stop reason does not show that the loop exited.
    if end and end.outcome == "finished" and end.reason not in COMPLETE:
        return not (stall.is_ongoing and last.weight and last.calls)
    if last.calls:
        is_again = is_stuck and any(step.finishing for step in stall.calls)
        return not is_again and any(step.finishing and not step.failed for step in last.calls)
    if was_cut_off(last.reply) or was_paused(last.reply) or last.is_decayed():
        return False
    if (last.followup and last.has_scripted_followup()) or (last.weight and is_stuck):
        return False
    # In a stall of answers, only a new answer right after the guard's note ends the run.
    return not (is_stuck and _has_text_replies(stall)) or facts.noted_at == facts.spent.turns - 1


def _was_made_to_stop(facts: Facts, stalls: Stalls, *, is_stuck: bool) -> bool:
    """Whether the last turn is a harness's stop notice, or an answer that the model had to give."""
    *earlier, last = stalls.recent
    said = "" if last.calls else last.prose
    if len(said) < Thresholds.long_notice and said in STOP_NOTICE:
        return True
    if not (earlier and earlier[-1].calls):
        return is_stuck and facts.wrapped_up
    if is_stuck:
        return facts.wrapped_up or _is_interruption(earlier[-1], stalls.current)
    # Some harnesses take the tools away for every last answer, or remind of one in every turn.
    if not any(turn.stale for turn in earlier[-Thresholds.recent_turns :]):
        return False
    return facts.wrapped_up or (_has_stop_notice(earlier[-1]) and not _has_stop_notice(earlier[0]))


def _has_text_replies(stall: Stall) -> bool:
    """Whether any of the stall's last stale turns is a reply without calls."""
    turns = [turn for turn in stall.turns if turn.stale and turn.row is not OPEN]
    return any(not turn.calls for turn in turns[-Thresholds.final_phase :])


def _is_interruption(turn: ScoredTurn, stall: Stall) -> bool:
    """Whether a person, a hook, a limit or a loop detector broke into a stall after this turn."""
    is_still_stuck = all(step.row.weight is not None for step in turn.calls)
    is_unusual = turn.followup and not (turn.stale and stall.first.followup)
    if is_unusual and is_still_stuck and (turn.calls or _has_text_replies(stall)):
        return True
    return _has_stop_notice(turn) and not _has_stop_notice(stall.first)


def _has_stop_notice(turn: ScoredTurn) -> bool:
    texts = (turn.followup, *(step.text for step in turn.calls))
    return any(text[-Thresholds.short_text :] in STOP_NOTICE for text in texts)


def _progress_since(stall: Stall) -> int:
    """Count the turns since the stall, except the last, in which the agent made progress itself."""
    progress = [turn for turn in stall.turns_since[:-1] if not turn.stale]
    return len(progress) - (bool(progress) and _is_interruption(progress[0], stall))


def _final_stall(facts: Facts, stalls: Stalls) -> Stall:
    """Return the stall that a run ends in, given that the agent did not end the run itself."""
    stall, end, last = stalls.current, facts.end, stalls.recent[-1]
    if end and end.reason == NO_RECORDED_RESULT:  # its last call was a new one
        return Stall()
    if stall:
        answered = next(turn for turn in reversed(stalls.recent) if turn.row is not OPEN)
        has_relapsed = stalls.is_suspect and answered.weight
        is_held = stalls.pressure >= stalls.limit or facts.guard_wrapped_up
        if _progress_since(stall) and not (has_relapsed or is_held):
            return Stall()
        if not facts.guard_wrapped_up:
            stall.absorb_repeats()
        return stall
    if last.is_decayed():
        return Stall([last], list(stalls.recent)[:-1])
    # A harness's own loop detector often ends a run a turn or two before a stall is complete.
    return stalls.partial_stall() if end and (end.reason or "") in GAVE_UP else Stall()
