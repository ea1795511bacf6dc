"""Extracts a request's `cache_control` markers, and puts them back when it is sent again.

Messages are stored without them, since clients move them to the newest message on every turn. A
place is `system.BLOCK`, `tools.BLOCK` or `messages.N.BLOCK`. Blocks and late messages are counted
from the end, as -1 and so on, so that a marker stays on the late messages as the history grows.
"""

from collections.abc import Iterator
from typing import Any

from agentloop.trace.blocks import as_blocks, is_thinking
from agentloop.trace.jsontext import Json

_KEY = "cache_control"
_FIRST_MESSAGES, _LAST_MESSAGES = 4, 8
"""How many messages are searched at each end, so that a long history costs no more."""


def markers_in(request: Json) -> Json:
    """Return a request's cache markers, keyed by place."""
    return {
        f"{name}.{number}": block[_KEY]
        for name, blocks in _block_lists(request)
        if type(blocks) is list
        for number, block in enumerate(blocks, -len(blocks))
        if type(block) is dict and block.get(_KEY)
    }


def with_markers(request: Json, markers: Json) -> Json:
    """Return a copy of the request with the markers added, skipping places that it lacks."""
    if not markers:
        return request
    marked = {**request, "messages": list(request["messages"])}
    for name, content in _block_lists(request):
        blocks = list(as_blocks(content or None))
        for number in range(-len(blocks), 0):
            if (marker := markers.get(f"{name}.{number}")) and not is_thinking(blocks[number]):
                blocks[number] = {**blocks[number], _KEY: marker}
                if name in request:
                    marked[name] = blocks
                else:
                    place = int(name.removeprefix("messages."))
                    marked["messages"][place] = {**request["messages"][place], "content": blocks}
    return marked


def _block_lists(request: Json) -> Iterator[tuple[str, Any]]:
    """Yield the name and content of each block list that may hold a marker."""
    yield from ((key, request.get(key)) for key in ("system", "tools"))
    messages = request["messages"]
    early = min(_FIRST_MESSAGES, len(messages) // 2)
    for place in (*range(early), *range(-min(_LAST_MESSAGES, len(messages) - early), 0)):
        yield f"messages.{place}", messages[place].get("content")
