"""Cause: calls that could not be run as they were made."""

from agentloop.diagnosis.ending import Ending
from agentloop.diagnosis.rules.rule import Reason, answer_to, quote, rule
from agentloop.diagnosis.steps import Action
from agentloop.diagnosis.stretch import Stall
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import was_cut_off


@rule("malformed_arguments", needs="stop reasons")
def truncated_call(stall: Stall, ending: Ending) -> Reason | None:
    """`max_tokens` cuts each call short, which looks like a forgotten field.

    Thinking counts towards the limit too.

    Fix: raise `max_tokens`, and ask for large content in smaller pieces.
    """
    step = stall.mostly_turns(lambda step: was_cut_off(step.reply))
    if step is None:
        return None
    limit = (ending.settings or {}).get("max_tokens")
    call = f"its call to {one_line(step.actions[-1].call.name)}" if step.actions else "it"
    return Reason(
        f"For {count(stall.turns, 'turn')} the reply ended in {step.reply.stop_reason} before "
        f"{call} was complete.",
        "Raise max_tokens, and tell the model that it was cut off and should send smaller pieces.",
        fork=("--max-tokens", str(limit * 4)) if type(limit) is int else (),
    )


@rule("malformed_arguments")
def unknown_tool(stall: Stall, ending: Ending) -> Reason | None:
    """The model keeps calling a tool that the request does not offer.

    Where a log has no tool list, the harness's own error is believed.

    Fix: reject the call with the valid names, and remove stale names from the prompt.
    """
    action = _mostly_faulty(stall, "unknown-tool")
    if action is None:
        return None
    several = len({each.call.name for each in stall.actions if each.invalid_as}) > 1
    what = "tools that do not exist, such as" if several else "a tool that does not exist,"
    return Reason(
        f"For {count(stall.turns, 'turn')} the model called {what} "
        f"{one_line(action.call.name)}, and was told {answer_to(action)}.",
        "Reject the call with the list of valid tool names, and check the prompt for stale ones.",
        assumed=_believed(action),
    )


@rule("malformed_arguments")
def invalid_json(stall: Stall, ending: Ending) -> Reason | None:
    """The arguments keep failing to parse as a JSON object.

    Fix: return the parse error with its position, so that the model can repair the text.
    """
    action = _mostly_faulty(stall, "invalid-json")
    if action is None:
        return None
    return Reason(
        f"For {count(stall.turns, 'turn')} the arguments were not valid JSON, as in "
        f"{action.call.describe()}, and the model was told {answer_to(action)}.",
        "Return the parse error and its position as the result.",
        assumed=_believed(action),
    )


@rule("malformed_arguments", needs="tools")
def schema_violation(stall: Stall, ending: Ending) -> Reason | None:
    """The arguments keep breaking the tool's schema, even where the tool reports success.

    A rejected finish call belongs here. A valid command that ran and failed does not. Where a log
    has no schemas, a validation error from the harness is believed. `pattern` is not checked.

    Fix: validate before dispatch, and name the field and what it should be.
    """
    action = _mostly_faulty(stall, "schema-violation")
    if action is None:
        return None
    problem, told = action.fault.message if action.fault else "", answer_to(action)
    if problem and action.result and problem in action.result.text:
        told = "so"
    return Reason(
        f"For {count(stall.turns, 'turn')} the arguments broke the schema, as in "
        f"{action.call.describe()}. {one_line(problem, 160)}".strip()
        + f" The model was told {told}.",
        f"Validate calls to {one_line(action.call.name)} before dispatch, and name the bad field "
        "and what it should be. If the error does already, make the schema or its description "
        "plainer.",
        assumed=_believed(action),
    )


@rule("malformed_arguments")
def unparsed_action(stall: Stall, ending: Ending) -> Reason | None:
    """A harness that reads actions from text keeps rejecting the reply's format.

    Fix: show a correct example in the complaint, and cap the corrections.
    """
    step = stall.mostly_turns(lambda step: step.complained_of)
    if step is None:
        return None
    return Reason(
        f"{stall.turns:,} replies in a row were rejected with {quote(step.heard)}.",
        "Show a correct example in the complaint, and give up after a few corrections.",
        assumed="That message reads as a harness complaining about the format.",
    )


def _mostly_faulty(stall: Stall, name: str) -> Action | None:
    """An example, if most calls were invalid and this was the commonest way."""
    if not stall.mostly(lambda action: action.invalid_as):
        return None
    ways = [action.invalid_as for action in stall.actions if action.invalid_as]
    if max(ways, key=ways.count) != name:
        return None
    return stall.mostly(lambda action: action.invalid_as == name, share=0)


def _believed(action: Action) -> str | None:
    return None if action.fault else "The result reads as the harness rejecting the call."
