"""Detects a user's new request, which lifts the guard's stop. A harness's nudge does not count."""

import re
from collections import Counter
from itertools import takewhile

from agentloop.stitch.digests import Sent
from agentloop.stitch.messages import StitchedRun
from agentloop.stitch.search import RunSearch
from agentloop.trace.blocks import prose_in
from agentloop.trace.text import STAMP

_NUDGE = re.compile(
    r"(?i)\W*(?:(?:please|ok|okay|now|and|continue|proceed|resume|retry|try again|go on|go ahead"
    r"|carry on|keep going)\W*)*"
)
_QUOTES_REFUSAL = re.compile(r"agentloop(?:_stopped|: )")
_MOST_ALIKE = 2
"""How many new requests may differ only in numbers and ids, as a harness's retries do."""


def new_request_in(asked: RunSearch, run: StitchedRun, earlier: Counter[int]) -> int | None:
    """Return a digest of the new user text in a request, or None if it asks for nothing new.

    `earlier` counts the digests that have already ended a refusal in this conversation.
    """
    sent = asked.messages.sent
    unanswered = takewhile(lambda message: message.role != "assistant", reversed(sent))
    added = [each for each in unanswered if each.role == "user" and not run.has_held(each)]
    known = {text for each in sent if each not in added for text in _texts_in(each)}
    for text in (text for each in added for text in _texts_in(each)):
        if text in known or _NUDGE.fullmatch(text) or _QUOTES_REFUSAL.search(text):
            continue
        digest = hash(re.sub(rf"{STAMP}|\b[^\W\d]*+\d\w*", "", text))
        # Where two agents talk to each other, each one's reply is the other's user message.
        if earlier[digest] < _MOST_ALIKE and not asked.was_said_by_model(text):
            return digest
    return None


def _texts_in(message: Sent) -> list[str]:
    return [text for block in message.content if (text := prose_in([block]).strip())]
