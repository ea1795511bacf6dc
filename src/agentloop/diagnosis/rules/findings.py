"""What is worth reporting though it is not why a run did not end."""

from agentloop.diagnosis.phrases import TIMED_OUT
from agentloop.diagnosis.protocol import Breach
from agentloop.diagnosis.rules.rule import Reason, answer_to, rule
from agentloop.diagnosis.steps import Action
from agentloop.diagnosis.stretch import Stretch, Wait
from agentloop.trace.events import End
from agentloop.trace.text import count, one_line


@rule()
def missing_result(breach: Breach) -> Reason:
    """The run went on although a call had no result. The Messages API answers that with a 400.

    A last call that the log ends on does not count.

    Fix: answer every call id, with an error result if the tool did not run.
    """
    return Reason(
        f"{count(breach.times, 'call')} got no result, the first to {one_line(breach.example)}.",
        "Answer every call id, with an error result if the tool did not run.",
    )


@rule()
def orphan_result(breach: Breach) -> Reason:
    """A result names an id that no call of the turn before it has.

    Fix: copy `tool_use_id` from the call, and trim a call and its result together.
    """
    return Reason(
        f"{count(breach.times, 'result')} answered no call, the first with id "
        f"{one_line(breach.example)!r}.",
        "Copy tool_use_id from the call, and trim a call and its result together.",
    )


@rule()
def duplicate_result(breach: Breach) -> Reason:
    """One call has two results. Reusing an id in a later turn is fine, as are asynchronous tools.

    Fix: send one result for each call id.
    """
    return Reason(
        f"{count(breach.times, 'result')} answered a call that already had one, the first with id "
        f"{one_line(breach.example)!r}.",
        "Send one result for each call id.",
    )


@rule(needs="requests")
def altered_turn(breach: Breach) -> Reason:
    """The very next request sent a reply back with its calls or its thinking changed.

    Moving `cache_control`, dropping null fields and trimming older turns do not count.

    Fix: append the reply's content as it came.
    """
    return Reason(
        f"{count(breach.times, 'turn')} went back with calls or thinking changed.",
        "Append the reply's content as it came.",
    )


@rule()
def escaped_loop(stretch: Stretch, cause: Reason) -> Reason:
    """The run looped for long enough to count as a runaway, and then moved on or finished.

    That is waste, and with less luck it would not have ended.

    Fix: that of the rule that fits the loop.
    """
    first, last = stretch.first_attempt, stretch.last_attempt
    spent = {"turn": last.turns - first.turns, "token": last.tokens.total - first.tokens.total}
    cost = " and ".join(count(number, unit) for unit, number in spent.items() if number)
    return Reason(f"An earlier loop wasted {cost or 'time'}. {cause.summary}", cause.fix)


@rule()
def cap_while_progressing(end: End, turns: int) -> Reason:
    """The run hit a limit while it was still getting new results. That is no loop.

    Fix: raise the limit, or split the task. `agentloop stats` helps to choose the number.
    """
    limit = f" ({one_line(end.reason)})" if end.reason else ""
    return Reason(
        f"The run hit a limit{limit} after {count(turns, 'turn')}, and was not looping.",
        "Raise the limit, or split the task.",
    )


@rule(needs="requests")
def unanswered_request(wait: Wait) -> Reason:
    """The deadline or a kill came while the run was waiting for the model.

    A request that had only just been sent does not count, where the trace has the times to show it.

    Fix: give requests a time-out well below the job's, and retry.
    """
    return Reason(
        f"The last request was still unanswered {wait}.",
        "Give requests a time-out well below the job's, and retry one that passes it.",
    )


@rule(needs="tools")
def tools_unused(tools: int) -> Reason:
    """Tools were offered, and the model answered without calling any.

    That may be right. But a test that passes this way has not run the tool or its error branch.

    Fix: to exercise a tool, force it on the first turn only.
    """
    return Reason(
        f"The model answered without calling {'the tool' if tools == 1 else 'any tool'}, so no "
        "tool code ran, error branches included.",
        "To exercise a tool, force it on the first turn only (--tool-choice first).",
    )


@rule()
def lead_up(action: Action) -> Reason:
    """The first failure before the onset that no similar call made good.

    The loop is often the model's attempt to get round it. A time-out or an outage goes before
    other errors, and a bare exit status does not count. The last 128 turns are searched.

    Fix: read the run from there.
    """
    timed_out = action.result and action.result.text[-400:] in TIMED_OUT
    how = "timed out" if timed_out else f"failed with {answer_to(action)}"
    return Reason(
        f"Before the onset, {action.call.describe(60)} {how}, and no call like it succeeded.",
        "Read the run from here: the loop may be an attempt to get round this.",
    )
