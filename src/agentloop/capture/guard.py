"""The hooks that end a run which does not end itself: its limits, and the guard."""

from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send, Stop
from agentloop.trace.blocks import as_blocks, text_block
from agentloop.trace.events import OUR_FORMAT, End


def keep_limits(request: PendingRequest) -> Decision:
    """A run that has ended stays ended."""
    run, recorder = request.record(), request.recorder
    end = run.end or recorder.limits.reached(run.steps, recorder.elapsed, recorder.usd)
    if end is None and (refusal := recorder.limits.refusal(run.model)):
        end = End(outcome="failed", reason="max_cost", detail=refusal)
    return Stop(end) if end else Send()


def stop_runaways(request: PendingRequest) -> Decision:
    run, recorder = request.record(), request.recorder
    if not recorder.limits.guard:
        return Send()
    run.engine.expect_request()
    if not run.engine.should_stop:
        return Send()
    verdict = run.engine.verdict(str(recorder.path), OUR_FORMAT)
    detail = f"The guard stopped a runaway ({verdict.cause} / {verdict.rule}). {verdict.summary}"
    return Stop(End(outcome="stopped", reason="guard", detail=detail))


def warn_of_repeats(request: PendingRequest) -> Decision:
    """Tell the model when it has had its latest results before.

    Only our loop, which is run 0, has this hook: another agent would not send the warning back.
    """
    recorder, messages = request.recorder, request.body["messages"]
    if not recorder.limits.guard:
        return Send()
    results = as_blocks(messages[-1]["content"])
    warning = recorder.runs[0].engine.repeat_warning(recorder.masker.value(results))
    if warning is None:
        return Send()
    warned = {**messages[-1], "content": [*results, text_block(warning)]}
    return Send({**request.body, "messages": [*messages[:-1], warned]})


GUARDS: tuple[Hook, ...] = (keep_limits, stop_runaways)
"""What every request passes last, in this order."""
