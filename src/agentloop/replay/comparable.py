"""Normalising requests, so that meaningless differences between two runs do not count."""

from collections.abc import Iterator, Mapping
from itertools import takewhile

from agentloop.apis.base import Api
from agentloop.apis.wire import LAYOUT, without_wire
from agentloop.replay.edits import edited
from agentloop.trace.blocks import SYSTEM_WIRE, WIRE, answered_id, as_blocks, is_call, is_thinking
from agentloop.trace.canonical import canonical
from agentloop.trace.jsontext import Json

INCIDENTAL_SETTINGS = (
    *("stream", "stream_options", "metadata", "cache_control", "prompt_cache_key"),
    *("thread", "previous_response_id", "conversation", "background", WIRE, SYSTEM_WIRE),
)
"""The settings that say how a request is sent, and not what the model is asked."""


def comparable(api: Api, request: Json) -> Json:
    """Return the request in canonical form, without its incidental settings and its layout.

    A replayed stream comes in other chunks than the recorded one, so layout cannot count.
    """
    settings = {key: request[key] for key in request if key not in api.incidental_settings}

    def plain(block: Json) -> Json:
        # Node's SDK sends back only the last piece of a chat stream's reasoning.
        is_loose = is_thinking(block) and not api.signs_history and "signature" not in block
        return _without_layout({**block, "thinking": ""} if is_loose else block)

    messages = edited(request["messages"], lambda blocks: list(map(plain, blocks)))
    return canonical({**settings, "messages": list(map(_without_layout, messages))})


def _without_layout(part: Json) -> Json:
    return without_wire(part, LAYOUT)


def with_ids(request: Json, ids: Mapping[str, str]) -> Json:
    """Return the request with the ids of its calls and results replaced, as `ids` maps them."""

    def renamed(block: Json) -> Json:
        if is_call(block) and str(block.get("id")) in ids:
            return {**block, "id": ids[str(block["id"])]}
        answered = answered_id(block) or ""
        return {**block, "tool_use_id": ids[answered]} if answered in ids else block

    messages = edited(request["messages"], lambda blocks: list(map(renamed, blocks)))
    return {**request, "messages": messages}


def call_ids(messages: list[Json]) -> Iterator[str]:
    for message in messages:
        yield from (str(call.get("id")) for call in filter(is_call, as_blocks(message["content"])))


def without_ids(message: Json) -> Json:
    """Return the message without the ids of its tool calls and tool results."""
    content = [
        {key: value for key, value in block.items() if key != "id" or not is_call(block)}
        | ({"tool_use_id": None} if answered_id(block) else {})
        for block in as_blocks(message["content"])
    ]
    return {**message, "content": content}


def without_replies(api: Api, request: Json) -> Json:
    """Return the request without the model's replies and without call ids."""
    own = [without_ids(each) for each in request["messages"] if each["role"] != "assistant"]
    settings = api.without_held_history(request) if api.continued_from(request) else request
    return {**settings, "messages": own}


def latest_input(request: Json) -> list[Json]:
    """Return the messages after the model's last reply, newest first and without ids."""
    latest = takewhile(lambda each: each["role"] != "assistant", reversed(request["messages"]))
    return list(map(without_ids, latest))
