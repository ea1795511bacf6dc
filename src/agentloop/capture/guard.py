"""Request hooks that enforce a run's limits, and stop or steer a runaway."""

from functools import wraps
from itertools import takewhile
from typing import Literal

from agentloop.apis.base import Api
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send, Stop
from agentloop.capture.recorder import LiveRun
from agentloop.diagnosis.remedies import wrap_up_text
from agentloop.trace.blocks import as_blocks, text_block
from agentloop.trace.events import End, Intervention
from agentloop.trace.interventions import apply_interventions, last_result_in
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.turns import forces_call

_TURNS_TO_HEED = 2
"""How many replies a model is given to act on a note."""
_TURNS_FOR_A_FORK = 3
"""Replies before a fork may be stopped. It may begin in a stall, and its change needs time."""


def tell_model(
    request: PendingRequest,
    action: Literal["note", "wrap_up"],
    text: str,
    tool_choice: Json | None = None,
) -> bool:
    """Record a text for `send_interventions` to inject. Return False if it cannot be injected."""
    intervention = _note_for(request.api, request.body, request.indexes(), text)
    if intervention is None or not request.can_edit:
        return False
    intervention.run, intervention.action = request.record().number, action
    intervention.tool_choice = tool_choice
    request.recorder.record(intervention)
    return True


def note_once(text: str) -> Hook:
    """Return a hook that adds this note to a run's first request, and so to all later ones."""

    def add_note(request: PendingRequest) -> Decision:
        if not request.record().interventions:
            tell_model(request, "note", text)
        return Send()

    return add_note


def _note_for(api: Api, body: Json, indexes: list[int], text: str) -> Intervention | None:
    """Return a note attached to the turn's latest tool result, or else to its user message."""
    latest_first = list(zip(indexes, body["messages"], strict=True))[::-1]
    if latest_first and _may_be_prefill(latest_first[0][1]):
        del latest_first[0]
    since_reply = takewhile(lambda pair: pair[1]["role"] != "assistant", latest_first)
    from_user = [(index, message) for index, message in since_reply if message["role"] == "user"]
    for index, message in from_user:
        if result := last_result_in(message):
            beside = not api.is_free_text(result)
            return Intervention(action="note", text=text, message=index, beside=beside)
    if not from_user:
        return None
    return Intervention(action="note", text=text, message=from_user[0][0], beside=True)


def _may_be_prefill(message: Json) -> bool:
    """Return whether it is a text-only assistant message, which has no signature to break."""
    blocks = as_blocks(message.get("content"))
    return message["role"] == "assistant" and all(each.get("type") == "text" for each in blocks)


def send_interventions(request: PendingRequest) -> Decision:
    """Add all the run's interventions to the request, since the client's history lacks them.

    Prompt caches and thinking signatures stay valid only if every later request has them too.
    """
    api, run = request.api, request.record()
    if not run.interventions:
        return Send()
    edited = apply_interventions(request.body, request.indexes(), run.interventions)
    if (choice := run.interventions[-1].tool_choice) and run.history.settings.get("tools"):
        edited = api.with_choice(edited, choice)
    dumps(api.encode_request(api.path, edited)[1])  # raise any encoding error before sending
    return Send(edited)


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
