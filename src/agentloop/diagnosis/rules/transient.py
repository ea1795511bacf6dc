"""Rules for the cause `transient_failure`: something seemed down, and was retried without end."""

from agentloop.apis.base import is_retryable
from agentloop.diagnosis.facts import Outage
from agentloop.diagnosis.features.phrases import NETWORK, TIMED_OUT, error_line
from agentloop.diagnosis.rules import summaries
from agentloop.diagnosis.rules.rule import Reason, rule
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.steps import ScoredTurn
from agentloop.trace.text import one_line


@rule("transient_failure", 1, "requests to the model keep failing", needs="requests or API errors")
def provider_outage(run: RunStatus) -> Reason | None:
    """Request after request fails, and no new turn comes.

    That is a 429, a 5xx, a 529, a time-out, or an error inside a stream that began with 200. A few
    failures that clear are healthy. Retries in the SDK and in the loop multiply.

    Fix: bound the retries and back off, in one layer only: the SDK's or the loop's. If they are
    bounded already, try again when the provider is back.
    """
    outage = run.outage
    if not (outage and is_retryable(outage.recent[-1])):
        return None
    fix = ""
    if outage.changes_of_model > 1:
        fix = (
            "The fallback goes back and forth between models. Count the failures across all of "
            "them, and give up once each has had its turn."
        )
    elif outage.start.onset.turn and all(failure.status == 500 for failure in outage.recent):
        fix = (
            "Earlier requests worked and this one always gets a 500, so the payload may be at "
            f"fault: look at what message {outage.start.onset.message} added. Bound the retries "
            "too."
        )
    return Reason(_outage_summary(outage), fix, start=outage.start)


@rule("transient_failure", 2, "a refusal is retried, but will not clear")
def not_retryable(run: RunStatus) -> Reason | None:
    """A spent quota or a refused request is retried as if it would clear.

    A 4xx other than 408, 409 and 429 never clears, and nor does a 429 that names a spending
    limit, or a quota that does not refill each minute. The same goes for a tool that reports a
    spent quota, and for a limit notice that arrives as an ordinary reply, in one conversation or
    in one after another.

    Fix: do not send this again as it is. Stop, and show the error to a person.
    """
    if outage := run.outage:
        return Reason(_outage_summary(outage), start=outage.start)
    resent = run.resending
    last = run.stalls.recent[-1] if resent else run.stall.mostly_turns(ScoredTurn.is_quota_notice)
    if last and last.is_quota_notice():
        return Reason(
            f"Stuck on the notice {summaries.quote(last.prose, 160)}. It "
            "arrived as an ordinary reply, and the model was asked again and again.",
            "Make the bridge to the provider return this as an error, and stop on it.",
            assumed="The quoted reply reads as a provider's notice of a spent quota.",
            start=resent.first.start if resent else None,
        )
    claim = "a call was refused, lastly {call}"
    assumed = "The quoted result reads as a spent quota."
    return summaries.most_calls(
        run.stall, lambda step: step.kind == "quota", claim, assumed=assumed
    )


@rule("transient_failure", 55, "a tool is down, or times out")
def tool_outage(run: RunStatus) -> Reason | None:
    """Valid calls keep meeting an outage, and the model has become the retry loop.

    The result need not be flagged as an error. A document that mentions a 503 is no outage. Work
    that always outlasts its timeout belongs here too, and needs a longer one or smaller pieces.

    Fix: retry inside the tool with back-off, then give up with a result that tells the model not to
    try again.
    """
    stall, claim = run.stall, "the model tried again and it failed, lastly with {call}"
    assumed = "The quoted result reads as an outage or a timeout."
    reason = summaries.most_calls(stall, lambda step: step.kind == "outage", claim, assumed=assumed)
    if reason and (error := error_line(stall.culprit().text)) in TIMED_OUT and error not in NETWORK:
        return reason._replace(
            fix=f"The work may take longer than {reason.tool} allows. Raise its timeout, or make "
            "its error tell the model to split the work or run it in the background."
        )
    return reason


def _outage_summary(outage: Outage) -> str:
    last = outage.recent[-1]
    status = {None: "", 200: "a broken stream, "}.get(last.status, f"{last.status} ")
    error = f"status {last.status}" if str(last.status) in last.error else status + last.error
    lead = f"Stuck on the error {summaries.quote(last.message, 160)}. " if last.message else ""
    return f"{lead}{outage.requests:,} requests in a row failed, the last with {one_line(error)}."
