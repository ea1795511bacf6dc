"""Whether a run is a runaway: what trouble it is in at its end, or when the guard looks."""

from itertools import takewhile
from typing import NamedTuple

from agentloop.apis.base import can_clear
from agentloop.diagnosis.facts import Facts, Forcing, Outage, Resending, Start
from agentloop.diagnosis.features.phrases import GAVE_UP, STOP_NOTICE
from agentloop.diagnosis.replies import is_complaint, is_decayed, is_scripted
from agentloop.diagnosis.scoring import OPEN
from agentloop.diagnosis.stalls import Stall, Stalls
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.stitch.branches import MOST_SAMPLES
from agentloop.trace.blocks import Call, prose_in
from agentloop.trace.events import FOR_ANOTHER_RUN, NO_RECORDED_RESULT
from agentloop.trace.reminders import is_limit_notice
from agentloop.trace.turns import COMPLETE, was_cut_off, was_paused

_CUT_SHORT = ("capped", "interrupted")


class Hang(NamedTuple):
    """A call that was started and never came back."""

    start: Start
    call: Call
    seconds: float


class RunStatus(NamedTuple):
    """Each kind of trouble is there only if it has gone on for long enough to make a runaway."""

    facts: Facts
    stalls: Stalls
    stall: Stall = Stall()
    outage: Outage | None = None
    forcing: Forcing | None = None
    resending: Resending | None = None
    hang: Hang | None = None
    delegation: Start | None = None
    """A run, itself briefed by a long line of others, that hands the same brief on."""
    rejection: Start | None = None
    """The replies on whose format the harness gave up."""
    is_finished: bool = False
    """Whether no more events will come."""
    ended_itself: bool = False
    """Whether the agent ended the run, by an answer or a finish call that nobody forced."""
    is_over: bool = False
    """Whether the run has ended, with neither the agent's answer nor a runaway to explain it."""
    is_past: bool = False
    """Whether the run has left this trouble behind."""
    escaped: tuple[str, str] | None = None
    """If so, the summary and the fix of the rule that fits it."""

    @property
    def has_trouble(self) -> bool:
        endings = self.hang or self.delegation or self.rejection
        return bool(self.stall or self.outage or self.forcing or self.resending or endings)


def for_guard(facts: Facts, stalls: Stalls, repeats: int) -> RunStatus:
    """The guard waits longer than a verdict, since the harness may yet end the run itself."""
    is_stalled = stalls.current.is_ongoing and stalls.guard_pressure >= stalls.limit
    stall = stalls.current if is_stalled else Stall()
    forced_turns = Thresholds.forced_turns + (0 if stall else repeats)
    return _status(facts, stalls, stall, forced_turns, repeats * _failures_allowed(facts) + 1)


def for_verdict(facts: Facts, stalls: Stalls, repeats: int, *, live: bool) -> RunStatus:
    """A verdict may use how the run ended. While `live`, whatever is open may yet return."""
    if _was_bystander(facts):  # so its end says nothing about it
        return for_guard(facts, stalls, repeats)._replace(is_finished=True)
    if live:
        stall = stalls.current if stalls.current.is_ongoing or facts.guard_wrapped_up else Stall()
        return _status(facts, stalls, stall, Thresholds.forced_turns, repeats)
    failures = min(repeats, Thresholds.rejections) if _ends_on_a_rate_limit(facts) else repeats
    status = _status(facts, stalls, Stall(), Thresholds.forced_turns, failures)
    if not stalls.recent:
        return status._replace(is_finished=True)
    last, sent = stalls.recent[-1], facts.start.samples_before + 1
    if sent >= repeats and is_unanswered(last):
        status = status._replace(resending=Resending(Start.of(last.turn, last.spent), sent))
    if _ended_itself(facts, stalls):
        return status._replace(forcing=None, is_finished=True, ended_itself=not facts.outage)
    stall = _final_stall(facts, stalls)
    return status._replace(
        stall=stall,
        rejection=None if stall else _rejection(facts, stalls),
        hang=_hang(facts, last),
        delegation=_delegation(facts, last, repeats),
        is_finished=True,
        is_over=True,
    )


def seconds_hung(facts: Facts, since: float | None) -> float | None:
    """Return how long something had been open when the run was cut off, if it hung."""
    end, began = facts.end, facts.first_time
    if not (since and began and end and end.time and end.outcome in _CUT_SHORT):
        return None
    if _was_bystander(facts):
        return None
    seconds, allowed = end.time - since, end.time - began
    # A program's deadline is for all its runs, and the last may have only just begun.
    deadline = (facts.start.options or {}).get("deadline")
    if end.reason == "deadline" and isinstance(deadline, int | float):
        allowed = max(allowed, deadline)
    took_the_deadline = end.outcome == "capped" and seconds >= max(allowed / 2, 0.5)
    return seconds if took_the_deadline or seconds >= Thresholds.hung_seconds else None


def was_refused(turn: ScoredTurn) -> bool:
    """Whether a harness rejected the format of a reply without calls."""
    return not turn.calls and is_complaint(turn.turn, turn.followup)


def is_unanswered(turn: ScoredTurn) -> bool:
    """Whether its reply is only a notice that the provider's limit has been reached."""
    return not turn.calls and is_limit_notice(prose_in(turn.turn.reply.content))


def _status(
    facts: Facts, stalls: Stalls, stall: Stall, forced_turns: int, failures: int
) -> RunStatus:
    outage = facts.outage if facts.outage and facts.outage.requests >= failures else None
    forcing = facts.forcing if facts.forcing and facts.forcing.turns >= forced_turns else None
    resent = facts.resending
    resent = resent if resent and resent.requests > MOST_SAMPLES else None
    return RunStatus(facts, stalls, stall, outage, forcing, resent)


