"""Cause: the model could not stop, or said stop and was not heard."""

from agentloop.diagnosis.ending import Ending
from agentloop.diagnosis.rules.rule import Reason, answer_to, quote, rule
from agentloop.diagnosis.stretch import Forcing, Stall
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import was_cut_off, was_paused


@rule("missing_stop_signal", needs="tool choice")
def forced_tool_choice(forcing: Forcing, ending: Ending) -> Reason | None:
    """`tool_choice` forces a call on every turn, and no finish tool can be chosen.

    The model cannot answer, so it invents calls. Three such turns in an unfinished run are
    enough, whether or not anything repeats. A lone tool named like a class, such as
    `WeatherReport`, is taken for structured output, and so for a way to stop.

    Fix: force the first turn only and then use `auto`, or offer a finish tool with `any`.
    """
    forced = forcing.choice.get("name")
    what = f"a call to {one_line(str(forced))}" if forced else "a call, with no finish tool,"
    filler = ""
    if ending.stall and ending.stall.actions:
        action = ending.stall.actions[-1]
        filler = f" It called {action.call.describe()} {count(ending.stall.times(action), 'time')}."
    return Reason(
        f"tool_choice forced {what} on {forcing.turns:,} turns in a row, so the model could never "
        f"answer.{filler}",
        'Force a tool on turn 0 only, then send tool_choice {"type": "auto"}.',
        assumed=None if forced else "No tool's name or description reads as finishing the run.",
        silence=None if ending.stall else forcing.as_finish_tool(),
        fork=("--tool-choice", "auto"),
    )


@rule("missing_stop_signal")
def cap_not_enforced(stall: Stall, ending: Ending) -> Reason | None:
    """A limit refuses each call, but the loop asks the model again anyway.

    Fix: end the loop at the limit with a terminal result, or ask once more with no tools.
    """
    action = stall.mostly(lambda action: action.tone == "limit" and not was_cut_off(action.reply))
    if action is None:
        return None
    return Reason(
        f"For {count(stall.turns, 'turn')} calls were refused with {answer_to(action)}, and the "
        "loop went on.",
        "Exit the loop at the limit and return the partial work, or ask once more with "
        'tool_choice {"type": "none"}.',
        assumed="That result reads as a limit on calls or steps.",
    )


@rule("missing_stop_signal")
def finish_not_honoured(stall: Stall, ending: Ending) -> Reason | None:
    """A finish or hand-off call succeeds, and the run goes on with nothing new.

    Such a tool has finish, final, submit, done or transfer in its name, says in its description
    that it ends the run, or is named in the settings.

    Fix: exit the loop on that call.
    """
    action = ending.finished_by
    if action is None or not stall.recent:
        return None
    name = one_line(action.call.name)
    return Reason(
        f"{name} succeeded at message {action.reply.index} with {answer_to(action)}, and the run "
        f"went on for {count(stall.recent[-1].turn - action.turn, 'more turn')}.",
        f"Exit the loop when {name} succeeds.",
        assumed=f"{name} reads as a tool that ends the run.",
    )


@rule("missing_stop_signal")
def stop_vetoed(stall: Stall, ending: Ending) -> Reason | None:
    """Each final answer is met by a reminder, a hook, or the same reply as before.

    A person who says something new starts afresh.

    Fix: accept the answer, or cap the reminders.
    """
    stale = stall.recent
    vetoes = [one for one in stale if one.heard and not one.actions and not one.complained_of]
    failures = sum(action.failed for action in stall.actions)
    if len(vetoes) < max(2, len(stale) / 4) or failures > 1:  # asking again after a failure is fair
        return None
    step = vetoes[-1]
    return Reason(
        f"For {count(stall.turns, 'turn')} the model answered and was sent back with the same "
        f"message, such as {quote(step.heard)}.",
        "Accept a turn with no calls as the end, or cap the reminders at one or two.",
    )


@rule("missing_stop_signal", needs="stop reasons")
def stop_ignored(stall: Stall, ending: Ending) -> Reason | None:
    """A turn with no calls is followed by another request that holds nothing new.

    A `stop_reason` of `tool_use` with no call in the reply belongs here. Going on after
    `pause_turn` or `compaction` is correct, for as long as it brings something new.

    Fix: exit on a turn with no calls, and cap how often a paused one may go on.
    """
    step = stall.mostly_turns(lambda step: not step.actions and not (step.heard and stall.actions))
    if step is None:
        return None
    reason = f" (stop_reason {one_line(step.reply.stop_reason)})" if step.reply.stop_reason else ""
    return Reason(
        f"For {count(stall.turns, 'turn')} the model made no call{reason}, and was asked again "
        "with nothing new.",
        "Send a paused turn back unchanged, and cap how often it may go on."
        if was_paused(step.reply)
        else "Exit the loop on a turn that holds no calls, unless it was only paused.",
    )
