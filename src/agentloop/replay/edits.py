"""The changes that a fork makes to the messages that it keeps."""

import re
from collections.abc import Callable, Mapping, Set
from itertools import takewhile

from agentloop.trace.blocks import (
    answered_id,
    as_blocks,
    is_result,
    result_block,
    signature_of,
    text_block,
)
from agentloop.trace.canonical import canonical
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.secrets import PLACEHOLDER
from agentloop.trace.text import shared_start

_SIGNED = ("model", "system", "tools")


def with_results(content: list[Json], results: Mapping[str, str]) -> list[Json]:
    """With these texts, by call id, in place of the results that the calls had."""
    return [
        result_block(call_id, results[call_id])
        if is_result(block) and (call_id := str(answered_id(block))) in results
        else block
        for block in content
    ]


def without_thinking(content: list[Json], signatures: Set[str]) -> list[Json]:
    kept = [block for block in content if signature_of(block) not in signatures]
    return kept if kept or not content else [text_block("(thinking left out)")]  # never empty


def edited(messages: list[Json], edit: Callable[[list[Json]], list[Json]]) -> list[Json]:
    """Each message with its content edited. One that does not change is left as it is spelled."""
    contents = (as_blocks(message.get("content")) for message in messages)
    return [
        message if (changed := edit(content)) == content else {**message, "content": changed}
        for message, content in zip(messages, contents, strict=True)
    ]


def stale_thinking(recorded: Json, request: Json) -> set[str]:
    """The signatures that the API would refuse in a request that differs so from the recorded.

    A signature binds all that came before it, so an edit or a masked secret spoils the later ones.
    """
    old, new = (
        [[body.get(key) or None for key in _SIGNED], *body["messages"]]
        for body in map(canonical, (recorded, request))
    )
    unmasked = takewhile(lambda part: not re.search(PLACEHOLDER.encode(), dumps(part)), new)
    intact = shared_start(old, unmasked)
    later = request["messages"][max(intact - 1, 0) :]
    blocks = (block for message in later for block in as_blocks(message.get("content")))
    return {signature for block in blocks if (signature := signature_of(block)) is not None}
