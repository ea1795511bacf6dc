"""Rules for the cause `malformed_arguments`: calls that could not be run as they were made."""

from itertools import takewhile

from agentloop.diagnosis.features.prose import call_in_text
from agentloop.diagnosis.rules import summaries
from agentloop.diagnosis.rules.rule import Reason, rule
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.scoring import OPEN
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.text import one_line
from agentloop.trace.turns import had_malformed_call, was_cut_off


@rule("malformed_arguments", 28, "max_tokens cuts each call short", needs="stop reasons")
def truncated_call(run: RunStatus) -> Reason | None:
    """`max_tokens` cuts each call short, which looks like a forgotten field.

    Thinking counts towards the limit too.

    Fix: raise max_tokens, and tell the model that it was cut off and should send smaller pieces.
    """
    claim = "the reply was cut off at its token limit"
    return summaries.most_turns(run.stall, lambda turn: was_cut_off(turn.reply), claim)


@rule("malformed_arguments", 41, "the tool does not exist")
def unknown_tool(run: RunStatus) -> Reason | None:
    """The model keeps calling a tool that the request does not offer.

    Where a log has no tool list, the harness's own error is believed.

    Fix: reject the call with the list of valid tool names, and check the prompt for stale ones.
    """
    return _invalid_calls(run.stall, "unknown-tool", "the model called a tool that does not exist")


@rule("malformed_arguments", 42, "the arguments are not valid JSON")
def invalid_json(run: RunStatus) -> Reason | None:
    """The arguments keep failing to parse as a JSON object.

    Gemini's server drops such a call, and says only that it was malformed.

    Fix: tell the model that its call could not be parsed, and where. Simplify the schema if that
    does not help, and give up after a few tries.
    """
    claim = "the server could not parse the model's call, and left it out"
    dropped = summaries.most_turns(run.stall, lambda turn: had_malformed_call(turn.reply), claim)
    return dropped or _invalid_calls(run.stall, "invalid-json", "the arguments were not valid JSON")


@rule("malformed_arguments", 43, "the arguments do not fit the tool's schema", needs="tools")
def schema_violation(run: RunStatus) -> Reason | None:
    """The arguments keep breaking the tool's schema, even where the tool reports success.

    A rejected finish call belongs here, as does a tool that refuses an argument's form where the
    schema is silent. A valid command that ran and failed does not. `pattern` is not checked.

    Fix: put the form that the tool accepts, with an example, into its description. Validate each
    call before it runs, and name the bad field in the error.
    """
    stall = run.stall
    if not (reason := _invalid_calls(stall, "schema-violation", "the arguments were invalid")):
        return None
    if stall.mostly(lambda step: step.call.arguments == {}, share=Thresholds.nearly_all):
        fix = "Every call arrived with no arguments. Check the adapter or the server for the loss."
        return reason._replace(fix=fix)
    step = stall.mostly(lambda step: step.fault, share=0)
    if step and step.fault and step.fault.message not in step.text:
        return reason._replace(summary=f"{reason.summary} {one_line(step.fault.message, 160)}")
    return reason


@rule("malformed_arguments", 44, "the reply is not in the required format")
def unparsed_action(run: RunStatus) -> Reason | None:
    """A harness keeps rejecting the reply's format, or a call is written as text and never run.

    A run that its harness ended for this is a runaway, however few of the replies its log holds.

    Fix: show a correct example in the complaint, and give up after a few corrections.
    """
    stall = run.stall
    if run.is_over and not stall and (reason := _gave_up_on_format(run)):
        return reason
    if turn := stall.mostly_turns(ScoredTurn.was_format_rejected):
        when = summaries.turns_where(stall, ScoredTurn.was_format_rejected)
        return Reason(
            f"Stuck on the complaint {summaries.quote(turn.followup, 160)}. "
            f"{when} the reply was rejected.",
            assumed="The quoted message reads as a harness complaining about the format.",
        )
    if turn := stall.mostly_turns(_call_in_text):
        return Reason(
            f"{summaries.turns_where(stall, _call_in_text)} the model wrote a call as text, which "
            f"nothing ran, such as {summaries.quote(_call_in_text(turn))}.",
            "Have the server or the harness parse this model's calls, or reject them and say why.",
        )
    return None


def _gave_up_on_format(run: RunStatus) -> Reason | None:
    """Return a reason if the harness ended the run because of the format of its replies."""
    end, outcome, recent = run.facts.end, run.facts.outcome, run.stalls.recent
    if end is None or outcome == "finished":
        return None
    answered = (turn for turn in reversed(recent) if turn.row is not OPEN)
    refused = list(takewhile(ScoredTurn.was_format_rejected, answered))
    gave_up = outcome == "failed" and len(refused) >= Thresholds.rejections
    if not (gave_up or "format" in (end.reason or "").lower()):
        return None
    complaints = [turn.followup for turn in recent if turn.was_format_rejected()]
    lead = f"Stuck on the complaint {summaries.quote(complaints[-1], 160)}. " if complaints else ""
    why = f" ({one_line(end.reason)})" if end.reason else ""
    summary = f"{lead}The harness gave up on the format of the replies{why}."
    return Reason(summary, start=(refused or recent)[-1].start)


def _invalid_calls(stall: Stall, name: str, claim: str) -> Reason | None:
    """Return a reason if most calls were invalid, and the rule `name` is the one broken most."""
    ways = [way for step in stall.calls if (way := step.invalid_as)]
    if 2 * len(ways) <= len(stall.calls) or max(ways, key=ways.count) != name:
        return None
    is_believed = not any(step.fault for step in stall.calls)
    assumed = "The result reads as the harness rejecting the call." * is_believed
    return summaries.most_calls(
        stall, lambda step: step.invalid_as == name, claim + ", as in {call}", 0, assumed
    )


def _call_in_text(turn: ScoredTurn) -> str:
    return "" if turn.calls else call_in_text(turn.prose)
