"""Request hooks that enforce a run's limits, and stop or steer a runaway."""

from functools import wraps

from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send, Stop
from agentloop.capture.recorder import LiveRun
from agentloop.capture.steering import send_interventions, tell_model
from agentloop.diagnosis.remedies import wrap_up_text
from agentloop.trace.blocks import as_blocks, text_block
from agentloop.trace.events import End, Intervention
from agentloop.trace.turns import forces_call

_TURNS_TO_HEED = 2
"""How many replies a model is given to act on a note."""
_TURNS_FOR_A_FORK = 3
"""Replies before a fork may be stopped. It may begin in a stall, and its change needs time."""


def enforce_limits(request: PendingRequest) -> Decision:
    """Refuse the request if its run has ended, has reached a limit, or cannot be priced."""
    run, recorder = request.record(), request.recorder
    end = run.end or recorder.limits.reached(run.steps, recorder.elapsed, recorder.budget.used)
    if end is None and (refusal := recorder.limits.refusal(run.model)):
        end = End(outcome="failed", reason="max_cost", detail=refusal)
    if end is None and not recorder.reserve_tokens(run, request.body):
        end = recorder.limits.out_of_tokens()
    return Stop(end) if end else Send()


def guard_runaways(request: PendingRequest) -> Decision:
    """Stop, steer or report the request's run if it is in a stall, as the guard's mode says."""
    run, recorder = request.record(), request.recorder
    limits = recorder.limits
    if not (limits.guard or recorder.on_runaway):
        return Send()
    run.engine.expect_request()
    if run.guard_end:  # a request that failed may be tried again
        is_retry = run.steps == run.intervened_at and not run.engine.in_outage
        return Send() if is_retry else _stop(request, run)
    if run.engine.is_clear:
        run.intervened_at = None
    if not run.engine.should_stop:
        return Send()
    is_young_fork = run.has_inherited_turns and run.steps < _TURNS_FOR_A_FORK
    if limits.guards_by("stop"):
        return Send() if is_young_fork and not run.engine.in_outage else _stop(request, run)
    recorder.suspect(run)
    if limits.guards_by("steer") and not _steer(request, run):
        return _stop(request, run)
    return Send()


def _steer(request: PendingRequest, run: LiveRun) -> bool:
    """Send the model a note, and later ask for a final answer. Return False if we cannot."""
    if run.engine.in_outage:
        return False
    if request.api.only_compacts(request.body):
        return True
    if run.intervened_at is None:
        run.intervened_at = run.steps
        return tell_model(request, "note", run.engine.remedies().note)
    if run.steps < run.intervened_at + _TURNS_TO_HEED:
        return True
    end, settings = _guard_end(request, run, "wrapped up"), run.history.settings
    # A harness that forces tool calls accepts no plain answer, so force its finish tool.
    finish_tool = run.engine.finish_tool if forces_call(settings.get("tool_choice")) else None
    choice = {"type": "tool", "name": finish_tool} if finish_tool else {"type": "none"}
    text = wrap_up_text(finish_tool)
    if not tell_model(request, "wrap_up", text, choice if settings.get("tools") else None):
        return False
    run.intervened_at, run.guard_end = run.steps, end
    return True


def _stop(request: PendingRequest, run: LiveRun) -> Stop:
    end, run.guard_end = _guard_end(request, run, "stopped"), None
    request.recorder.record(Intervention(run=run.number, action="stop", text=str(end.detail)))
    return Stop(end)


def _guard_end(request: PendingRequest, run: LiveRun, verb: str) -> End:
    verdict = request.recorder.verdict(run)
    detail = f"The guard {verb} a runaway ({verdict.cause} / {verdict.rule}). {verdict.summary}"
    return End(outcome="stopped", reason="guard", detail=detail)


def warn_of_repeats(request: PendingRequest) -> Decision:
    """Add a warning to the request if its latest tool results repeat earlier ones.

    Only our loop, which is run 0, has this hook: another agent would not send the warning back.
    """
    recorder, messages = request.recorder, request.body["messages"]
    if not recorder.limits.guards_by("stop"):
        return Send()
    results = as_blocks(messages[-1]["content"])
    warning = recorder.runs[0].engine.repeat_warning(recorder.masker.value(results))
    if warning is None:
        return Send()
    warned = {**messages[-1], "content": [*results, text_block(warning)]}
    return Send({**request.body, "messages": [*messages[:-1], warned]})


def fail_open(hook: Hook) -> Hook:
    """Wrap a hook so that an exception in it is logged, and the request is still sent."""

    @wraps(hook)
    def wrapper(request: PendingRequest) -> Decision:
        with request.recorder.logging_errors("the guard failed, and let a request pass"):
            return hook(request)
        return Send()

    return wrapper


GUARDS: tuple[Hook, ...] = (
    enforce_limits,
    fail_open(guard_runaways),
    fail_open(send_interventions),
)
"""The hooks that run last on every request, in this order."""