def _failures_allowed(facts: Facts) -> int:
    """Return how many times `repeats` requests may fail in a row before the guard steps in."""
    if facts.is_opening:
        return Thresholds.opening_failures
    last = facts.outage.recent[-1] if facts.outage else None
    is_billed = last and last.status == 200  # a stream that broke
    return Thresholds.passing_failures if last and can_clear(last) and not is_billed else 1


def _ends_on_a_rate_limit(facts: Facts) -> bool:
    """Whether the harness kept retrying a rate limit, and recorded that it then gave up."""
    outage = facts.outage
    return outage is not None and outage.recent[-1].status == 429 and facts.outcome == "failed"


def _was_bystander(facts: Facts) -> bool:
    return facts.end is not None and facts.end.reason == FOR_ANOTHER_RUN


def _ended_itself(facts: Facts, stalls: Stalls) -> bool:
    """Whether the run closed on the agent's own answer, and not one that it was made to give."""
    last, stall, end = stalls.recent[-1], stalls.current, facts.end
    if facts.outcome not in ("finished", "unknown") or is_unanswered(last):
        return False
    is_stuck = bool(stall) and not _real_work(stall)
    if _was_made_to_stop(facts, stalls, is_stuck=is_stuck):
        return False
    # An outcome that merely restates the last stop reason does not show that the loop exited.
    if end and end.outcome == "finished" and end.reason not in COMPLETE:
        return not (stall.is_ongoing and last.weight and last.calls)
    if last.calls:
        is_again = is_stuck and any(step.finishing for step in stall.calls)
        return not is_again and any(step.finishing and not step.failed for step in last.calls)
    reply = last.turn.reply
    if was_cut_off(reply) or was_paused(reply) or is_decayed(last.turn):
        return False
    if (last.followup and is_scripted(last.turn, last.followup)) or (last.weight and is_stuck):
        return False
    # In a stall of answers, one more ends nothing, unless it is a new one right after our note.
    return not (is_stuck and _holds_answers(stall)) or facts.noted_at == facts.spent.turns - 1


def _was_made_to_stop(facts: Facts, stalls: Stalls, *, is_stuck: bool) -> bool:
    """Whether the last turn is the harness's notice, or the answer that someone demanded."""
    *earlier, last = stalls.recent
    said = "" if last.calls else prose_in(last.turn.reply.content)
    if len(said) < Thresholds.long_notice and said in STOP_NOTICE:
        return True
    if not (earlier and earlier[-1].calls):
        return is_stuck and facts.wrapped_up
    if is_stuck:
        return facts.wrapped_up or _is_interruption(earlier[-1], stalls.current)
    # Some harnesses take the tools away for every last answer, or remind of one in every turn.
    if not any(turn.stale for turn in earlier[-Thresholds.recent_turns :]):
        return False
    return facts.wrapped_up or (_has_notice(earlier[-1]) and not _has_notice(earlier[0]))


def _holds_answers(stall: Stall) -> bool:
    turns = [turn for turn in stall.turns if turn.stale and turn.row is not OPEN]
    return any(not turn.calls for turn in turns[-Thresholds.final_phase :])


def _is_interruption(turn: ScoredTurn, stall: Stall) -> bool:
    """Whether a person, a hook, a limit or a loop detector broke into a stall after this turn."""
    is_still_stuck = all(step.row.weight is not None for step in turn.calls)
    is_unusual = turn.followup and not (turn.stale and stall.first.followup)
    if is_unusual and is_still_stuck and (turn.calls or _holds_answers(stall)):
        return True
    return _has_notice(turn) and not _has_notice(stall.first)


def _has_notice(turn: ScoredTurn) -> bool:
    heard = (turn.followup, *(step.text for step in turn.calls))
    return any(text[-Thresholds.short_text :] in STOP_NOTICE for text in heard)


def _real_work(stall: Stall) -> int:
    """Return how many turns since a stall were the agent's own progress. The last never counts."""
    progress = [turn for turn in stall.strays[:-1] if not turn.stale]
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
        if _real_work(stall) and not (has_relapsed or is_held):
            return Stall()
        if not facts.guard_wrapped_up:
            stall.take_back_repeats()
        return stall
    if is_decayed(last.turn):
        return Stall([last], list(stalls.recent)[:-1])
    # A harness's own check often ends a run a turn or two before ours would be sure.
    return stalls.partial_stall() if end and (end.reason or "") in GAVE_UP else Stall()


def _rejection(facts: Facts, stalls: Stalls) -> Start | None:
    if facts.end is None or facts.outcome == "finished":
        return None
    answered = (turn for turn in reversed(stalls.recent) if turn.row is not OPEN)
    refused = list(takewhile(was_refused, answered))
    gave_up = facts.outcome == "failed" and len(refused) >= Thresholds.rejections
    if not (gave_up or "format" in (facts.end.reason or "").lower()):
        return None
    first = refused[-1] if refused else stalls.recent[-1]
    return Start.of(first.turn, first.spent)


def _hang(facts: Facts, last: ScoredTurn) -> Hang | None:
    for call in last.turn.calls:
        if seconds := seconds_hung(facts, facts.running.get(call.id)):
            return Hang(Start.of(last.turn, last.spent), call, seconds)
    return None


def _delegation(facts: Facts, last: ScoredTurn, repeats: int) -> Start | None:
    if facts.start.depth < repeats - 1 or last.row is not OPEN or not last.calls:
        return None
    return Start.of(last.turn, last.spent)
