"""Injects the guard's notes into an agent's requests, and keeps the history's signatures valid."""

from hashlib import sha256
from itertools import takewhile
from typing import Literal

from cachetools import LRUCache

from agentloop.apis.base import Api
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send
from agentloop.trace.blocks import as_blocks, is_call, is_thinking, prose_in
from agentloop.trace.canonical import SIGNED_SETTINGS, canonical_message, canonical_settings
from agentloop.trace.events import Intervention
from agentloop.trace.interventions import apply_interventions, last_result_in
from agentloop.trace.jsontext import Json, dumps

_MOST_REPLIES = 2000
"""How many replies' thinking is kept. A conversation continues without any that was evicted."""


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


class WithheldThinking:
    """Withholds thinking blocks from a steered client, and restores them in its later requests.

    Thinking is signed together with all that came before it, which includes our note. The client's
    history has no note, so if it held that thinking, the API would refuse it once we are gone.
    """

    def __init__(self) -> None:
        self._blocks: LRUCache[tuple[bytes, str], list[tuple[int, Json]]] = LRUCache(_MOST_REPLIES)
        """Maps a history's digest and a reply's key to its thinking blocks and their indexes."""

    def restore(self, request: Json) -> tuple[Json, bytes]:
        """Return the request with its withheld thinking restored, and a digest of the result."""
        settings = canonical_settings(request)
        history = sha256(dumps([settings.get(key) for key in SIGNED_SETTINGS], sort_keys=True))
        messages = []
        for sent in request["messages"]:
            content, message = list(as_blocks(sent.get("content"))), sent
            if sent["role"] == "assistant" and not any(map(is_thinking, content)):
                for place, block in self._blocks.get((history.digest(), _reply_key(content)), ()):
                    content.insert(place, block)
                    message = {**sent, "content": content}
            history.update(dumps(canonical_message(message), sort_keys=True))
            messages.append(message)
        return {**request, "messages": messages}, history.digest()

    def withhold(self, history: bytes, reply: list[Json]) -> tuple[list[Json], list[Json]]:
        """Store a reply's thinking. Return the blocks for the client, and the thinking blocks."""
        thinking = [(place, block) for place, block in enumerate(reply) if is_thinking(block)]
        if thinking:
            self._blocks[history, _reply_key(reply)] = thinking
        return [block for block in reply if not is_thinking(block)], [b for _, b in thinking]


def _reply_key(reply: list[Json]) -> str:
    """Return a key that survives the client's resending: the reply's call ids, or else its text."""
    ids = " ".join(str(call.get("id")) for call in filter(is_call, reply))
    return ids or prose_in(reply).strip()
