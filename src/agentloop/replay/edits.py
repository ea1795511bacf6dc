"""The edits that a fork makes to a run's history, in the built-in loop or in a program's requests.

A fork replaces tool results, and then makes the history fit for a live server. A replay of the
fork's trace makes the same edits to the program's requests before it compares them.
"""

import re
from collections.abc import Callable, Sequence, Set
from itertools import count, takewhile
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.replay.comparison import is_same_but_for_secrets as is_same
from agentloop.trace.blocks import (
    Call,
    answered_id,
    as_blocks,
    call_block,
    image_block,
    is_call,
    is_result,
    result_block,
    result_of,
    signature_of,
    text_block,
)
from agentloop.trace.canonical import SIGNED_SETTINGS, canonical, canonical_message
from agentloop.trace.fields import text_at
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


def edited(messages: list[Json], edit: Callable[[list[Json]], list[Json]]) -> list[Json]:
    """Apply `edit` to each message's content. An unchanged message keeps its exact form."""
    contents = (as_blocks(message.get("content")) for message in messages)
    return [
        message if (changed := edit(content)) == content else {**message, "content": changed}
        for message, content in zip(messages, contents, strict=True)
    ]


def with_results(messages: list[Json], replacements: Sequence[Replacement]) -> list[Json]:
    """Return the messages with these tool results replaced."""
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


def stale_thinking(api: Api, recorded: Json, request: Json) -> set[str]:
    """Return the thinking signatures that the changes from `recorded` to `request` invalidate.

    A signature covers all that precedes it, so an edit or a masked secret spoils the later ones.
    """
    if not api.signs_history:
        return set()
    old, new = (
        [[body.get(key) or None for key in SIGNED_SETTINGS], *body["messages"]]
        for body in map(canonical, (recorded, request))
    )
    unmasked = takewhile(lambda part: not re.search(PLACEHOLDER.encode(), dumps(part)), new)
    return _signatures_in(request["messages"][max(shared_start(old, unmasked) - 1, 0) :])


def for_live_server(api: Api, messages: list[Json], stale: Set[str]) -> list[Json]:
    """Drop what a server would refuse: `stale` thinking, and ids of items that it never stored."""

    def without_stale(content: list[Json]) -> list[Json]:
        kept = [block for block in content if signature_of(block) not in stale]
        return kept if kept or not content else [text_block("(thinking left out)")]  # never empty

    return list(map(api.self_contained, edited(messages, without_stale)))


def for_other_api(api: Api, messages: list[Json]) -> list[Json]:
    """Convert another API's messages for `api`, keeping only text, images, calls and results.

    Thinking is dropped, since it is signed for one provider. Calls get ids that every API accepts.
    """
    ids: dict[str, str] = {}
    numbers = count()

    def portable(block: Json) -> Json | None:
        if is_call(block):
            ids[str(block.get("id"))] = call_id = f"call_{next(numbers)}"
            return call_block(call_id, str(block.get("name")), block.get("input", {}))
        if is_result(block) and (answered := ids.get(str(answered_id(block)))):
            result = result_of(block)
            return result_block(answered, result.text, is_error=result.is_error)
        if block.get("type") == "image" and (url := text_at(block, "source.url")):
            return {"type": "image", "source": {"type": "url", "url": url}}
        if (media_type := text_at(block, "source.media_type")).startswith("image/"):
            data = text_at(block, "source.data")  # Google's SDK uses base64's other alphabet
            return image_block(media_type, data.replace("-", "+").replace("_", "/"))
        is_text = block.get("type") == "text" and text_at(block, "text").strip()
        return text_block(block["text"]) if is_text else None

    def converted(message: Json) -> Json:
        content = list(filter(None, map(portable, as_blocks(message.get("content")))))
        role = "assistant" if message["role"] == "assistant" else "user"
        return api.adopted({"role": role, "content": content or [text_block("(left out)")]})

    return list(map(converted, messages))


def with_full_history(api: Api, request: Json, earlier: Json) -> Json:
    """Return a request that holds the `earlier` messages, instead of asking the server for them."""
    own = api.without_held_history(request) if api.continued_from(request) else request
    messages = earlier["messages"] + request["messages"]
    return {**api.held_settings(earlier), **own, "messages": messages}


def as_fork_sent(api: Api, request: Json, recorded: Json, *, is_held: bool) -> Json:
    """Make the edits to a replayed request that a fork made for the server, to get `recorded`.

    Both are comparable. `is_held` says that the request continues a history that a server stores.
    """
    added, whole = request["messages"], recorded["messages"]
    if is_held and added and not _has_reply(added) and _has_reply(whole[: -len(added)]):
        request = with_full_history(api, request, recorded | {"messages": whole[: -len(added)]})
    messages = list(request["messages"])
    for place, (old, new) in enumerate(zip(whole, messages, strict=False)):
        if old != new:
            stale = _signatures_in([new]) - _signatures_in([old]) if api.signs_history else set()
            (sent,) = for_live_server(api, [_with_plain_results(new, old)], stale)
            messages[place] = old if is_same(old, canonical_message(sent)) else new
    return {**request, "messages": messages}


def as_loop_fork_sent(api: Api, request: Json, recorded: Json, changed: Json) -> Json:
    """Adjust a replayed request for a fork that the built-in loop made. All three are comparable.

    The loop adds settings of its own. And a kept turn was `recorded` without the fork's change,
    which the program now has from its start. `changed` is the fork's first live request.
    """
    request = request | {key: changed.get(key) for key in api.streaming()}
    if changed.get("tool_choice") == {"type": "auto"}:
        request.setdefault("tool_choice", changed["tool_choice"])
    keys = (request.keys() | recorded.keys()) - {"messages"}
    undone = {key: recorded.get(key) for key in keys if is_same(changed.get(key), request.get(key))}
    messages = list(request["messages"])
    triples = zip(recorded["messages"], changed["messages"], request["messages"], strict=False)
    for place, (old, new, asked) in enumerate(triples):
        messages[place] = old if is_same(new, asked) else asked
    return request | undone | {"messages": messages}


def _signatures_in(messages: list[Json]) -> set[str]:
    blocks = (block for message in messages for block in as_blocks(message.get("content")))
    return {signature for block in blocks if (signature := signature_of(block)) is not None}


def _has_reply(messages: list[Json]) -> bool:
    return any(message["role"] == "assistant" for message in messages)


def _with_plain_results(message: Json, recorded: Json) -> Json:
    """Rewrite results in the plain form of a fork's replacements, where `recorded` has that."""

    def respelled(block: Json) -> Json:
        if not is_result(block) or block.get("is_error"):
            return block
        plain = result_block(str(answered_id(block)), block.get("content"))
        return plain if any(is_same(each, plain) for each in kept) else block

    kept = as_blocks(recorded["content"])
    return {**message, "content": list(map(respelled, as_blocks(message["content"])))}
