"""Cause: something was down, or seemed to be, and was retried without end."""

from agentloop.apis.base import can_clear
from agentloop.diagnosis.ending import Ending
from agentloop.diagnosis.rules.rule import Reason, answer_to, quote, rule
from agentloop.diagnosis.stretch import Outage, Stall
from agentloop.trace.text import count, one_line


@rule("transient_failure", needs="requests")
def provider_outage(outage: Outage, ending: Ending) -> Reason | None:
    """Request after request fails, and no new turn comes.

    That is a 429, a 5xx, a 529, a time-out, or an error inside a stream that began with 200. A few
    failures that clear are healthy. Retries in the SDK and in the loop multiply.

    Fix: bound the retries, back off, and retry in one layer only.
    """
    if not can_clear(outage.recent[-1]):
        return None
    return Reason(
        _failed(outage),
        "Bound the retries and back off, in one layer only: the SDK's or the loop's. If they are "
        "bounded already, try again when the provider is back.",
    )


@rule("transient_failure")
def not_retryable(stretch: Outage | Stall, ending: Ending) -> Reason | None:
    """A spent quota or a refused request is retried as if it would clear.

    A 4xx other than 408, 409 and 429 never clears, and nor does a 429 that names a quota or a
    spending limit. The same goes for a tool that reports a spent quota.

    Fix: stop at once, and show the error to a person.
    """
    fix = "Do not retry this: stop, and show the error to a person."
    if isinstance(stretch, Outage):
        return Reason(f"{_failed(stretch)} Retrying cannot clear that.", fix)
    action = stretch.mostly(lambda action: action.tone == "quota")
    if action is None:
        return None
    return Reason(
        f"{one_line(action.call.name)} was retried for {count(stretch.turns, 'turn')} after it "
        f"answered {answer_to(action)}.",
        fix,
        assumed="That result reads as a spent quota.",
    )


@rule("transient_failure")
def tool_outage(stall: Stall, ending: Ending) -> Reason | None:
    """Valid calls keep meeting an outage, and the model has become the retry loop.

    The result need not be flagged as an error. A document that mentions a 503 is no outage.

    Fix: retry inside the tool, with back-off, then give up with a result that says so.
    """
    action = stall.mostly(lambda action: action.tone == "outage")
    if action is None:
        return None
    return Reason(
        f"For {count(stall.turns, 'turn')} the model retried {stall.example(action)}, which kept "
        f"meeting {answer_to(action)}.",
        f"Retry inside {one_line(action.call.name)} with back-off, then give up with a result "
        "that tells the model not to try again.",
        assumed="That result reads as an outage.",
        fork=stall.fork_with_result("Still down after retries. Do not retry: report it instead."),
    )


def _failed(outage: Outage) -> str:
    last = outage.recent[-1]
    status = {None: "", 200: "a broken stream, "}.get(last.status, f"{last.status} ")
    error = f"status {last.status}" if str(last.status) in last.error else status + last.error
    said = f" ({quote(last.message)})" if last.message else ""
    return f"{outage.attempts:,} requests in a row failed, the last with {one_line(error)}{said}."
