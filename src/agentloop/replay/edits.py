"""Editing the history that a fork keeps: replacing tool results, and dropping stale thinking."""

import re
from collections.abc import Callable, Sequence, Set
from itertools import count, takewhile
from typing import NamedTuple

from agentloop.trace.blocks import (
    Call,
    answered_id,
    as_blocks,
    is_call,
    is_result,
    result_block,
    signature_of,
    text_block,
)
from agentloop.trace.canonical import SIGNED_SETTINGS, canonical
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.secrets import PLACEHOLDER
from agentloop.trace.text import shared_start


class Replacement(NamedTuple):
    """A text that replaces the recorded result of one tool call."""

    number: int
    """The call's number in its run."""
    turn: int
    call: Call
    text: str
    by_place: bool
    """Whether to find the call by number, since its id is shared or the client changes it."""

    def is_for(self, number: int, block: Json) -> bool:
        if not self.by_place:
            return block.get("id") == self.call.id
        asked = (number, block.get("name"), block.get("input"))
        return asked == (self.number, self.call.name, self.call.arguments)


def with_results(messages: list[Json], replacements: Sequence[Replacement]) -> list[Json]:
    """Return the messages with the results replaced. Other messages keep their exact form."""
    # A request may hold a result without its call, where the server holds that.
    texts = {each.call.id: each.text for each in replacements if not each.by_place}
    numbers = count()

    def edit(content: list[Json]) -> list[Json]:
        for call in filter(is_call, content):
            number, call_id = next(numbers), str(call.get("id"))
            texts.pop(call_id, None)
            texts.update((call_id, each.text) for each in replacements if each.is_for(number, call))
        return [
            result_block(call_id, texts[call_id])
            if is_result(block) and (call_id := str(answered_id(block))) in texts
            else block
            for block in content
        ]

    return edited(messages, edit) if replacements else messages


def without_thinking(content: list[Json], signatures: Set[str]) -> list[Json]:
    kept = [block for block in content if signature_of(block) not in signatures]
    return kept if kept or not content else [text_block("(thinking left out)")]  # never empty


def edited(messages: list[Json], edit: Callable[[list[Json]], list[Json]]) -> list[Json]:
    """Apply `edit` to each message's content. An unchanged message keeps its exact form."""
    contents = (as_blocks(message.get("content")) for message in messages)
    return [
        message if (changed := edit(content)) == content else {**message, "content": changed}
        for message, content in zip(messages, contents, strict=True)
    ]


def stale_thinking(recorded: Json, request: Json) -> set[str]:
    """Return the thinking signatures that the changes from `recorded` to `request` invalidate.

    A signature covers all that precedes it, so an edit or a masked secret spoils the later ones.
    """
    old, new = (
        [[body.get(key) or None for key in SIGNED_SETTINGS], *body["messages"]]
        for body in map(canonical, (recorded, request))
    )
    unmasked = takewhile(lambda part: not re.search(PLACEHOLDER.encode(), dumps(part)), new)
    intact = shared_start(old, unmasked)
    later = request["messages"][max(intact - 1, 0) :]
    blocks = (block for message in later for block in as_blocks(message.get("content")))
    return {signature for block in blocks if (signature := signature_of(block)) is not None}
