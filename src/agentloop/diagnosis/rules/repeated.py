"""Cause: the same calls again and again, though nothing forced them."""

from agentloop.diagnosis.ending import Ending
from agentloop.diagnosis.rules.rule import Reason, answer_to, rule
from agentloop.diagnosis.steps import Action
from agentloop.diagnosis.stretch import Stall
from agentloop.trace.jsontext import show
from agentloop.trace.text import count, one_line

_VARIED = ("rephrased call", "similar call")


@rule("repeated_calls", needs="requests")
def broken_history(stall: Stall, ending: Ending) -> Reason | None:
    """The model asks again because it was never shown that it had asked.

    The next request leaves out the turn or its result, gives the result under another id, or
    flattens it to plain text. Trimming older turns does not count.

    Fix: append the assistant turn unchanged, then one `tool_result` for each call id.
    """
    step = stall.mostly_turns(lambda step: step.broken)
    if step is None:
        return None
    action = step.actions[0]
    return Reason(
        f"For {count(stall.turns, 'turn')} the model repeated {stall.example(action)}, "
        f"because the request after each {step.broken}.",
        "Append the assistant turn unchanged, then one tool_result for each call id, in the very "
        "next message.",
    )


@rule("repeated_calls", needs="requests")
def evicted_result(stall: Stall, ending: Ending) -> Reason | None:
    """A result is trimmed from the context, fetched again, and trimmed again.

    The model is right to ask: the answer is no longer in front of it. Fetching a trimmed result
    once more is healthy.

    Fix: keep that result in the context, or make it small enough to stay.
    """
    evicted = [action for action in stall.actions if action.evicted]
    if len(evicted) < 2 or len(evicted) * 4 < len(stall.actions):
        return None
    action = max(evicted, key=lambda action: len(action.result.text) if action.result else 0)
    return Reason(
        f"{action.call.describe()} was called {count(stall.times(action), 'time')}, because its "
        "result was trimmed from the context before each new call.",
        f"Keep the result of {_name(action)} in the context, or shrink it so that it can stay.",
    )


@rule("repeated_calls")
def busy_polling(stall: Stall, ending: Ending) -> Reason | None:
    """The model checks on something pending over and over, and nothing changes.

    Waiting is fine for 20 unchanged checks under 30 seconds apart, or 100 at any pace. A sleep
    that the call asks for counts as time, and a count or percentage that advances is progress.

    Fix: wait inside the tool, with back-off, and return when something has changed.
    """
    action = stall.mostly(lambda action: action.waiting)
    if action is None:
        return None
    action = stall.mostly(lambda other: other.tone == "pending", share=0) or action  # not a sleep
    return Reason(
        f"{action.call.describe()} was checked {count(stall.times(action), 'time')} and answered "
        f"{answer_to(action)} each time.",
        f"Have {_name(action)} wait inside the tool, backing off, and return on a change or at a "
        "time limit.",
        assumed="The call or its result reads as waiting for something.",
        silence=_as_polling(stall, action),
    )


@rule("repeated_calls")
def call_cycle(stall: Stall, ending: Ending) -> Reason | None:
    """Several calls go round, in a regular order or not, and each gets the result it got before.

    A new edit between two test runs is progress. Writing the same file again is not.

    Fix: detect cycles, not only back-to-back duplicates, and stop when a round brings nothing new.
    """
    calls = {action.family: action for action in stall.actions}
    one_result = len({action.result_key for action in stall.actions}) == 1
    reworded = stall.mostly(lambda action: action.likeness in _VARIED, 0.25 if one_result else 0.5)
    if len(calls) < 2 or reworded:
        return None
    commonest = max(calls, key=[action.family for action in stall.actions].count)
    if stall.mostly(lambda action: action.family == commonest, share=0.8):
        return None
    shown = ", ".join(action.call.describe(40) for action in list(calls.values())[:3])
    return Reason(
        f"{len(calls)} calls went round for {count(stall.turns, 'turn')} with the same results: "
        f"{shown}{', …' if len(calls) > 3 else '.'}",
        "Stop, or tell the model, when a whole round of calls brings no new result.",
    )


@rule("repeated_calls")
def reworded_call(stall: Stall, ending: Ending) -> Reason | None:
    """One call comes back with cosmetic changes, and gets the same result each time.

    Case, spacing, punctuation, comments and word order are cosmetic. Different targets that happen
    to get the same result are batch work.

    Fix: detect duplicates on normalised arguments, and say that rewording will not help.
    """
    if not stall.actions:
        return None
    action = stall.actions[-1]
    wordings = sum(result == action.result_key for _, result in stall.pairs)
    if wordings < 2 or stall.mostly(lambda other: other.key == action.key, share=0.7):
        return None
    return Reason(
        f"{_name(action)} was called {count(stall.times_answered(action), 'time')} in "
        f"{wordings} wordings, such as {action.call.describe()}, and returned "
        f"{answer_to(action)} each time.",
        f"Compare calls to {_name(action)} on normalised arguments, and tell the model that "
        "rewording will not change the result.",
    )


@rule("repeated_calls")
def same_error(stall: Stall, ending: Ending) -> Reason | None:
    """The same valid call meets the same error, which will not clear by itself.

    Fix: have the error say that retrying cannot help, and what to do instead.
    """
    action = stall.mostly(lambda action: action.failed)
    if action is None:
        return None
    return Reason(
        f"{action.call.describe()} was called {count(stall.times(action), 'time')} and failed "
        f"with {answer_to(action)} each time.",
        f"Have {_name(action)}'s error say that retrying cannot help and what to do instead; "
        "refuse exact duplicates.",
        fork=stall.fork_with_result("This cannot succeed. Do not retry: report it instead."),
    )


@rule("repeated_calls")
def empty_result(stall: Stall, ending: Ending) -> Reason | None:
    """The same call returns a blank, a null or an empty list, which the model takes for a glitch.

    Fix: say in words that nothing was found and what to try instead, and refuse duplicates.
    """
    action = stall.mostly(lambda action: action.tone == "empty")
    if action is None:
        return None
    return Reason(
        _called_and_returned(stall, action),
        f"Have {_name(action)} say in words what happened, such as that nothing matched, and what "
        "to try instead; refuse exact duplicates.",
        silence=_as_polling(stall, action),
        fork=stall.fork_with_result("Nothing matched. Do not repeat this call: say so instead."),
    )


@rule("repeated_calls")
def ignored_result(stall: Stall, ending: Ending) -> Reason | None:
    """The same call gets the same useful result, which is still in view.

    A fresh receipt id, timestamp or duration is not news. If the call writes or sends something,
    that happened every time.

    Fix: refuse exact duplicates with a pointer to the earlier result, and make writes idempotent.
    """
    if not stall.actions:
        return None
    action = max(stall.actions, key=stall.times)
    return Reason(
        _called_and_returned(stall, action),
        f"Refuse an exact duplicate of {_name(action)} with a pointer to the earlier result, and "
        "make it idempotent if it writes.",
        silence=_as_polling(stall, action),
    )


def _called_and_returned(stall: Stall, action: Action) -> str:
    return (
        f"{action.call.describe()} was called {count(stall.times(action), 'time')} and returned "
        f"{answer_to(action)} each time."
    )


def _as_polling(stall: Stall, action: Action) -> str | None:
    if stall.mostly(lambda other: other.call.name == action.call.name, share=0.99):
        return f"polling = {{ {show(action.call.name)} = {stall.turns * 2} }}"
    return None


def _name(action: Action) -> str:
    return one_line(action.call.name)
