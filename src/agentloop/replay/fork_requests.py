"""Adjusting a fixed agent's requests to the form in which a fork sent and recorded them."""

from collections.abc import Iterator

from agentloop.apis.base import Api
from agentloop.replay.comparison import is_same_but_for_secrets as is_same
from agentloop.replay.edits import without_thinking
from agentloop.trace.blocks import answered_id, as_blocks, is_result, result_block, signature_of
from agentloop.trace.canonical import canonical_message
from agentloop.trace.jsontext import Json


def as_fork_sent(api: Api, request: Json, recorded: Json, *, is_held: bool) -> Json:
    """Give a comparable request the changes that the fork made for the server, as in `recorded`.

    `is_held` says that the request continues a history that is stored on the server.
    """
    added, whole = request["messages"], recorded["messages"]
    if is_held and added and not _has_reply(added) and _has_reply(whole[: -len(added)]):
        settings = api.without_held_history(request) if api.continued_from(request) else request
        request = (
            api.held_settings(recorded) | settings | {"messages": whole[: -len(added)] + added}
        )
    messages = list(request["messages"])
    for place, (old, new) in enumerate(zip(whole, messages, strict=False)):
        if old != new and any(is_same(old, form) for form in _forms_of(api, new, old)):
            messages[place] = old
    return {**request, "messages": messages}


def with_loop_settings(api: Api, request: Json, recorded: Json) -> Json:
    """Add the built-in loop's own settings to a request: streaming and an explicit tool choice."""
    loop_settings = {key: recorded.get(key) for key in api.streaming()}
    if "tool_choice" not in request and recorded.get("tool_choice") == {"type": "auto"}:
        loop_settings["tool_choice"] = recorded["tool_choice"]
    return request | loop_settings


def undo_fork_change(request: Json, recorded: Json, changed: Json) -> Json:
    """Undo the fork's change in the request of a kept turn, which was recorded without it.

    `changed` is the fork's first request, and all three are comparable.
    """
    keys = (request.keys() | recorded.keys()) - {"messages"}
    undone = {key: recorded.get(key) for key in keys if is_same(changed.get(key), request.get(key))}
    messages = list(request["messages"])
    for place, (old, new) in enumerate(
        zip(recorded["messages"], changed["messages"], strict=False)
    ):
        if is_same([new], messages[place : place + 1]):
            messages[place] = old
    return request | undone | {"messages": messages}


def _has_reply(messages: list[Json]) -> bool:
    return any(message["role"] == "assistant" for message in messages)


def _forms_of(api: Api, message: Json, recorded: Json) -> Iterator[Json]:
    """Yield the forms in which a fork may have sent a message."""
    yield api.self_contained(message)
    yield _without_stale_thinking(api, message, recorded)
    yield _with_plain_results(message, recorded)


def _with_plain_results(message: Json, recorded: Json) -> Json:
    """Rewrite results in the plain form of a fork's replacements, where `recorded` has that."""
    content, kept = as_blocks(message["content"]), as_blocks(recorded["content"])

    def respelled(block: Json) -> Json:
        if not is_result(block) or block.get("is_error"):
            return block
        plain = result_block(str(answered_id(block)), block.get("content"))
        return plain if any(is_same(each, plain) for each in kept) else block

    return {**message, "content": list(map(respelled, content))}


def _without_stale_thinking(api: Api, message: Json, recorded: Json) -> Json:
    """Return the message without the thinking whose signatures the recorded message lacks."""
    if not api.signs_history:
        return message
    content = as_blocks(message["content"])
    kept = set(map(signature_of, as_blocks(recorded["content"])))
    stale = {each for each in map(signature_of, content) if each is not None and each not in kept}
    return canonical_message({**message, "content": without_thinking(content, stale)})
