"""Adding our words to someone's request, and keeping them there in the later ones."""

from itertools import takewhile
from typing import Literal

from agentloop.apis.base import Api
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send
from agentloop.trace.blocks import as_blocks
from agentloop.trace.events import Intervention
from agentloop.trace.interventions import intervened, last_result_in
from agentloop.trace.jsontext import Json, dumps


def tell_model(
    request: PendingRequest,
    action: Literal["note", "wrap_up"],
    text: str,
    tool_choice: Json | None = None,
) -> bool:
    """Record a text for `send_interventions` to add. False if the request has no room for it."""
    intervention = _placed(request.api, request.body, request.indexes(), text)
    if intervention is None or not request.can_edit:
        return False
    assert request.placement is not None
    intervention.run, intervention.action = request.placement.run, action
    intervention.tool_choice = tool_choice
    request.recorder.record(intervention)
    return True


def note_once(text: str) -> Hook:
    """A hook that adds this note to a run's first request, and so to those that follow."""

    def add_note(request: PendingRequest) -> Decision:
        if not request.record().interventions:
            tell_model(request, "note", text)
        return Send()

    return add_note


def _placed(api: Api, body: Json, indexes: list[int], text: str) -> Intervention | None:
    """A note on the latest result or, where the turn has none, on what was said back."""
    latest_first = list(zip(indexes, body["messages"], strict=True))[::-1]
    if latest_first and _may_be_prefill(latest_first[0][1]):
        del latest_first[0]
    unheard = takewhile(lambda pair: pair[1]["role"] != "assistant", latest_first)
    said = [(index, message) for index, message in unheard if message["role"] == "user"]
    for index, message in said:
        if result := last_result_in(message):
            beside = not api.is_free_text(result)
            return Intervention(action="note", text=text, message=index, beside=beside)
    return Intervention(action="note", text=text, message=said[0][0], beside=True) if said else None


def _may_be_prefill(message: Json) -> bool:
    """Whether it is plain text of the model's. Nothing in that is signed with what came before."""
    blocks = as_blocks(message.get("content"))
    return message["role"] == "assistant" and all(each.get("type") == "text" for each in blocks)


def send_interventions(request: PendingRequest) -> Decision:
    """The client's history lacks them, and a cache or a signature holds only if they stay."""
    api, run = request.api, request.record()
    if not run.interventions:
        return Send()
    edited = intervened(request.body, request.indexes(), run.interventions)
    if (choice := run.interventions[-1].tool_choice) and run.history.settings.get("tools"):
        edited = api.with_choice(edited, choice)
    dumps(api.encode_request(api.path, edited)[1])  # if this is to fail, then before it is sent
    return Send(edited)
