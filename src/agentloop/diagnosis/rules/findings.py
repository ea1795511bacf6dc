"""Rules for warnings and notes that are worth reporting, but are never the cause of a runaway."""

from collections import Counter

from agentloop.diagnosis.features.calls import are_similar
from agentloop.diagnosis.features.phrases import GAVE_UP, TIMED_OUT, is_only_exit_status
from agentloop.diagnosis.rules.rule import Reason, finding
from agentloop.diagnosis.rules.summaries import quote, show_call, show_result
from agentloop.diagnosis.run_status import RunStatus, seconds_hung
from agentloop.diagnosis.scoring import NEW_RESULT, OPEN
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn, Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.text import count, duration, one_line


@finding("warning", "a call got no result")
def missing_result(run: RunStatus) -> Reason | None:
    """The run went on although a call had no result. The Messages API answers that with a 400.

    A last call that the log ends on does not count.

    Fix: answer every call id, with an error result if it did not run.
    """
    return _breach(run, "missing-result", "call", "{} got no result, the first to {}.")


@finding("warning", "a result answers no call")
def orphan_result(run: RunStatus) -> Reason | None:
    """A result names an id that no call of the turn before it has.

    Fix: copy tool_use_id from the call, and trim a call and its result together.
    """
    return _breach(run, "orphan-result", "result", "{} answered no call, the first with id {!r}.")


@finding("warning", "a call got two results")
def duplicate_result(run: RunStatus) -> Reason | None:
    """One call has two results. Reusing an id in a later turn is fine, as are asynchronous tools.

    Fix: send one result for each call id.
    """
    said = "{} answered a call that already had one, the first with id {!r}."
    return _breach(run, "duplicate-result", "result", said)


@finding("warning", "a reply was sent back changed", needs="requests")
def altered_turn(run: RunStatus) -> Reason | None:
    """The very next request sent a reply back with its calls or its thinking changed.

    Moving `cache_control`, dropping null fields and trimming older turns do not count.

    Fix: append the reply's content as it came.
    """
    return _breach(run, "altered-turn", "turn", "{} went back with calls or thinking changed.")


@finding("warning", "it looped, then recovered")
def escaped_loop(run: RunStatus) -> Reason | None:
    """The run looped for long enough to count as a runaway, and then moved on or finished.

    That is waste, and with less luck it would not have ended.

    Fix: that of the rule that fits the loop.
    """
    if not run.escaped:
        return None
    summary, fix = run.escaped
    onset, first = (run.outage or run.stall.first).start
    if not run.stall:
        return Reason(f"Earlier: {summary}", fix, messages=(onset.message, onset.message))
    last = run.stall.turns[-1]
    turns, tokens = last.spent.turns - first.turns, last.spent.tokens.total - first.tokens.total
    cost = count(turns, "turn") + f" and {count(tokens, 'token')}" * bool(tokens)
    messages = onset.message, last.turn.last_message
    return Reason(f"An earlier loop wasted {cost}. {summary}", fix, messages=messages)


@finding("warning", "it may be stuck")
def possible_stall(run: RunStatus) -> Reason | None:
    """The run did not finish, and too little of its end was new to call it progress.

    It has not repeated itself enough to be a runaway, so its state is `unclear` and the exit
    status stays 0. A last reply full of one call belongs here too.

    Fix: read the run from here before you give it more turns.
    """
    if not (run.is_over and (evidence := _stall_suspicion(run))):
        return None
    turns = list(run.stalls.recent)[-Thresholds.recent_turns :]
    first = next((turn for turn in turns if turn.stale), turns[-1]).reply.index
    summary = f"The run did not finish, and may be going nowhere. {evidence}"
    return Reason(summary, messages=(first, run.facts.last_message))


@finding("warning", "cut off while making progress")
def cap_while_progressing(run: RunStatus) -> Reason | None:
    """The run hit a limit, and its last turns show that it was still getting somewhere.

    `agentloop stats` helps to choose a limit.

    Fix: raise the limit, or split the task.
    """
    facts = run.facts
    if not (facts.outcome == "capped" and facts.end and run.is_over and shows_progress(run)):
        return None
    turns = _last_turns(run)
    new = sum(not turn.stale for turn in turns)
    limit = f" ({one_line(facts.end.reason)})" if facts.end.reason else ""
    return Reason(
        f"The run hit a limit{limit} after {count(facts.spent.turns, 'turn')}, and {new} of the "
        f"last {len(turns)} that were answered brought something new.",
    )


