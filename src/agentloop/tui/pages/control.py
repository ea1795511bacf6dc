"""Explains in one sentence why control moved from a row to the model, a tool or the user."""

from agentloop.present.parts import is_error, outcome_of
from agentloop.trace.events import (
    End,
    Event,
    Failure,
    Intervention,
    Message,
    Request,
    ToolEnd,
    ToolStart,
)
from agentloop.trace.text import count, duration, one_line
from agentloop.trace.turns import forces_call, is_reply, was_cut_off, was_paused
from agentloop.tui.entry import Entry


def explain_control_flow(entry: Entry) -> str:
    match entry.event:
        case Message(producer="model") as reply:
            return _after_calls(entry, reply) if entry.calls else _after_answer(entry, reply)
        case Message() as message:
            return _after_input(entry, message)
        case Failure() as failure:
            wait = f" after {duration(failure.wait)}" if failure.wait else ""
            retried = f"so the request was sent again{wait}"
            return f"This attempt brought no reply, {_effect_or_ending(entry.following, retried)}."
        case Request():
            return "This request was sent and no reply is recorded: control is with the provider."
        case ToolStart():
            return "The call was handed over and no result is recorded: control is with the tool."
        case ToolEnd(timed_out=True):
            return "The tool outlasted its time-out, so the loop stopped waiting for it."
        case ToolEnd():
            return "The tool returned, but its result is waiting for the turn's other calls."
        case Intervention(action="stop"):
            return "The guard refused the next request, so the model was not asked."
        case Intervention():
            return "This was added on the way to the model. The agent's own history lacks it."
        case End() as end:
            return f"Control went back to the caller: {outcome_of(end)}."
    return "Control did not move: this is a note, which the model never saw."


def _after_calls(entry: Entry, reply: Message) -> str:
    calls, following = entry.calls, entry.following
    asked = one_line(calls[0].call.name) if len(calls) == 1 else count(len(calls), "call")
    if was_cut_off(reply):
        cause = f"The reply was cut off ({reply.stop_reason}) while asking for {asked}"
    elif reply.tool_choice and forces_call(reply.tool_choice):
        forced = reply.tool_choice["type"]
        cause = f"Under tool_choice {forced} the model could not stop, and asked for {asked}"
    else:
        cause = f"The model asked for {asked}"
    if isinstance(following, End) and following.outcome == "finished":
        return f"{cause}, and with that the run finished."
    if _goes_to_model(following):
        return f"{cause}, but the model was asked again with no result in between."
    if isinstance(following, Message) and following.producer != "tool":
        return f"{cause}, but what came next was a message from the {following.producer}."
    return f"{cause}, {_effect_or_ending(following, 'so control went to the tools')}."


def _after_answer(entry: Entry, reply: Message) -> str:
    following = entry.following
    if was_paused(reply):
        effect = _effect_or_ending(following, "so the loop sent it back for the model to go on")
        return f"The server paused the reply ({reply.stop_reason}), {effect}."
    stop = f" (stop_reason {one_line(reply.stop_reason)})" if reply.stop_reason else ""
    cause = f"The reply holds no call{stop}"
    if following is None:
        return f"{cause}, and the log ends here."
    if isinstance(following, End):
        exited = following.outcome == "finished"
        return f"{cause}, {'so the loop exited' if exited else f'and {outcome_of(following)}'}."
    if _goes_to_model(following):
        return f"{cause}, yet the loop asked the model again with nothing new."
    if isinstance(following, Message) and following.producer == "user":
        return f"{cause}, so control went to the user."
    return f"{cause}, yet the loop answered it and kept going."


def _after_input(entry: Entry, message: Message) -> str:
    following = entry.following
    if message.producer == "tool":
        errors = sum(map(is_error, entry.results))
        cause = "The tool returned an error" if errors else "The tool returned"
        if len(entry.results) > 1:
            cause = f"{len(entry.results)} results are in"
    elif message.role == "system":
        cause = "These are instructions for the model"
    else:
        cause = (
            f"The {entry.speaker} spoke"
            if message.producer == "user"
            else "The loop itself wrote this"
        )
    if isinstance(following, Message) and following.producer != "model":
        return f"{cause}, but the model's turn waits for a message from the {following.producer}."
    return f"{cause}, {_effect_or_ending(following, 'so control went to the model')}."


def _goes_to_model(event: Event | None) -> bool:
    return is_reply(event) or isinstance(event, Failure | Request)


def _effect_or_ending(following: Event | None, effect: str) -> str:
    """Return `effect`, or a clause that says so if the log or the run ends here."""
    if following is None:
        return "and the log ends here"
    if isinstance(following, End):
        return f"but nothing followed: {outcome_of(following)}"
    return effect
