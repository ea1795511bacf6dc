"""The messages that tell a stuck model how to recover. The guard sends them; `prove` tests them.

`docs/figures.md` has what these wordings did for a real model. Measure again before changing one.
"""

from typing import NamedTuple

from agentloop.diagnosis.rules import RULES
from agentloop.diagnosis.stalls import Stall
from agentloop.trace.reminders import OUR_VOICE
from agentloop.trace.text import one_line


class Remedies(NamedTuple):
    note: str
    """To add to the latest result."""
    instruction: str
    """To add to the system prompt."""
    result: str | None
    """What a fixed tool would have returned, if the rule has such a text."""


# A small model goes on calling after a statement. It is the question that makes it answer.
_ASK = "do you tell the user? Reply in plain sentences, without any function call."


class _Wording(NamedTuple):
    trouble: str
    advice: str = f"If you know a different way, take it. If not, what {_ASK}"
    result: str | None = None


_BY_CAUSE = {
    "repeated_calls": _Wording("Calling {tool} again will bring nothing new."),
    "malformed_arguments": _Wording(
        "Your call to {tool} is invalid, and will fail each time. {fault}",
        # Offered the choice of answering instead, a small model never made the correction.
        "Call it again now, with that corrected.",
    ),
    "transient_failure": _Wording(
        "{tool} is unavailable, and calling it again will not help.",
        result="Still unavailable after several retries. Do not try again: report that it is down.",
    ),
    "missing_stop_signal": _Wording(
        "You are repeating yourself.", "If you are done, give your final answer once."
    ),
    "other": _Wording("The last attempts have brought nothing new."),
}
_BY_RULE = {
    "empty-result": _Wording(
        "{tool} found nothing, and calling it again will find nothing.",
        result="Nothing matched. Do not repeat this call: say that nothing was found.",
    ),
    "ignored-result": _Wording(
        "This is all that {tool} returns, and calling it again will return the same."
    ),
    "same-error": _Wording(
        "This call to {tool} fails the same way each time.",
        result="This cannot succeed. Do not try again: report the error instead.",
    ),
    "permanent-error": _Wording(
        "Every call has met the same error.",
        result="This cannot succeed, whatever the arguments. Report the error instead.",
    ),
    "not-retryable": _Wording(
        "{tool} refuses for good, and calling it again will not help.",
        result="The quota is spent, and will not come back. Do not try again: report that instead.",
    ),
    "busy-polling": _Wording("Nothing has changed since you began checking with {tool}."),
    "counting-arguments": _Wording(
        "Changing the number in your call to {tool} brings nothing new.",
        result="There is no more. Go on with what you have.",
    ),
    "reworded-call": _Wording("Rewording your call to {tool} does not change the result."),
    "call-cycle": _Wording("You are going round the same calls, and getting the same results."),
    "unchanged-outcome": _Wording("Your attempts have not changed the outcome."),
    "handoff-cycle": _Wording(
        "This task has been handed back and forth.", "Do not hand it on: deal with it yourself."
    ),
    "truncated-call": _Wording(
        "Your reply is too long, and is cut off each time.", "Send it in much smaller pieces."
    ),
    "unparsed-action": _Wording(
        "Your reply is not in the required format, so nothing was run.",
        "Follow the format exactly, with one action.",
    ),
    "forced-tool-choice": _Wording(
        "You have been made to call a tool on every turn.",
        "Do any work that is left now, since you will soon be asked for your answer.",
    ),
    "cap-not-enforced": _Wording("No more calls are allowed.", f"What {_ASK}"),
}
_SILENT_COMMAND = _Wording(
    "This command ran and had nothing to report. Running it again will do the same.",
    result="The command ran and had nothing to report. Do not run it again: go on.",
)
"""For `empty-result`, where the command may have written a file and not looked for anything."""
_INSTRUCTION = (
    "Never repeat a call or a reply that has brought nothing new. "
    "Try something different, or answer with what you have."
)


def remedies_for(rule: str | None, stall: Stall) -> Remedies:
    """Return the messages that may get a model out of this stall."""
    cause = RULES[rule].cause if rule else None
    wording = _BY_RULE.get(rule or "") or _BY_CAUSE[cause or "other"]
    call = stall.mostly(lambda call: call.failed, share=0) or stall.mostly(bool, share=0)
    if rule == "empty-result" and call and call.runs_command:
        wording = _SILENT_COMMAND
    fault = call and call.fault
    trouble = wording.trouble.format(
        tool=one_line(call.name if call else "") or "the tool",
        fault=one_line(fault.message, 300) if fault else "",
    ).strip()
    return Remedies(
        note=f"{OUR_VOICE} {trouble} {wording.advice}",
        instruction=_INSTRUCTION,
        result=wording.result,
    )


def wrap_up_text(finish_tool: str | None) -> str:
    """Return the request for a last answer. Without it, a model denied tools writes out calls."""
    how = (
        f"Call {one_line(finish_tool)} now, with what you have." if finish_tool else f"What {_ASK}"
    )
    return f"{OUR_VOICE} You are out of turns, and cannot go on. {how}"
