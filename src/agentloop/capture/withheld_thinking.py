"""Keeps a steered run's thinking blocks out of the client's history."""

from hashlib import sha256

from cachetools import LRUCache

from agentloop.trace.blocks import as_blocks, is_call, is_thinking, prose_in
from agentloop.trace.canonical import SIGNED_SETTINGS, canonical_message, canonical_settings
from agentloop.trace.jsontext import Json, dumps

_MOST_REPLIES = 2000
"""How many replies' thinking is kept. A conversation continues without any that was evicted."""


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
