"""Rules for the cause `missing_stop_signal`: the model could not stop, or its stop was ignored."""

import re

from agentloop.diagnosis.features.phrases import HANDOFF_NAME
from agentloop.diagnosis.features.prose import strip_thinking
from agentloop.diagnosis.rules import summaries
from agentloop.diagnosis.rules.rule import Reason, rule
from agentloop.diagnosis.rules.summaries import quote, turns_where
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.fields import value_at
from agentloop.trace.jsontext import show
from agentloop.trace.text import count, one_line
from agentloop.trace.turns import was_cut_off, was_paused

_ANSWER_SCHEMAS = (
    "generationConfig.responseSchema",
    "generationConfig.responseJsonSchema",
    "response_format.json_schema",
    "text.format.schema",
    "output_config.format.schema",
)


@rule("missing_stop_signal", 10, "every reply is forced to call a tool", needs="tool choice")
def forced_tool_choice(run: RunStatus) -> Reason | None:
    """`tool_choice` forces a call on every turn, and no finish tool can be chosen.

    The model cannot answer, so it invents calls. Three such turns in an unfinished run are
    enough, whether or not anything repeats. A lone tool named like a class, such as
    `WeatherReport`, is taken for structured output, and so for a way to stop.

    Fix: force a tool on turn 0 only and then set tool_choice to auto, or offer a finish tool.
    """
    if not (forcing := run.forcing):
        return None
    stall, last = run.stall, [*forcing.called][-1:]
    forced = (forcing.first.reply.tool_choice or {}).get("name")
    what = f"a call to {one_line(str(forced))}" if forced else "a call, with no finish tool,"
    may_finish = not stall and last and forcing.called.count(last[0]) == 1
    return Reason(
        f"tool_choice forced {what} on {forcing.length:,} turns in a row, so the model could never "
        "answer.",
        assumed=None if forced else "No tool's name or description reads as finishing the run.",
        silence=f"finish-tools = {show(last)}" if may_finish else None,
        start=None if stall else forcing.first.start,  # forced calls may work before they stall
        culprit=str(forced or ""),
    )


@rule("missing_stop_signal", 12, "an output format keeps the model calling", needs="requests")
def schema_beside_tools(run: RunStatus) -> Reason | None:
    """A request has both tools and a schema for the answer, and the model only goes on calling.

    Some models cannot give an answer in a set format while they are offered tools.

    Fix: leave the schema out of the requests that offer tools, and ask for the format in a last one
    without them.
    """
    stall, settings = run.stall, run.facts.request_settings
    if not any(value_at(settings, path) for path in _ANSWER_SCHEMAS):
        return None
    step = stall.mostly(
        lambda step: step.is_repeat and step.kind == "useful", share=Thresholds.nearly_all
    )
    claim = "Each request had both tools and a schema for the answer."
    return summaries.repeated(stall, step, claim)._replace(culprit="") if step else None


@rule("missing_stop_signal", 11, "a limit was reached, but the loop went on")
def cap_not_enforced(run: RunStatus) -> Reason | None:
    """A limit refuses each call, but the loop asks the model again anyway.

    Fix: exit the loop at the limit and return the partial work, or ask once more with tool_choice
    set to none.
    """
    return summaries.most_calls(
        run.stall,
        lambda step: step.kind == "limit" and not was_cut_off(step.turn.reply),
        "a call was refused, and the loop went on",
        assumed="The quoted result reads as a limit on calls or steps.",
    )


