"""Cause: the harness or the environment is broken, and not the model."""

from agentloop.diagnosis.ending import Ending
from agentloop.diagnosis.rules.rule import Reason, answer_to, rule
from agentloop.diagnosis.stretch import Hang, Stall
from agentloop.trace.text import one_line


@rule("other")
def permanent_error(stall: Stall, ending: Ending) -> Reason | None:
    """Different calls all meet one error, so the obstacle is not in the calls.

    Small variations on one failing command are `reworded-call` instead.

    Fix: remove the obstacle, and give the model a way to give up.
    """
    failure = stall.mostly(lambda action: action.failed, share=0.9)
    if failure is None:
        return None
    key = failure.result_key
    met = [tally.action for (_, result), tally in stall.pairs.items() if result == key]
    tools = {action.call.name for action in met}
    varied = len({action.family for action in met}) * 2 > min(stall.times_answered(failure), 100)
    if not stall.mostly(lambda action: action.result_key == key, share=0.9):
        return None
    if len(tools) < 2 and not varied:
        return None
    return Reason(
        f"Whatever the model tried, {stall.times_answered(failure):,} calls to "
        f"{one_line(', '.join(sorted(tools)))} failed alike: {answer_to(failure)}.",
        "Fix the obstacle, which no call can get round, and let the model give up and report it.",
    )


@rule("other", needs="tool starts")
def hung_tool(hang: Hang, ending: Ending) -> Reason | None:
    """A tool started and never returned before the deadline or the kill.

    One that had only just begun when a long run was cut off does not count, where the trace has
    the times to show it.

    Fix: give each tool a time-out.
    """
    return Reason(
        f"{hang.action.call.describe()} had not returned {hang.wait}.",
        f"Give {one_line(hang.action.call.name)} a time-out, and return it as an error result.",
    )
