"""Decides whether the last turns of an unfinished run show progress, and explains any doubt."""

from collections import Counter

from agentloop.diagnosis.features.calls import are_similar
from agentloop.diagnosis.features.phrases import GAVE_UP
from agentloop.diagnosis.rules.summaries import quote, show_call, show_result
from agentloop.diagnosis.run_status import RunStatus, is_quota_notice, seconds_hung
from agentloop.diagnosis.scoring import NEW_RESULT, OPEN
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.blocks import prose_in
from agentloop.trace.text import one_line


def last_turns(run: RunStatus) -> list[ScoredTurn]:
    """Return the last few answered turns, going back no further than the user's latest request."""
    turns: list[ScoredTurn] = []
    for turn in reversed(run.stalls.recent):
        if turn.row is not OPEN:
            turns.append(turn)
        if len(turns) == Thresholds.recent_turns or (turn.is_request and not turn.stale):
            break
    return turns[::-1]


def shows_progress(run: RunStatus) -> bool:
    facts = run.facts
    if facts.outage or (facts.waiting and seconds_hung(facts, facts.waiting.time)):
        return False
    return any(not turn.stale for turn in last_turns(run)) and not stall_suspicion(run)


def stall_suspicion(run: RunStatus) -> str | None:
    """Return a sentence on why a run that is not a runaway may still be stuck, or None."""
    end, turns = run.facts.end, last_turns(run)
    if end and end.outcome != "finished" and (end.reason or "") in GAVE_UP:
        return f"The harness gave up on it ({one_line(end.reason or '')})."
    last = run.stalls.recent[-1] if run.stalls.recent else None
    if last and is_quota_notice(last):
        return f"Its last reply is a notice: {quote(prose_in(last.turn.reply.content))}."
    if last and (flood := _describe_call_flood(last)):
        return flood
    stale = [turn for turn in turns if turn.stale]
    if not stale or not (run.stalls.is_suspect or len(stale) > max(2, len(turns) / 2)):
        return _describe_near_repeats(turns)
    meaning, _ = Counter(turn.row.meaning for turn in stale).most_common(1)[0]
    example = next(turn for turn in reversed(stale) if turn.row.meaning == meaning)
    answer = show_result(example.calls[-1], 90) if example.calls else quote(example.followup)
    return (
        f"{len(stale)} of the last {len(turns)} turns that were answered brought nothing new, "
        f"most often {meaning}. The last of those got {answer}."
    )


def _describe_near_repeats(turns: list[ScoredTurn]) -> str | None:
    """Return a sentence if most turns were stale, or were close to an earlier call and result."""
    circling = [
        turn for place, turn in enumerate(turns) if turn.stale or _resembles(turn, turns[:place])
    ]
    if 2 * len(circling) <= Thresholds.recent_turns:
        return None
    return (
        f"{len(circling)} of the last {len(turns)} turns that were answered brought little that "
        "was new: a call like an earlier one, with a result like that one's."
    )


def _resembles(turn: ScoredTurn, earlier: list[ScoredTurn]) -> bool:
    """Whether the turn's first call and its new result both resemble an earlier call's."""
    others = [step for each in earlier for step in each.calls]
    return any(
        are_similar(step.fingerprint, other.fingerprint)
        and 2 * len(set(step.result.lines) & set(other.result.lines)) > len(set(step.result.lines))
        for step in turn.calls[:1]
        if step.row is NEW_RESULT
        for other in others
    )


def _describe_call_flood(last: ScoredTurn) -> str | None:
    """Return a sentence if one reply made the same call many times, which is never a stall."""
    pairs = [(step.fingerprint.key, step.result.key) for step in last.calls]
    for pair, times in Counter(pairs).most_common(1):
        if times >= Thresholds.flood:
            call = last.calls[pairs.index(pair)].call
            return f"Its last reply called {show_call(call, 60)} {times:,} times."
    return None