@rule("missing_stop_signal", 20, "the agent finished, but the loop went on")
def finish_not_honoured(run: RunStatus) -> Reason | None:
    """A finish or hand-off call succeeds, and the same agent goes on with nothing new.

    Such a tool has finish, final, submit, done or transfer in its name, says in its description
    that it ends the run, or is named in the settings.

    Fix: exit the loop when the tool succeeds.
    """
    stall, call = run.stall, None
    for turn in reversed([*stall.before, *stall.turns]):
        accepted = (each for each in turn.calls if each.finishing and each.call.result)
        call = next((each for each in accepted if not each.failed), call)
        if turn.is_request or (turn.calls and not turn.stale):
            break
    if call is None or not stall.final:
        return None
    is_handed_on = stall.calls and not stall.mostly(
        lambda each: each.finishing, share=Thresholds.some
    )
    if is_handed_on and call.name in HANDOFF_NAME:  # the stall is the next agent's
        return None
    last = (stall.turns if run.is_past else run.stalls.recent)[-1]
    name, later = summaries.name_of(call), count(last.number - call.turn.number, "more turn")
    fix = f"Make {name} take effect: once it succeeds, the next turn must go to whoever it names."
    return Reason(
        f"{name} succeeded at message {call.turn.reply.index} with "
        f"{summaries.show_result(call, 90)}, and the run went on for {later}.",
        fix if name in HANDOFF_NAME else "",
        tool=name,
        assumed=f"{name} reads as a tool that ends the run or hands it over.",
        culprit=name,
    )


@rule("missing_stop_signal", 50, "agent and user keep saying the same things")
def repeated_exchange(run: RunStatus) -> Reason | None:
    """The model and a user, simulated or not, keep saying the same things to each other.

    Farewells that neither side takes as the end belong here, and so do two agents that restate
    their answers.

    Fix: end the dialogue when an exchange repeats, and check that each side's way of ending it is
    recognised.
    """
    stall = run.stall
    if not (turn := _mostly_sent_back(stall)) or turn.has_scripted_followup():
        return None
    spoke_before = sum(each.is_request and not each.calls for each in stall.before) > 1
    varied = len({re.sub(r"\d+", "", each.followup) for each in stall.final}) > 2
    reply = strip_thinking(turn.prose)
    if not (spoke_before or varied or reply.endswith("?")):
        return None
    return Reason(
        f"{turns_where(stall, _is_sent_back)} both sides said what they had said before, such as "
        f"{quote(reply, 60)} and then {quote(turn.followup, 60)}.",
    )


@rule("missing_stop_signal", 51, "each final answer is sent back")
def stop_vetoed(run: RunStatus) -> Reason | None:
    """Each final answer is met by a reminder or a hook that says the same as before.

    A person who says something new starts afresh.

    Fix: cap the reminders: after one or two, take a turn with no calls as the end.
    """
    if not (turn := _mostly_sent_back(run.stall)):
        return None
    return Reason(
        f"Stuck on the reminder {quote(turn.followup, 160)}. "
        f"{turns_where(run.stall, _is_sent_back)} the model answered and was sent back.",
    )


@rule("missing_stop_signal", 52, "the model stopped, but was asked again", needs="stop reasons")
def stop_ignored(run: RunStatus) -> Reason | None:
    """A turn with no calls is followed by another request that holds nothing new.

    A `stop_reason` of `tool_use` with no call in the reply belongs here. Going on after
    `pause_turn` or `compaction` is correct, for as long as it brings something new.

    Fix: exit the loop on a turn that holds no calls, unless it was only paused.
    """
    stall = run.stall
    if not (
        turn := stall.mostly_turns(lambda turn: not (turn.calls or (turn.followup and stall.calls)))
    ):
        return None
    reply = turn.reply
    why = f" (lastly with stop_reason {one_line(reply.stop_reason)})" if reply.stop_reason else ""
    return Reason(
        f"{turns_where(stall, lambda turn: not turn.calls)} the model made no call{why}, yet it "
        "kept being asked again with nothing new.",
        "Send a paused turn back unchanged, and cap how often it may go on." * was_paused(reply),
    )


def _is_sent_back(turn: ScoredTurn) -> bool:
    return bool(turn.followup) and not turn.calls


def _mostly_sent_back(stall: Stall) -> ScoredTurn | None:
    """Return the last answer that was sent back, if many were and under two calls failed.

    Asking again after a failure is fair, so a stall with failing calls is about those calls.
    """
    turns = list(filter(_is_sent_back, stall.final))
    enough = len(turns) >= max(2, len(stall.final) / 4)
    return turns[-1] if enough and sum(call.failed for call in stall.calls) < 2 else None
