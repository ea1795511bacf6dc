"""Injects the guard's notes into an agent's request, and again into each later request."""

from itertools import takewhile
from typing import Literal

from agentloop.apis.base import Api
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send
from agentloop.trace.blocks import as_blocks
from agentloop.trace.events import Intervention
from agentloop.trace.interventions import apply_interventions, last_result_in
from agentloop.trace.jsontext import Json, dumps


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
    assert request.placement is not None
    intervention.run, intervention.action = request.placement.run, action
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
    return (
        Intervention(action="note", text=text, message=from_user[0][0], beside=True)
        if from_user
        else None
    )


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