@finding("warning", "the model never answered", needs="requests")
def unanswered_request(run: RunStatus) -> Reason | None:
    """The deadline or a kill came while the run was waiting for the model.

    A request that had only just been sent does not count, where the trace has the times to show it.

    Fix: give requests a time-out well below the job's, and retry one that passes it.
    """
    facts = run.facts
    if not (facts.waiting and run.is_finished):
        return None
    seconds = seconds_hung(facts, facts.waiting.time)
    if facts.end and not seconds:
        return None
    when = f"after {duration(seconds)}" if seconds else "when the trace ends"
    return Reason(f"The last request was still unanswered {when}.")


@finding("note", "no tool was called", needs="tools")
def tools_unused(run: RunStatus) -> Reason | None:
    """Tools were offered, and the model answered without calling any.

    That may be right. But a test that passes this way has not run the tool or its error branch.

    Fix: to exercise a tool, force it on the first turn only (--tool-choice first).
    """
    facts = run.facts
    tools = sum("input_schema" in tool for tool in facts.context.toolbox.tools.values())
    if facts.outcome != "finished" or facts.calls or not tools:
        return None
    which = "the tool" if tools == 1 else "any tool"
    return Reason(
        f"The model answered without calling {which}, so no tool code ran, error branches included."
    )


@finding("note", "a failure before the loop")
def lead_up(run: RunStatus) -> Reason | None:
    """A failure before the onset that the loop may be an attempt to get round.

    That is the first time-out or outage that no similar call made good. Failing that, it is the
    first such error that recurs in the loop, or whose call fails again there. Any other error is
    taken for ordinary work. The last 128 turns are searched.

    Fix: read the run from here: the loop may be an attempt to get round this.
    """
    stall = run.stall
    calls = [call for turn in stall.before for call in turn.calls][-Thresholds.window :]
    unresolved = [
        call
        for place, call in enumerate(calls)
        if call.failed and not _succeeded_later(call, calls[place + 1 :])
    ]
    blocked = (call for call in unresolved if call.kind != "error" or call.text[-400:] in TIMED_OUT)
    related = (call for call in unresolved if _recurs_in(stall, call))
    if not (call := next(blocked, None) or next(related, None)):
        return None
    how = "timed out" if call.text[-400:] in TIMED_OUT else f"failed with {show_result(call)}"
    return Reason(
        f"Before the loop began, {show_call(call.call, 60)} {how}, and no call like it succeeded.",
        messages=(call.turn.reply.index, call.call.result_message or call.turn.reply.index),
    )


def _breach(run: RunStatus, rule: str, unit: str, summary: str) -> Reason | None:
    if not (breach := run.facts.context.breaches.get(rule)):
        return None
    summary = summary.format(count(breach.times, unit), one_line(breach.example))
    return Reason(summary, messages=(breach.first, breach.last))


def _succeeded_later(failure: Step, later: list[Step]) -> bool:
    retries = (call for call in later if call.name == failure.name and not call.failed)
    return any(are_similar(failure.fingerprint, call.fingerprint) for call in retries)


def _recurs_in(stall: Stall, failure: Step) -> bool:
    """Whether a stall gets an earlier error again, or fails again at the same call."""
    if is_only_exit_status(failure.text[-400:]):  # which is how `which` and `grep` say no
        return False
    failing_calls = {step.fingerprint.family for step in stall.calls if step.failed}
    return failure.result.key in stall.results or failure.fingerprint.family in failing_calls


def _last_turns(run: RunStatus) -> list[ScoredTurn]:
    """Return the last few answered turns, going back no further than the user's latest request."""
    turns: list[ScoredTurn] = []
    for turn in reversed(run.stalls.recent):
        if turn.row is not OPEN:
            turns.append(turn)
        if len(turns) == Thresholds.recent_turns or (turn.is_request and not turn.stale):
            break
    return turns[::-1]


def shows_progress(run: RunStatus) -> bool:
    """Whether the last turns of an unfinished run show that it was getting somewhere."""
    facts = run.facts
    if facts.outage or (facts.waiting and seconds_hung(facts, facts.waiting.time)):
        return False
    return any(not turn.stale for turn in _last_turns(run)) and not _stall_suspicion(run)


def _stall_suspicion(run: RunStatus) -> str | None:
    """Return a sentence on why a run that is not a runaway may still be stuck, or None."""
    end, turns = run.facts.end, _last_turns(run)
    if end and end.outcome != "finished" and (end.reason or "") in GAVE_UP:
        return f"The harness gave up on it ({one_line(end.reason or '')})."
    last = run.stalls.recent[-1] if run.stalls.recent else None
    if last and last.is_quota_notice():
        return f"Its last reply is a notice: {quote(last.prose)}."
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
